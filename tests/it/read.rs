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

    fn a_picture_is_an_image_block(world: &World) {
        world.write("dot.gif", b"GIF89a\x01\x00\x01\x00\x00\x00\x00;");
        let source =
            json!({"type": "base64", "media_type": "image/gif", "data": "R0lGODlhAQABAAAAADs="});
        assert_eq!(
            world.cell().read("dot.gif").ok()["content"],
            json!([{"type": "image", "source": source}])
        );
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
);
