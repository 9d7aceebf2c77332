//! A cell's side of the history: one recording for each call, and what its result says of that.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use toolcell_guest::history::{Folder, Label, Outcome, Store};
use toolcell_guest::lock;
use toolcell_policy::{path_field_of, redact_tokens};
use toolcell_sandbox::Work;

use super::journals::Journals;
use super::notice::{discards_edits, notes_on};
use super::{Audience, History, recovery, upkeep};
use crate::model::{Call, Error, HistoryError, ToolResult};
use crate::plan::{HistoryPlan, Plan};
use crate::runtime::Runtime;

const SUMMARY_BYTES: usize = 300;
/// Enough that a secret which starts in the summary is seen whole.
const REDACTED_BYTES: usize = 8 << 10;
const DYING_FOR: Duration = Duration::from_secs(3);

/// Does nothing if the cell keeps no history.
pub(crate) struct Historian(Option<Arc<Shared>>);

struct Shared {
    /// Weak, so that a job does not keep a dropped cell alive.
    runtime: Weak<Runtime>,
    plan: Arc<Plan>,
    history: History,
    cap_bytes: u64,
    store: Store,
    /// The lock that keeps undo out, and how many calls hold it.
    calls: Mutex<(File, usize)>,
}

/// One call's share of the history. While it is held, nothing can be undone.
#[derive(Clone, Default)]
pub(crate) struct Recording(Option<Arc<Running>>);

struct Running {
    shared: Arc<Shared>,
    work: Arc<Work>,
    discards_edits: bool,
    has_ended: AtomicBool,
}

/// What a call's result says of the history.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recorded {
    pub step: Option<u64>,
    pub notes: Vec<String>,
}

impl Historian {
    /// Puts the store in order, as the recorder needs it. Call it before the sandbox starts.
    pub fn prepare(plan: &HistoryPlan) {
        // What cannot be mended now shows in the first result that it affects.
        if let Ok(journals) = Journals::open(&plan.place) {
            if recovery::recover(&journals).is_err() {
                let _ = plan.place.create().and_then(|()| recovery::recover(&journals));
            }
            upkeep::keep_reserve(&journals.store);
        }
    }

    pub fn new(runtime: &Arc<Runtime>) -> Result<Self, Error> {
        let Some(HistoryPlan { place, cap_bytes }) = &runtime.plan.history else {
            return Ok(Self(None));
        };
        let calls = Mutex::new((Journals::open(place)?.open_lock()?, 0));
        let ([_, store], history) = (place.open()?, History(place.clone()));
        let (plan, runtime) = (Arc::clone(&runtime.plan), Arc::downgrade(runtime));
        Ok(Self(Some(Arc::new(Shared {
            runtime,
            plan,
            history,
            cap_bytes: *cap_bytes,
            store: Store::new(store),
            calls,
        }))))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Runs `action` on a thread that may block.
    pub async fn consult<T: Send + 'static>(
        &self,
        action: impl FnOnce(&History) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let history = self.0.as_ref().ok_or(HistoryError::Off)?.history.clone();
        tokio::task::spawn_blocking(move || action(&history))
            .await
            .map_err(std::io::Error::other)?
    }

    /// Without what the cell's rules hide, and with its secrets redacted.
    pub async fn diff(&self, step: u64) -> Result<String, Error> {
        let plan = Arc::clone(&self.0.as_ref().ok_or(HistoryError::Off)?.plan);
        self.consult(move |history| {
            let (is_hidden, mut diff) =
                (|path: &Path| plan.walls.deny_on_read(path, false).is_some(), Vec::new());
            history.diff_for(&Audience::Client(&is_hidden), Some(step), &mut diff)?;
            Ok(plan.redactor.redact(&String::from_utf8_lossy(&diff)).into())
        })
        .await
    }

    /// Waits for an undo that is under way.
    pub async fn begin(&self, Call { name, input, raw, .. }: &Call) -> Result<Recording, Error> {
        let Some(shared) = self.0.clone() else { return Ok(Recording(None)) };
        while !shared.admit_call()? {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let fields = ["command"].into_iter().chain(path_field_of(name)).chain(["path"]);
        let subject = fields.rev().find_map(|field| input[field].as_str()).unwrap_or_default();
        let name = raw.as_ref().filter(|_| name != "Bash").map_or(name.as_str(), |raw| raw.name);
        let (name, subject) =
            (name.to_owned(), subject[..subject.floor_char_boundary(REDACTED_BYTES)].to_owned());
        let (plan, discards_edits) = (Arc::clone(&shared.plan), discards_edits(&subject));
        let work = Work::new(move || {
            let inside =
                Path::new(&subject).strip_prefix(plan.workdir()).ok().and_then(Path::to_str);
            let subject = inside.filter(|_| name != "Bash").unwrap_or(&subject);
            let mut summary = redact_tokens(&plan.redactor.redact(subject));
            summary.truncate(summary.floor_char_boundary(SUMMARY_BYTES));
            serde_json::to_vec(&Label { name: name.clone(), summary }).unwrap_or_default()
        });
        Ok(Recording(Some(Arc::new(Running {
            shared,
            work,
            discards_edits,
            has_ended: false.into(),
        }))))
    }
}

impl Shared {
    fn admit_call(&self) -> std::io::Result<bool> {
        let (file, calls) = &mut *lock(&self.calls);
        match if *calls == 0 { file.try_lock_shared() } else { Ok(()) } {
            Ok(()) => *calls += 1,
            Err(TryLockError::WouldBlock) => return Ok(false),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(true)
    }

    fn release_call(&self) {
        let (file, calls) = &mut *lock(&self.calls);
        *calls -= 1;
        if *calls == 0 {
            let _ = file.unlock();
        }
    }

    /// Call it once for each call that was admitted.
    async fn finish(self: Arc<Self>, work: Arc<Work>, discards_edits: bool) -> Recorded {
        struct Release(Arc<Shared>);
        impl Drop for Release {
            fn drop(&mut self) {
                self.0.release_call();
            }
        }
        let _release = Release(Arc::clone(&self));
        if !work.end() {
            return Recorded::default();
        }
        let answer = match self.runtime.upgrade() {
            Some(runtime) => runtime.last_instance().await.sandbox.finish_work(&work).await.ok(),
            None => None,
        };
        let outcome: Option<Outcome> = answer.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let counters = self.store.lock_counters().and_then(|locked| locked.read());
        let is_over = counters.is_ok_and(|counters| upkeep::is_over(&counters, self.cap_bytes));
        let outcome = match outcome {
            Some(outcome) if !is_over => outcome,
            outcome => {
                let shared = Arc::clone(&self);
                let tidy =
                    tokio::task::spawn_blocking(move || shared.tidy_up(outcome, work.number()));
                tidy.await.ok().flatten().unwrap_or_default()
            }
        };
        Recorded {
            step: outcome.step,
            notes: notes_on(&outcome, discards_edits, self.history.workdir()),
        }
    }

    /// Without an `outcome` the sandbox has gone, and the store tells what became of step `number`.
    fn tidy_up(&self, outcome: Option<Outcome>, number: Option<u64>) -> Option<Outcome> {
        let Ok(journals) = Journals::open(&self.history.0) else { return outcome };
        let outcome = outcome.or_else(|| {
            let (step, deadline) = (number?, Instant::now() + DYING_FOR);
            let path = Store::path(Folder::Running, step);
            while recovery::recover(&journals).is_ok()
                && self.history.0.folder.join(&path).exists()
                && Instant::now() < deadline
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            Some(Outcome {
                step: Some(step),
                tally: journals.sealed(step).ok()?.trailer.tally,
                leaves_nothing: false,
            })
        });
        let counters = self.store.lock_counters().and_then(|locked| locked.read());
        if counters.is_ok_and(|counters| upkeep::is_over(&counters, self.cap_bytes)) {
            // The next step tries again.
            let _ = upkeep::trim(&journals, self.cap_bytes);
        }
        outcome
    }
}

impl Recording {
    /// All that `future` starts in the cell belongs to this call's step.
    pub async fn scope<F: Future>(&self, future: F) -> F::Output {
        match &self.0 {
            Some(running) => running.work.scope(future).await,
            None => future.await,
        }
    }

    /// Its step so far. It may yet turn out to have changed nothing.
    pub fn step(&self) -> Option<u64> {
        self.0.as_ref()?.work.number()
    }

    /// Ends the step. Only the first call of this, among all clones, does anything.
    pub async fn finish(&self) -> Recorded {
        match self.0.as_ref().and_then(|running| running.end()) {
            Some(finishing) => finishing.await,
            None => Recorded::default(),
        }
    }
}

impl Running {
    fn end(&self) -> Option<impl Future<Output = Recorded> + use<>> {
        let is_first = !self.has_ended.swap(true, Ordering::Relaxed);
        is_first
            .then(|| Arc::clone(&self.shared).finish(Arc::clone(&self.work), self.discards_edits))
    }
}

/// For a call that was given up, or has failed.
impl Drop for Running {
    fn drop(&mut self) {
        if let Some((finishing, runtime)) =
            self.end().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(finishing);
        }
    }
}

impl Recorded {
    pub fn add_to(&self, result: &mut ToolResult) {
        result.step = self.step.or(result.step);
        self.notes.iter().for_each(|note| result.add_note(note));
    }
}
