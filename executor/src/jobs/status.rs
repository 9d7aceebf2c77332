//! What a client is told of a job.

use schemars::JsonSchema;
use serde::Serialize;

use crate::call::result::{Change, Denial};
use crate::cell::limits::LimitName;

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
    pub limit: Option<LimitName>,
    /// The file in the cell that holds the start of its output.
    pub output_file: Option<String>,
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
