use crate::support::*;

as_both!(
    fn output_and_status_equal_plain_bash(world: &World) {
        let cell = world.cell();
        for script in [
            r#"echo 'a!b' "c!d" e\!f; ! false"#,
            r#"printf '%s\n' "it's" 'say "hi"' $'tab\there' \\ "$(echo `echo nested`)""#,
            "cat <<'EOF'\n$HOME `x` \\n\nEOF\ncat <<-EOF\n\t$((1+2))\n\tEOF",
            "echo before # a trailing comment",
            "echo $0 $# $LINENO\necho $LINENO; no-such-program",
            "trap 'echo bye $? >&2' EXIT; trap 'echo err' ERR; false",
            "set -euo pipefail; false | true; echo unreachable",
            "set -a -C; x=1; echo é😀; exit 42",
            "exec 10>ten; echo kept >&10; cat ten",
            "-x",
            "echo a \\",
            "",
        ] {
            let expected = world.command("bash").args(["-c", "--", script]).output().unwrap();
            let data = &cell.bash(script)["data"];
            assert_eq!(data["stdout"], *String::from_utf8_lossy(&expected.stdout), "{script}");
            assert_eq!(data["stderr"], *String::from_utf8_lossy(&expected.stderr), "{script}");
            assert_eq!(data["exit_code"], expected.status.code().unwrap(), "{script}");
        }
    }

    fn a_script_of_a_megabyte_runs(world: &World) {
        let script = format!("wc -c <<'EOF'\n{}\nEOF", "x".repeat(1 << 20));
        assert_eq!(world.cell().sh(&script), format!("{}\n", (1 << 20) + 1));
    }

    #[needs(Namespaces)]
    fn no_command_wedges_the_shell(world: &World) {
        let cell = world.cell();
        cell.prove_inside();
        for script in [
            "set -e; false",
            "exit 3",
            "exec true",
            "echo 'unclosed",
            "cat <<EOF\nunclosed",
            "kill -9 -1",
            "kill -9 $PPID; sleep 100",
            "kill -STOP $PPID",
            "kill -STOP -1",
            "kill -9 0",
            "exec >&- 2>&-",
            "echo exit >/tmp/rc; export BASH_ENV=/tmp/rc SHELLOPTS",
            "export BIG=$(head -c 200000 /dev/zero | tr '\\0' x)",
            "exec 4>/dev/null 53>/dev/null 54>&-; ulimit -n 20",
            "mkfifo /run/toolcell/report/{1..99}",
        ] {
            cell.bash(script);
            assert_eq!(cell.sh("echo ok"), "ok\n", "after {script}");
        }
    }

    fn folder_and_exported_variables_persist(world: &World) {
        let cell = world.cell();
        cell.sh("mkdir -p 'a b/c' && cd 'a b' && export KEPT=$'x\\n\"$y\\xff' GONE=1; LOCAL=1");
        cell.bash("unset GONE; trap 'echo mine' EXIT; cd c");
        cell.bash("export LATE=1; exit 1");
        assert_eq!(cell.sh("pwd"), format!("{}/a b/c\n", world.work.display()));
        cell.sh(r#"[[ $KEPT == $'x\n"$y\xff' && ! -v GONE && ! -v LOCAL && $LATE == 1 ]] && cd -"#);
        cell.write("relative.txt", "here").ok();
        assert_eq!(world.read("a b/relative.txt"), "here");
    }

    fn a_change_to_the_shell_carries_over_however_it_is_spelt(world: &World) {
        world.write("set-a.sh", "A=new");
        let cell = world.cell_with(json!({"env": {"BASH_FUNC_set_a%%": "() { A=new; }"}}));
        let plain_cell = world.cell();
        for (cell, script) in [
            "A=new", "true && A=new", "for A in new; do true; done", "e'xport' A=new",
            r"\export A=new", "ex\\\nport A=new", "{export,} A=new", "$(echo export) A=new",
            "time export A=new", "! true || { read A <<<new; }", "echo $((A = 1))",
            "echo $[A = 1]", "printf -v A new", ". ./set-a.sh", "f() { A=new; }; f",
            "2>&1 declare A=new", "trap 'A=new' DEBUG; true", "true <<EOF\n$((A = 1))\nEOF",
            "case x in x) A=new;; esac", "((A = 1))", "true {A}>/dev/null", r"$'export\0x' A=new",
        ]
        .map(|script| (&plain_cell, script))
        .into_iter()
        .chain([(&cell, "set_a")])
        {
            cell.sh("export A=0");
            cell.sh(script);
            assert_ne!(cell.sh("printenv A"), "0\n", "{script}");
        }
    }

    fn a_script_that_only_starts_programs_gets_no_trap_and_no_other_descriptor(world: &World) {
        let cell = world.cell();
        // Without the last digit, since bash catches SIGINT only once it has begun to wait.
        let caught = "grep -oE 'SigCgt:.{16}' /proc/$$/status; echo $? $_W";
        let look = &format!("ls /proc/$$/fd; {caught}");
        let expected = format!("0\n1\n2\n{}", world.sh(caught));
        // The first has a shell of its own, and the second one that was started ahead.
        assert_eq!([cell.sh(look), cell.sh(look)], [&*expected; 2]);
        assert_ne!(cell.sh(&format!("cd .; {look}")), expected);
    }

    fn concurrent_calls_keep_each_others_variables(world: &World) {
        let cell = world.cell();
        let slow = cell.start_call(
            "Bash",
            json!({"command": "export SLOW=1; until [ -e go ]; do sleep 0.01; done"}),
        );
        cell.sh("export FAST=1");
        cell.sh("touch go");
        cell.finish_call(slow).ok();
        assert_eq!(cell.sh("echo $SLOW$FAST"), "11\n");
    }

    fn a_system_folder_is_left_with_a_note(world: &World) {
        let cell = world.cell();
        assert_has(cell.bash("cd /usr").text(), "the next command starts in");
        assert_eq!(cell.sh("pwd").trim(), world.work.to_str().unwrap());
    }

    fn a_deleted_current_folder_is_reported_and_left(world: &World) {
        let cell = world.cell();
        cell.sh("mkdir gone && cd gone && rmdir ../gone");
        let reply = cell.bash("pwd").ok();
        assert_eq!(reply.stdout().trim(), world.work.to_str().unwrap());
        assert_has(reply.text(), "gone no longer exists");
    }

    fn pagers_and_prompts_do_not_block(world: &World) {
        world.git_init();
        let cell = world.cell();
        cell.sh("git commit -q --allow-empty -m first && git --paginate log && cat");
        cell.bash("git commit --allow-empty").fails("empty commit message");
        cell.bash("read -r answer </dev/tty").fails("No such device");
    }

    #[needs(Procps)]
    fn the_command_text_is_in_no_arguments(world: &World) {
        let cell = world.cell();
        assert_eq!(
            cell.bash("pgrep -f 'only-in-this-command|script|export'")["data"]["exit_code"],
            1
        );
        cell.sh("(exec -a a-real-process sleep 100) & until pgrep -f a-real-process; do :; done");
    }

    fn long_output_keeps_head_tail_and_status(world: &World) {
        let cell = world.cell();
        let reply = cell.bash("echo first; yes '😀😀😀' | head -n 50000; printf 'last\\xff\\0'; echo oops >&2; exit 7").fails("Exit code 7");
        assert!(
            reply.stdout().starts_with("first\n😀")
                && reply.stdout().ends_with("😀\nlast\u{fffd}\0")
        );
        assert_eq!(reply.stdout().matches('\u{fffd}').count(), 1, "a character was cut");
        assert!(reply.text().len() < 31_000);
        assert_has(reply.text(), "oops");
    }

    #[needs(Namespaces)]
    fn the_rest_of_long_output_is_in_a_file_that_only_the_server_writes(world: &World) {
        let cell = world.cell();
        let reply = cell.bash("seq 100000").ok();
        let file = reply["data"]["output_file"].as_str().unwrap();
        let middle =
            cell.call("Read", json!({"file_path": file, "offset": 50000, "limit": 1})).ok();
        assert_eq!(middle.text(), " 50000\t50000\n");
        cell.bash(&format!("rm -f {file}")).fails("Read-only");
    }

    fn a_flood_is_capped_and_counted(world: &World) {
        let cell = world.cell();
        for _ in 0..10 {
            let reply = cell.bash("head -c 30000000 /dev/zero").ok();
            assert_eq!(reply["data"]["dropped_bytes"], 30_000_000 - (16 << 20));
        }
        assert!(memory_kb(cell.server.pid(), "VmHWM") < 50 << 10);
    }

    fn no_match_is_not_an_error(world: &World) {
        let cell = world.cell();
        assert_eq!(cell.bash("echo a | grep b").ok()["data"]["exit_code"], 1);
        cell.bash("cd . && grep 'a|b' /dev/null").ok();
        cell.bash("grep a /dev/null; false").fails("Exit code 1");
    }

    fn no_input_switches_the_cell_off(world: &World) {
        let input = json!({"command": "touch ran", "dangerouslyDisableSandbox": true});
        assert_eq!(
            world.cell().call("Bash", input).fails("switch the cell off")["denials"][0]["action"],
            "call"
        );
        assert!(!world.exists("ran"));
    }

    fn claude_codes_variables_tune_the_tool(world: &World) {
        let mut command = world.toolcell(&["serve"]);
        command.env("BASH_DEFAULT_TIMEOUT_MS", "100");
        let server = Server::start(command, &world.work);
        server.open(json!({})).bash("sleep 100").fails("Timed out after 100 ms");

        let with = |env: Value| server.open(json!({"settings": {"env": env}}));
        let cell = with(json!({"BASH_DEFAULT_TIMEOUT_MS": "150", "BASH_MAX_TIMEOUT_MS": "200"}));
        cell.bash("sleep 100").fails("after 150 ms");
        cell.call("Bash", json!({"command": "sleep 100", "timeout": 90_000})).fails("after 200 ms");
        assert_has(cell.request("tool/list", json!({})).to_string(), "Default 150, at most 200");

        let cell = with(json!({
            "BASH_DEFAULT_TIMEOUT_MS": "soon",
            "BASH_MAX_OUTPUT_LENGTH": "8",
            "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
        }));
        assert_has(cell.opened["warnings"].to_string(), "BASH_DEFAULT_TIMEOUT_MS is ignored");
        let reply = cell.bash("mkdir sub; cd sub; seq 9").ok();
        assert_eq!(reply.stdout(), "1\n2\n\n[... 10 bytes omitted ...]\n8\n9\n");
        assert_has(reply.text(), "The whole output (18 bytes) is in");
        assert_eq!(cell.sh("ls"), "sub\n");
    }
);
