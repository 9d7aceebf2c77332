//! Failures that are the client's or the host's to fix. What a model must see is a `ToolResult`.

use std::io;
use std::path::PathBuf;

use toolcell_policy::{Mode, Problem};
use toolcell_sandbox::Step;

/// Why a request could not be carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A working directory cannot be used.
    #[error("cannot use {path:?} as a working directory: {cause}")]
    Workdir {
        /// The path as it was given.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// An option has a value that makes no sense.
    #[error("invalid {name}: {cause}")]
    InvalidOption {
        /// The option.
        name: &'static str,
        /// What is wrong with it.
        cause: String,
    },
    /// Loading the settings would drop a restriction.
    #[error(transparent)]
    Settings(#[from] Problem),
    /// The settings forbid a mode.
    #[error("{mode} mode is disabled by disableBypassPermissionsMode in {by}")]
    ModeForbidden {
        /// The mode.
        mode: Mode,
        /// The settings that forbid it.
        by: String,
    },
    /// The settings forbid the mode `auto`.
    #[error("auto mode is disabled by disableAutoMode in {by}")]
    AutoModeForbidden {
        /// The settings that forbid it.
        by: String,
    },
    /// The policy does not let a program start.
    #[error("{0}")]
    Refused(String),
    /// A rule, a hook or the user has refused a raw method.
    #[error("{message}")]
    Denied {
        /// What a tool's result would say.
        message: String,
        /// What was refused.
        denials: Vec<super::Denial>,
    },
    /// A system call of a raw method has failed.
    #[error("{message}")]
    Io {
        /// What the kernel answered.
        errno: i32,
        /// What was tried.
        message: String,
    },
    /// An option asks for something that toolcell does not offer.
    #[error("{0}")]
    Unsupported(&'static str),
    /// The cell could not be built or reached.
    #[error(transparent)]
    Sandbox(#[from] toolcell_sandbox::Error),
    /// A rule needs the broker, and the host offers no seccomp listener.
    #[error("cannot hold {rule} on this host: {cause}; or do without, by {way_out}")]
    NoListener {
        /// The rule.
        rule: String,
        /// The option that opens the cell without it.
        way_out: &'static str,
        /// What failed.
        cause: toolcell_sandbox::SetupError,
    },
    /// A port of the host cannot be listened on.
    #[error(
        "cannot publish port {port}: {cause}; stop what uses it on the host, or choose another"
    )]
    Port {
        /// The port.
        port: u16,
        /// What the kernel answered.
        cause: io::Error,
    },
    /// A job has no terminal to resize.
    #[error("job {0:?} has no terminal; start it with pty")]
    NoTerminal(String),
    /// The options ask for more than the operator allows.
    #[error("the server's operator does not allow {0}")]
    AboveCeiling(String),
    /// The audit log cannot be written.
    #[error("cannot write the audit log {}: {cause}; {}", path.display(), if *has_run { "the call has run, and no other will until its line is written" } else { "nothing was run" })]
    Audit {
        /// The log.
        path: PathBuf,
        /// Whether the call had run by then.
        has_run: bool,
        /// What the kernel answered.
        cause: io::Error,
    },
    /// The history cannot do what was asked.
    #[error(transparent)]
    History(#[from] super::HistoryError),
    /// The cell has been closed.
    #[error("the cell is closed")]
    Closed,
    /// The cell has no such job.
    #[error("no job {0:?} in this cell")]
    UnknownJob(String),
    /// A job did not take its input.
    #[error("the job took {written} bytes of the input: {cause}")]
    JobInput {
        /// How much of the text was delivered.
        written: usize,
        /// Why the rest was not.
        cause: &'static str,
    },
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Sandbox(error.into())
    }
}

impl Error {
    /// A stable name for the kind of error, for programs to match on.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Workdir { .. } => "invalid_workdir",
            Self::InvalidOption { .. } | Self::NoTerminal(_) => "invalid_params",
            Self::Settings(_) => "invalid_settings",
            Self::ModeForbidden { .. } | Self::AutoModeForbidden { .. } => "mode_forbidden",
            Self::Refused(_) | Self::Denied { .. } => "refused",
            Self::Io { .. } => "io_failed",
            Self::Unsupported(_) => "unsupported",
            Self::Sandbox(toolcell_sandbox::Error::Setup(_)) | Self::NoListener { .. } => {
                "setup_failed"
            }
            Self::Sandbox(_) => "cell_failed",
            Self::Port { .. } => "port_unavailable",
            Self::AboveCeiling(_) => "above_ceiling",
            Self::Audit { .. } => "audit_failed",
            Self::History(error) => error.kind(),
            Self::Closed => "unknown_cell",
            Self::UnknownJob(_) => "unknown_job",
            Self::JobInput { .. } => "job_input",
        }
    }

    /// The layer of the cell that could not be set up, if that is what failed.
    pub fn step(&self) -> Option<Step> {
        match self {
            Self::Sandbox(toolcell_sandbox::Error::Setup(error))
            | Self::NoListener { cause: error, .. } => Some(error.step),
            _ => None,
        }
    }

    /// Why a program did not start, if that is what failed.
    pub fn spawn_error(&self) -> Option<&toolcell_sandbox::SpawnError> {
        match self {
            Self::Sandbox(toolcell_sandbox::Error::Spawn(error)) => Some(error),
            _ => None,
        }
    }
}
