//! Puts how a command ended into a result.

use serde::Serialize;
use toolcell_sandbox::{Exit, Limit, Status};

use super::capture::{Capture, Spill};
use crate::model::{JobStatus, LimitHit, Reached, ToolResult, code_and_signal};
use crate::plan::Plan;
use crate::runtime::{Interruption, limit_name};

/// The `data` of a Bash result.
#[derive(Default, Serialize)]
struct BashData {
    stdout: String,
    stderr: String,
    exit_code: Option<i32>,
    signal: Option<i32>,
    limit: Option<LimitHit>,
    job_id: Option<String>,
    cancelled: bool,
    output_file: Option<String>,
    dropped_bytes: u64,
}

pub(super) fn job_started(job: JobStatus) -> ToolResult {
    let mut text = format!("Started in the background as job {}.", job.job_id);
    if let Some(file) = &job.output_file {
        text.push_str(&format!(" Its output goes to {file}, which Read can open."));
    }
    let data =
        BashData { job_id: Some(job.job_id), output_file: job.output_file, ..BashData::default() };
    ToolResult::success(text, serde_json::json!(data))
}

pub(super) fn describe(
    plan: &Plan,
    script: &str,
    exit: &Exit,
    interruption: Option<Interruption>,
    output: [Capture; 2],
    spill: &Spill,
) -> ToolResult {
    let [stdout, stderr] = Capture::render_both(output);
    let failed = exit.status != Status::Code(0);
    // Python ignores SIGXFSZ, and bash carries on after a child dies of it.
    let says_too_large = stderr.contains("File size limit exceeded")
        || (failed && stderr.contains("File too large"));
    let limit = Reached::by(exit).or(says_too_large.then_some(Reached::Limit(Limit::File)));

    let mut text = stdout.clone();
    for part in
        [stderr.clone(), status_line(exit.status)].into_iter().filter(|part| !part.is_empty())
    {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text.push_str(&part);
    }
    if text.is_empty() {
        text.push_str("(no output)");
    }
    let (exit_code, signal) = code_and_signal(exit.status);
    let data = BashData {
        stdout,
        stderr,
        exit_code,
        signal,
        limit: limit_name(limit, interruption),
        job_id: None,
        cancelled: interruption == Some(Interruption::Cancelled),
        output_file: spill.path(),
        dropped_bytes: spill.dropped_bytes(),
    };

    let mut result = ToolResult::success(text, serde_json::json!(data));
    let is_an_answer =
        exit.status == Status::Code(1) && data.stderr.is_empty() && exit_one_is_an_answer(script);
    result.is_error =
        (failed && !is_an_answer) || interruption.is_some() || exit.has_passed_disk_limit;
    let notes = [
        spill.explain(),
        limit.map(|limit| plan.explain_limit(limit)),
        interruption.map(Interruption::explain),
    ];
    for note in notes.into_iter().flatten() {
        result.add_note(&note);
    }
    result
}

fn status_line(status: Status) -> String {
    match status {
        Status::Code(0) => String::new(),
        Status::Code(code) => format!("Exit code {code}"),
        Status::Signal(signal) => format!("Ended by signal {signal}"),
    }
}

/// For these programs, status 1 means "no" and not "failed".
fn exit_one_is_an_answer(script: &str) -> bool {
    let words = toolcell_policy::last_command(script).unwrap_or_default();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    matches!(
        words[..],
        ["grep" | "egrep" | "fgrep" | "rg" | "diff" | "test" | "[", ..]
            | ["git", "diff" | "grep", ..]
    )
}
