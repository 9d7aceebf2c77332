//! Opens a cell: its rules first, then its processes, in the strongest isolation that works.

use std::sync::{Arc, Mutex};

use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_sandbox::{self as sandbox, Launch, Unenforced};

use crate::aside::Lane;
use crate::bash::{Shell, Spare};
use crate::call::blind_spots::BlindSpots;
use crate::call::questions::Approver;
use crate::cell::client::Client;
use crate::cell::environment;
use crate::cell::instance::Instance;
use crate::cell::options::{CellOptions, Isolation, Writes};
use crate::error::Error;
use crate::files::FileMemory;
use crate::jobs::Jobs;
use crate::leftovers;
use crate::network::Gateway;
use crate::rulebook::Rulebook;
use crate::secrets::Redactor;
use crate::tools::Tuning;
use crate::view::isolation;

use super::{Cell, Notes};

impl Cell {
    /// Builds a cell. If any layer cannot be set up, this fails and nothing has run.
    pub async fn open(options: CellOptions, client: impl Client) -> Result<Self, Error> {
        options.check_names()?;
        let client: Arc<dyn Client> = Arc::new(client);
        let is_shared = options.isolation == Isolation::Landlock;
        match Self::build(&options, Arc::clone(&client), is_shared).await {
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
        // First, so that the namespaces are made while the settings are read.
        let launch = Launch::begin(is_shared)?;
        // The settings may hold any number of rules.
        Lane::step_aside().await;
        leftovers::remove_leftovers();
        let mut rules = load_rules(options, is_shared)?;
        let bash = environment::find_bash();
        let mut env = environment::base(&rules, options, &bash)?;
        let redactor = Redactor::new(&environment::secrets(&rules, options))?;
        let (tuning, mistuned) = Tuning::from_variables(|name| {
            let given = options.env.get(name).or_else(|| rules.policy.env().get(name));
            given.cloned().or_else(|| std::env::var(name).ok())
        });
        let notes = Notes::default();
        let approver = Arc::new(Approver::new(
            client.clone(),
            &rules,
            options,
            notes.clone(),
            redactor.clone(),
        ));
        let gateway = Gateway::new(&rules, options, Arc::clone(&approver), notes.clone())?;
        gateway.direct_clients(&mut rules.layout.spec, &mut env);
        let instance = first_instance(launch, &mut rules, &gateway, options).await?;
        let unenforced = instance.sandbox.unenforced().iter().map(|gap| match gap {
            Unenforced::UnixSocketsInGrants => "unix_sockets_in_workdir",
            Unenforced::PrivateSystemFiles => "private_system_files",
        });
        let second_look = instance.sandbox.lacks_second_look().then_some("command_recheck");
        let git_warning = instance.sandbox.lacks_substitutes().then(|| {
            "this host offers no seccomp listener, so git will fail on hidden files".to_owned()
        });
        Ok(Self {
            session_id: crate::random_id(),
            unenforced: unenforced.chain(second_look).chain(rules.unenforced()).collect(),
            warnings: [
                rules.warnings(),
                instance.sandbox.warnings().into(),
                Vec::from_iter(git_warning),
                mistuned,
            ]
            .concat(),
            has_cgroup: instance.sandbox.has_cgroup(),
            shell: Shell::new(
                bash,
                rules.layout.workdir.clone(),
                environment::unattended(&env),
                rules.layout.spec.place(sandbox::REPORT_DIR),
            ),
            mode: RwLock::new(rules.first_mode),
            rules: Arc::new(rules),
            ceiling: options.ceiling.clone(),
            hooks_on_host: options.hooks_on_host,
            env,
            tuning,
            instance: tokio::sync::Mutex::new(instance),
            closed: CancellationToken::new(),
            spare: Spare::default(),
            files: FileMemory::default(),
            jobs: Jobs::new(client, redactor.clone()),
            gateway,
            approver,
            notes,
            blind_spots: BlindSpots::default(),
            redactor,
            audit_log: options.audit_log.clone(),
            spawned: Mutex::default(),
            job_audits: TaskTracker::new(),
        })
    }
}

fn load_rules(options: &CellOptions, is_shared: bool) -> Result<Rulebook, Error> {
    Rulebook::load_with(options, |layout| {
        if is_shared {
            isolation::share_host(&mut layout.spec)?;
            if options.writes == Some(Writes::Direct) {
                let why = "since without namespaces nothing else holds the rules";
                layout.warnings.push(format!("writes are brokered, {why}"));
            }
        }
        layout.use_store(options)
    })
}

/// On a host with no seccomp listener, this does without the exec gate if the options accept that.
async fn first_instance(
    launch: Launch,
    rules: &mut Rulebook,
    gateway: &Arc<Gateway>,
    options: &CellOptions,
) -> Result<Arc<Instance>, Error> {
    match Instance::open(launch, &rules.layout, gateway).await {
        Err(Error::Sandbox(sandbox::Error::Setup(cause)))
            if cause.step == sandbox::Step::Broker && rules.layout.spec.shared.is_none() =>
        {
            if rules.layout.spec.brokers_writes || !options.accepts_unenforced("command_rules") {
                return Err(rules.without_listener(cause));
            }
            rules.layout.spec.gates_exec = false;
            Instance::open(Launch::begin(false)?, &rules.layout, gateway).await
        }
        instance => instance,
    }
}
