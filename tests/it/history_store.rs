//! The history's store: who reaches it, its cap, and what happens when it is full, damaged or cut short.

use nix::sys::signal::Signal;

use crate::support::*;

fn run(world: &World, script: &str) -> String {
    world.does(&["run", "--", "sh", "-c", script])
}

/// All are stopped first, so that none gets to tidy up.
fn kill_all(server: &Server) {
    let all = [vec![server.pid()], descendants(server.pid())].concat();
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        for &pid in &all {
            // One may have ended by itself.
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal);
        }
    }
}

in_both_isolations!(
    fn no_cell_reaches_the_store(world: &World, host: Host) {
        world.write("file", "saved-in-the-store");
        run(world, "rm file");
        let store = world.history_folder().display().to_string();
        assert_has(
            world.sh(&format!("stat -c %a {store}; cat {store}/saved/*")),
            "700\nsaved-in-the-store",
        );
        let saved = world.sh(&format!("ls {store}/saved/*"));
        let before = picture_of(&world.history_folder().join("saved"));
        world.write("../home/seen", "seen");
        let home = |list: &str| json!({"sandbox": {"filesystem": {list: [world.home]}}});
        let with_brokered_reads = json!({"permissions": {"deny": ["Read(.env)"]}});
        for (history, settings) in
            [(true, with_brokered_reads), (true, home("allowRead")), (false, home("allowWrite"))]
        {
            let sees_home = settings.get("sandbox").is_some();
            // By variables, or the command's text would be refused before it ran.
            let env = json!({"F": saved.trim(), "H": world.home, "S": store});
            let cell =
                host.cell(world, json!({"history": history, "settings": settings, "env": env}));
            let result = cell.bash(
                "cat $F /proc/*/fd/*/saved/* $H/seen; echo >$F; rm -f $F; mv $H/.local $H/x; touch $S/saved/new mine",
            );
            assert_eq!(
                (result.stdout(), result["step"].is_u64()),
                (if sees_home { "seen" } else { "" }, history)
            );
            world.sh("rm mine");
        }
        assert_has(
            picture_of(&world.history_folder().join("saved")),
            before.lines().nth(1).unwrap(),
        );
        assert!(!world.history_folder().join("saved/new").exists());
        let server = host.server(world);
        assert_has(
            server.error("cell/open", json!({"workdir": store})).to_string(),
            "toolcell's history",
        );
    }

    fn a_step_whose_processes_were_all_killed_can_be_undone(world: &World, host: Host) {
        world.sh("mkdir dir; echo old | tee dir/a b c");
        let (before, cell) = (world.picture(), host.cell_with_history(world));
        cell.start_call(
            "Bash",
            json!({"command": "rm -r dir; echo new | tee b c; touch done; sleep 60"}),
        );
        eventually("it has changed all", || world.exists("done"));
        kill_all(&cell.server);
        world.sh("sleep 0.5; echo mine >c");
        eventually("its locks are gone", || !world.does(&["history"]).contains("running"));
        let (code, said) = world.says(&["undo"]);
        assert_eq!(
            (code, said.matches("  conflict").count(), said.contains("conflict c\n")),
            (1, 1, true),
            "{said}"
        );
        world.does(&["undo", "--force"]);
        world.assert_looks_like(&before, "undo");
    }

    fn a_call_whose_cell_is_killed_still_names_its_step(world: &World, host: Host) {
        world.write("file", "old");
        let cell = host.cell_with_history(world);
        let call = cell.start_call("Bash", json!({"command": "rm file; sleep 60"}));
        eventually("it has a step", || !world.exists("file") && cell.steps().len() == 1);
        kill(descendants(descendants(cell.server.pid())[0])[0], Signal::SIGKILL);
        assert_eq!(cell.finish_call(call)["step"], 1);
        cell.undo();
        assert_eq!(
            (world.read("file").as_str(), &cell.bash("rm file").ok()["step"]),
            ("old", &json!(2))
        );
    }
);

as_both!(
    /// Each system call that changes the tree or the store is where one undo dies.
    fn an_undo_that_was_killed_can_be_finished(world: &World) {
        use libc::*;
        world.sh("mkdir -p a/b; echo 1 >a/b/one; seq 9000 >big; echo 2 >two; echo 3 >three");
        let before = world.picture();
        for call in [
            SYS_unlinkat, SYS_linkat, SYS_mkdirat, SYS_renameat2, SYS_ftruncate,
            SYS_copy_file_range, SYS_renameat,
        ] {
            run(
                world,
                "echo >big; rm -r a; touch new; mv two three; echo more >>three; mkdir made",
            );
            let after = world.picture();
            let killed = dying_at(&[call], || world.toolcell(&["undo"]).output().unwrap());
            assert_eq!(killed.status.code(), None, "call {call}");
            // The last had done all its work.
            let is_undone = world.does(&["history"]).lines().last().unwrap().contains("undone");
            assert_eq!(is_undone, call == SYS_renameat, "call {call}");
            if !is_undone {
                // A second kill, further on, does no harm either.
                dying_at(&[SYS_renameat2], || world.toolcell(&["undo"]).output().unwrap());
                world.does(&["undo"]);
            }
            world.assert_looks_like(&before, &format!("undo after call {call}"));
            world.does(&["redo"]);
            world.assert_looks_like(&after, &format!("redo after call {call}"));
            world.does(&["undo"]);
        }
    }

    fn past_the_cap_the_oldest_steps_go_and_one_that_is_too_large_still_runs(world: &World) {
        world.sh("for n in 1 2 3 4; do head -c 400k /dev/urandom >$n; done; seq 300000 >large; echo old >small");
        let cell = world.cell_with(json!({"history": true, "history_mb": 1}));
        (1..=4).for_each(|file| drop(cell.sh(&format!("rm {file}"))));
        assert_eq!(Vec::from_iter(cell.steps().iter().map(|it| it["step"].clone())), [3, 4]);
        assert_eq!(world.history_folder().join("saved").read_dir().unwrap().count(), 2);

        let result = cell.bash("sed -i 1s/1/one/ large; echo new >small").ok();
        assert_has(
            result.text(),
            "Step 5 is not complete, so some of its changes cannot be undone: it needs more than the history's cap of 1 MiB.",
        );
        assert_eq!(cell.steps().last().unwrap()["complete"], false);
        assert_eq!(
            cell.request("history/undo", json!({}))["not_restored"],
            json!([world.work.join("large")])
        );
        assert_eq!(world.sh("ls; head -1 large; cat small"), "large\nsmall\none\nold\n");
    }

    #[needs(Namespaces)]
    fn a_full_disk_stops_no_step_and_harms_no_file(world: &World) {
        let script = format!(
            "mount -t tmpfs -o size=1m full ../outside || exit; export TOOLCELL_STATE_DIR=$PWD/../outside/state; t={}
            seq 500000 >large; echo old | tee small other >/dev/null
            $t run -- sh -c 'echo >large; echo new >small'; $t undo >/dev/null; cat small
            $t run -- cp small other; head -c 2M /dev/zero >../outside/filler
            $t run -- sh -c 'seq 9999 >small'; $t history | wc -l
            $t run -- sh -c 'seq 30000 >small; touch a{{1..9}}'; head -c 2M /dev/zero >../outside/more
            $t undo; wc -l <small; rm ../outside/{{filler,more}}; $t undo 2 --force >/dev/null; cat small",
            world.installed_binary()
        );
        let mut unshare = world.command("unshare");
        let output =
            unshare.args(["-rm", "bash", "-c", &format!("exec 2>&1; {script}")]).output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert_has(
            &said,
            "Step 1 is not complete, so some of its changes cannot be undone: the history's disk is full.\nold\n",
        );
        assert_has(&said, "is too full, so nothing was changed; free 1 MiB there\n30000\n");
    }

    fn a_damaged_store_is_named_and_the_tree_stays_as_it_is(world: &World) {
        for (damage, expected) in [
            ("printf XXXX | dd of=$(ls steps/*) bs=1 seek=150 conv=notrunc", "steps/1: a record"),
            ("truncate -s -5 steps/*", "is damaged"),
            ("rm saved/*", "this copy of gone is missing"),
            ("sleep 0.02; echo MINE >$(ls saved/*)", "this copy of gone has been changed"),
            ("echo junk >format", "it holds no version"),
            ("echo 2 >format", "has format 2, which only a newer toolcell reads"),
        ] {
            world.sh("echo mine | tee gone changed");
            run(world, "rm gone; echo new >changed");
            world.sh(&format!("cd {}; {damage}", world.history_folder().display()));
            let (before, (code, said)) = (world.picture(), world.says(&["undo"]));
            assert_eq!(code, 1, "{damage}: {said}");
            assert_has(&said, expected);
            assert_has(&said, "toolcell history clear");
            world.assert_looks_like(&before, damage);
            if damage.ends_with("format") {
                assert_has(run(world, "touch still-runs"), "warning: changes cannot be undone");
                assert_eq!(world.says(&["run", "--history", "--", "true"]).0, 125);
            }
            assert_has(world.does(&["history", "clear"]), "Dropped 1 step ");
        }
        // These can be worked out again.
        run(world, "touch first");
        world.sh(&format!(
            "cd {}; echo junk >counters; rm -r running",
            world.history_folder().display()
        ));
        run(world, "touch second");
        assert_has(world.does(&["undo", "7"]), "Undoing step 8");
    }

    fn the_store_is_where_it_is_asked_for_and_outlasts_the_caches(world: &World) {
        for (variable, inside) in
            [("XDG_STATE_HOME", "toolcell/history"), ("TOOLCELL_STATE_DIR", "history")]
        {
            let (place, toolcell) = (world.outside.join(variable), world.installed_binary());
            let export = format!("export {variable}={}", place.display());
            world.sh(&format!("{export}; {toolcell} run -- touch made; {toolcell} cache clear --all --home; {toolcell} undo"));
            assert!(place.join(inside).is_dir() && !world.exists("made"));
        }
        assert!(!world.home.join(".local").exists());
    }

    fn an_operators_roots_bound_the_history_too(world: &World) {
        let root = world.work.to_str().unwrap();
        let server = Server::start(world.toolcell(&["serve", "--root", root]), &world.work);
        assert_eq!(
            server.error("cell/open", server.open_params(json!({"history": true})))["data"]["kind"],
            "above_ceiling"
        );
        let server = Server::start(
            world.toolcell(&["serve", "--root", root, "--share-toolchains"]),
            &world.work,
        );
        assert_eq!(server.open(json!({"history": true})).bash("touch a").ok()["step"], 1);
    }

    /// tests/data/README.md says how the sample was made. It must never be made again.
    fn a_store_of_format_1_still_opens(world: &World) {
        let sample =
            world.write("../outside/sample.tar.gz", include_bytes!("../data/history-1.tar.gz"));
        run(world, "true");
        let store = world.history_folder().display().to_string();
        world.sh(&format!(
            "cd ../outside; tar xpf {} --no-same-owner; cp -a work/. ../work; cp -a store/{{format,steps,saved}} {store}; rm {store}/counters",
            sample.display()
        ));
        let listed = world.does(&["history"]);
        assert!(
            listed.contains("not covered: node_modules") && listed.contains("(undone) touch later"),
            "{listed}"
        );
        assert_has(world.does(&["diff", "1"]), "-old\n+new\n");
        world.does(&["redo"]);
        assert!(world.exists("later"));
        world.does(&["undo", "1"]);
        world.sh("rm -r node_modules; diff -r --no-dereference . ../outside/before");
        assert_eq!(world.sh("stat -c %a script"), "755\n");
    }
);
