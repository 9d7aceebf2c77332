//! What a cell tells, and asks of, whoever opened it.

use crate::jobs::JobStatus;

/// The party that opened a cell.
pub trait Client: Send + Sync + 'static {
    /// A background job has ended. This must not block.
    fn job_exited(&self, _job: &JobStatus) {}
}

/// A client that wants to hear nothing.
pub struct NoClient;

impl Client for NoClient {}
