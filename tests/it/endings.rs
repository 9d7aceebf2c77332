//! What is left, and what is reported, when a command is ended or does too much.

use nix::sys::signal::Signal;

use crate::support::*;

/// Starts a commit that holds `index.lock` while its editor waits, after `before`.
fn committing(world: &World, cell: &Cell, before: &str) -> Value {
    world.sh("echo $RANDOM >file; git add file; echo more >>file; rm -f editing");
    let job = cell.job(&format!("{before} GIT_EDITOR='touch editing; sleep 60; :' git commit -a"));
    eventually("the editor runs", || world.exists("editing"));
    assert!(world.exists(".git/index.lock"));
    job
}

fn names(changes: &Value) -> Vec<&str> {
    changes
        .as_array()
        .unwrap()
        .iter()
        .map(|change| change["path"].as_str().unwrap().rsplit('/').next().unwrap())
        .collect()
}

in_both_isolations!(
    fn git_that_is_ended_in_plan_mode_leaves_no_lock(world: &World, host: Host) {
        world.git_init();
        let cell = host.cell(world, json!({}));
        let job = committing(world, &cell, "");
        cell.set_mode("plan");
        cell.request("job/stop", json!({"job_id": job}));
        assert!(!world.exists(".git/index.lock"));

        cell.set_mode("bypassPermissions");
        committing(world, &cell, "");
        cell.set_mode("plan");
        cell.request("cell/close", json!({}));
        assert!(!world.exists(".git/index.lock"));
    }

    fn a_lock_goes_with_a_killed_call_but_the_hosts_stays(world: &World, host: Host) {
        world.git_init();
        let cell = host.cell(world, json!({}));
        for is_replaced in [false, true] {
            let job = cell.job("trap '' TERM; set -C; : >.git/index.lock; sleep 60");
            eventually("it holds the lock", || world.exists(".git/index.lock"));
            if is_replaced {
                world.sh("rm .git/index.lock; touch .git/index.lock");
            }
            cell.request("job/stop", json!({"job_id": job}));
            assert_eq!(world.exists(".git/index.lock"), is_replaced);
        }
    }

    fn a_frozen_job_can_clean_up_when_its_cell_closes_and_no_more(world: &World, host: Host) {
        world.write("older", "text");
        let cell = host.cell(world, json!({}));
        cell.job("trap 'rm own older; echo x >new; exit' TERM; touch own; sleep 60 & wait");
        cell.job("trap '' TERM; exec 3>>ticks; while ((SECONDS < 60)); do echo >&3; done");
        eventually("both run", || world.exists("own") && world.exists("ticks"));
        cell.set_mode("plan");
        let ticks = world.bytes("ticks").len();
        cell.request("cell/close", json!({}));
        assert_eq!(
            (world.sh("ls").as_str(), world.bytes("ticks").len()),
            ("older\nticks\n", ticks)
        );
    }

    fn a_list_of_changes_that_is_cut_says_so_and_keeps_the_sources(world: &World, host: Host) {
        world.sh("mkdir -p src node_modules/a data; touch src/one.js src/two.js");
        let cell = host.cell(world, json!({}));
        for flood in ["node_modules/a/{1..1200}", "data/{1..17000}", "src/{1..1200}"] {
            let reply =
                cell.bash(&format!("touch {flood}; echo x | tee -a src/one.js >>src/two.js")).ok();
            let listed = names(&reply["changes"]);
            assert_eq!(
                (listed.len(), &reply["changes_truncated"]),
                (1000, &json!(true)),
                "{flood}"
            );
            assert!(listed.contains(&"one.js") && listed.contains(&"two.js"), "{flood}");
        }
        let passing = cell.bash("touch passing{1..1500}; rm passing*; touch stays").ok();
        assert_eq!(
            (names(&passing["changes"]), &passing["changes_truncated"]),
            (vec!["stays"], &json!(false))
        );

        let job = cell.job("touch job{1..1500}");
        let shown = cell.call("TaskOutput", json!({"task_id": job})).ok();
        for report in [&*shown, &cell.request("job/output", json!({"job_id": job}))] {
            assert_eq!(
                (names(&report["changes"]).len(), &report["changes_truncated"]),
                (1000, &json!(true))
            );
        }
    }

    fn a_jobs_changes_outlast_its_cell_or_are_said_to_be_incomplete(world: &World, host: Host) {
        let cell = host.cell(world, json!({}));
        let output = |job: &Value| cell.request("job/output", json!({"job_id": job}));
        let finished = cell.job("touch by-finished");
        cell.server.receive(|message| message["method"] == "job/exited");
        let running = cell.job("touch by-running; sleep 60");
        eventually("it has written", || names(&output(&running)["changes"]) == ["by-running"]);
        kill(descendants(cell.server.pid())[1], Signal::SIGKILL);
        cell.server.receive(|message| message["method"] == "job/exited");
        cell.sh("true");
        for (job, name, is_cut) in [(finished, "by-finished", false), (running, "by-running", true)]
        {
            let output = output(&job);
            assert_eq!(
                (names(&output["changes"]), &output["changes_truncated"]),
                (vec![name], &json!(is_cut))
            );
        }
    }
);
