//! The TaskOutput and TaskStop tools: a model's view of its background jobs.

use std::sync::atomic::Ordering;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use toolcell_guest::{Tool, ToolEffect};

use super::{Context, Run};
use crate::jobs::Jobs;
use crate::model::{Error, JobStatus, Pending, ToolResult};

const DEFAULT_WAIT_MS: f64 = 30_000.0;
const MAX_WAIT_MS: f64 = 600_000.0;
const SHOWN_BYTES: usize = 30_000;

#[derive(Debug, Deserialize, JsonSchema)]
pub(super) struct TaskOutputInput {
    /// The job's id.
    task_id: String,
    /// Wait for the job to end. Default true.
    block: Option<bool>,
    /// Milliseconds to wait at most. Default 30000.
    timeout: Option<f64>,
}

impl Tool for TaskOutputInput {
    const NAME: &str = "TaskOutput";
    const DESCRIPTION: &str =
        "Shows what a background job has written since you last looked, and whether it has ended.";
    const EFFECT: ToolEffect = ToolEffect::READS_ON;
}

impl Run for TaskOutputInput {
    fn run<'a>(self: Box<Self>, context: Context<'a>) -> Pending<'a, Result<ToolResult, Error>> {
        Box::pin(async move { Ok(show_new_output(&self, context).await) })
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(super) struct TaskStopInput {
    /// The job's id.
    task_id: String,
}

impl Tool for TaskStopInput {
    const NAME: &str = "TaskStop";
    const DESCRIPTION: &str = "Ends a background job and all that it started.";
    const EFFECT: ToolEffect = ToolEffect::REPLACES;
}

impl Run for TaskStopInput {
    fn run<'a>(self: Box<Self>, context: Context<'a>) -> Pending<'a, Result<ToolResult, Error>> {
        Box::pin(async move {
            let Ok(job) = context.jobs.get(&self.task_id) else {
                return Ok(no_such_task(&self.task_id, context.jobs));
            };
            let status = job.stop().await;
            Ok(ToolResult::success(describe(&status), json!(status)))
        })
    }
}

async fn show_new_output(
    input: &TaskOutputInput,
    Context { runtime, jobs, memory, call, .. }: Context<'_>,
) -> ToolResult {
    let Ok(job) = jobs.get(&input.task_id) else { return no_such_task(&input.task_id, jobs) };
    if input.block != Some(false) {
        let wait_ms = input.timeout.unwrap_or(DEFAULT_WAIT_MS).clamp(0.0, MAX_WAIT_MS);
        let wait = Duration::from_secs_f64(wait_ms / 1000.0);
        // No output lies beyond this offset, so only the job's end cuts the wait short.
        call.cancel.run_until_cancelled(job.output(u64::MAX, wait)).await;
    }
    let offset = job.shown.load(Ordering::Relaxed);
    let (news, mut report) =
        job.news(&runtime.plan, offset, Duration::ZERO, Some(&memory.said)).await;
    job.shown.fetch_max(news.offset, Ordering::Relaxed);
    let cut = news.output.ceil_char_boundary(news.output.len().saturating_sub(SHOWN_BYTES));
    let (omitted, shown) = news.output.split_at(cut);
    let mut data = json!(news.status);
    data["output"] = shown.into();
    let mut result =
        ToolResult::success(if shown.is_empty() { "(no new output)" } else { shown }, data);
    if let skipped @ 1.. = news.dropped_bytes + omitted.len() as u64 {
        let mut note = format!("{skipped} earlier bytes are not shown.");
        if let Some(file) = &news.status.output_file {
            note.push_str(&format!(" The start of the output is in {file}."));
        }
        result.add_note(&note);
    }
    result.add_note(&describe(&news.status));
    // That is the job's failure, and not this call's.
    report.has_lost_writes = false;
    report.add_to(&mut result);
    result
}

fn describe(status: &JobStatus) -> String {
    let id = &status.job_id;
    match (status.exit_code, status.signal) {
        (Some(code), _) => format!("{id} has ended with exit code {code}."),
        (_, Some(signal)) => format!("{id} was ended by signal {signal}."),
        _ => format!("{id} is still running."),
    }
}

fn no_such_task(id: &str, jobs: &Jobs) -> ToolResult {
    let ids: Vec<String> = jobs.list().into_iter().map(|job| job.job_id).collect();
    let ids = if ids.is_empty() { "none".into() } else { ids.join(", ") };
    ToolResult::failure(format!("There is no job {id:?}. The jobs are: {ids}."))
}
