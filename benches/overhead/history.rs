//! What the history costs, beside the same cell without one and beside a shadow git repository.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::client::{BINARY, Server};
use crate::measure::{compare, report, timed, tree_peak_kb};
use crate::rules::{BUILD, make_workspace};
use crate::{STATE_DIR, in_a_row, make_tree, run};

const UNPACK: &str = "mkdir out && tar xf ../files.tar -C out";

/// A cell with a server of its own.
struct Contender {
    server: Server,
    cell: Value,
}

impl Contender {
    fn open(dir: &Path, history: bool) -> Self {
        let archive = dir.with_file_name("files.tar");
        let settings = json!({"sandbox": {"filesystem": {"allowRead": [archive]}}});
        let options = json!({"history": history, "mode": "acceptEdits", "settings": settings});
        let mut server = Server::start();
        Self { cell: server.open_with(dir, options), server }
    }

    fn call(&mut self, name: &str, input: Value) -> Duration {
        timed(|| self.server.call(&self.cell, name, input))
    }

    fn bash(&mut self, command: &str) -> Duration {
        self.call("Bash", json!({"command": command, "timeout": 600_000}))
    }
}

fn on_host(dir: &Path, script: &str) -> Duration {
    run("/bin/bash", &["-c", &format!("cd {}; {script}", dir.display())])
}

fn clear(dir: &Path) {
    on_host(dir, &format!("{} history clear", *BINARY));
}

/// Times `work` in a cell with a history and in one without, and returns the two medians.
fn with_and_without(
    dir: &Path,
    rounds: usize,
    work: impl Fn(&mut Contender) -> Duration,
) -> [Duration; 2] {
    let [mut with, mut without] = [true, false].map(|history| Contender::open(dir, history));
    compare(rounds, || work(&mut with), || work(&mut without))
}

pub fn on_two_sizes_of_tree(top: &Path) {
    make_tree(&top.join("source"), 20_000);
    on_host(top, "tar cf files.tar -C source . && rm -r source");
    for files in [10_000, 100_000] {
        println!("With a history / without, in a tree of {files} files:");
        let dir = &top.join(files.to_string());
        make_tree(&dir.join("tree"), files);
        make_workspace(dir);
        on_host(dir, "sync");
        small_steps(dir);
        large_steps(dir);
        shadow_git(dir);
        clear(dir);
    }
}

fn small_steps(dir: &Path) {
    let nothing = with_and_without(dir, 101, |cell| in_a_row(&mut || cell.bash("true")));
    report("  A call that changes nothing", nothing, Some(1.02));

    let by_shell = with_and_without(dir, 1001, |cell| cell.bash("sed -i s/hay/hay/ tree/0/0/1.rs"));
    report("  A one-file edit by `sed -i`", by_shell, Some(1.2));
    let by_tool = with_and_without(dir, 501, |cell| {
        let file = "tree/0/0/0.rs";
        let edit = |old, new| json!({"file_path": file, "old_string": old, "new_string": new});
        cell.call("Read", json!({"file_path": file}));
        (cell.call("Edit", edit("needle", "thread")) + cell.call("Edit", edit("thread", "needle")))
            / 2
    });
    report("  A one-file edit by Edit", by_tool, Some(1.2));

    let start =
        |flag| run(&BINARY, &["run", flag, "--workdir", dir.to_str().unwrap(), "--", "true"]);
    let starts = compare(501, || start("--history"), || start("--no-history"));
    report("  `toolcell run -- true`", starts, Some(1.05));
}

fn large_steps(dir: &Path) {
    for (name, rounds, (reset, script), target) in [
        ("Unpacking 20,000 files", 7, ("rm -rf out", UNPACK), 1.3),
        ("Removing them", 7, (&format!("rm -rf out; {UNPACK}"), "rm -r out"), 1.3),
        ("A cargo build", 7, BUILD, 1.03),
    ] {
        let times = with_and_without(dir, rounds, |cell| {
            clear(dir);
            on_host(dir, &format!("{reset}; sync"));
            cell.bash(script)
        });
        report(&format!("  {name}"), times, Some(target));
    }
    on_host(dir, "rm -rf out target");
}

/// How agents' own checkpoints work: git records the whole tree after each step.
fn shadow_git(dir: &Path) {
    let git = format!("export GIT_DIR={}.git GIT_WORK_TREE=.", dir.display());
    let record = || on_host(dir, &format!("{git}; git add -A && git write-tree"));
    on_host(dir, &format!("{git}; git init -q"));
    println!("{:<44}{:.2?}", "  Shadow git: its first record", record());
    let [mut shadowed, mut plain] = [(); 2].map(|()| Contender::open(dir, false));
    for (name, rounds, reset, script) in [
        ("a call that changes nothing", 11, ":", "true"),
        ("a one-file edit", 11, ":", "sed -i s/hay/hhay/ tree/0/0/1.rs"),
        ("unpacking", 3, "rm -rf out", UNPACK),
        ("removing", 3, &format!("rm -rf out; {UNPACK}"), "rm -r out"),
    ] {
        let step = |cell: &mut Contender| {
            on_host(dir, reset);
            record();
            cell.bash(script)
        };
        let times = compare(rounds, || step(&mut shadowed) + record(), || step(&mut plain));
        report(&format!("  Shadow git: {name}"), times, None);
    }
}

pub fn at_its_largest(top: &Path) {
    fs::write(top.join("files.tar"), "").unwrap();
    let dir = &top.join("work");
    fs::create_dir(dir).unwrap();
    let mut log = File::create(dir.join("log")).unwrap();
    (0..1000).for_each(|_| log.write_all(&[b'x'; 1_000_000]).unwrap());
    drop(log);
    let times = with_and_without(dir, 101, |cell| cell.bash("echo more >>log"));
    report("Appending to 1 GB, with a history / without", times, None);
    let journals = Path::new(STATE_DIR).join("history").read_dir().unwrap().flatten();
    let saved = journals.flat_map(|folder| folder.path().join("saved").read_dir()).flatten();
    println!("{:<44}{:>7}      target 0", "Files that those steps copied", saved.count());

    for folders in [100, 1000] {
        let create = format!(
            "for d in $(seq {folders}); do mkdir -p many/$d; (cd many/$d; for f in {{1..1000}}; do : >$f; done); done"
        );
        for (verb, script) in [("creates", create.as_str()), ("removes", "rm -r many")] {
            let mut cell = Contender::open(dir, true);
            let took = cell.bash(script);
            let name = format!("Peak of a step that {verb} {} files", folders * 1000);
            let megabytes = tree_peak_kb(cell.server.pid()) as f64 / 1000.0;
            println!("{name:<44}{megabytes:>7.2} MB   in its largest process ({took:.2?})");
        }
    }
    clear(dir);
}
