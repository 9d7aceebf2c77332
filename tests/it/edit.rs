use crate::support::*;

#[track_caller]
fn edited(world: &World, cell: &Cell, before: &[u8], old: &str, new: &str) -> Vec<u8> {
    world.write("file", before);
    let shown: String =
        cell.read("file").ok().text().lines().map(|line| format!("{}\n", &line[7..])).collect();
    assert_has(shown, old);
    cell.edit("file", old, new).ok();
    world.bytes("file")
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

as_both!(
    fn an_edit_returns_a_diff_and_the_change(world: &World) {
        let (cell, path) = (world.cell(), world.write("file", "a\nb\nc\n"));
        cell.read("file");
        let reply = cell.edit("file", "b", "B").ok();
        assert_has(reply.text(), "@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n");
        assert_eq!(reply["changes"], json!([{"path": path, "kind": "modified"}]));
        assert_eq!(cell.write("new/dir/file", "x").ok()["changes"][0]["kind"], "created");
    }

    fn text_copied_from_read_matches_under_any_line_ending(world: &World) {
        let cell = world.cell();
        for (before, after) in [
            ("a\nb\nc\n", "a\nb\nx\nc\n"),
            ("a\r\nb\r\nc\r\n", "a\r\nb\r\nx\r\nc\r\n"),
            ("a\nb\r\nc\nd\re", "a\nb\r\nx\r\nc\nd\re"),
            ("a\r\nb", "a\r\nb\r\nx"),
        ] {
            assert_eq!(
                String::from_utf8(edited(world, &cell, before.as_bytes(), "a\nb", "a\nb\nx"))
                    .unwrap(),
                after
            );
        }
    }

    fn other_encodings_keep_their_other_bytes(world: &World) {
        let cell = world.cell();
        let cp1252 = b"Le caf\xe9 est tr\xe8s \x93bon\x94, d\xe9j\xe0.\n";
        assert_eq!(
            edited(world, &cell, cp1252, "café", "thé"),
            b"Le th\xe9 est tr\xe8s \x93bon\x94, d\xe9j\xe0.\n"
        );
        cell.edit("file", "bon", "😀").fails("windows-1252");

        // "これは日本語の表です。": the second byte of 表 is a backslash.
        let sjis = b"\x82\xb1\x82\xea\x82\xcd\x93\xfa\x96\x7b\x8c\xea\x82\xcc\x95\x5c\x82\xc5\x82\xb7\x81\x42";
        let with = |end: &[u8]| [sjis, end].concat();
        assert_eq!(edited(world, &cell, &with(b"\\\n"), "\\", "本"), with(b"\x96\x7b\n"));

        assert_eq!(edited(world, &cell, b"\xef\xbb\xbfa\n", "a", "b"), b"\xef\xbb\xbfb\n");
        assert_eq!(
            edited(world, &cell, b"\xc3\xa9\xc3\xa9 \xff a\n", "a", "b"),
            b"\xc3\xa9\xc3\xa9 \xff b\n"
        );
        assert_eq!(edited(world, &cell, &utf16("😀 a\r\n"), "a", "é\nb"), utf16("😀 é\r\nb\r\n"));
        cell.write("file", "whole").ok();
        assert_eq!(world.bytes("file"), utf16("whole"));
    }

    fn a_replacement_is_literal(world: &World) {
        let new = "$1 $& \\1 \\n “curly” \t.*";
        assert_eq!(
            edited(world, &world.cell(), b"<(a.*)>", "(a.*)", new),
            format!("<{new}>").as_bytes()
        );
    }

    fn a_miss_is_explained(world: &World) {
        let cell = world.cell();
        world.write("file", "x\nx\n\tif y:\n");
        cell.read("file");
        cell.edit("file", "    if y:", "z").fails("line 3 differs from it only in whitespace");
        cell.edit("file", "absent", "z").fails("not found");
        cell.edit("file", "x", "z").fails("2 times (lines 1, 2)");
        cell.edit("file", "x", "x").fails("the same");
        cell.call(
            "Edit",
            json!({"file_path": "file", "old_string": "x", "new_string": "z", "replace_all": true}),
        )
        .ok();
        assert_eq!(world.read("file"), "z\nz\n\tif y:\n");
    }

    fn several_edits_happen_together_or_not_at_all(world: &World) {
        let cell = world.cell();
        world.write("file", "one");
        cell.read("file");
        let edits = |second| json!({"file_path": "file", "edits": [{"old_string": "one", "new_string": "two"}, {"old_string": second, "new_string": "three"}]});
        cell.call("MultiEdit", edits("absent")).fails("Edit 2 of 2 failed");
        assert_eq!(world.read("file"), "one");
        cell.call("MultiEdit", edits("two")).ok();
        assert_eq!(world.read("file"), "three");
    }

    fn mode_attributes_and_links_survive(world: &World) {
        let cell = world.cell();
        world.sh("echo old >file; chmod 751 file; ln -s file symlink; ln file store; python3 -c 'import os; os.setxattr(\"file\", \"user.tag\", b\"v\")'");
        cell.read("symlink");
        cell.edit("symlink", "old", "new").ok();
        let facts = world.sh("stat -c %a file; readlink symlink; cat file store; python3 -c 'import os; print(os.getxattr(\"file\", \"user.tag\"))'");
        assert_eq!(facts, "751\nfile\nnew\nold\nb'v'\n");
        world.sh("chmod a-w file");
        cell.edit("file", "new", "newer").fails("Permission denied");
    }

    #[needs(Namespaces)]
    fn a_failed_write_leaves_the_old_file_and_no_other(world: &World) {
        let cell = world.cell_with(json!({"limits": {"tmp_mb": 1, "file_mb": 2}}));
        for (dir, megabytes, limit) in [("/tmp/full", 1, "tmp"), ("big", 3, "file")] {
            cell.write(format!("{dir}/file"), "old").ok();
            let reply =
                cell.write(format!("{dir}/file"), &"x".repeat(megabytes << 20)).fails("unchanged");
            assert_eq!(reply["data"]["limit"], limit);
            assert_eq!(cell.sh(&format!("ls -A {dir}; cat {dir}/file")), "file\nold");
        }
    }

    fn a_change_needs_a_read_of_the_same_content(world: &World) {
        let cell = world.cell();
        world.write("file", "one");
        cell.edit("file", "one", "two").fails("Read it first");
        cell.write("file", "two").fails("Read it first");
        cell.read(world.work.join("file"));
        world.sh("touch -d 2001-01-01 file");
        cell.edit("./file", "one", "two").ok();
        world.sh("touch -r file stamp; printf TWO >file; touch -r stamp file");
        cell.write("file", "three").fails("modified since");
        assert_eq!(world.read("file"), "TWO");
    }

    fn parallel_edits_lose_nothing(world: &World) {
        let cell = world.cell();
        let lines =
            |word: &str| (0..30).map(|number| format!("{word}{number};\n")).collect::<String>();
        world.write("file", lines("old"));
        cell.read("file");
        let edit = |number| json!({"file_path": "file", "old_string": format!("old{number};"), "new_string": format!("new{number};")});
        let calls: Vec<u64> = (0..30)
            .flat_map(|number| {
                [
                    cell.start_call("Edit", edit(number)),
                    cell.start_call("Read", json!({"file_path": "file"})),
                ]
            })
            .collect();
        calls.into_iter().for_each(|id| drop(cell.finish_call(id).ok()));
        assert_eq!(world.read("file"), lines("new"));
    }
);
