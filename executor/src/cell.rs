//! A cell as an agent uses it: a sandbox, a mode, a shell's memory and its jobs.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use toolcell_policy::Mode;
use toolcell_sandbox::{self as sandbox, Command, Exit, Process, StoppedCall, Streams, Unenforced};

use crate::bash::{OutputStore, Shell};
use crate::call::Call;
use crate::client::Client;
use crate::environment::{self, Environment};
use crate::error::Error;
use crate::file_calls::FileMemory;
use crate::jobs::{JobOutput, JobStatus, Jobs};
use crate::layout::{Layout, view_of};
use crate::options::CellOptions;
use crate::result::ToolResult;
use crate::tools::Tool;
use crate::{limits, lock};

/// A place where one agent's tool calls run. Calls may run concurrently.
pub struct Cell {
    pub(crate) layout: Layout,
    pub(crate) shell: Shell,
    pub(crate) files: FileMemory,
    pub(crate) jobs: Jobs,
    /// Held for reading from the choice of a view until the work is where a freeze finds it, so
    /// that nothing slips into the writable view while plan mode begins.
    pub(crate) mode: RwLock<Mode>,
    pub(crate) closed: CancellationToken,
    instance: tokio::sync::Mutex<Arc<Instance>>,
    env: Environment,
    unenforced: Vec<&'static str>,
    warnings: Vec<String>,
    /// What the next result must tell the model.
    notes: Mutex<Vec<String>>,
}

/// The part of a cell that is lost if its processes are killed.
pub(crate) struct Instance {
    pub sandbox: sandbox::Cell,
    pub outputs: Arc<OutputStore>,
}

/// What a change of mode did to running commands.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ModeChange {
    /// The mode now in force.
    pub mode: Mode,
    /// Jobs that are frozen until plan mode ends.
    pub paused_jobs: Vec<String>,
    /// Jobs that could not be frozen, and were ended.
    pub ended_jobs: Vec<String>,
    /// The names of other frozen processes, such as those started with `&`.
    pub paused_processes: Vec<String>,
    /// The names of other processes that were ended.
    pub ended_processes: Vec<String>,
}

impl Instance {
    async fn open(layout: &Layout) -> Result<Arc<Self>, Error> {
        let sandbox = sandbox::Cell::open(&layout.spec).await?;
        let outputs = Arc::new(OutputStore::new(sandbox.output_dir().try_clone_to_owned()?));
        Ok(Arc::new(Self { sandbox, outputs }))
    }
}

impl Cell {
    /// Builds a cell. If any layer cannot be set up, this fails and nothing has run.
    pub async fn open(options: CellOptions, client: impl Client) -> Result<Self, Error> {
        options.check_supported()?;
        let mode = options.mode.unwrap_or_default();
        let layout = Layout::new(&options.workdir, options.limits.resolve()?, mode)?;
        let bash = environment::find_bash();
        let env = environment::base(&layout.spec.home, &bash, &options.env)?;
        let instance = Instance::open(&layout).await?;
        let unenforced = instance.sandbox.unenforced().iter().map(|gap| match gap {
            Unenforced::UnixSocketsInGrants => "unix_sockets_in_workdir",
            Unenforced::PrivateSystemFiles => "private_system_files",
        });
        Ok(Self {
            shell: Shell::new(bash, layout.workdir.clone(), environment::unattended(&env)),
            files: FileMemory::default(),
            jobs: Jobs::new(Arc::new(client)),
            mode: RwLock::new(mode),
            closed: CancellationToken::new(),
            unenforced: unenforced.collect(),
            instance: tokio::sync::Mutex::new(instance),
            env,
            warnings: layout.warnings(),
            notes: Mutex::default(),
            layout,
        })
    }

    /// The working directory, with symbolic links resolved.
    pub fn workdir(&self) -> &Path {
        &self.layout.workdir
    }

    /// The mode in force.
    pub async fn mode(&self) -> Mode {
        *self.mode.read().await
    }

    /// The limits in force, defaults included.
    pub fn limits(&self) -> limits::LimitOptions {
        self.layout.spec.limits.into()
    }

    /// The names of the protections that this cell lacks.
    pub fn unenforced(&self) -> &[&'static str] {
        &self.unenforced
    }

    /// What the user should know about how the cell was opened.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Runs a tool call. A refusal or a failure of the tool is an `Ok` result with `is_error`.
    pub async fn call(&self, call: Call) -> Result<ToolResult, Error> {
        let mut result = match Tool::parse(&call.name, &call.input) {
            Ok(Tool::Bash(input)) => self.call_bash(&input, &call).await?,
            Ok(Tool::File(tool)) => self.call_file_tool(tool, &call).await?,
            Err(message) => ToolResult::failure(message),
        };
        for note in std::mem::take(&mut *lock(&self.notes)) {
            result.add_note(&note);
        }
        Ok(result)
    }

    /// Starts a program in the working directory, on the given streams or on a new terminal of
    /// (rows, columns).
    pub async fn spawn(
        &self,
        argv: Vec<OsString>,
        streams: &Streams<'_>,
        terminal: Option<(u16, u16)>,
    ) -> Result<Process, Error> {
        let cwd: OsString = self.workdir().into();
        let env = self.env.clone().into_iter().chain([("PWD".into(), cwd.clone())]).collect();
        let command = Command { argv, env, cwd, terminal, ..Command::default() };
        Ok(self.start(&command, streams).await?.1)
    }

    /// Says which limit a command of [`Cell::spawn`] ran into, if any.
    pub fn explain_limit(&self, exit: &Exit) -> Option<String> {
        exit.limit.map(|limit| limits::explain(limit, &self.layout.spec.limits))
    }

    pub(crate) async fn start(
        &self,
        command: &Command,
        streams: &Streams<'_>,
    ) -> Result<(Arc<Instance>, Process), Error> {
        let mode = self.mode.read().await;
        let mut instance = self.instance().await?;
        let mut started = instance.sandbox.spawn(view_of(*mode), command, streams).await;
        if matches!(started, Err(sandbox::Error::Gone)) {
            // The cell died unnoticed, and the command has not run.
            instance = self.instance().await?;
            started = instance.sandbox.spawn(view_of(*mode), command, streams).await;
        }
        Ok((instance, started?))
    }

    /// The running sandbox, built anew if it has died.
    pub(crate) async fn instance(&self) -> Result<Arc<Instance>, Error> {
        let mut instance = self.instance.lock().await;
        if self.closed.is_cancelled() {
            return Err(Error::Closed);
        }
        if !instance.sandbox.is_alive() {
            instance.sandbox.close().await;
            *instance = Instance::open(&self.layout).await?;
            tracing::warn!(workdir = %self.workdir().display(), "a cell died and was rebuilt");
            self.note("The cell had died and was rebuilt. Its processes and its /tmp are gone; the working directory is intact.");
        }
        for limit in instance.sandbox.take_unclaimed_limits() {
            let why = limits::explain(limit, &self.layout.spec.limits);
            self.note(format!("Processes that an earlier call left running are gone. {why}"));
        }
        Ok(Arc::clone(&instance))
    }

    pub(crate) fn note(&self, note: impl Into<String>) {
        lock(&self.notes).push(note.into());
    }

    /// Changes the mode. When this returns from entering plan mode, nothing that was started
    /// earlier can write any more.
    pub async fn set_mode(&self, new_mode: Mode) -> Result<ModeChange, Error> {
        let mut mode = self.mode.write().await;
        let instance = self.instance().await?;
        let mut change = ModeChange { mode: new_mode, ..ModeChange::default() };
        *mode = new_mode;
        if new_mode != Mode::Plan {
            // A cell that has died has nothing to thaw.
            let _ = instance.sandbox.thaw().await;
            return Ok(change);
        }
        match instance.sandbox.freeze().await {
            Ok(freeze) => {
                (change.paused_jobs, change.paused_processes) = self.name_all(freeze.paused);
                (change.ended_jobs, change.ended_processes) = self.name_all(freeze.ended);
            }
            Err(_) => {
                change.ended_jobs = self
                    .jobs
                    .list()
                    .into_iter()
                    .filter(|job| job.running)
                    .map(|job| job.job_id)
                    .collect();
                instance.sandbox.close().await;
            }
        }
        Ok(change)
    }

    /// Job ids, and the program names of the calls that are not jobs.
    fn name_all(&self, calls: Vec<StoppedCall>) -> (Vec<String>, Vec<String>) {
        let (mut jobs, mut programs) = (Vec::new(), Vec::new());
        for stopped in calls {
            match self.jobs.id_of(stopped.call) {
                Some(id) => jobs.push(id),
                None => programs.extend(stopped.programs),
            }
        }
        (jobs, programs)
    }

    /// A job's output from byte `offset` on. If there is none yet, waits up to `wait` for some.
    pub async fn job_output(
        &self,
        job_id: &str,
        offset: u64,
        wait: Duration,
    ) -> Result<JobOutput, Error> {
        Ok(self.jobs.get(job_id)?.output(offset, wait).await)
    }

    /// Writes to a job's standard input, and then closes it if `close` is set.
    pub async fn job_input(&self, job_id: &str, text: &str, close: bool) -> Result<(), Error> {
        self.jobs.get(job_id)?.input(text.as_bytes(), close).await
    }

    /// Ends a job and all that it started, and waits for that.
    pub async fn job_stop(&self, job_id: &str) -> Result<JobStatus, Error> {
        Ok(self.jobs.get(job_id)?.stop().await)
    }

    /// The running jobs and the latest finished ones, oldest first.
    pub fn job_list(&self) -> Vec<JobStatus> {
        self.jobs.list()
    }

    /// Ends every process of the cell, and waits until they are gone.
    pub async fn close(&self) {
        self.closed.cancel();
        self.instance.lock().await.sandbox.close().await;
    }
}
