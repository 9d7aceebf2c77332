//! The variables that a cell starts with: an allow-list, since the host's hold secrets.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolcell_policy::{IN_CELL_VARIABLE, Policy};

use super::credentials::Masking;
use super::layout::is_system;
use super::{Plan, Tuning};
use crate::model::{CellOptions, Error};

pub(crate) type Environment = BTreeMap<OsString, OsString>;

/// Taken from the host, along with every `LC_*`.
const PASSED: [&str; 8] =
    ["LANG", "LANGUAGE", "TZ", "TERM", "COLORTERM", "NO_COLOR", "USER", "LOGNAME"];
const STANDARD_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
/// The kernel's bound on one `NAME=value`.
const MAX_VARIABLE: usize = 128 << 10;

/// Set for tool calls, where nobody is there to page, edit or type a password.
const UNATTENDED: [(&str, &str); 4] =
    [("PAGER", "cat"), ("GIT_PAGER", "cat"), ("GIT_EDITOR", "true"), ("GIT_TERMINAL_PROMPT", "0")];

/// uv would warn that it cannot link from its cache, and each check for updates would be a refusal.
const QUIETING: [(&str, &str); 3] = [
    ("UV_LINK_MODE", "copy"),
    ("NPM_CONFIG_UPDATE_NOTIFIER", "false"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
];

/// What the cell's commands start with.
#[derive(Default)]
pub(crate) struct Commands {
    pub bash: PathBuf,
    pub env: Environment,
    pub tuning: Tuning,
}

impl Commands {
    /// Adds its warnings to the plan's.
    pub(super) fn new(
        plan: &mut Plan,
        options: &CellOptions,
        toolchain_env: Environment,
        masking: &Masking,
    ) -> Result<Self, Error> {
        let bash = find_bash();
        let env = first_variables(plan, options, toolchain_env, masking, &bash)?;
        let (tuning, warnings) = Tuning::from_variables(|name| {
            let given = options.env.get(name).or_else(|| plan.policy.env().get(name));
            given.cloned().or_else(|| std::env::var(name).ok())
        });
        plan.layout.warnings.extend(warnings);
        Ok(Self { bash, env, tuning })
    }

    pub fn env_for_tool_calls(&self) -> Environment {
        let unattended = UNATTENDED.map(|(name, value)| (name.into(), value.into()));
        unattended.into_iter().chain(self.env.clone()).collect()
    }
}

/// The host's values of these variables, as far as it has them.
fn passed(names: &[String]) -> impl Iterator<Item = (String, String)> {
    names.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)))
}

pub(super) fn secrets(
    policy: &Policy,
    options: &CellOptions,
) -> impl Iterator<Item = (String, String)> {
    passed(&policy.openings().secret_env).chain(options.secrets.0.clone())
}

/// Adds to a variable that holds a program's options.
pub(super) fn add_options(env: &mut Environment, name: &str, options: &str) {
    let value = env.entry(name.into()).or_default();
    value.push(if value.is_empty() { "" } else { " " });
    value.push(options);
}

fn first_variables(
    plan: &Plan,
    options: &CellOptions,
    toolchain_env: Environment,
    masking: &Masking,
    bash: &Path,
) -> Result<Environment, Error> {
    let (policy, spec) = (&plan.policy, &plan.layout.spec);
    let is_passed = |name: &str| PASSED.contains(&name) || name.starts_with("LC_");
    let mut env: Environment =
        std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed)).collect();
    env.insert("PATH".into(), std::env::join_paths(search_path()).unwrap_or_default());
    env.insert("HOME".into(), (&spec.home).into());
    env.insert("SHELL".into(), bash.into());
    env.extend(super::landlock_only::variables(spec));
    env.extend(QUIETING.map(|(name, value)| (name.into(), value.into())));
    env.extend(toolchain_env);
    let given = passed(&policy.openings().passed_env)
        .chain(policy.env().clone())
        .chain(options.env.clone());
    let given = masking.hide_in(given.chain(secrets(policy, options)));
    for (name, value) in given.chain(masking.placeholders()) {
        let cause = if name.is_empty() || name.contains(['=', '\0']) {
            "is not a valid name"
        } else if value.contains('\0') {
            "has a NUL in its value"
        } else if name.len() + value.len() + 2 > MAX_VARIABLE {
            "is longer than the kernel's limit of 128 KiB"
        } else {
            env.insert(name.into(), value.into());
            continue;
        };
        return Err(Error::InvalidOption { name: "env", cause: format!("{name:?} {cause}") });
    }
    env.retain(|name, _| !policy.withheld_env().iter().any(|withheld| name == withheld.as_str()));
    env.insert(IN_CELL_VARIABLE.into(), "1".into());
    Ok(env)
}

/// The host's `PATH`, so that the same program wins inside, with the standard folders made sure of.
pub(crate) fn search_path() -> Vec<PathBuf> {
    let host = std::env::var_os("PATH").unwrap_or_default();
    let mut dirs: Vec<PathBuf> =
        std::env::split_paths(&host).filter(|dir| dir.is_absolute()).collect();
    for dir in STANDARD_PATH.map(PathBuf::from) {
        if !dirs.contains(&dir) {
            dirs.push(dir);
        }
    }
    dirs
}

/// The first bash on `PATH` that lies in a system folder, where no command can replace it.
fn find_bash() -> PathBuf {
    let mut candidates =
        search_path().into_iter().map(|dir| dir.join("bash")).filter(|bash| bash.is_file());
    candidates
        .find_map(|bash| bash.canonicalize().ok().filter(|real| is_system(real)))
        .unwrap_or_else(|| "/bin/bash".into())
}

/// The path in one of the host's variables, unless it is relative.
pub(super) fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
