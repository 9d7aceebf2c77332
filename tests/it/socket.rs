//! `toolcell serve --socket`, and the operator's ceiling.

use std::os::unix::fs::PermissionsExt;
use std::process::Child;

use nix::sys::signal::Signal;

use crate::support::*;

/// Joins its standard streams to a socket, so that a [`Server`] can stand for one client.
const BRIDGE: &str = "
import os, socket, sys, threading
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])
def up():
    while data := os.read(0, 1 << 16): s.sendall(data)
    os._exit(0)
threading.Thread(target=up, daemon=True).start()
while data := s.recv(1 << 16): sys.stdout.buffer.write(data); sys.stdout.flush()";

struct Shared<'a>(&'a World, Child);

impl<'a> Shared<'a> {
    fn start(world: &'a World, arguments: &[&str]) -> Self {
        let child = world
            .toolcell(&[&["serve", "--socket", "socket"], arguments].concat())
            .spawn()
            .unwrap();
        eventually("it listens", || {
            world
                .on_host(
                    "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"socket\")'",
                )
                .status
                .success()
        });
        Self(world, child)
    }

    fn client(&self) -> Server {
        let mut command = self.0.command("python3");
        command.args(["-c", BRIDGE, "socket"]);
        Server::start(command, &self.0.work)
    }
}

impl Drop for Shared<'_> {
    fn drop(&mut self) {
        let _ = (self.1.kill(), self.1.wait());
    }
}

as_both!(
    fn each_client_has_its_own_cells_until_it_leaves(world: &World) {
        let shared = Shared::start(world, &[]);
        assert_eq!(
            world.work.join("socket").metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
        let (cell, other, name) = (shared.client().open(json!({})), shared.client(), unique_name());
        assert_eq!(other.error("job/list", cell.params(json!({})))["data"]["kind"], "unknown_cell");
        cell.bash(&python("import socket; socket.socket(socket.AF_UNIX).connect('socket')"))
            .fails("Error");
        cell.job(&format!("exec -a {name} sleep 100"));
        let staying = other.open(json!({}));
        eventually("it runs", || is_running(&name));
        cell.server.disconnect();
        eventually("it is gone", || !is_running(&name));
        assert_eq!(staying.sh("echo ok"), "ok\n");
    }

    fn a_live_socket_or_a_file_is_kept_and_a_stale_socket_is_replaced(world: &World) {
        let refusal = |path| {
            String::from_utf8(world.toolcell(&["serve", "--socket", path]).output().unwrap().stderr)
                .unwrap()
        };
        let shared = Shared::start(world, &[]);
        assert_has(refusal("socket"), "another server");
        world.write("file", "kept");
        assert_has(refusal("file"), "is no socket");
        drop(shared);
        assert!(world.exists("socket") && world.read("file") == "kept");
        Shared::start(world, &[]).client().request("server/info", json!({}));
    }

    fn sigterm_lets_running_calls_finish_and_cleans_up(world: &World) {
        let mut shared = Shared::start(world, &[]);
        let (cell, name) = (shared.client().open(json!({})), unique_name());
        cell.job(&format!("exec -a {name} sleep 100"));
        let running = cell.start_call(
            "Bash",
            json!({"command": "touch up; until [ -e go ]; do sleep 0.01; done; echo finished"}),
        );
        eventually("they run", || world.exists("up") && is_running(&name));
        kill(shared.1.id(), Signal::SIGTERM);
        eventually("it takes no new client", || !world.exists("socket"));
        assert_eq!(
            cell.server.error(
                "tool/call",
                cell.params(json!({"name": "Bash", "input": {"command": "true"}}))
            )["data"]["kind"],
            "shutting_down"
        );
        world.write("go", "");
        assert_eq!(cell.finish_call(running).stdout(), "finished\n");
        assert!(shared.1.wait().unwrap().success() && !is_running(&name));
    }

    fn the_operator_hears_of_a_weak_or_broken_ceiling_at_the_start(world: &World) {
        for (flags, starts, words) in [
            (["--deny", "Read("], false, "Read("),
            (["--max-cpus", "0"], false, "cpus"),
            (["--settings", "absent.json"], false, "absent.json"),
            (["--deny", "Read(.env)"], true, "each client chooses"),
        ] {
            let mut serve = world.toolcell(&[&["serve", "--root", "."][..], &flags].concat());
            let ended = serve.stdin(std::process::Stdio::null()).output().unwrap();
            assert_eq!(ended.status.success(), starts, "{flags:?}");
            assert_has(String::from_utf8_lossy(&ended.stderr), words);
        }
    }

    fn no_client_exceeds_the_ceiling(world: &World) {
        let (root, outside) = (world.work.to_str().unwrap(), world.outside.to_str().unwrap());
        world.write(".env", "made up");
        world.write("private/file", "made up");
        world.write(world.outside.join("file"), "made up");
        world.sh("ln -s ../outside link");
        let settings = json!({"sandbox": {"filesystem": {"denyRead": ["./private"]}}}).to_string();
        let shared = Shared::start(
            world,
            &[
                "--root", root, "--deny", "Read(.env)", "--settings", &settings, "--max-memory-mb",
                "200", "--allow-domain", "a.invalid",
            ],
        );
        let client = shared.client();
        for options in [
            json!({"workdir": outside}),
            json!({"workdir": world.work.join("link")}),
            json!({"limits": {"memory_mb": 201}}),
            json!({"hooks_on_host": true}),
            json!({"writes": "direct"}),
            json!({"network": "open"}),
            json!({"host_ports": [1]}),
            json!({"settings": {"permissions": {"additionalDirectories": [outside]}}}),
            json!({"settings": {"permissions": {"allow": [format!("Read(/{outside}/**)")]}}}),
            json!({"settings": {"sandbox": {"network": {"allowedDomains": ["b.invalid"]}}}}),
            json!({"settings": {"toolcell": {"passEnv": ["HOME"]}}}),
        ] {
            assert_eq!(
                client.error("cell/open", client.open_params(options.clone()))["data"]["kind"],
                "above_ceiling",
                "{options}"
            );
            world.server().open(options);
        }
        let loosening = json!({"permissions": {"allow": ["Read(.env)"], "deny": ["Read(!.env)"]}, "sandbox": {"filesystem": {"allowRead": ["./private/file"]}}});
        let cell =
            client.open(json!({"mode": "default", "approvals": true, "settings": loosening}));
        assert_eq!(
            (&cell.opened["limits"]["memory_mb"], cell.sh("grep -rs made . ; true")),
            (&json!(200), String::new())
        );
        cell.call_answering(
            "Read",
            json!({"file_path": world.outside.join("file")}),
            json!({"decision": "allow"}),
        )
        .fails("operator allows no access");
    }

    fn past_a_cap_the_refusal_is_quick_and_a_retry_works(world: &World) {
        let shared = Shared::start(world, &["--max-cells", "1", "--max-calls", "1"]);
        let (cell, other) = (shared.client().open(json!({})), shared.client());
        let busy = json!({"kind": "busy", "retryable": true});
        assert_eq!(other.error("cell/open", other.open_params(json!({})))["data"], busy);
        let running = cell.start_call("Bash", json!({"command": "touch up; sleep 100"}));
        eventually("it runs", || world.exists("up"));
        assert_eq!(
            cell.server.error(
                "tool/call",
                cell.params(json!({"name": "Bash", "input": {"command": "touch ran"}}))
            )["data"],
            busy
        );
        cell.server.cancel(running);
        cell.finish_call(running);
        cell.sh("test ! -e ran");
        cell.request("cell/close", json!({}));
        other.open(json!({}));
    }
);
