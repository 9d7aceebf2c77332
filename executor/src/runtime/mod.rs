//! A live sandbox, built from a [`Plan`] and built again after a kill, with its mode and its shell.

mod bash;
mod exports;
mod instance;
mod open;
mod output_store;
mod pipes;
mod shell;
mod spare;
mod supervise;
mod wrapper;

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use toolcell_guest::Editor;
use toolcell_policy::{Access, Files, Mode, Policy, Question, path_from_text};
use toolcell_sandbox as sandbox;
use toolcell_sandbox::{Asker, Command, Freeze, Launch, Process, Streams};

pub(crate) use self::bash::Started;
pub(crate) use self::instance::Instance;
pub(crate) use self::open::host_refuses_namespaces;
pub(crate) use self::output_store::{FILE_CAP, OutputFile, OutputStore};
pub(crate) use self::pipes::{discard_rest, output_pipe, pump, whole_characters};
use self::shell::Shell;
use self::spare::Spare;
pub(crate) use self::supervise::{Interruption, limit_name, supervise};
pub(crate) use self::wrapper::ShellMode;
pub use self::wrapper::quote;
use crate::lane::Lane;
use crate::model::dialects::Translation;
use crate::model::{Error, Notes, Pending, Reached, dialects};
use crate::plan::{Locator, Plan, Store, real_workdir, view_of};

pub(crate) struct Runtime {
    pub plan: Arc<Plan>,
    pub shell: Shell,
    pub notes: Notes,
    pub closed: CancellationToken,
    /// The names of the protections that this host does not give the cell.
    pub unenforced: Vec<&'static str>,
    pub warnings: Vec<String>,
    pub has_cgroup: bool,
    /// Held for reading from the choice of a view until the work is where a freeze finds it, so
    /// that nothing slips into the writable view while plan mode begins.
    mode: RwLock<Mode>,
    instance: tokio::sync::Mutex<Arc<Instance>>,
    spare: Spare,
    network: Arc<dyn Service>,
}

/// The network's side of a cell, which outlasts each sandbox.
pub(crate) trait Service: Send + Sync {
    /// Starts to serve a new sandbox, and goes on until `gone`.
    fn serve(
        self: Arc<Self>,
        instance: &Arc<Instance>,
        gone: CancellationToken,
    ) -> Pending<'_, Result<(), Error>>;

    /// Plan mode cuts every connection.
    fn follow_mode(&self, mode: Mode);
}

impl Runtime {
    pub async fn mode(&self) -> Mode {
        *self.mode.read().await
    }

    /// The mode cannot change while this is held.
    pub async fn hold_mode(&self) -> RwLockReadGuard<'_, Mode> {
        self.mode.read().await
    }

    /// `describe` gets what was frozen, or `None` if freezing failed and every process is about to be ended.
    pub async fn set_mode<T>(
        &self,
        new_mode: Mode,
        describe: impl FnOnce(Option<Freeze>) -> T,
    ) -> Result<T, Error> {
        self.plan.check_mode(new_mode)?;
        let mut mode = self.mode.write().await;
        self.dismiss_spare().await;
        let instance = self.instance().await?;
        *mode = new_mode;
        self.network.follow_mode(new_mode);
        if new_mode != Mode::Plan {
            // A cell that has died has nothing to thaw.
            let _ = instance.sandbox.thaw().await;
            return Ok(describe(Some(Freeze::default())));
        }
        let frozen = instance.sandbox.freeze().await.ok();
        let has_failed = frozen.is_none();
        let description = describe(frozen);
        if has_failed {
            instance.close().await;
        }
        Ok(description)
    }

    pub async fn start(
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
    pub async fn instance(&self) -> Result<Arc<Instance>, Error> {
        let mut instance = self.instance.lock().await;
        if self.closed.is_cancelled() {
            return Err(Error::Closed);
        }
        let is_replaced = instance.has_lost(self.plan.workdir());
        if is_replaced || !instance.sandbox.is_alive() {
            instance.close().await;
            real_workdir(self.plan.workdir())?;
            let launch = Launch::start(self.plan.layout.spec.isolation())?;
            *instance = Instance::open(launch, &self.plan, &self.network).await?;
            let cause = if is_replaced {
                "The working directory was replaced"
            } else {
                "The cell had died"
            };
            tracing::warn!(workdir = %self.plan.workdir().display(), cause, "a cell was rebuilt");
            self.notes.add(format!(
                "{cause}, so the cell was rebuilt. Its processes and its /tmp are gone."
            ));
        }
        let of_disk = instance.sandbox.take_unclaimed_disk_limits().into_iter().map(Reached::Disk);
        let others = instance.sandbox.take_unclaimed_limits().into_iter().map(Reached::Limit);
        for limit in others.chain(of_disk) {
            let why = self.plan.explain_limit(limit);
            self.notes.add(format!("Processes that an earlier call left running are gone. {why}"));
        }
        Ok(Arc::clone(&instance))
    }

    /// The latest sandbox, alive or not.
    pub async fn last_instance(&self) -> Arc<Instance> {
        Arc::clone(&*self.instance.lock().await)
    }

    /// Call it before `input` is judged or copied.
    pub async fn step_aside_if_costly(&self, input: &Value) {
        /// Beside copying a byte, what parsing it as shell costs.
        const PARSING: usize = 32;
        /// Each byte of a command meets every rule, and this many cost as much again as parsing.
        const RULES_FOR_A_PARSE: usize = 500;
        /// What a rule costs any call, in bytes copied.
        const RULE: usize = 64;
        let rules = self.plan.policy.rule_count();
        let command = input["command"].as_str().map_or(0, str::len);
        Lane::step_aside_for(command * PARSING * (1 + rules / RULES_FOR_A_PARSE) + rules * RULE)
            .await;
        Lane::step_aside_for_json(input).await;
    }

    /// Puts a call to the policy, in the current mode and folder.
    pub async fn consult<'a, T>(
        &'a self,
        tool: &str,
        input: &Value,
        question: impl FnOnce(&'a Policy, &Question<'_>) -> T,
    ) -> Result<T, Error> {
        self.step_aside_if_costly(input).await;
        let mode = self.mode().await;
        let instance = self.instance().await?;
        let cwd = self.shell.state().cwd;
        Ok(self.plan.ask(Some(instance.sandbox.root()), mode, &cwd, (tool, input), question))
    }

    /// `None` for a call that is in Claude Code's form already.
    pub async fn translate(
        &self,
        name: &str,
        input: &Value,
    ) -> Result<Option<Result<Translation, String>>, Error> {
        let is_editor = dialects::editor_of(name) == Editor::Api;
        let instance = if is_editor { Some(self.instance().await?) } else { None };
        let cell_root = instance.as_ref().map(|instance| instance.sandbox.root());
        let files = Locator { layout: &self.plan.layout, cell_root };
        Ok(dialects::translate(name, input, |path| {
            files.resolve(&self.shell.state().cwd.join(path_from_text(path)), Access::Read).is_dir
        }))
    }

    pub async fn close(&self) {
        self.closed.cancel();
        self.dismiss_spare().await;
        self.instance.lock().await.close().await;
        if self.have_caches_grown().await {
            trim_store().await;
        }
        // Its keeper removes it, unless that was killed.
        let own_dir = self.plan.layout.spec.shared.as_ref().map(|own| &own.dir);
        if let Some(user_dir) = own_dir.filter(|dir| dir.exists()).and_then(|dir| dir.parent()) {
            sandbox::sweep_abandoned(user_dir);
        }
    }

    /// Only the caches of a closed cell can be dropped.
    pub async fn leave(&self) {
        if self.have_caches_grown().await {
            self.close().await;
            trim_store().await;
        }
    }

    async fn have_caches_grown(&self) -> bool {
        let home = &self.plan.layout.spec.home_contents;
        let folder = home.store.clone().filter(|_| home.keeps_caches);
        let Some((folder, cap)) = folder.zip(Store::cap_bytes().ok()) else { return false };
        spawn_blocking(move || Store::measure(&folder, cap)).await.unwrap_or(false)
    }
}

async fn trim_store() {
    if let Some((store, cap)) = Store::locate().zip(Store::cap_bytes().ok()) {
        let _ = spawn_blocking(move || store.trim(cap)).await;
    }
}
