//! What the kernel's enforcement costs, with 15 deny globs and 5 command denies.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::client::Server;
use crate::measure::{compare, report, timed};
use crate::{bare, in_a_row, make_tree, run};

const GLOBS: &str = "Read(.env) Read(.env.*) Read(*.pem) Read(*.key) Read(*.p12) Read(id_rsa*) Read(*credential*) \
    Read(secrets/**) Read(.npmrc) Read(*.tfstate) Edit(*.sql) Edit(/.github/**) Edit(vendor/**) Edit(LICENSE*) Edit(*.snap)";
const COMMANDS: [&str; 5] =
    ["Bash(git push *)", "Bash(curl *)", "Bash(wget *)", "Bash(sudo *)", "Bash(npm publish *)"];

// Each is a script that is not timed, and one that is.
pub const UNPACK: (&str, &str) = ("rm -rf out; mkdir out; sync", "tar xf files.tar -C out");
pub const REMOVE: (&str, &str) = ("mkdir out; tar xf files.tar -C out; sync", "rm -r out");
pub const CHECK_OUT: (&str, &str) = ("rm -rf source/*; sync", "git -C source checkout -q -- .");
pub const PROGRAM_STARTS: (&str, &str) = (":", "for _ in {1..200}; do /bin/true; done");
pub const BUILD: (&str, &str) = ("rm -rf target", "cargo build -q --offline");

fn options(writes: &str) -> Value {
    let deny: Vec<&str> = GLOBS.split(' ').chain(COMMANDS).collect();
    json!({"writes": writes, "settings": {"permissions": {"deny": deny}}})
}

fn open_and_close(server: &mut Server, dir: &Path, options: &Value) -> Duration {
    let mut cell = Value::Null;
    let took = timed(|| cell = server.open_with(dir, options.clone()));
    server.request("cell/close", json!({"cell_id": cell}));
    took
}

/// Compares a script in a cell with the same script unconfined. `reset` runs before each, untimed.
fn compare_work(
    name: &str,
    dir: &Path,
    options: Value,
    rounds: usize,
    (reset, script): (&str, &str),
    target: f64,
) {
    let mut server = Server::start();
    let cell = server.open_with(dir, options);
    let on_host =
        |script: &str| run("/bin/bash", &["-c", &format!("cd {}; {script}", dir.display())]);
    let in_cell = || {
        on_host(reset);
        timed(|| server.call(&cell, "Bash", json!({"command": script})))
    };
    let unconfined = || {
        on_host(reset);
        on_host(script)
    };
    report(name, compare(rounds, in_cell, unconfined), Some(target));
}

pub fn on_a_large_tree(dir: &Path) {
    make_tree(dir, 100_000);
    fs::write(dir.join(".env"), "made up").unwrap();
    let (mut server, mut other) = (Server::start(), Server::start());
    let ripgrep =
        || run("/bin/sh", &["-c", &format!("exec rg --files -uuu {} >/dev/null", dir.display())]);
    report(
        "Open on 100,000 files / `rg --files -uuu`",
        compare(15, || open_and_close(&mut server, dir, &options("brokered")), ripgrep),
        Some(1.5),
    );
    let no_walk =
        json!({"settings": {"permissions": {"deny": ["Read(~/.ssh/**)", "Edit(*.sql)"]}}});
    let small = dir.join("0/0");
    let opens = compare(
        50,
        || open_and_close(&mut server, dir, &no_walk),
        || open_and_close(&mut other, &small, &no_walk),
    );
    report("Open with no walk, large tree / small", opens, None);

    let cell = server.open_with(dir, options("brokered"));
    let mut call = || timed(|| server.call(&cell, "Bash", json!({"command": "true"})));
    report(
        "Bash `true` under rules / bare",
        compare(21, || in_a_row(&mut call), || in_a_row(&mut bare)),
        Some(1.0),
    );
    for writes in ["brokered", "direct"] {
        compare_work(
            &format!("`grep -r`, {writes}"),
            dir,
            options(writes),
            7,
            (":", "grep -rl needle [0-9]*"),
            1.1,
        );
    }
}

/// As many Read denies as asked for, of the shapes that people write. None matches in `make_tree`.
fn read_denies(count: usize) -> Value {
    let shapes = [
        "*.key#", "secret#.txt", "private#/**", "**/*token#*", "/config/#/*.json", "id_#_[a-z]*",
        "/deploy/#.pem",
    ];
    let rule = |number: usize| {
        format!("Read({})", shapes[number % shapes.len()].replace('#', &number.to_string()))
    };
    json!({"settings": {"permissions": {"deny": Vec::from_iter((0..count).map(rule))}}})
}

pub fn under_many_rules(dir: &Path) {
    make_tree(dir, 10_000);
    let (mut server, mut other) = (Server::start(), Server::start());
    let free = other.open(dir);
    for (count, target) in [(100, Some(3.0)), (1000, None)] {
        let ruled = server.open_with(dir, read_denies(count));
        for (tool, pattern, found) in [("Glob", "**/*.rs", 10_000), ("Grep", "needle", 10)] {
            let search = |server: &mut Server, cell: &Value| {
                let input = json!({"pattern": pattern});
                timed(|| assert_eq!(server.call(cell, tool, input)["total_files"], found))
            };
            let times = compare(21, || search(&mut server, &ruled), || search(&mut other, &free));
            report(&format!("{tool} under {count} Read rules / none"), times, target);
        }
    }
    let (small, many, fewer) = (dir.join("0/0"), read_denies(10_000), read_denies(1000));
    let opens = compare(
        11,
        || open_and_close(&mut server, &small, &many),
        || open_and_close(&mut other, &small, &fewer),
    );
    report("Open with 10,000 rules / 1,000", opens, Some(10.0));
}

pub fn in_dir(dir: &Path, script: &str) {
    run("/bin/bash", &["-ec", &format!("cd {}; {script}", dir.display())]);
}

pub fn make_small_files(dir: &Path) {
    make_tree(&dir.join("source"), 20_000);
    in_dir(
        dir,
        "tar cf files.tar -C source .; cd source; git init -q; git add .
         git -c user.name=x -c user.email=x@example.invalid -c gc.auto=0 commit -qm x; git repack -qad",
    );
}

pub fn on_small_files(dir: &Path) {
    make_small_files(dir);
    for (name, writes, scripts, target) in [
        ("Removing", "brokered", REMOVE, 2.0),
        ("`git checkout` of", "brokered", CHECK_OUT, 2.0),
        ("Unpacking", "brokered", UNPACK, 2.5),
        ("Unpacking", "direct", UNPACK, 1.1),
    ] {
        let name = format!("{name} 20,000 files, {writes}");
        compare_work(&name, dir, options(writes), 5, scripts, target);
    }
}

/// Needs the npm registry once.
pub fn on_npm(dir: &Path) {
    const QUIET: &str = "--ignore-scripts --no-audit --no-fund --loglevel error --cache .cache";
    let mut install = std::process::Command::new("npm");
    install.args(["install", "jest@29.7.0", "eslint@8.57.1", "express@4.21.2", "--prefix", "."]);
    // Without the addresses, `npm ci` would need metadata that the cache may lack.
    install.arg("--omit-lockfile-registry-resolved=false");
    assert!(install.args(QUIET.split(' ')).current_dir(dir).output().unwrap().status.success());
    let scripts = ("rm -rf node_modules; sync", &*format!("npm ci --offline {QUIET}"));
    compare_work("`npm ci` from a warm cache", dir, options("brokered"), 5, scripts, 1.3);
}

pub fn on_program_starts(dir: &Path) {
    compare_work("Starting 200 small programs", dir, options("brokered"), 21, PROGRAM_STARTS, 1.15);
    make_workspace(dir);
    for writes in ["brokered", "direct"] {
        compare_work(&format!("A cargo build, {writes}"), dir, options(writes), 5, BUILD, 1.08);
    }
}

pub fn without_namespaces(dir: &Path) {
    make_workspace(dir);
    fs::write(dir.join(".env"), "made up").unwrap();
    let mut server = Server::start();
    for (name, deny, target) in
        [("landlock", json!([]), 1.15), ("landlock, `.env` denied", json!(["Read(.env)"]), 1.3)]
    {
        let options = json!({"isolation": "landlock", "settings": {"permissions": {"deny": deny}}});
        let cell = server.open_with(dir, options.clone());
        let mut call = || timed(|| server.call(&cell, "Bash", json!({"command": "true"})));
        report(
            &format!("Bash `true`, {name} / bare"),
            compare(21, || in_a_row(&mut call), || in_a_row(&mut bare)),
            Some(1.5),
        );
        compare_work(&format!("A cargo build, {name}"), dir, options, 7, BUILD, target);
    }
}

/// Twenty small crates, which start and write more for their size than most.
pub fn make_workspace(dir: &Path) {
    fs::write(dir.join("Cargo.toml"), "[workspace]\nmembers = [\"crates/*\"]\nresolver = \"3\"")
        .unwrap();
    for number in 0..20 {
        let package = dir.join(format!("crates/c{number}"));
        fs::create_dir_all(package.join("src")).unwrap();
        fs::write(
            package.join("Cargo.toml"),
            format!("[package]\nname = \"c{number}\"\nedition = \"2024\""),
        )
        .unwrap();
        let main = "fn main() { let map: std::collections::BTreeMap<_, _> = std::env::vars().collect(); println!(\"{map:?}\"); }";
        fs::write(package.join("src/main.rs"), main).unwrap();
    }
}
