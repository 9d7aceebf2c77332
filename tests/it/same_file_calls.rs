//! Random file system calls give the same results in a cell as outside. `SEEDS=500` tries more of them.

use std::collections::BTreeSet;

use crate::support::*;

/// Makes the calls in a new folder outside, and in another in each cell. Returns what was printed.
fn outside_and_inside(world: &World, cells: &[Cell], arguments: &str) -> (String, Vec<String>) {
    // In a user namespace, the kernel itself gives another error for an id that is not mapped.
    let has_all_ids = world.sh("cat /proc/self/uid_map").contains("4294967295");
    let options = if has_all_ids { "foreign-ids" } else { "" };
    let script = format!(
        "cd $(mktemp -dp {0}); python3 -S {0}/calls.py {arguments} {options}",
        world.work.display()
    );
    let inside = |cell: &Cell| {
        let output = world.work.join("output");
        cell.sh(&format!("({script}) >{}", output.display()));
        world.read(output)
    };
    (world.sh(&script), cells.iter().map(inside).collect())
}

/// Rules and a history make the broker do more, so one cell has both. The rules match nothing.
fn cells(world: &World, host: Host) -> [Cell; 2] {
    world.write("calls.py", include_str!("../data/file_calls.py"));
    let deny = ["Read(.env)", "Edit(*.lock)", "Bash(curl *)"];
    [json!({}), json!({"history": true, "settings": {"permissions": {"deny": deny}}})]
        .map(|options| host.cell(world, options))
}

in_both_isolations!(
    fn in_turn_they_give_the_same_errors_and_the_same_tree(world: &World, host: Host) {
        let cells = cells(world, host);
        for seed in seeds(6) {
            let (outside, inside) =
                outside_and_inside(world, &cells, &format!("sequential {seed} 800"));
            assert!(outside.matches("= ok").count() > 20, "seed {seed} does too little");
            for inside in inside {
                assert_same_lines(&inside, &outside, &format!("seed {seed}"));
            }
        }
    }

    fn at_once_they_give_no_error_that_cannot_occur_outside(world: &World, host: Host) {
        let cells = cells(world, host);
        let name_of = |line: &str| line.split(' ').next().unwrap_or_default().to_owned();
        let (mut possible, mut seen) = (BTreeSet::new(), BTreeSet::new());
        for seed in seeds(2) {
            let (outside, inside) =
                outside_and_inside(world, &cells, &format!("concurrent {seed} 1500"));
            possible.extend(outside.lines().map(name_of));
            seen.extend(inside.concat().lines().map(String::from));
        }
        assert!(possible.contains("EEXIST") && !possible.contains("EACCES"), "{possible:?}");
        // These take a rare state, which a run outside may never get into.
        possible.extend(["ELOOP", "ENXIO", "ENODATA", "ENOTEMPTY", "ENOTSUP"].map(String::from));
        seen.retain(|line| !possible.contains(&name_of(line)));
        assert_eq!(seen, BTreeSet::new());
    }
);
