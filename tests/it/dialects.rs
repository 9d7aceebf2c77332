//! NotebookEdit, the task tools, older names, and the Anthropic API's own tools.

use crate::support::*;

const EDITOR: &str = "str_replace_based_edit_tool";
const NOTEBOOK: &str = r#"{
 "cells": [
  {
   "cell_type": "code",
   "execution_count": 1,
   "id": "one",
   "metadata": {"big": 123456789012345678901234567890},
   "outputs": [{"output_type": "stream", "name": "stdout", "text": "old"}],
   "source": "print(1e-07)"
  },
  {"cell_type": "code", "execution_count": 2, "id": "two", "metadata": {"tag": 1}, "outputs": [{}], "source": []}
 ],
 "metadata": {},
 "nbformat": 4,
 "nbformat_minor": 5
}
"#;

as_both!(
    fn a_notebook_changes_in_one_cell_only(world: &World) {
        world.write("a.ipynb", NOTEBOOK);
        let cell = world.cell();
        let edit = |mut input: Value| {
            input["notebook_path"] = json!("a.ipynb");
            cell.call("NotebookEdit", input)
        };
        let cells =
            || serde_json::from_str::<Value>(&world.read("a.ipynb")).unwrap()["cells"].take();
        edit(json!({"cell_id": "two", "new_source": "x"})).fails("has not been read");
        cell.read("a.ipynb").ok();
        edit(json!({"cell_id": "two", "new_source": "a\nb"})).ok();
        assert_eq!(
            cells()[1],
            json!({"cell_type": "code", "execution_count": null, "id": "two", "metadata": {"tag": 1}, "outputs": [], "source": ["a\n", "b"]})
        );
        assert!(
            world
                .read("a.ipynb")
                .starts_with(&NOTEBOOK[..NOTEBOOK.find("  {\"cell_type").unwrap()])
        );
        edit(json!({"edit_mode": "insert", "cell_type": "markdown", "new_source": "top"})).ok();
        edit(json!({"edit_mode": "insert", "cell_id": "one", "cell_type": "code", "new_source": "after"})).ok();
        assert_eq!(
            (&cells()[0]["source"], cells()[0].get("outputs"), &cells()[2]["source"]),
            (&json!(["top"]), None, &json!(["after"]))
        );
        let before = world.read("a.ipynb");
        edit(json!({"cell_id": "nine", "new_source": ""})).fails("no cell \"nine\"");
        edit(json!({"edit_mode": "insert", "new_source": ""})).fails("cell_type");
        assert_eq!(world.read("a.ipynb"), before);
        for (id, left) in [("two", 3), ("cell-0", 2), ("cell-1", 1), ("one", 0)] {
            edit(json!({"edit_mode": "delete", "cell_id": id, "new_source": ""})).ok();
            assert_eq!(cells().as_array().unwrap().len(), left);
        }
        edit(json!({"edit_mode": "insert", "cell_type": "code", "new_source": "only"})).ok();
        assert_eq!(cells()[0]["source"], json!(["only"]));
    }

    fn a_model_follows_and_stops_its_jobs_by_either_name(world: &World) {
        let cell = world.cell();
        let job = cell.job("echo first; read -r; echo second; exit 3");
        eventually("it spoke", || {
            cell.call("BashOutput", json!({"bash_id": job})).text().contains("first")
        });
        assert_has(
            cell.call("TaskOutput", json!({"task_id": job, "timeout": 20})).text(),
            "(no new output)\n[toolcell] job-1 is still running",
        );
        let waiting = cell.start_call("TaskOutput", json!({"task_id": job}));
        cell.request("job/input", json!({"job_id": job, "text": "\n"}));
        assert_eq!(
            cell.finish_call(waiting).text(),
            "second\n[toolcell] job-1 has ended with exit code 3."
        );
        for (name, key) in [
            ("TaskStop", "task_id"),
            ("TaskStop", "shell_id"),
            ("KillShell", "shell_id"),
            ("KillBash", "shell_id"),
        ] {
            assert_eq!(
                cell.call(name, json!({key: cell.job("sleep 100")})).ok()["data"]["running"],
                false
            );
        }
        cell.call("TaskStop", json!({"task_id": "nine"})).fails("job-1, job-2");
    }

    fn the_apis_editor_and_shell_work(world: &World) {
        world.write("dir/a.txt", "one\r\ntwo\r\nthree");
        world.write("dir/deep/er/file", "");
        let cell = world.cell();
        let editor = |input| cell.call(EDITOR, input);
        editor(json!({"command": "str_replace", "path": "dir/a.txt", "old_str": "two", "new_str": "2"})).ok();
        for (line, text) in [(0, "top"), (2, "a\nb\n"), (6, "end")] {
            editor(json!({"command": "insert", "path": "dir/a.txt", "insert_line": line, "insert_text": text})).ok();
        }
        assert_eq!(world.read("dir/a.txt"), "top\r\none\r\na\r\nb\r\n2\r\nthree\r\nend");
        assert_eq!(
            editor(json!({"command": "view", "path": "dir/a.txt", "view_range": [2, 3]})).text(),
            "     2\tone\n     3\ta\n"
        );
        assert_eq!(
            editor(json!({"command": "view", "path": "dir"}))
                .text()
                .replace(world.work.to_str().unwrap(), ""),
            "/dir/a.txt\n/dir/deep/\n/dir/deep/er/"
        );
        editor(json!({"command": "create", "path": "new", "file_text": "text"})).ok();
        editor(json!({"command": "insert", "path": "new", "insert_line": 9, "insert_text": "x"}))
            .fails("from 0 to 1");
        editor(json!({"command": "view", "path": "new", "view_range": [0, 1]})).fails("view_range");
        editor(json!({"command": "undo_edit", "path": "new"})).fails("unknown variant");
        world.write("new", "changed by the user");
        editor(json!({"command": "create", "path": "new", "file_text": "lost"}))
            .fails("modified since");

        cell.call("bash", json!({"command": "cd dir; export A=1"})).ok();
        assert_eq!(cell.call("bash", json!({"command": "echo $A ${PWD##*/}"})).stdout(), "1 dir\n");
        cell.call("bash", json!({"restart": true, "command": "true"})).fails("not both");
        cell.call("bash", json!({"restart": true})).ok();
        assert_eq!(cell.sh("echo $A ${PWD##*/}"), "work\n");
        world.write("twice", "a\na\n");
        let ambiguous = json!({"command": "str_replace", "path": "twice", "old_str": "a"});
        cell.call("str_replace_based_edit_tool", ambiguous)
            .fails("old_str occurs 2 times (lines 1, 2). Add surrounding text to make it unique.");
    }

    #[needs(Namespaces)]
    fn every_shape_meets_the_same_rules(world: &World) {
        for file in [".env", "locked.ipynb"] {
            world.write(file, NOTEBOOK);
        }
        let cell = world.cell_with(json!({"settings": {"permissions": {"deny": ["Read(.env)", "Edit(locked.*)", "Bash(uname *)", "KillShell", "TaskOutput"]}}}));
        for (name, input, rule) in [
            ("bash", json!({"command": "uname -a"}), "Bash(uname *)"),
            (EDITOR, json!({"command": "view", "path": ".env"}), "Read(.env)"),
            (
                EDITOR,
                json!({"command": "create", "path": "locked.txt", "file_text": ""}),
                "Edit(locked.*)",
            ),
            (
                EDITOR,
                json!({"command": "insert", "path": "locked.ipynb", "insert_line": 0, "insert_text": ""}),
                "Edit(locked.*)",
            ),
            (
                "NotebookEdit",
                json!({"notebook_path": "locked.ipynb", "cell_id": "one", "new_source": ""}),
                "Edit(locked.*)",
            ),
            ("TaskStop", json!({"task_id": "job-1"}), "KillShell"),
            ("BashOutput", json!({"bash_id": "job-1"}), "TaskOutput"),
        ] {
            assert_eq!(
                cell.request("policy/check", json!({"name": name, "input": input}))["rule"],
                rule
            );
            assert_eq!(cell.call(name, input)["denials"][0]["rule"], rule);
        }
        cell.call(
            "NotebookEdit",
            json!({"notebook_path": ".env", "cell_id": "one", "new_source": ""}),
        )
        .fails("Cannot edit");
        assert_eq!([".env", "locked.ipynb"].map(|file| world.read(file)), [NOTEBOOK; 2]);
    }
);
