//! What the kernel alone charges for brokering: the work of other groups, under `floor.c`.

use std::path::Path;

use crate::measure::{compare, report};
use crate::rules::{CHECK_OUT, PROGRAM_STARTS, REMOVE, UNPACK, in_dir, make_small_files};
use crate::run;

pub fn run_all(dir: &Path) {
    std::fs::write(dir.join("floor.c"), include_str!("floor.c")).unwrap();
    in_dir(dir, "cc -O2 -Wall -Werror floor.c -o floor");
    make_small_files(dir);
    let floor = dir.join("floor");
    for (name, mode, rounds, (reset, script)) in [
        ("Removing 20,000 files", "writes", 5, REMOVE),
        ("`git checkout` of 20,000 files", "writes", 5, CHECK_OUT),
        ("Unpacking 20,000 files", "writes", 5, UNPACK),
        ("Starting 200 small programs", "programs", 21, PROGRAM_STARTS),
        (
            "Starting bash, each read brokered",
            "reads",
            21,
            (":", "for _ in {1..50}; do bash -c true; done"),
        ),
    ] {
        let script = format!("cd {}; {script}", dir.display());
        let time = |program: &str, before: &[&str]| {
            in_dir(dir, reset);
            run(program, &[before, &["-c", &script]].concat())
        };
        let brokered = || time(floor.to_str().unwrap(), &[mode, "/bin/bash"]);
        report(
            &format!("Floor: {name}"),
            compare(rounds, brokered, || time("/bin/bash", &[])),
            None,
        );
    }
}
