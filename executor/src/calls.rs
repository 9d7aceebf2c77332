//! The course of a call: translation, admission, the tool, hooks, and the audit log.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use toolcell_policy::{Access, Files};
use toolcell_sandbox::{Command, Exit, Process, Streams};

use crate::audit::AuditStatus;
use crate::bash::quote;
use crate::call::Call;
use crate::cell::Cell;
use crate::dialects::{self, Translation};
use crate::error::Error;
use crate::gate::Admitted;
use crate::locate::Locator;
use crate::lock;
use crate::report::Report;
use crate::result::{Content, ToolResult};
use crate::tools::Tool;

impl Cell {
    /// Runs a tool call. A refusal or a failure of the tool is an `Ok` result with `is_error`.
    pub async fn call(&self, mut call: Call) -> Result<ToolResult, Error> {
        call.trail = self.begin_trail(&call).await?;
        let mut outcome = self.translate_and_run(&mut call).await;
        if let Ok(result) = &mut outcome {
            if let Some(Content::Text { text }) =
                result.content.first_mut().filter(|_| call.edits_unread_files && result.is_error)
            {
                dialects::reword_for_editor(text);
            }
            self.take_notes().iter().for_each(|note| result.add_note(note));
            if self.redactor.is_active() {
                self.redactor.clean_result(result);
            }
            call.trail.note_result(result, call.cancel.is_cancelled());
        }
        let written = call.trail.write();
        // Only now, so that the end of a job cannot come before its start.
        if let Some(job) = outcome
            .as_ref()
            .ok()
            .filter(|_| call.name == "Bash")
            .and_then(|result| self.jobs.get(result.data["job_id"].as_str()?).ok())
        {
            self.audit_end_of(job, call.trail);
        }
        written.and(outcome)
    }

    pub(crate) async fn translate(
        &self,
        name: &str,
        input: &Value,
    ) -> Result<Option<Result<Translation, String>>, Error> {
        let instance =
            if dialects::edits_unread_files(name) { Some(self.instance().await?) } else { None };
        let files = Locator {
            layout: &self.rules.layout,
            cell_root: instance.as_ref().map(|instance| instance.sandbox.root()),
        };
        Ok(dialects::translate(name, input, |path| {
            files.resolve(&self.shell.state().cwd.join(path), Access::Read).is_dir
        }))
    }

    async fn translate_and_run(&self, call: &mut Call) -> Result<ToolResult, Error> {
        call.edits_unread_files = dialects::edits_unread_files(&call.name);
        match self.translate(&call.name, &call.input).await? {
            None => {}
            Some(Ok(Translation::Tool(name, input))) => {
                (call.name, call.input) = (name.into(), input)
            }
            Some(Ok(Translation::RestartShell)) => {
                self.shell.reset_cwd();
                self.shell.reset_env();
                return Ok(ToolResult::success(
                    "The shell's folder and variables are as they were at the start.",
                    json!({}),
                ));
            }
            Some(Err(why)) => return Ok(ToolResult::failure(why)),
        }
        let mut notes = Vec::new();
        let mut result = match self.admit(call, &mut notes).await? {
            Ok(admitted) => self.run(call, admitted).await?,
            Err(refusal) => refusal,
        };
        notes.iter().for_each(|note| result.add_note(note));
        Ok(result)
    }

    async fn run(&self, call: &Call, admitted: Admitted<'_>) -> Result<ToolResult, Error> {
        let (started, over) = (Instant::now(), self.closed.child_token());
        let asker = self.asker_for(call, &admitted, over.clone()).await;
        let Admitted { tool, input, file, .. } = admitted;
        // A job's processes may go on asking.
        let _over =
            (!matches!(&tool, Tool::Bash(bash) if bash.starts_job())).then(|| over.drop_guard());
        let mut result = match (tool, file) {
            (Tool::Bash(input), _) => self.call_bash(&input, call, &asker).await?,
            (Tool::TaskOutput(input), _) => self.call_task_output(&input, call).await?,
            (Tool::TaskStop(input), _) => self.call_task_stop(&input).await,
            (Tool::File(tool), Some(file)) => self.call_file_tool(tool, file, call, asker).await?,
            (Tool::File(_), None) => ToolResult::failure("The call names no file."),
        };
        self.run_post_hooks(call, &input, &mut result, started.elapsed()).await;
        Ok(result)
    }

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
        self.rules.report(&instance, process.take_record().await, &[], &[], &self.redactor)
    }

    /// Adds the reads that `output`, from a command of [`Cell::spawn`], says have failed.
    pub async fn infer_refused_reads(&self, output: &str, report: &mut Report) {
        let instance = Arc::clone(&*self.instance.lock().await);
        self.rules.infer_reads(&instance, &[output], &[self.workdir()], &mut report.denials);
        self.redactor.clean_report(&mut report.denials, &mut []);
    }

    /// Writes the audit log's line for a command of [`Cell::spawn`] that has ended.
    pub fn audit_exit(&self, process: &Process, exit: &Exit, report: &Report) -> Result<(), Error> {
        let trail = lock(&self.spawned).remove(&process.call()).unwrap_or_default();
        trail.note_exit(exit, exit.limit.map(Into::into));
        trail.note_report(report);
        trail.write()
    }

    fn audit_end_of(&self, job: Arc<crate::jobs::Job>, trail: crate::trail::Trail) {
        if self.audit_log.is_none() {
            return;
        }
        let (rules, redactor) = (Arc::clone(&self.rules), self.redactor.clone());
        self.job_audits.spawn(async move {
            let (exit, limit) = job.end().await;
            trail.note(|entry| entry.name = "job/exited".into());
            exit.iter().for_each(|exit| trail.note_exit(exit, limit));
            if let Some(instance) = job.instance.upgrade() {
                trail.note_report(&rules.report(
                    &instance,
                    instance.sandbox.record(job.call).await,
                    &[],
                    &[],
                    &redactor,
                ));
            }
            // It is kept, and the next call hears of the failure.
            let _ = trail.write();
        });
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
            (entry.job_id, entry.status) = (
                Some(job_id.into()),
                if delivered.is_ok() { AuditStatus::Ok } else { AuditStatus::Error },
            )
        });
        trail.write().and(delivered)
    }
}
