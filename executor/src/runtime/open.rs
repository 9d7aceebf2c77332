//! Builds a cell's first sandbox, and finds out what this host does not give it.

use std::sync::Arc;

use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use toolcell_sandbox as sandbox;
use toolcell_sandbox::{Launch, Spec, Step, Unenforced, View};

use super::shell::Shell;
use super::spare::Spare;
use super::{Instance, Runtime, Service};
use crate::model::{CellOptions, Error, LimitOptions, Notes};
use crate::plan::{Plan, SPARE_HOME};

impl Runtime {
    /// On a host with no seccomp listener, this does without the exec gate if `options` accept that.
    pub async fn open(
        launch: Launch,
        mut plan: Plan,
        options: &CellOptions,
        network: Arc<dyn Service>,
        notes: Notes,
    ) -> Result<Self, Error> {
        let instance = match Instance::open(launch, &plan, &network).await {
            Err(Error::Sandbox(sandbox::Error::Setup(cause)))
                if cause.step == Step::Broker && plan.layout.spec.has_namespaces() =>
            {
                if plan.layout.spec.brokers_writes || !options.accepts_unenforced("command_rules") {
                    return Err(plan.without_listener(cause));
                }
                plan = plan.without_exec_gate();
                let launch = Launch::start(plan.layout.spec.isolation())?;
                Instance::open(launch, &plan, &network).await?
            }
            instance => instance?,
        };
        let unenforced = instance.sandbox.unenforced().iter().map(|gap| match gap {
            Unenforced::UnixSocketsInGrants => "unix_sockets_in_workdir",
            Unenforced::PrivateSystemFiles => "private_system_files",
        });
        let second_look = instance.sandbox.lacks_second_look().then_some("command_recheck");
        let mut warnings = plan.warnings();
        warnings.extend_from_slice(instance.sandbox.warnings());
        if instance.sandbox.lacks_substitutes() {
            let why = "this host offers no seccomp listener, so git will fail on hidden files";
            warnings.push(why.into());
        }
        let wants_router = plan.network.rules.allows_any() && plan.layout.spec.has_namespaces();
        if wants_router && !instance.sandbox.has_router() {
            let why = "this host offers no seccomp listener, so only programs that use $https_proxy reach the allowed hosts";
            warnings.push(why.into());
        }
        Ok(Self {
            unenforced: unenforced.chain(second_look).chain(plan.unenforced()).collect(),
            warnings,
            has_cgroup: instance.sandbox.has_cgroup(),
            shell: Shell::new(&plan),
            mode: RwLock::new(plan.first_mode),
            plan: Arc::new(plan),
            notes,
            closed: CancellationToken::new(),
            instance: tokio::sync::Mutex::new(instance),
            spare: Spare::default(),
            network,
        })
    }
}

/// Whether a cell failed to open because this host withholds namespaces, or mounts in them.
///
/// A command could have made one mount fail, to have the next cell opened with less. So that counts
/// only if a cell that is granted nothing fails too.
pub(crate) async fn host_refuses_namespaces(error: &Error) -> bool {
    match (error.step(), LimitOptions::default().resolve()) {
        (Some(Step::Namespaces), _) => true,
        (Some(step), Ok(limits)) if step.needs_namespaces() => {
            let probe =
                sandbox::Cell::open(&Spec::new(SPARE_HOME.into(), limits, View::Writable)).await;
            matches!(probe, Err(sandbox::Error::Setup(cause)) if cause.step.needs_namespaces())
        }
        _ => false,
    }
}
