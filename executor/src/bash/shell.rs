//! Each call gets a new bash, so no command can wedge the next. This is what carries over.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use toolcell_sandbox::Command;

use super::exports;
use crate::environment::Environment;
use crate::lock;

/// The script arrives on descriptor 3, so that it has no size limit and shows in no process's
/// arguments. The wrapper arrives in `_W`, so that `pkill -f` does not match its words either, and
/// is one line, so that the script's line numbers are its own.
const READ_SCRIPT: &str = "unset _W; IFS= read -r -d '' __toolcell_script <&3; exec 3<&-";
/// With a count, bash reads more than a byte at a time.
const AWAIT_SCRIPT: &str =
    "unset _W; IFS= read -r -N 65536 __toolcell_script; SECONDS=0; exec 3<&- </dev/null";
const RUN_SCRIPT: &str = "eval -- \"$__toolcell_script\"";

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
}

/// How a script is run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    /// Bash leaves a report of its folder and variables for [`Shell::update`].
    Foreground,
    /// The same, with the script to come on standard input.
    Ahead,
    Background,
    /// On a terminal of this many rows and columns.
    Terminal((u16, u16)),
}

pub(crate) struct Shell {
    bash: PathBuf,
    initial: ShellState,
    state: Mutex<ShellState>,
    report_dir: PathBuf,
    reports: AtomicU64,
}

impl Shell {
    pub fn new(bash: PathBuf, cwd: PathBuf, env: Environment, report_dir: PathBuf) -> Self {
        let initial = ShellState { cwd, env: Arc::new(env) };
        Self {
            bash,
            state: Mutex::new(initial.clone()),
            initial,
            report_dir,
            reports: AtomicU64::new(0),
        }
    }

    pub fn bash(&self) -> &Path {
        &self.bash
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

    pub fn command(&self, state: &ShellState, script: &str, manner: Manner) -> Command {
        let report = matches!(manner, Manner::Foreground | Manner::Ahead).then(|| {
            self.report_dir.join(self.reports.fetch_add(1, Ordering::Relaxed).to_string())
        });
        let read = if manner == Manner::Ahead { AWAIT_SCRIPT } else { READ_SCRIPT };
        let wrapper = match &report {
            None => format!("{read}; {RUN_SCRIPT}"),
            // Saved after the script, which may replace the trap, or else by the trap, since the
            // script may call `exit`. Tracing is turned off where nobody hears it.
            Some(report) => {
                // Quoted for the trap, which is itself in quotes.
                let report = quote(&report.to_string_lossy()).replace('\'', "'\\''");
                let save = "{ builtin pwd; builtin printf \"\\0\"; builtin export -p; builtin printf \"\\0\"; }";
                // Descriptor 4 is moved up and closed around the script, which therefore never sees it.
                // The trap runs with it closed, and has to use the file. Bash keeps its copy just above the
                // source of a redirection; after a plain `53>&-` it would take 10, which scripts use.
                format!(
                    "{read} 52>&4 53>&4 4>&-; trap '{{ builtin set +xv; [[ -v _W ]] || {save} >|{report} || :; }} 2>&-' EXIT; \
                     {{ exec 52>&- 53>&-; {RUN_SCRIPT}; }} 53>&52; {{ builtin set +axv -- $?; {save} >&53 && _W=; }} 2>&-; builtin exit \"$1\""
                )
            }
        };
        let own = [("PWD".into(), state.cwd.clone().into()), ("_W".into(), wrapper.into())];
        let terminal = if let Manner::Terminal(size) = manner { Some(size) } else { None };
        let lacks_term = terminal.is_some() && !state.has_variable("TERM");
        Command {
            argv: vec![self.bash.clone().into(), "-c".into(), "eval \"$_W\"".into(), "bash".into()],
            env: state
                .env
                .iter()
                .map(|(name, value)| (name.clone(), value.clone()))
                .chain(own)
                .chain(lacks_term.then(|| ("TERM".into(), "xterm".into())))
                .collect(),
            cwd: state.cwd.clone().into(),
            terminal,
            script: Some(script.to_owned()),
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

/// `word` as bash would need it typed.
pub(crate) fn quote(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./=:,+@%".contains(&byte));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', "'\\''")) }
}
