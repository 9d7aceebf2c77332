//! The launchers: each opens one cell, and starts an agent whose tools lead into it.
//!
//! The agent stays on the host, with its keys and its terminal. It reaches the cell by starting
//! `toolcell bridge`, which connects to a socket in a folder that no cell can see.

mod arguments;
pub mod bridge;
pub mod claude;
pub mod codex;
mod socket;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{Pid, Signal};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;
use toolcell_executor::{AuditLog, Cell, CellOptions, Error, quote};

use self::socket::Listener;
use crate::commands::log::closing_lines;
use crate::output::{complain, say, warn, warnings_about};
use crate::sessions::Sessions;
use crate::switchboard::Switchboard;

const LATEST_LOG: &str = "toolcell log";

/// An open cell, and its audit log.
struct Session {
    cell: Arc<Cell>,
    switchboard: Switchboard,
    warnings: Vec<String>,
    log: PathBuf,
    /// How to see that log.
    log_command: String,
}

impl Session {
    async fn open(mut options: CellOptions) -> Result<Self, Error> {
        let (log, log_command) = match options.audit_log.take() {
            Some(log) => {
                let command = format!("toolcell log {}", quote(&log.path().to_string_lossy()));
                (log, command)
            }
            None => {
                let log = AuditLog::open(&Sessions::of(&options.workdir)?.new_log())?;
                (Arc::new(log), LATEST_LOG.into())
            }
        };
        (options.audit_log, options.approvals) = (Some(Arc::clone(&log)), true);
        let (switchboard, accepted) = (Switchboard::new(), options.accept_unenforced.clone());
        let cell = Cell::open(options, switchboard.clone())
            .await
            .inspect_err(|_| remove_if_unused(log.path(), &log_command))?;
        let warnings = warnings_about(&cell, &accepted);
        Ok(Self {
            cell: Arc::new(cell),
            switchboard,
            warnings,
            log: log.path().into(),
            log_command,
        })
    }

    /// Runs the agent to its end, closes the cell and sums up. Returns the agent's status.
    async fn attend(&self, agent: Result<Command, Error>) -> Result<u8, Error> {
        let status = async { run_agent(agent?.current_dir(self.cell.workdir())).await }.await;
        self.cell.close().await;
        match closing_lines(&self.log, self.cell.session_id()) {
            Ok(lines) if lines.is_empty() => remove_if_unused(&self.log, &self.log_command),
            Ok(lines) => {
                lines.iter().for_each(complain);
                complain(format_args!("`{}` shows each call", self.log_command));
            }
            Err(error) => warn(&error.to_string()),
        }
        status
    }
}

/// An empty log of our own would pass for the latest session's.
fn remove_if_unused(log: &Path, log_command: &str) {
    if log_command == LATEST_LOG && log.metadata().is_ok_and(|it| it.len() == 0) {
        let _ = std::fs::remove_file(log);
    }
}

/// Gives each connection to `serve`, for as long as the result lives.
fn listen<F: Future<Output = ()> + Send + 'static>(
    listener: Listener,
    serve: impl Fn(UnixStream) -> F + Send + 'static,
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let stream = listener.accept().await;
            tokio::spawn(serve(stream));
        }
    }))
}

fn cannot_start(program: &std::ffi::OsStr, error: &io::Error) -> Error {
    let advice = if error.kind() == io::ErrorKind::NotFound {
        "; install it, or add it to PATH"
    } else {
        ""
    };
    io::Error::other(format!("cannot start {}: {error}{advice}", program.display())).into()
}

async fn run_agent(command: &mut Command) -> Result<u8, Error> {
    let [mut terminate, mut hang_up, mut interrupt, mut quit] = [
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
        signal(SignalKind::interrupt())?,
        signal(SignalKind::quit())?,
    ];
    let mut agent =
        command.spawn().map_err(|error| cannot_start(command.as_std().get_program(), &error))?;
    // A terminal sends the signals of its keys to the agent itself.
    let has_keys = io::stdin().is_terminal() || io::stderr().is_terminal();
    loop {
        let arrived = tokio::select! {
            status = agent.wait() => {
                let status = status?;
                return Ok(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8);
            }
            _ = terminate.recv() => Signal::TERM,
            _ = hang_up.recv() => Signal::HUP,
            _ = interrupt.recv(), if !has_keys => Signal::INT,
            _ = quit.recv(), if !has_keys => Signal::QUIT,
        };
        if let Some(agent) = agent.id().and_then(|id| Pid::from_raw(id as i32)) {
            // It may have ended just now.
            let _ = rustix::process::kill_process(agent, arrived);
        }
    }
}

/// A folder for one launch, which is removed afterwards, or after a kill by the next launch.
fn scratch_in(sessions: &Sessions) -> io::Result<tempfile::TempDir> {
    for entry in sessions.0.read_dir()?.flatten().filter(|it| socket::is_abandoned(&it.path())) {
        // One that stays does no harm.
        let _ = std::fs::remove_dir_all(entry.path());
    }
    tempfile::Builder::new().prefix("launch-").tempdir_in(&sessions.0)
}

/// The folder for what `--print` writes. Other flags get another, so that an earlier command stays valid.
fn lasting_dir_in(sessions: &Sessions, agent: &str) -> io::Result<PathBuf> {
    use std::hash::{DefaultHasher, Hash, Hasher};
    let mut hasher = DefaultHasher::new();
    (Vec::from_iter(std::env::args_os()), std::env::current_dir()?).hash(&mut hasher);
    let dir = sessions.0.join(format!("{agent}-{:016x}", hasher.finish()));
    std::fs::create_dir_all(&dir).map(|()| dir)
}

fn print_command(workdir: &Path, program: &str, arguments: &[OsString]) {
    let words = Vec::from_iter(arguments.iter().map(|word| quote(&word.to_string_lossy())));
    say(format_args!("cd {} && {program} {}", quote(&workdir.to_string_lossy()), words.join(" ")));
}

/// Paths go into JSON and TOML, which hold only text.
fn text_of(path: &Path) -> io::Result<String> {
    let not_text = || io::Error::other(format!("{} is not UTF-8", path.display()));
    path.to_str().map(String::from).ok_or_else(not_text)
}

fn own_binary() -> io::Result<String> {
    text_of(&std::env::current_exe()?)
}
