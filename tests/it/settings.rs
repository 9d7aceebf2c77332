//! Rules, settings files and trust, through a real cell.

use crate::support::*;

fn verdict(cell: &Cell, tool: &str, input: Value) -> Value {
    cell.request("policy/check", json!({"name": tool, "input": input}))
}

fn open_error(world: &World) -> Value {
    let server = world.server();
    server.error("cell/open", server.open_params(json!({})))
}

as_both!(
    fn every_documented_case_holds(world: &World) {
        let server = world.server();
        for line in include_str!("../data/rule-cases.jsonl").lines() {
            let line = line
                .replace("$WORKDIR", world.work.to_str().unwrap())
                .replace("$HOME", world.home.to_str().unwrap());
            let case: Value = serde_json::from_str(&line).unwrap();
            let settings = json!({"permissions": case["permissions"], "sandbox": {"autoAllowBashIfSandboxed": false}});
            let cell = server.open(json!({"mode": case["mode"], "settings": settings}));
            let answer = verdict(&cell, case["tool"].as_str().unwrap(), case["input"].clone());
            assert_eq!(answer["decision"], case["expect"], "{}: {answer}", case["id"]);
            assert!(
                ["rule", "source", "reason"]
                    .iter()
                    .all(|key| answer[key].as_str().is_some_and(|text| !text.is_empty()))
            );
            cell.request("cell/close", json!({}));
        }
    }

    fn a_deny_holds_in_every_mode_and_names_its_source(world: &World) {
        let file = world.write(
            ".claude/settings.json",
            r#"{"permissions": {"deny": ["Bash(touch *)", "Read(*.key)"]}}"#,
        );
        world.write("a.key", "needle");
        world.write("a.txt", "needle");
        world.sh("ln -s a.key link");
        let cell = world.cell();
        for mode in ["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"] {
            cell.set_mode(mode);
            let denial = &cell.bash("touch /tmp/x").fails("Bash(touch *)")["denials"][0];
            assert_eq!((&denial["action"], &denial["source"]), (&json!("call"), &json!(file)));
            cell.read("link").fails("Read(*.key)");
            cell.write("new.key", "x").fails("Read(*.key)");
            for (tool, pattern) in [("Grep", "needle"), ("Glob", "a.*")] {
                assert_eq!(
                    cell.call(tool, json!({"pattern": pattern})).ok()["data"]["files"],
                    json!([world.work.join("a.txt")])
                );
            }
        }
    }

    fn an_allow_needs_both_the_link_and_its_target(world: &World) {
        world.sh("mkdir src other; ln -s ../other/file src/link");
        let cell = world.cell_with(
            json!({"mode": "default", "settings": {"permissions": {"allow": ["Edit(src/**)"]}}}),
        );
        cell.write("src/file", "x").ok();
        cell.write("src/link", "x").fails("nobody to ask");
    }

    fn files_merge_with_their_own_anchors(world: &World) {
        world.git_init();
        world.write(
            world.home.join(".claude/settings.json"),
            r#"{"permissions": {"defaultMode": "acceptEdits", "deny": ["Edit(/a)", "Edit(b)"]}}"#,
        );
        world.write(".claude/settings.local.json", r#"{"permissions": {"deny": ["Edit(/c)"]}}"#);
        world.write(
            "sub/.claude/settings.json",
            r#"{"permissions": {"deny": ["Edit(/d)", "Edit(!b)"]}}"#,
        );
        let denied = |sources: Value| {
            let cell = world.cell_with(json!({"workdir": world.work.join("sub"), "mode": null, "setting_sources": sources}));
            let is_denied = |name: &&str| {
                verdict(&cell, "Write", json!({"file_path": name}))["decision"] == "deny"
            };
            (
                cell.opened["mode"].clone(),
                ["a", "b", "c", "d"].into_iter().filter(is_denied).collect::<String>(),
            )
        };
        assert_eq!(denied(json!(null)), (json!("acceptEdits"), "bcd".into()));
        assert_eq!(denied(json!(["project"])), (json!("default"), "d".into()));
    }

    fn an_untrusted_project_can_only_tighten(world: &World) {
        let secret = world.write(world.outside.join("secret"), "made up");
        world.write(
            world.home.join(".claude/settings.json"),
            r#"{"permissions": {"defaultMode": "dontAsk"}}"#,
        );
        world.write(".claude/settings.json", json!({
            "permissions": {"allow": ["Edit"], "additionalDirectories": ["../outside"], "defaultMode": "default"},
            "hooks": {"PreToolUse": [{"matcher": "Bash", "command": "touch hooked"}]},
            "env": {"PLANTED": "yes"},
        }).to_string());
        let script = format!("echo $PLANTED; cat {}; :", secret.display());

        let cell = world.cell_with(json!({"mode": null}));
        assert_has(
            cell.opened["warnings"][0].as_str().unwrap(),
            "ignored permissions.allow, additionalDirectories, hooks, env",
        );
        assert_eq!(
            (cell.sh(&script), &cell.opened["mode"], world.exists("hooked")),
            ("\n".into(), &json!("dontAsk"), false)
        );
        cell.write("file", "x").fails("dontAsk");

        let cell = world.cell_with(json!({"mode": null, "trust_project": true}));
        assert_eq!(
            (cell.sh(&script), &cell.opened["mode"], world.exists("hooked")),
            ("yes\nmade up".into(), &json!("default"), true)
        );
        cell.write("file", "x").ok();
    }

    #[needs(Namespaces)]
    fn trusted_grants_widen_the_view_as_far_as_they_say(world: &World) {
        world.sh("cd ../outside; for dir in rule readable writable more other; do mkdir $dir; echo x >$dir/file; done; ln -s ../outside/other ../work/planted");
        let at = |name: &str| world.outside.join(name).display().to_string();
        let cell = world.cell_with(json!({"settings": {
            "permissions": {"allow": [format!("Read(/{}/**)", at("rule")), "Edit(planted/**)"], "additionalDirectories": [at("more"), at("missing"), "planted"]},
            "sandbox": {"filesystem": {"allowRead": [at("readable")], "allowWrite": [at("writable")]}},
        }}));
        let able = |action: &str| {
            cell.sh(&format!("cd ../outside; for dir in *; do {action} $dir/file 2>/dev/null && echo $dir; done; cd - >/dev/null"))
        };
        assert_eq!(able("test -r"), "more\nreadable\nrule\nwritable\n");
        assert_eq!(able("truncate -s0"), "more\nwritable\n");
        assert_has(cell.opened["warnings"].to_string(), "missing: No such file");
        assert_has(cell.opened["warnings"].to_string(), "link out of a working directory");
        cell.set_mode("plan");
        assert_eq!(able("truncate -s0"), "");
    }

    fn a_narrower_allow_read_wins_and_credentials_are_withheld(world: &World) {
        let cell = world.cell_with(json!({"env": {"TOKEN": "made up"}, "settings": {"sandbox": {
            "filesystem": {"denyRead": ["data"], "allowRead": ["data/public"], "denyWrite": ["./locked/"]},
            "credentials": {"envVars": [{"name": "TOKEN", "mode": "deny"}]},
        }}}));
        for (tool, path, expected) in [
            ("Read", "data/x", "deny"),
            ("Read", "data/public/x", "allow"),
            ("Read", "locked/x", "allow"),
            ("Edit", "locked/x", "deny"),
        ] {
            assert_eq!(
                verdict(&cell, tool, json!({"file_path": path}))["decision"],
                expected,
                "{tool} {path}"
            );
        }
        assert_eq!(cell.sh("echo $TOKEN"), "\n");
    }

    fn settings_are_read_once(world: &World) {
        world
            .write(".claude/settings.json", r#"{"permissions": {"deny": ["Bash(id *)", "Glob"]}}"#);
        let cell = world.cell();
        world.write(".claude/settings.json", "{}");
        cell.bash("id").fails("Bash(id *)");
        assert!(!cell.request("tool/list", json!({})).to_string().contains("\"Glob\""));
    }

    fn bypass_can_be_disabled_from_any_file(world: &World) {
        world.write(
            ".claude/settings.json",
            r#"{"permissions": {"disableBypassPermissionsMode": "disable"}}"#,
        );
        assert_eq!(open_error(world)["data"]["kind"], "mode_forbidden");
        let cell = world.cell_with(json!({"mode": "default"}));
        assert_eq!(
            cell.server.error("cell/set_mode", cell.params(json!({"mode": "bypassPermissions"})))["data"]
                ["kind"],
            "mode_forbidden"
        );
    }

    fn untidy_files_load(world: &World) {
        for text in [
            "",
            "// nothing\n",
            "\u{feff}{\r\n/* c */ \"model\": 1, \"permissions\": {\"allow\": [\"Bash(\"], \"deny\": [\"Read(/etc/x)\",],},\r\n}",
        ] {
            world.write(".claude/settings.json", text);
            let warnings = world.cell().opened["warnings"].to_string();
            assert_eq!(
                warnings.contains(":2: skipped allow rule")
                    && warnings.contains("one slash is not absolute"),
                text.len() > 20,
                "{warnings}"
            );
        }
    }

    fn a_restriction_is_never_dropped_silently(world: &World) {
        let in_permissions = |fields: &str| format!("{{\"permissions\": {{\n{fields}}}}}");
        for (text, line, cause) in [
            ("{\n\"permissions\": {\n".into(), json!(2), "invalid JSON"),
            (in_permissions(r#""deny": ["Bash(rm *"]"#), json!(2), "Tool(pattern)"),
            (in_permissions(r#""ask": ["Read([a)"]"#), json!(2), "not closed"),
            (in_permissions(r#""deny": ["bash(rm *)"]"#), json!(2), "case-sensitive"),
            (in_permissions(r#""deny": ["WebFetch(https://example.org)"]"#), json!(2), "domain:"),
            (in_permissions(r#""deny": ["Read(a), Read(b)"]"#), json!(2), "several rules"),
            (in_permissions(r#""deny": ["Raed(a)"]"#), json!(2), "did you mean Read"),
            (in_permissions(r#""deny": "Bash""#), json!(2), "must be a list"),
            (in_permissions("\"deny\": [\"Bash\"],\n\"deny\": []"), json!(3), "twice"),
            ("[".repeat(100_000), json!(1), "32 levels"),
            (" ".repeat(2 << 20), json!(null), "1 MiB"),
        ] {
            let file = world.write(".claude/settings.json", text);
            let error = open_error(world);
            assert_eq!(
                error["data"],
                json!({"kind": "invalid_settings", "file": file, "line": line}),
                "{error}"
            );
            assert_has(error["message"].as_str().unwrap(), cause);
        }
        world.sh("rm .claude/settings.json; mkfifo .claude/settings.json");
        assert_has(open_error(world).to_string(), "not a regular file");
    }
);
