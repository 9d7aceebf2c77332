//! Files as people save and name them give the same results as clean ones.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::*;

const TEXT: &str = "tea = £5;\ncake = £12;\n";

/// `text` with each line ending, in each encoding.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let encodings = |text: String| {
        let marked = format!("\u{feff}{text}");
        [
            text.chars().map(|character| character as u8).collect(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into_bytes(),
            text.into_bytes(),
        ]
    };
    ["\n", "\r\n", "\r"].into_iter().flat_map(|end| encodings(text.replace('\n', end))).collect()
}

#[track_caller]
fn grep(cell: &Cell, pattern: &str) -> Vec<String> {
    let multiline = pattern.contains(r"\n");
    let input =
        json!({"pattern": pattern, "output_mode": "content", "-n": false, "multiline": multiline});
    let lines = cell.call("Grep", input).ok()["data"]["lines"].clone();
    let text = |line: &Value| line.as_str().unwrap().split_once(':').unwrap().1.to_owned();
    lines.as_array().unwrap().iter().map(text).collect()
}

in_both_isolations!(
    fn every_tool_sees_the_same_text_and_write_keeps_how_it_was_saved(world: &World, host: Host) {
        let (cell, longer) = (host.cell(world, json!({})), format!("{TEXT}thé = £3;\n"));
        for (before, after) in as_saved(TEXT).into_iter().zip(as_saved(&longer)) {
            world.write("file", &before);
            let reply = cell.read("file").ok();
            assert!(reply.text().starts_with("     1\ttea = £5;\n     2\tcake = £12;\n"));
            let has_crlf = before.contains(&b'\r') && before.contains(&b'\n');
            let is_guess = before.starts_with(b"tea = \xa3");
            assert_eq!(reply["data"]["encoding_is_guess"], is_guess);
            assert_eq!(reply.text().contains("windows-1252, which is a guess"), is_guess);

            assert_eq!(grep(&cell, "^tea = £.;$"), ["tea = £5;"]);
            assert_eq!(grep(&cell, r"5;\ncake"), ["tea = £5;", "cake = £12;"]);
            assert_eq!(grep(&cell, r"5;\r$").len(), usize::from(has_crlf));

            cell.write("file", TEXT).ok();
            assert_eq!(world.bytes("file"), before);
            cell.write("file", &longer).ok();
            assert_eq!(world.bytes("file"), after);
            cell.edit("file", "£12;\nthé = £3;", "£12;").ok();
            cell.edit("file", "£12;", "£12;\nthé = £3;").ok();
            assert_eq!(world.bytes("file"), after);
        }
    }

    fn a_name_that_is_not_utf8_works_as_it_is_printed(world: &World, host: Host) {
        let named = |bytes: &'static [u8]| OsStr::from_bytes(bytes);
        let real = world.write(named(b"caf\xe9/men\xfc.txt"), "one");
        // Neither of these may be taken for it.
        world.write("caf\u{fffd}/men\u{fffd}.md", "other");
        world.write(r"caf\xE9/men\xFC.md", "other");
        world.write(named(b"caf\xe9/\xff.key"), "made up");
        let deny = json!({"permissions": {"deny": ["Read(*.key)", "Edit(caf*/locked*)"]}});
        let cell = host.cell(world, json!({"settings": deny}));
        let found = |tool, pattern| {
            let reply = cell.call(tool, json!({"pattern": pattern})).ok();
            reply.text().lines().map(String::from).collect::<Vec<_>>()
        };
        let printed = [format!(r"{}/caf\xE9/men\xFC.txt", world.work.display())];
        for (tool, pattern) in [("Glob", "*.txt"), ("Glob", r"caf\xE9/*.txt"), ("Grep", "one")] {
            assert_eq!(found(tool, pattern), printed);
        }
        assert_eq!(cell.read(&printed[0]).ok()["data"]["file_path"], printed[0]);
        cell.edit(&printed[0], "one", "two").ok();
        assert_eq!(cell.write(&printed[0], "three").ok()["changes"][0]["path"], printed[0]);
        assert_eq!(world.read(real), "three");
        assert_eq!(cell.bash("echo >>$'caf\\xE9/men\\xFC.txt'")["changes"][0]["path"], printed[0]);
        let others = found("Glob", "*.md");
        assert!(
            others.len() == 2 && others.iter().all(|path| cell.read(path).text().contains("other"))
        );

        cell.read(r"caf\xE9/\xFF.key").fails("Read(*.key)");
        cell.write(r"caf\xE9/locked\xFF", "x").fails("Edit(caf*/locked*)");
        std::os::unix::fs::symlink(named(b"caf\xe9/\xff.key"), world.work.join(named(b"\xfe")))
            .unwrap();
        cell.read(r"\xFE").fails("Read(*.key)");
    }
);

as_both!(
    fn a_write_that_changes_the_encoding_says_so(world: &World) {
        let cell = world.cell();
        world.write("file", b"\xa35\r\n");
        cell.read("file").ok();
        assert_has(cell.write("file", "£5 😀\n").ok().text(), "It is now UTF-8");
        assert_eq!(world.read("file"), "£5 😀\r\n");
    }

    fn a_large_file_is_decoded_like_a_small_one(world: &World) {
        let line = [&b"\xa31 "[..], &[b'x'; 1000], b"\r\n"].concat();
        world.write("file", [&line.repeat(9000)[..], b"\xa35;\r\n"].concat());
        let cell = world.cell();
        let reply = cell.call("Read", json!({"file_path": "file", "offset": 9001})).ok();
        assert!(reply.text().starts_with("  9001\t£5;\n"), "{}", reply.text());
        assert_eq!(grep(&cell, "£5;$"), ["£5;"]);
    }

    fn a_notebook_keeps_its_mark_and_its_line_endings(world: &World) {
        let cell = world.cell();
        world.write("file", "\u{feff}{\r\n \"cells\": [],\r\n \"nbformat\": 4\r\n}\r\n");
        cell.read("file").ok();
        let input = json!({"notebook_path": "file", "new_source": "a\nb", "edit_mode": "insert", "cell_type": "code"});
        cell.call("NotebookEdit", input).ok();
        let text = world.read("file");
        assert!(text.starts_with('\u{feff}') && text.contains(r#""a\n""#));
        assert_eq!(text.matches('\n').count(), text.matches("\r\n").count());
    }
);
