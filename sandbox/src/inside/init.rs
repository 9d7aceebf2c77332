//! PID 1 of a cell. No command can signal or trace it, so it is the one that watches the others.
//! When it exits, the kernel kills every process of the cell.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::process::WaitOptions;

use super::census::{self, Census, Task};
use super::freezer::{Freezer, Progress};
use super::helpers::{GRACE, Helpers, signal_all, signal_cell};
use super::mounts::{self, HostTrees};
use super::reaper::ALL_CHILDREN;
use super::spawner::Blueprint;
use super::{WorkerFn, landlock, privileges, watcher};
use crate::error::{During, SetupError, Step};
use crate::message::{
    CallId, Freeze, FromInit, Opened, Reply, Request, StoppedCall, ToInit, Unenforced,
};
use crate::spec::{Limits, Spec, View};
use crate::sys;
use crate::wire::{Channel, Frame};

/// How often the watcher looks while commands run. An idle cell does not wake at all.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// How long the watcher stays awake after `ToInit::Wake`.
pub(crate) const AWAKE_FOR: Duration = Duration::from_secs(2);
/// How long a call has to freeze before it is ended instead.
const FREEZE_PATIENCE: Duration = Duration::from_secs(2);

struct Init<'a> {
    host: &'a mut Channel,
    limits: Limits,
    helpers: Helpers<'a>,
    freezer: Freezer,
    child_events: SignalFd,
    next_watch: Option<Instant>,
    awake_until: Instant,
    newest_id: Option<u64>,
}

pub(super) fn run(host: &mut Channel, spec: &Spec, trees: HostTrees, worker: WorkerFn) {
    let (helpers, child_events, unenforced) = match set_up(spec, trees, worker) {
        Ok(parts) => parts,
        Err(error) => return drop(host.send(&Opened::Err(error), &[])),
    };
    if host.send(&Opened::Ok(unenforced), &helpers.handles_for_host()).is_err() {
        return;
    }
    let mut init = Init {
        host,
        limits: spec.limits,
        helpers,
        freezer: Freezer::default(),
        child_events,
        next_watch: None,
        awake_until: Instant::now(),
        newest_id: None,
    };
    // Whatever the error, the host has gone or cannot be served, and the cell must go too.
    while init.turn().is_ok() {}
    init.shut_down();
}

fn set_up(
    spec: &Spec,
    trees: HostTrees,
    worker: WorkerFn,
) -> Result<(Helpers<'_>, SignalFd, Vec<Unenforced>), SetupError> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)
        .during(Step::Launch, "tie init to the keeper")?;
    // Until the root changes, /proc is the host's, where this process has an id of its own.
    let host_pid = std::fs::read_link("/proc/self").ok().and_then(|pid| pid.to_str()?.parse().ok());
    let cpus = privileges::choose_cpus(spec.limits.cpus, host_pid.unwrap_or(0))?;
    let views = mounts::build(spec, trees)?;
    UnixDatagram::unbound()
        .and_then(|socket| sys::bring_up_loopback(socket.as_fd()))
        .during(Step::Loopback, "bring up lo")?;
    privileges::keep_what_init_needs()?;
    let blocks_host_sockets = landlock::restrict_cell(spec)?;
    let child_events = SignalFd::with_flags(
        &Signal::SIGCHLD.into(),
        SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
    )
    .during(Step::Launch, "watch for SIGCHLD")?;

    let gaps = [
        (!blocks_host_sockets).then_some(Unenforced::UnixSocketsInGrants),
        (!views.hides_private_files).then_some(Unenforced::PrivateSystemFiles),
    ];
    let helpers = Helpers::new(Blueprint { spec, views, cpus, worker })?;
    Ok((helpers, child_events, gaps.into_iter().flatten().collect()))
}

impl Init<'_> {
    /// Waits for something to happen, and deals with it.
    fn turn(&mut self) -> io::Result<()> {
        let (calls, lifelines): (Vec<CallId>, Vec<_>) = self.helpers.lifelines().unzip();
        let fds = [self.host.as_fd(), self.child_events.as_fd()].into_iter().chain(lifelines);
        let mut fds: Vec<PollFd<'_>> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let wait = self
            .next_watch
            .map(|at| at.saturating_duration_since(Instant::now()).as_millis() as u16 + 1);
        poll(&mut fds, PollTimeout::from(wait))?;
        let ready: Vec<bool> = fds.iter().map(|fd| fd.any() != Some(false)).collect();

        if ready[1] {
            self.reap();
        }
        for (call, _) in calls.into_iter().zip(&ready[2..]).filter(|(_, gone)| **gone) {
            self.forget(call)?;
        }
        if ready[0] {
            for frame in self.host.receive_ready()? {
                self.handle(&frame)?;
            }
        }
        if self.next_watch.is_some_and(|at| at <= Instant::now()) {
            self.watch()?;
        }
        Ok(())
    }

    fn reap(&mut self) {
        while let Ok(Some(_)) = self.child_events.read_signal() {}
        while let Ok(Some((pid, status))) =
            rustix::process::wait(ALL_CHILDREN | WaitOptions::NOHANG)
        {
            let pid = Pid::from_raw(pid.as_raw_pid());
            self.helpers.note_exit(pid);
            self.freezer.observe(pid, status);
        }
    }

    fn forget(&mut self, call: CallId) -> io::Result<()> {
        // If the helper was killed, its tree is now stray.
        self.stay_awake();
        self.helpers.remove(call).into_iter().try_for_each(|id| self.reply(id, Reply::Done))
    }

    fn reply(&self, id: u64, reply: Reply) -> io::Result<()> {
        self.host.send(&FromInit::Reply { id, reply }, &[])
    }

    fn stay_awake(&mut self) {
        let now = Instant::now();
        self.awake_until = now + AWAKE_FOR;
        self.next_watch.get_or_insert(now + WATCH_INTERVAL);
    }

    fn handle(&mut self, frame: &Frame) -> io::Result<()> {
        self.stay_awake();
        let (id, request) = match frame.decode()? {
            ToInit::Wake => return Ok(()),
            ToInit::Signal { group, signal } => {
                // The group may have ended meanwhile.
                let _ = killpg(Pid::from_raw(group), Signal::try_from(signal)?);
                return Ok(());
            }
            ToInit::Request { id, request } => (id, request),
        };
        let reply = match request {
            Request::StartHelper { call, view, role } => {
                let socket = frame.fds.first().ok_or(io::ErrorKind::InvalidData)?;
                self.helpers
                    .start(call, view, role, socket.as_fd())
                    .map_or_else(Reply::Failed, |()| Reply::Done)
            }
            Request::End(call) if self.helpers.notify_when_gone(call, id) => {
                self.helpers.end(call, &self.helpers.census(), GRACE);
                return Ok(());
            }
            Request::End(_) | Request::Sync => Reply::Done,
            Request::Freeze => Reply::Frozen(self.freeze()?),
            Request::Thaw => {
                self.freezer.thaw();
                Reply::Done
            }
        };
        self.reply(id, reply)
    }

    fn watch(&mut self) -> io::Result<()> {
        let started = Instant::now();
        let census = self.helpers.census();
        if let Some((call, limit)) =
            watcher::find_offender(&census, &self.limits, |call| self.helpers.is_ending(call))
        {
            self.host.send(&FromInit::LimitHit { call, limit }, &[])?;
            self.helpers.end(call, &census, Duration::ZERO);
        }
        if watcher::is_overrun(&census, &self.limits) {
            signal_cell(Signal::SIGKILL);
        }
        self.helpers.enforce(&census);

        // A process that keeps forking and exiting can slip through a scan, but not past the ids.
        let previous_id = std::mem::replace(&mut self.newest_id, census::newest_id());
        let busy = previous_id != self.newest_id
            || !census.calls.is_empty()
            || !census.strays.is_empty()
            || self.helpers.any_ending()
            || started < self.awake_until;
        // In a crowded cell, look less often rather than spend a whole CPU on looking.
        let pause = (started.elapsed() * 4).clamp(WATCH_INTERVAL, WATCH_INTERVAL * 10);
        self.next_watch = busy.then(|| Instant::now() + pause);
        Ok(())
    }

    /// Returns once no process of the writable view can run. What will not freeze is killed.
    fn freeze(&mut self) -> io::Result<Freeze> {
        let deadline = Instant::now() + FREEZE_PATIENCE;
        let mut ended = BTreeMap::new();
        let mut quiet_at = None;
        loop {
            self.reap();
            let (id_before, census) = (census::newest_id(), self.helpers.census());
            let mut settled = census.strays.iter().all(Task::is_dead);
            signal_all(&census.strays, Signal::SIGKILL);
            let mut paused = Vec::new();
            for (&call, tasks) in
                census.calls.iter().filter(|(call, _)| self.helpers.is_in(**call, View::Writable))
            {
                let progress = tasks.iter().map(|task| self.freezer.freeze(task.pid)).max();
                settled &= progress == Some(Progress::Frozen);
                if progress == Some(Progress::Impossible) {
                    ended.entry(call).or_insert_with(|| stopped_call(call, &census));
                } else if !ended.contains_key(&call) {
                    paused.push(stopped_call(call, &census));
                }
            }
            for &call in ended.keys() {
                self.helpers.end(call, &census, Duration::ZERO);
            }

            // Two quiet scans with no id given out in between can have missed nothing.
            let quiet_now = id_before.filter(|_| settled && id_before == census::newest_id());
            if quiet_now.is_some() && quiet_now == quiet_at {
                return Ok(Freeze { paused, ended: ended.into_values().collect() });
            }
            quiet_at = quiet_now;
            if Instant::now() > deadline {
                for &call in census.calls.keys() {
                    ended.entry(call).or_insert_with(|| stopped_call(call, &census));
                }
                self.kill_everything()?;
                return Ok(Freeze { paused: Vec::new(), ended: ended.into_values().collect() });
            }
            if !settled {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// A killed process can still be finishing a write, so this waits until none is left.
    fn kill_everything(&mut self) -> io::Result<()> {
        signal_cell(Signal::SIGKILL);
        if self.wait_for_commands_to_end(FREEZE_PATIENCE) {
            Ok(())
        } else {
            Err(io::ErrorKind::TimedOut.into())
        }
    }

    fn wait_for_commands_to_end(&mut self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            self.reap();
            let census = self.helpers.census();
            if census.calls.is_empty() && census.strays.is_empty() {
                return true;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        false
    }

    /// Gives commands the chance to run their traps. Frozen ones stay frozen until they are killed.
    fn shut_down(&mut self) {
        signal_cell(Signal::SIGTERM);
        signal_cell(Signal::SIGCONT);
        self.wait_for_commands_to_end(GRACE);
    }
}

fn stopped_call(call: CallId, census: &Census) -> StoppedCall {
    StoppedCall { call, programs: census.of(call).iter().map(|task| task.name.clone()).collect() }
}
