//! Random steps are undone and redone, and the tree is compared with how it was. `SEEDS=500` tries more of them.

use crate::support::*;

const STEPS: usize = 5;

/// A fresh tree, and a cell for it. Odd seeds have the store on another file system.
fn prepare(world: &World, host: Host, seed: u64, extras: &str) -> (Cell, tempfile::TempDir) {
    let program = world.write("../outside/changes.py", include_str!("../data/random_changes.py"));
    world.sh("chmod -R u+rwx . && find . -mindepth 1 -delete");
    world.git_init();
    world.sh(&format!(
        "python3 -S {0} {seed}-a 60 {extras} && git add -A && git commit -qm first && python3 -S {0} {seed}-b 20 {extras}",
        program.display()
    ));
    let store = tempfile::tempdir_in(if seed.is_multiple_of(2) {
        world.scratch.path()
    } else {
        "/dev/shm".as_ref()
    })
    .unwrap();
    world.own(store.path());
    let mut serve = host.toolcell(world, &["serve"]);
    serve.env("TOOLCELL_STATE_DIR", store.path());
    let settings = json!({"sandbox": {"filesystem": {"allowRead": [program]}}});
    (
        host.open(
            &Server::start(serve, &world.work),
            json!({"history": true, "settings": settings}),
        ),
        store,
    )
}

fn changes(seed: &str, extras: &str) -> String {
    format!("python3 -S ../outside/changes.py {seed} 12 {extras}")
}

/// What git would record of the tree, with nothing ignored.
fn tree_id(world: &World, then: &str) -> String {
    let git = "export GIT_DIR=../outside/shadow GIT_WORK_TREE=. GIT_INDEX_FILE=../outside/index";
    world.sh(&format!("{git}; git init -q; {then} && git write-tree"))
}

in_both_isolations!(
    fn steps_in_turn_are_undone_and_redone_exactly(world: &World, host: Host) {
        for seed in seeds(2) {
            // A hard link cannot be kept on another file system.
            let extras = if seed.is_multiple_of(2) { "git hard-links" } else { "git" };
            let (cell, _store) = prepare(world, host, seed, extras.trim_start_matches("git"));
            let picture = || world.picture() + &world.sh("git ls-files -s");
            let mut pictures = vec![picture()];
            for step in 1..=STEPS {
                assert_eq!(
                    cell.bash(&changes(&format!("{seed}-{step}"), extras)).ok()["step"],
                    step
                );
                pictures.push(picture());
            }
            let is_after = |step: usize, what: &str| {
                assert_same_lines(
                    &picture(),
                    &pictures[step],
                    &format!("seed {seed}, {what} to step {step}"),
                );
            };
            for step in (1..=STEPS).rev() {
                assert_eq!(cell.undo(), json!([step]), "seed {seed}");
                is_after(step - 1, "undo");
                world.sh("git fsck --no-dangling");
            }
            for step in 1..=STEPS {
                assert_eq!(cell.redo(), json!([step]), "seed {seed}");
                is_after(step, "redo");
            }
            for to in [1, 3] {
                cell.reverses("undo", json!({"to": to}));
                is_after(to - 1, "one undo");
                cell.redo();
                is_after(STEPS, "one redo");
            }
            world.sh("git fsck --no-dangling");
        }
    }

    fn a_folder_that_moves_under_another_step_is_no_conflict(world: &World, host: Host) {
        let (cell, _store) = prepare(world, host, 0, "");
        let before = world.picture();
        let after = |sign: &str| format!("until test -e {sign}; do sleep 0.01; done");
        let mover = format!("mkdir new; {}; mv new moved; {}", after("new/file"), after("over"));
        let mover = cell.start_call("Bash", json!({"command": mover}));
        cell.sh(&format!("{}; touch other new/file; {}", after("new"), after("moved")));
        cell.sh("touch over");
        cell.finish_call(mover).ok();

        world.write("moved/mine", "");
        let refused = cell.request("history/undo", json!({"to": 1}));
        assert_eq!(refused["conflicts"], json!([world.work.join("moved/mine")]));
        world.sh("rm moved/mine");
        cell.reverses("undo", json!({"to": 1}));
        world.assert_looks_like(&before, "undo");
    }

    fn steps_at_once_are_undone_and_redone_exactly(world: &World, host: Host) {
        for seed in seeds(2) {
            let (cell, _store) = prepare(world, host, seed, "");
            let before = world.picture();
            let start = |step| {
                cell.start_call("Bash", json!({"command": changes(&format!("{seed}-{step}"), "")}))
            };
            Vec::from_iter((1..=3).map(start))
                .into_iter()
                .for_each(|call| drop(cell.finish_call(call)));
            let after = world.picture();
            cell.reverses("undo", json!({"to": 1}));
            world.assert_looks_like(&before, &format!("seed {seed}, undo"));
            cell.redo();
            world.assert_looks_like(&after, &format!("seed {seed}, redo"));
        }
    }
);

as_one!(
    Root,
    fn each_steps_diff_leads_git_from_the_tree_before_it_to_the_one_after(world: &World) {
        for seed in seeds(3) {
            let (cell, _store) = prepare(world, Host::Landlock, seed, "");
            let id_now = || tree_id(world, "rm -f $GIT_INDEX_FILE; git add -Af");
            let mut ids = vec![id_now()];
            for step in 1..=STEPS {
                cell.sh(&changes(&format!("{seed}-{step}"), ""));
                ids.push(id_now());
            }
            cell.reverses("undo", json!({"to": STEPS - 1}));
            for step in 1..=STEPS {
                let diff = cell.request("history/diff", json!({"step": step}))["diff"]
                    .as_str()
                    .unwrap()
                    .to_owned();
                world.write("../outside/patch", &diff);
                let apply = format!(
                    "git read-tree {} && git apply --cached ../outside/patch",
                    ids[step - 1].trim()
                );
                assert_eq!(
                    tree_id(world, &apply),
                    ids[step],
                    "seed {seed}, step {step}: {diff:.3000}"
                );
            }
        }
    }
);
