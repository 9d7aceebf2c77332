//! Keeps commands from reaching the host's processes, and from taking over the cell's own.

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};
use rustix::io::{Errno, Result};

use crate::inside::census::{self, Task};

/// Whether a thread or process descends from init, which adopts every orphan of the cell.
fn is_in_cell(id: Pid) -> Result<bool> {
    let parent = Task::read(id).ok_or(Errno::SRCH)?.parent;
    let ancestors = std::iter::successors(Some(parent), |&pid| Some(Task::read(pid)?.parent));
    // Bounded, since ids that are reused meanwhile could form a loop.
    Ok(ancestors.take(1 << 16).any(|pid| pid == Pid::this()))
}

pub(super) fn check_reach(target: i32) -> Result<()> {
    let is_ours = match target {
        0 => true,
        1.. => is_in_cell(Pid::from_raw(target))?,
        // Each command has a session of its own, so a group that holds one holds nothing of the host.
        _ => {
            let group = Pid::from_raw(target.saturating_abs());
            if !census::members().into_iter().any(|pid| getpgid(Some(pid)) == Ok(group)) {
                return Err(Errno::SRCH);
            }
            group != getpgrp()
        }
    };
    if is_ours { Ok(()) } else { Err(Errno::PERM) }
}

/// What `kill -1` would do in a PID namespace.
pub(super) fn signal_all_but(caller: Pid, signal: i32) -> Result<()> {
    let signal =
        (signal != 0).then(|| Signal::try_from(signal)).transpose().map_err(|_| Errno::INVAL)?;
    for pid in census::members().into_iter().filter(|&pid| pid != caller) {
        // It may have ended meanwhile.
        let _ = kill(pid, signal);
    }
    Ok(())
}

/// The cell's own processes all run this program. The spawner has no broker to answer to, and a
/// worker reads without one.
pub(in crate::inside::broker) fn may_debug(target: Pid) -> Result<()> {
    let program = |pid: Pid| {
        rustix::fs::stat(format!("/proc/{pid}/exe")).map(|file| (file.st_dev, file.st_ino))
    };
    if is_in_cell(target)? && program(target)? != program(Pid::this())? {
        Ok(())
    } else {
        Err(Errno::PERM)
    }
}
