//! What undo gives back, and what it never takes away.

use crate::support::*;

fn a_project(world: &World) {
    world.git_init();
    world.sh("mkdir -p src/deep empty && echo one >src/a && seq 20000 >src/deep/big && echo '*.log' >.gitignore
        git add -A && git commit -qm first && echo uncommitted >>src/a && echo ignored >run.log && mkfifo pipe
        ln -s src/a link && echo x >script && chmod 4711 script && chmod 700 empty && touch -hd 2001-02-03 link src/deep");
}

fn paths(world: &World, names: &[&str]) -> Value {
    names.iter().map(|name| json!(world.work.join(name))).collect()
}

fn waits_for(name: &str) -> String {
    format!("until [ -e ../work/{name} ]; do sleep 0.01; done")
}

in_both_isolations!(
    fn a_run_that_removes_everything_is_taken_back_exactly(world: &World, host: Host) {
        a_project(world);
        let (before, objects) = (world.picture(), picture_of(&world.work.join(".git/objects")));
        let said = world.does(&[
            "run",
            "--isolation",
            host.isolation(),
            "--",
            "sh",
            "-c",
            "rm -rf * .git/objects",
        ]);
        assert_has(
            said,
            "removed 5 files and git's history, as step 1. If that was not meant, the user can take it back with `toolcell undo 1`",
        );
        assert_eq!(world.sh("ls"), "");
        assert_has(world.does(&["undo"]), "restore  src/deep/big");
        world.assert_looks_like(&before, "undo");
        assert_eq!(picture_of(&world.work.join(".git/objects")), objects);
        world.sh("git fsck");
        world.does(&["redo"]);
        assert!(world.sh("ls").is_empty() && !world.exists(".git/objects"));
    }

    fn calls_jobs_and_file_tools_are_steps_that_outlive_their_server(world: &World, host: Host) {
        a_project(world);
        let mut pictures = vec![world.picture()];
        let cell = host.cell_with_history(world);
        assert_eq!(cell.opened["history"], true);
        for unchanging in ["true", "git status", "echo x >$HOME/x", "cat src/a"] {
            assert_eq!(cell.bash(unchanging).ok()["step"], Value::Null, "{unchanging}");
        }
        cell.read("src/a").ok();
        assert_eq!(cell.edit("src/a", "one", "two").ok()["step"], 1);
        pictures.push(world.picture());
        assert_eq!(cell.write("new/dir/file", "text").ok()["step"], 2);
        pictures.push(world.picture());
        let job = cell.job("git checkout -- . && git clean -fdxq");
        assert_eq!(cell.server.receive(|it| it["method"] == "job/exited")["params"]["step"], 3);
        assert_eq!(cell.request("job/output", json!({"job_id": job}))["step"], 3);
        drop(cell);

        let cell = host.cell_with_history(world);
        let steps = cell.steps();
        let outline =
            |step: &Value| format!("{} {} {}", step["step"], step["name"], step["summary"]);
        assert_eq!(
            Vec::from_iter(steps.iter().map(outline)),
            [
                r#"1 "Edit" "src/a""#,
                r#"2 "Write" "new/dir/file""#,
                r#"3 "Bash" "git checkout -- . && git clean -fdxq""#
            ]
        );
        assert_eq!(
            steps[0]["changes"],
            json!([{"path": world.work.join("src/a"), "kind": "modified"}])
        );
        assert_has(
            cell.request("history/diff", json!({"step": 1}))["diff"].as_str().unwrap(),
            "-one\n+two\n",
        );
        while let Some(picture) = pictures.pop() {
            assert_eq!(cell.undo(), json!([pictures.len() + 1]));
            world.assert_looks_like(&picture, "undo");
        }
        assert!(cell.steps().iter().all(|step| step["undone"] == true && step["complete"] == true));
        assert_eq!(
            (cell.undo(), cell.bash("touch later").ok()["step"].clone()),
            (json!([]), json!(4))
        );
    }

    fn the_persons_later_work_is_a_conflict_and_force_saves_it(world: &World, host: Host) {
        world.sh("for name in edited same-size removed untouched; do echo old >$name; done");
        let (before, cell) = (world.picture(), host.cell_with_history(world));
        cell.sh("for name in edited same-size untouched; do echo new >$name; done; rm removed; mkdir made");
        world.sh("sleep 0.02; echo mine >>edited; echo mine >removed; echo mine >made/mine
            touch -r same-size ../stamp; echo MY. >same-size; touch -r ../stamp same-size");
        let mine = world.picture();
        let refused = cell.request("history/undo", json!({}));
        assert_eq!(
            refused["conflicts"],
            paths(world, &["edited", "made/mine", "removed", "same-size"])
        );
        assert_eq!((&refused["undone"], &refused["changes"]), (&json!([]), &json!([])));
        world.assert_looks_like(&mine, "a refused undo");

        assert_eq!(
            cell.request("history/undo", json!({"force": true}))["overwritten"],
            refused["conflicts"]
        );
        world.assert_looks_like(&before, "a forced undo");
        cell.redo();
        world.assert_looks_like(&mine, "redo");
    }

    fn the_persons_work_between_two_steps_is_a_conflict_too(world: &World, host: Host) {
        let cell = host.cell_with_history(world);
        cell.sh("mkdir dir; echo 1 >dir/file");
        world.sh("echo mine >>dir/file; echo mine >dir/mine");
        let mine = world.picture();
        cell.sh("mv dir moved; rm -r moved");
        assert_eq!(
            cell.request("history/undo", json!({"to": 1}))["conflicts"],
            paths(world, &["dir/file", "dir/mine"])
        );
        assert_eq!(world.sh("ls"), "");
        cell.undo();
        world.assert_looks_like(&mine, "undo");
    }

    fn no_git_object_is_removed_and_a_refreshed_index_is_no_conflict(world: &World, host: Host) {
        a_project(world);
        let (status, cell) = (world.sh("git status -s"), host.cell_with_history(world));
        cell.sh("git add -A && git commit -qm second && git gc -q");
        let commit = world.sh("git rev-parse HEAD");
        let index = world.bytes(".git/index");
        world.sh("touch -d 2002-01-01 src/deep/big; git status");
        assert_ne!(world.bytes(".git/index"), index);
        cell.undo();
        assert_eq!(world.sh("git status -s"), status);
        world.sh(&format!("git fsck && git archive {} >/dev/null", commit.trim()));

        cell.redo();
        world.sh("echo mine >mine; git add mine");
        assert_eq!(
            cell.request("history/undo", json!({}))["conflicts"],
            paths(world, &[".git/index"])
        );
    }

    fn a_repository_that_a_step_made_goes_whole(world: &World, host: Host) {
        a_project(world);
        let (before, cell) = (world.picture(), host.cell_with_history(world));
        cell.sh("git clone -q . copy");
        cell.sh("cd copy && git -c user.name=T -c user.email=t@example.invalid commit -q --allow-empty -m more");
        assert_eq!([cell.undo(), cell.undo()], [json!([2]), json!([1])]);
        world.assert_looks_like(&before, "undo");
        cell.redo();
        world.sh("git fsck; cd copy; git fsck");
    }

    fn undo_follows_no_link(world: &World, host: Host) {
        world.sh("mkdir dir; echo old | tee dir/file dir/gone top; echo theirs | tee ../outside/{file,new,top}");
        let (outside, cell) = (picture_of(&world.outside), host.cell_with_history(world));
        cell.sh("echo new | tee dir/file dir/new top; rm dir/gone; chmod 600 dir/file");
        // By a cell that keeps no history.
        host.cell(world, json!({}))
            .sh("rm -r dir top; ln -s ../outside dir; ln -s ../outside/top top");
        assert_eq!(
            cell.request("history/undo", json!({}))["conflicts"],
            paths(world, &["dir", "dir/file", "dir/new", "top"])
        );
        cell.reverses("undo", json!({"force": true}));
        assert_eq!(world.sh("find . -type l; cat dir/* top"), "old\nold\nold\n");
        cell.redo();
        assert_eq!(world.sh("readlink dir top"), "../outside\n../outside/top\n");
        assert_eq!(picture_of(&world.outside), outside);
    }

    fn folders_that_can_be_made_again_are_skipped(world: &World, host: Host) {
        world.sh("mkdir -p a/node_modules/x cache && touch a/node_modules/x/i.js cache/{CACHEDIR.TAG,z} kept");
        let cell = host.cell_with_history(world);
        cell.sh(
            "rm -r a cache kept; mkdir -p new/env/lib; touch new/env/{pyvenv.cfg,lib/x} new/file",
        );
        assert_eq!(
            cell.steps()[0]["skipped"],
            paths(world, &["a/node_modules", "cache", "new/env"])
        );
        cell.undo();
        assert_eq!(
            world.sh("find * | sort"),
            "a\nkept\nnew\nnew/env\nnew/env/lib\nnew/env/lib/x\nnew/env/pyvenv.cfg\n"
        );
        assert_eq!(cell.redo(), json!([1]));
    }

    fn no_mark_or_move_takes_the_persons_work_out_of_cover(world: &World, host: Host) {
        world.sh("mkdir -p src/inner env && echo mine >src/inner/file && touch env/pyvenv.cfg");
        let (before, cell) = (picture_of(&world.work.join("src")), host.cell_with_history(world));
        for (disguise, destroy) in [
            ("touch src/CACHEDIR.TAG", "rm -r src"),
            ("touch mark; mv mark src/pyvenv.cfg", "echo >src/inner/file"),
            ("mv src node_modules", "rm -r node_modules"),
            ("mkdir new; mv src new; touch new/CACHEDIR.TAG", "rm -r new"),
            ("mv src env", "rm -r env/src"),
            ("mkdir node_modules; ln src/inner/file node_modules", "echo >node_modules/file"),
        ] {
            // Once in one step, and once in two of different cells.
            let first = cell.bash(&format!("{disguise}; {destroy}")).ok()["step"].clone();
            cell.reverses("undo", json!({"to": first}));
            let first = cell.bash(disguise).ok()["step"].clone();
            host.cell_with_history(world).sh(destroy);
            cell.undo();
            cell.sh(destroy);
            cell.reverses("undo", json!({"to": first}));
            assert_same_lines(&picture_of(&world.work.join("src")), &before, disguise);
            world.sh("rm -rf node_modules");
        }
    }

    fn undo_is_refused_while_a_call_or_a_job_runs(world: &World, host: Host) {
        let cell = host.cell_with_history(world);
        cell.sh("touch made");
        let is_refused = || {
            assert_eq!(
                cell.server.error("history/undo", cell.params(json!({})))["data"]["kind"],
                "history_busy"
            );
            assert_eq!(world.says(&["undo"]).0, 1);
            assert!(world.exists("made"));
        };
        let call = cell.server.send(
            "tool/call",
            cell.params(
                json!({"name": "Bash", "stream": true, "input": {"command": "echo; sleep 60"}}),
            ),
        );
        cell.server.receive(|message| message["method"] == "tool/output");
        is_refused();
        cell.server.cancel(call);
        cell.finish_call(call);
        let job = cell.job("touch more; sleep 60");
        eventually("the job has a step", || {
            cell.request("job/list", json!({}))["jobs"][0]["step"] == 2
        });
        assert_eq!(cell.steps()[1]["running"], true);
        is_refused();
        cell.request("job/stop", json!({"job_id": job}));
        assert_eq!(cell.reverses("undo", json!({"to": 1})), json!([2, 1]));
    }

    fn steps_that_overlap_and_share_a_path_are_undone_together(world: &World, host: Host) {
        world.write("shared", "old\n");
        let (one, other) = (host.cell_with_history(world), host.cell_with_history(world));
        let command = format!("exec >>shared; echo 1; {}; echo 3", waits_for("go"));
        let long = one.start_call("Bash", json!({"command": command}));
        eventually("the first has begun", || world.read("shared") == "old\n1\n");
        other.sh("echo 2 >>shared");
        other.sh("touch go");
        one.finish_call(long).ok();
        assert_eq!([one.undo(), one.undo()], [json!([3]), json!([1, 2])]);
        assert_eq!(world.read("shared"), "old\n");
        one.redo();
        assert_eq!(world.read("shared"), "old\n1\n2\n3\n");
    }

    fn what_a_call_leaves_running_can_be_undone_too(world: &World, host: Host) {
        world.write("file", "old\n");
        let cell = host.cell_with_history(world);
        cell.sh(&format!("({}; echo late; rm file; exec sleep 60) >log 2>&1 &", waits_for("go")));
        world.write("go", "");
        eventually("it has a step of its own", || {
            cell.steps().get(1).is_some_and(|it| it["running"] == false)
        });
        assert_has(cell.steps()[1]["summary"].as_str().unwrap(), "left running by: (until");
        // The log has grown since its step ended, by that step's own doing.
        assert_eq!(world.read("log"), "late\n");
        cell.reverses("undo", json!({"to": 1}));
        assert_eq!(world.sh("ls; cat file"), "file\ngo\nold\n");
    }

    fn an_append_copies_nothing_unless_its_descriptor_does_more(world: &World, host: Host) {
        world.write("log", "a line\n".repeat(200_000));
        let (before, cell) = (world.picture(), host.cell_with_history(world));
        cell.sh("echo more >>log");
        assert_eq!(world.sh(&format!("find {} -size +100k", world.history_folder().display())), "");
        cell.undo();
        world.assert_looks_like(&before, "an append");
        for more in [
            "os.ftruncate(log, 1)",
            "fcntl.fcntl(log, fcntl.F_SETFL, 0); os.pwrite(log, b'x', 0)",
            "ctypes.CDLL(None).fallocate(log, 3, ctypes.c_long(0), ctypes.c_long(8192))",
        ] {
            let open = "import ctypes, fcntl, os; log = os.open('log', os.O_WRONLY | os.O_APPEND)";
            cell.sh(&python(&format!("{open}; {more}")));
            assert!(!world.read("log").starts_with("a line"), "{more}");
            cell.undo();
            world.assert_looks_like(&before, more);
        }
    }

    fn what_is_saved_cannot_be_changed_from_inside(world: &World, host: Host) {
        world.sh("echo mine | tee one linked; ln linked other-name");
        let cell = host.cell_with_history(world);
        cell.bash("exec 3<one; rm one linked; echo spoilt >/proc/self/fd/3")
            .fails("Permission denied");
        cell.undo();
        let disguised = "exec 3<one; rm one linked; touch 'one (deleted)'";
        cell.bash(&format!(
            "{disguised}; ln -L /proc/self/fd/3 back; echo spoilt >/proc/self/fd/3"
        ))
        .fails("Permission denied");
        assert!(!world.exists("back"));
        world.sh("echo later >other-name");
        cell.undo();
        assert_eq!(world.sh("cat one linked other-name"), "mine\nmine\nlater\n");
    }

    fn a_hooks_changes_belong_to_its_call(world: &World, host: Host) {
        let hook = json!([{"matcher": "Write", "hooks": [{"type": "command", "command": "sed -i s/a/b/ file"}]}]);
        let cell = host
            .cell(world, json!({"history": true, "settings": {"hooks": {"PostToolUse": hook}}}));
        assert_eq!(cell.write("file", "a\n").ok()["step"], 1);
        assert_eq!((world.read("file").as_str(), cell.steps().len()), ("b\n", 1));
        cell.undo();
        assert!(!world.exists("file"));
    }

    fn only_a_call_that_removes_much_says_how_to_get_it_back(world: &World, host: Host) {
        world.sh("mkdir -p src build docs; for n in $(seq 9); do echo $n | tee {src,build,docs}/$n; done; git init -q");
        let cell = host.cell_with_history(world);
        for harmless in
            ["rm src/1", "rm -r build", "mv docs/* .", "mkdir t; touch t/{1..9}; rm -r t"]
        {
            assert_eq!(cell.bash(harmless).ok().text(), "(no output)", "{harmless}");
        }
        assert_has(cell.bash("truncate -s0 src/*").text(), "This removed 8 files, as step 4.");
        let job = cell.job("rm -r [1-9] .git/objects");
        assert_has(
            cell.call("TaskOutput", json!({"task_id": job})).text(),
            "9 files and git's history, as step 5.",
        );

        world.sh("rm -rf .git");
        world.git_init();
        world.sh("git add -A && git commit -qm first && echo mine >>src/2");
        assert_eq!(cell.bash("git checkout -qb other; sed -i s/i/I/ src/2").text(), "(no output)");
        assert_has(cell.bash("git checkout -- .").text(), "any uncommitted edits in 1 file,");
        assert_has(cell.bash("rm -r .git/refs").text(), "This removed git's history");
    }
);

as_both!(
    fn direct_writes_have_no_history(world: &World) {
        let server = world.server();
        let error = server
            .error("cell/open", server.open_params(json!({"history": true, "writes": "direct"})));
        assert_has(error["message"].as_str().unwrap(), "invalid history: direct writes");
        assert_eq!(
            world.says(&["run", "--history", "--writes", "direct", "--", "touch", "a"]).0,
            125
        );
        world.does(&["run", "--writes", "direct", "--", "touch", "b"]);
        world.does(&["run", "--no-history", "--", "touch", "c"]);

        let cell = server.open(json!({}));
        assert_eq!(
            (&cell.opened["history"], &cell.bash("touch d").ok()["step"]),
            (&json!(false), &Value::Null)
        );
        assert_eq!(
            server.error("history/list", cell.params(json!({})))["data"]["kind"],
            "no_history"
        );
        assert_eq!(world.sh("ls; ls -A ~/.local/state 2>/dev/null || true"), "b\nc\nd\n");
    }

    fn files_and_folders_that_shut_their_owner_out_come_back(world: &World) {
        world.sh("mkdir closed; echo a >closed/a; echo b >write-only; echo c >none");
        let modes = "chmod 200 write-only; chmod 0 none; chmod 500 closed";
        world.sh(modes);
        let cell = world.cell_with(json!({"history": true}));
        cell.sh("echo >write-only; rm -f none; chmod 700 closed; rm closed/a; mkdir -p new/in; chmod 0 new closed");
        assert_eq!([cell.undo(), cell.redo(), cell.undo()], [json!([1]), json!([1]), json!([1])]);
        let seen = world.sh("stat -c '%n %a' *; chmod u+rw *; cat closed/a write-only none");
        assert_eq!(seen, "closed 500\nnone 0\nwrite-only 200\na\nb\nc\n");
    }

    fn another_writable_folder_is_listed_as_skipped(world: &World) {
        let settings = json!({"sandbox": {"filesystem": {"allowWrite": [world.outside]}}});
        let cell = world.cell_with(json!({"history": true, "settings": settings}));
        cell.sh("touch here ../outside/there");
        assert_eq!(cell.steps()[0]["skipped"], json!([world.outside]));
        cell.undo();
        assert!(!world.exists("here") && world.exists("../outside/there"));
    }

    fn a_client_is_shown_no_secret_and_no_hidden_file(world: &World) {
        world.does(&["run", "--", "sh", "-c", "echo hidden$((1+1)) >.env; echo seen >plain"]);
        let settings = json!({"permissions": {"deny": ["Read(.env)"]}});
        let cell = world.cell_with(
            json!({"history": true, "settings": settings, "secrets": {"KEY": "made-up-key"}}),
        );
        cell.sh("echo made-up-key >plain");
        let diff = |step: u64| cell.request("history/diff", json!({"step": step})).to_string();
        let all = [diff(1), diff(2), json!(cell.steps()).to_string()].concat();
        assert!(
            all.contains("+seen") && !all.contains("hidden2") && !all.contains("made-up-key"),
            "{all}"
        );
        assert_has(world.does(&["diff", "1"]), "+hidden2");
    }
);
