//! The current folder and exported variables, which carry over between calls. Each call gets a new bash.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use toolcell_guest::lock;
use toolcell_sandbox::{Command, REPORT_DIR};

use super::exports;
use super::wrapper::{self, ShellMode};
use crate::plan::{Environment, Plan};

/// Bash sets these itself, or they would run code or change options before the wrapper does.
const NOT_CARRIED: [&str; 7] = ["_W", "PWD", "SHLVL", "_", "BASH_ENV", "SHELLOPTS", "BASHOPTS"];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ShellState {
    pub cwd: PathBuf,
    env: Arc<Environment>,
}

impl ShellState {
    pub fn has_variable(&self, name: &str) -> bool {
        self.env.contains_key(OsStr::new(name))
    }

    /// Whether `script` could leave another state than this one.
    pub fn may_be_changed_by(&self, script: &str) -> bool {
        let is_function = |name: &OsString| name.as_bytes().starts_with(b"BASH_FUNC_");
        self.has_variable("BASH_ENV")
            || self.env.keys().any(is_function)
            || toolcell_policy::may_change_shell(script)
    }
}

pub(crate) struct Shell {
    bash: PathBuf,
    initial: ShellState,
    state: Mutex<ShellState>,
    report_dir: PathBuf,
    reports: AtomicU64,
}

impl Shell {
    pub fn new(plan: &Plan) -> Self {
        let env = Arc::new(plan.commands.env_for_tool_calls());
        let initial = ShellState { cwd: plan.workdir().into(), env };
        Self {
            bash: plan.commands.bash.clone(),
            state: Mutex::new(initial.clone()),
            initial,
            report_dir: plan.layout.spec.place(REPORT_DIR),
            reports: AtomicU64::new(0),
        }
    }

    pub fn state(&self) -> ShellState {
        lock(&self.state).clone()
    }

    /// Returns whether that changed anything.
    pub fn reset_cwd(&self) -> bool {
        std::mem::replace(&mut lock(&self.state).cwd, self.initial.cwd.clone()) != self.initial.cwd
    }

    /// Returns whether that changed anything.
    pub fn reset_env(&self) -> bool {
        std::mem::replace(&mut lock(&self.state).env, Arc::clone(&self.initial.env))
            != self.initial.env
    }

    pub(super) fn command(
        &self,
        state: &ShellState,
        script: &str,
        shell_mode: ShellMode,
    ) -> Command {
        let report = matches!(shell_mode, ShellMode::Reporting | ShellMode::Ahead).then(|| {
            self.report_dir.join(self.reports.fetch_add(1, Ordering::Relaxed).to_string())
        });
        let wrapper = wrapper::text(shell_mode, report.as_deref());
        let own = [("PWD".into(), state.cwd.clone().into()), ("_W".into(), wrapper.into())];
        let terminal = if let ShellMode::Terminal(size) = shell_mode { Some(size) } else { None };
        let lacks_term = terminal.is_some() && !state.has_variable("TERM");
        let term = lacks_term.then(|| ("TERM".into(), "xterm".into()));
        let exported = state.env.iter().map(|(name, value)| (name.clone(), value.clone()));
        Command {
            argv: vec![self.bash.clone().into(), "-c".into(), "eval \"$_W\"".into(), "bash".into()],
            env: exported.chain(own).chain(term).collect(),
            cwd: state.cwd.clone().into(),
            terminal,
            script: (shell_mode != ShellMode::Ahead).then(|| script.to_owned()),
            report,
        }
    }

    /// Applies what a call changed since `before`, and only that, so that concurrent calls do not
    /// undo each other. Returns the folder that the call ended in if the shell may not stay there.
    pub fn update(
        &self,
        before: &ShellState,
        report: &[u8],
        may_stay_in: impl Fn(&Path) -> bool,
    ) -> Option<PathBuf> {
        let [pwd, listing, b""] = report.split(|&byte| byte == 0).collect::<Vec<_>>()[..] else {
            return None;
        };
        let mut state = lock(&self.state);

        if let Some(after) = exports::parse(listing) {
            let is_carried = |name: &OsStr| {
                exports::is_name(name.as_bytes()) && !NOT_CARRIED.iter().any(|other| name == *other)
            };
            for name in
                before.env.keys().filter(|name| is_carried(name) && !after.contains_key(*name))
            {
                Arc::make_mut(&mut state.env).remove(name);
            }
            for (name, value) in after {
                if is_carried(&name) && before.env.get(&name) != Some(&value) {
                    Arc::make_mut(&mut state.env).insert(name, value);
                }
            }
        }

        let cwd = Path::new(OsStr::from_bytes(pwd.strip_suffix(b"\n")?));
        if cwd == before.cwd || !cwd.is_absolute() {
            None
        } else if may_stay_in(cwd) {
            state.cwd = cwd.into();
            None
        } else {
            state.cwd = self.initial.cwd.clone();
            Some(cwd.into())
        }
    }
}
