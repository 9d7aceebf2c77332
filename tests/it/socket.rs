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
            json!({"isolation": "landlock"}),
            json!({"accept_unenforced": ["command_rules"]}),
            json!({"keep_home": true}),
            json!({"settings": {"toolcell": {"unguard": ["/.git"]}}}),
            json!({"settings": {"sandbox": {"credentials": {"preset": "none"}}}}),
            json!({"settings": {"sandbox": {"filesystem": {"allowRead": ["~/.aws"]}}}}),
            json!({"settings": {"sandbox": {"filesystem": {"allow": [outside]}}}}),
            json!({"settings": {"sandbox": {"network": {"allow": ["b.invalid"]}}}}),
            json!({"settings": {"permissions": {"additionalDirectories": [outside]}}}),
            json!({"settings": {"permissions": {"allow": [format!("Read(/{outside}/**)")]}}}),
            json!({"settings": {"sandbox": {"network": {"allowedDomains": ["b.invalid"]}}}}),
            json!({"settings": {"toolcell": {"passEnv": ["HOME"]}}}),
            json!({"credentials": {"HOME": ["a.invalid"]}}),
            json!({"ssh_agent": true}),
            json!({"settings": {"sandbox": {"network": {"tlsTerminate": {"extraCaCertPaths": ["x"]}}}}}),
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

    fn a_client_uses_the_operators_credential_and_cannot_unmask_or_redirect_it(world: &World) {
        let masks = json!({"envVars": [{"name": "LANG", "mode": "mask"}]});
        let settings = json!({"sandbox": {"credentials": masks}}).to_string();
        let flags = ["--settings", &settings, "--allow-domain", "a.invalid"];
        let shared = Shared::start(world, &flags);
        let client = shared.client();
        for settings in [
            json!({"sandbox": {"network": {"allowedDomains": ["b.invalid"]}}}),
            json!({"sandbox": {"network": {"tlsTerminate": {"extraCaCertPaths": ["x"]}}}}),
            json!({"sandbox": {"credentials": {"allowPlaintextInject": true}}}),
        ] {
            let refusal =
                client.error("cell/open", client.open_params(json!({"settings": settings})));
            assert_eq!(refusal["data"]["kind"], "above_ceiling", "{settings}");
        }
        let own = json!({
            "settings": {"toolcell": {"passEnv": ["LANG"]}},
            "env": {"OWN": "made-up-value-of-the-client"},
            "credentials": {"OWN": ["a.invalid"]},
        });
        let seen = client.open(own).sh("echo $OWN $LANG");
        assert!(seen.starts_with("masked") && !seen.contains("C.UTF-8"), "{seen}");
    }

    fn no_client_gets_past_the_operators_hooks_or_hosts(world: &World) {
        let hook = |command: &str| json!({"hooks": {"PreToolUse": [{"matcher": "Write", "command": command}]}});
        let settings = hook("echo the operator objects >&2; exit 2").to_string();
        world.sh("mkdir .git root linked linked/.claude; echo {} >../outside/settings.json");
        world.sh("ln -s ../../../outside/settings.json linked/.claude/settings.json");
        let shared =
            Shared::start(world, &["--root", "root", "--root", "linked", "--settings", &settings]);
        let (client, root) = (shared.client(), world.work.join("root"));
        for options in [
            json!({"workdir": root, "settings": {"disableAllHooks": true}}),
            json!({"workdir": root, "settings": hook("true")}),
            json!({"workdir": world.work.join("linked")}),
        ] {
            let error = client.error("cell/open", client.open_params(options.clone()));
            assert_eq!(error["data"]["kind"], "above_ceiling", "{options}");
        }
        let asking = json!({"sandbox": {"network": {"ask": ["localhost"]}}});
        let cell = client.open(
            json!({"workdir": root, "mode": "default", "approvals": true, "settings": asking}),
        );
        cell.write("file", "x").fails("the operator objects");
        cell.call("Bash", crate::restrictions::fetch(free_port())).fails("the server's operator");
        let (edit, forever) = (
            json!({"file_path": "file", "old_string": "a", "new_string": "b"}),
            json!({"decision": "allow", "remember": "local"}),
        );
        assert_has(cell.call_answering("Edit", edit, forever).text(), "was not saved");
        assert!(!world.exists(".claude"));
    }

    #[needs(Namespaces)]
    fn toolchains_and_caches_outside_the_roots_are_the_operators_to_share(world: &World) {
        let files = [".rustup/toolchains/one/file", ".cache/pip/file"];
        for file in files {
            world.write(world.home.join(file), format!("{file}\n"));
        }
        let seen = |client: &Server| {
            let cell = client.open(json!({}));
            let is_warned = cell.opened["warnings"].to_string().contains("--share-toolchains");
            (cell.sh(&format!("cd; cat {} 2>/dev/null; true", files.join(" "))), is_warned)
        };
        let shared = Shared::start(world, &["--root", "."]);
        let client = shared.client();
        assert_eq!(seen(&client), (String::new(), true));
        assert!(!world.home.join(".cache/toolcell").exists());
        let error = client.error("cell/open", client.open_params(json!({"toolchains": true})));
        assert_eq!(error["data"]["kind"], "above_ceiling");
        drop(shared);
        let shared = Shared::start(world, &["--root", ".", "--share-toolchains"]);
        assert_eq!(seen(&shared.client()), (files.join("\n") + "\n", false));
        shared.client().open(json!({"toolchains": true, "keep_home": true}));
        assert!(world.home.join(".cache/toolcell").exists());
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
