//! The format of a line of the audit log.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_policy::{Mode, Verdict};

use crate::call::result::{Action, Change, Denial};

/// The `version` of the lines that this writes.
pub const AUDIT_VERSION: u32 = 1;

/// One line of the log. Fields may be added without a new version.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AuditEntry {
    /// [`AUDIT_VERSION`].
    pub version: u32,
    /// When the call began, in RFC 3339.
    pub time: String,
    /// Names the cell.
    pub session_id: String,
    /// Its working directory.
    pub workdir: String,
    /// Its mode when the call began.
    pub mode: Mode,
    /// The id of the call.
    pub tool_use_id: String,
    /// The tool; or `job/input`; or `job/exited`, for the end of a background job.
    pub name: String,
    /// The input, as it came.
    pub input: Value,
    /// The input that was judged, if a hook or a translation made it another.
    pub judged_input: Option<Value>,
    /// What the policy said, unless the input was too wrong to ask it.
    pub decision: Option<Verdict>,
    /// The rule that decided.
    pub rule: Option<String>,
    /// Where that rule comes from.
    pub source: Option<String>,
    /// Each question that the call raised.
    pub approvals: Vec<AuditApproval>,
    /// What was refused.
    pub denials: Vec<Denial>,
    /// The files that were changed.
    pub changes: Vec<Change>,
    /// Whether there were more changes.
    pub changes_truncated: bool,
    /// How it ended.
    pub status: AuditStatus,
    /// A command's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// The limit that it ran into.
    pub limit: Option<String>,
    /// The job that it started, or is about.
    pub job_id: Option<String>,
    /// From the call to its result.
    pub duration_ms: f64,
    /// The CPU time of a command, and of the processes that it waited for.
    pub cpu_ms: Option<f64>,
    /// The most memory that one of those held.
    pub peak_memory_bytes: Option<u64>,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditStatus {
    /// It ran and succeeded.
    Ok,
    /// It did not run.
    Refused,
    /// The client cancelled it.
    Cancelled,
    /// It failed.
    #[default]
    #[serde(other)]
    Error,
}

/// A question to the user, and its outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditApproval {
    /// What was asked about.
    pub action: Action,
    /// On what.
    pub target: String,
    /// The rule that asked.
    pub rule: String,
    /// Whether the answer was yes.
    pub allowed: bool,
}
