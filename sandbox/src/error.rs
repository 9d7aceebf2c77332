//! What can go wrong, with the step that failed and the way to fix it.

use std::any::Any;
use std::fmt;
use std::io;

use serde::{Deserialize, Serialize};

/// A failure of a cell as a whole, as opposed to a command that exits non-zero.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A layer could not be set up, so nothing ran.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The command could not be started.
    #[error(transparent)]
    Spawn(#[from] SpawnError),
    /// The cell, or the process in it that was doing the work, is gone.
    #[error("the cell's process was ended")]
    Gone,
    /// The host is out of descriptors, memory or the like.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One layer of a cell's set-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Starting one of the cell's own processes.
    Launch,
    /// Creating the namespaces and mapping the user into them.
    Namespaces,
    /// Building the file view.
    Mounts,
    /// Bringing up the cell's loopback interface.
    Loopback,
    /// Applying resource limits.
    Limits,
    /// Dropping capabilities.
    Capabilities,
    /// Applying Landlock.
    Landlock,
    /// Installing the seccomp filter.
    Seccomp,
    /// Routing writes and program starts through the broker.
    Broker,
    /// Mounting stand-ins over denied files.
    Covers,
    /// Opening the folder in which caches and a kept home last.
    Home,
    /// Mounting the grants over a kept home folder.
    KeptHome,
    /// Making the private folders of a cell that has no mounts.
    PrivateFolders,
}

impl Step {
    /// Whether a host that withholds namespaces, or mounts in them, can fail at this step.
    pub fn needs_namespaces(self) -> bool {
        matches!(self, Self::Namespaces | Self::Mounts | Self::Loopback)
    }

    /// The usual remedy when this step fails.
    pub fn fix(self) -> &'static str {
        match self {
            Self::Launch => {
                "check the process and descriptor limits (ulimit -u, ulimit -n) and that /proc is mounted"
            }
            Self::Namespaces | Self::Mounts | Self::Loopback => {
                "use isolation \"auto\", or allow user namespaces with mounts in them: set the sysctl \
                 user.max_user_namespaces above 0; on Ubuntu 24.04 load toolcell's AppArmor profile; in Docker pass --security-opt \
                 seccomp=unconfined, apparmor=unconfined and systempaths=unconfined"
            }
            Self::Broker => {
                "use a host that offers a seccomp listener; WSL2 and nested sandboxes may hold the only one. Without namespaces, kernel.yama.ptrace_scope must also be 0 or 1"
            }
            Self::Covers => {
                "narrow the Read rules, or raise the sysctls fs.inotify.max_user_watches, fs.inotify.max_user_instances and fs.mount-max"
            }
            Self::Home => "set TOOLCELL_CACHE_DIR to a folder that this user can write",
            Self::KeptHome => {
                "remove what is in the way from the kept home, which `toolcell cache` shows, or clear it"
            }
            Self::PrivateFolders => "set TMPDIR to a folder that this user can write",
            Self::Limits => "let the process call setrlimit and sched_setaffinity",
            Self::Capabilities => "let the process call capset and prctl",
            Self::Landlock => {
                "use Linux 5.19 or later, with `landlock` in the kernel's lsm= boot parameter"
            }
            Self::Seccomp => {
                "use a kernel with CONFIG_SECCOMP_FILTER that lets the process call seccomp"
            }
        }
    }
}

/// A step of set-up that failed. It crosses from the cell to the host, so it holds plain data.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("cannot set up the cell at step {step:?}: {action}: {cause}. Fix: {}", step.fix())]
pub struct SetupError {
    /// The layer.
    pub step: Step,
    /// What was being done, with its path if it has one.
    pub action: String,
    /// What the kernel answered.
    pub cause: String,
}

/// Names the step that a failed operation belongs to.
pub(crate) trait During<T> {
    fn during(self, step: Step, action: impl fmt::Display) -> Result<T, SetupError>;
}

impl<T, E: fmt::Display + Any> During<T> for Result<T, E> {
    fn during(self, step: Step, action: impl fmt::Display) -> Result<T, SetupError> {
        self.map_err(|cause| SetupError {
            // A shortage must not pass for a host that withholds namespaces, which gets a weaker cell.
            step: if step.needs_namespaces() && is_shortage(&cause) { Step::Launch } else { step },
            action: action.to_string(),
            cause: cause.to_string(),
        })
    }
}

fn is_shortage(cause: &dyn Any) -> bool {
    let errno = cause
        .downcast_ref()
        .and_then(std::io::Error::raw_os_error)
        .or_else(|| cause.downcast_ref().map(|&errno: &nix::Error| errno as i32))
        .or_else(|| cause.downcast_ref().copied().map(rustix::io::Errno::raw_os_error));
    matches!(errno, Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Why a command did not start.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum SpawnError {
    /// [`Command::cwd`] is gone, or closed to the cell.
    #[error("cannot enter the current folder: {}", std::io::Error::from_raw_os_error(*.0))]
    Cwd(i32),
    /// The kernel refused to start the program, with this `errno`.
    #[error("cannot start the program: {}", std::io::Error::from_raw_os_error(*.0))]
    Exec(i32),
}
