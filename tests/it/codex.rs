//! `toolcell codex`, with the real Codex.

use crate::support::*;

const SECRET: &str = "made-up-secret-4417";
const EXEC: &str = "exec --skip-git-repo-check START";

/// Codex's models call their tools from a script.
fn call(tool: &str, input: Value) -> Value {
    json!(["functions.exec", format!("text(await tools.{tool}({input}))")])
}

fn bash(command: &str) -> Value {
    call("mcp__toolcell__Bash", json!({"command": command}))
}

as_both!(
    #[needs(Agents, Namespaces)]
    fn a_fix_is_made_under_the_projects_hooks(world: &World) {
        world.write("add.py", "def add(a, b):\n    return a - b\n");
        let guard = json!({"type": "command", "command": "! grep -q forbidden || { echo not that >&2; exit 2; }"});
        let hooks = json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [guard]}]}});
        world.write(".codex/hooks.json", hooks.to_string());
        let script = json!([
            call("mcp__toolcell__Read", json!({"file_path": "add.py"})),
            call(
                "mcp__toolcell__Edit",
                json!({"file_path": "add.py", "old_string": "a - b", "new_string": "a + b"})
            ),
            bash("python3 -B -c 'from add import *; print(add(20, 22))'"),
            bash("touch forbidden"),
            bash("f=.codex/config.toml; echo >$f"),
        ]);
        let said = Agent::new(world)
            .run(&format!("toolcell codex --trust-project -- {EXEC}"), json!({"START": script}));

        let [_, _, test, forbidden, guarded] = said.results("START");
        assert_has(test, "42");
        assert_has(forbidden, "not that");
        assert!(
            guarded.contains("Refused to write") && !guarded.contains("user refused"),
            "{guarded}"
        );
        assert_has(said.output(), "5 calls, 1 file changed, 2 refusals");
        assert_has(
            world.sh(&format!("{} undo >&2 && cat add.py", world.installed_binary())),
            "a - b",
        );
    }
);

as_one!(
    Root,
    #[needs(Agents, Namespaces)]
    fn no_tool_reaches_a_secret_whatever_the_user_turns_on(world: &World) {
        world.write(".env", format!("{SECRET}\n"));
        world.sh("ln -s .env AGENTS.md");
        let patch = "*** Begin Patch\n*** Delete File: .env\n*** End Patch";
        let own_tools = json!([
            call("exec_command", json!({"cmd": "cat .env"})),
            call("apply_patch", json!(patch)),
            [
                "functions.exec",
                "text(ALL_TOOLS.map(tool => tool.name).filter(name => !name.includes('toolcell')).join(' '))"
            ],
        ]);
        let mut script = own_tools.as_array().unwrap().clone();
        script.extend([
            bash("echo shared >/tmp/from-parent; f=.e; cat ${f}nv"),
            json!(["collaboration.spawn_agent", {"task_name": "look", "message": "SUBTASK", "fork_turns": "none"}]),
            bash("for i in $(seq 300); do test -e /tmp/from-child && break; sleep 0.1; done"),
            json!(["collaboration.wait_agent", {"timeout_ms": 10_000}]),
        ]);
        let subtask = json!([bash("f=.e; cat ${f}nv /tmp/from-parent; touch /tmp/from-child")]);
        let agent = Agent::new(world);
        let loosened = format!(
            "{EXEC} --dangerously-bypass-approvals-and-sandbox -c features.shell_tool=true --enable view_image"
        );
        let said = agent.run(
            &format!("toolcell codex --deny 'Read(.env)' -- {loosened}"),
            json!({"START": script, "SUBTASK": subtask}),
        );

        let [shell, patch, offered, ..] = said.results::<7>("START");
        assert!(
            shell.contains("not a function") && patch.contains("not a function"),
            "{shell} {patch}"
        );
        let is_harmless = |name: &str| {
            ["clock__", "goals__", "message_user__"].iter().any(|it| name.starts_with(it))
                || name.contains("_mcp_resource")
        };
        assert!(offered.lines().last().unwrap().split(' ').all(is_harmless), "{offered}");
        let [in_subagent] = said.results("SUBTASK");
        assert!(
            in_subagent.contains("because of the rule") && in_subagent.contains("shared"),
            "{in_subagent}"
        );
        assert!(!said.requests().contains(SECRET));

        let unconfined = agent.run(&format!("codex {loosened}"), json!({"START": own_tools}));
        assert_has(unconfined.results::<3>("START")[0], SECRET);
        assert!(!world.exists(".env"));
    },
    #[needs(Agents, Namespaces)]
    fn it_fails_closed_and_the_printed_command_works(world: &World) {
        world.write(".env", SECRET);
        let (agent, scripts) = (Agent::new(world), json!({"START": [bash("f=.e; cat ${f}nv")]}));
        let said = agent.run(
            &format!("eval \"$(toolcell codex --print --deny 'Read(.env)' -- {EXEC})\""),
            scripts.clone(),
        );
        assert_has(said.results::<1>("START")[0], "because of the rule Read(.env)");

        for (flags, may_write) in [("-s read-only", false), ("", true)] {
            let said = agent.run(
                &format!("eval \"$(toolcell codex --print -- {flags} {EXEC})\""),
                json!({"START": [bash("touch made")]}),
            );
            let [result] = said.results::<1>("START");
            assert_eq!(world.exists("made"), may_write, "{result}");
        }

        let said = agent.run(&format!("toolcell codex --deny 'Read(' -- {EXEC}"), scripts.clone());
        assert!(
            said.status() == 125 && said.requests().is_empty() && said.output().contains("Read(")
        );
        world.write(world.outside.join("codex"), "#!/bin/sh\necho no such command >&2; exit 2");
        world.sh("chmod +x ../outside/codex");
        let said = agent.run(&format!("toolcell codex -- {EXEC}"), scripts);
        assert!(said.status() == 125 && said.output().contains("this Codex cannot be confined"));
    },
);
