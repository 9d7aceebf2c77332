//! Rules that `toolcell.callOnly` keeps from binding processes.

use crate::broker::unseen;
use crate::support::*;

in_both_isolations!(
    fn a_call_only_rule_binds_calls_and_no_process(world: &World, host: Host) {
        world.write("build/out", "built\n");
        world.write("build/a.ipynb", r#"{"cells": [], "metadata": {}, "nbformat": 4}"#);
        world.write("build/key.pem", "made-up-secret\n");
        let permissions = json!({
            "deny": ["Read(./build/**)", "Read(*.pem)", "Bash(uname *)", "Bash(id *)"],
            "ask": ["Edit(*.lock)"],
        });
        let mut options = json!({
            "settings": {"permissions": permissions},
            "call_only": ["generated", "Bash(uname *)"],
        });
        let cell = host.cell(world, options.clone());
        let work = unseen("cat build/out && touch build/new a.lock && uname");
        assert_eq!(cell.sh(&work), "built\nLinux\n");

        cell.bash("uname").fails("Bash(uname *)");
        cell.bash("touch a.lock").fails("Edit(*.lock)");
        let notebook = json!({"notebook_path": "build/a.ipynb", "edit_mode": "insert", "cell_type": "code", "new_source": "1"});
        for reply in [
            cell.bash("cat build/out"),
            cell.bash("echo >build/out"),
            cell.read("build/out"),
            cell.write("build/other", ""),
            cell.call("NotebookEdit", notebook),
            cell.call("Grep", json!({"pattern": "built", "path": "build"})),
        ] {
            reply.fails("Read(./build/**)");
        }
        for (tool, pattern) in [("Grep", "built"), ("Glob", "**/out")] {
            assert!(!cell.call(tool, json!({"pattern": pattern})).text().contains("build/"));
        }
        cell.bash(&unseen("cat build/key.pem")).fails("Read(*.pem)");
        cell.bash(&unseen("id")).fails("Bash(id *)");

        options["strict_rules"] = true.into();
        let strict = host.cell(world, options);
        assert_has(strict.opened["warnings"].to_string(), "sets strictRules");
        strict.bash(&work).fails("Read(./build/**)");
    }

    fn a_rule_on_git_can_be_lifted_and_its_guards_stay(world: &World, host: Host) {
        world.git_init();
        let settings = json!({"permissions": {"deny": ["Read(./.git/**)"]}});
        let cell = host.cell(world, json!({"settings": settings, "call_only": ["generated"]}));
        cell.sh("git commit -q --allow-empty -m first");
        cell.read(".git/HEAD").fails("Read(./.git/**)");
        cell.bash(&unseen("echo id >.git/hooks/pre-commit")).fails("guarded");
    }
);

as_both!(
    fn the_flags_and_only_trusted_files_free_processes(world: &World) {
        world.write("run.log", "logged\n");
        let reads = |flags: &[&str]| {
            let arguments = [&["run"], flags, &["--", "grep", "logged", "run.log"]].concat();
            world.toolcell(&arguments).output().unwrap().status.success()
        };
        let mut settings = json!({"permissions": {"deny": ["Read(*.log)"]}});
        world.write(".claude/settings.json", settings.to_string());
        assert!(!reads(&[]) && reads(&["--call-only", "Read(*.log)"]));
        settings["toolcell"] = json!({"callOnly": ["generated"]});
        world.write(".claude/settings.json", settings.to_string());
        assert!(!reads(&[]) && reads(&["--trust-project"]));
        assert!(!reads(&["--trust-project", "--strict-rules"]));
    }

    fn a_client_cannot_free_processes_from_the_servers_rules(world: &World) {
        world.write("run.log", "logged\n");
        let options = json!({"call_only": ["generated", "Read(*.log)"]});
        let serve = |flags: &[&str]| {
            Server::start(world.toolcell(&[&["serve"], flags].concat()), &world.work)
        };
        let cell = serve(&["--deny", "Read(*.log)"]).open(options.clone());
        assert_has(cell.opened["warnings"].to_string(), "cannot loosen a rule of command line");
        cell.bash("grep logged run.log").fails("Read(*.log)");
        let freed = serve(&["--deny", "Read(*.log)", "--call-only", "generated"]);
        assert_eq!(freed.open(json!({})).sh("grep logged run.log"), "logged\n");

        let users = json!({"permissions": {"deny": ["Read(*.log)"]}});
        world.write(world.home.join(".claude/settings.json"), users.to_string());
        let bounded = serve(&["--max-memory-mb", "500"]);
        let error = bounded.error("cell/open", bounded.open_params(options.clone()));
        assert_eq!(error["data"]["kind"], "above_ceiling");
        assert_eq!(serve(&[]).open(options).sh("grep logged run.log"), "logged\n");
    }
);
