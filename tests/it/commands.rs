//! `toolcell explain`, `check` and `init`.

use crate::support::*;

fn run(world: &World, arguments: &[&str]) -> (i32, String) {
    let output = world.toolcell(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

as_both!(
    fn explain_prints_the_decision_and_why(world: &World) {
        world.write("conf/rules.json", r#"{"permissions": {"ask": ["Edit(/a)"]}}"#);
        let (status, text) =
            run(world, &["explain", "--deny", "Bash(git push *)", "Bash", "git -C . push"]);
        assert_eq!((status, text.as_str().lines().next()), (0, Some("deny")));
        assert_has(text, "rule   Bash(git push *)\n  source command line");
        let (_, text) =
            run(world, &["explain", "--json", "--settings", "conf/rules.json", "Edit", "conf/a"]);
        assert_has(text, r#""decision":"ask","rule":"Edit(/a)""#);
        assert!(run(world, &["explain", "Bash", "cp conf/.mcp.json ."]).1.starts_with("ask"));
        assert_has(
            run(world, &["explain", "--settings", "missing.json", "Bash", "ls"]).1,
            "no such file",
        );
    }

    fn explain_says_whether_a_rule_binds_processes(world: &World) {
        let read = ["blank_dotenv", "templates", "packages", "own_folders"];
        let (deny, ask, no) = ("--deny", "--ask", json!([]));
        for (flags, call, binds, exemptions) in [
            (&[deny, "Read(.env*)"][..], ["Read", ".env"], json!(true), json!(read)),
            (&[deny, "Read(*.pem)"], ["Bash", "cat a.pem"], json!(true), json!(read[2..])),
            (&[deny, "Read(/a/b)"], ["Edit", "a/b"], json!(true), json!(read[3..])),
            (&[deny, "Read(.env)", "--strict-rules"], ["Read", ".env"], json!(true), no.clone()),
            (
                &[deny, "Read(*.log)", "--call-only", "generated"],
                ["Read", "a.log"],
                json!(false),
                no.clone(),
            ),
            (&[ask, "Read(a)"], ["Read", "a"], json!(false), no.clone()),
            (&[deny, "Edit(a)"], ["Edit", "a"], json!(true), no.clone()),
            (
                &[ask, "Edit(a)", "--mode", "dontAsk"],
                ["Edit", "a"],
                json!(true),
                json!(["checkouts"]),
            ),
            (&[deny, "Bash(git reset*)"], ["Bash", "git reset"], json!(true), json!(["git_steps"])),
            (&[ask, "Bash(rm:*)"], ["Bash", "/bin/rm a"], json!(true), json!(["tidying"])),
            (&[deny, "Bash(rmmod *)"], ["Bash", "rmmod a"], json!(true), no.clone()),
            (&[deny, "Bash"], ["Bash", "ls"], json!(false), no.clone()),
            (
                &[deny, "WebFetch(domain:a.invalid)"],
                ["WebFetch", "http://a.invalid"],
                json!(true),
                no.clone(),
            ),
            (&[], ["Edit", ".envrc"], json!(true), json!(["harmless_writes"])),
            (&[], ["Bash", "ls"], Value::Null, no.clone()),
        ] {
            let output =
                world.toolcell(&[&["explain", "--json"], flags, &call].concat()).output().unwrap();
            let fields: Value = serde_json::from_slice(&output.stdout).unwrap();
            let found = (&fields["binds_processes"], &fields["exemptions"]);
            assert_eq!(found, (&binds, &exemptions), "{flags:?} {fields}");
        }
        let (_, text) = run(world, &["explain", deny, "Bash(rm *)", "Bash", "rm a"]);
        assert_has(
            text,
            "  binds  calls and processes\n  but    a script may run it on build output",
        );
    }

    fn init_writes_a_policy_that_passes_and_overwrites_nothing(world: &World) {
        assert_eq!(run(world, &["init"]).0, 0);
        assert_eq!(
            run(world, &["check", "--strict"]),
            (0, "files: 1, errors: 0, warnings: 0\n".into())
        );
        assert!(run(world, &["explain", "Read", ".env"]).1.starts_with("deny"));
        world.write(".claude/settings.json", "mine");
        assert_eq!(
            (run(world, &["init"]).0, world.read(".claude/settings.json")),
            (1, "mine".into())
        );
    }

    fn warnings_fail_only_under_strict(world: &World) {
        world.write(
            "a.json",
            r#"{"permissions": {
            "allow": ["Bash(*)",
                      "Bash(git push origin *)",
                      "Read(/home/me/x)"],
            "ask": ["Bash(git push *)"],
            "denny": []},
            "sandbox": {"excludedCommands": ["docker"]}}"#,
        );
        assert_eq!(run(world, &["check", "a.json"]).0, 0);
        let (status, text) = run(world, &["check", "--strict", "--json", "a.json"]);
        let report: Value = serde_json::from_str(&text).unwrap();
        let found: Vec<String> = report["problems"]
            .as_array()
            .unwrap()
            .iter()
            .map(|problem| format!("{} {}", problem["line"], problem["kind"].as_str().unwrap()))
            .collect();
        assert_eq!((status, found.join(", ")), (1, "1 no_deny_rules, 2 allows_everything, 3 shadowed, 4 misleading, 6 misspelt, 7 not_enforced".into()));
    }

    fn errors_fail_and_secrets_are_never_echoed(world: &World) {
        let secret = "madeup0123456789madeup0123456789";
        world.write(".claude/settings.json", format!("{{\"env\": {{\"API_KEY\": \"{secret}\", \"MAX_TOKENS\": \"10000000\"}},\n\"permissions\": {{\"allow\": [\"Bash(PGPASSWORD={secret} login ghp_{secret}\"]}}}}"));
        world.write(".mcp.json", format!("{{\"mcpServers\": {{\"a\": {{\"env\": {{\"TOKEN\": \"${{FROM_THE_HOST}}\"}},\n\"url\": \"postgres://me:{secret}@db\",\n\"args\": [\"--token\", \"{secret}\"]}}}}}}"));
        let (status, text) = run(world, &["check"]);
        assert!(status == 1 && !text.contains(secret), "{text}");
        for part in [
            "settings.json:1: error: a secret", "settings.json:2: error: skipped allow",
            ".mcp.json:2: error", ".mcp.json:3: error", "errors: 5",
        ] {
            assert_has(&text, part);
        }
        assert_eq!(run(world, &["check", "missing.json"]).0, 1);
    }

    fn users_text_stays_text(world: &World) {
        let odd = "##[error]\u{202e}\u{200b}\u{2060}\u{feff}\u{e0041}";
        let rule = format!("Bash(echo {odd} *)");
        let rules = json!({"deny": [rule], "allow": [format!("Bash({odd}")], (odd): []});
        world.write("::warning::x", json!({"permissions": rules}).to_string());
        let (settings, command) = ("--settings=::warning::x", format!("echo {odd}"));
        let flag = format!("--{odd}");
        for arguments in [
            &["check", "::warning::x"][..],
            &["check", "--json", "::warning::x"],
            &["check", &flag],
            &["explain", settings, "Bash", &command],
            &["explain", "--json", settings, "Bash", &command],
            &["run", settings, "--audit-log", "../log", "--", "echo", odd],
            &["log", "../log"],
            &["log", "--markdown", "../log"],
        ] {
            let (_, text) = run(world, arguments);
            assert_has(&text, "202e");
            assert!(
                text.is_ascii() && !text.contains("##[") && !text.contains("::warning"),
                "{text}"
            );
        }
        let explain = ["explain", "--json", settings, "Bash", &command];
        let printed = world.toolcell(&explain).output().unwrap().stdout;
        assert_eq!(serde_json::from_slice::<Value>(&printed).unwrap()["rule"], rule);
    }
);
