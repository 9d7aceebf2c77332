//! What the disk's limits cost, and by how much a writer passes them.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::client::Server;
use crate::measure::{compare, report, timed};
use crate::rules::{BUILD, UNPACK, in_dir, make_small_files, make_workspace};

const CAP_MB: u64 = 200;

pub fn run_all(dir: &Path) {
    make_workspace(dir);
    make_small_files(dir);
    for (name, (reset, script), rounds, target) in
        [("A cargo build", BUILD, 21, Some(1.01)), ("Unpacking", UNPACK, 5, None)]
    {
        let [capped, free] = [json!({"limits": {"disk_mb": 1000}}), json!({})].map(|options| {
            let mut server = Server::start();
            let cell = server.open_with(dir, options);
            move || {
                // In the cell, so that it has the room again.
                server.call(&cell, "Bash", json!({"command": reset}));
                timed(|| server.call(&cell, "Bash", json!({"command": script})))
            }
        });
        report(&format!("{name} with `disk_mb` / without"), compare(rounds, capped, free), target);
    }
    for (name, writers) in [("one writer", 1), ("eight writers", 8)] {
        let mut beyond: Vec<u64> = (0..21).map(|_| overshoot(dir, writers)).collect();
        beyond.sort_unstable();
        let [median, most] =
            [beyond[10], beyond[20]].map(|bytes| bytes as f64 / f64::from(1 << 20));
        println!(
            "{:<44}{median:>7.1} MiB   at most {most:.1} MiB",
            format!("Past the cap, with {name}")
        );
    }
}

/// Each writer also stops by itself, at 1 GiB.
fn overshoot(dir: &Path, writers: u32) -> u64 {
    in_dir(dir, "rm -rf flood; mkdir flood");
    let (mut server, flood) = (Server::start(), dir.join("flood"));
    let cell = server.open_with(&flood, json!({"limits": {"disk_mb": CAP_MB}}));
    let command = format!(
        "for i in {{1..{writers}}}; do dd if=/dev/zero of=$i bs=1M count=1024 & done; wait"
    );
    let call = json!({"cell_id": cell, "name": "Bash", "input": {"command": command}});
    let result: Value = server.request("tool/call", call);
    assert_eq!(result["data"]["limit"], "disk");
    let sizes = fs::read_dir(flood).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    sizes.sum::<u64>().saturating_sub(CAP_MB << 20)
}
