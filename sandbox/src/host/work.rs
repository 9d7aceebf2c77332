//! Ties the commands and worker requests of one piece of work together, for the cell's recorder.
//!
//! Init asks whose work a process does only at its first change, so work that changes nothing costs
//! no message.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::lock;
use crate::recorder::Author;

tokio::task_local! {
    static CURRENT: Arc<Work>;
}

/// Commands and worker requests whose changes a [`crate::Recorder`] keeps together.
pub struct Work {
    id: u64,
    label: Box<dyn Fn() -> Vec<u8> + Send + Sync>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    is_known_to_init: bool,
    is_over: bool,
    has_left_processes: bool,
    number: Option<u64>,
}

impl Work {
    /// `label` makes [`Author::label`], if that is ever needed.
    pub fn new(label: impl Fn() -> Vec<u8> + Send + Sync + 'static) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, label: Box::new(label), progress: Mutex::default() })
    }

    /// All that `future` itself starts in a cell is part of this work. What another task starts is not.
    pub fn scope<F: Future>(
        self: &Arc<Self>,
        future: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(Arc::clone(self), future)
    }

    /// What [`crate::Recorder::before`] has returned for it.
    pub fn number(&self) -> Option<u64> {
        lock(&self.progress).number
    }

    /// From now on, its processes count as left running. Returns whether it may have changed something,
    /// so that [`crate::Cell::finish_work`] is due.
    pub fn end(&self) -> bool {
        let mut progress = lock(&self.progress);
        progress.is_over = true;
        progress.is_known_to_init
    }

    pub(super) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// `send` runs under the lock, so that init hears of the work before it hears of its end.
    pub(super) fn introduce(&self, send: impl FnOnce(Author)) {
        let label = (self.label)();
        let mut progress = lock(&self.progress);
        progress.is_known_to_init |= !progress.is_over;
        send(Author { id: self.id, label, is_awaited: !progress.is_over });
    }

    pub(super) fn set_number(&self, number: u64) {
        lock(&self.progress).number.get_or_insert(number);
    }

    pub(super) fn note_left_processes(&self) {
        lock(&self.progress).has_left_processes = true;
    }

    pub(super) fn request_to_finish(&self) -> crate::message::Request {
        let has_left_processes = lock(&self.progress).has_left_processes;
        crate::message::Request::FinishWork { author: self.id, has_left_processes }
    }
}
