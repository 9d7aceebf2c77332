//! The lines that are written as things happen: allowed connections, and the progress of a program.
//!
//! One that cannot be written is kept, and the next call hears of the failure.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_guest::lock;
use toolcell_policy::Mode;
use toolcell_sandbox::{CallId, Programs};

use super::Auditor;
use crate::model::{AuditDraft, AuditEntry, AuditStatus, Error};
use crate::report::Reporter;
use crate::runtime::{Instance, Runtime, quote};

const PROGRESS_PAUSE: Duration = Duration::from_secs(1);
/// Beyond this, a destination or a change may be logged again.
const MAX_REMEMBERED: usize = 20_000;

#[derive(Default)]
pub(super) struct SinceLastCall {
    pub mode: Mode,
    pub destinations: HashSet<String>,
}

/// The task that logs a program's progress.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    is_over: CancellationToken,
    task: TaskTracker,
}

impl Progress {
    /// Puts the programs that no line has named yet into the program's own entry.
    pub async fn finish(&self) {
        self.is_over.cancel();
        self.task.close();
        self.task.wait().await;
    }
}

fn add_programs(entry: &mut AuditEntry, programs: Programs) {
    let words = |argv: &Vec<std::ffi::OsString>| {
        Vec::from_iter(argv.iter().map(|word| quote(&word.to_string_lossy()))).join(" ")
    };
    entry.programs = programs.listed.iter().map(words).collect();
    entry.unlisted_programs = programs.unlisted;
}

/// Whether `item` is new to `seen`.
fn remember(seen: &mut HashSet<String>, item: String) -> bool {
    if seen.len() >= MAX_REMEMBERED {
        seen.clear();
    }
    seen.insert(item)
}

impl Auditor {
    /// Logs the first connection to each destination since the latest call began.
    pub fn connection_writer(&self) -> Box<dyn Fn(String) + Send + Sync> {
        let auditor = self.clone();
        Box::new(move |to| {
            if auditor.log.is_some()
                && remember(&mut lock(&auditor.latest).destinations, to.clone())
            {
                let draft = auditor.draft("connect", json!({ "to": to }));
                draft.note(|entry| entry.status = AuditStatus::Ok);
                let _ = auditor.write(&draft);
            }
        })
    }

    /// Call it before the program of [`Self::follow`] starts.
    pub async fn prepare_to_follow(&self, runtime: &Runtime) -> Result<(), Error> {
        if self.log.is_some() {
            runtime.instance().await?.sandbox.take_programs(None).await;
        }
        Ok(())
    }

    /// Logs each second what the program has started, changed and been refused, if that is anything.
    pub fn follow(&self, instance: &Arc<Instance>, call: CallId, audit: &AuditDraft) -> Progress {
        let progress = Progress::default();
        if self.log.is_some() {
            let (instance, is_over) = (Arc::downgrade(instance), progress.is_over.clone());
            progress.task.spawn(self.clone().write_progress(
                instance,
                call,
                audit.clone(),
                is_over,
            ));
        }
        progress
    }

    async fn write_progress(
        self,
        instance: Weak<Instance>,
        call: CallId,
        audit: AuditDraft,
        is_over: CancellationToken,
    ) {
        let (mut seen, mut id, mut command) = (HashSet::new(), String::new(), None);
        audit.note(|entry| (id, command) = (entry.tool_use_id.clone(), Some(entry.input.clone())));
        loop {
            is_over.run_until_cancelled(tokio::time::sleep(PROGRESS_PAUSE)).await;
            let Some(instance) = instance.upgrade() else { return };
            let programs = instance.sandbox.take_programs(Some(call)).await;
            if is_over.is_cancelled() || !instance.sandbox.is_awaited(call) {
                return audit.note(|entry| add_programs(entry, programs));
            }
            let record = instance.sandbox.record(call).await;
            let mut report = Reporter::new(&self.plan, Some(&instance)).report(record);
            report.changes.retain(|change| remember(&mut seen, format!("{change:?}")));
            report.denials.retain(|denial| remember(&mut seen, denial.to_string()));
            let is_quiet = programs.listed.is_empty()
                && report.changes.is_empty()
                && report.denials.is_empty();
            if is_quiet && command.is_none() {
                continue;
            }
            // The first line names the command, in case there is never a last one.
            let draft = self.draft("run/progress", command.take().unwrap_or_default());
            draft.note_report(&report);
            draft.note(|entry| {
                (entry.tool_use_id, entry.status) = (id.clone(), AuditStatus::Ok);
                add_programs(entry, programs);
            });
            let _ = self.write(&draft);
        }
    }
}
