//! A cell as an agent uses it: a sandbox, a mode, a shell's memory and its jobs.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_policy::Mode;
use toolcell_sandbox::{
    self as sandbox, Asker, CallId, Command, Exit, Launch, Process, StoppedCall, Streams,
    Unenforced,
};

use crate::audit::AuditLog;
use crate::bash::{Shell, Spare};
use crate::ceiling::Ceiling;
use crate::client::Client;
use crate::environment::{self, Environment};
use crate::error::Error;
use crate::file_calls::FileMemory;
use crate::hidden_tracked::SeenIndexes;
use crate::instance::Instance;
use crate::jobs::{JobOutput, JobStatus, Jobs};
use crate::layout::{real_workdir, view_of};
use crate::network::Gateway;
use crate::options::{CellOptions, Isolation, Writes};
use crate::questions::Approver;
use crate::rulebook::Rulebook;
use crate::secrets::Redactor;
use crate::tools::{ToolDefinition, tool_definitions};
use crate::trail::Trail;
use crate::{isolation, leftovers, limits, lock};

/// A place where one agent's tool calls run. Calls may run concurrently.
pub struct Cell {
    pub(crate) rules: Arc<Rulebook>,
    pub(crate) ceiling: Option<Ceiling>,
    pub(crate) audit_log: Option<Arc<AuditLog>>,
    /// The trails of the commands of [`Cell::spawn`] that still run.
    pub(crate) spawned: Mutex<HashMap<CallId, Trail>>,
    /// The tasks that write a line when a job ends.
    pub(crate) job_audits: TaskTracker,
    pub(crate) approver: Arc<Approver>,
    pub(crate) hooks_on_host: bool,
    pub(crate) session_id: String,
    pub(crate) shell: Shell,
    pub(crate) spare: Spare,
    pub(crate) files: FileMemory,
    pub(crate) jobs: Jobs,
    pub(crate) indexes: SeenIndexes,
    /// Held for reading from the choice of a view until the work is where a freeze finds it, so
    /// that nothing slips into the writable view while plan mode begins.
    pub(crate) mode: RwLock<Mode>,
    pub(crate) closed: CancellationToken,
    pub(crate) instance: tokio::sync::Mutex<Arc<Instance>>,
    pub(crate) env: Environment,
    unenforced: Vec<&'static str>,
    warnings: Vec<String>,
    has_cgroup: bool,
    notes: Notes,
    gateway: Arc<Gateway>,
    pub(crate) redactor: Redactor,
}

/// What the next result must tell the model.
#[derive(Clone, Default)]
pub(crate) struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    /// Bounded, since a process in the background can cause any number.
    pub fn add(&self, note: String) {
        let mut notes = lock(&self.0);
        if notes.len() < 20 && !notes.contains(&note) {
            notes.push(note);
        }
    }
}

/// What a change of mode did to running commands.
#[derive(Debug, Default, Serialize, JsonSchema)]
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

impl Cell {
    /// Builds a cell. If any layer cannot be set up, this fails and nothing has run.
    pub async fn open(options: CellOptions, client: impl Client) -> Result<Self, Error> {
        options.check_names()?;
        let client: Arc<dyn Client> = Arc::new(client);
        match Self::build(&options, Arc::clone(&client), options.isolation == Isolation::Landlock)
            .await
        {
            Err(error)
                if options.isolation == Isolation::Auto
                    && isolation::host_refuses_namespaces(&error).await =>
            {
                Self::build(&options, client, true).await
            }
            built => built,
        }
    }

    async fn build(
        options: &CellOptions,
        client: Arc<dyn Client>,
        is_shared: bool,
    ) -> Result<Self, Error> {
        let launch = Launch::begin(is_shared)?;
        leftovers::remove_leftovers();
        let mut rules = Rulebook::load_with(options, |layout| {
            if is_shared {
                isolation::share_host(&mut layout.spec)?;
                let needs_broker =
                    "writes are brokered, since without namespaces nothing else holds the rules";
                layout
                    .warnings
                    .extend((options.writes == Some(Writes::Direct)).then(|| needs_broker.into()));
            }
            layout.use_store(options)
        })?;
        let (bash, notes) = (environment::find_bash(), Notes::default());
        let mut env = environment::base(&rules, options, &bash)?;
        let redactor = Redactor::new(&environment::secrets(&rules, options))?;
        let approver = Arc::new(Approver {
            client: client.clone(),
            patience: options.approval_patience(),
            remembered: Mutex::default(),
            local_file: rules.policy.local_settings_file(),
            user_dir: leftovers::user_dir_beyond(&rules.layout.spec),
            notes: notes.clone(),
            redactor: redactor.clone(),
        });
        let gateway = Gateway::new(&rules, options, Arc::clone(&approver), notes.clone())?;
        gateway.direct_clients(&mut rules.layout.spec, &mut env);
        let instance = match Instance::open(launch, &rules.layout, &gateway).await {
            Err(Error::Sandbox(sandbox::Error::Setup(cause)))
                if cause.step == sandbox::Step::Broker && !is_shared =>
            {
                if rules.layout.spec.brokers_writes
                    || !options.accept_unenforced.iter().any(|name| name == "command_rules")
                {
                    return Err(rules.without_listener(cause));
                }
                rules.layout.spec.gates_exec = false;
                Instance::open(Launch::begin(false)?, &rules.layout, &gateway).await?
            }
            instance => instance?,
        };
        let warnings = [rules.warnings(), instance.sandbox.warnings().into()].concat();
        let unenforced = instance.sandbox.unenforced().iter().map(|gap| match gap {
            Unenforced::UnixSocketsInGrants => "unix_sockets_in_workdir",
            Unenforced::PrivateSystemFiles => "private_system_files",
        });
        Ok(Self {
            shell: Shell::new(
                bash,
                rules.layout.workdir.clone(),
                environment::unattended(&env),
                rules.layout.spec.place(sandbox::REPORT_DIR),
            ),
            spare: Spare::default(),
            files: FileMemory::default(),
            indexes: SeenIndexes::default(),
            jobs: Jobs::new(client, redactor.clone()),
            approver,
            has_cgroup: instance.sandbox.has_cgroup(),
            hooks_on_host: options.hooks_on_host,
            session_id: crate::random_id(),
            mode: RwLock::new(rules.first_mode),
            closed: CancellationToken::new(),
            unenforced: unenforced.chain(rules.unenforced()).collect(),
            instance: tokio::sync::Mutex::new(instance),
            env,
            warnings,
            notes,
            gateway,
            redactor,
            rules: Arc::new(rules),
            ceiling: options.ceiling.clone(),
            audit_log: options.audit_log.clone(),
            spawned: Mutex::default(),
            job_audits: TaskTracker::new(),
        })
    }

    /// The working directory, with symbolic links resolved.
    pub fn workdir(&self) -> &Path {
        &self.rules.layout.workdir
    }

    /// The mode in force.
    pub async fn mode(&self) -> Mode {
        *self.mode.read().await
    }

    /// The limits in force, defaults included.
    pub fn limits(&self) -> limits::LimitOptions {
        self.rules.layout.spec.limits.into()
    }

    /// `cgroup` or `watcher`.
    pub fn limits_by(&self) -> &'static str {
        if self.has_cgroup { "cgroup" } else { "watcher" }
    }

    /// The isolation in force, which is never [`Isolation::Auto`].
    pub fn isolation(&self) -> Isolation {
        if self.rules.layout.spec.shared.is_some() {
            Isolation::Landlock
        } else {
            Isolation::Namespaces
        }
    }

    /// The names of the protections that this cell lacks.
    pub fn unenforced(&self) -> &[&'static str] {
        &self.unenforced
    }

    /// What the user should know about how the cell was opened.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The tools, without those that a deny rule refuses altogether.
    pub fn tools(&self) -> Vec<ToolDefinition> {
        tool_definitions()
            .into_iter()
            .filter(|tool| !self.rules.policy.denies_tool(tool.name))
            .collect()
    }

    /// For the output of a command of [`Cell::spawn`], which does not pass through the cell's results.
    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// How writes reach the working directories.
    pub fn writes(&self) -> Writes {
        if self.rules.layout.spec.brokers_writes { Writes::Brokered } else { Writes::Direct }
    }

    /// Says which limit a command of [`Cell::spawn`] ran into, if any.
    pub fn explain_limit(&self, exit: &Exit) -> Option<String> {
        exit.limit.map(|limit| self.explain(limit))
    }

    pub(crate) fn explain(&self, limit: sandbox::Limit) -> String {
        limits::explain(limit, &self.rules.layout.spec.limits)
    }

    /// What toolcell has to say that no result has carried yet.
    pub fn take_notes(&self) -> Vec<String> {
        let notes = std::mem::take(&mut *lock(&self.notes.0));
        notes.iter().map(|note| self.redactor.redact(note).into()).collect()
    }

    pub(crate) async fn start(
        &self,
        command: &Command,
        streams: &Streams<'_>,
        asker: Option<&Asker>,
    ) -> Result<(Arc<Instance>, Process), Error> {
        let mode = self.mode.read().await;
        self.dismiss_spare().await;
        let mut instance = self.instance().await?;
        if *mode != Mode::Plan {
            self.prepare_indexes(&instance).await;
        }
        let mut started = instance.sandbox.spawn(view_of(*mode), command, streams, asker).await;
        if matches!(started, Err(sandbox::Error::Gone)) {
            // The cell died unnoticed, and the command has not run.
            instance = self.instance().await?;
            started = instance.sandbox.spawn(view_of(*mode), command, streams, asker).await;
        }
        Ok((instance, started?))
    }

    /// The running sandbox, built anew if it has died.
    pub(crate) async fn instance(&self) -> Result<Arc<Instance>, Error> {
        let mut instance = self.instance.lock().await;
        if self.closed.is_cancelled() {
            return Err(Error::Closed);
        }
        let is_replaced = instance.has_lost(self.workdir());
        if is_replaced || !instance.sandbox.is_alive() {
            instance.close().await;
            real_workdir(self.workdir())?;
            *instance = Instance::open(
                Launch::begin(self.isolation() == Isolation::Landlock)?,
                &self.rules.layout,
                &self.gateway,
            )
            .await?;
            let cause = if is_replaced {
                "The working directory was replaced"
            } else {
                "The cell had died"
            };
            tracing::warn!(workdir = %self.workdir().display(), cause, "a cell was rebuilt");
            self.note(format!(
                "{cause}, so the cell was rebuilt. Its processes and its /tmp are gone."
            ));
        }
        for limit in instance.sandbox.take_unclaimed_limits() {
            let why = self.explain(limit);
            self.note(format!("Processes that an earlier call left running are gone. {why}"));
        }
        Ok(Arc::clone(&instance))
    }

    pub(crate) fn note(&self, note: impl Into<String>) {
        self.notes.add(note.into());
    }

    /// Changes the mode. When this returns from entering plan mode, nothing that was started
    /// earlier can write any more.
    pub async fn set_mode(&self, new_mode: Mode) -> Result<ModeChange, Error> {
        self.rules.check_mode(new_mode)?;
        let mut mode = self.mode.write().await;
        self.dismiss_spare().await;
        let instance = self.instance().await?;
        let mut change = ModeChange { mode: new_mode, ..ModeChange::default() };
        *mode = new_mode;
        self.gateway.follow_mode(new_mode);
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
                instance.close().await;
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
        let job = self.jobs.get(job_id)?;
        let mut output = job.output(offset, wait).await;
        if let Some(instance) = job.instance.upgrade() {
            let report = self.rules.report(
                &instance,
                instance.sandbox.record(job.call).await,
                &[&output.output],
                &[self.workdir()],
                &self.redactor,
            );
            (output.denials, output.changes) = (report.denials, report.changes);
        }
        Ok(output)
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

    /// Ends every process of the cell, and waits until they are gone.
    pub async fn close(&self) {
        self.closed.cancel();
        self.dismiss_spare().await;
        self.instance.lock().await.close().await;
        self.job_audits.close();
        self.job_audits.wait().await;
    }
}
