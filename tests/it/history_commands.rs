//! What `toolcell history`, `diff`, `undo` and `redo` show.

use crate::support::*;

fn run(world: &World, script: &str) {
    world.does(&["run", "--", "sh", "-c", script]);
}

fn on_a_terminal(world: &World, command: &str) -> String {
    let command = format!("TERM=xterm {}", command.replace("toolcell", &world.installed_binary()));
    world.sh(&python(&format!("import pty; pty.spawn(['sh', '-c', {command:?}])")))
}

as_both!(
    fn history_and_undo_say_what_ran_and_what_comes_back(world: &World) {
        assert_has(world.does(&["history"]), "No steps are recorded for");
        assert_eq!(
            world.says(&["undo"]),
            (1, format!("toolcell: there is nothing to undo in {}\n", world.work.display()))
        );
        world.sh("mkdir sub; echo old | tee a b");
        run(world, "echo >a; rm b; touch c; mkdir node_modules");
        run(world, "touch d");
        let listed = world.does(&["history"]);
        assert_has(
            &listed,
            "  1 new, 1 changed, 1 deleted  sh -c 'echo >a; rm b; touch c; mkdir node_modules'\n",
        );
        assert_has(&listed, "not covered: node_modules\n   2  ");
        assert_has(world.says(&["undo", "9"]).1, "there is no step 9");

        let before = world.picture();
        let planned = world.does(&["undo", "1", "--dry-run"]);
        assert_has(
            planned,
            "  revert   a\n  restore  b\n  remove   c\n  remove   d\nNothing was changed",
        );
        world.assert_looks_like(&before, "a dry run");

        world.write("a", "mine");
        let (code, said) = world.says(&["undo", "1"]);
        assert_eq!(code, 1);
        assert_has(said, "  conflict a\nTo go ahead, run `toolcell undo 1 --force`.");
        // From a folder inside, and from one elsewhere.
        world.sh(&format!(
            "t={}; cd sub; $t undo; cd /; $t undo --force --workdir $OLDPWD/..",
            world.installed_binary()
        ));
        assert_eq!(
            (world.sh("cat a b"), world.does(&["history"]).matches("(undone)").count()),
            ("old\nold\n".into(), 2)
        );
    }

    fn a_diff_is_raw_in_a_pipe_and_coloured_and_paged_on_a_terminal(world: &World) {
        world.write("latin", b"caf\xe9\r\nsame\r\n");
        world.write("picture", b"\0old");
        run(world, r"printf 'th\351\033[2J\r\nsame\r\n' >latin; printf '\0new' >picture; : >empty");
        world.sh("echo later >>latin");
        let diff = world.toolcell(&["diff"]).output().unwrap().stdout;
        assert!(diff.starts_with(b"Binary files a/picture and b/picture differ\n"));
        world.write("../outside/latin", b"caf\xe9\r\nsame\r\n");
        world.write("../patch", diff);
        world.sh("cd ../outside; git apply ../patch; test -e empty");
        assert_eq!(world.bytes("../outside/latin"), b"th\xe9\x1b[2J\r\nsame\r\n");

        let shown = on_a_terminal(world, "PAGER='sed s/^/paged:/' toolcell diff");
        assert_has(&shown, "paged:\x1b[32m+th\u{fffd}\\u{1b}[2J\\r\x1b[0m");
        assert!(!on_a_terminal(world, "NO_COLOR=1 PAGER= toolcell diff").contains('\x1b'));
    }

    fn names_and_commands_stay_text(world: &World) {
        run(
            world,
            "mkdir -p '\x1b[2J\n##[error]/node_modules'; touch \"$(printf '\\033[2J\\377')\" '\u{202e}a'",
        );
        world.sh("echo mine | tee -a *a");
        let said = [
            ["history", "--json"].as_slice(),
            &["history"],
            &["diff"],
            &["undo"],
            &["undo", "--force"],
        ];
        let said = said.map(|arguments| world.says(arguments).1).concat();
        assert_has(&said, r"conflict \u{202e}a");
        assert!(!said.contains(['\x1b', '\u{202e}']) && !said.contains("##["), "{said}");
    }

    fn mcp_keeps_a_history_and_the_audit_log_names_each_step(world: &World) {
        let server =
            Server::start(world.toolcell(&["mcp", "--audit-log", "../audit"]), &world.work);
        let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
        let call = json!({"name": "Bash", "arguments": {"command": "touch made"}, "_meta": meta});
        assert_eq!(server.request("tools/call", call)["_meta"]["toolcell"]["step"], 1);
        world.does(&["run", "--audit-log", "../audit", "--", "touch", "more"]);
        assert_eq!(
            world.does(&["log", "../audit"]).lines().filter(|line| line.contains("step ")).count(),
            2
        );
        world.does(&["undo", "1"]);
        assert_eq!(world.sh("ls"), "");
    }
);
