//! Edit denies and guarded paths for every process, and what the broker reports.

use nix::sys::signal::Signal;

use crate::support::*;

fn with_rules(world: &World, permissions: Value) -> Cell {
    world.cell_with(json!({"settings": {"permissions": permissions}}))
}

/// Hides a script from the check of the command's text, so that only the kernel can stop it.
pub fn unseen(script: &str) -> String {
    format!("bash <<'END_OF_SCRIPT'\n{script}\nEND_OF_SCRIPT")
}

fn snapshot(world: &World, paths: &str) -> String {
    world.sh(&format!("find {paths} -type f -printf '%p %m %s %n\\n' 2>/dev/null | sort"))
}

as_both!(
    #[needs(Namespaces)]
    fn the_workdir_cannot_be_moved_out_from_under_its_rules(world: &World) {
        let cell =
            world.cell_with(json!({"settings": {"permissions": {"deny": ["Edit(/locked)"]}}}));
        let script = format!(
            "cd /; python3 -c 'import os; os.rename({:?}, \"/tmp/moved\")'; cd /tmp/moved/work && touch locked .mcp.json",
            world.scratch.path()
        );
        cell.bash(&script).fails("busy");
        assert!(!world.exists("locked") && !world.exists(".mcp.json"));
        cell.sh("mkdir -p /tmp/own/work; mv /tmp/own /tmp/moved");
        world
            .cell_with(
                json!({"writes": "direct", "settings": {"permissions": {"deny": ["Read(*.key)"]}}}),
            )
            .bash(&script)
            .fails("busy");
    }

    fn a_denied_file_cannot_be_changed_in_any_way(world: &World) {
        let attempts = [
            "echo x >>conf/locked",
            "truncate -s0 conf/locked",
            "python3 -c 'import os; os.truncate(\"conf/locked\", 1)'",
            "chmod 777 conf/locked",
            "python3 -c 'import os; os.fchmod(os.open(\"conf/locked\", 0), 0o700)'",
            "python3 -c 'import os; os.setxattr(\"conf/locked\", \"user.a\", b\"b\")'",
            "sed -i s/t/x/ conf/locked",
            "ln -sf conf/locked soft && echo x >soft",
            "ln -f conf/locked hard",
            "exec 3<conf/locked; echo x >/dev/fd/3",
            "echo x >other && mv other conf/locked",
            "mv conf away && mv away conf",
            "rm conf/locked",
            "echo x >later/new",
            "mkfifo a.lock",
            "python3 -c 'import socket; socket.socket(1).bind(\"b.lock\")'",
            "mkdir -p made && touch made/file && mv made absent",
            "rm -rf absent; ln -s . absent",
        ];
        world.write("conf/locked", "text");
        world.sh("mkdir later");
        let cell = with_rules(
            world,
            json!({"deny": ["Edit(/conf/locked)", "Edit(/later/new)", "Edit(*.lock)", "Edit(/absent/file)"]}),
        );
        let before = snapshot(world, "conf later absent/");
        for attempt in attempts {
            let reply = cell.bash(&unseen(attempt)).fails("Refused to write");
            assert!(
                reply["denials"][0]["rule"].as_str().unwrap().starts_with("Edit("),
                "{attempt}"
            );
            assert_eq!(snapshot(world, "conf later absent/"), before, "{attempt}");
        }
        let open = world.cell();
        for attempt in attempts {
            open.sh(&unseen(attempt));
        }
    }

    #[needs(Namespaces)]
    fn guarded_paths_hold_with_nothing_put_in_their_place(world: &World) {
        let cell = world.cell();
        for attempt in [
            "echo x >.mcp.json", "mkdir .idea", "ln -s /tmp .vscode",
            "mkdir /tmp/d; touch /tmp/d/f; mv /tmp/d .idea", "cp /etc/passwd .envrc",
        ] {
            assert_eq!(
                cell.bash(&unseen(attempt)).fails("guarded")["denials"][0]["rule"],
                "guarded path"
            );
            assert_eq!(world.sh("ls -A"), "");
        }
        cell.sh("mkdir sub && echo x >sub/.mcp.json");
        world
            .cell_with(json!({"settings": {"toolcell": {"unguard": ["/.envrc"]}}}))
            .sh("echo x >.envrc");
    }

    fn a_process_waits_for_the_approver_and_is_asked_once(world: &World) {
        let cell = world.cell_with(json!({"approvals": true, "settings": {"permissions": {"ask": ["Bash(uname *)", "Edit(/asked)"]}}}));
        let call = cell.start_call("Bash", json!({"command": unseen("echo a >asked; echo b >>asked; uname; echo c >.envrc; true")}));
        for (action, decision) in [("write", "allow"), ("exec", "allow"), ("write", "deny")] {
            let question = cell.question();
            assert_eq!(question["params"]["action"], action);
            cell.sh("touch meanwhile");
            cell.answer(&question, json!({"decision": decision}));
        }
        let reply = cell.finish_call(call).ok();
        assert_eq!(
            (world.read("asked").as_str(), reply.stdout(), world.exists(".envrc")),
            ("a\nb\n", "Linux\n", false)
        );
        assert_eq!(reply["denials"].as_array().unwrap().len(), 1);

        let yes = || json!({"decision": "allow"});
        cell.call_answering("Bash", json!({"command": "uname; uname -s"}), yes()).ok();
        cell.call_answering(
            "Write",
            json!({"file_path": ".vscode/a/b.json", "content": "x"}),
            yes(),
        )
        .ok();
        assert!(cell.server.passed_over("permission/request").is_empty());
    }

    fn a_move_needs_a_yes_for_each_rule_and_guard_that_it_meets(world: &World) {
        let cell = world.cell_with(json!({"approvals": true, "settings": {"permissions": {"ask": ["Edit(/.vscode/*.lock)"]}}}));
        cell.sh("mkdir plain && touch plain/a.lock plain/b.lock");
        for last_answer in ["deny", "allow"] {
            let call =
                cell.start_call("Bash", json!({"command": unseen("mv plain .vscode; true")}));
            for (rule, decision) in
                [("guarded path", "allow"), ("Edit(/.vscode/*.lock)", last_answer)]
            {
                let question = cell.question();
                assert_eq!(question["params"]["rule"], rule);
                cell.answer(&question, json!({"decision": decision}));
            }
            cell.finish_call(call).ok();
            assert_eq!(world.exists(".vscode/b.lock"), last_answer == "allow");
        }
    }

    fn a_yes_to_one_file_lets_no_other_be_moved_or_replaced(world: &World) {
        world.write("dir/a.lock", "a");
        world.write("b.lock", "b");
        let cell = world.cell_with(
            json!({"approvals": true, "settings": {"permissions": {"ask": ["Edit(*.lock)"]}}}),
        );
        let script = unseen("echo x >dir/a.lock; mv dir moved; mv dir/a.lock b.lock; true");
        let call = cell.start_call("Bash", json!({"command": script}));
        for (reason, answer) in [
            ("a.lock matches", json!({"decision": "allow", "remember": "cell"})),
            ("is being moved", json!({"decision": "deny"})),
            ("b.lock matches", json!({"decision": "deny"})),
        ] {
            let question = cell.question();
            assert_has(question["params"]["reason"].to_string(), reason);
            cell.answer(&question, answer);
        }
        cell.finish_call(call).ok();
        assert_eq!([world.read("dir/a.lock"), world.read("b.lock")], ["x\n", "b"]);
    }

    fn a_process_that_waits_for_an_answer_can_still_be_signalled(world: &World) {
        let cell = world.cell_with(json!({"approvals": true}));
        assert_eq!(cell.sh(&unseen("timeout 0.2 touch .envrc; echo $?")), "124\n");
    }

    fn refusals_are_reported_even_at_exit_zero(world: &World) {
        let cell = with_rules(world, json!({"deny": ["Edit(locked)"]}));
        let script = unseen(&format!(
            "(touch locked /etc/toolcell-test {}/file no/such/dir) 2>/dev/null; true",
            world.outside.display()
        ));
        let reply = cell.bash(&script).ok();
        let targets: Vec<&Value> =
            reply["denials"].as_array().unwrap().iter().map(|denial| &denial["target"]).collect();
        assert_eq!(
            json!(targets),
            json!([world.work.join("locked"), "/etc/toolcell-test", world.outside.join("file")])
        );
        assert_eq!(
            (&reply["denials"][0]["source"], &reply["denials"][0]["inferred"]),
            (&json!("cell/open"), &json!(false))
        );
        assert_eq!(cell.bash("true")["denials"], json!([]));

        let run = world
            .toolcell(&["run", "--deny", "Edit(locked)", "python3", "-c", "open('locked', 'w')"])
            .output()
            .unwrap();
        assert_has(String::from_utf8_lossy(&run.stderr), "toolcell: Refused to write");
    }

    fn changes_are_the_net_effect_and_bounded(world: &World) {
        world.sh("echo x | tee edited removed moved opened");
        let cell = world.cell();
        let reply = cell.bash("echo y >>edited; rm removed; mv moved arrived; : >>opened; touch passing /tmp/private; rm passing; mkdir c; touch c/new; mv c d").ok();
        let change = |name: &str, kind: &str| json!({"path": world.work.join(name), "kind": kind});
        let expected = [
            ("arrived", "created"),
            ("d/new", "created"),
            ("edited", "modified"),
            ("moved", "deleted"),
            ("removed", "deleted"),
        ];
        assert_eq!(reply["changes"], json!(expected.map(|(name, kind)| change(name, kind))));

        let flood = cell.bash("touch d/{1..1500}").ok();
        assert_eq!(
            (flood["changes"].as_array().unwrap().len(), &flood["changes_truncated"]),
            (1000, &json!(true))
        );
        let job = cell.job("touch by-job");
        cell.server.receive(|message| message["method"] == "job/exited");
        assert_eq!(
            cell.request("job/output", json!({"job_id": job}))["changes"],
            json!([change("by-job", "created")])
        );
    }

    fn races_never_get_through(world: &World) {
        world.write("locked", "text");
        world.write("race.c", include_str!("../data/race.c"));
        world.sh(
            "cc -pthread race.c -o race; printf '#!/bin/sh\\necho $1 >>ran' >tool; chmod +x tool",
        );
        with_rules(world, json!({"deny": ["Edit(/locked)", "Bash(tool evil)"]})).sh("./race");
        assert_eq!(
            world.sh("cat locked; stat -c %a locked; sort -u ran; test -s opened"),
            "text644\ngood\n"
        );
        world.cell().sh("./race");
        assert_eq!(world.sh("stat -c %a locked; sort -u ran"), "600\nevil\ngood\n");
    }

    fn programs_cannot_tell_that_it_is_there(world: &World) {
        world.write("storm.c", include_str!("../data/storm.c"));
        let cell = with_rules(world, json!({"deny": ["Bash(curl *)"]}));
        cell.sh("cc storm.c -o storm; for i in 1 2; do timeout 60 sh -c 'while :; do :; done' & done; ./storm; status=$?; kill %1 %2; exit $status");
        cell.sh("for i in {1..200}; do cp /bin/true fresh$i && ./fresh$i || exit; done");
        assert_eq!(cell.sh("umask 027; touch f; mkdir d; stat -c %a f d; mkfifo pipe; (sleep 0.1; cat pipe) & echo through >pipe; wait"), "640\n750\nthrough\n");
        // In a bash of its own: one with an EXIT trap, as a call's has, can lose a signal between fork and exec.
        assert_eq!(cell.sh("timeout 0.1 sh -c 'echo >pipe'; echo $?; bash -c 'sleep 5 & kill -STOP $!; sleep 0.1; kill -CONT $!; kill $!; wait $!; echo $?'"), "124\n143\n");
    }

    #[needs(Debuggers)]
    fn debuggers_work(world: &World) {
        let cell = with_rules(world, json!({"deny": ["Bash(uname *)"]}));
        assert_has(
            cell.sh("strace -f -e trace=openat sh -c 'touch traced; true' 2>&1"),
            "\"traced\", O_WRONLY",
        );
        assert_has(
            cell.sh(
                "gdb -q -batch -ex 'catch syscall exit_group' -ex run -ex continue /bin/true 2>&1",
            ),
            "exited normally",
        );
        assert_has(cell.sh("sleep 0.5 & strace -p $! 2>&1"), "exited with 0");
        cell.bash("x=uname; strace -o /dev/null $x").fails("Refused to run");
    }

    #[needs(Make)]
    fn a_command_deny_stops_the_program_however_it_starts(world: &World) {
        world.write("Makefile", "all:\n\t@git -C . version\n");
        let attempts = [
            "x=git; $x version",
            "make",
            "echo version | xargs git",
            "python3 -c 'import subprocess; subprocess.run([\"git\", \"version\"], check=True)'",
            "echo 'git version' >s.sh; sh s.sh",
            "ln -sf $(which git) alias; ./alias version",
            "x=git; (exec -a other $x version)",
        ];
        let (cell, open) = (
            with_rules(world, json!({"deny": ["Bash(git version *)", "Bash(bash *)"]})),
            world.cell(),
        );
        for attempt in attempts {
            let denial = &cell.bash(attempt).fails("Permission denied")["denials"][0];
            assert_eq!(
                (&denial["action"], &denial["target"]),
                (&json!("exec"), &json!("git version")),
                "{attempt}"
            );
            assert_has(open.sh(attempt), "git version");
        }
        cell.sh("git --exec-path");
    }

    fn if_the_broker_dies_nothing_gets_through(world: &World) {
        let (cell, name) = (with_rules(world, json!({"deny": ["Edit(locked)"]})), unique_name());
        cell.job(&format!(
            "exec -a {name} bash -c 'while ((SECONDS < 60)); do f=locked; echo >$f; done'"
        ));
        eventually("it runs", || is_running(&name));
        kill(descendants(cell.server.pid())[1], Signal::SIGKILL);
        eventually("it ended with the broker", || !is_running(&name));
        assert_has(
            cell.bash(&unseen("touch locked")).fails("Refused to write").text(),
            "was rebuilt",
        );
        assert!(!world.exists("locked"));
    }

    #[needs(Namespaces)]
    fn without_a_listener_the_open_names_the_rule_and_the_way_out(world: &World) {
        let holder = python(&format!("
import ctypes, os, struct, subprocess
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
assert libc.syscall({}, 1, 8, struct.pack('HP', 1, ctypes.addressof(allow))) > 0
for flags in ['', '--writes=direct', '--writes=direct --accept-unenforced=command_rules']:
    run = subprocess.run(['{}', 'run', '--deny=Edit(a)', '--deny=Bash(b)', *flags.split(), 'true'], capture_output=True, text=True)
    print(run.returncode, run.stderr.strip())", libc::SYS_seccomp, world.installed_binary()));
        let output = world.sh(&holder);
        let lines: Vec<&str> = output.lines().collect();
        assert!(
            lines[0].starts_with("125 toolcell: cannot hold Edit(a)")
                && lines[0].contains("--writes direct"),
            "{output}"
        );
        assert!(
            lines[1].starts_with("125 toolcell: cannot hold Bash(b)") && lines[2].starts_with("0 "),
            "{output}"
        );
    }

    #[needs(Namespaces)]
    fn direct_writes_seal_what_exists_and_declare_the_rest(world: &World) {
        world.git_init();
        world.sh("echo x | tee a.lock .env .envrc");
        let cell = world.cell_with(json!({"writes": "direct", "settings": {"permissions": {"deny": ["Edit(*.lock)", "Read(.env)"]}}}));
        assert_has(
            cell.opened["unenforced"].to_string(),
            r#""edit_rules","guarded_paths","write_reports""#,
        );
        for attempt in ["echo >a.lock", "echo >.envrc", "touch .git/hooks/pre-commit", "cat .env"] {
            cell.bash(&unseen(attempt)).fails("Exit code 1");
        }
        cell.sh("echo x >file; git add file; git commit -qm first");
        cell.set_mode("plan");
        cell.bash("chmod 600 file").fails("Read-only");
    }

    fn real_reads_and_writes_equal_policy_check(world: &World) {
        const NAMES: [&str; 6] = ["a", "b/a", "b/c/x.key", "b/c/d", "e/b/f", "x.key"];
        const PATTERNS: [&str; 11] = [
            "a", "/a", "b/**", "/b/c", "*.key", "!x.key", "**/c/*", "e/*/f", "!a", "b/c/**/d", "?",
        ];
        let mut seed = 7_u64;
        let mut below = |bound: usize| {
            seed = seed
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (seed >> 33) as usize % bound
        };
        let server = world.server();
        for _ in 0..25 {
            NAMES.iter().for_each(|name| drop(world.write(name, "text")));
            let mut rules = |tools: &[&str]| {
                (0..below(4))
                    .map(|_| {
                        format!(
                            "{}({})",
                            tools[below(tools.len())],
                            PATTERNS[below(PATTERNS.len())]
                        )
                    })
                    .collect::<Vec<_>>()
            };
            let permissions = json!({"deny": rules(&["Read", "Edit"]), "ask": rules(&["Edit"]), "allow": ["Edit(**)"]});
            let cell = server.open(json!({"settings": {"permissions": permissions}}));
            for name in NAMES {
                let write = [
                    "echo >>$f", "chmod 644 $f", "rm $f", "mv $f plain-name",
                    "ln -f $f plain-name", "rm $f && touch $f",
                ][below(6)];
                for (tool, action) in [("Read", "cat $f"), ("Edit", write)] {
                    let decision = &cell.request(
                        "policy/check",
                        json!({"name": tool, "input": {"file_path": name}}),
                    )["decision"];
                    assert_eq!(
                        cell.bash(&format!("f={name}; {action}"))["is_error"],
                        decision != "allow",
                        "{action} of {name} under {permissions}"
                    );
                }
            }
            cell.request("cell/close", json!({}));
        }
    }
);
