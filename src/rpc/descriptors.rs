//! Shares out the server's descriptors. To run out would fail calls in every cell, where a budget
//! refuses one request before it has done anything.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::RpcError;

const FOR_THE_SERVER: u64 = 24;
/// With an idle helper or two of each kind.
const FOR_A_CELL: u32 = 14;
/// At its peak, while it starts a command.
const FOR_A_CALL: u32 = 9;
/// Leaves room for a call in nearly every second cell.
const FOR_A_CELL_IN_USE: u64 = 18;

pub struct Descriptors {
    pub limit: u64,
    free: Arc<Semaphore>,
}

impl Descriptors {
    pub fn of_this_process() -> Self {
        let limit = toolcell_executor::descriptor_limit().unwrap_or(u64::MAX).min(i32::MAX as u64);
        // With no room at all, the open's own error says more than a refusal that never ends.
        let budget = limit.saturating_sub(FOR_THE_SERVER).max((FOR_A_CELL + FOR_A_CALL).into());
        Self { limit, free: Arc::new(Semaphore::new(budget as usize)) }
    }

    pub fn room_for_cells(&self) -> u32 {
        (self.limit / FOR_A_CELL_IN_USE).max(1) as u32
    }

    pub fn for_cell(&self) -> Result<Arc<OwnedSemaphorePermit>, RpcError> {
        // Cells alone must never take so much that no call can run.
        let _spared = self.for_call()?;
        self.take(FOR_A_CELL)
    }

    pub fn for_call(&self) -> Result<Arc<OwnedSemaphorePermit>, RpcError> {
        self.take(FOR_A_CALL)
    }

    fn take(&self, count: u32) -> Result<Arc<OwnedSemaphorePermit>, RpcError> {
        let taken = Arc::clone(&self.free).try_acquire_many_owned(count);
        taken.map(Arc::new).map_err(|_| RpcError::busy("descriptors, ulimit -Hn", self.limit))
    }
}
