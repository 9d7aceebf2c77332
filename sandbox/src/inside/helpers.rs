//! Init's register of spawners and helpers, and the ending of calls.

use std::collections::{BTreeMap, HashMap};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::WaitOptions;

use crate::cgroup;
use crate::error::{During, SetupError, Step};
use crate::inside::census::{self, Census, Own, Task};
use crate::inside::reaper::ALL_CHILDREN;
use crate::inside::spawner::{Blueprint, PATIENCE, Spawner};
use crate::message::{CallId, Role};
use crate::spec::View;
use crate::wire::Channel;

/// How long a process has between SIGTERM and SIGKILL.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// How long a call may outrun SIGKILL before every process of the cell is killed at one stroke.
const LAST_RESORT: Duration = Duration::from_secs(5);

struct Helper {
    pid: Pid,
    view: View,
    role: Role,
    /// Reads as closed once the helper has exited, which a reaper does only after its whole tree.
    lifeline: UnixStream,
    /// Set once the call is being ended.
    kill_at: Option<Instant>,
    /// Requests to answer when it has gone.
    waiting: Vec<u64>,
}

pub(crate) struct Helpers<'a> {
    blueprint: Blueprint<'a>,
    spawners: HashMap<View, Spawner>,
    helpers: BTreeMap<CallId, Helper>,
}

/// A process that has just ended needs no signal, so failure is not an error.
pub(crate) fn signal_all<'a>(tasks: impl IntoIterator<Item = &'a Task>, signal: Signal) {
    for task in tasks {
        let _ = kill(task.pid, signal);
    }
}

/// Signals every process of the cell but this one. In a PID namespace that is one step, which no fork
/// can outrun. Without one, forks fail once the broker has let go of their call.
pub(crate) fn signal_cell(signal: Signal) {
    let targets = if census::is_pid_one() { vec![Pid::from_raw(-1)] } else { census::members() };
    for target in targets {
        let _ = kill(target, signal);
    }
}

/// Does what the kernel would when the init of a PID namespace exits.
pub(crate) fn kill_descendants() {
    loop {
        signal_cell(Signal::SIGKILL);
        match rustix::process::wait(ALL_CHILDREN | WaitOptions::NOHANG) {
            Ok(Some(_)) => {
                while let Ok(Some(_)) = rustix::process::wait(ALL_CHILDREN | WaitOptions::NOHANG) {}
            }
            Ok(None) => std::thread::sleep(Duration::from_millis(1)),
            Err(_) => return,
        }
    }
}

/// A helper that has just started.
pub(crate) struct Started {
    pub pid: Pid,
    /// Its seccomp listener, if the cell has a broker.
    pub listener: Option<OwnedFd>,
    /// A reaper's lifeline.
    pub lifeline: Option<OwnedFd>,
}

impl<'a> Helpers<'a> {
    pub fn new(blueprint: Blueprint<'a>) -> Result<Self, SetupError> {
        let view = blueprint.spec.first_view;
        let spawners = HashMap::from([(view, Spawner::start(&blueprint, view)?)]);
        Ok(Self { blueprint, spawners, helpers: BTreeMap::new() })
    }

    pub fn handles_for_host(&self) -> [BorrowedFd<'_>; 2] {
        [self.blueprint.views.output_dir.as_fd(), self.blueprint.views.root.as_fd()]
    }

    pub fn start(
        &mut self,
        call: CallId,
        view: View,
        role: Role,
        host: BorrowedFd<'_>,
    ) -> Result<Started, SetupError> {
        const ACTION: &str = "start a helper";
        let (lifeline, theirs) = UnixStream::pair().during(Step::Launch, ACTION)?;
        let running = self.spawners.get_mut(&view);
        let pid = match running.map(|spawner| spawner.start_helper(role, host, theirs.as_fd())) {
            Some(Ok(pid)) => pid,
            Some(Err(error)) if error.raw_os_error() == Some(libc::EAGAIN) => {
                return Err(error).during(Step::Launch, ACTION);
            }
            // The view's first use, or a command has killed its spawner.
            _ => {
                let mut spawner = Spawner::start(&self.blueprint, view)?;
                let started = spawner.start_helper(role, host, theirs.as_fd());
                self.spawners.insert(view, spawner);
                started.during(Step::Launch, ACTION)?
            }
        };
        drop(theirs);
        lifeline.set_read_timeout(Some(PATIENCE)).during(Step::Launch, ACTION)?;
        let mut hello = Channel::new(lifeline.try_clone().during(Step::Launch, ACTION)?)
            .receive_outcome(ACTION)?;
        let for_broker = (role == Role::Reaper)
            .then(|| lifeline.try_clone())
            .transpose()
            .during(Step::Launch, ACTION)?;
        self.helpers
            .insert(call, Helper { pid, view, role, lifeline, kill_at: None, waiting: Vec::new() });
        Ok(Started { pid, listener: hello.pop(), lifeline: for_broker.map(OwnedFd::from) })
    }

    /// Forgets a child of init that has ended, before its id can be reused.
    pub fn note_exit(&mut self, pid: Pid) {
        self.spawners.retain(|_, spawner| spawner.pid != pid);
    }

    pub fn lifelines(&self) -> impl Iterator<Item = (CallId, BorrowedFd<'_>)> {
        self.helpers.iter().map(|(&call, helper)| (call, helper.lifeline.as_fd()))
    }

    /// Forgets a helper whose lifeline has closed, and returns the requests that waited for that.
    pub fn remove(&mut self, call: CallId) -> Vec<u64> {
        self.helpers.remove(&call).map_or_else(Vec::new, |helper| helper.waiting)
    }

    pub fn census(&self) -> Census {
        let spawners = self.spawners.values().map(|spawner| (spawner.pid, Own::Spawner));
        let helpers = self.helpers.iter().map(|(&call, helper)| (helper.pid, Own::Helper(call)));
        Census::take(&spawners.chain(helpers).collect())
    }

    pub fn is_in(&self, call: CallId, view: View) -> bool {
        self.helpers.get(&call).is_some_and(|helper| helper.view == view)
    }

    pub fn is_command(&self, call: CallId) -> bool {
        self.helpers.get(&call).is_some_and(|helper| helper.role == Role::Reaper)
    }

    pub fn has_worker_among(&self, census: &Census) -> bool {
        let is_worker =
            |call| self.helpers.get(call).is_some_and(|helper| helper.role == Role::Worker);
        census.own.iter().any(
            |(own, task)| matches!(own, Own::Helper(call) if is_worker(call) && !task.is_dead()),
        )
    }

    pub fn is_ending(&self, call: CallId) -> bool {
        self.helpers.get(&call).is_some_and(|helper| helper.kill_at.is_some())
    }

    /// The calls whose grace is over.
    pub fn overdue(&self) -> impl Iterator<Item = CallId> {
        let is_overdue = |helper: &Helper| helper.kill_at.is_some_and(|at| at <= Instant::now());
        self.helpers.iter().filter(move |(_, helper)| is_overdue(helper)).map(|(&call, _)| call)
    }

    pub fn cgroup(&self) -> Option<&cgroup::Inside> {
        self.blueprint.cgroup.as_ref()
    }

    pub fn any_ending(&self) -> bool {
        self.helpers.values().any(|helper| helper.kill_at.is_some())
    }

    /// Has `request` answered when `call` is gone. Returns false if it is gone already.
    pub fn notify_when_gone(&mut self, call: CallId, request: u64) -> bool {
        self.helpers.get_mut(&call).map(|helper| helper.waiting.push(request)).is_some()
    }

    /// Starts to end a call: with SIGTERM if there is any `grace`, and after it with SIGKILL.
    pub fn end(&mut self, call: CallId, census: &Census, grace: Duration) {
        let Some(helper) = self.helpers.get_mut(&call) else { return };
        if helper.kill_at.is_some() && !grace.is_zero() {
            return;
        }
        helper.kill_at = Some(Instant::now() + grace);
        let _ = helper.lifeline.shutdown(Shutdown::Write);
        if helper.role == Role::Worker {
            let _ = kill(helper.pid, Signal::SIGKILL);
        } else if grace.is_zero() {
            signal_all(census.of(call), Signal::SIGKILL);
        } else {
            signal_all(census.of(call), Signal::SIGTERM);
            signal_all(census.of(call), Signal::SIGCONT);
        }
    }

    /// Kills what has outstayed its grace or lost its reaper, and wakes our own stopped processes.
    pub fn enforce(&self, census: &Census) {
        signal_all(&census.strays, Signal::SIGKILL);
        signal_all(
            census.own.iter().map(|(_, task)| task).filter(|task| task.state == 'T'),
            Signal::SIGCONT,
        );
        let now = Instant::now();
        for (&call, helper) in &self.helpers {
            match helper.kill_at.and_then(|at| now.checked_duration_since(at)) {
                Some(overdue) if overdue > LAST_RESORT => signal_cell(Signal::SIGKILL),
                Some(_) => signal_all(census.of(call), Signal::SIGKILL),
                None => {}
            }
        }
    }
}
