//! The tools' inputs, with Claude Code's names. Field comments are what a model reads.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct BashInput {
    /// The command to run.
    pub command: String,
    /// Milliseconds until the command is ended. Default 120000, at most 600000.
    pub timeout: Option<f64>,
    /// A few words on what the command does.
    #[expect(dead_code, reason = "it is for the people who watch the agent")]
    pub description: Option<String>,
    /// Return at once with a job id, and let the command run on.
    pub run_in_background: Option<bool>,
    /// Run it in the background on a terminal, for a REPL or a debugger.
    pub pty: Option<bool>,
    /// The terminal's height. Default 24.
    pub rows: Option<NonZeroU16>,
    /// The terminal's width. Default 80.
    pub cols: Option<NonZeroU16>,
}

impl BashInput {
    pub fn starts_job(&self) -> bool {
        self.run_in_background == Some(true) || self.pty == Some(true)
    }

    pub fn terminal(&self) -> Option<(u16, u16)> {
        (self.pty == Some(true))
            .then(|| (self.rows.map_or(24, NonZeroU16::get), self.cols.map_or(80, NonZeroU16::get)))
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ReadInput {
    /// The file to read.
    pub file_path: String,
    /// The number of the first line to show, from 1.
    pub offset: Option<u64>,
    /// How many lines to show. Default 2000.
    pub limit: Option<u64>,
    /// Show up to 4 MB at once, where one page of 100 KB will not do.
    pub allow_large: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WriteInput {
    /// The file to create or replace.
    pub file_path: String,
    /// Its whole content.
    pub content: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Replacement {
    /// The exact text to replace, without the line numbers that Read shows.
    pub old_string: String,
    /// The text to put in its place.
    pub new_string: String,
    /// Replace every occurrence. Otherwise there must be exactly one.
    pub replace_all: Option<bool>,
    /// For the API's editor: put `new_string` after this line instead.
    #[schemars(skip)]
    pub insert_line: Option<usize>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(super) struct EditInput {
    /// The file to change.
    pub file_path: String,
    /// The exact text to replace, without the line numbers that Read shows.
    pub old_string: String,
    /// The text to put in its place.
    pub new_string: String,
    /// Replace every occurrence. Otherwise there must be exactly one.
    pub replace_all: Option<bool>,
    #[schemars(skip)]
    pub insert_line: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct MultiEditInput {
    /// The file to change.
    pub file_path: String,
    /// The replacements, each applied to the result of the one before.
    pub edits: Vec<Replacement>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GlobInput {
    /// A pattern such as `**/*.rs`. Without a slash it matches names at any depth.
    pub pattern: String,
    /// The folder to search. Default: the current one.
    pub path: Option<String>,
    /// For the API's editor: list two levels, folders too.
    #[schemars(skip)]
    #[serde(default)]
    pub as_tree: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CellType {
    Code,
    Markdown,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EditMode {
    #[default]
    Replace,
    Insert,
    Delete,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct NotebookInput {
    /// The notebook to change.
    pub notebook_path: String,
    /// The cell's new source; empty to delete.
    pub new_source: String,
    /// The cell's id, or cell-0 for the first. A new cell goes after it, or without it at the top.
    pub cell_id: Option<String>,
    /// Needed to insert. Default: as it is.
    pub cell_type: Option<CellType>,
    /// Default: replace.
    pub edit_mode: Option<EditMode>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct TaskOutputInput {
    /// The job's id.
    pub task_id: String,
    /// Wait for the job to end. Default true.
    pub block: Option<bool>,
    /// Milliseconds to wait at most. Default 30000.
    pub timeout: Option<f64>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct TaskStopInput {
    /// The job's id.
    pub task_id: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GrepMode {
    #[default]
    FilesWithMatches,
    Content,
    Count,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GrepInput {
    /// A regular expression, in ripgrep's syntax.
    pub pattern: String,
    /// The file or folder to search. Default: the current folder.
    pub path: Option<String>,
    /// Search only files that match, such as `*.{ts,tsx}`.
    pub glob: Option<String>,
    /// Search only files of this ripgrep type, such as `rust` or `py`.
    #[serde(rename = "type")]
    pub file_type: Option<String>,
    /// What to show. Default: files_with_matches.
    pub output_mode: Option<GrepMode>,
    /// Lines to show after each match, in content mode.
    #[serde(rename = "-A")]
    pub after: Option<usize>,
    /// Lines to show before each match, in content mode.
    #[serde(rename = "-B")]
    pub before: Option<usize>,
    /// Lines to show around each match, in content mode.
    #[serde(rename = "-C")]
    pub around: Option<usize>,
    /// The same as -C.
    pub context: Option<usize>,
    /// Show line numbers, in content mode. Default true.
    #[serde(rename = "-n")]
    pub line_numbers: Option<bool>,
    /// Ignore case.
    #[serde(rename = "-i")]
    pub ignore_case: Option<bool>,
    /// Show only the part of a line that matches, in content mode.
    #[serde(rename = "-o")]
    pub only_matching: Option<bool>,
    /// The most lines or files to show. Default 250; 0 for as many as fit.
    pub head_limit: Option<usize>,
    /// Lines or files to skip first.
    pub offset: Option<usize>,
    /// Let a match span lines, and `.` match a newline.
    pub multiline: Option<bool>,
}
