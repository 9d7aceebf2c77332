//! The TaskOutput and TaskStop tools: a model's view of its background jobs.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;

use crate::call::Call;
use crate::call::result::ToolResult;
use crate::cell::Cell;
use crate::error::Error;
use crate::jobs::JobStatus;
use crate::tools::{TaskOutputInput, TaskStopInput};

const DEFAULT_WAIT_MS: f64 = 30_000.0;
const MAX_WAIT_MS: f64 = 600_000.0;
const SHOWN_BYTES: usize = 30_000;

fn describe(status: &JobStatus) -> String {
    let id = &status.job_id;
    match (status.exit_code, status.signal) {
        (Some(code), _) => format!("{id} has ended with exit code {code}."),
        (_, Some(signal)) => format!("{id} was ended by signal {signal}."),
        _ => format!("{id} is still running."),
    }
}

impl Cell {
    fn no_such_task(&self, id: &str) -> ToolResult {
        let ids: Vec<String> = self.job_list().into_iter().map(|job| job.job_id).collect();
        ToolResult::failure(format!(
            "There is no job {id:?}. The jobs are: {}.",
            if ids.is_empty() { "none".into() } else { ids.join(", ") }
        ))
    }

    /// Shows what the job has written since this tool last looked.
    pub(crate) async fn call_task_output(
        &self,
        input: &TaskOutputInput,
        call: &Call,
    ) -> Result<ToolResult, Error> {
        let Ok(job) = self.jobs.get(&input.task_id) else {
            return Ok(self.no_such_task(&input.task_id));
        };
        if input.block != Some(false) {
            let wait = Duration::from_secs_f64(
                input.timeout.unwrap_or(DEFAULT_WAIT_MS).clamp(0.0, MAX_WAIT_MS) / 1000.0,
            );
            // No output lies beyond this offset, so only the job's end cuts the wait short.
            call.cancel.run_until_cancelled(job.output(u64::MAX, wait)).await;
        }
        let (offset, told) = (job.shown.load(Ordering::Relaxed), Some(&self.blind_spots));
        let (news, mut report) =
            self.job_news(&input.task_id, offset, Duration::ZERO, told).await?;
        job.shown.fetch_max(news.offset, Ordering::Relaxed);
        let (omitted, shown) = news.output.split_at(
            news.output.ceil_char_boundary(news.output.len().saturating_sub(SHOWN_BYTES)),
        );
        let mut data = json!(news.status);
        data["output"] = shown.into();
        let mut result =
            ToolResult::success(if shown.is_empty() { "(no new output)" } else { shown }, data);
        if let skipped @ 1.. = news.dropped_bytes + omitted.len() as u64 {
            let file = news
                .status
                .output_file
                .as_deref()
                .map(|file| format!(" The start of the output is in {file}."));
            result.add_note(&format!(
                "{skipped} earlier bytes are not shown.{}",
                file.unwrap_or_default()
            ));
        }
        result.add_note(&describe(&news.status));
        // That is the job's failure, and not this call's.
        report.has_lost_writes = false;
        report.add_to(&mut result);
        Ok(result)
    }

    pub(crate) async fn call_task_stop(&self, input: &TaskStopInput) -> ToolResult {
        match self.job_stop(&input.task_id).await {
            Ok(status) => ToolResult::success(describe(&status), json!(status)),
            Err(_) => self.no_such_task(&input.task_id),
        }
    }
}
