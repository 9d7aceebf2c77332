//! Waits for a command, and ends it on a timeout or a cancellation.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use toolcell_sandbox::{Exit, Process};

use crate::model::{LimitHit, Reached};

/// Time for a process substitution to write its last lines after bash has exited.
const STRAGGLER_PAUSE: Duration = Duration::from_millis(15);

/// Why a command was ended before its time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interruption {
    Timeout(Duration),
    Cancelled,
}

/// Waits for a command. On a timeout or a cancellation, ends it and all that it started.
pub(crate) async fn supervise(
    process: &mut Process,
    timeout: Option<Duration>,
    cancel: &CancellationToken,
) -> (Exit, Option<Interruption>) {
    let interruption = tokio::select! {
        biased;
        exit = process.wait() => {
            if exit.left_processes {
                tokio::time::sleep(STRAGGLER_PAUSE).await;
            }
            return (exit, None);
        }
        () = cancel.cancelled() => Interruption::Cancelled,
        () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)) => Interruption::Timeout(timeout.unwrap_or_default()),
    };
    (process.end().await, Some(interruption))
}

pub(crate) fn limit_name(
    reached: Option<Reached>,
    interruption: Option<Interruption>,
) -> Option<LimitHit> {
    match interruption {
        Some(Interruption::Timeout(_)) => Some(LimitHit::Timeout),
        _ => reached.map(LimitHit::from),
    }
}

impl Interruption {
    pub fn explain(self) -> String {
        match self {
            Self::Timeout(after) => format!(
                "Timed out after {} ms, and was ended with all that it started. Give a longer timeout, or use run_in_background.",
                after.as_millis()
            ),
            Self::Cancelled => "Cancelled, and ended with all that it started.".into(),
        }
    }
}
