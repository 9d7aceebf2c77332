//! What the server sends to the client of its own accord: events, and requests for permission.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use toolcell_executor::{Client, JobStatus, PendingApproval, PermissionRequest};

use super::message::{notification, request};
use super::shapes::OfCell;
use crate::lock;

/// The client at the other end of a connection.
pub struct Remote {
    outbox: mpsc::Sender<String>,
    asked: AtomicU64,
    open_questions: Mutex<HashMap<String, oneshot::Sender<Value>>>,
}

/// That client, as one of its cells sees it.
pub struct RemoteOfCell {
    pub remote: Arc<Remote>,
    pub cell_id: String,
}

/// Tells the client when a question needs no answer any more.
struct OpenQuestion {
    remote: Arc<Remote>,
    id: String,
}

impl Remote {
    pub fn new(outbox: mpsc::Sender<String>) -> Self {
        Self { outbox, asked: AtomicU64::new(0), open_questions: Mutex::default() }
    }

    /// Waits while the client is not reading. One that has left needs no news.
    pub fn notify(&self, method: &str, params: &Value) -> impl Future<Output = ()> + use<> {
        let outbox = self.outbox.clone();
        let line = notification(method, params);
        async move { drop(outbox.send(line).await) }
    }

    /// An answer that comes too late, or to no question, is dropped.
    pub fn take_answer(&self, id: &Value, result: Value) {
        if let Some(asker) = id.as_str().and_then(|id| lock(&self.open_questions).remove(id)) {
            let _ = asker.send(result);
        }
    }
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        if lock(&self.remote.open_questions).remove(&self.id).is_some() {
            let withdrawal = notification("$/cancelRequest", &json!({ "id": self.id }));
            let _ = self.remote.outbox.try_send(withdrawal);
        }
    }
}

impl RemoteOfCell {
    fn with_cell_id(&self, rest: impl serde::Serialize) -> Value {
        json!(OfCell { cell_id: self.cell_id.clone(), rest })
    }
}

impl Client for RemoteOfCell {
    fn job_exited(&self, job: &JobStatus) {
        tokio::spawn(self.remote.notify("job/exited", &self.with_cell_id(job)));
    }

    fn request_permission(&self, question: PermissionRequest) -> PendingApproval {
        let id = format!("permission-{}", self.remote.asked.fetch_add(1, Ordering::Relaxed) + 1);
        let line = request(&id, "permission/request", &self.with_cell_id(question));
        let (sender, answer) = oneshot::channel();
        lock(&self.remote.open_questions).insert(id.clone(), sender);
        let question = OpenQuestion { remote: Arc::clone(&self.remote), id };
        Box::pin(async move {
            question.remote.outbox.send(line).await.ok()?;
            serde_json::from_value(answer.await.ok()?).ok()
        })
    }
}
