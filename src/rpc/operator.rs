//! What the operator has set for a whole server, and the count of what its clients use.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use toolcell_executor::{AuditLog, Ceiling, CellOptions, Given};

use super::descriptors::Descriptors;
use super::error::RpcError;

pub struct Operator {
    pub settings: Vec<Given>,
    pub ceiling: Option<Ceiling>,
    pub audit_log: Option<Arc<AuditLog>>,
    /// The server's own files, such as its socket.
    pub hidden_paths: Vec<PathBuf>,
    pub cells: Cap,
    pub calls: Cap,
    pub descriptors: Descriptors,
    /// Cancelled once the server takes no new work.
    pub draining: CancellationToken,
}

/// A bound on how many of something there are at once, across all clients.
pub struct Cap {
    what: &'static str,
    most: u32,
    free: Arc<Semaphore>,
}

/// What a cell or a call takes up, for as long as this is held.
pub struct Place {
    _count: OwnedSemaphorePermit,
    /// A job goes on holding those of the call that started it.
    pub descriptors: Arc<OwnedSemaphorePermit>,
}

impl Cap {
    pub fn new(what: &'static str, most: u32) -> Self {
        Self { what, most, free: Arc::new(Semaphore::new(most as usize)) }
    }
}

impl Operator {
    pub fn impose_on(&self, options: &mut CellOptions) {
        options.more_settings.clone_from(&self.settings);
        options.ceiling.clone_from(&self.ceiling);
        options.audit_log.clone_from(&self.audit_log);
        options.hidden_paths.clone_from(&self.hidden_paths);
    }

    pub fn admit_cell(&self) -> Result<Place, RpcError> {
        Ok(Place { _count: self.admit(&self.cells)?, descriptors: self.descriptors.for_cell()? })
    }

    pub fn admit_call(&self) -> Result<Place, RpcError> {
        Ok(Place { _count: self.admit(&self.calls)?, descriptors: self.descriptors.for_call()? })
    }

    /// Never waits: a client is better placed to decide whether to.
    fn admit(&self, cap: &Cap) -> Result<OwnedSemaphorePermit, RpcError> {
        if self.draining.is_cancelled() {
            return Err(RpcError::shutting_down());
        }
        Arc::clone(&cap.free)
            .try_acquire_owned()
            .map_err(|_| RpcError::busy(cap.what, cap.most.into()))
    }
}
