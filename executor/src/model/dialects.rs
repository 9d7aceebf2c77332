//! Other names and shapes of the tools. Each is turned into Claude Code's before anything is decided,
//! so that one set of rules and hooks covers them all.

use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_guest::{Editor, parse_input};

/// The Anthropic API's own tools.
const API_BASH: &str = "bash";
const API_EDITORS: [&str; 2] = ["str_replace_based_edit_tool", "str_replace_editor"];

pub(crate) enum Translation {
    /// A tool's name, and its input.
    Tool(&'static str, Value),
    RestartShell,
}

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
enum EditorInput {
    View {
        path: String,
        view_range: Option<(i64, i64)>,
    },
    Create {
        path: String,
        file_text: String,
    },
    StrReplace {
        path: String,
        old_str: String,
        new_str: Option<String>,
    },
    Insert {
        path: String,
        insert_line: u64,
        #[serde(alias = "new_str")]
        insert_text: String,
    },
}

/// `None` for a call that needs no translation. The error is for the model.
pub(crate) fn translate(
    name: &str,
    input: &Value,
    is_folder: impl Fn(&str) -> bool,
) -> Option<Result<Translation, String>> {
    let with_task_id = |tool, older: &str| {
        let mut input = input.clone();
        if let Some((id, fields)) = input.get(older).cloned().zip(input.as_object_mut()) {
            fields.entry("task_id").or_insert(id);
        }
        if let Some(fields) = input.as_object_mut().filter(|_| name == "BashOutput") {
            fields.entry("block").or_insert(false.into());
        }
        Ok(Translation::Tool(tool, input))
    };
    Some(match name {
        API_BASH if input["restart"] == true => match input["command"].as_str() {
            None | Some("") => Ok(Translation::RestartShell),
            Some(_) => Err("Give restart or command, not both. Nothing was done.".into()),
        },
        API_BASH => Ok(Translation::Tool("Bash", input.clone())),
        "BashOutput" if input["filter"].is_string() => {
            Err("filter is not supported. Call again without it; no output was lost.".into())
        }
        "BashOutput" => with_task_id("TaskOutput", "bash_id"),
        "KillShell" | "KillBash" => with_task_id("TaskStop", "shell_id"),
        "TaskStop" if input.get("shell_id").is_some() => with_task_id("TaskStop", "shell_id"),
        _ if API_EDITORS.contains(&name) => {
            parse_input(name, input).and_then(|input| editor(input, is_folder))
        }
        _ => return None,
    })
}

/// The call that rules are matched against, given what [`translate`] made of it.
pub(crate) fn translated_or<'a>(
    translated: &'a Option<Result<Translation, String>>,
    name: &'a str,
    input: &'a Value,
) -> (&'a str, &'a Value) {
    match translated {
        Some(Ok(Translation::Tool(name, input))) => (name, input),
        _ => (name, input),
    }
}

fn editor(input: EditorInput, is_folder: impl Fn(&str) -> bool) -> Result<Translation, String> {
    let (tool, input) = match input {
        EditorInput::View { path, .. } if is_folder(&path) => {
            ("Glob", json!({ "path": path, "pattern": "*", "as_tree": true }))
        }
        EditorInput::View { path, view_range } => ("Read", read_input(path, view_range)?),
        EditorInput::Create { path, file_text } => {
            ("Write", json!({ "file_path": path, "content": file_text }))
        }
        EditorInput::StrReplace { path, old_str, new_str } => {
            let new = new_str.unwrap_or_default();
            ("Edit", json!({ "file_path": path, "old_string": old_str, "new_string": new }))
        }
        EditorInput::Insert { path, insert_line, insert_text } => {
            let mut edit =
                json!({ "file_path": path, "old_string": "", "new_string": insert_text });
            edit["insert_line"] = insert_line.into();
            ("Edit", edit)
        }
    };
    Ok(Translation::Tool(tool, input))
}

fn read_input(path: String, range: Option<(i64, i64)>) -> Result<Value, &'static str> {
    match range {
        None => Ok(json!({ "file_path": path })),
        Some((first @ 1.., -1)) => Ok(json!({ "file_path": path, "offset": first })),
        Some((first @ 1.., last)) if last >= first => {
            Ok(json!({ "file_path": path, "offset": first, "limit": last - first + 1 }))
        }
        Some(_) => Err(
            "view_range is [first, last]: lines count from 1, and last is -1 or at least first.",
        ),
    }
}

pub(crate) fn editor_of(tool: &str) -> Editor {
    if API_EDITORS.contains(&tool) { Editor::Api } else { Editor::ClaudeCode }
}
