//! Holds threads still with ptrace. Unlike SIGSTOP, nothing inside the cell can undo that.

use std::collections::HashMap;
use std::fs;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use rustix::process::WaitStatus;

use super::census::{Task, threads_of};
use crate::sys;

enum Hold {
    /// Will stop before it runs another instruction, but may still be inside a system call.
    Asked,
    /// Stopped, on its way to handle this signal, or 0.
    Stopped { signal: i32 },
}

/// How far the freezing of a process has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Frozen,
    Pending,
    /// The host forbids ptrace, or a debugger is attached already.
    Impossible,
}

#[derive(Default)]
pub(super) struct Freezer {
    threads: HashMap<Pid, Hold>,
    active: bool,
}

impl Freezer {
    /// Takes hold of every thread of `process`. Call it until it no longer says `Pending`.
    pub fn freeze(&mut self, process: Pid) -> Progress {
        self.active = true;
        threads_of(process)
            .map(|thread| self.freeze_thread(thread))
            .max()
            .unwrap_or(Progress::Pending)
    }

    fn freeze_thread(&mut self, thread: Pid) -> Progress {
        let is_dead = || Task::read(thread).is_none_or(|task| task.is_dead());
        match self.threads.get(&thread) {
            Some(Hold::Stopped { .. }) => Progress::Frozen,
            Some(Hold::Asked) if waits_for_vfork_child(thread) || is_dead() => Progress::Frozen,
            Some(Hold::Asked) => Progress::Pending,
            // EXITKILL: if init dies, its tracees must not get a moment to run.
            None => match ptrace::seize(thread, Options::PTRACE_O_EXITKILL)
                .and_then(|()| ptrace::interrupt(thread))
            {
                Ok(()) => {
                    self.threads.insert(thread, Hold::Asked);
                    Progress::Pending
                }
                Err(Errno::ESRCH) => Progress::Pending,
                Err(_) if is_dead() => Progress::Frozen,
                Err(_) => Progress::Impossible,
            },
        }
    }

    /// Takes note of something that `wait` reported.
    pub fn observe(&mut self, thread: Pid, status: WaitStatus) {
        self.threads.remove(&thread);
        let Some(signal) = status.stopping_signal() else { return };
        let is_ptrace_event = status.as_raw() >> 16 != 0;
        self.threads
            .insert(thread, Hold::Stopped { signal: if is_ptrace_event { 0 } else { signal } });
        if !self.active {
            self.thaw();
        }
    }

    /// Lets go of every thread. One that has yet to stop is let go when it does.
    pub fn thaw(&mut self) {
        self.active = false;
        self.threads.retain(|&thread, hold| match hold {
            Hold::Asked => true,
            Hold::Stopped { signal } => {
                // This fails only if the thread was killed meanwhile.
                let _ = sys::ptrace_detach(thread, *signal);
                false
            }
        });
    }
}

/// Such a thread cannot stop until its child runs, and can do nothing else either.
fn waits_for_vfork_child(thread: Pid) -> bool {
    #[cfg(target_arch = "x86_64")]
    const CALLS: &[libc::c_long] = &[libc::SYS_clone, libc::SYS_vfork];
    #[cfg(not(target_arch = "x86_64"))]
    const CALLS: &[libc::c_long] = &[libc::SYS_clone];

    let state = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
    let call = state.split(' ').next().and_then(|number| number.parse().ok());
    let has_child = || {
        let children = fs::read(format!("/proc/{thread}/task/{thread}/children"));
        children.is_ok_and(|list| !list.is_empty())
    };
    call.is_some_and(|call| CALLS.contains(&call)) && has_child()
}
