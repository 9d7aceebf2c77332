//! Writes one cell's lines to the audit log, with its secrets taken out.

use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use serde_json::{Value, json};
use tokio_util::task::TaskTracker;
use toolcell_guest::lock;

use super::events::SinceLastCall;
use crate::jobs::Job;
use crate::lane::Lane;
use crate::model::{AUDIT_VERSION, AuditDraft, AuditEntry, AuditLog, Call, Error};
use crate::plan::Plan;
use crate::report::{Report, Reporter};
use crate::runtime::Runtime;
use crate::secrets::Redactor;

/// Longer text in an input, such as a file's content, is cut.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// Does nothing if the cell has no log.
#[derive(Clone)]
pub(crate) struct Auditor {
    pub(super) log: Option<Arc<AuditLog>>,
    pub(super) plan: Arc<Plan>,
    pub(super) latest: Arc<Mutex<SinceLastCall>>,
    /// The tasks that write a line when a job ends.
    job_ends: TaskTracker,
}

impl Auditor {
    pub fn new(log: Option<Arc<AuditLog>>, plan: Arc<Plan>) -> Self {
        Self { log, plan, latest: Arc::default(), job_ends: TaskTracker::new() }
    }

    /// An error means that the call must not run.
    pub async fn begin(&self, call: &Call, runtime: &Runtime) -> Result<AuditDraft, Error> {
        let Some(log) = &self.log else { return Ok(AuditDraft::default()) };
        let (name, input) = match &call.raw {
            Some(raw) => (raw.name, &raw.params),
            None => (call.name.as_str(), &call.input),
        };
        let mut input = input.clone();
        clean(&mut input, &self.plan.redactor);
        log.reserve(input.to_string().len())?;
        let mode = runtime.mode().await;
        *lock(&self.latest) = SinceLastCall { mode, ..SinceLastCall::default() };
        let draft = self.draft(name, input);
        draft.note(|entry| entry.tool_use_id.clone_from(&call.tool_use_id));
        Ok(draft)
    }

    pub(super) fn draft(&self, name: &str, input: Value) -> AuditDraft {
        let entry = AuditEntry {
            version: AUDIT_VERSION,
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            session_id: self.plan.session_id.clone(),
            workdir: self.plan.workdir().display().to_string(),
            mode: lock(&self.latest).mode,
            name: name.into(),
            input,
            ..AuditEntry::default()
        };
        AuditDraft(Some(Arc::new((Instant::now(), entry.into()))))
    }

    /// Writes the line. A job's entry is written twice: when the call returns, and when the job ends.
    pub fn write(&self, audit: &AuditDraft) -> Result<(), Error> {
        let Some((log, (started, entry))) = self.log.as_ref().zip(audit.0.as_deref()) else {
            return Ok(());
        };
        let mut entry = lock(entry);
        entry.duration_ms = started.elapsed().as_micros() as f64 / 1000.0;
        let mut line = json!(*entry);
        entry.approvals.clear();
        clean(&mut line, &self.plan.redactor);
        log.append(&line)
    }

    pub fn write_when_ended(&self, job: Arc<Job>, audit: AuditDraft) {
        if self.log.is_none() {
            return;
        }
        let auditor = self.clone();
        self.job_ends.spawn(Lane::default().run(async move {
            let (exit, limit) = job.end().await;
            audit.note(|entry| (entry.name, entry.step) = ("job/exited".into(), job.status().step));
            if let Some(exit) = &exit {
                audit.note_exit(exit, limit);
            }
            let (record, instance) = (job.latest_record().await, job.instance.upgrade());
            audit.note_report(&Reporter::new(&auditor.plan, instance.as_deref()).report(record));
            // The line repeats the command, which may be long.
            Lane::step_aside().await;
            // It is kept, and the next call hears of the failure.
            let _ = auditor.write(&audit);
        }));
    }

    /// Waits for the lines of the jobs that are ending.
    pub async fn close(&self) {
        self.job_ends.close();
        self.job_ends.wait().await;
    }
}

impl AuditDraft {
    pub fn note_report(&self, report: &Report) {
        self.note(|entry| {
            entry.denials = report.denials.clone();
            entry.changes = report.changes.clone();
            entry.changes_truncated = report.changes_truncated;
        });
    }
}

/// The cell's own secrets, and whatever looks like a token.
fn clean(value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) => {
            redactor.clean(text);
            if text.len() > MAX_TEXT_BYTES {
                let start = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
                *text = format!("{start} [cut; {} bytes in all]", text.len());
            }
            *text = toolcell_policy::redact_tokens(text);
        }
        Value::Array(items) => items.iter_mut().for_each(|item| clean(item, redactor)),
        Value::Object(fields) => fields.values_mut().for_each(|field| clean(field, redactor)),
        _ => {}
    }
}
