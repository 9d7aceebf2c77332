//! Claude Code's sandbox and permission switches, held against real commands and file tools.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::*;

fn allow() -> Value {
    json!({"decision": "allow"})
}

/// Those of `files` that a command can read.
fn readable(cell: &Cell, files: &str) -> String {
    let script = python(&format!(
        "for name in '{files}'.split():
    try: open(name).read(); print(name.rsplit('/')[-1], end=' ')
    except OSError: pass"
    ));
    cell.sh(&script)
}

/// The port of a server on the host's loopback that answers `count` requests.
fn serve(count: usize) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(count) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello").unwrap();
        }
    });
    port
}

/// A command that asks the proxy for a page of the host's loopback.
pub fn fetch(port: u16) -> Value {
    let code = format!(
        "import os, urllib.request as r
os.environ['no_proxy'] = os.environ['NO_PROXY'] = ''
print(r.urlopen('http://localhost:{port}/').read().decode())"
    );
    json!({"command": python(&code)})
}

in_both_isolations!(
    fn filesystem_lists_bind_commands(world: &World, host: Host) {
        world.sh("mkdir closed asked kept reviewed; for dir in *; do echo x >$dir/$dir; done");
        let filesystem = json!({
            "allow": [{"path": world.outside}],
            "deny": ["closed", {"path": "kept", "access": "write"}],
            "ask": ["asked", {"path": "reviewed", "access": "write", "reason": "It is audited"}],
        });
        let cell = host.cell(
            world,
            json!({"approvals": true, "settings": {"sandbox": {"filesystem": filesystem}}}),
        );
        let files = "closed/closed asked/asked kept/kept reviewed/reviewed";
        assert_eq!(readable(&cell, files), "kept reviewed ");
        let write = |dir: &str| python(&format!("open('{dir}/new', 'w')"));
        for dir in ["closed", "asked", "kept"] {
            cell.bash(&write(dir)).fails("filesystem.");
            assert!(!world.exists(format!("{dir}/new")));
        }
        let call = cell.start_call("Bash", json!({"command": write("reviewed")}));
        let question = cell.question();
        assert_has(question["params"]["rule"].to_string(), "It is audited");
        cell.answer(&question, allow());
        cell.finish_call(call).ok();
        cell.sh(&write("../outside"));
        assert!(world.exists("reviewed/new") && world.exists("../outside/new"));
    }

    fn network_lists_bind_commands(world: &World, host: Host) {
        let port = serve(2);
        let open = |list: &str, entry: Value| {
            let network = json!({"allow": [format!("localhost:{port}")], list: [entry]});
            host.cell(
                world,
                json!({"approvals": true, "settings": {"sandbox": {"network": network}}}),
            )
        };
        assert_eq!(
            open("deny", json!("other.invalid")).call("Bash", fetch(port)).stdout(),
            "hello\n"
        );
        let cell = open("deny", json!({"domain": "localhost", "when": "method == 'PUT'"}));
        assert_has(cell.opened["warnings"].to_string(), "holds for all of");
        cell.call("Bash", fetch(port)).fails("network.deny: localhost");
        let cell = open("ask", json!("localhost"));
        cell.call_answering("Bash", fetch(port), json!({"decision": "deny"})).fails("network.ask");
        assert_eq!(cell.call_answering("Bash", fetch(port), allow()).stdout(), "hello\n");
    }

    fn a_grant_of_the_home_folder_leaves_out_its_credentials(world: &World, host: Host) {
        let files =
            [".aws/credentials", ".ssh/id_rsa", ".ssh/id_rsa.pub", ".ssh/known_hosts", "notes"];
        let files =
            files.map(|file| world.write(world.home.join(file), "made up").display().to_string());
        world.sh("cd; mv .ssh linked; ln -s linked .ssh");
        let open = |sandbox: Value| {
            let settings = json!({"permissions": {"allow": ["Read(~/**)"]}, "sandbox": sandbox});
            host.cell(world, json!({"settings": settings}))
        };
        let (cell, all) = (open(json!({})), files.join(" "));
        assert_eq!(readable(&cell, &all), "id_rsa.pub known_hosts notes ");
        cell.read(&files[0]).fails("sandbox.filesystem.allowRead");
        let found = cell.call("Grep", json!({"pattern": "made up", "path": world.home}));
        assert_eq!(found["data"]["total_files"], 3);
        let one_store = open(json!({"filesystem": {"allowRead": ["~/.aws"]}}));
        assert_eq!(readable(&one_store, &all), "credentials id_rsa.pub known_hosts notes ");
        let no_preset = open(json!({"credentials": {"preset": "none"}}));
        assert_eq!(readable(&no_preset, &all).split_whitespace().count(), 5);
    }

    fn stores_that_a_cell_cannot_see_bind_only_the_tools_that_leave_it(world: &World, host: Host) {
        let secret = world.write(world.home.join(".azure/tokens"), "made up");
        world.write(world.home.join(".terraform.d/credentials.tfrc.json"), "made up");
        let notes = world.write(world.home.join(".terraform.d/notes"), "made up");
        let cell = host.cell(world, json!({"mode": "default", "approvals": true}));
        cell.read(&secret).fails("credentials.preset");
        let search = json!({"pattern": "made up", "path": notes.parent()});
        assert_eq!(cell.call_answering("Grep", search, allow())["data"]["files"], json!([notes]));
        assert_eq!(
            cell.sh("mkdir ~/.aws; echo own >~/.aws/credentials; cat ~/.aws/credentials"),
            "own\n"
        );

        // With a deny rule in its walls, this cell would say that it cannot hold it.
        let direct = host.cell(world, json!({"writes": "direct"}));
        assert!(!direct.opened["unenforced"].to_string().contains("edit_rules"));
    }

    fn no_allow_rule_lifts_the_block_on_reads_outside(world: &World, host: Host) {
        let file = world.write(world.outside.join("file"), "made up").display().to_string();
        world.write("own", "x");
        let open = |key: &str, tool: &str| {
            let rule = format!("{tool}(/{}/**)", world.outside.display());
            host.cell(world, json!({"settings": {"permissions": {key: true, "allow": [rule]}}}))
        };
        for tool in ["Read", "Edit"] {
            let cell = open("blockReadsOutsideWorkingDirectories", tool);
            assert_has(cell.opened["warnings"].to_string(), "no allow rule shows commands");
            cell.read(&file).fails("blockReadsOutsideWorkingDirectories");
            cell.bash(&format!("cat {file}")).fails("blockReadsOutsideWorkingDirectories");
            cell.bash("cat /etc/passwd").fails("nobody to ask");
            assert_eq!(readable(&cell, &format!("{file} own")), "own ");
            assert_eq!(cell.sh("cat own </dev/null"), "x");
        }
        let cell = open("blockFileToolReadsOutsideWorkingDirectories", "Read");
        cell.read(&file).fails("blockFileToolReadsOutsideWorkingDirectories");
        assert_eq!(cell.sh(&format!("cat {file}")), "made up");
    }
);

as_both!(
    fn excluded_paths_are_outside_the_working_directories(world: &World) {
        world.sh("mkdir -p a/private/shared src; touch a/private/{file,shared/file} src/file; ln -s a/private link");
        let open = |deny: &[&str]| {
            world.cell_with(json!({"settings": {"permissions": {
                "blockFileToolReadsOutsideWorkingDirectories": true,
                "blockWritesOutsideWorkingDirectories": true,
                "workingDirectoriesExclude": [world.work.join("a/private")],
                "additionalDirectories": ["a/private/shared"],
                "deny": deny,
            }}}))
        };
        let cell = open(&[]);
        for path in ["a/private/file", "link/file", "a/PRIVATE/file"] {
            cell.read(path).fails("workingDirectoriesExclude");
            cell.write(path, "x").fails("workingDirectoriesExclude");
        }
        cell.read("a/private/shared/file").ok();
        cell.write("src/new", "x").ok();
        cell.write("src/.claude/settings.json", "{}").fails("holds settings");
        cell.call("Glob", json!({"pattern": "*", "path": "src"})).ok();
        cell.call("Glob", json!({"pattern": "*"})).fails("workingDirectoriesExclude");
        open(&["Read(/a/private)"]).call("Glob", json!({"pattern": "*"})).ok();
    }

    fn deny_instead_of_prompting_asks_only_hooks(world: &World) {
        let allowing = json!({"hookSpecificOutput": {"decision": {"behavior": "allow"}}});
        let hook = format!("grep -q /approved && echo '{allowing}'; true");
        let cell = world.cell_with(json!({"mode": "default", "approvals": true, "settings": {
            "permissions": {"denyInsteadOfPrompting": true, "ask": ["Bash(id *)", "Edit(asked)"]},
            "hooks": {"PermissionRequest": [{"matcher": "Write", "command": hook}]},
        }}));
        cell.bash("id").fails("denyInsteadOfPrompting");
        cell.write("file", "x").fails("denyInsteadOfPrompting");
        cell.write("approved", "x").ok();
        cell.bash(&python("open('asked', 'w')")).fails("Edit(asked)");
        assert!(!world.exists("asked") && cell.server.passed_over("permission/request").is_empty());
    }

    fn auto_mode_can_be_disabled(world: &World) {
        assert_eq!(world.cell_with(json!({"mode": "auto"})).opened["mode"], "acceptEdits");
        world.write(
            world.home.join(".claude/settings.json"),
            r#"{"permissions": {"defaultMode": "auto"}}"#,
        );
        for settings in [
            json!({"disableAutoMode": "disable"}),
            json!({"permissions": {"disableAutoMode": "disable"}}),
        ] {
            world.write(".claude/settings.json", settings.to_string());
            let cell = world.cell_with(json!({"mode": null}));
            assert_eq!(cell.opened["mode"], "default");
            let auto = json!({"mode": "auto"});
            for (method, params) in [
                ("cell/open", cell.server.open_params(auto.clone())),
                ("cell/set_mode", cell.params(auto)),
            ] {
                assert_eq!(cell.server.error(method, params)["data"]["kind"], "mode_forbidden");
            }
            cell.set_mode("acceptEdits");
            let run = world.toolcell(&["run", "--mode", "auto", "true"]).output().unwrap();
            assert_has(String::from_utf8_lossy(&run.stderr), "disableAutoMode");
        }
    }

    fn check_names_what_would_be_lost(world: &World) {
        let check = |extra: &str| {
            world.write(
                ".claude/settings.json",
                format!("{{\"permissions\": {{\"deny\": [\"Read(a)\"]}},\n{extra}}}"),
            );
            let output = world.toolcell(&["check", "--strict"]).output().unwrap();
            (output.status.success(), String::from_utf8(output.stdout).unwrap())
        };
        assert!(check(r#""sandbox": {"filesystem": {"deny": ["b"]}}"#).0);
        for (extra, warning) in [
            (r#""permissions.deny": ["Read(b)"]"#, "Claude Code ignores"),
            (r#""policyHelper": {"path": "/x"}"#, "toolcell does not run policyHelper"),
            (r#""sandbox": {"newWall": true}"#, "toolcell does not know"),
        ] {
            let (passes, said) = check(extra);
            assert!(!passes);
            assert_has(said, &format!(":2: warning: {warning}"));
        }
    }
);
