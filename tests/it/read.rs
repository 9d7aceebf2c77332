use crate::support::*;

as_both!(
    fn lines_are_numbered_and_ranged(world: &World) {
        let cell = world.cell();
        world.sh("seq 3000 >long; : >empty");
        let range = |offset, limit| {
            cell.call("Read", json!({"file_path": "long", "offset": offset, "limit": limit}))
        };
        assert_eq!(range(9, 2).ok().text(), "     9\t9\n    10\t10\n");
        assert_has(range(5000, 1).text(), "only 3000 lines");
        assert!(cell.read("long").text().ends_with(
            "  2000\t2000\n[toolcell] The file goes on. Read the next part with offset 2001."
        ));
        assert_has(cell.read("empty").ok().text(), "empty");
    }

    fn errors_say_what_to_do_next(world: &World) {
        let cell = world.cell();
        world.sh("ln -s loop loop; echo x >closed; chmod 0 closed");
        cell.read("missing").fails("find it with Glob");
        cell.read(".").fails("it is a folder");
        cell.read("loop").fails("symbolic links");
        cell.read("closed").fails("Permission denied");
    }

    fn huge_files_and_devices_answer_in_bounded_memory(world: &World) {
        world.sh("head -c 50000000 /dev/zero | tr '\\0' x >line; echo -e '\\nnext' >>line; truncate -s 20G sparse; mkfifo fifo");
        let cell = world.cell_with(json!({"limits": {"memory_mb": 40}}));
        let reply = cell.read("line").ok();
        assert!(
            reply.text().len() < 3000
                && reply.text().ends_with("cut at 2000 characters]\n     2\tnext\n")
        );
        cell.read("sparse").fails("binary file of 21474836480 bytes");
        cell.read("fifo").fails("FIFO");
        cell.read("/dev/zero").fails("device");
        assert!(
            descendants(cell.server.pid())
                .into_iter()
                .all(|pid| memory_kb(pid, "VmHWM") < 40 << 10)
        );
    }

    fn more_is_shown_on_request_and_an_unknown_input_is_named(world: &World) {
        world.sh("seq 30000 >long");
        let cell = world.cell();
        let whole = cell.call("Read", json!({"file_path": "long", "allow_large": true})).ok();
        assert!(whole.text().ends_with(" 30000\t30000\n"));
        let reply = cell.call("Read", json!({"file_path": "long", "limit": 1, "pages": "2"})).ok();
        assert_eq!(
            reply.text(),
            "     1\t1\n[toolcell] Ignored, since Read has no such input: pages."
        );
        let tuned =
            world.cell_with(json!({"env": {"CLAUDE_CODE_FILE_READ_MAX_OUTPUT_TOKENS": "5"}}));
        assert_eq!(tuned.read("long")["data"]["lines"], 3);
    }
);
