use crate::support::*;

fn asking(world: &World, permissions: Value) -> Cell {
    world.cell_with(
        json!({"mode": "default", "approvals": true, "settings": {"permissions": permissions}}),
    )
}

fn write(path: impl AsRef<std::path::Path>) -> Value {
    json!({"file_path": path.as_ref(), "content": "new"})
}

as_both!(
    #[needs(Namespaces)]
    fn a_question_waits_while_other_calls_go_on(world: &World) {
        let cell = asking(world, json!({}));
        let call = cell.start_call("Write", write("file"));
        let question = cell.question();
        assert_eq!(
            (&question["params"]["name"], &question["params"]["suggested_rule"]),
            (&json!("Write"), &json!("Edit(/file)"))
        );
        cell.sh("[ ! -e file ]");
        cell.write("/tmp/other", "x").ok();
        cell.answer(&question, json!({"decision": "allow"}));
        cell.finish_call(call).ok();
        cell.call_answering(
            "Write",
            write("file"),
            json!({"decision": "deny", "message": "not again"}),
        )
        .fails("not again");
    }

    fn silence_nonsense_and_leaving_are_refusals(world: &World) {
        let cell = world
            .cell_with(json!({"mode": "default", "approvals": true, "approval_timeout_ms": 100}));
        cell.write("file", "x").fails("in time");
        cell.server.receive(|message| message["method"] == "$/cancelRequest");

        let cell = asking(world, json!({}));
        cell.call_answering("Write", write("file"), json!({"decision": "yes"}))
            .fails("the client gave no approval");
        let call = cell.start_call("Write", write("file"));
        cell.question();
        cell.server.disconnect();
        cell.finish_call(call).fails("cancelled");
        assert!(!world.exists("file"));
    }

    fn an_approval_can_last_for_the_cell(world: &World) {
        let cell = asking(world, json!({"ask": ["Bash(echo *)"]}));
        cell.call_answering(
            "Bash",
            json!({"command": "echo a"}),
            json!({"decision": "allow", "remember": "cell"}),
        )
        .ok();
        cell.sh("echo a");
        cell.call_answering("Bash", json!({"command": "echo b"}), json!({"decision": "deny"}))
            .fails("the user refused");
        assert!(!world.exists(".claude"));
    }

    fn a_remembered_yes_answers_only_its_own_question(world: &World) {
        world.sh("mkdir a b; touch a/x.log b/x.log");
        let ask = [
            "Task*", "Bash(echo *)", "Bash(run_in_background:true)", "Read(*.log)",
            "Edit(replace_all:true)",
        ];
        let cell = asking(world, json!({"ask": ask}));
        let edit = |all: bool| json!({"file_path": "file", "old_string": "", "new_string": "", "replace_all": all});
        let command = |text: &str| json!({"command": text});
        let is_asked = |tool: &str, input: &Value| {
            cell.request("policy/check", json!({"name": tool, "input": input}))["decision"] == "ask"
        };
        let in_background = json!({"command": "echo a", "run_in_background": true});
        for (tool, input, other_tool, other_input) in [
            ("TaskOutput", json!({"task_id": "1"}), "TaskStop", json!({"task_id": "1"})),
            ("Bash", command("echo a"), "Bash", in_background),
            ("Edit", edit(false), "Edit", edit(true)),
            ("Bash", command("cat a/x.log"), "Bash", command("cat b/x.log")),
        ] {
            cell.call_answering(
                tool,
                input.clone(),
                json!({"decision": "allow", "remember": "cell"}),
            );
            assert!(!is_asked(tool, &input) && is_asked(other_tool, &other_input), "{input}");
        }
        cell.sh("cd b; mkdir a");
        assert!(is_asked("Bash", &command("cat a/x.log")));
    }

    fn a_saved_approval_leaves_the_rest_of_the_file_alone(world: &World) {
        let file = |rules: &str| {
            format!(
                "\u{feff}{{\r\n\t// mine\r\n\t\"z\": 1.50,\r\n\t\"permissions\": {{\"allow\": [{rules}]}}\r\n}}\r\n"
            )
        };
        world.write(".claude/settings.local.json", file("\"Grep\""));
        let forever = json!({"decision": "allow", "remember": "local"});
        asking(world, json!({})).call_answering("Write", write("a[1]*"), forever).ok();
        assert_eq!(
            world.read(".claude/settings.local.json"),
            file(r#""Grep", "Edit(/a\\[1\\]\\*)""#)
        );

        let cell = world.cell_with(json!({"mode": "default", "trust_project": true}));
        cell.read("a[1]*");
        cell.write("a[1]*", "x").ok();
        cell.write("a1b", "x").fails("nobody to ask");
    }

    fn saving_follows_no_link(world: &World) {
        let cell = asking(world, json!({}));
        world.sh("ln -s ../outside .claude");
        let reply = cell
            .call_answering(
                "Write",
                write("file"),
                json!({"decision": "allow", "remember": "local"}),
            )
            .ok();
        assert_has(reply.text(), "was not saved");
        assert!(!world.exists("../outside/settings.local.json"));
    }

    #[needs(Namespaces)]
    fn an_approved_path_outside_opens_nothing_else(world: &World) {
        let file = world.write(world.outside.join("file"), "old");
        world.write(world.outside.join("hidden.key"), "new");
        let cell = asking(world, json!({"deny": ["Read(//**/*.key)"]}));
        let yes = || json!({"decision": "allow"});
        assert_has(cell.call_answering("Read", json!({"file_path": file}), yes()).text(), "old");
        cell.call_answering("Write", write(&file), yes()).ok();
        assert_eq!(world.read(&file), "new");
        assert_eq!(
            cell.call_answering("Grep", json!({"pattern": "new", "path": world.outside}), yes())["data"]
                ["files"],
            json!([file])
        );
        cell.bash(&format!("cat {}", file.display())).fails("No such file");
    }

    fn an_approval_does_not_outlast_the_start_of_plan_mode(world: &World) {
        let cell = asking(world, json!({}));
        for path in ["file", "../outside/file"] {
            cell.set_mode("default");
            let (call, question) = (cell.start_call("Write", write(path)), cell.question());
            cell.set_mode("plan");
            cell.answer(&question, json!({"decision": "allow"}));
            cell.finish_call(call).fails("Read-only");
            assert!(!world.exists(path));
        }
    }

    fn run_asks_on_the_terminal_and_refuses_without_one(world: &World) {
        let binary = world.installed_binary();
        let refused =
            world.on_host(&format!("setsid -w {binary} run --ask 'Bash(touch *)' touch unasked"));
        assert_eq!((refused.status.code(), world.exists("unasked")), (Some(126), false));
        world.sh(&python(&format!("
import os, pty, signal
signal.alarm(60)
for answer in ['y', 'n']:
    pid, terminal = pty.fork()
    if pid == 0: os.execv('{binary}', ['toolcell', 'run', '--ask', 'Bash(touch *)', 'touch', answer])
    seen = b''
    while b'[N]o' not in seen: seen += os.read(terminal, 100)
    os.write(terminal, answer.encode() + b'\\n'); os.waitpid(pid, 0)")));
        assert!(world.exists("y") && !world.exists("n"));
    }
);
