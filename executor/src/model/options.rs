//! What a cell is opened with.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use toolcell_policy::{Given, Mode, SettingSource};

use super::{AuditLog, Error, LimitOptions};

const PROTECTIONS: [&str; 8] = [
    "command_recheck", "command_rules", "edit_rules", "guarded_paths", "private_system_files",
    "read_ask_rules", "unix_sockets_in_workdir", "write_reports",
];

/// What a cell lacks in the isolation `landlock`.
pub(crate) const NEED_NAMESPACES: [&str; 5] =
    ["private_tmp", "private_processes", "private_loopback", "private_file_names", "second_wall"];

pub(crate) const ALL_SOURCES: [SettingSource; 3] =
    [SettingSource::User, SettingSource::Project, SettingSource::Local];

/// The parameters of `cell/open`. An unknown one is an error, since it may be a misspelt restriction.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CellOptions {
    /// The folder that the agent works in, as an absolute path.
    pub workdir: PathBuf,
    /// The permission mode.
    pub mode: Option<Mode>,
    /// Whether `mode` was asked for by the name [`Mode::AUTO`], which settings can disable.
    #[serde(skip)]
    pub mode_is_auto: bool,
    /// Trusted settings, in Claude Code's shape.
    pub settings: Option<serde_json::Value>,
    /// More trusted settings, which rank above `settings`.
    #[serde(skip)]
    pub more_settings: Vec<Given>,
    /// What the other options may not exceed.
    #[serde(skip)]
    pub ceiling: Option<Ceiling>,
    /// Where each call is recorded. The cell cannot reach it.
    #[serde(skip)]
    pub audit_log: Option<Arc<AuditLog>>,
    /// More files that the cell must not reach, free of links.
    #[serde(skip)]
    pub hidden_paths: Vec<PathBuf>,
    /// The settings files to load; by default all. Managed settings always load.
    pub setting_sources: Option<Vec<SettingSource>>,
    /// Lets the project's files widen the cell and define hooks.
    #[serde(default)]
    pub trust_project: bool,
    /// Switches off every exemption for processes, as `toolcell.strictRules` does.
    #[serde(default)]
    pub strict_rules: bool,
    /// Rules that bind calls and no process, or `generated`, as in `toolcell.callOnly`.
    #[serde(default)]
    pub call_only: Vec<String>,
    /// Whether the client answers questions. Without that, each is a refusal.
    #[serde(default)]
    pub approvals: bool,
    /// How long a question may go unanswered. Default: ten minutes.
    pub approval_timeout_ms: Option<u64>,
    /// Runs hooks on the host, unconfined.
    #[serde(default)]
    pub hooks_on_host: bool,
    /// The client is Claude Code, which runs the settings' hooks itself. So the cell runs none, and
    /// gives each result's `data` the shape that they expect.
    #[serde(skip)]
    pub serves_claude_code: bool,
    /// Resource limits.
    #[serde(default)]
    pub limits: LimitOptions,
    /// How many MiB the cell may add to its writable folders, over all its calls. The protocol has this
    /// among the limits.
    #[serde(skip)]
    pub disk_mb: Option<u64>,
    /// Variables to set in the cell.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Variables to set, whose values are redacted from all that the cell reports.
    #[serde(default)]
    pub secrets: Secrets,
    /// Variables to mask, each with the hosts that get its real value. Those hosts are allowed.
    #[serde(default)]
    pub credentials: BTreeMap<String, Vec<String>>,
    /// Lets commands use the user's ssh agent, and so log in and sign as the user.
    #[serde(default)]
    pub ssh_agent: bool,
    /// Whether the user's toolchains are shown. Default: true.
    pub toolchains: Option<bool>,
    /// What becomes of package caches.
    #[serde(default)]
    pub caches: Caches,
    /// Keeps the cell's home folder for the next cell of this working directory.
    #[serde(default)]
    pub keep_home: bool,
    /// In a subfolder of a repository, shows all of that read-only, with git working.
    #[serde(default)]
    pub with_repository: bool,
    /// Saves what each call destroys in the working directory, so that it can be undone.
    #[serde(default)]
    pub history: bool,
    /// The most that the working directory's history may hold, in MiB. Default: 4096.
    pub history_mb: Option<u64>,
    /// Where there can be no history, opens the cell without one. That is a warning, unless writes are direct.
    #[serde(skip)]
    pub history_is_optional: bool,
    /// How the cell reaches the network.
    #[serde(default)]
    pub network: Network,
    /// How writes reach the working directories.
    pub writes: Option<Writes>,
    /// What keeps the cell apart from the host.
    #[serde(default)]
    pub isolation: Isolation,
    /// Loopback ports of the host that the cell may reach.
    #[serde(default)]
    pub host_ports: Vec<u16>,
    /// Loopback ports of the cell that the host may reach.
    #[serde(default)]
    pub publish_ports: Vec<u16>,
    /// Named protections to do without.
    #[serde(default)]
    pub accept_unenforced: Vec<String>,
}

/// Names and values. Its `Debug` shows the names alone.
#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct Secrets(pub BTreeMap<String, String>);

impl std::fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

/// What a cell has for package caches. The host's own never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Caches {
    /// The host's content, and what earlier cells of this working directory have added.
    #[default]
    Project,
    /// The host's content. What the cell adds goes away with it.
    Private,
    /// Nothing.
    None,
}

/// How a cell reaches the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    /// Only the allowed domains, of which there are none by default.
    #[default]
    Filtered,
    /// Every public host.
    Open,
}

/// How writes reach the working directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Writes {
    /// Through a broker that checks each one.
    Brokered,
    /// Straight to the kernel.
    Direct,
}

/// What keeps a cell apart from the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// The strongest that works here.
    #[default]
    Auto,
    /// Namespaces, with Landlock and seccomp inside them.
    Namespaces,
    /// Landlock and seccomp alone.
    Landlock,
}

impl CellOptions {
    /// The defaults, for `workdir`.
    pub fn new(workdir: impl Into<PathBuf>) -> Self {
        Self { workdir: workdir.into(), ..Self::default() }
    }

    /// How long to wait for an answer, or `None` if nobody answers.
    pub(crate) fn approval_timeout(&self) -> Option<std::time::Duration> {
        self.approvals
            .then(|| std::time::Duration::from_millis(self.approval_timeout_ms.unwrap_or(600_000)))
    }

    pub(crate) fn accepts_unenforced(&self, protection: &str) -> bool {
        self.accept_unenforced.iter().any(|name| name == protection)
    }

    pub(crate) fn check_names(&self) -> Result<(), Error> {
        let known = [&PROTECTIONS[..], &NEED_NAMESPACES].concat();
        match self.accept_unenforced.iter().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(Error::InvalidOption {
                name: "accept_unenforced",
                cause: format!("{name:?} is none of {}", known.join(", ")),
            }),
            None => Ok(()),
        }
    }
}

/// A bound on the options of a cell. [`CellOptions::more_settings`] count as the operator's.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Ceiling {
    /// Free of links. If there are any, a cell reaches nothing outside them but what the operator grants.
    pub roots: Vec<PathBuf>,
    /// The most that a cell may ask for.
    pub limits: LimitOptions,
    /// The same for [`CellOptions::disk_mb`], which is this where a cell names none.
    pub disk_mb: Option<u64>,
    /// Whether cells get the server's toolchains, package caches and store although these lie
    /// outside the roots.
    pub shares_toolchains: bool,
}
