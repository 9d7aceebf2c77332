//! The audit log, and the format of its lines.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolcell_guest::lock;
use toolcell_policy::{Mode, Verdict};
use toolcell_sandbox::Exit;

use super::{Action, Change, Denial, LimitHit, ToolResult, code_and_signal};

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
    /// The tool or the raw method; or `job/input`; or an event: `job/exited`, `connect` or `run/progress`.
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
    /// The programs that a `toolcell run` has started since its last line.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<String>,
    /// How many more there were.
    #[serde(skip_serializing_if = "is_zero")]
    pub unlisted_programs: u64,
    /// Its step in the history.
    pub step: Option<u64>,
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

fn is_zero(count: &u64) -> bool {
    *count == 0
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

/// A log file, which any number of cells can share.
#[derive(Debug)]
pub struct AuditLog {
    pub(crate) path: PathBuf,
    /// The file, and what has yet to be written to it.
    pub(crate) state: Mutex<(File, Vec<u8>)>,
}

impl AuditLog {
    /// Free of links.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// The entry of a call that is under way, which each layer adds to. Without a log it is empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct AuditDraft(pub Option<Arc<(Instant, Mutex<AuditEntry>)>>);

impl AuditDraft {
    pub fn note(&self, add: impl FnOnce(&mut AuditEntry)) {
        if let Some((_, entry)) = self.0.as_deref() {
            add(&mut lock(entry));
        }
    }

    pub fn note_exit(&self, exit: &Exit, limit: Option<LimitHit>) {
        self.note(|entry| {
            (entry.exit_code, entry.signal) = code_and_signal(exit.status);
            entry.status =
                if entry.exit_code == Some(0) { AuditStatus::Ok } else { AuditStatus::Error };
            entry.limit = json!(limit).as_str().map(String::from);
            entry.cpu_ms = exit.usage.map(|usage| usage.cpu.as_micros() as f64 / 1000.0);
            entry.peak_memory_bytes = exit.usage.map(|usage| usage.peak_memory_bytes);
        });
    }

    pub fn note_result(&self, result: &ToolResult, is_cancelled: bool) {
        self.note(|entry| {
            entry.denials = result.denials.clone();
            entry.changes = result.changes.clone();
            entry.changes_truncated = result.changes_truncated;
            entry.step = result.step;
            entry.job_id = result.data["job_id"].as_str().map(String::from);
            entry.status = match (entry.status, result.is_error) {
                (_, true) if is_cancelled => AuditStatus::Cancelled,
                (AuditStatus::Refused, _) => AuditStatus::Refused,
                (_, true) => AuditStatus::Error,
                (_, false) => AuditStatus::Ok,
            };
        });
    }
}
