//! Moves a request that turns out to be large off the thread that serves everybody.
//!
//! A server runs on one thread, since a hop between threads would cost a small call more than all
//! its own work. So each request starts there, and whichever step meets something large says so.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};

/// Parsing, copying or writing out this much takes about as long as a small call.
const LARGE_BYTES: usize = 128 << 10;
const THREADS_FOR_A_LANE: usize = 2;

tokio::task_local! {
    static HAS_STEPPED_ASIDE: Arc<AtomicBool>;
}

/// One client's share of the runtime's blocking threads. Clones share it.
#[derive(Clone, Debug)]
pub struct Lane(Arc<Semaphore>);

impl Default for Lane {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(THREADS_FOR_A_LANE)))
    }
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Lane {
    /// Runs `work` on this thread until it meets something large, and from then on on others.
    /// While it waits, it holds no thread.
    pub async fn run<F>(self, work: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let has_stepped_aside = Arc::new(AtomicBool::new(false));
        let mut work = Box::pin(HAS_STEPPED_ASIDE.scope(Arc::clone(&has_stepped_aside), work));
        let here = std::future::poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending if has_stepped_aside.load(Ordering::Relaxed) => Poll::Ready(None),
            polled => polled.map(Some),
        });
        if let Some(output) = here.await {
            return output;
        }

        let woken = Arc::new(Woken(Notify::new()));
        loop {
            let (turn, waker) = (self.0.acquire().await, Waker::from(Arc::clone(&woken)));
            let step = tokio::task::spawn_blocking(move || {
                // `block_on` gives the poll tokio's budget, without which a flood of output would
                // keep it from ever looking at its timeout.
                let poll = async { work.as_mut().poll(&mut Context::from_waker(&waker)) };
                match Handle::current().block_on(poll) {
                    Poll::Ready(output) => ControlFlow::Break(output),
                    Poll::Pending => ControlFlow::Continue(work),
                }
            });
            work = match step.await.map_err(tokio::task::JoinError::try_into_panic) {
                Ok(ControlFlow::Break(output)) => return output,
                Ok(ControlFlow::Continue(work)) => work,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // The runtime is shutting down.
                Err(Err(_)) => return std::future::pending().await,
            };
            drop(turn);
            woken.0.notified().await;
        }
    }

    /// Call it before work on this many bytes. If they are many, the rest of the work that
    /// [`Lane::run`] was given leaves the serving thread. Outside a lane it does nothing.
    pub async fn step_aside_for(bytes: usize) {
        if bytes >= LARGE_BYTES {
            Self::step_aside().await;
        }
    }

    /// As [`Lane::step_aside_for`], before `value` is copied or written out.
    pub async fn step_aside_for_json(value: &Value) {
        Self::step_aside_for(rough_size(value)).await;
    }

    pub(crate) async fn step_aside() {
        if HAS_STEPPED_ASIDE.try_with(|flag| !flag.swap(true, Ordering::Relaxed)) == Ok(true) {
            tokio::task::yield_now().await;
        }
    }
}

fn rough_size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(rough_size).sum(),
            Value::Object(fields) => {
                fields.iter().map(|(name, field)| name.len() + rough_size(field)).sum()
            }
            _ => 0,
        }
}

#[cfg(test)]
mod tests {
    use std::thread::{ThreadId, current};
    use std::time::Duration;

    use super::*;

    async fn thread_after(bytes: usize) -> ThreadId {
        Lane::step_aside_for(bytes).await;
        tokio::time::sleep(Duration::from_millis(1)).await;
        current().id()
    }

    #[tokio::test]
    async fn only_large_work_in_a_lane_leaves_the_thread() {
        let serving = current().id();
        assert_eq!(Lane::default().run(thread_after(LARGE_BYTES - 1)).await, serving);
        assert_ne!(Lane::default().run(thread_after(LARGE_BYTES)).await, serving);
        assert_eq!(thread_after(LARGE_BYTES).await, serving);
    }

    #[tokio::test]
    async fn a_full_lane_holds_up_no_other() {
        let busy = Lane::default();
        let (entered, mut has_entered) = tokio::sync::mpsc::unbounded_channel();
        let (open, wait) = std::sync::mpsc::channel::<()>();
        let wait = Arc::new(std::sync::Mutex::new(wait));
        for _ in 0..=THREADS_FOR_A_LANE {
            let (entered, wait) = (entered.clone(), Arc::clone(&wait));
            tokio::spawn(busy.clone().run(async move {
                Lane::step_aside().await;
                let _ = entered.send(());
                let _ = toolcell_guest::lock(&wait).recv();
            }));
        }
        for _ in 0..THREADS_FOR_A_LANE {
            has_entered.recv().await;
        }
        Lane::default().run(thread_after(LARGE_BYTES)).await;
        assert!(has_entered.is_empty());
        drop(open);
        assert_eq!(has_entered.recv().await, Some(()));
    }
}
