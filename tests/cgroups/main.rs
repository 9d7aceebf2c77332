//! Limits and freezing by cgroup v2. These change the machine's cgroups, so `cargo test` leaves them out
//! and `ci/other-kernels` runs them, as root in a guest.

#[macro_use]
#[path = "../it/support/mod.rs"]
#[expect(dead_code, unused_imports, unused_macros, reason = "it is shared with the larger suite")]
mod support;

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use support::*;

/// A cgroup that has been handed to the test's user.
struct Delegated(PathBuf);

impl Delegated {
    fn new(world: &World) -> Self {
        let machine = fs::read_to_string("/sys/class/dmi/id/sys_vendor").unwrap_or_default();
        assert_eq!(machine.trim(), "QEMU", "run these through ci/other-kernels");
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids +cpu").unwrap();
        let dir = PathBuf::from("/sys/fs/cgroup").join(unique_name());
        fs::create_dir(&dir).unwrap();
        ["", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"]
            .iter()
            .for_each(|file| world.own(&dir.join(file)));
        Self(dir)
    }

    /// The shell waits until it has been moved in, which only root may do.
    fn server(&self, world: &World, company: &str) -> Server {
        self.server_in("", world, company)
    }

    fn server_in(&self, leaf: &str, world: &World, company: &str) -> Server {
        let mut command = world.command("bash");
        command
            .args(["-c", &format!("read -r; {company} exec {} serve", world.installed_binary())]);
        let server = Server::start(command, &world.work);
        fs::write(self.0.join(leaf).join("cgroup.procs"), server.pid().to_string()).unwrap();
        server.send_line("");
        server
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap()
    }

    fn is_empty(&self) -> bool {
        self.read("cgroup.events").contains("populated 0")
    }

    fn children(&self) -> Vec<String> {
        let dirs = fs::read_dir(&self.0)
            .unwrap()
            .map(Result::unwrap)
            .filter(|entry| entry.path().is_dir());
        dirs.map(|entry| entry.file_name().into_string().unwrap()).collect()
    }
}

const ISOLATIONS: [&str; 2] = ["namespaces", "landlock"];

as_both!(
    fn memory_that_no_process_maps_is_limited_too(world: &World) {
        let server = Delegated::new(world).server(world, "");
        // The watcher would not see this.
        let fill = |megabytes| {
            format!(
                "python3 -Sc 'import os\nfd = os.memfd_create(\"x\")\nfor _ in range({megabytes}): os.write(fd, bytes(1 << 20))'; exit $?"
            )
        };
        for isolation in ISOLATIONS {
            let cell = server.open(
                json!({"isolation": isolation, "limits": {"memory_mb": 64, "processes": 20}}),
            );
            assert_eq!(cell.opened["limits_by"], "cgroup");
            assert_eq!(cell.bash(&fill(100))["data"]["limit"], "memory");
            cell.sh(&fill(20));
            assert_eq!(cell.bash("false")["data"]["limit"], Value::Null);
            assert_eq!(
                cell.bash("for i in $(seq 30); do sleep 30 & done; wait")["data"]["limit"],
                "processes"
            );
            assert_eq!(cell.sh("echo ok"), "ok\n");
        }
    }

    fn a_job_under_a_debugger_is_frozen_and_not_ended(world: &World) {
        let server = Delegated::new(world).server(world, "");
        // The child has its parent for a debugger, so nobody else can trace it. Another process waits for the broker.
        world.write("traced.py", "import ctypes, os, time\nif os.fork(): os.wait()\nctypes.CDLL(None).ptrace(0, 0, 0, 0)\nlog = os.open('log', os.O_WRONLY | os.O_CREAT)\n\
                                  for _ in range(6000): os.write(log, b'x'); time.sleep(0.01)");
        for isolation in ISOLATIONS {
            world.sh("rm -f log fifo; mkfifo fifo");
            let cell = server.open(json!({"isolation": isolation}));
            let job = cell.job("echo through >fifo & python3 -S traced.py");
            eventually("it writes", || world.exists("log"));
            assert_eq!(cell.set_mode("plan")["paused_jobs"], json!([job]));
            let written = world.bytes("log").len();
            cell.sh("sleep 0.3");
            assert_eq!(world.bytes("log").len(), written);
            cell.set_mode("bypassPermissions");
            eventually("it goes on", || world.bytes("log").len() > written);
            assert_eq!(cell.sh("cat fifo"), "through\n");
            cell.set_mode("plan");
            assert_eq!(cell.request("job/stop", json!({"job_id": job}))["running"], false);
        }
    }

    fn no_cgroup_is_left_behind(world: &World) {
        let group = Delegated::new(world);
        let server = group.server(world, "");
        let cells = ISOLATIONS.map(|isolation| server.open(json!({"isolation": isolation})));
        assert_eq!(group.children().len(), 3);
        cells[0].request("cell/close", json!({}));
        assert_eq!(group.children().len(), 2);
        server.disconnect();
        eventually("the server has gone", || server.has_exited());
        assert_eq!(group.children(), [""; 0]);

        let server = group.server(world, "");
        let _jobs = ISOLATIONS
            .map(|isolation| server.open(json!({"isolation": isolation})).job("sleep 100"));
        kill(server.pid(), Signal::SIGKILL);
        eventually("every process has gone", || group.is_empty());
        assert_eq!((group.children().len(), group.read("cgroup.subtree_control").trim()), (0, ""));

        // With every process killed at one stroke, nobody is left to tidy up.
        let server = group.server(world, "");
        let _cells = ISOLATIONS.map(|isolation| server.open(json!({"isolation": isolation})));
        fs::write(group.0.join("cgroup.kill"), "1").unwrap();
        eventually("every process has gone", || group.is_empty());
        assert_eq!(group.children().len(), 3);
        let server = group.server_in("toolcell-server", world, "");
        assert_eq!(server.open(json!({})).opened["limits_by"], "cgroup");
        assert_eq!(group.children().len(), 2);
        server.disconnect();
        eventually("the server has gone", || server.has_exited());
        assert_eq!(group.children(), [""; 0]);
    }

    fn a_cgroup_that_is_shared_is_left_alone(world: &World) {
        let group = Delegated::new(world);
        let cell = group.server(world, "tail -f /dev/null --pid $$ &").open(json!({}));
        assert_eq!((&cell.opened["limits_by"], group.children().len()), (&json!("watcher"), 0));
    }
);

as_one!(
    Root,
    fn a_short_soak_leaks_no_cgroup(world: &World) {
        // Only root may move each new server in.
        let group = Delegated::new(world);
        let summary = world.soak(&format!("--calls 100 --cells 2 --cgroup {}", group.0.display()));
        assert_has(&summary, "namespaces (cgroup)");
        assert_has(&summary, "landlock (cgroup)");
    }
);

fn main() -> std::process::ExitCode {
    run_tests()
}
