//! Gathers what happens to one call, for its line in the audit log.

use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use serde_json::{Value, json};
use toolcell_sandbox::Exit;

use crate::audit::{AUDIT_VERSION, AuditEntry, AuditLog, AuditStatus};
use crate::bash::code_and_signal;
use crate::call::Call;
use crate::call::report::Report;
use crate::call::result::ToolResult;
use crate::cell::Cell;
use crate::cell::limits::LimitName;
use crate::error::Error;
use crate::lock;
use crate::secrets::Redactor;

/// Longer text in an input, such as a file's content, is cut.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// Without a log it is empty, and costs nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trail(Option<Arc<Draft>>);

#[derive(Debug)]
struct Draft {
    log: Arc<AuditLog>,
    redactor: Redactor,
    started: Instant,
    entry: Mutex<AuditEntry>,
}

impl Cell {
    /// An error means that the call must not run.
    pub(crate) async fn begin_trail(&self, call: &Call) -> Result<Trail, Error> {
        let Some(log) = &self.audit_log else { return Ok(Trail::default()) };
        let mut input = call.input.clone();
        clean(&mut input, &self.redactor);
        log.reserve(input.to_string().len())?;
        let entry = AuditEntry {
            version: AUDIT_VERSION,
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            session_id: self.session_id.clone(),
            workdir: self.workdir().display().to_string(),
            mode: self.mode().await,
            tool_use_id: call.tool_use_id.clone(),
            name: call.name.clone(),
            input,
            ..AuditEntry::default()
        };
        Ok(Trail(Some(Arc::new(Draft {
            log: Arc::clone(log),
            redactor: self.redactor.clone(),
            started: Instant::now(),
            entry: entry.into(),
        }))))
    }
}

/// The cell's own secrets, and whatever looks like a token.
fn clean(value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) => {
            redactor.clean(text);
            if text.len() > MAX_TEXT_BYTES {
                *text = format!(
                    "{} [cut; {} bytes in all]",
                    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)],
                    text.len()
                );
            }
            *text = toolcell_policy::redact_tokens(text);
        }
        Value::Array(items) => items.iter_mut().for_each(|item| clean(item, redactor)),
        Value::Object(fields) => fields.values_mut().for_each(|field| clean(field, redactor)),
        _ => {}
    }
}

impl Trail {
    pub fn note(&self, add: impl FnOnce(&mut AuditEntry)) {
        if let Some(draft) = &self.0 {
            add(&mut lock(&draft.entry));
        }
    }

    pub fn note_exit(&self, exit: &Exit, limit: Option<LimitName>) {
        self.note(|entry| {
            (entry.exit_code, entry.signal) = code_and_signal(exit.status);
            entry.status =
                if entry.exit_code == Some(0) { AuditStatus::Ok } else { AuditStatus::Error };
            entry.limit = json!(limit).as_str().map(String::from);
            entry.cpu_ms = exit.usage.map(|usage| usage.cpu.as_micros() as f64 / 1000.0);
            entry.peak_memory_bytes = exit.usage.map(|usage| usage.peak_memory_bytes);
        });
    }

    pub fn note_report(&self, report: &Report) {
        self.note(|entry| {
            entry.denials = report.denials.clone();
            entry.changes = report.changes.clone();
            entry.changes_truncated = report.changes_truncated;
        });
    }

    pub fn note_result(&self, result: &ToolResult, is_cancelled: bool) {
        self.note(|entry| {
            entry.denials = result.denials.clone();
            entry.changes = result.changes.clone();
            entry.changes_truncated = result.changes_truncated;
            entry.job_id = result.data["job_id"].as_str().map(String::from);
            entry.status = match (entry.status, result.is_error) {
                (_, true) if is_cancelled => AuditStatus::Cancelled,
                (AuditStatus::Refused, _) => AuditStatus::Refused,
                (_, true) => AuditStatus::Error,
                (_, false) => AuditStatus::Ok,
            };
        });
    }

    /// Writes the line. A job's trail is written twice: when the call returns, and when the job ends.
    pub fn write(&self) -> Result<(), Error> {
        let Some(draft) = &self.0 else { return Ok(()) };
        let mut entry = lock(&draft.entry);
        entry.duration_ms = draft.started.elapsed().as_micros() as f64 / 1000.0;
        let mut line = json!(*entry);
        entry.approvals.clear();
        clean(&mut line, &draft.redactor);
        draft.log.append(&line)
    }
}
