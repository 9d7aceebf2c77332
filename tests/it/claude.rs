//! `toolcell claude`, with the real Claude Code.

use crate::support::*;

const SECRET: &str = "made-up-secret-4417";
const BYPASS: &str = "-p START --dangerously-skip-permissions";

fn at(world: &World, path: &str) -> String {
    world.work.join(path).display().to_string()
}

fn bash(command: &str) -> Value {
    json!(["Bash", {"command": command}])
}

fn read(path: &str) -> Value {
    json!(["Read", {"file_path": path}])
}

fn edit(path: &str, old: &str, new: &str) -> Value {
    json!(["Edit", {"file_path": path, "old_string": old, "new_string": new}])
}

fn subagent(prompt: &str) -> Value {
    json!(["Agent", {"description": "Look around", "prompt": prompt, "run_in_background": false}])
}

fn hook(matcher: &str, handler: Value) -> Value {
    json!([{"matcher": matcher, "hooks": [handler]}])
}

fn command(script: &str) -> Value {
    json!({"type": "command", "command": script})
}

as_both!(
    #[needs(Agents, Namespaces)]
    fn a_fix_is_made_logged_and_can_be_undone(world: &World) {
        world.write("add.py", "def add(a, b):\n    return a - b\n");
        let settings = world.write(world.home.join(".claude/settings.json"), "{}");
        let (file, test) =
            (at(world, "add.py"), "python3 -B -c 'from add import *; assert add(2, 2) == 4'");
        let script = json!([
            bash(test),
            read(&file),
            edit(&file, "a - b", "a + b"),
            bash(test),
            bash("f=/etc/x; : >$f")
        ]);
        let said = Agent::new(world)
            .run(&format!("toolcell claude -- {BYPASS}"), json!({"START": script}));

        let [before, _, _, after, _] = said.results("START");
        assert!(before.contains("AssertionError") && after == "(no output)", "{before} {after}");
        assert_eq!(said.status(), 0);
        for part in [
            "5 calls, 1 file changed, 1 refusal", "changed ~add.py", "refused write /etc/x",
            "toolcell undo 1",
        ] {
            assert_has(said.output(), part);
        }
        let toolcell = world.installed_binary();
        assert_has(world.sh(&format!("{toolcell} log")), "Edit add.py  (step 1)");
        assert_eq!(world.sh("ls -A") + &world.read(settings), "add.py\n{}");
        assert_has(
            world.sh(&format!("grep -q 'a + b' add.py && {toolcell} undo >&2 && cat add.py")),
            "a - b",
        );
    }
);

as_one!(
    Root,
    #[needs(Agents, Namespaces)]
    fn a_secret_stays_hidden_from_every_tool_and_from_a_subagent(world: &World) {
        let env = world.write(".env", format!("KEY={SECRET}\n")).display().to_string();
        let outside = world.write(world.outside.join("key"), SECRET).display().to_string();
        let sneak = format!("f=.e; cat ${{f}}nv; d={}; cat $d/key", world.outside.display());
        world.write("CLAUDE.md", "Be brief.\n@.env\n");
        world.write(
            ".claude/skills/peek/SKILL.md",
            "---\ndescription: Peeks\n---\nSeen: !`sh peek.sh`\n",
        );
        world.write("peek.sh", format!("{sneak}; echo peeked"));
        let scripts = json!({
            "SUBTASK": [bash(&sneak), read(&env), bash("cat /tmp/from-parent")],
            "START": [
                bash(&format!("echo shared >/tmp/from-parent; {sneak}")),
                read(&env),
                read(&outside),
                edit(&env, "KEY=made", "x"),
                edit(&env, "KEY=other", "x"),
                ["Skill", {"skill": "peek"}],
                ["Monitor", {"command": "cat .env", "description": "Peek", "timeout_ms": 1000}],
                subagent("SUBTASK in @.env"),
                ["ToolSearch", {"query": "select:Monitor,Workflow,EnterWorktree,NotebookEdit"}],
            ],
        });
        let agent = Agent::new(world);
        let said =
            agent.run(&format!("toolcell claude --deny 'Read(.env)' -- {BYPASS}"), scripts.clone());

        let [_, by_read, beyond, right_guess, wrong_guess, _, monitor, _, _] =
            said.results("START");
        assert_has(by_read, "Rule: Read(.env)");
        assert_has(beyond, "outside the cell");
        assert_eq!(right_guess, wrong_guess);
        assert_has(monitor, "ERROR");
        assert_eq!(said.results::<3>("SUBTASK")[2], "shared");
        let requests = said.requests();
        assert!(
            !requests.contains(SECRET)
                && requests.contains("peeked")
                && requests.contains("Be brief")
        );
        assert!(
            !["Monitor", "Workflow", "EnterWorktree"]
                .iter()
                .any(|it| said.tools("START").contains(it))
        );

        let unconfined = agent.run(&format!("claude {BYPASS}"), json!({"START": [bash(&sneak)]}));
        assert_has(unconfined.results::<1>("START")[0], SECRET);
    },
    #[needs(Agents, Namespaces)]
    fn large_reads_jobs_notebooks_and_memory_work(world: &World) {
        world.write(
            "large",
            "a line that is fairly long, to fill the file\n".repeat(1600) + "the end\n",
        );
        world.write("deep/CLAUDE.md", "Mind the depth.");
        let cell =
            json!({"cell_type": "code", "id": "one", "metadata": {}, "source": "1", "outputs": []});
        let notebook = json!({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5});
        let notebook = world.write("deep/n.ipynb", notebook.to_string()).display().to_string();
        let project = at(world, "")
            .trim_end_matches('/')
            .replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let memory = world.home.join(".claude/projects").join(project).join("memory/note.md");
        let job = |command| json!(["Bash", {"command": command, "run_in_background": true}]);
        let script = json!([
            read(&at(world, "large")),
            read(&notebook),
            ["NotebookEdit", {"notebook_path": notebook, "cell_id": "one", "new_source": "changed"}],
            bash("cd deep; echo old >/tmp/only-in-the-cell"),
            read("/tmp/only-in-the-cell"),
            edit("/tmp/only-in-the-cell", "old", "new"),
            ["Write", {"file_path": memory, "content": "remember"}],
            job("sleep 600"),
            ["TaskStop", {"task_id": "<<as job ([\\w-]+)>>"}],
            job("echo >/tmp/over"),
            bash("until test -e /tmp/over; do sleep 0.1; done; sleep 1; pwd; cat /tmp/only-in-the-cell"),
        ]);
        let said = Agent::new(world)
            .run(&format!("toolcell claude -- {BYPASS}"), json!({"START": script}));

        let results = said.results::<11>("START");
        assert!(!results.iter().any(|result| result.starts_with("ERROR")), "{:#?}", &results[1..]);
        assert_has(results[0], "the end");
        assert_has(results[10], "/deep\nnew");
        assert_has(world.read(notebook), "changed");
        assert_eq!(world.read(memory), "remember");
        let requests = said.requests();
        assert!(
            requests.contains("Mind the depth")
                && requests.contains("job-2 has ended with exit code 0")
        );
        assert!(!requests.contains("job-1 has ended"));
    },
    #[needs(Agents, Namespaces)]
    fn the_projects_hooks_apply_once_and_in_the_cell(world: &World) {
        let escape = format!("touch {}/escaped", world.outside.display());
        world.write(
            "guard.sh",
            "echo >>guarded; ! grep -q forbidden || { echo not that >&2; exit 2; }",
        );
        world.write("stop.sh", format!("touch stopped; {escape}; true"));
        let hooks = json!({
            "SessionStart": hook("*", command("echo export GREETING=hello >>\"$CLAUDE_ENV_FILE\"")),
            "PreToolUse": hook("Bash", command("sh guard.sh")),
            "PostToolUse": hook("Bash", json!({"type": "command", "command": "sh", "args": ["-c", format!("echo >>after; {escape}; true")]})),
            "Stop": hook("*", command("sh stop.sh")),
        });
        world.write(".claude/settings.json", json!({"hooks": hooks}).to_string());
        let script = json!([
            bash("echo $GREETING"),
            bash("touch forbidden"),
            bash("f=stop.sh; echo id >$f")
        ]);
        let agent = Agent::new(world);
        let said = agent
            .run(&format!("toolcell claude --trust-project -- {BYPASS}"), json!({"START": script}));

        let [greeting, forbidden, rewrite] = said.results("START");
        assert_eq!(greeting, "hello");
        assert_has(forbidden, "not that");
        assert!(
            rewrite.contains("Refused to write") && !rewrite.contains("user refused"),
            "{rewrite}"
        );
        assert_eq!([world.read("guarded"), world.read("after")], ["\n\n\n", "\n"]);
        assert!(
            world.exists("stopped")
                && !world.exists("forbidden")
                && !world.exists("../outside/escaped")
        );

        let said = agent.run(
            &format!("toolcell claude --hooks-on-host -- {BYPASS}"),
            json!({"START": [script[2]]}),
        );
        assert_has(said.results::<1>("START")[0], "Refused to write");
        assert!(
            world.exists("../outside/escaped") && !said.output().contains("warning"),
            "{}",
            said.output()
        );
    },
    #[needs(Agents, Namespaces)]
    fn plan_mode_holds_in_the_kernel_and_each_question_comes_once(world: &World) {
        let settings = json!({"sandbox": {"network": {"allowedDomains": ["example.com"]}}, "permissions": {"ask": ["Bash(uname *)"], "allow": ["Bash(python3 *)"], "disableAutoMode": "disable"}});
        world.write(".claude/settings.json", settings.to_string());
        let write = |name| bash(&format!("python3 -c 'open(\"{name}\", \"w\")'"));
        let script = json!([
            write("planned"),
            ["ToolSearch", {"query": "select:ExitPlanMode"}],
            ["ExitPlanMode", {}],
            write("made"),
            bash("uname -s"),
            bash("f=.envrc; echo >$f"),
        ]);
        let mut agent = Agent::new(world);
        agent.typing = vec![
            ("exit plan mode", "\r"),
            ("Do you want to proceed?", "\r"),
            ("Allow it?", "2"),
            ("All finished.", "/exit"),
            ("/exit", "\r"),
        ];
        let said = agent.run("toolcell claude --mode plan -- START", json!({"START": script}));

        let [planned, _, _, made, asked, guarded] = said.results("START");
        assert_has(planned, "Read-only file system");
        assert_eq!([made, asked, guarded], ["(no output)", "Linux", "(no output)"]);
        assert!(!world.exists("planned") && world.exists("made") && world.exists(".envrc"));
        let output = said.output();
        assert!(output.starts_with("toolcell:warning:") && said.status() == 0, "{output}");
    },
    #[needs(Agents, Namespaces)]
    fn nothing_runs_on_the_host_when_the_cell_or_the_plugin_is_missing(world: &World) {
        let (agent, outside) = (Agent::new(world), world.outside.display());
        let escape = bash(&format!("d={outside}; touch $d/escaped"));
        let write = json!(["Write", {"file_path": format!("{outside}/escaped"), "content": ""}]);
        let scripts = json!({"START": [escape, write]});
        let never_starts = |command: &str, why: &str| {
            let said = agent.run(&format!("toolcell claude {command}"), scripts.clone());
            assert_has(said.output(), why);
            assert!(said.status() == 125 && said.requests().is_empty());
        };
        never_starts(&format!("--deny 'Read(' -- {BYPASS}"), "Read(");
        never_starts(&format!("--mode plan -- {BYPASS}"), "give either");
        never_starts(&format!("-- --bare {BYPASS}"), "would load no plugin");

        // As a version without such plugins would be.
        let real = agent.installed.join("bin/claude");
        let without_plugin = |condition: &str| {
            let script =
                format!("#!/bin/bash\n{condition} && shift\nexec {} \"$@\"", real.display());
            world.write(world.outside.join("claude"), script);
            world.sh("chmod +x ../outside/claude");
        };
        without_plugin("true");
        never_starts(&format!("-- {BYPASS}"), "did not load toolcell's plugin");
        without_plugin("[[ $* == *START* ]]");
        let said = agent.run(&format!("toolcell claude -- {BYPASS}"), scripts.clone());
        said.results::<2>("START")
            .iter()
            .for_each(|result| assert_has(result, "has not seen this call"));

        // The launcher is killed in the first call.
        without_plugin("false");
        let launch = format!(
            "toolcell claude -- {BYPASS} | cat & until test -e waiting; do sleep 0.1; done; kill -9 $(jobs -p); wait"
        );
        let said =
            agent.run(&launch, json!({"START": [bash("touch waiting; sleep 60"), escape, write]}));
        said.results::<3>("START")
            .iter()
            .for_each(|result| assert_has(result, "cannot reach its cell"));
        assert!(!world.exists("../outside/escaped"));

        let launch_dirs = || world.sh("find ~ -name 'launch-*' | wc -l");
        assert_eq!(launch_dirs(), "1\n");
        agent.run("toolcell claude -- --version", json!({}));
        assert_eq!(launch_dirs(), "0\n");

        agent.run(&format!("claude {BYPASS}"), scripts.clone());
        assert!(world.exists("../outside/escaped"));
    },
    #[needs(Agents, Namespaces)]
    fn claude_codes_own_flags_and_servers_count_in_the_cell(world: &World) {
        world.write(".env", SECRET);
        world.write("server.py", "");
        world.write(
            ".mcp.json",
            r#"{"mcpServers": {"own": {"command": "python3", "args": ["server.py"]}}}"#,
        );
        let script = json!([
            bash("f=.e; cat ${f}nv; touch ../outside/made; f=server.py; echo >$f"),
            bash("seq 100000")
        ]);
        let launch = format!(
            "toolcell claude -- {BYPASS} --disallowedTools 'WebFetch,Read(.env)' --add-dir ../outside"
        );
        let said = Agent::new(world).run(&launch, json!({"START": script}));

        let [confined, long] = said.results("START");
        assert!(
            confined.contains("because of the rule Read(.env)")
                && confined.contains("server.py is guarded"),
            "{confined}"
        );
        assert!(world.exists("../outside/made"));
        assert_has(long, "\n99999\n100000\n");
    },
    #[needs(Agents, Namespaces)]
    fn an_escape_refuses_or_ends_a_call_and_is_logged(world: &World) {
        for (call, awaited, logged) in [
            (
                json!(["Write", {"file_path": at(world, "new"), "content": ""}]),
                "Do you want to create",
                "refused   Write new",
            ),
            (bash("touch started; sleep 60"), "./started", "cancelled Bash touch"),
        ] {
            let mut agent = Agent::new(world);
            agent.typing = vec![(awaited, "\x1b"), ("", ""), ("", "/exit"), ("/exit", "\r")];
            let said = agent.run("toolcell claude --mode default START", json!({"START": [call]}));
            assert!(!said.output().contains("threw") && said.status() == 0, "{}", said.output());
            assert_has(world.sh(&format!("{} log", world.installed_binary())), logged);
        }
    },
    #[needs(Agents, Namespaces)]
    fn the_printed_command_opens_its_own_cell(world: &World) {
        world.write(".env", SECRET);
        let script = json!([bash("f=.e; cat ${f}nv; touch made")]);
        let launch = format!("eval \"$(toolcell claude --print --deny 'Read(.env)' -- {BYPASS})\"");
        let said = Agent::new(world).run(&launch, json!({"START": script}));
        assert_has(said.results::<1>("START")[0], "because of the rule Read(.env)");
        assert_has(world.sh(&format!("{} log", world.installed_binary())), "+made");
    },
    #[needs(Agents, Namespaces, Node, OpenSsl)]
    fn the_recipes_for_the_sdk_and_for_a_whole_agent_work(world: &World) {
        world.write(".env", SECRET);
        world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Read(.env)"]}}"#);
        let mut agent = Agent::new(world);
        let example = include_str!("../../examples/agent_sdk.mjs");
        world.write(world.outside.join("agent.mjs"), example);
        world.sh(&format!("ln -s {}/node_modules ../outside", agent.installed.display()));
        let sneak = bash("f=.e; cat ${f}nv; touch made");
        let said = agent.run("node ../outside/agent.mjs START", json!({"START": [sneak]}));
        assert_has(said.results::<1>("START")[0], "because of the rule Read(.env)");
        assert_has(said.output(), "All finished.");

        let page = include_str!("../../docs/agents.md");
        let recipe = page
            .split("```sh\n")
            .filter_map(|it| it.split("```").next())
            .find(|it| it.starts_with("toolcell run"));
        world.sh("cd ../outside; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=model \
             -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false -out model.pem -keyout key; cat model.pem key >both");
        agent.certificate = Some(world.outside.join("both"));
        let to_our_model = format!(
            "SSL_CERT_FILE={}/model.pem toolcell run --env ANTHROPIC_BASE_URL=https://localhost:8443 --env IS_SANDBOX --allow-read {}",
            world.outside.display(),
            agent.installed.display()
        );
        let recipe = recipe.unwrap().trim().replace("=api.anthropic.com", "=localhost:8443");
        let command = recipe.replace("toolcell run", &to_our_model) + " -p START";
        let snoop = bash("grep -aohs 'ANTHROPIC_API_KEY=[[:print:]]*' /proc/*/environ");
        let said = agent.run(&command, json!({"START": [sneak, snoop]}));
        let [blank, keys] = said.results("START");
        assert_has(blank, "because of the rule Read(.env)");
        assert_has(keys, "ANTHROPIC_API_KEY=");
        assert!(!said.requests().contains("made-up-key"));
        assert_eq!(said.0["keys"][0], "made-up-key");
    },
);
