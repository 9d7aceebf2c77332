//! What PostToolUse hooks are told of a file beyond what the model is.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolcell_policy::{Access, access_of};

use super::{MAX_EDIT_BYTES, Reply};
use crate::fs::open_regular;
use crate::result::ToolResult;

/// The key of a result's `data` under which the details leave the worker.
const KEY: &str = "for_hooks";
const MAX_TEXT_BYTES: u64 = 1 << 20;

/// The facts about a file that Claude Code's hooks expect in `tool_response`.
#[derive(Default, Serialize, Deserialize)]
pub struct FileDetails {
    /// The text before a change, unless the file is new, large or not UTF-8.
    pub before: Option<String>,
    /// The same after it, for a notebook.
    pub after: Option<String>,
    /// The change, as Claude Code's `structuredPatch`.
    pub hunks: Vec<Value>,
    /// Whether the file existed before.
    pub was_there: bool,
    /// For a Read, as far as the file was counted.
    pub lines: u64,
    /// For a Read.
    pub ends_in_newline: bool,
    /// For a Read: the file's size.
    pub bytes: u64,
}

impl FileDetails {
    /// Removes them from `result`, where no client should see them.
    pub fn take_from(result: &mut ToolResult) -> Self {
        let details = result.data.as_object_mut().and_then(|data| data.shift_remove(KEY));
        details.and_then(|details| serde_json::from_value(details).ok()).unwrap_or_default()
    }

    fn count_lines(&mut self, path: &Path) -> io::Result<()> {
        let file = open_regular(path)?;
        self.bytes = file.metadata()?.len();
        let mut reader = BufReader::new(file.take(MAX_EDIT_BYTES));
        while let chunk @ [.., last] = reader.fill_buf()? {
            self.lines += chunk.iter().filter(|&&byte| byte == b'\n').count() as u64;
            self.ends_in_newline = *last == b'\n';
            let length = chunk.len();
            reader.consume(length);
        }
        self.lines += u64::from(self.bytes > 0 && !self.ends_in_newline);
        Ok(())
    }
}

/// Runs `work`, which does what `tool` asks for, and adds the details to its result.
pub(super) fn with_details(path: &Path, tool: &str, work: impl FnOnce() -> Reply) -> Reply {
    let writes = access_of(tool) == Some(Access::Write);
    let mut details = FileDetails { was_there: path.exists(), ..FileDetails::default() };
    details.before = writes.then(|| text_of(path)).flatten();
    let mut outcome = work()?;
    if writes {
        let after = text_of(path);
        let before = details.before.as_deref().or((!details.was_there).then_some(""));
        details.hunks = before.zip(after.as_deref()).map(hunks).unwrap_or_default();
        details.after = after.filter(|_| tool == "NotebookEdit");
    } else if tool == "Read" {
        // The file has been read, so a failure here only leaves the count short.
        let _ = details.count_lines(path);
    }
    outcome.result.data[KEY] = json!(details);
    Ok(outcome)
}

fn text_of(path: &Path) -> Option<String> {
    let text = io::read_to_string(open_regular(path).ok()?.take(MAX_TEXT_BYTES + 1)).ok()?;
    (text.len() as u64 <= MAX_TEXT_BYTES).then_some(text)
}

fn hunks((before, after): (&str, &str)) -> Vec<Value> {
    let diff =
        similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(before, after);
    let hunk = |ops: &Vec<similar::DiffOp>| {
        let (first, last) = ops.first().zip(ops.last())?;
        let changes = ops.iter().flat_map(|op| diff.iter_changes(op));
        let lines = changes.map(|it| format!("{}{}", it.tag(), it.value().trim_end_matches('\n')));
        Some(json!({
            "oldStart": first.old_range().start + 1,
            "oldLines": last.old_range().end - first.old_range().start,
            "newStart": first.new_range().start + 1,
            "newLines": last.new_range().end - first.new_range().start,
            "lines": lines.collect::<Vec<_>>(),
        }))
    };
    diff.grouped_ops(3).iter().filter_map(hunk).collect()
}
