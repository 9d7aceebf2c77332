use crate::support::*;

fn hooked(world: &World, event: &str, handlers: Value, permissions: Value) -> Cell {
    let settings = json!({"hooks": {event: [{"matcher": "Bash|Write", "hooks": handlers}]}, "permissions": permissions});
    world.cell_with(json!({"mode": "default", "settings": settings}))
}

fn printing(specific: Value) -> Value {
    json!({"type": "command", "command": format!("echo '{}'", json!({"hookSpecificOutput": specific}))})
}

/// A cell whose hook on `matcher` appends its input to the file `heard`, and then runs `then`.
fn listening(world: &World, host: Host, event: &str, matcher: &str, then: &str) -> Cell {
    let command = format!("input=$(cat); echo \"$input\" >>heard; {then}");
    let hooks = json!({event: [{"matcher": matcher, "command": command}]});
    host.cell(world, json!({"settings": {"hooks": hooks}}))
}

/// What that hook was given since this was last called.
fn heard(world: &World) -> Vec<Value> {
    let lines = world.sh("touch heard; cat heard; rm heard");
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

const NOTEBOOK: &str = r#"{"cells": [{"id": "c", "cell_type": "markdown", "metadata": {}, "source": []}], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}"#;

fn steps(texts: [&str; 2]) -> Value {
    let edits = [("one", texts[0]), ("two", texts[1])];
    json!({"file_path": "file", "edits": edits.map(|(old, new)| json!({"old_string": old, "new_string": new}))})
}

in_both_isolations!(
    fn a_call_meets_the_hooks_of_the_calls_that_do_the_same(world: &World, host: Host) {
        world.sh("mkdir sub; echo one two >file");
        world.write("book.ipynb", NOTEBOOK);
        let guard = "case $input in *forbidden*) echo not that >&2; exit 2; esac";
        let cell = listening(world, host, "PreToolUse", "Edit|Write|Bash|KillShell", guard);
        cell.read("file").ok();
        cell.read("book.ipynb").ok();
        cell.call("MultiEdit", steps(["1", "forbidden"])).fails("not that");
        let last = &heard(world)[1];
        let as_edit = json!({"file_path": world.work.join("file"), "old_string": "two", "new_string": "forbidden"});
        assert_eq!((&last["tool_name"], &last["tool_input"]), (&json!("Edit"), &as_edit));
        let in_cell = |source: &str| json!({"notebook_path": "book.ipynb", "cell_id": "c", "new_source": source});
        cell.call("NotebookEdit", in_cell("forbidden")).fails("not that");
        cell.call("TaskStop", json!({"task_id": "forbidden"})).fails("not that");
        cell.call("MultiEdit", json!({"file_path": "file", "edits": [["one", "1", true, null]]}))
            .fails("JSON object");
        assert_eq!(world.read("file"), "one two\n");
        cell.call("MultiEdit", steps(["1", "2"])).ok();
        cell.call("NotebookEdit", in_cell("text")).ok();

        heard(world);
        cell.call("Bash", json!({"command": "true", "pty": true})).ok();
        cell.edit("./sub/../new", "", "text").ok();
        let inputs = heard(world);
        assert_eq!(
            (inputs.len(), &inputs[0]["tool_input"]["run_in_background"]),
            (2, &json!(true))
        );
        assert_eq!(inputs[1]["tool_input"]["file_path"], json!(world.work.join("new")));
        let on_write = listening(world, host, "PreToolUse", "Write", guard);
        on_write.edit("other", "", "forbidden").fails("not that");
    }

    fn a_hook_on_edit_rewrites_a_step_of_a_multi_edit(world: &World, host: Host) {
        world.write("file", "one two");
        let rewritten = json!({"file_path": "file", "old_string": "two", "new_string": "polite"});
        let answer = json!({"hookSpecificOutput": {"updatedInput": rewritten}});
        let rewrite = format!("case $input in *rude*) echo '{answer}'; esac");
        let cell = listening(world, host, "PreToolUse", "Edit", &rewrite);
        cell.read("file").ok();
        cell.call("MultiEdit", steps(["1", "rude"])).ok();
        assert_eq!(world.read("file"), "1 polite");
    }

    fn each_tool_responds_in_claude_codes_shape(world: &World, host: Host) {
        world.write("book.ipynb", NOTEBOOK);
        let cell = listening(world, host, "PostToolUse", "*", "");
        let (file, text) = (world.work.join("file"), "one\ntwo\tmore\n");
        let responds = |tool: &str, input: Value, expected: Value| {
            let reply = cell.call(tool, input).ok();
            assert!(!reply.to_string().contains("for_hooks"));
            let response = &heard(world)[0]["tool_response"];
            for (key, value) in expected.as_object().unwrap() {
                assert_eq!(&response[key], value, "{key} of {tool}: {response}");
            }
        };
        responds(
            "Write",
            json!({"file_path": "file", "content": text}),
            json!({"type": "create", "filePath": file, "content": text, "originalFile": null}),
        );
        for (limit, content, lines) in [(9, text, 2), (1, "one", 1)] {
            let shown = json!({"filePath": file, "content": content, "numLines": lines, "startLine": 1, "totalLines": 2});
            responds(
                "Read",
                json!({"file_path": "file", "limit": limit}),
                json!({"type": "text", "file": shown}),
            );
        }
        let hunk = json!({"oldStart": 1, "oldLines": 2, "newStart": 1, "newLines": 2, "lines": ["-one", "+1", " two\tmore"]});
        responds(
            "Edit",
            json!({"file_path": "file", "old_string": "one", "new_string": "1"}),
            json!({"oldString": "one", "newString": "1", "originalFile": text, "structuredPatch": [hunk], "replaceAll": false}),
        );
        responds(
            "Glob",
            json!({"pattern": "fi*"}),
            json!({"filenames": [file], "numFiles": 1, "truncated": false}),
        );
        responds(
            "Grep",
            json!({"pattern": "two", "output_mode": "count"}),
            json!({"mode": "count", "numFiles": 1, "numMatches": 1, "content": format!("{}:1", file.display())}),
        );
        responds("Read", json!({"file_path": "book.ipynb"}), json!({}));
        responds(
            "NotebookEdit",
            json!({"notebook_path": "book.ipynb", "cell_id": "c", "new_source": "x"}),
            json!({"cell_type": "markdown", "edit_mode": "replace", "original_file": NOTEBOOK}),
        );
        responds(
            "Bash",
            json!({"command": "echo hi"}),
            json!({"stdout": "hi\n", "stderr": "", "interrupted": false}),
        );
        let job = cell.job("sleep 100");
        assert_eq!(heard(world)[0]["tool_response"]["backgroundTaskId"], job);
        responds(
            "TaskStop",
            json!({"task_id": job}),
            json!({"task_id": job, "task_type": "local_bash"}),
        );
    }

    fn a_hook_can_hand_back_an_edited_response(world: &World, host: Host) {
        world.write("secret.txt", "a secret\n");
        let censor = r#"echo "$input" | python3 -c 'import json, sys
response = json.loads(sys.stdin.read().replace("secret", "blank"))["tool_response"]
print(json.dumps({"hookSpecificOutput": {"updatedToolOutput": response}}))'"#;
        let cell = listening(world, host, "PostToolUse", "*", censor);
        let blank = world.work.join("blank.txt").display().to_string();
        for (tool, input, text) in [
            ("Bash", json!({"command": "cat *.txt; echo more >&2"}), "a blank\nmore\n".to_owned()),
            ("Read", json!({"file_path": "secret.txt"}), "     1\ta blank\n".into()),
            ("Glob", json!({"pattern": "*.txt"}), blank.clone()),
            (
                "Grep",
                json!({"pattern": "a s", "glob": "*.txt", "output_mode": "content"}),
                format!("{blank}:1:a blank"),
            ),
        ] {
            let reply = cell.call(tool, input).ok();
            assert_eq!(reply.text(), text);
            assert!(!reply.to_string().contains("secret"), "{}", *reply);
        }
    }

    fn an_async_rewake_hook_blocks_nothing_and_is_heard_later(world: &World, host: Host) {
        let late = "until [ -e go ]; do sleep 0.01; done; echo the tests fail >&2; exit 2";
        let hooks =
            json!({"PreToolUse": [{"matcher": "Write", "command": late, "asyncRewake": true}]});
        let cell = host.cell(world, json!({"settings": {"hooks": hooks}}));
        cell.write("file", "x").ok();
        world.write("go", "");
        eventually("the model hears of it", || cell.bash("true").text().contains("the tests fail"));
    }
);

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
