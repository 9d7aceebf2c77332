//! The flags that shape a cell.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolcell_executor::{
    AuditLog, CellOptions, Error, Given, LimitOptions, Mode, settings_for_credentials,
};

use crate::output::warn;

// The flags that say how far rules bind processes. clap would take a doc comment for the command's own.
#[derive(Args)]
pub struct BindingArguments {
    /// Hold every rule for every process, with no exemption
    #[arg(long, help_heading = "Rules")]
    strict_rules: bool,
    /// Let a rule bind calls and no process; 'generated' is every rule on build output, dependencies, lock files, logs or .git
    #[arg(long, value_name = "RULE", help_heading = "Rules")]
    call_only: Vec<String>,
}

#[derive(Args)]
pub struct RuleArguments {
    /// Trusted settings, as a file or as JSON
    #[arg(long, value_name = "FILE|JSON", help_heading = "Rules")]
    settings: Vec<String>,
    /// Add an allow rule, such as 'Edit(src/**)'
    #[arg(long, value_name = "RULE", help_heading = "Rules")]
    allow: Vec<String>,
    /// Add an ask rule
    #[arg(long, value_name = "RULE", help_heading = "Rules")]
    ask: Vec<String>,
    /// Add a deny rule, such as 'Read(.env)'
    #[arg(long, value_name = "RULE", help_heading = "Rules")]
    deny: Vec<String>,
    #[command(flatten)]
    binding: BindingArguments,
    /// Let commands connect to a host, such as crates.io, '*.example.com' or localhost:5000
    #[arg(long, value_name = "HOST", value_delimiter = ',', help_heading = "Grants")]
    allow_domain: Vec<String>,
    /// Refuse a host, whatever allows it
    #[arg(long, value_name = "HOST", value_delimiter = ',', help_heading = "Grants")]
    deny_domain: Vec<String>,
    /// Allow these hosts, and put the variable's value into requests to them; commands get a placeholder
    #[arg(long, value_name = "NAME=HOST,...", help_heading = "Grants")]
    credential: Vec<String>,
    /// Let commands use your ssh agent, and so log in and sign as you
    #[arg(long, help_heading = "Grants")]
    ssh_agent: bool,
    /// Show a file or folder, read-only
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    allow_read: Vec<PathBuf>,
    /// Show a folder, writable
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    allow_write: Vec<PathBuf>,
    /// Let commands connect to a Unix socket of the host
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    allow_socket: Vec<PathBuf>,
    /// Let commands use a device, or a folder of them such as /dev/dri
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    device: Vec<PathBuf>,
}

#[derive(Args)]
pub struct PolicyArguments {
    /// The folder that the cell may change
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// default, acceptEdits, plan, dontAsk or bypassPermissions; in plan the folder is read-only
    #[arg(long, value_parser = |name: &str| name.parse().map(|mode: Mode| (mode, name == Mode::AUTO)))]
    mode: Option<(Mode, bool)>,
    #[command(flatten)]
    rules: RuleArguments,
    /// The settings files to load; "" for none [default: user,project,local]
    #[arg(long, value_name = "LIST", help_heading = "Rules")]
    setting_sources: Option<String>,
    /// Let the project's settings widen the cell and define hooks
    #[arg(long, help_heading = "Rules")]
    trust_project: bool,
    /// In a subfolder of a repository, show all of that read-only, with git working
    #[arg(long, help_heading = "Grants")]
    with_repository: bool,
}

#[derive(Args)]
pub struct CellArguments {
    #[command(flatten)]
    policy: PolicyArguments,
    /// Run hooks on the host, unconfined
    #[arg(long, help_heading = "Rules")]
    hooks_on_host: bool,
    /// direct does without the write broker: native speed, fewer guarantees
    #[arg(long, value_parser = ["brokered", "direct"], default_value = "brokered")]
    writes: String,
    /// landlock does without namespaces; auto uses them where the host allows it
    #[arg(long, value_parser = ["auto", "namespaces", "landlock"], default_value = "auto")]
    isolation: String,
    /// Do without a protection that this host cannot give, and without the warning about it
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    accept_unenforced: Vec<String>,
    /// Append a line of JSON for each call; a call that cannot be logged does not run
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
    /// Do not save what commands destroy, so that `toolcell undo` cannot take it back
    #[arg(long, conflicts_with_all = ["history", "history_mb"], help_heading = "History")]
    no_history: bool,
    /// Fail, and not just warn, if no history can be kept
    #[arg(long, help_heading = "History")]
    history: bool,
    /// The most that this folder's history may hold, in MiB; implies --history [default: 4096]
    #[arg(long, value_name = "N", help_heading = "History")]
    history_mb: Option<u64>,
    /// Set a variable in the cell, or with NAME alone pass it through
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// As --env, and redact the value from all output
    #[arg(long, value_name = "NAME[=VALUE]")]
    secret: Vec<String>,
    /// open allows every public host
    #[arg(long, value_parser = ["filtered", "open"], default_value = "filtered", help_heading = "Grants")]
    network: String,
    /// Let commands reach a port on the host's loopback
    #[arg(long, value_name = "PORT", value_delimiter = ',', help_heading = "Grants")]
    host_port: Vec<u16>,
    /// Let the host reach a port on the cell's loopback
    #[arg(long, value_name = "PORT", value_delimiter = ',', help_heading = "Grants")]
    publish_port: Vec<u16>,
    /// Keep the cell's home folder for the next cell of this project
    #[arg(long, help_heading = "Home")]
    keep_home: bool,
    /// project keeps downloads for the next cell, private does not, none hides the host's too
    #[arg(long, value_parser = ["project", "private", "none"], default_value = "project", help_heading = "Home")]
    caches: String,
    /// Show none of your toolchains, and not your git identity
    #[arg(long, help_heading = "Home")]
    no_toolchains: bool,
    /// Memory in use, in MiB [default: half of the host's]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    memory_mb: Option<u64>,
    /// Processes and threads [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    processes: Option<u64>,
    /// CPUs to run on [default: all of up to four, otherwise all but one]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    cpus: Option<f64>,
    /// The size of one file, in MiB [default: 16384]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    file_mb: Option<u64>,
    /// /tmp, /dev/shm and the home folder together, in MiB [default: a quarter of the host's memory]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    tmp_mb: Option<u64>,
    /// What the cell may add to its writable folders on disk, in MiB [default: all but the disk's last part]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    disk_mb: Option<u64>,
}

impl BindingArguments {
    /// The `toolcell` section of settings that say the same.
    pub fn into_section(self) -> Value {
        json!({ "strictRules": self.strict_rules, "callOnly": self.call_only })
    }
}

impl RuleArguments {
    pub fn may_restrict(&self) -> bool {
        let lists = [&self.settings, &self.ask, &self.deny, &self.deny_domain, &self.credential];
        lists.iter().any(|list| !list.is_empty()) || self.binding.strict_rules
    }

    /// The deny and ask flags whose path depends on the working directory.
    pub fn relative_restrictions(&self) -> impl Iterator<Item = &String> {
        self.deny.iter().chain(&self.ask).filter(|rule| {
            let path = rule.strip_prefix("Read(").or_else(|| rule.strip_prefix("Edit("));
            path.is_some_and(|path| !path.starts_with("//") && !path.starts_with('~'))
        })
    }

    pub fn into_settings(self) -> Result<Vec<Given>, Error> {
        let Self { settings, allow, ask, deny, allow_domain, deny_domain, .. } = self;
        let absolute = |paths: Vec<PathBuf>| -> Result<Vec<String>, Error> {
            let absolute = paths.iter().map(|path| {
                if path.starts_with("~") { Ok(path.clone()) } else { std::path::absolute(path) }
            });
            absolute.map(|path| Ok(path?.to_string_lossy().into())).collect()
        };
        let mut own = self.binding.into_section();
        own["devices"] = absolute(self.device)?.into();
        own["sshAgent"] = self.ssh_agent.into();
        let flags = json!({
            "permissions": { "allow": allow, "ask": ask, "deny": deny },
            "sandbox": {
                "network": { "allowedDomains": allow_domain, "deniedDomains": deny_domain, "allowUnixSockets": absolute(self.allow_socket)? },
                "filesystem": { "allowRead": absolute(self.allow_read)?, "allowWrite": absolute(self.allow_write)? },
            },
            "toolcell": own,
        });
        let masks = settings_for_credentials(&hosts_by_variable(&self.credential))?;
        let inline = [flags].into_iter().chain(masks);
        let mut given = Vec::from_iter(inline.map(|it| Given::Inline("command line".into(), it)));
        // The last one named ranks highest.
        for text in settings.into_iter().rev() {
            given.push(if text.trim_start().starts_with('{') {
                let inline = serde_json::from_str(&text).map_err(invalid("--settings"))?;
                Given::Inline("--settings".into(), inline)
            } else {
                Given::File(std::path::absolute(text)?)
            });
        }
        Ok(given)
    }
}

fn hosts_by_variable(entries: &[String]) -> BTreeMap<String, Vec<String>> {
    let mut credentials = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        let (name, hosts) = entry.split_once('=').unwrap_or((entry, ""));
        let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        credentials.entry(name.trim().into()).or_default().extend(hosts.map(Into::into));
    }
    credentials
}

fn invalid(name: &'static str) -> impl Fn(serde_json::Error) -> Error {
    move |error| Error::InvalidOption { name, cause: error.to_string() }
}

impl PolicyArguments {
    pub fn into_options(self) -> Result<CellOptions, Error> {
        let mut options = CellOptions::new(std::path::absolute(self.workdir)?);
        let sources = self
            .setting_sources
            .map(|list| serde_json::from_value(list.split_terminator(',').collect()));
        options.setting_sources = sources.transpose().map_err(invalid("--setting-sources"))?;
        options.more_settings = self.rules.into_settings()?;
        options.mode = self.mode.map(|(mode, _)| mode);
        options.mode_is_auto = self.mode.is_some_and(|(_, is_auto)| is_auto);
        options.trust_project = self.trust_project;
        options.with_repository = self.with_repository;
        Ok(options)
    }
}

impl CellArguments {
    pub fn into_options(self) -> Result<CellOptions, Error> {
        let Self { memory_mb, processes, cpus, file_mb, tmp_mb, .. } = self;
        let mut options = self.policy.into_options()?;
        options.hooks_on_host = self.hooks_on_host;
        options.accept_unenforced = self.accept_unenforced;
        options.audit_log = open_audit_log(self.audit_log)?;
        options.isolation = named("--isolation", self.isolation)?;
        options.writes = Some(named("--writes", self.writes)?);
        options.network = named("--network", self.network)?;
        options.caches = named("--caches", self.caches)?;
        options.host_ports = self.host_port;
        options.publish_ports = self.publish_port;
        (options.history, options.history_mb) = (!self.no_history, self.history_mb);
        options.history_is_optional = !self.history && self.history_mb.is_none();
        options.keep_home = self.keep_home;
        options.toolchains = Some(!self.no_toolchains);
        options.limits = LimitOptions { memory_mb, processes, cpus, file_mb, tmp_mb };
        options.disk_mb = self.disk_mb;
        options.env = variables(self.env);
        options.secrets.0 = variables(self.secret);
        Ok(options)
    }
}

/// The value that has this name in the protocol.
pub fn named<T: DeserializeOwned>(flag: &'static str, name: String) -> Result<T, Error> {
    serde_json::from_value(name.into()).map_err(invalid(flag))
}

/// A name without a value takes the host's.
fn variables(entries: Vec<String>) -> BTreeMap<String, String> {
    let with_value = |entry: String| match entry.split_once('=') {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => {
            let value = std::env::var(&entry)
                .inspect_err(|error| warn(&format!("{entry} is not passed on: {error}")));
            Some((entry, value.ok()?))
        }
    };
    entries.into_iter().filter_map(with_value).collect()
}

pub fn open_audit_log(path: Option<PathBuf>) -> Result<Option<Arc<AuditLog>>, Error> {
    path.map(|path| AuditLog::open(&path).map(Arc::new)).transpose()
}
