use crate::support::*;

fn hooked(world: &World, event: &str, handlers: Value, permissions: Value) -> Cell {
    let settings = json!({"hooks": {event: [{"matcher": "Bash|Write", "hooks": handlers}]}, "permissions": permissions});
    world.cell_with(json!({"mode": "default", "settings": settings}))
}

fn printing(specific: Value) -> Value {
    json!({"type": "command", "command": format!("echo '{}'", json!({"hookSpecificOutput": specific}))})
}

as_both!(
    fn a_hook_gets_claude_codes_input_inside_the_cell(world: &World) {
        world.write(world.outside.join("secret"), "made up");
        let record =
            "cat >$CLAUDE_PROJECT_DIR/input; echo $PWD $LATER $(cat ../outside/secret) >seen";
        let settings =
            json!({"hooks": {"PreToolUse": [{"matcher": "^Wri.e$", "command": record}]}});
        for (on_host, seen) in [(false, ""), (true, " made up")] {
            let cell = world.cell_with(json!({"settings": settings, "hooks_on_host": on_host}));
            cell.sh("mkdir -p sub; cd sub; rm -f file; export LATER=1");
            cell.write("file", "x").ok();
            let input: Value = serde_json::from_str(&world.read("input")).unwrap();
            assert_eq!(
                input["tool_input"],
                json!({"file_path": world.work.join("sub/file"), "content": "x"})
            );
            assert_eq!(
                (&input["hook_event_name"], &input["cwd"]),
                (&json!("PreToolUse"), &json!(world.work.join("sub")))
            );
            assert_eq!(world.read("seen"), format!("{}{seen}\n", world.work.display()));
        }
    }

    fn a_hook_that_objects_or_cannot_answer_blocks(world: &World) {
        for (handler, cause) in [
            (
                json!({"command": "echo '{\"decision\": \"approve\"}'; echo not today >&2; exit 2"}),
                "not today",
            ),
            (
                json!({"command": "echo '{\"decision\": \"block\", \"reason\": \"legacy\"}'"}),
                "legacy",
            ),
            (printing(json!({"permissionDecision": "ask"})), "nobody to ask"),
            (printing(json!({"permissionDecision": "maybe"})), "unknown decision"),
            (json!({"command": "sleep 100", "timeout": 0.2}), "timed out"),
            (json!({"command": "kill -SEGV $$"}), "signal 11"),
            (json!({"command": "./missing.sh"}), "status 127"),
            (json!({"command": "missing", "args": []}), "could not start"),
            (json!({"command": "echo '{broken'"}), "invalid JSON"),
            (json!({"command": "exit 1", "onFailure": "block"}), "status 1"),
            (json!({"type": "prompt", "prompt": "Is it safe?"}), "cannot run"),
        ] {
            let handlers = json!([printing(json!({"permissionDecision": "allow"})), handler]);
            hooked(world, "PreToolUse", handlers, json!({})).bash("touch ran").fails(cause);
            assert!(!world.exists("ran"));
        }
        let harmless = json!([{"command": "exit 1"}, {"command": "echo chatter"}, {"command": "exit 2", "if": "Bash(git *)"}, {"command": "sleep 100", "async": true}]);
        let cell = hooked(world, "PreToolUse", harmless, json!({}));
        cell.sh("touch ran");
        cell.bash("git status").fails("PreToolUse hook");
    }

    fn a_hooks_allow_beats_no_rule(world: &World) {
        let permissions = json!({"deny": ["Edit(denied)"], "ask": ["Edit(asked)"]});
        for (event, allow) in [
            ("PreToolUse", json!({"permissionDecision": "allow"})),
            ("PermissionRequest", json!({"decision": {"behavior": "allow"}})),
        ] {
            let cell = hooked(world, event, json!([printing(allow)]), permissions.clone());
            cell.write(event, "x").ok();
            for path in ["denied", "asked", ".mcp.json", "../outside/file"] {
                cell.write(path, "x").fails("Refused");
            }
        }
        let no = printing(json!({"decision": {"behavior": "deny", "message": "the hook says no"}}));
        hooked(world, "PermissionRequest", json!([no]), json!({}))
            .write("file", "x")
            .fails("the hook says no");
    }

    fn rules_judge_a_rewritten_input(world: &World) {
        let rewrite = json!([printing(
            json!({"updatedInput": {"command": "echo rewritten"}, "additionalContext": "mind this"})
        )]);
        let reply = hooked(world, "PreToolUse", rewrite.clone(), json!({})).bash("false").ok();
        assert_eq!(reply.text(), "rewritten\n[toolcell] PreToolUse hook: mind this");
        hooked(world, "PreToolUse", rewrite, json!({"deny": ["Bash(echo *)"]}))
            .bash("true")
            .fails("Bash(echo *)");
    }

    fn hooks_after_a_call_speak_to_the_model(world: &World) {
        let echo = json!([{"command": "cat >&2; exit 2"}]);
        let cell = hooked(world, "PostToolUse", echo.clone(), json!({}));
        assert_has(cell.bash("echo hi").ok().text(), r#""tool_response":{"stdout":"hi\n""#);
        assert_eq!(cell.bash("false").text(), "Exit code 1");
        assert_has(
            hooked(world, "PostToolUseFailure", echo, json!({})).bash("false").text(),
            r#""error":"Exit code 1""#,
        );

        let reply = hooked(
            world,
            "PostToolUse",
            json!([printing(json!({"updatedToolOutput": "withheld"}))]),
            json!({}),
        )
        .bash("echo secret");
        assert!(reply.text() == "withheld" && !reply.to_string().contains("secret"));
    }

    fn a_users_hook_script_is_visible_and_a_projects_is_guarded(world: &World) {
        world.write(world.home.join(".claude/hooks/guard.sh"), "echo from my guard >&2; exit 2");
        world.write(world.home.join(".claude/settings.json"), r#"{"hooks": {"PreToolUse": [{"matcher": "Bash", "command": "sh ~/.claude/hooks/guard.sh"}]}}"#);
        world.write("lint.sh", "");
        let cell = hooked(
            world,
            "PostToolUse",
            json!([{"command": "sh \"$CLAUDE_PROJECT_DIR\"/lint.sh"}]),
            json!({"allow": ["Edit"]}),
        );
        cell.bash("true").fails("from my guard");
        cell.write("lint.sh", "x").fails("guarded");
    }
);
