//! What a cell costs, as ratios to the same work unconfined in the same run.
//!
//! `cargo bench` runs all of it; `cargo bench --bench overhead -- GROUP...` runs those groups.
//! It needs `bwrap`, `cc`, `curl`, `npm` and `rg`.

mod client;
mod decision;
mod disk;
mod fleet;
mod floor;
mod git;
mod history;
mod measure;
mod neighbours;
mod network;
mod rules;
mod transfer;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use client::{BINARY, Server};
use fleet::paced;
use measure::{compare, memory_kb, report, timed, tree_pss_kb};

/// The second can change the shell, which must then report its folder and variables.
const SCRIPTS: [&str; 2] = ["true", "cd ."];

const STATE_DIR: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/state");

type Group = (&'static str, fn(&Path));

fn main() {
    let asked: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let groups: [Group; _] = [
        ("density", fleet::density),
        ("throughput", fleet::throughput),
        ("mcp", mcp),
        ("landlock", rules::without_namespaces),
        ("network", network::run_all),
        ("tree", rules::on_a_large_tree),
        ("search", rules::under_many_rules),
        ("git", git::beside_hidden_files),
        ("files", rules::on_small_files),
        ("npm", rules::on_npm),
        ("programs", rules::on_program_starts),
        ("disk", disk::run_all),
        ("floor", floor::run_all),
        ("decision", decision::run),
        ("calls", calls),
        ("start", start),
        ("grep", grep),
        ("memory", memory),
        ("neighbours", neighbours::run),
        ("transfer", transfer::run),
        ("history", history::on_two_sizes_of_tree),
        ("history-bounds", history::at_its_largest),
    ];
    let known = groups.map(|(name, _)| name);
    for word in &asked {
        assert!(known.contains(&word.as_str()), "{word} is none of the groups {known:?}");
    }
    for (name, group) in groups {
        if asked.is_empty() || asked.iter().any(|word| word == name) {
            group(tempfile::tempdir().unwrap().path());
        }
    }
}

/// The environment that every contender gets. Cargo's own would slow the bare command down.
fn plain_command(program: &str) -> Command {
    let mut command = Command::new(program);
    // The user's own folders come last, so that cells find their toolchains and all else is alike.
    let path = format!("/usr/bin:/bin:{}", std::env::var("PATH").unwrap_or_default());
    command.env_clear().env("PATH", path).env("LANG", "C.UTF-8").stdin(Stdio::null());
    command.env("HOME", std::env::var("HOME").unwrap_or_default());
    command.env("TOOLCELL_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/store"));
    command.env("TOOLCELL_STATE_DIR", STATE_DIR);
    command
}

/// Runs a program as an agent loop would: to its end, with its output captured.
fn run(program: &str, arguments: &[&str]) -> Duration {
    let mut command = plain_command(program);
    command.args(arguments);
    timed(|| assert!(command.output().expect(program).status.success(), "{program} failed"))
}

fn bare() -> Duration {
    run("/bin/bash", &["-c", "true"])
}

fn bubblewrap(dir: &str, command: &[&str]) -> Duration {
    let walls = "--unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp";
    run(
        "/usr/bin/bwrap",
        &[&walls.split(' ').collect::<Vec<_>>(), &["--bind", dir, dir][..], command].concat(),
    )
}

/// Each then pays for the shell that the one before has started ahead.
fn in_a_row(call: &mut dyn FnMut() -> Duration) -> Duration {
    (0..50).map(|_| call()).sum::<Duration>() / 50
}

fn calls(dir: &Path) {
    fs::write(dir.join("file"), format!("{}\n", "x".repeat(49)).repeat(200)).unwrap();
    let mut server = Server::start();
    let cell = server.open(dir);
    let mut call = |name: &str, input| timed(|| server.call(&cell, name, input));
    for command in SCRIPTS {
        let mut bash = || call("Bash", json!({"command": command}));
        report(
            &format!("Bash `{command}`, back to back / bare"),
            compare(21, || in_a_row(&mut bash), || in_a_row(&mut bare)),
            Some(1.0),
        );
        report(
            &format!("Bash `{command}`, paced / bare"),
            compare(300, || paced(&mut bash), || paced(bare)),
            Some(1.0),
        );
    }
    report(
        "Read of 10 KB / bare",
        compare(1000, || call("Read", json!({"file_path": "file"})), bare),
        Some(0.25),
    );
    let wrapped = || bubblewrap(dir.to_str().unwrap(), &["/bin/bash", "-c", "true"]);
    report("bubblewrap `bash -c true` / bare", compare(200, wrapped, bare), None);
}

fn mcp(dir: &Path) {
    let mut server = Server::start_as(&["mcp", "--workdir", dir.to_str().unwrap()]);
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let params = json!({"name": "Bash", "arguments": {"command": "true"}, "_meta": meta});
    let mut call =
        || timed(|| assert_eq!(server.request("tools/call", params.clone())["isError"], false));
    let times = compare(21, || in_a_row(&mut call), || in_a_row(&mut bare));
    report("Bash `true` by MCP, back to back / bare", times, Some(2.0));
}

fn start(dir: &Path) {
    let mut server = Server::start();
    let open_and_call = || {
        let mut cell = json!(null);
        let took = timed(|| {
            cell = server.open(dir);
            server.call(&cell, "Bash", json!({"command": "true"}));
        });
        server.request("cell/close", json!({"cell_id": cell}));
        took
    };
    report("`cell/open` and first call / bare", compare(200, open_and_call, bare), Some(5.0));

    let dir = dir.to_str().unwrap();
    let toolcell = || run(&BINARY, &["run", "--workdir", dir, "--", "true"]);
    report(
        "`toolcell run -- true` / bubblewrap",
        compare(200, toolcell, || bubblewrap(dir, &["true"])),
        Some(1.3),
    );
}

fn make_tree(dir: &Path, files: usize) {
    for number in 0..files {
        let folder = dir.join(format!("{}/{}", number / 2500, number / 50 % 50));
        fs::create_dir_all(&folder).unwrap();
        let rare = if number % 1000 == 0 { "needle" } else { "" };
        fs::write(folder.join(format!("{number}.rs")), "fn hay() {}\n".repeat(80) + rare).unwrap();
    }
}

fn grep(dir: &Path) {
    make_tree(dir, 100_000);
    let mut server = Server::start();
    let cell = server.open(dir);
    let in_cell = || {
        timed(|| {
            assert_eq!(
                server.call(&cell, "Grep", json!({"pattern": "needle"}))["total_files"],
                100
            );
        })
    };
    let ripgrep = || run("/usr/bin/rg", &["--hidden", "-l", "needle", dir.to_str().unwrap()]);
    report("Grep of 100,000 files / ripgrep", compare(11, in_cell, ripgrep), Some(1.2));
}

fn memory(dir: &Path) {
    fs::write(dir.join("file"), "text").unwrap();
    let mut server = Server::start();
    let mut cells = Vec::new();
    for count in [1, 50] {
        while cells.len() < count {
            let cell = server.open(dir);
            server.call(&cell, "Bash", json!({"command": "true"}));
            server.call(&cell, "Read", json!({"file_path": "file"}));
            cells.push(cell);
        }
        let megabytes = tree_pss_kb(server.pid()) as f64 / 1000.0 / count as f64;
        println!(
            "{:<44}{megabytes:>7.2} MB   target 4 MB",
            format!("PSS of an idle cell, with {count} open")
        );
    }

    let mut server = Server::start();
    let cell = server.open(dir);
    server.call(&cell, "Bash", json!({"command": "yes | head -c 1G"}));
    let megabytes = memory_kb(server.pid(), "status", "VmHWM") as f64 / 1000.0;
    println!("{:<44}{megabytes:>7.2} MB   target 50 MB", "Server's peak over 1 GB of output");
}
