//! Finds out by trying, in a throwaway process, what this host lets a cell do.

use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};

use crate::inside::seccomp;
use crate::sys;

/// Yama, a container's profile or a debugger that is attached already can all forbid it.
pub(super) fn can_trace() -> bool {
    let Ok(child) = sys::fork(&[], nix::unistd::pause) else { return false };
    let is_traced = ptrace::seize(child, Options::empty()).is_ok();
    let _ = kill(child, Signal::SIGKILL).and_then(|()| waitpid(child, None));
    is_traced
}

/// A process can have one seccomp listener above it, and the host may hold that.
pub(super) fn can_listen() -> bool {
    let child = sys::fork(&[], || sys::exit(seccomp::try_listener().is_err().into()));
    child.is_ok_and(|child| matches!(waitpid(child, None), Ok(WaitStatus::Exited(_, 0))))
}
