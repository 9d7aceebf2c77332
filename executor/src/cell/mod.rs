//! A cell as an agent uses it: a sandbox, a mode, a shell's memory and its jobs.

pub(crate) mod ceiling;
pub(crate) mod client;
pub(crate) mod environment;
pub(crate) mod instance;
pub(crate) mod limits;
mod mode;
mod notes;
mod open;
pub(crate) mod options;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_policy::Mode;
use toolcell_sandbox::{self as sandbox, Asker, CallId, Command, Exit, Launch, Process, Streams};

use self::ceiling::Ceiling;
use self::environment::Environment;
use self::instance::Instance;
pub use self::mode::ModeChange;
pub(crate) use self::notes::Notes;
use self::options::{Isolation, Writes};
use crate::audit::AuditLog;
use crate::audit::trail::Trail;
use crate::bash::{Shell, Spare};
use crate::call::blind_spots::BlindSpots;
use crate::call::questions::Approver;
use crate::error::Error;
use crate::files::FileMemory;
use crate::jobs::Jobs;
use crate::network::Gateway;
use crate::rulebook::Rulebook;
use crate::secrets::Redactor;
use crate::tools::{ToolDefinition, Tuning, tool_definitions};
use crate::view::layout::{real_workdir, view_of};

/// A place where one agent's tool calls run. Calls may run concurrently.
pub struct Cell {
    // Settled when it opens.
    pub(crate) session_id: String,
    pub(crate) rules: Arc<Rulebook>,
    pub(crate) ceiling: Option<Ceiling>,
    pub(crate) hooks_on_host: bool,
    pub(crate) env: Environment,
    pub(crate) tuning: Tuning,
    unenforced: Vec<&'static str>,
    warnings: Vec<String>,
    has_cgroup: bool,

    // Changed by calls.
    /// Held for reading from the choice of a view until the work is where a freeze finds it, so
    /// that nothing slips into the writable view while plan mode begins.
    pub(crate) mode: RwLock<Mode>,
    pub(crate) instance: tokio::sync::Mutex<Arc<Instance>>,
    pub(crate) closed: CancellationToken,
    pub(crate) shell: Shell,
    pub(crate) spare: Spare,
    pub(crate) files: FileMemory,
    pub(crate) jobs: Jobs,

    // The ways out: to the network, the user, the model and the log.
    gateway: Arc<Gateway>,
    pub(crate) approver: Arc<Approver>,
    notes: Notes,
    pub(crate) blind_spots: BlindSpots,
    pub(crate) redactor: Redactor,
    pub(crate) audit_log: Option<Arc<AuditLog>>,
    /// The trails of the commands of [`Cell::spawn`] that still run.
    pub(crate) spawned: Mutex<HashMap<CallId, Trail>>,
    /// The tasks that write a line when a job ends.
    pub(crate) job_audits: TaskTracker,
}

impl Cell {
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
            .map(|tool| self.tuning.describe(tool))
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
        self.notes.take().iter().map(|note| self.redactor.redact(note).into()).collect()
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

    /// Ends every process of the cell, and waits until they are gone.
    pub async fn close(&self) {
        self.closed.cancel();
        self.dismiss_spare().await;
        self.instance.lock().await.close().await;
        self.job_audits.close();
        self.job_audits.wait().await;
    }
}
