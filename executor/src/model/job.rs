//! What a client is told of its jobs.

use schemars::JsonSchema;
use serde::Serialize;
use toolcell_policy::Mode;
use toolcell_sandbox::Status;

use super::{Change, Denial, LimitHit, LimitName};

/// A job at one moment.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its name in this cell.
    pub job_id: String,
    /// The start of its command.
    pub command: String,
    /// Whether its shell is still running.
    pub running: bool,
    /// The shell's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended the shell.
    pub signal: Option<i32>,
    /// The limit that it ran into.
    #[serde(rename = "limit")]
    pub limit_hit: Option<LimitHit>,
    /// The same, unless that is the disk's.
    #[serde(skip)]
    pub limit: Option<LimitName>,
    /// The file in the cell that holds the start of its output.
    pub output_file: Option<String>,
    /// Its step in the history, or null if it has changed nothing or the cell keeps no history.
    pub step: Option<u64>,
}

/// A stretch of a job's output, with both streams in the order they were written.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct JobOutput {
    /// The text.
    pub output: String,
    /// The offset to ask for next.
    pub offset: u64,
    /// Bytes after the requested offset that are no longer kept.
    pub dropped_bytes: u64,
    /// The job itself.
    #[serde(flatten)]
    pub status: JobStatus,
    /// What the job was refused.
    pub denials: Vec<Denial>,
    /// The files that it changed.
    pub changes: Vec<Change>,
    /// Whether there were more changes than are listed, or may have been, since the cell was killed.
    pub changes_truncated: bool,
}

/// What a change of mode did to running commands.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ModeChange {
    /// The mode now in force.
    pub mode: Mode,
    /// Jobs that are frozen until plan mode ends.
    pub paused_jobs: Vec<String>,
    /// Jobs that could not be frozen, and were ended.
    pub ended_jobs: Vec<String>,
    /// The names of other frozen processes, such as those started with `&`.
    pub paused_processes: Vec<String>,
    /// The names of other processes that were ended.
    pub ended_processes: Vec<String>,
}

pub(crate) fn code_and_signal(status: Status) -> (Option<i32>, Option<i32>) {
    match status {
        Status::Code(code) => (Some(code), None),
        Status::Signal(signal) => (None, Some(signal)),
    }
}
