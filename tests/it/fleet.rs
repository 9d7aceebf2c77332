//! Many cells in one server, and the shell that is started ahead of a call.

use nix::sys::signal::Signal;

use crate::support::*;

fn denying_keys() -> Value {
    json!({"caches": "none", "settings": {"permissions": {"deny": ["Read(*.key)"]}}})
}

fn spare_shell(cell: &Cell) -> u32 {
    let is_bash = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "bash\n")
    };
    let find = || descendants(cell.server.pid()).into_iter().find(is_bash);
    eventually("a shell waits", || find().is_some());
    find().unwrap()
}

/// Has a server die as it replaces `dir/file`, and returns a way to start the next.
fn die_in_a_write(world: &World) -> impl Fn() -> Server {
    let start = move || {
        let mut command = world.toolcell(&["serve"]);
        command.env("TMPDIR", &world.outside);
        Server::start(command, &world.work)
    };
    // The broker dies as it puts the new content in place, and the server as it would tidy up.
    let server = dying_at(&[libc::SYS_renameat2, libc::SYS_unlinkat], start);
    let cell = server.open(json!({"caches": "none"}));
    cell.call("Read", json!({"file_path": "dir/file"})).ok();
    cell.start_call("Write", json!({"file_path": "dir/file", "content": "new"}));
    eventually("the server has died", || server.has_exited());
    start
}

as_both!(
    #[needs(Namespaces)]
    fn a_short_soak_loses_and_leaks_nothing(world: &World) {
        assert_has(world.soak("--calls 600"), "passed with seed 1");
    }

    fn more_cells_open_than_stock_limits_would_allow_one_by_one(world: &World) {
        let mut command = world.command("bash");
        command.args(["-c", &format!("ulimit -Sn 256; exec {} serve", world.installed_binary())]);
        let server = Server::start(command, &world.work);
        // More than the 128 inotify instances that a user has.
        let mut cells: Vec<Cell> = (0..140).map(|_| server.open(denying_keys())).collect();
        let fds = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
        assert_eq!(
            fds.filter(|fd| fd
                .as_ref()
                .unwrap()
                .path()
                .read_link()
                .is_ok_and(|target| target.ends_with("anon_inode:inotify")))
                .count(),
            1
        );
        // Those that stay must keep the watches that they shared.
        cells.drain(..100).for_each(|cell| drop(cell.request("cell/close", json!({}))));
        world.write("new/deep/a.key", "made up");
        for cell in &cells {
            assert_eq!(
                cell.sh("ulimit -Sn; cat new/deep/* 2>/dev/null; ls new/deep"),
                "256\na.key\n"
            );
        }
    }

    #[needs(Namespaces)]
    fn the_cap_on_cells_comes_before_the_limit_on_descriptors(world: &World) {
        let mut command = world.command("bash");
        command.args(["-c", &format!("ulimit -n 200; exec {} serve", world.installed_binary())]);
        let server = Server::start(command, &world.work);
        let cells: Vec<Cell> = (0..11).map(|_| server.open(denying_keys())).collect();
        let refused = server.response(server.send("cell/open", server.open_params(denying_keys())));
        assert_eq!(refused["error"]["data"], json!({"kind": "busy", "retryable": true}));
        for cell in &cells {
            cell.write(format!("/tmp/{}", unique_name()), "text").ok();
            assert_eq!(cell.sh("echo ok"), "ok\n");
        }
    }

    fn calls_and_jobs_are_refused_before_descriptors_run_out(world: &World) {
        let mut command = world.command("bash");
        command.args(["-c", &format!("ulimit -n 200; exec {} serve", world.installed_binary())]);
        let server = Server::start(command, &world.work);
        let cell = server.open(denying_keys());
        let busy = json!({"kind": "busy", "retryable": true});
        let wait = "cd .; until [ -e go ]; do sleep 0.1; done";
        for input in [json!({"command": wait}), json!({"command": wait, "run_in_background": true})]
        {
            world.sh("rm -f go");
            let calls: Vec<_> = (0..60).map(|_| cell.start_call("Bash", input.clone())).collect();
            let (&last, others) = calls.split_last().unwrap();
            assert_eq!(server.response(last)["error"]["data"], busy);
            world.write("go", "");
            let responses: Vec<Value> = others.iter().map(|&call| server.response(call)).collect();
            let ran =
                responses.iter().filter(|response| response["result"]["is_error"] == false).count();
            let refused =
                responses.iter().filter(|response| response["error"]["data"] == busy).count();
            assert!(ran > 10 && ran + refused == others.len(), "{responses:?}");
        }

        // One by one, only the jobs that run can be what fills the budget.
        let job = || {
            server.response(
                cell.start_call("Bash", json!({"command": "sleep 100", "run_in_background": true})),
            )
        };
        let refusal = (0..60).map(|_| job()).find(|response| response["error"].is_object());
        assert_eq!(refusal.unwrap()["error"]["data"], busy);
        cell.request("cell/close", json!({}));
        eventually("the jobs have given theirs back", || {
            server.response(server.send("cell/open", server.open_params(json!({}))))["result"]
                .is_object()
        });
    }

    #[needs(Namespaces)]
    fn a_shortage_of_descriptors_is_named_and_gives_no_weaker_cell(world: &World) {
        let mut outcomes = std::collections::BTreeSet::new();
        for limit in (24..80).step_by(2) {
            let mut command = world.command("bash");
            command.args([
                "-c",
                &format!("ulimit -n {limit}; exec {} serve", world.installed_binary()),
            ]);
            let server = Server::start(command, &world.work);
            let response =
                server.response(server.send("cell/open", json!({"workdir": world.work})));
            assert!(!response["error"].to_string().contains("user namespaces"), "{response}");
            outcomes.insert(response["result"]["isolation"].as_str().unwrap_or("error").to_owned());
        }
        assert_eq!(Vec::from_iter(outcomes), ["error", "namespaces"]);
    }

    fn the_next_start_removes_a_write_that_died_with_its_server(world: &World) {
        world.write("dir/file", "old");
        world.write("dir/.toolcell-0123456789abcdef", "the user's own");
        let start = die_in_a_write(world);
        assert_eq!(world.sh("LC_ALL=C ls -A dir | grep -c ^.toolcell-"), "2\n");

        start().request("server/info", json!({}));
        assert_eq!(world.sh("LC_ALL=C ls -A dir"), ".toolcell-0123456789abcdef\nfile\n");
        assert_eq!(world.read("dir/file"), "old");
        assert_eq!(world.sh("find ../outside -type f"), "");
    }

    fn a_write_that_is_still_open_at_one_start_is_removed_by_the_next(world: &World) {
        world.write("dir/file", "old");
        let start = die_in_a_write(world);
        let left = world.sh("echo dir/.toolcell-*");
        let dying = std::fs::File::options().append(true).open(world.work.join(left.trim()));
        start().request("server/info", json!({}));
        assert!(world.exists(left.trim()));
        drop(dying.unwrap());
        // Another test's child may hold a copy of the descriptor until it has started its program.
        eventually("it is removed", || {
            start().request("server/info", json!({}));
            !world.exists(left.trim())
        });
    }

    fn a_write_that_outlives_its_broker_leaves_nothing(world: &World) {
        let file = std::fs::File::open(world.write("file", "old")).unwrap();
        let cell = world.cell_with(json!({"isolation": "landlock"}));
        cell.read("file").ok();
        // The worker waits for this lock, with its new content under a temporary name.
        file.lock().unwrap();
        let keeper = descendants(cell.server.pid())[0];
        let init = descendants(keeper)[0];
        // Or it would end the worker as soon as init has gone.
        kill(keeper, Signal::SIGSTOP);
        let call = cell.start_call("Write", json!({"file_path": "file", "content": "new"}));
        eventually("the content is staged", || world.sh("ls -A").contains(".toolcell-"));
        kill(init, Signal::SIGKILL);
        file.unlock().unwrap();
        cell.finish_call(call);
        kill(keeper, Signal::SIGCONT);
        assert_eq!(world.sh("ls -A"), "file\n");
    }

    fn the_next_start_spares_a_save_that_a_dying_write_had_displaced(world: &World) {
        world.write("dir/file", "old");
        let start = die_in_a_write(world);
        // As if the files had been exchanged just after the host's save.
        world.sh("printf theirs >dir/.toolcell-*; printf new >dir/file");
        start().request("server/info", json!({}));
        assert_eq!(world.sh("cat dir/.toolcell-*"), "theirs");
    }

    fn a_file_that_appears_while_cells_open_and_close_is_hidden(world: &World) {
        let server = world.server();
        for round in 0..30 {
            let leaving = server.open(denying_keys());
            let opening = server.send("cell/open", server.open_params(denying_keys()));
            server.send("cell/close", leaving.params(json!({})));
            std::thread::sleep(std::time::Duration::from_millis(round));
            world.write(format!("{round}/a.key"), "made up");
            let cell = Cell { opened: server.result(opening), server: server.clone() };
            world.write(format!("{round}.key"), "made up");
            assert_eq!(cell.sh("grep -rs made .; true"), "");
            cell.request("cell/close", json!({}));
        }
    }

    fn a_cell_that_burns_cpu_and_floods_output_holds_up_no_other(world: &World) {
        let noisy = world.cell();
        let job = noisy.job(
            "for i in 1 2 3 4; do timeout 60 sh -c 'while :; do :; done' & done; timeout 60 yes",
        );
        let flood = noisy.start_call("Bash", json!({"command": "timeout 60 yes"}));
        let calm = noisy.server.open(json!({}));
        (0..20).for_each(|_| assert_eq!(calm.sh("echo ok"), "ok\n"));
        assert_eq!(noisy.request("job/stop", json!({"job_id": job}))["signal"], 15);
        noisy.server.cancel(flood);
        assert_eq!(noisy.finish_call(flood)["data"]["cancelled"], true);
    }

    #[needs(Namespaces, Procps)]
    fn a_shell_that_was_started_ahead_is_used_and_never_seen(world: &World) {
        let cell = world.cell();
        cell.sh("mkdir dir; cd dir; export A=1");
        let (waiting, name) = (spare_shell(&cell), unique_name());
        let call = cell.start_call("Bash", json!({"command": format!("exec -a {name} sleep 100")}));
        eventually("it runs the call", || {
            std::fs::read(format!("/proc/{waiting}/cmdline"))
                .is_ok_and(|line| line.starts_with(name.as_bytes()))
        });
        cell.server.cancel(call);
        cell.finish_call(call);

        cell.sh("true");
        spare_shell(&cell);
        let job = cell.job("grep -lx bash /proc/*/comm | wc -l");
        cell.server.receive(|message| message["method"] == "job/exited");
        // Its own, and the two that are about to become grep and wc, at most.
        assert!(
            cell.request("job/output", json!({"job_id": job}))["output"].as_str().unwrap() <= "2\n"
        );
        cell.sh("true");
        assert_eq!(cell.set_mode("plan")["paused_processes"], json!([]));
        cell.bash("touch file").fails("Read-only");
    }

    fn a_shell_that_has_gone_stale_is_not_used(world: &World) {
        let cell = world.cell();
        cell.sh("mkdir dir; cd dir; export A=1");
        spare_shell(&cell);
        world.sh("mv dir old; mkdir dir; touch dir/new");
        assert_eq!(cell.sh("ls; cat; echo $A $SECONDS"), "new\n1 0\n");
        let waiting = spare_shell(&cell);
        kill(waiting, Signal::SIGKILL);
        eventually("it is gone", || !descendants(cell.server.pid()).contains(&waiting));
        assert_eq!(cell.sh("echo once >>log; cat log"), "once\n");
    }
);
