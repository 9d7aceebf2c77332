//! Brings each of the cell's questions to the MCP request that it belongs to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, oneshot};
use toolcell_executor::{Approval, Client, PendingApproval, PermissionRequest};

use crate::lock;

pub struct Question {
    pub request: PermissionRequest,
    pub answer: oneshot::Sender<Approval>,
}

#[derive(Clone, Default)]
pub struct Switchboard(Arc<Mutex<HashMap<String, mpsc::UnboundedSender<Question>>>>);

impl Switchboard {
    /// The questions of one call, for as long as the receiver lives.
    pub fn connect(&self, tool_use_id: &str) -> mpsc::UnboundedReceiver<Question> {
        let (sender, questions) = mpsc::unbounded_channel();
        let mut lines = lock(&self.0);
        lines.retain(|_, line| !line.is_closed());
        lines.insert(tool_use_id.into(), sender);
        questions
    }
}

impl Client for Switchboard {
    /// A job whose call has returned has nobody to ask.
    fn request_permission(&self, request: PermissionRequest) -> PendingApproval {
        let (answer, answered) = oneshot::channel();
        if let Some(line) = lock(&self.0).get(&request.tool_use_id) {
            let _ = line.send(Question { request, answer });
        }
        Box::pin(async { answered.await.ok() })
    }
}
