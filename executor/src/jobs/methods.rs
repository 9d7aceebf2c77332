//! What a cell's client can do with its jobs.

use std::sync::Arc;
use std::time::Duration;

use crate::aside::Lane;
use crate::audit::trail::Trail;
use crate::error::Error;
use crate::jobs::{JobOutput, JobStatus};

use super::Job;
use crate::audit::AuditStatus;
use crate::call::Call;
use crate::call::blind_spots::BlindSpots;
use crate::call::clues::Clues;
use crate::call::report::Report;
use crate::cell::Cell;
use serde_json::json;

impl Cell {
    /// A job's output from byte `offset` on. If there is none yet, waits up to `wait` for some.
    pub async fn job_output(
        &self,
        job_id: &str,
        offset: u64,
        wait: Duration,
    ) -> Result<JobOutput, Error> {
        let (mut output, report) = self.job_news(job_id, offset, wait, None).await?;
        output.denials = report.denials;
        output.changes = report.changes;
        output.changes_truncated = report.changes_truncated;
        Ok(output)
    }

    pub(super) async fn job_news(
        &self,
        job_id: &str,
        offset: u64,
        wait: Duration,
        told: Option<&BlindSpots>,
    ) -> Result<(JobOutput, Report), Error> {
        let job = self.jobs.get(job_id)?;
        let news = job.output(offset, wait).await;
        let (record, instance) = (job.latest_record().await, job.instance.upgrade());
        let mut report = self.rules.report(instance.as_deref(), record, &self.redactor);
        let clues = Clues {
            command: &news.status.command,
            output: &news.output,
            cwds: &[self.workdir()],
            has_failed: news.status.exit_code.is_some_and(|code| code != 0),
        };
        self.weigh(instance.as_deref(), &clues, told, &mut report);
        Ok((news, report))
    }

    /// Changes the size of a job's terminal.
    pub fn job_resize(&self, job_id: &str, rows: u16, columns: u16) -> Result<(), Error> {
        self.jobs.get(job_id)?.resize(rows, columns)
    }

    /// Ends a job and all that it started, and waits for that.
    pub async fn job_stop(&self, job_id: &str) -> Result<JobStatus, Error> {
        Ok(self.jobs.get(job_id)?.stop().await)
    }

    /// The running jobs and the latest finished ones, oldest first.
    pub fn job_list(&self) -> Vec<JobStatus> {
        self.jobs.list()
    }

    pub(crate) fn audit_end_of(&self, job: Arc<Job>, trail: Trail) {
        if self.audit_log.is_none() {
            return;
        }
        let rules = Arc::clone(&self.rules);
        let redactor = self.redactor.clone();
        self.job_audits.spawn(Lane::default().run(async move {
            let (exit, limit) = job.end().await;
            trail.note(|entry| entry.name = "job/exited".into());
            if let Some(exit) = &exit {
                trail.note_exit(exit, limit);
            }
            let (record, instance) = (job.latest_record().await, job.instance.upgrade());
            trail.note_report(&rules.report(instance.as_deref(), record, &redactor));
            // The line repeats the command, which may be long.
            Lane::step_aside().await;
            // It is kept, and the next call hears of the failure.
            let _ = trail.write();
        }));
    }

    /// Writes to a job's standard input, and then closes it if `close` is set.
    pub async fn job_input(&self, job_id: &str, text: &str, close: bool) -> Result<(), Error> {
        let job = self.jobs.get(job_id)?;
        // What is typed into a shell is as much a command as a call is.
        let trail = self
            .begin_trail(&Call::new("job/input", json!({ "text": text, "close": close })))
            .await?;
        let delivered = job.input(text.as_bytes(), close).await;
        trail.note(|entry| {
            entry.job_id = Some(job_id.into());
            entry.status = if delivered.is_ok() { AuditStatus::Ok } else { AuditStatus::Error };
        });
        trail.write().and(delivered)
    }
}
