//! PID 1 of a cell. No command can signal or trace it, so it is the one that watches the others.
//! When it exits, the kernel kills every process of the cell, or without namespaces the keeper does.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{WaitId, WaitIdOptions, WaitOptions};

use super::broker::Broker;
use super::census::{self, Census, Task};
use super::helpers::{GRACE, Helpers, kill_descendants, signal_all, signal_cell};
use super::reaper::ALL_CHILDREN;
use super::setup::{Materials, set_up};
use super::tracer::{Progress, Tracer};
use super::{peers, watcher};
use crate::judge::Plugins;
use crate::message::{CallId, Freeze, FromInit, Opened, Reply, Request, StoppedCall, ToInit};
use crate::spec::{Limits, Spec, View};
use crate::wire::{Channel, Frame};

/// How often the watcher looks while commands run. An idle cell does not wake at all.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// How long the watcher stays awake after `ToInit::Wake`.
pub(crate) const AWAKE_FOR: Duration = Duration::from_millis(600);
/// How long a call has to freeze before it is ended instead.
const FREEZE_PATIENCE: Duration = Duration::from_secs(2);

struct Init<'a> {
    host: &'a mut Channel,
    limits: Limits,
    helpers: Helpers<'a>,
    tracer: Tracer<'a>,
    has_frozen_cgroup: bool,
    has_lost_keeper: bool,
    broker: Broker<'a>,
    child_events: SignalFd,
    next_watch: Option<Instant>,
    pause: Duration,
    awake_until: Instant,
    /// A call that gives the watcher no cause to stay awake.
    resting: Option<CallId>,
    /// The memory that the watcher last saw in use.
    resident_bytes: u64,
    newest_id: Option<u64>,
}

pub(super) fn run(
    host: &mut Channel,
    mut keeper: Channel,
    spec: &Spec,
    materials: Materials,
    plugins: Plugins,
) {
    let (helpers, broker, child_events, shortfalls) =
        match set_up(spec, &mut keeper, materials, plugins) {
            Ok(parts) => parts,
            Err(error) => return drop(host.send(&Opened::Err(error), &[])),
        };
    let handles = helpers.handles_for_host().into_iter().chain([keeper.as_fd()]);
    if host.send(&Opened::Ok(shortfalls), &handles.collect::<Vec<_>>()).is_err() {
        return;
    }
    let mut init = Init {
        host,
        // A cgroup counts memory better than the watcher can.
        limits: Limits {
            memory_bytes: helpers.cgroup().map_or(spec.limits.memory_bytes, |_| u64::MAX),
            ..spec.limits
        },
        has_frozen_cgroup: false,
        has_lost_keeper: false,
        helpers,
        tracer: Tracer::new(spec),
        broker,
        child_events,
        next_watch: None,
        pause: WATCH_INTERVAL,
        resting: None,
        resident_bytes: 0,
        awake_until: Instant::now(),
        newest_id: None,
    };
    // Whatever the error, the host has gone or cannot be served, and the cell must go too.
    while init.turn().is_ok() && !init.has_lost_keeper {}
    init.shut_down();
    if spec.shared.is_some() {
        init.broker.cut_off(|_| true);
        kill_descendants();
    }
    // The host may hold its copy for longer, and the keeper must not wait for that.
    let _ = rustix::net::shutdown(&keeper, rustix::net::Shutdown::Write);
}

/// Something that init waits for.
#[derive(Clone, Copy)]
enum Event {
    Child,
    Trap(CallId),
    HelperGone(CallId),
    Host,
}

impl Init<'_> {
    /// Waits for something to happen, and deals with it.
    fn turn(&mut self) -> io::Result<()> {
        let until_watch = self.next_watch.map(|at| at.saturating_duration_since(Instant::now()));
        let patience = until_watch.into_iter().chain(self.broker.next_retry(&self.tracer)).min();
        for event in self.wait(patience.map(|time| time.as_millis() as u16 + 1), true)? {
            match event {
                Event::Child => self.reap(),
                Event::Trap(call) => self.broker.serve(call, &mut self.tracer),
                Event::HelperGone(call) => self.forget(call)?,
                Event::Host => {
                    self.host.receive_ready()?.iter().try_for_each(|frame| self.handle(frame))?
                }
            }
        }
        self.broker.retry(&mut self.tracer, false);
        for (call, note) in std::mem::take(&mut self.broker.questions) {
            self.host.send(&FromInit::Question { call, note }, &[])?;
        }
        if self.next_watch.is_some_and(|at| at <= Instant::now()) {
            self.watch()?;
        }
        Ok(())
    }

    /// Without `everything`, only for what commands need in order to get on.
    fn wait(&self, milliseconds: Option<u16>, everything: bool) -> io::Result<Vec<Event>> {
        let mut sources = vec![(Event::Child, self.child_events.as_fd())];
        sources.extend(self.broker.listeners().map(|(call, fd)| (Event::Trap(call), fd)));
        if everything {
            sources
                .extend(self.helpers.lifelines().map(|(call, fd)| (Event::HelperGone(call), fd)));
            sources.push((Event::Host, self.host.as_fd()));
        }
        let mut fds: Vec<PollFd<'_>> =
            sources.iter().map(|(_, fd)| PollFd::new(*fd, PollFlags::POLLIN)).collect();
        poll(&mut fds, PollTimeout::from(milliseconds))?;
        // A listener whose processes are all gone has nothing to read, and reading it would block.
        let is_ready = |(event, fd): &(Event, &PollFd<'_>)| match event {
            Event::Trap(_) => fd.revents().is_some_and(|events| events.contains(PollFlags::POLLIN)),
            _ => fd.any() != Some(false),
        };
        Ok(sources
            .iter()
            .map(|(event, _)| *event)
            .zip(&fds)
            .filter(is_ready)
            .map(|(event, _)| event)
            .collect())
    }

    /// Lets a moment pass, in which commands are still served.
    fn pause(&mut self) {
        for event in self.wait(Some(1), false).unwrap_or_default() {
            match event {
                Event::Trap(call) => self.broker.serve(call, &mut self.tracer),
                _ => self.reap(),
            }
        }
    }

    fn reap(&mut self) {
        self.has_lost_keeper |= self.child_events.read_signal().is_ok_and(|signal| {
            signal.is_some_and(|signal| signal.ssi_signo == Signal::SIGTERM as u32)
        });
        // Bounded, so that a storm of signals cannot keep init from its other work.
        for _ in 0..256 {
            let Ok(Some((pid, status))) = rustix::process::wait(ALL_CHILDREN | WaitOptions::NOHANG)
            else {
                return;
            };
            let pid = Pid::from_raw(pid.as_raw_pid());
            if !status.stopped() {
                self.helpers.note_exit(pid);
                self.broker.note_exit(pid);
            } else if Tracer::exec_of(pid, status)
                .is_some_and(|former| !self.broker.may_run(pid, former))
            {
                let _ = kill(pid, Signal::SIGKILL);
                continue;
            }
            self.tracer.observe(pid, status);
        }
        let _ = nix::sys::signal::raise(Signal::SIGCHLD);
    }

    fn forget(&mut self, call: CallId) -> io::Result<()> {
        self.broker.forget(call);
        // If the helper was killed, its tree is now stray.
        self.look_soon();
        self.helpers.remove(call).into_iter().try_for_each(|id| self.reply(id, Reply::Done))
    }

    fn reply(&self, id: u64, reply: Reply) -> io::Result<()> {
        self.host.send(&FromInit::Reply { id, reply }, &[])
    }

    /// The watcher goes on by itself for as long as it finds anything.
    fn look_soon(&mut self) {
        let soon = Instant::now() + WATCH_INTERVAL;
        (self.next_watch, self.pause) =
            (Some(self.next_watch.map_or(soon, |at| at.min(soon))), WATCH_INTERVAL);
    }

    fn handle(&mut self, frame: &Frame) -> io::Result<()> {
        let (id, request) = match frame.decode()? {
            ToInit::Wake => {
                (self.awake_until, self.resting) = (Instant::now() + AWAKE_FOR, None);
                self.next_watch.get_or_insert_with(Instant::now);
                return Ok(());
            }
            ToInit::Rest(call) => {
                self.resting = Some(call);
                return Ok(());
            }
            ToInit::Answer { call, note, allowed } => {
                self.broker.take_answer(call, note, allowed, &mut self.tracer);
                return Ok(());
            }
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
                let started = self.helpers.start(call, view, role, socket.as_fd());
                started
                    .and_then(|helper| self.broker.listen(call, helper, view))
                    .map_or_else(Reply::Failed, |()| Reply::Done)
            }
            Request::IsOwnAddress(address) => Reply::Is(self.broker.is_own_address(address)),
            Request::Collect { call, reset } => Reply::Collected(self.broker.collect(call, reset)),
            Request::End(call) if self.helpers.notify_when_gone(call, id) => {
                self.helpers.end(call, &self.helpers.census(), GRACE);
                self.look_soon();
                return Ok(());
            }
            Request::End(_) | Request::Sync => Reply::Done,
            Request::Socket { is_ipv6 } => {
                let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                let socket = rustix::net::socket_with(
                    family,
                    SocketType::STREAM,
                    SocketFlags::NONBLOCK,
                    None,
                )
                .ok();
                let reply = FromInit::Reply { id, reply: Reply::Socket(None) };
                return self.host.send(&reply, socket.as_ref().map(AsFd::as_fd).as_slice());
            }
            Request::CallAt(ports) => Reply::Call(peers::call_at(&self.helpers.census(), ports)),
            Request::Refuse { call, note } => {
                self.broker.note_refusal(call, note);
                Reply::Done
            }
            Request::Freeze => {
                self.look_soon();
                Reply::Frozen(self.freeze()?)
            }
            Request::Thaw => {
                self.tracer.thaw();
                if let Some(cgroup) = self.helpers.cgroup().filter(|_| self.has_frozen_cgroup) {
                    // One that has ended needs no thaw.
                    census::members().into_iter().for_each(|pid| drop(cgroup.admit(pid)));
                    self.has_frozen_cgroup = false;
                }
                self.broker.retry(&mut self.tracer, true);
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
        let overdue: Vec<CallId> = self.helpers.overdue().collect();
        self.broker.cut_off(|call| overdue.contains(&call));
        self.broker.tidy();
        self.helpers.enforce(&census);

        // A process that keeps forking and exiting can slip through a scan, but not past the ids.
        let newest_id = self.newest_id();
        let previous_id = std::mem::replace(&mut self.newest_id, newest_id);
        let busy = previous_id != self.newest_id
            || census.calls.keys().any(|&call| Some(call) != self.resting)
            || !census.strays.is_empty()
            || self.helpers.any_ending()
            || started < self.awake_until;
        let tasks =
            || census.calls.values().flatten().chain(census.own.iter().map(|(_, task)| task));
        let resident_bytes = tasks().map(|task| task.resident_bytes).sum();
        let is_still = std::mem::replace(&mut self.resident_bytes, resident_bytes)
            == resident_bytes
            && previous_id == self.newest_id
            && !self.helpers.any_ending()
            && tasks().all(|task| task.state != 'R');
        // Look less often at a cell in which nothing moves, and at a crowded one rather than spend a whole CPU on it.
        self.pause = if is_still { self.pause * 2 } else { started.elapsed() * 4 }
            .clamp(WATCH_INTERVAL, WATCH_INTERVAL * 10);
        self.next_watch = busy.then(|| Instant::now() + self.pause);
        Ok(())
    }

    /// Returns once no process of the writable view can run. What will not freeze is killed.
    fn freeze(&mut self) -> io::Result<Freeze> {
        let deadline = Instant::now() + FREEZE_PATIENCE;
        let mut ended = BTreeMap::new();
        let mut quiet_at = None;
        loop {
            self.reap();
            let (id_before, census) = (self.newest_id(), self.helpers.census());
            let mut settled = census.strays.iter().all(Task::is_dead);
            signal_all(&census.strays, Signal::SIGKILL);
            let mut paused = Vec::new();
            for (&call, tasks) in &census.calls {
                if !self.helpers.is_in(call, View::Writable) {
                    continue;
                }
                let progress = tasks.iter().map(|task| self.hold(task)).max();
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
            let quiet_now = id_before.filter(|_| settled && id_before == self.newest_id());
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
                self.pause();
            }
        }
    }

    /// Starts to freeze a process, or looks how far that has come.
    fn hold(&mut self, task: &Task) -> Progress {
        let Some(cgroup) = self.helpers.cgroup() else {
            return self.tracer.freeze(task.pid, |thread| self.broker.is_parked(thread));
        };
        // Each time, since the id may be another process's by now.
        if cgroup.freeze(task.pid).is_err() {
            return if Task::read(task.pid).is_some() {
                Progress::Impossible
            } else {
                Progress::Pending
            };
        }
        self.has_frozen_cgroup = true;
        census::threads_of(task.pid).for_each(|thread| self.broker.send_round_again(thread));
        if task.is_dead() || cgroup.is_frozen() { Progress::Frozen } else { Progress::Pending }
    }

    /// While this stands still, nothing has forked.
    fn newest_id(&self) -> Option<u64> {
        if census::is_pid_one() { census::newest_id() } else { Some(self.broker.forks()) }
    }

    /// A killed process can still be finishing a write, so this waits until none is left.
    fn kill_everything(&mut self) -> io::Result<()> {
        self.broker.cut_off(|_| true);
        let deadline = Instant::now() + FREEZE_PATIENCE;
        // With no child left, there can be no other descendant.
        while rustix::process::waitid(
            WaitId::All,
            WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
        )
        .is_ok()
        {
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            signal_cell(Signal::SIGKILL);
            self.pause();
        }
        Ok(())
    }

    fn wait_for_commands_to_end(&mut self) {
        let deadline = Instant::now() + GRACE;
        while Instant::now() < deadline {
            self.reap();
            let census = self.helpers.census();
            // A worker leaves when its request is done, and must not be stopped halfway through a write.
            if census.calls.is_empty()
                && census.strays.is_empty()
                && !self.helpers.has_worker_among(&census)
            {
                return;
            }
            self.pause();
        }
    }

    /// Gives commands the chance to run their traps. Frozen ones stay frozen until they are killed.
    fn shut_down(&mut self) {
        signal_cell(Signal::SIGTERM);
        signal_cell(Signal::SIGCONT);
        self.wait_for_commands_to_end();
    }
}

fn stopped_call(call: CallId, census: &Census) -> StoppedCall {
    StoppedCall { call, programs: census.of(call).iter().map(|task| task.name.clone()).collect() }
}
