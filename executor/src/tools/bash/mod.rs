//! The Bash tool.

mod capture;
mod outcome;

use std::num::NonZeroU16;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolcell_guest::{Tool, ToolEffect, lock, parse_input};
use toolcell_policy::MAX_COMMAND_BYTES;
use toolcell_sandbox::Stream;

use self::capture::{Capture, Spill};
use crate::jobs::JobStreams;
use crate::model::{Error, Pending, Reached, ToolResult};
use crate::plan::Tuning;
use crate::report::{Clues, Reporter};
use crate::runtime::{Runtime, ShellMode, Started, limit_name, output_pipe, supervise};
use crate::tools::{Context, Run};

#[derive(Debug, Deserialize, JsonSchema)]
pub(super) struct BashInput {
    /// The command to run.
    command: String,
    /// Milliseconds until the command is ended. Default 120000, at most 600000.
    timeout: Option<f64>,
    /// A few words on what the command does.
    #[expect(dead_code, reason = "it is for the people who watch the agent")]
    description: Option<String>,
    /// Return at once with a job id, and let the command run on.
    run_in_background: Option<bool>,
    /// Run it in the background on a terminal, for a REPL or a debugger.
    pty: Option<bool>,
    /// The terminal's height. Default 24.
    rows: Option<NonZeroU16>,
    /// The terminal's width. Default 80.
    cols: Option<NonZeroU16>,
}

impl Tool for BashInput {
    const NAME: &str = "Bash";
    const DESCRIPTION: &str = "Runs a command with bash in a sandbox. The current folder and exported variables carry over \
        to the next call. Only the working directories, ${TMPDIR:-/tmp} and the home folder are \
        writable, and the last two are private to the sandbox. Standard input is empty. Long output is cut in the \
        middle and saved to a file that Read can open. Start servers with run_in_background.";
    const EFFECT: ToolEffect = ToolEffect::RUNS;

    fn parse(input: &Value) -> Result<Self, String> {
        let bash: Self = parse_input(Self::NAME, input)?;
        if bash.command.len() > MAX_COMMAND_BYTES {
            return Err(format!(
                "A command may have at most {} MiB, so nothing was run. Put the long text into a file with Write, and name that file.",
                MAX_COMMAND_BYTES >> 20
            ));
        }
        if bash.command.contains('\0') {
            return Err("The command contains a NUL character, which bash cannot take. Write it as $'\\0' or with printf.".into());
        }
        if bash.timeout.is_some_and(|timeout| timeout <= 0.0) {
            return Err("timeout must be a number of milliseconds above 0.".into());
        }
        Ok(bash)
    }
}

impl Run for BashInput {
    fn starts_job(&self) -> bool {
        self.run_in_background == Some(true) || self.pty == Some(true)
    }

    fn run<'a>(self: Box<Self>, context: Context<'a>) -> Pending<'a, Result<ToolResult, Error>> {
        Box::pin(async move {
            if context.call.cancel.is_cancelled() {
                return Ok(ToolResult::failure(
                    "The call was cancelled before the command started.",
                ));
            }
            let timeout = self
                .timeout
                .map(|ms| Duration::try_from_secs_f64(ms / 1000.0).unwrap_or(Duration::MAX));
            let result = if self.starts_job() {
                run_in_background(&self, timeout, context).await
            } else {
                run_in_foreground(&self.command, timeout, context).await
            };
            match result {
                Err(error) if error.spawn_error().is_some() => {
                    Ok(ToolResult::failure(format!("bash did not start: {error}.")))
                }
                result => result,
            }
        })
    }
}

impl BashInput {
    fn terminal(&self) -> Option<(u16, u16)> {
        (self.pty == Some(true))
            .then(|| (self.rows.map_or(24, NonZeroU16::get), self.cols.map_or(80, NonZeroU16::get)))
    }
}

async fn run_in_background(
    input: &BashInput,
    timeout: Option<Duration>,
    Context { runtime, jobs, call, asker, recording, .. }: Context<'_>,
) -> Result<ToolResult, Error> {
    let script = &input.command;
    let (instance, process, streams) = if let Some(size) = input.terminal() {
        let (instance, mut process, _) = runtime
            .start_bash(script, ShellMode::Terminal(size), &[Stream::Terminal; 3], asker)
            .await?;
        let terminal = process.take_terminal().ok_or(toolcell_sandbox::Error::Gone)?;
        (instance, process, JobStreams::to_terminal(terminal)?)
    } else {
        let (output, output_end) = output_pipe()?;
        let (input_end, input) = std::io::pipe()?;
        let streams = [input_end.as_fd(), output_end.as_fd(), output_end.as_fd()].map(Stream::Pipe);
        let (instance, process, _) =
            runtime.start_bash(script, ShellMode::Plain, &streams, asker).await?;
        (instance, process, JobStreams::to_pipes(input, output)?)
    };
    let held = (call.held_by_job.clone(), recording.clone());
    let job = jobs.adopt(script, instance, process, streams, timeout, held);
    Ok(outcome::job_started(job))
}

async fn run_in_foreground(
    script: &str,
    timeout: Option<Duration>,
    Context { runtime, memory, call, asker, .. }: Context<'_>,
) -> Result<ToolResult, Error> {
    let plan = &*runtime.plan;
    let Tuning { default_timeout, max_timeout, bash_output_bytes, .. } = plan.commands.tuning;
    let timeout = timeout.unwrap_or(default_timeout).min(max_timeout);
    let may_change_shell = runtime.shell.state().may_be_changed_by(script);
    let shell_mode = if may_change_shell { ShellMode::Reporting } else { ShellMode::Plain };
    let Started { instance, mut process, before, stdout, stderr } =
        runtime.start_in_foreground(script, shell_mode, asker).await?;
    let spill = Mutex::new(Spill::new(Arc::clone(&instance.outputs), bash_output_bytes));
    let exited = CancellationToken::new();
    let ((exit, interruption), stdout, stderr) = tokio::join!(
        async {
            let _exited = exited.drop_guard_ref();
            supervise(&mut process, Some(timeout), &call.cancel).await
        },
        Capture::read("stdout", stdout, &plan.redactor, &spill, call.output.as_ref(), &exited),
        Capture::read("stderr", stderr, &plan.redactor, &spill, call.output.as_ref(), &exited),
    );
    call.audit.note_exit(&exit, limit_name(Reached::by(&exit), interruption));
    let record = process.take_record().await;
    process.recycle();

    let mut result =
        outcome::describe(plan, script, &exit, interruption, [stdout, stderr], &lock(&spill));
    if !instance.sandbox.is_alive() {
        result.add_note("The cell was closed or killed while the command ran.");
    }
    if let Some(left) = exit.report.as_ref().and_then(|report| {
        runtime.shell.update(&before, report, |dir| plan.layout.keeps_shell_in(dir))
    }) {
        result.add_note(&format!(
            "{} is outside the working directories, so the next command starts in {}.",
            left.display(),
            plan.workdir().display()
        ));
    }
    let cwds = [before.cwd.as_path(), &runtime.shell.state().cwd];
    // An interruption or a limit has its own note.
    let has_failed = result.is_error && interruption.is_none() && Reached::by(&exit).is_none();
    let clues = Clues { command: script, output: &result.text(), cwds: &cwds, has_failed };
    let reporter = Reporter::new(plan, Some(&instance));
    let mut report = reporter.report(record);
    reporter.add_clues(&clues, Some(&memory.said), &mut report);
    report.add_to(&mut result);
    if plan.commands.tuning.stays_in_workdir {
        runtime.shell.reset_cwd();
    }
    runtime.start_spare(instance).await;
    Ok(result)
}

/// Tells the model the timeouts that are in force.
pub(super) fn describe_timeouts(schema: &mut Value, tuning: &Tuning) {
    schema["properties"]["timeout"]["description"] = format!(
        "Milliseconds until the command is ended. Default {}, at most {}.",
        tuning.default_timeout.as_millis(),
        tuning.max_timeout.as_millis()
    )
    .into();
}

/// What the Anthropic API's `bash` tool means by `restart`.
pub(crate) fn restart_shell(runtime: &Runtime) -> ToolResult {
    runtime.shell.reset_cwd();
    runtime.shell.reset_env();
    let text = "The shell's folder and variables are as they were at the start.";
    ToolResult::success(text, json!({}))
}
