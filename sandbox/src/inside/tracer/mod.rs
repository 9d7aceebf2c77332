//! Init's use of ptrace: to freeze threads, which nothing in the cell can undo, and to stay attached
//! to commands so that the broker's interruptions never show.

mod restart;

use std::collections::{HashMap, HashSet};
use std::fs;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use rustix::process::WaitStatus;

use self::restart::Restarts;
pub(crate) use self::restart::{ERESTARTNOINTR, ERESTARTSYS};
use crate::inside::broker::Traps;
use crate::inside::census::{Task, threads_of};
use crate::sys::{self, Resume};

/// In place of a signal, for a stop at a system call.
const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;

enum Hold {
    /// Will stop before it runs another instruction, but may still be inside a system call.
    Asked,
    /// Stopped, and to go on in this way.
    Stopped(Resume),
}

/// How far the freezing of a process has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    Frozen,
    Pending,
    /// The host forbids ptrace, or a debugger is attached already.
    Impossible,
}

pub(crate) struct Tracer<'a> {
    traps: Traps<'a>,
    /// Whether threads stay traced when they are not frozen.
    stays_attached: bool,
    stops_at_exec: bool,
    frozen: HashMap<Pid, Hold>,
    /// Threads to let go of at their next stop, for a debugger.
    leaving: HashSet<Pid>,
    /// Threads whose wait the broker ended so that a signal could interrupt it.
    interrupted: HashSet<Pid>,
    restarts: Restarts,
}

impl<'a> Tracer<'a> {
    pub fn new(traps: Traps<'a>) -> Self {
        Self {
            stays_attached: traps.any(),
            stops_at_exec: traps.spec.gates_exec,
            traps,
            frozen: HashMap::new(),
            leaving: HashSet::new(),
            interrupted: HashSet::new(),
            restarts: Restarts::default(),
        }
    }

    /// Follows a thread and all that it starts. Fails if it has a tracer already, this one included.
    pub fn attach(&self, thread: Pid) -> nix::Result<()> {
        // EXITKILL: if init dies, its tracees must not get a moment to run.
        let mut options = Options::PTRACE_O_EXITKILL | Options::PTRACE_O_TRACESYSGOOD;
        if self.stays_attached {
            options |= Options::PTRACE_O_TRACEFORK
                | Options::PTRACE_O_TRACEVFORK
                | Options::PTRACE_O_TRACECLONE;
        }
        options.set(Options::PTRACE_O_TRACEEXEC, self.stops_at_exec);
        ptrace::seize(thread, options)
    }

    pub fn is_frozen(&self, thread: Pid) -> bool {
        self.frozen.contains_key(&thread)
    }

    /// Makes room for a debugger. Returns true while the thread has yet to stop for that.
    pub fn step_aside(&mut self, thread: Pid) -> bool {
        let is_ours = ptrace::interrupt(thread).is_ok();
        self.leaving.extend(is_ours.then_some(thread));
        is_ours
    }

    pub fn let_signal_interrupt(&mut self, thread: Pid) {
        self.interrupted.insert(thread);
    }

    /// Takes hold of every thread of `process`. Call it until it no longer says `Pending`.
    /// A thread that waits for the broker cannot stop, and cannot go on either.
    pub fn freeze(&mut self, process: Pid, waits_for_broker: impl Fn(Pid) -> bool) -> Progress {
        threads_of(process)
            .map(|thread| self.freeze_thread(thread, waits_for_broker(thread)))
            .max()
            .unwrap_or(Progress::Pending)
    }

    fn freeze_thread(&mut self, thread: Pid, waits_for_broker: bool) -> Progress {
        let is_dead = || Task::read(thread).is_none_or(|task| task.is_dead());
        match self.frozen.get(&thread) {
            Some(Hold::Stopped(_)) => Progress::Frozen,
            Some(Hold::Asked) if waits_for_broker || waits_for_vfork_child(thread) || is_dead() => {
                Progress::Frozen
            }
            Some(Hold::Asked) => Progress::Pending,
            None => match ptrace::interrupt(thread)
                .or_else(|_| self.attach(thread).and_then(|()| ptrace::interrupt(thread)))
            {
                Ok(()) => {
                    self.frozen.insert(thread, Hold::Asked);
                    Progress::Pending
                }
                Err(Errno::ESRCH) => Progress::Pending,
                Err(_) if is_dead() => Progress::Frozen,
                Err(_) => Progress::Impossible,
            },
        }
    }

    /// If `status` says that `thread` has just started a new program, the id that it had before.
    pub fn exec_of(thread: Pid, status: WaitStatus) -> Option<Pid> {
        (status.as_raw() >> 16 == libc::PTRACE_EVENT_EXEC)
            .then(|| ptrace::getevent(thread).map_or(thread, |id| Pid::from_raw(id as i32)))
    }

    /// Deals with something that `wait` reported.
    pub fn observe(&mut self, thread: Pid, status: WaitStatus) {
        let is_frozen = self.frozen.remove(&thread).is_some();
        let is_interrupted = self.interrupted.remove(&thread);
        let Some(signal) = status.stopping_signal() else {
            self.leaving.remove(&thread);
            return self.restarts.forget(thread);
        };
        let resume = match status.as_raw() >> 16 {
            0 if signal == AT_SYSTEM_CALL => {
                self.restarts.at_system_call(thread);
                Resume::Run(0)
            }
            0 => {
                if self.stays_attached && !is_interrupted {
                    self.restarts.at_signal(self.traps, thread, signal);
                }
                Resume::Run(signal)
            }
            // Job control stopped it, and it must stay so until SIGCONT.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => Resume::Listen,
            _ => Resume::Run(0),
        };
        if is_frozen {
            self.frozen.insert(thread, Hold::Stopped(resume));
        } else {
            self.resume(thread, resume);
        }
    }

    fn resume(&mut self, thread: Pid, resume: Resume) {
        let is_restarting = self.restarts.is_under_way(thread);
        let lets_go = !is_restarting && (self.leaving.remove(&thread) || !self.stays_attached);
        let resume = match resume {
            Resume::Run(signal) if is_restarting => Resume::RunToCall(signal),
            Resume::Run(signal) if lets_go => Resume::Detach(signal),
            _ if lets_go => Resume::Detach(0),
            _ => resume,
        };
        if lets_go {
            self.restarts.forget(thread);
        }
        // This fails only if the thread was killed meanwhile.
        let _ = sys::ptrace_resume(thread, resume);
    }

    /// Lets every thread run again. One that has yet to stop goes on when it does.
    pub fn thaw(&mut self) {
        for (thread, hold) in std::mem::take(&mut self.frozen) {
            if let Hold::Stopped(resume) = hold {
                self.resume(thread, resume);
            }
        }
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
