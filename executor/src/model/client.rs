//! The `Client` trait, through which a cell asks the user and reports the end of a job.

use std::pin::Pin;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Action, JobStatus};

/// An answer to come. `None` counts as a refusal. It is dropped if the question is withdrawn.
pub type PendingApproval = Pin<Box<dyn Future<Output = Option<Approval>> + Send>>;

/// The party that opened a cell.
pub trait Client: Send + Sync + 'static {
    /// A background job has ended. This must not block.
    fn job_exited(&self, _job: &JobStatus) {}

    /// Asks the user. Called only if the cell was opened with `approvals`.
    fn request_permission(&self, _request: PermissionRequest) -> PendingApproval {
        Box::pin(async { None })
    }
}

/// A client that wants to hear nothing.
pub struct NoClient;

impl Client for NoClient {}

/// A question for the user.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct PermissionRequest {
    /// The tool.
    pub name: String,
    /// The id of the call.
    pub tool_use_id: String,
    /// Its input.
    pub input: Value,
    /// `call` before the call runs; `write`, `exec` or `connect` for a process that waits in the middle of it.
    pub action: Action,
    /// The tool, or the path, command or host that the process waits with.
    pub target: String,
    /// Why it needs approval.
    pub reason: String,
    /// The rule that asks.
    pub rule: String,
    /// Where that rule comes from.
    pub source: String,
    /// The rule that [`Remember::Local`] would save, if a rule can spare this question.
    pub suggested_rule: Option<String>,
}

/// The user's answer.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(tag = "decision", rename_all = "snake_case")]
pub enum Approval {
    /// Yes.
    Allow {
        /// For how long; `None` for this once.
        remember: Option<Remember>,
    },
    /// No.
    Deny {
        /// What to tell the model.
        message: Option<String>,
    },
}

/// How long an approval lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Remember {
    /// For this command or file, until the cell closes.
    Cell,
    /// The same, and saved to `settings.local.json`.
    Local,
}
