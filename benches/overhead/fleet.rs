//! A thousand cells in one server, and many calls at once.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::client::Server;
use crate::measure::{compare, memory_kb, report, timed, tree_pss_kb};
use crate::{SCRIPTS, bare};

const CELLS: usize = 1000;

fn open(server: &mut Server, dir: &Path, name: impl ToString) -> Value {
    let dir = dir.join(name.to_string());
    fs::create_dir_all(dir.join("src")).unwrap();
    fs::write(dir.join(".env"), "made up").unwrap();
    let deny = ["Read(.env)", "Read(*.pem)", "Edit(*.lock)", "Bash(git push *)"];
    let cell = server
        .open_with(&dir, json!({"caches": "private", "settings": {"permissions": {"deny": deny}}}));
    server.call(&cell, "Bash", json!({"command": "true"}));
    cell
}

fn call(server: &mut Server, cell: &Value) -> Duration {
    timed(|| server.call(cell, "Bash", json!({"command": "true"})))
}

/// After a pause in which a shell can be started ahead, as a model's turn would give.
pub fn paced(work: impl FnOnce() -> Duration) -> Duration {
    std::thread::sleep(Duration::from_millis(10));
    work()
}

pub fn density(dir: &Path) {
    let (mut crowded, mut alone) = (Server::start(), Server::start());
    let only = open(&mut alone, dir, "alone");
    let started = Instant::now();
    let cells: Vec<Value> = (0..CELLS).map(|number| open(&mut crowded, dir, number)).collect();
    println!("{:<44}{:>7.2} s", "Opening 1,000 cells, one by one", started.elapsed().as_secs_f64());
    let mut in_turn = cells.iter().cycle();
    let times = compare(
        CELLS,
        || paced(|| call(&mut crowded, in_turn.next().unwrap())),
        || paced(|| call(&mut alone, &only)),
    );
    report("A call, 1,000 cells in turn / one cell", times, Some(1.2));
    let per_cell = |kilobytes: u64| kilobytes as f64 / 1000.0 / CELLS as f64;
    println!(
        "{:<44}{:>7.2} MB   target 4 MB",
        "PSS of an idle cell, with 1,000 open",
        per_cell(tree_pss_kb(crowded.pid()))
    );
    println!(
        "{:<44}{:>7.2} MB",
        "The server's own, for each",
        per_cell(memory_kb(crowded.pid(), "smaps_rollup", "Pss"))
    );
    let count = |what| fs::read_dir(format!("/proc/{}/{what}", crowded.pid())).unwrap().count();
    println!("{:<44}{:>7} descriptors, {} threads", "The server", count("fd"), count("task"));
}

pub fn throughput(dir: &Path) {
    const CALLS: usize = 200;
    // More than there are CPUs, so that none stands idle while a process waits.
    let lanes = 2 * std::thread::available_parallelism().unwrap().get();
    let mut server = Server::start();
    let cells: Vec<Value> = (0..lanes).map(|number| open(&mut server, dir, number)).collect();
    let spawning = || {
        timed(|| {
            std::thread::scope(|scope| {
                for _ in 0..lanes {
                    scope.spawn(|| (0..CALLS).map(|_| bare()).sum::<Duration>());
                }
            });
        })
    };
    for command in SCRIPTS {
        let in_cells = || timed(|| server.keep_busy(&cells, command, lanes * CALLS));
        let times = compare(11, in_cells, spawning);
        report(&format!("`{command}` on all CPUs, time / bare spawning"), times, Some(1.18));
    }

    let neighbour = open(&mut server, dir, "neighbour");
    let calm = &cells[0];
    for (name, script) in [
        (
            "burning CPU",
            "for i in $(seq 16); do timeout 60 bash -c 'while :; do :; done' & done; wait",
        ),
        ("flooding output", "timeout 60 yes"),
    ] {
        let server = std::cell::RefCell::new(&mut server);
        let some_calls = || {
            (0..20).map(|_| paced(|| call(&mut server.borrow_mut(), calm))).sum::<Duration>() / 20
        };
        let beside_it = || {
            let job = server.borrow_mut().call(
                &neighbour,
                "Bash",
                json!({"command": script, "run_in_background": true}),
            )["job_id"]
                .take();
            std::thread::sleep(Duration::from_millis(200));
            let took = some_calls();
            server.borrow_mut().request("job/stop", json!({"cell_id": neighbour, "job_id": job}));
            took
        };
        report(
            &format!("A call beside a cell {name} / alone"),
            compare(5, beside_it, some_calls),
            None,
        );
    }
}
