//! A call that starts one program on the embedder's own streams, as `toolcell run` needs.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use serde_json::json;
use toolcell_sandbox::{Command, Exit, Process, Status, Streams};

use crate::bash::quote;
use crate::call::Call;
use crate::call::clues::Clues;
use crate::call::report::Report;
use crate::cell::Cell;
use crate::error::Error;
use crate::lock;
use crate::tools::Tool;

impl Cell {
    /// Starts a program in the working directory, on the given streams or on a new terminal of
    /// (rows, columns). It is judged, and passes PreToolUse hooks, as a Bash call would.
    pub async fn spawn(
        &self,
        argv: Vec<OsString>,
        streams: &Streams<'_>,
        terminal: Option<(u16, u16)>,
    ) -> Result<Process, Error> {
        let words: Vec<String> = argv.iter().map(|word| quote(&word.to_string_lossy())).collect();
        let mut call = Call::new("Bash", json!({ "command": words.join(" ") }));
        call.trail = self.begin_trail(&call).await?;
        let started = self.admit_and_start(&call, argv, streams, terminal).await;
        match &started {
            Ok(process) => drop(lock(&self.spawned).insert(process.call(), call.trail)),
            Err(_) => call.trail.write()?,
        }
        started
    }

    async fn admit_and_start(
        &self,
        call: &Call,
        mut argv: Vec<OsString>,
        streams: &Streams<'_>,
        terminal: Option<(u16, u16)>,
    ) -> Result<Process, Error> {
        let admitted = self.admit(call, &mut Vec::new()).await?.map_err(|refusal| {
            call.trail.note_result(&refusal, false);
            Error::Refused(self.redactor.redact(&refusal.text()).into())
        })?;
        let asker = self.asker_for(call, &admitted, self.closed.clone()).await;
        if let (Tool::Bash(rewritten), true) = (admitted.tool, *admitted.input != call.input) {
            argv = vec![self.shell.bash().into(), "-c".into(), rewritten.command.into()];
        }
        let cwd: OsString = self.workdir().into();
        let env = self.env.clone().into_iter().chain([("PWD".into(), cwd.clone())]).collect();
        let command = Command { argv, env, cwd, terminal, ..Command::default() };
        Ok(self.start(&command, streams, Some(&asker)).await?.1)
    }

    /// What a command of [`Cell::spawn`] was refused, and what it changed.
    pub async fn report_on(&self, process: &Process) -> Report {
        let instance = Arc::clone(&*self.instance.lock().await);
        self.rules.report(Some(&instance), process.take_record().await, &self.redactor)
    }

    /// Adds the reads that `output`, from a command of [`Cell::spawn`], says have failed.
    pub async fn infer_refused_reads(&self, output: &str, report: &mut Report) {
        let clues = Clues { command: "", output, cwds: &[self.workdir()], has_failed: false };
        let instance = Arc::clone(&*self.instance.lock().await);
        self.weigh(Some(&instance), &clues, None, report);
    }

    /// As [`Cell::infer_refused_reads`], and looks further if the command has failed.
    pub async fn explain_exit(
        &self,
        argv: &[OsString],
        output: &str,
        exit: &Exit,
        report: &mut Report,
    ) {
        let command = argv.join(OsStr::new(" "));
        let clues = Clues {
            command: &command.to_string_lossy(),
            output,
            cwds: &[self.workdir()],
            has_failed: exit.status != Status::Code(0),
        };
        let instance = Arc::clone(&*self.instance.lock().await);
        self.weigh(Some(&instance), &clues, None, report);
    }

    /// Writes the audit log's line for a command of [`Cell::spawn`] that has ended.
    pub fn audit_exit(&self, process: &Process, exit: &Exit, report: &Report) -> Result<(), Error> {
        let trail = lock(&self.spawned).remove(&process.call()).unwrap_or_default();
        trail.note_exit(exit, exit.limit.map(Into::into));
        trail.note_report(report);
        trail.write()
    }
}
