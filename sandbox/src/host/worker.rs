//! Runs a function of this program inside a cell, without starting a process for each request.

use std::sync::Arc;

use super::control::{Asker, Control};
use super::link::was_never_read;
use crate::error::Error;
use crate::message::{CallId, Limit, Record, Request, Role};
use crate::spec::View;

/// A worker that has handled this much is not kept, since its allocator would hold on to it.
const RETIRE_AFTER_BYTES: usize = 1 << 20;

/// Sends requests to the function given to [`crate::become_cell_if_asked`].
/// Dropping it during a request kills the process that works on it.
pub struct Worker {
    control: Arc<Control>,
    view: View,
    busy: Option<CallId>,
    /// Set for requests that write, whose record is then kept.
    asker: Option<Asker>,
    record: Record,
}

impl Worker {
    pub(super) fn new(control: Arc<Control>, view: View, asker: Option<Asker>) -> Self {
        Self { control, view, busy: None, asker, record: Record::default() }
    }

    /// Runs one request. The reply comes from inside the cell, so treat it as untrusted.
    pub async fn request(&mut self, request: &[u8]) -> Result<Vec<u8>, Error> {
        loop {
            let (mut helper, is_new) = self.control.helper(self.view, Role::Worker).await?;
            self.busy = Some(helper.call);
            self.control.begin_use(helper.call, self.asker.as_ref());
            let answer = async {
                helper.link.send(request, &[]).await?;
                helper.link.receive().await
            };
            let answer = answer.await;
            self.control.end_use(helper.call);
            if self.asker.is_some() {
                self.record = self.control.collect(helper.call, true).await;
            }
            match answer {
                Ok(frame) => {
                    self.busy = None;
                    if request.len() + frame.bytes.len() < RETIRE_AFTER_BYTES {
                        self.control.keep_for_reuse(helper);
                    }
                    return Ok(frame.bytes);
                }
                Err(error) if was_never_read(&error) && !is_new => self.busy = None,
                Err(_) => return Err(Error::Gone),
            }
        }
    }

    /// What the broker saw of the last request, if this worker was given an asker.
    pub fn take_record(&mut self) -> Record {
        std::mem::take(&mut self.record)
    }

    /// After a request has failed: whether a process had begun to work on it.
    pub fn has_started(&self) -> bool {
        self.busy.is_some()
    }

    /// After a request has failed with [`Error::Gone`]: the limit that ended it, if one did.
    pub async fn limit_hit(&self) -> Option<Limit> {
        self.control.limit_that_ended(self.busy?).await
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(call) = self.busy {
            self.control.end_use(call);
            drop(self.control.ask(Request::End(call), None));
        }
    }
}
