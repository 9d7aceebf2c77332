//! The audit log, and `toolcell log`.

use crate::support::*;

fn entries(world: &World) -> Vec<Value> {
    world.read("audit").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn logged(world: &World) -> Server {
    Server::start(world.toolcell(&["serve", "--audit-log", "audit"]), &world.work)
}

as_both!(
    fn each_call_has_its_line_before_its_reply(world: &World) {
        let settings = json!({"permissions": {"deny": ["Edit(locked)"], "ask": ["Bash(uname *)"]}});
        let cell = logged(world).open(
            json!({"settings": settings, "approvals": true, "secrets": {"KEY": "made-up-key"}}),
        );
        let last = || entries(world).pop().unwrap();
        cell.bash("python3 -c 'x = b\"x\" * (50 << 20)'; touch new; f=locked; touch $f; echo made-up-key ghp_0123456789abcdefghijk; exit 3");
        let line = last();
        let fields = ["version", "name", "decision", "status", "exit_code", "mode"]
            .map(|field| line[field].to_string())
            .join(" ");
        assert_eq!(fields, r#"1 "Bash" "allow" "error" 3 "bypassPermissions""#);
        assert_eq!(
            (&line["denials"][0]["rule"], &line["changes"][0]["kind"]),
            (&json!("Edit(locked)"), &json!("created"))
        );
        assert!(
            line["peak_memory_bytes"].as_u64() > Some(50 << 20)
                && line["duration_ms"].as_f64() > Some(0.0)
                && line["cpu_ms"].as_f64() > Some(0.0)
        );
        assert_has(
            line["input"]["command"].as_str().unwrap(),
            "echo [redacted:KEY] [secret]; exit 3",
        );

        cell.bash(
            r#": '{"password": "made-up-1"}' 'API_KEY = "made-up-2"' 'the password follows_here'"#,
        );
        assert_eq!(
            last()["input"]["command"],
            r#": '{"password": "[secret]"}' 'API_KEY = "[secret]"' 'the password follows_here'"#
        );

        cell.call(
            "str_replace_based_edit_tool",
            json!({"command": "create", "path": "locked", "file_text": ""}),
        );
        assert_eq!(
            [&last()["status"], &last()["rule"], &last()["judged_input"]["file_path"]],
            ["refused", "Edit(locked)", "locked"]
        );
        cell.call_answering("Bash", json!({"command": "uname -s"}), json!({"decision": "allow"}));
        assert_eq!(
            (&last()["decision"], &last()["approvals"][0]["allowed"]),
            (&json!("ask"), &json!(true))
        );
        cell.call("Nothing", json!({}));
        let job = cell.job("read -r name; touch $name");
        cell.request("job/input", json!({"job_id": job, "text": "late\n"}));
        eventually("the job's end is there", || {
            last()["changes"][0]["path"].to_string().contains("late")
        });
        let names: Vec<_> =
            entries(world).iter().map(|line| line["name"].as_str().unwrap().to_owned()).collect();
        assert_eq!(
            names.join(" "),
            "Bash Bash str_replace_based_edit_tool Bash Nothing Bash job/input job/exited"
        );
    }

    fn the_log_is_out_of_the_cells_reach(world: &World) {
        let server = logged(world);
        for options in [json!({}), json!({"isolation": "landlock"}), json!({"writes": "direct"})] {
            let cell = server.open(options);
            for attempt in ["cat $f", ": >$f", "rm -f $f", "mv $f other", "ln $f other"] {
                assert_eq!(
                    cell.bash(&format!("f=audit; {attempt}"))["is_error"],
                    true,
                    "{attempt}"
                );
            }
            cell.read("audit").fails("toolcell's own file");
        }
        assert_eq!(entries(world).len(), 18);
        assert_has(world.cell().sh("cat audit"), "refused");
    }

    #[needs(Namespaces, RealRoot)]
    fn a_call_that_cannot_be_logged_does_not_run(world: &World) {
        let script = format!(
            "mount -t tmpfs -o size=256k none ../outside; exec {} serve --audit-log ../outside/audit",
            world.installed_binary()
        );
        let mut command = world.command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]);
        let cell = Server::start(command, &world.work).open(json!({}));
        let filler = format!("/proc/{}/root{}/filler", cell.server.pid(), world.outside.display());
        world.on_host(&format!("cat /dev/zero >{filler}"));
        let error = cell.server.error(
            "tool/call",
            cell.params(json!({"name": "Bash", "input": {"command": "touch ran"}})),
        );
        assert!(error["data"]["kind"] == "audit_failed" && !world.exists("ran"), "{error}");
        world.sh(&format!("rm {filler}"));
        cell.sh("touch ran");

        for log in ["/dev/full", "missing/audit"] {
            let output =
                world.toolcell(&["run", "--audit-log", log, "touch", "never"]).output().unwrap();
            assert!(output.status.code() == Some(125) && !world.exists("never"));
        }
    }

    fn a_log_is_shown_with_its_text_kept_as_text_and_a_torn_line_skipped(world: &World) {
        let toolcell = world.installed_binary();
        let run = |script: &str| {
            world
                .toolcell(&[
                    "run", "--audit-log", "audit", "--deny", "Bash(uname *)", "sh", "-c", script,
                ])
                .output()
                .unwrap()
        };
        run("touch new # \u{1b}[2J\n| <img src=x> `a` [b](c)");
        world.sh("printf '{\"version\":1,\"na' >>audit");
        let output = world.on_host(&format!("{toolcell} log audit"));
        assert!(
            output.status.success()
                && String::from_utf8_lossy(&output.stderr)
                    .contains("audit:2: skipped a line that was cut short")
        );
        run("uname -s");
        let timeline = world.sh(&format!("{toolcell} log audit"));
        for part in ["exit 2", r"# \u{1b}[2J\n|", "refused call Bash (Bash(uname *)"] {
            assert_has(&timeline, part);
        }
        let summary = world.sh(&format!("{toolcell} log --markdown audit"));
        assert_has(&summary, "Calls: 2. Refused: 1. Failed: 1.");
        assert!(
            !["\u{1b}", "<img", "`", "]("].iter().any(|markup| summary.contains(markup))
                && !timeline.contains('\u{1b}'),
            "{summary}"
        );
        assert!(!world.on_host(&format!("echo junk >junk; {toolcell} log junk")).status.success());
    }

    fn colour_is_for_terminals_without_no_color(world: &World) {
        world.toolcell(&["run", "--audit-log", "audit", "true"]).output().unwrap();
        for arguments in ["'log', 'audit'", "'--help'"] {
            let on_terminal = |env: &str| {
                world.sh(&format!(
                    "TERM=xterm {env} python3 -c \"import pty; pty.spawn(['{}', {arguments}])\"",
                    world.installed_binary()
                ))
            };
            assert!(
                on_terminal("").contains('\u{1b}') && !on_terminal("NO_COLOR=1").contains('\u{1b}')
            );
        }
    }
);
