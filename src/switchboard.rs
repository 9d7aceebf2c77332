//! Passes each question of a cell to whoever serves the call that it is about.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{broadcast, mpsc, oneshot};
use toolcell_executor::{Approval, Client, JobStatus, PendingApproval, PermissionRequest};

use crate::lock;
use crate::output::printable;

/// Beyond this many that nobody has taken, the oldest are dropped.
const QUEUED_JOB_ENDS: usize = 64;

pub struct Question {
    pub request: PermissionRequest,
    pub answer: oneshot::Sender<Approval>,
}

impl Question {
    /// For a person, on two lines.
    pub fn text(&self) -> String {
        let PermissionRequest { name, input, reason, rule, source, .. } = &self.request;
        let subject = ["command", "file_path", "notebook_path"]
            .iter()
            .find_map(|key| input[key].as_str())
            .map_or_else(|| input.to_string(), String::from);
        [format!("{reason} ({rule}, {source})."), format!("{name}: {subject}")]
            .map(|line| printable(&line))
            .join("\n")
    }
}

#[derive(Clone)]
pub struct Switchboard {
    lines: Arc<Mutex<HashMap<String, mpsc::UnboundedSender<Question>>>>,
    pub job_ends: broadcast::Sender<JobStatus>,
}

impl Switchboard {
    pub fn new() -> Self {
        Self { lines: Arc::default(), job_ends: broadcast::Sender::new(QUEUED_JOB_ENDS) }
    }

    /// The questions of one call, for as long as the receiver lives.
    pub fn connect(&self, tool_use_id: &str) -> mpsc::UnboundedReceiver<Question> {
        let (sender, questions) = mpsc::unbounded_channel();
        let mut lines = lock(&self.lines);
        lines.retain(|_, line| !line.is_closed());
        lines.insert(tool_use_id.into(), sender);
        questions
    }
}

impl Client for Switchboard {
    fn job_exited(&self, job: &JobStatus) {
        // Nobody need listen.
        let _ = self.job_ends.send(job.clone());
    }

    /// A job whose call has returned has nobody to ask.
    fn request_permission(&self, request: PermissionRequest) -> PendingApproval {
        let (answer, answered) = oneshot::channel();
        if let Some(line) = lock(&self.lines).get(&request.tool_use_id) {
            let _ = line.send(Question { request, answer });
        }
        Box::pin(async { answered.await.ok() })
    }
}
