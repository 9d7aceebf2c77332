//! One program in a cell, outside any tool call, as `toolcell run` needs.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};

use serde_json::json;
use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;
use toolcell_sandbox::{Command, Exit, Process, Status, Streams};

use super::Cell;
use crate::admit::Admission;
use crate::model::{Call, Error};
use crate::report::{Clues, Report};
use crate::runtime::{Runtime, discard_rest, pump, quote};
use crate::tools;

/// What [`Cell::start`] starts, in the working directory.
#[non_exhaustive]
pub struct Program<'a> {
    /// The program and its arguments. No shell reads them.
    pub argv: Vec<OsString>,
    /// Its standard input, output and error.
    pub streams: Streams<'a>,
    /// The rows and columns of a new terminal, for the streams that ask for one.
    pub terminal: Option<(u16, u16)>,
}

impl Program<'_> {
    /// With `/dev/null` for all three streams.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            streams: Streams::default(),
            terminal: None,
        }
    }
}

/// A program of [`Cell::start`]. Only [`Running::finish`] writes its line in the audit log.
pub struct Running<'a> {
    cell: &'a Cell,
    argv: Vec<OsString>,
    process: Process,
    report: Option<Report>,
}

/// How a [`Program`] ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished {
    /// How it ended.
    pub exit: Exit,
    /// The end of what it printed. [`Cell::run`] keeps the last MiB of both streams, with secrets redacted.
    pub output: String,
    /// What it was refused, and what it changed.
    pub report: Report,
    /// Its step in the history, if it changed something.
    pub step: Option<u64>,
    /// What to tell the person who ran it, a line each: refusals, and the limit that it ran into.
    pub remarks: Vec<String>,
    /// Set if its line in the audit log could not be written. [`Cell::run`] returns that as an error.
    pub audit_error: Option<Error>,
}

impl<'a> Running<'a> {
    pub(super) fn new(cell: &'a Cell, argv: Vec<OsString>, process: Process) -> Self {
        Self { cell, argv, process, report: None }
    }

    /// For signals and the terminal.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Waits for its end. After this, closing the cell loses nothing of its report.
    pub async fn wait(&mut self) -> Exit {
        let exit = self.process.wait().await;
        if self.report.is_none() {
            self.report = Some(self.cell.report_on(&self.process).await);
        }
        exit
    }

    pub(super) async fn finish_reading(mut self, pipe: Receiver) -> Finished {
        const KEPT_BYTES: usize = 1 << 20;
        let (exited, mut newest) = (CancellationToken::new(), VecDeque::new());
        let mut pump = pump(&pipe, &exited, self.cell.redactor());
        let read = async {
            while let Some(bytes) = pump.next().await {
                newest.extend(bytes);
                newest.drain(..newest.len().saturating_sub(KEPT_BYTES));
            }
        };
        tokio::join!(read, async {
            self.wait().await;
            exited.cancel();
        });
        discard_rest(pipe);
        self.finish(&String::from_utf8_lossy(newest.make_contiguous())).await
    }

    /// Waits for its end, and reports. `output` is the end of what it printed, if the caller has that.
    /// It is searched for reads that were refused.
    pub async fn finish(mut self, output: &str) -> Finished {
        let exit = self.wait().await;
        let (cell, mut report) = (self.cell, self.report.unwrap_or_default());
        let command = self.argv.join(OsStr::new(" "));
        let clues = Clues {
            command: &command.to_string_lossy(),
            output,
            cwds: &[cell.workdir()],
            has_failed: exit.status != Status::Code(0),
        };
        cell.add_clues(&clues, &mut report).await;
        let recorded = cell.finish_step(&self.process).await;
        let audit_error = cell.audit_exit(&self.process, &exit, &report).err();
        let remarks =
            report.remarks().into_iter().chain(cell.explain_limit(&exit)).chain(recorded.notes);
        Finished {
            remarks: remarks.chain(cell.take_notes()).collect(),
            step: recorded.step,
            output: output.into(),
            exit,
            report,
            audit_error,
        }
    }
}

/// The call that rules and hooks see for a program.
pub(super) fn as_bash_call(argv: &[OsString]) -> Call {
    let words: Vec<String> = argv.iter().map(|word| quote(&word.to_string_lossy())).collect();
    Call::new("Bash", json!({ "command": words.join(" ") }))
}

pub(super) async fn admit_and_start(
    Program { mut argv, streams, terminal }: Program<'_>,
    call: &Call,
    admission: &Admission,
    runtime: &Runtime,
) -> Result<Process, Error> {
    let plan = &runtime.plan;
    let admitted =
        admission.admit(call, &tools::parse, &mut Vec::new()).await?.map_err(|refusal| {
            call.audit.note_result(&refusal, false);
            Error::Refused(plan.redactor.redact(&refusal.text()).into())
        })?;
    let asker = admission.asker_for(call, &admitted, runtime.closed.clone()).await;
    if *admitted.input != call.input {
        // A hook has rewritten it.
        let script = admitted.input["command"].as_str().unwrap_or_default();
        argv = vec![plan.commands.bash.clone().into(), "-c".into(), script.into()];
    }
    let cwd: OsString = plan.workdir().into();
    let env = plan.commands.env.clone().into_iter().chain([("PWD".into(), cwd.clone())]).collect();
    let command = Command { argv, env, cwd, terminal, ..Command::default() };
    Ok(runtime.start(&command, &streams, Some(&asker)).await?.1)
}
