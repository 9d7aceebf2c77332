use std::time::Duration;

use crate::support::*;

const CHANGES: [&str; 10] = [
    "echo more >>file",
    "touch new",
    "mkdir dir",
    "chmod 600 file",
    "touch -d 2001-01-01 file",
    "python3 -c 'import os; os.truncate(\"file\", 1)'",
    "ln -s file symlink",
    "ln file hardlink",
    "mv file moved",
    "rm moved || rm file",
];

fn snapshot(world: &World) -> String {
    world.sh("find . -printf '%p %m %s %T@ %C@\\n' | sort")
}

/// Appends to `ticks` through a descriptor it holds open, and has a timer undo any SIGSTOP.
const WRITER: &str = "
import ctypes, os, signal, struct, threading, time
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
libc.timer_create(1, struct.pack('Pii48x', 0, signal.SIGCONT, 0), ctypes.byref(timer))
libc.timer_settime(timer, 0, struct.pack('4l', 0, 10**7, 0, 10**7), None)
fd = os.open('ticks', os.O_WRONLY | os.O_CREAT | os.O_APPEND)
def tick():
    for _ in range(30000): os.write(fd, b'.'); time.sleep(0.002)
threading.Thread(target=tick).start(); tick()";

fn assert_nothing_changes(world: &World, cell: &Cell) {
    let before = snapshot(world);
    cell.prove_inside();
    cell.sh("kill -CONT -1; sleep 0.3");
    assert_eq!(snapshot(world), before);
}

as_both!(
    fn the_kernel_refuses_every_change(world: &World) {
        world.write("file", "text");
        let (cell, before) = (world.cell_with(json!({"mode": "plan"})), snapshot(world));
        for change in CHANGES {
            assert_eq!(cell.bash(change)["is_error"], true, "{change}");
        }
        cell.read("file").ok();
        assert_eq!(cell.write("new", "x").fails("plan mode")["denials"][0]["action"], "write");
        cell.edit("file", "text", "x").fails("plan mode");
        assert_has(cell.bash("touch file").text(), "in plan mode");
        assert_eq!(snapshot(world), before);

        cell.set_mode("bypassPermissions");
        for change in CHANGES {
            cell.sh(change);
        }
    }

    #[needs(Pytest, Ripgrep)]
    fn looking_around_works_and_tmp_is_writable(world: &World) {
        world.git_init();
        world.write("test_it.py", "def test_it(tmp_path): (tmp_path / 'x').write_text('x')\n");
        world.sh("git add -A && git commit -qm first && echo '# more' >>test_it.py");
        let cell = world.cell();
        cell.sh("echo shared >/tmp/note");
        cell.set_mode("plan");
        let before = snapshot(world);
        assert_has(cell.sh("git status --short; git diff; rg -n more"), "2:# more");
        assert_has(cell.sh("/usr/bin/python3 -m pytest -q"), "1 passed");
        assert_eq!(
            cell.sh("cat >>/tmp/note <<EOF\nplanned\nEOF\ncat /tmp/note"),
            "shared\nplanned\n"
        );
        cell.write("/tmp/plan.md", "steps").ok();
        assert_eq!(snapshot(world), before);
    }

    #[needs(Namespaces)]
    fn earlier_processes_are_frozen_until_the_mode_ends(world: &World) {
        let cell = world.cell();
        let job = cell.job(&python(WRITER));
        cell.sh("setsid timeout 60 bash -c 'while :; do touch forking; done' &");
        eventually("both write", || world.exists("ticks") && world.exists("forking"));

        for _ in 0..3 {
            let change = cell.set_mode("plan");
            assert_eq!(
                (&change["paused_jobs"], &change["ended_jobs"]),
                (&json!([job]), &json!([])),
                "{change}"
            );
            assert_has(change["paused_processes"].to_string(), "bash");
            assert_nothing_changes(world, &cell);

            let frozen_at = world.bytes("ticks").len();
            cell.set_mode("bypassPermissions");
            eventually("it writes again", || world.bytes("ticks").len() > frozen_at);
        }
    }

    #[needs(Namespaces)]
    fn a_process_that_keeps_changing_its_id_is_stopped_too(world: &World) {
        let cell = world.cell();
        cell.sh(&python("import os, time\nend = time.time() + 20\nwhile time.time() < end and not os.fork(): open('hops', 'w').close()"));
        eventually("it writes", || world.exists("hops"));
        cell.set_mode("plan");
        assert_nothing_changes(world, &cell);
    }

    #[needs(Namespaces)]
    fn where_nothing_can_be_frozen_jobs_are_ended_and_listed(world: &World) {
        let cell = refusing(libc::SYS_ptrace, libc::EPERM, || world.cell());
        let job = cell.job(&python(WRITER));
        eventually("it writes", || world.exists("ticks"));
        let change = cell.set_mode("plan");
        assert_eq!((&change["paused_jobs"], &change["ended_jobs"]), (&json!([]), &json!([job])));
        assert_nothing_changes(world, &cell);
    }

    #[needs(Procps)]
    fn a_frozen_job_does_not_wake_to_be_ended(world: &World) {
        let cell = world.cell();
        let script = "trap 'touch trapped' TERM EXIT; touch up$RANDOM; sleep 100 & wait";
        let jobs = [cell.job(script), cell.job(script)];
        eventually("both run", || cell.sh("pgrep -xc sleep || :") == "2\n");
        cell.set_mode("plan");
        assert_eq!(cell.request("job/stop", json!({"job_id": jobs[0]}))["running"], false);
        cell.request("cell/close", json!({}));
        std::thread::sleep(Duration::from_millis(50));
        assert!(!world.exists("trapped"));
    }

    #[needs(Procps)]
    fn the_writable_view_cannot_be_reached_through_another_process(world: &World) {
        for writes in ["brokered", "direct"] {
            let cell = world.cell_with(json!({"writes": writes}));
            cell.job("exec sleep 100 3>held");
            eventually("it runs", || cell.bash("pgrep -x sleep")["is_error"] == false);
            let through =
                |path: &str| cell.bash(&format!("echo x >/proc/$(pgrep -x sleep)/{path}"));
            let paths = [
                "cwd/new".to_owned(),
                "fd/3".to_owned(),
                format!("root{}/new", world.work.display()),
            ];
            cell.set_mode("plan");
            for path in &paths {
                through(path).fails("Permission denied");
            }
            cell.bash("mount -o remount,rw . || unshare -rm true || nsenter -t 1 -m true")
                .fails("Exit code");
            cell.set_mode("bypassPermissions");
            // The broker follows no other process's links in any mode.
            assert!(paths.iter().all(|path| through(path)["is_error"] == (writes == "brokered")));
        }
    }
);
