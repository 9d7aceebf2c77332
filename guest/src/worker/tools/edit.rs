//! The Edit and MultiEdit tools.

use std::io;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolcell_policy::path_to_text;

use super::FileTool;
use crate::result::ToolResult;
use crate::tool::{Tool, ToolEffect};
use crate::worker::change::{load, open_original, store};
use crate::worker::encoding::{Codec, looks_binary};
use crate::worker::replace::Replacement;
use crate::worker::{Failure, Reply, Request, replace};

const MAX_DIFF_BYTES: usize = 20_000;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct EditInput {
    /// The file to change.
    file_path: String,
    /// The exact text to replace, without the line numbers that Read shows.
    old_string: String,
    /// The text to put in its place.
    new_string: String,
    /// Replace every occurrence. Otherwise there must be exactly one.
    replace_all: Option<bool>,
    #[schemars(skip)]
    insert_line: Option<usize>,
}

impl Tool for EditInput {
    const NAME: &str = "Edit";
    const DESCRIPTION: &str = "Replaces exact text in a file that you have read, and returns a diff. old_string must occur \
        exactly once unless replace_all is set.";
    const EFFECT: ToolEffect = ToolEffect::CHANGES;
}

impl FileTool for EditInput {
    fn path(&self) -> &str {
        &self.file_path
    }

    fn new_texts(&self) -> Vec<&str> {
        vec![&self.new_string]
    }

    fn run(self, path: &Path, request: Request) -> Reply {
        let Self { old_string, new_string, replace_all, insert_line, .. } = self;
        edit(path, &[Replacement { old_string, new_string, replace_all, insert_line }], &request)
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct MultiEditInput {
    /// The file to change.
    file_path: String,
    /// The replacements, each applied to the result of the one before.
    edits: Vec<Replacement>,
}

impl Tool for MultiEditInput {
    const NAME: &str = "MultiEdit";
    const DESCRIPTION: &str = "Makes several replacements in one file that you have read. Either all of them happen or none.";
    const EFFECT: ToolEffect = ToolEffect::CHANGES;
}

impl FileTool for MultiEditInput {
    fn path(&self) -> &str {
        &self.file_path
    }

    fn new_texts(&self) -> Vec<&str> {
        self.edits.iter().map(|edit| edit.new_string.as_str()).collect()
    }

    fn run(self, path: &Path, request: Request) -> Reply {
        edit(path, &self.edits, &request)
    }
}

fn edit(path: &Path, edits: &[Replacement], request: &Request) -> Reply {
    let failed = |error| Failure::from_io(&error, "edit", path);
    let first =
        edits.first().ok_or_else(|| Failure::Other("edits is empty. Give at least one.".into()))?;
    let (original, before) = match open_original(path).map_err(failed)? {
        Some(file) => load(path, file, request).map(|(original, bytes)| (Some(original), bytes))?,
        // An empty old_string creates the file, as it does in Claude Code.
        None if first.old_string.is_empty() && first.insert_line.is_none() => (None, Vec::new()),
        None => return Err(failed(io::ErrorKind::NotFound.into())),
    };
    if looks_binary(&before) {
        let why =
            format!("{} is a binary file. Change it with a program in Bash.", path_to_text(path));
        return Err(Failure::Other(why));
    }

    let codec = Codec::detect(&before);
    let (after, replacements) = replace::apply_all(codec, &before, edits, &request.editor.words())?;
    let diff = diff(path, &codec.text(&before), &codec.text(&after));
    let mut result = ToolResult::success(
        format!("Edited {}.\n{diff}", path_to_text(path)),
        json!({ "diff": diff, "replacements": replacements }),
    );
    codec.note_on_guess().inspect(|note| result.add_note(note));
    store(path, request, &after, original.as_ref(), result)
}

fn diff(path: &Path, before: &str, after: &str) -> String {
    let name = path_to_text(path);
    let diff =
        similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(before, after);
    let mut text = diff.unified_diff().header(&name, &name).to_string();
    if text.len() > MAX_DIFF_BYTES {
        text.truncate(text.floor_char_boundary(MAX_DIFF_BYTES));
        text.push_str("\n[... the rest of the diff is not shown]\n");
    }
    text
}
