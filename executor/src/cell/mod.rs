//! The public handle. It only joins the layers.

mod program;
mod raw;

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use toolcell_guest::{RawOp, lock};
use toolcell_policy::{Decision, Mode};
use toolcell_sandbox as sandbox;
use toolcell_sandbox::{CallId, Exit, Launch, Process, Stream, Streams};

pub use self::program::{Finished, Program, Running};
use crate::admit::{Admission, Approver, Parse};
use crate::audit::{Auditor, Progress};
use crate::history::{Historian, History, Recorded, Recording};
use crate::jobs::Jobs;
use crate::lane::Lane;
use crate::leftovers::remove_leftovers;
use crate::model::dialects::Translation;
use crate::model::{
    AuditDraft, AuditStatus, Call, CellOptions, Client, Error, FileEntry, FileInfo, FilePiece,
    FileRead, FileWrite, Isolation, JobOutput, JobStatus, LimitOptions, ModeChange, Notes,
    ProcessOutput, ProcessRequest, Reached, Reversal, Step, ToolResult, UndoOptions, Writes,
    dialects,
};
use crate::network::{Gateway, ProxyPlace};
use crate::plan::{Host, Plan};
use crate::report::{Clues, Report, Reporter};
use crate::runtime::{Runtime, host_refuses_namespaces, output_pipe};
use crate::secrets::Redactor;
use crate::tools;
use crate::tools::{Context, Run, ToolDefinition, ToolMemory};

/// A place where one agent's tool calls run. Calls may run concurrently.
pub struct Cell {
    runtime: Arc<Runtime>,
    admission: Admission,
    auditor: Auditor,
    historian: Historian,
    jobs: Jobs,
    memory: ToolMemory,
    /// The programs of [`Cell::spawn`] that still run.
    spawned: Mutex<HashMap<CallId, Spawned>>,
}

#[derive(Clone, Default)]
struct Spawned {
    audit: AuditDraft,
    recording: Recording,
    progress: Progress,
}

impl Cell {
    /// Builds a cell, in the strongest isolation that `options` allow and the host offers. If any
    /// layer cannot be set up, this fails and nothing has run.
    pub async fn open(options: CellOptions, client: impl Client) -> Result<Self, Error> {
        use sandbox::Isolation::{LandlockOnly, Namespaces};
        options.check_names()?;
        let client: Arc<dyn Client> = Arc::new(client);
        let open_in = |isolation| Self::open_in(isolation, &options, Arc::clone(&client));
        match options.isolation {
            Isolation::Namespaces => open_in(Namespaces).await,
            Isolation::Landlock => open_in(LandlockOnly).await,
            Isolation::Auto => match open_in(Namespaces).await {
                Err(error) if host_refuses_namespaces(&error).await => open_in(LandlockOnly).await,
                opened => opened,
            },
        }
    }

    async fn open_in(
        isolation: sandbox::Isolation,
        options: &CellOptions,
        client: Arc<dyn Client>,
    ) -> Result<Self, Error> {
        // First, so that the namespaces are made while the settings are read.
        let launch = Launch::start(isolation)?;
        // The settings may hold any number of rules.
        Lane::step_aside().await;
        remove_leftovers();
        let proxy = ProxyPlace::choose(isolation)?;
        let plan = Plan::new(options, Some(Host { isolation, proxy_port: proxy.port }))?;
        plan.history.iter().for_each(Historian::prepare);

        let notes = Notes::default();
        let approver = Arc::new(Approver::new(Arc::clone(&client), &plan, options, notes.clone()));
        let gateway = Arc::new(Gateway::new(&plan, proxy, Arc::clone(&approver), notes.clone())?);
        let runtime = Arc::new(Runtime::open(launch, plan, options, gateway.clone(), notes).await?);
        let auditor = Auditor::new(options.audit_log.clone(), Arc::clone(&runtime.plan));
        gateway.tell_of_connections(auditor.connection_writer());
        Ok(Self {
            admission: Admission::new(Arc::clone(&runtime), approver),
            auditor,
            historian: Historian::new(&runtime)?,
            jobs: Jobs::new(client, runtime.plan.redactor.clone()),
            memory: ToolMemory::default(),
            spawned: Mutex::default(),
            runtime,
        })
    }

    /// Runs a tool call. A refusal or a failure of the tool is an `Ok` result with `is_error`.
    pub async fn call(&self, call: Call) -> Result<ToolResult, Error> {
        self.perform(call, &tools::parse).await
    }

    /// The way of every call and raw method. `parse` checks an input, and says what to run for it.
    async fn perform(
        &self,
        mut call: Call,
        parse: &Parse<'_, Box<dyn Run>>,
    ) -> Result<ToolResult, Error> {
        let Self { runtime, admission, auditor, historian, jobs, memory, .. } = self;
        runtime.step_aside_if_costly(&call.input).await;
        call.audit = auditor.begin(&call, runtime).await?;
        let mut notes = Vec::new();
        let recording = &historian.begin(&call).await?;

        let work = async {
            // Translate: other names and shapes of a tool become Claude Code's.
            call.editor = dialects::editor_of(&call.name);
            match runtime.translate(&call.name, &call.input).await? {
                None if call.raw.is_some() => {}
                None => notes.extend(tools::note_on_unknown_inputs(&call.name, &call.input)),
                Some(Ok(Translation::Tool(name, input))) => {
                    (call.name, call.input) = (name.into(), input);
                }
                Some(Ok(Translation::RestartShell)) => return Ok(tools::restart_shell(runtime)),
                Some(Err(why)) => return Ok(ToolResult::failure(why)),
            }

            // Admit: hooks, the policy, the user.
            let admitted = match admission.admit(&call, parse, &mut notes).await? {
                Ok(admitted) => admitted,
                Err(refusal) => return Ok(refusal),
            };

            // Run. Its processes may ask the user until it is over, and a job's until the cell closes.
            let (started, over) = (Instant::now(), runtime.closed.child_token());
            let asker = &admission.asker_for(&call, &admitted, over.clone()).await;
            let _over = (!admitted.tool.starts_job()).then(|| over.drop_guard());
            let context = Context {
                runtime,
                jobs,
                memory,
                call: &call,
                file: admitted.file.as_ref(),
                asker,
                recording,
            };
            let mut result = admitted.tool.run(context).await?;
            admission.hooks.run_after(&call, &admitted.input, &mut result, started.elapsed()).await;
            Ok(result)
        };
        let mut outcome: Result<ToolResult, Error> = recording.scope(work).await;

        // Report: to the history, to the model, and to the audit log.
        let started = outcome.as_ref().ok().filter(|_| call.name == "Bash");
        let job = started.and_then(|result| jobs.get(result.data["job_id"].as_str()?).ok());
        let recorded = if job.is_none() { Some(recording.finish().await) } else { None };
        if let Ok(result) = &mut outcome {
            recorded.inspect(|recorded| recorded.add_to(result));
            // A raw file method has no place for them, so they wait for a result that has.
            let is_heard = call.raw.is_none() || call.name == "Bash";
            notes.extend(is_heard.then(|| self.take_notes()).into_iter().flatten());
            notes.iter().for_each(|note| result.add_note(note));
            if self.redactor().is_active() {
                self.redactor().clean_result(result);
            }
            call.audit.note_result(result, call.cancel.is_cancelled());
        }
        let written = auditor.write(&call.audit);
        // Only now, so that the end of a job cannot come before its start.
        if let Some(job) = job {
            auditor.write_when_ended(job, call.audit);
        }
        written.and(outcome)
    }

    /// Decides a call of any tool. This runs nothing, not even hooks.
    pub async fn check(&self, tool: &str, input: &Value) -> Result<Decision, Error> {
        self.admission.check(tool, input).await
    }

    /// Runs a program to its end, with no input, and collects its output. It is judged, and passes
    /// PreToolUse hooks, as a Bash call would. What it leaves running lives until the cell closes.
    ///
    /// If the program itself is refused, this returns [`Error::Refused`]. What is refused while it runs
    /// is in the result.
    pub async fn run(
        &self,
        argv: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Finished, Error> {
        let (output, output_end) = output_pipe()?;
        let to_pipe = Stream::Pipe(output_end.as_fd());
        let running = self
            .start(Program { streams: [Stream::Null, to_pipe, to_pipe], ..Program::new(argv) })
            .await?;
        drop(output_end);
        let mut finished = running.finish_reading(output).await;
        finished.audit_error.take().map_or(Ok(finished), Err)
    }

    /// As [`Cell::run`], on the caller's own pipes or on a terminal, as `toolcell run` does. Read each
    /// pipe while the program runs, since a full one blocks it.
    pub async fn start(&self, program: Program<'_>) -> Result<Running<'_>, Error> {
        let process = self.spawn(program.argv.clone(), &program.streams, program.terminal).await?;
        Ok(Running::new(self, program.argv, process))
    }

    /// Changes the mode. When this returns from entering plan mode, nothing that was started
    /// earlier can write any more.
    pub async fn set_mode(&self, new_mode: Mode) -> Result<ModeChange, Error> {
        self.runtime.set_mode(new_mode, |freeze| self.jobs.describe_freeze(new_mode, freeze)).await
    }

    /// As [`Cell::set_mode`], for the mode that is named [`Mode::AUTO`].
    pub async fn set_auto_mode(&self) -> Result<ModeChange, Error> {
        self.runtime.plan.check_auto_mode()?;
        self.set_mode(Mode::AcceptEdits).await
    }

    /// Ends every process of the cell, and waits until they are gone.
    pub async fn close(&self) {
        self.runtime.close().await;
        self.auditor.close().await;
    }

    /// In place of [`Cell::close`], for a program that is about to exit and so ends the cell anyway.
    /// It keeps the cache store within its cap, and waits for nothing else.
    pub async fn leave(&self) {
        self.runtime.leave().await;
    }

    // The raw methods. A refusal is `Error::Denied`, and a failed system call is `Error::Io`.

    /// Runs a program to its end, with its input and output as bytes. It is judged as a Bash call.
    pub async fn run_process(&self, request: ProcessRequest) -> Result<ProcessOutput, Error> {
        raw::run_process(self, request).await
    }

    /// Reads a file, or a piece of it. It is judged as a Read.
    pub async fn read_file(&self, read: FileRead) -> Result<FilePiece, Error> {
        raw::read_file(self, read).await
    }

    /// Writes a file, and returns its size. It is judged as a Write, but needs no Read first.
    pub async fn write_file(&self, write: FileWrite) -> Result<u64, Error> {
        raw::write_file(self, write).await
    }

    /// What a path leads to. It is judged as a Read.
    pub async fn stat(&self, path: &str) -> Result<FileInfo, Error> {
        raw::ask(self, ("file/stat", json!({ "path": path })), RawOp::Stat, Vec::new()).await
    }

    /// A folder's entries, by name. It is judged as a Read.
    pub async fn list_dir(&self, path: &str) -> Result<Vec<FileEntry>, Error> {
        raw::ask(self, ("file/list", json!({ "path": path })), RawOp::List, Vec::new()).await
    }

    /// Makes a folder; with `recursive`, as `mkdir -p` does. It is judged as an Edit.
    pub async fn make_dir(&self, path: &str, recursive: bool) -> Result<(), Error> {
        let method = ("file/mkdir", json!({ "path": path, "recursive": recursive }));
        raw::ask(self, method, RawOp::Mkdir { recursive }, Vec::new()).await
    }

    /// Removes a file, a link or an empty folder; with `recursive`, any folder. It is judged as an Edit,
    /// and what is in the folder as a command's writes are.
    pub async fn remove(&self, path: &str, recursive: bool) -> Result<(), Error> {
        let method = ("file/remove", json!({ "path": path, "recursive": recursive }));
        raw::ask(self, method, RawOp::Remove { recursive }, Vec::new()).await
    }

    /// Runs a hook that an agent has started itself, as the cell would run one of its own: unjudged, and
    /// out of the reach of what commands have exported. Only `argv`, `env`, `stdin` and `cancel` count.
    pub async fn run_hook(&self, request: ProcessRequest) -> Result<ProcessOutput, Error> {
        let call = Call::new("hook", json!({ "command": request.argv.last() }));
        let recording = self.historian.begin(&call).await?;
        let output = recording.scope(self.admission.hooks.run_for_agent(request)).await;
        recording.finish().await;
        output
    }

    // Jobs.

    /// A job's output from byte `offset` on. If there is none yet, waits up to `wait` for some.
    pub async fn job_output(
        &self,
        job_id: &str,
        offset: u64,
        wait: Duration,
    ) -> Result<JobOutput, Error> {
        let job = self.jobs.get(job_id)?;
        let (mut output, report) = job.news(&self.runtime.plan, offset, wait, None).await;
        output.denials = report.denials;
        output.changes = report.changes;
        output.changes_truncated = report.changes_truncated;
        Ok(output)
    }

    /// Writes to a job's standard input, and then closes it if `close` is set.
    pub async fn job_input(&self, job_id: &str, text: &str, close: bool) -> Result<(), Error> {
        let job = self.jobs.get(job_id)?;
        // What is typed into a shell is as much a command as a call is.
        let call = Call::new("job/input", json!({ "text": text, "close": close }));
        let audit = self.auditor.begin(&call, &self.runtime).await?;
        let delivered = job.input(text.as_bytes(), close).await;
        audit.note(|entry| {
            entry.job_id = Some(job_id.into());
            entry.status = if delivered.is_ok() { AuditStatus::Ok } else { AuditStatus::Error };
        });
        self.auditor.write(&audit).and(delivered)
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

    // The working directory's history. `History` has the same for a program without a cell.

    /// The steps of all its cells, oldest first.
    pub async fn history(&self) -> Result<Vec<Step>, Error> {
        self.historian.consult(History::steps).await
    }

    /// What a step has changed, as a patch that `git apply` takes.
    pub async fn diff(&self, step: u64) -> Result<String, Error> {
        self.historian.diff(step).await
    }

    /// Takes back the last step, or the steps that `options` name. It fails while any call or job runs there.
    pub async fn undo(&self, options: UndoOptions) -> Result<Reversal, Error> {
        self.historian.consult(move |history| history.undo(options, |_| {})).await
    }

    /// Reverses the last undo.
    pub async fn redo(&self, options: UndoOptions) -> Result<Reversal, Error> {
        self.historian.consult(move |history| history.redo(options, |_| {})).await
    }

    // Facts about the cell.

    /// Whether its calls can be undone.
    pub fn has_history(&self) -> bool {
        self.historian.is_on()
    }

    /// Names the cell in the audit log.
    pub fn session_id(&self) -> &str {
        &self.runtime.plan.session_id
    }

    /// The working directory, with symbolic links resolved.
    pub fn workdir(&self) -> &Path {
        self.runtime.plan.workdir()
    }

    /// The mode in force.
    pub async fn mode(&self) -> Mode {
        self.runtime.mode().await
    }

    /// The limits in force, defaults included.
    pub fn limits(&self) -> LimitOptions {
        self.runtime.plan.layout.spec.limits.into()
    }

    /// The cap on what it adds to its folders, in MiB.
    pub fn disk_mb(&self) -> Option<u64> {
        self.runtime.plan.disk_mb
    }

    /// `cgroup` or `watcher`.
    pub fn limits_by(&self) -> &'static str {
        if self.runtime.has_cgroup { "cgroup" } else { "watcher" }
    }

    /// The isolation in force, which is never [`Isolation::Auto`].
    pub fn isolation(&self) -> Isolation {
        match self.runtime.plan.layout.spec.isolation() {
            sandbox::Isolation::Namespaces => Isolation::Namespaces,
            sandbox::Isolation::LandlockOnly => Isolation::Landlock,
        }
    }

    /// How writes reach the working directories.
    pub fn writes(&self) -> Writes {
        if self.runtime.plan.layout.spec.brokers_writes { Writes::Brokered } else { Writes::Direct }
    }

    /// The names of the protections that this cell lacks.
    pub fn unenforced(&self) -> &[&'static str] {
        &self.runtime.unenforced
    }

    /// What the user should know about how the cell was opened.
    pub fn warnings(&self) -> &[String] {
        &self.runtime.warnings
    }

    /// The tools, without those that a deny rule refuses altogether.
    pub fn tools(&self) -> Vec<ToolDefinition> {
        tools::definitions_for(&self.runtime.plan)
    }

    /// For the output of a [`Program`], which does not pass through the cell's results.
    pub fn redactor(&self) -> &Redactor {
        &self.runtime.plan.redactor
    }

    /// What toolcell has to say that no result has carried yet.
    pub fn take_notes(&self) -> Vec<String> {
        self.runtime.notes.take().iter().map(|note| self.redactor().redact(note).into()).collect()
    }

    // The single steps of `run`, in their order.

    /// The first step of [`Cell::start`]: starts a program in the working directory, on the given
    /// streams or on a new terminal of (rows, columns).
    pub async fn spawn(
        &self,
        argv: Vec<OsString>,
        streams: &Streams<'_>,
        terminal: Option<(u16, u16)>,
    ) -> Result<Process, Error> {
        let mut call = program::as_bash_call(&argv);
        call.audit = self.auditor.begin(&call, &self.runtime).await?;
        let recording = self.historian.begin(&call).await?;
        let program = Program { argv, streams: *streams, terminal };
        self.auditor.prepare_to_follow(&self.runtime).await?;
        let starting = program::admit_and_start(program, &call, &self.admission, &self.runtime);
        let started = recording.scope(starting).await;
        match &started {
            Ok(process) => {
                let instance = self.runtime.last_instance().await;
                let progress = self.auditor.follow(&instance, process.call(), &call.audit);
                let spawned = Spawned { audit: call.audit, recording, progress };
                lock(&self.spawned).insert(process.call(), spawned);
            }
            Err(_) => self.auditor.write(&call.audit)?,
        }
        started
    }

    /// What a command of [`Cell::spawn`] was refused, and what it changed.
    pub async fn report_on(&self, process: &Process) -> Report {
        let instance = self.runtime.last_instance().await;
        self.spawned(process).progress.finish().await;
        let record = process.take_record().await;
        Reporter::new(&self.runtime.plan, Some(&instance)).report(record)
    }

    /// Adds the reads that `output`, from a command of [`Cell::spawn`], says have failed.
    pub async fn infer_refused_reads(&self, output: &str, report: &mut Report) {
        let clues = Clues { command: "", output, cwds: &[self.workdir()], has_failed: false };
        self.add_clues(&clues, report).await;
    }

    async fn add_clues(&self, clues: &Clues<'_>, report: &mut Report) {
        let instance = self.runtime.last_instance().await;
        Reporter::new(&self.runtime.plan, Some(&instance)).add_clues(clues, None, report);
    }

    fn spawned(&self, process: &Process) -> Spawned {
        lock(&self.spawned).get(&process.call()).cloned().unwrap_or_default()
    }

    async fn finish_step(&self, process: &Process) -> Recorded {
        let Spawned { audit, recording, .. } = self.spawned(process);
        let recorded = recording.finish().await;
        audit.note(|entry| entry.step = recorded.step);
        recorded
    }

    /// Writes the audit log's line for a command of [`Cell::spawn`] that has ended.
    pub fn audit_exit(&self, process: &Process, exit: &Exit, report: &Report) -> Result<(), Error> {
        let Spawned { audit, .. } = lock(&self.spawned).remove(&process.call()).unwrap_or_default();
        audit.note_exit(exit, Reached::by(exit).map(Into::into));
        audit.note_report(report);
        self.auditor.write(&audit)
    }

    /// Says which limit a command of [`Cell::spawn`] ran into, if any.
    pub fn explain_limit(&self, exit: &Exit) -> Option<String> {
        Reached::by(exit).map(|limit| self.runtime.plan.explain_limit(limit))
    }
}
