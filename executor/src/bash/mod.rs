//! The Bash tool.

mod capture;
mod exports;
mod outcome;
mod output_store;
mod shell;
mod spare;
mod wrapper;

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;
use toolcell_sandbox::{Asker, Exit, Process, SpawnError, Stream, Streams};

use self::capture::{Capture, Spill};
pub(crate) use self::capture::{output_pipe, pump, whole_characters};
pub(crate) use self::outcome::{code_and_signal, limit_name};
pub(crate) use self::output_store::{OutputFile, OutputStore};
pub(crate) use self::shell::Shell;
use self::shell::ShellState;
pub(crate) use self::spare::Spare;
use self::wrapper::Manner;
pub(crate) use self::wrapper::quote;
use crate::call::Call;
use crate::call::clues::Clues;
use crate::call::result::ToolResult;
use crate::cell::Cell;
use crate::cell::instance::Instance;
use crate::error::Error;
use crate::jobs::Wires;
use crate::lock;
use crate::tools::BashInput;

/// Time for a process substitution to write its last lines after bash has exited.
const STRAGGLER_PAUSE: Duration = Duration::from_millis(15);

/// A bash in the foreground, and our ends of its output.
struct Started {
    instance: Arc<Instance>,
    process: Process,
    before: ShellState,
    stdout: Receiver,
    stderr: Receiver,
}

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

impl Cell {
    pub(crate) async fn call_bash(
        &self,
        input: &BashInput,
        call: &Call,
        asker: &Asker,
    ) -> Result<ToolResult, Error> {
        if call.cancel.is_cancelled() {
            return Ok(ToolResult::failure("The call was cancelled before the command started."));
        }
        let timeout = input
            .timeout
            .map(|ms| Duration::try_from_secs_f64(ms / 1000.0).unwrap_or(Duration::MAX));
        let result = if input.starts_job() {
            self.run_in_background(call, input, timeout, asker).await
        } else {
            self.run_in_foreground(
                &input.command,
                timeout.unwrap_or(self.tuning.default_timeout).min(self.tuning.max_timeout),
                call,
                asker,
            )
            .await
        };
        match result {
            Err(error) if error.spawn_error().is_some() => {
                Ok(ToolResult::failure(format!("bash did not start: {error}.")))
            }
            result => result,
        }
    }

    /// Starts bash, and repairs what an earlier command may have done to keep it from starting.
    async fn start_bash(
        &self,
        script: &str,
        manner: Manner,
        streams: &Streams<'_>,
        asker: &Asker,
    ) -> Result<(Arc<Instance>, Process, ShellState), Error> {
        loop {
            let state = self.shell.state();
            let error = match self
                .start(&self.shell.command(&state, script, manner), streams, Some(asker))
                .await
            {
                Ok((instance, process)) => return Ok((instance, process, state)),
                Err(error) => error,
            };
            let note = match error.spawn_error() {
                Some(SpawnError::Cwd(_)) if self.shell.reset_cwd() => format!(
                    "The current folder {} no longer exists or cannot be entered, so this ran in {}.",
                    state.cwd.display(),
                    self.workdir().display()
                ),
                Some(SpawnError::Exec(libc::E2BIG)) if self.shell.reset_env() => {
                    "The exported variables had grown too large to start a program, and were reset."
                        .into()
                }
                _ => return Err(error),
            };
            self.note(note);
        }
    }

    async fn run_in_background(
        &self,
        call: &Call,
        input: &BashInput,
        timeout: Option<Duration>,
        asker: &Asker,
    ) -> Result<ToolResult, Error> {
        let script = &input.command;
        let (instance, process, wires) = if let Some(size) = input.terminal() {
            let (instance, mut process, _) = self
                .start_bash(script, Manner::Terminal(size), &[Stream::Terminal; 3], asker)
                .await?;
            let terminal = process.take_terminal().ok_or(toolcell_sandbox::Error::Gone)?;
            (instance, process, Wires::to_terminal(terminal)?)
        } else {
            let (output, output_end) = output_pipe()?;
            let (input_end, input) = std::io::pipe()?;
            let streams =
                [input_end.as_fd(), output_end.as_fd(), output_end.as_fd()].map(Stream::Pipe);
            let (instance, process, _) =
                self.start_bash(script, Manner::Plain, &streams, asker).await?;
            (instance, process, Wires::to_pipes(input, output)?)
        };
        let job =
            self.jobs.adopt(script, instance, process, wires, timeout, call.held_by_job.clone());
        Ok(outcome::job_started(job))
    }

    async fn start_in_foreground(
        &self,
        script: &str,
        manner: Manner,
        asker: &Asker,
    ) -> Result<Started, Error> {
        let (stdout, stdout_end) = output_pipe()?;
        let (stderr, stderr_end) = output_pipe()?;
        let streams =
            [Stream::Null, Stream::Pipe(stdout_end.as_fd()), Stream::Pipe(stderr_end.as_fd())];
        let (instance, process, before) = self.start_bash(script, manner, &streams, asker).await?;
        Ok(Started { instance, process, before, stdout, stderr })
    }

    async fn run_in_foreground(
        &self,
        script: &str,
        timeout: Duration,
        call: &Call,
        asker: &Asker,
    ) -> Result<ToolResult, Error> {
        let may_change_shell = self.shell.state().may_be_changed_by(script);
        let manner = if may_change_shell { Manner::Reporting } else { Manner::Plain };
        let Started { instance, mut process, before, stdout, stderr } =
            match self.run_on_spare(script, manner, asker).await {
                Some(started) => started,
                None => self.start_in_foreground(script, manner, asker).await?,
            };
        let spill =
            Mutex::new(Spill::new(Arc::clone(&instance.outputs), self.tuning.bash_output_bytes));
        let exited = CancellationToken::new();
        let ((exit, interruption), stdout, stderr) = tokio::join!(
            async {
                let _exited = exited.drop_guard_ref();
                supervise(&mut process, Some(timeout), &call.cancel).await
            },
            Capture::read("stdout", stdout, &self.redactor, &spill, call.output.as_ref(), &exited),
            Capture::read("stderr", stderr, &self.redactor, &spill, call.output.as_ref(), &exited),
        );
        call.trail.note_exit(&exit, limit_name(exit.limit, interruption));
        let record = process.take_record().await;
        process.recycle();

        let mut result =
            self.describe(script, &exit, interruption, [stdout, stderr], &lock(&spill));
        if !instance.sandbox.is_alive() {
            result.add_note("The cell was closed or killed while the command ran.");
        }
        if let Some(left) = exit.report.and_then(|report| {
            self.shell.update(&before, &report, |dir| self.rules.layout.keeps_shell_in(dir))
        }) {
            result.add_note(&format!(
                "{} is outside the working directories, so the next command starts in {}.",
                left.display(),
                self.workdir().display()
            ));
        }
        let cwds = [before.cwd.as_path(), &self.shell.state().cwd];
        // An interruption or a limit has its own note.
        let has_failed = result.is_error && interruption.is_none() && exit.limit.is_none();
        let clues = Clues { command: script, output: &result.text(), cwds: &cwds, has_failed };
        let mut report = self.rules.report(Some(&instance), record, &self.redactor);
        self.weigh(Some(&instance), &clues, Some(&self.blind_spots), &mut report);
        report.add_to(&mut result);
        if self.tuning.stays_in_workdir {
            self.shell.reset_cwd();
        }
        self.start_spare(instance).await;
        Ok(result)
    }
}
