//! One tool call, as a model made it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;
use toolcell_guest::{Editor, random_id};
use toolcell_policy::Decision;

use super::{AuditDraft, RawMethod};

/// A tool call, and the means to follow and cancel it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call {
    /// The tool's name.
    pub name: String,
    /// The tool's input.
    pub input: Value,
    /// The id that hooks see for this call.
    pub tool_use_id: String,
    /// Ends the call, which then answers with its output so far.
    pub cancel: CancellationToken,
    /// Receives a command's output as it comes. A slow receiver slows the command.
    pub output: Option<mpsc::Sender<OutputChunk>>,
    /// Nobody can be asked about this call, although the cell takes approvals.
    pub is_unattended: bool,
    /// A share of some budget, which a job that this call starts keeps until it is over.
    pub held_by_job: Option<Arc<OwnedSemaphorePermit>>,
    /// What an agent's own permission system has made of the call already.
    pub settled: Option<Settled>,
    pub(crate) raw: Option<RawMethod>,
    pub(crate) editor: Editor,
    pub(crate) audit: AuditDraft,
}

/// The outcome of an agent's own question about a call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Settled {
    /// The question that [`crate::Cell::check`] gave has been answered with yes. Any other is still asked.
    Approved(Box<Decision>),
    /// It is not to run, for this reason. It is only logged.
    Refused(String),
}

impl Call {
    /// A call that is neither streamed nor cancelled.
    pub fn new(name: impl Into<String>, input: Value) -> Self {
        Self {
            name: name.into(),
            input,
            tool_use_id: random_id(),
            cancel: CancellationToken::new(),
            output: None,
            is_unattended: false,
            held_by_job: None,
            settled: None,
            raw: None,
            editor: Editor::ClaudeCode,
            audit: AuditDraft::default(),
        }
    }
}

/// A piece of a running command's output.
#[derive(Debug, Serialize, JsonSchema)]
pub struct OutputChunk {
    /// `stdout` or `stderr`.
    pub stream: &'static str,
    /// Whole characters; bytes that are not UTF-8 appear as U+FFFD.
    pub text: String,
}
