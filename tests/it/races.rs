//! The file tools against other writers: never may both succeed with one change gone.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use crate::support::*;

const ROUNDS: usize = 10;

fn notebook(first: &str, second: &str) -> String {
    let cell = |source| json!({"cell_type": "markdown", "metadata": {}, "source": source});
    json!({"cells": [cell(first), cell(second)], "nbformat": 4}).to_string()
}

/// Has `tool` put `new0` or `new1` into that cell of the notebook `file`.
fn change(tool: &str, index: usize) -> Value {
    let (old, new) = (format!("old{index}"), format!("new{index}"));
    let edit = json!({"file_path": "file", "old_string": old, "new_string": new});
    match tool {
        "Edit" => edit,
        "MultiEdit" => json!({"file_path": "file", "edits": [edit]}),
        "Write" => {
            json!({"file_path": "file", "content": notebook("old0", "old1").replace(&old, &new)})
        }
        _ => json!({"notebook_path": "file", "cell_id": index.to_string(), "new_source": new}),
    }
}

/// Has `save` add a line to `file` at every moment of an Edit in turn, and returns what the file
/// held after each Edit that succeeded.
fn save_during_edits(world: &World, cell: &Cell, save: impl Fn(&Path)) -> Vec<String> {
    const MOMENTS: u32 = 100;
    let edit = json!({"file_path": "file", "old_string": "old", "new_string": "new"});
    let prepare = || {
        let path = world.write("file", "old\n");
        cell.read("file").ok();
        path
    };
    prepare();
    let start = Instant::now();
    cell.call("Edit", edit.clone()).ok();
    let length = start.elapsed();
    let round = |moment| {
        let path = prepare();
        let call = cell.start_call("Edit", edit.clone());
        std::thread::sleep(length * moment / MOMENTS);
        save(&path);
        let reply = cell.finish_call(call);
        assert_has(world.read("file"), "saved\n");
        assert_eq!(fs::read_dir(&world.work).unwrap().count(), 1);
        if reply["is_error"] == false {
            return Some(world.read("file"));
        }
        reply.fails("modified since it was read");
        assert_eq!(world.read("file"), "old\nsaved\n");
        None
    };
    (0..MOMENTS).filter_map(round).collect()
}

in_both_isolations!(
    fn of_two_changes_to_one_file_neither_is_lost(world: &World, host: Host) {
        let server = host.server(world);
        let first = host.open(&server, json!({}));
        for second in [host.open(&server, json!({})), host.cell(world, json!({}))] {
            let tools = ["Edit", "MultiEdit", "Write", "NotebookEdit"];
            for tool in tools.into_iter().flat_map(|tool| [tool; ROUNDS]) {
                world.write("file", notebook("old0", "old1"));
                let cells = [&first, &second];
                cells.iter().for_each(|cell| drop(cell.read("file").ok()));
                let calls = [0, 1].map(|index| cells[index].start_call(tool, change(tool, index)));
                let replies = [0, 1].map(|index| cells[index].finish_call(calls[index]));
                let winner = usize::from(replies[0]["is_error"] == true);
                assert_eq!(replies[winner]["is_error"], false, "{}", *replies[winner]);
                assert_has(replies[1 - winner].text(), "modified since it was read");
                let text = world.read("file");
                assert_has(&text, &format!("new{winner}"));
                assert_has(&text, &format!("old{}", 1 - winner));
            }
        }
        assert_eq!(world.sh("ls -A"), "file\n");
    }

    fn of_two_creations_of_one_file_one_fails(world: &World, host: Host) {
        let cells = [0, 1].map(|_| host.cell(world, json!({})));
        for name in (0..ROUNDS).map(|round| round.to_string()) {
            let create = |index: usize| json!({"file_path": name, "content": index.to_string()});
            let calls = [0, 1].map(|index| cells[index].start_call("Write", create(index)));
            let won =
                [0, 1].map(|index| cells[index].finish_call(calls[index])["is_error"] == false);
            assert_eq!(won, ["0", "1"].map(|index| world.read(&name) == index));
        }
    }

    fn a_save_in_place_during_an_edit_is_never_lost(world: &World, host: Host) {
        let texts = save_during_edits(world, &host.cell(world, json!({})), |path| {
            File::options().append(true).open(path).unwrap().write_all(b"saved\n").unwrap();
        });
        assert!(texts.iter().all(|text| text == "new\nsaved\n"), "{texts:?}");
    }

    fn a_save_by_rename_during_an_edit_is_never_lost(world: &World, host: Host) {
        let texts = save_during_edits(world, &host.cell(world, json!({})), |path| {
            fs::rename(world.write("saved", "old\nsaved\n"), path).unwrap();
        });
        // The save came after the Edit, and replaced the file as a whole.
        assert!(texts.iter().all(|text| text == "old\nsaved\n"), "{texts:?}");
    }

    fn a_file_that_is_open_for_writing_is_not_replaced(world: &World, host: Host) {
        let (cell, path) = (host.cell(world, json!({})), world.write("file", "old\n"));
        cell.read("file").ok();
        let mut held = File::options().append(true).open(&path).unwrap();
        cell.edit("file", "old", "new").fails("open for writing");
        held.write_all(b"late\n").unwrap();
        drop(held);

        // Neither a reader nor its lock is a reason to refuse.
        let reader = File::open(&path).unwrap();
        reader.lock().unwrap();
        cell.read("file").ok();
        cell.edit("file", "old", "new").ok();
        assert_eq!(world.sh("ls -A; cat file"), "file\nnew\nlate\n");
    }

    fn approvals_that_are_saved_at_once_are_all_kept(world: &World, host: Host) {
        let options = json!({"mode": "default", "approvals": true});
        let cells = [0, 1, 2].map(|_| host.cell(world, options.clone()));
        for round in 0..ROUNDS {
            let write = |index| json!({"file_path": format!("{round}-{index}"), "content": ""});
            let calls = [0, 1, 2].map(|index| cells[index].start_call("Write", write(index)));
            for (cell, question) in cells.iter().zip(cells.each_ref().map(Cell::question)) {
                cell.answer(&question, json!({"decision": "allow", "remember": "local"}));
            }
            for (cell, call) in cells.iter().zip(calls) {
                cell.finish_call(call).ok();
            }
        }
        assert_eq!(world.read(".claude/settings.local.json").matches("Edit(").count(), 3 * ROUNDS);
        assert_eq!(world.sh("ls -A .claude"), "settings.local.json\n");
    }
);
