//! PID 1 of a cell. No command can signal or trace it, so it is the one that watches the others.
//! When it exits, the kernel kills every process of the cell, or without namespaces the keeper does.

mod freeze;
mod memory;
mod peers;
mod probes;
mod requests;
mod route;
mod setup;
mod watcher;

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, WaitStatus};

pub(super) use self::setup::Materials;
use self::setup::{Parts, set_up};
pub(crate) use self::watcher::AWAKE_FOR;
use self::watcher::Watcher;
use crate::inside::broker::{Broker, Progress};
use crate::inside::census;
use crate::inside::helpers::{GRACE, Helpers, kill_descendants, signal_cell};
use crate::inside::reaper::ALL_CHILDREN;
use crate::inside::tracer::Tracer;
use crate::judge::Plugins;
use crate::message::{CallId, FromInit, Opened, Reply};
use crate::spec::{Limits, Spec};
use crate::wire::Channel;

struct Init<'a> {
    host: &'a mut Channel,
    /// On which the keeper asks whether a file is the cell's own, until it is gone.
    inquiries: Option<Channel>,
    /// Each [`crate::message::Request::Settle`] that waits for the host's answer about a staged write, by id.
    settling: Vec<(u64, CallId)>,
    helpers: Helpers<'a>,
    tracer: Tracer<'a>,
    broker: Broker<'a>,
    watcher: Watcher,
    child_events: SignalFd,
    is_frozen: bool,
    has_frozen_cgroup: bool,
    has_lost_keeper: bool,
}

pub(crate) fn run(
    host: &mut Channel,
    mut keeper: Channel,
    inquiries: Channel,
    spec: &Spec,
    materials: Materials,
    plugins: Plugins,
) {
    let Parts { helpers, tracer, broker, child_events, shortfalls } =
        match set_up(spec, &mut keeper, materials, plugins) {
            Ok(parts) => parts,
            Err(error) => return drop(host.send(&Opened::Err(error), &[])),
        };
    let handles = helpers.handles_for_host().into_iter().chain([keeper.as_fd()]);
    if host.send(&Opened::Ok(shortfalls), &handles.collect::<Vec<_>>()).is_err() {
        return;
    }
    // A cgroup counts memory better than the watcher can.
    let memory_bytes = helpers.cgroup().map_or(spec.limits.memory_bytes, |_| u64::MAX);
    let mut init = Init {
        host,
        inquiries: spec.covers.as_ref().map(|_| inquiries),
        settling: Vec::new(),
        helpers,
        tracer,
        broker,
        watcher: Watcher::new(Limits { memory_bytes, ..spec.limits }),
        child_events,
        is_frozen: false,
        has_frozen_cgroup: false,
        has_lost_keeper: false,
    };
    // Whatever the error, the host has gone or cannot be served, and the cell must go too.
    while init.turn().is_ok() && !init.has_lost_keeper {}
    init.inquiries = None;
    init.broker.recording().into_iter().for_each(|recording| recording.can_ask = false);
    init.shut_down(spec);
    if !spec.has_namespaces() {
        init.broker.cut_off(|_| true);
        kill_descendants();
    }
    init.close_recorder();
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
    Keeper,
}

impl Init<'_> {
    /// Waits for something to happen, and deals with it.
    fn turn(&mut self) -> io::Result<()> {
        let until_retry = self.broker.next_retry(&self.tracer);
        let looks = [self.watcher.until_next_look(), self.until_look_at_disk()];
        let timers = looks.into_iter().chain([until_retry, self.broker.tick_recorder()]);
        let patience = timers.flatten().min();
        for event in self.wait(patience.map(|time| time.as_millis() as u16 + 1), true)? {
            match event {
                Event::Child => self.reap(),
                Event::Trap(call) => self.broker.serve(call, &mut self.tracer),
                Event::HelperGone(call) => self.forget(call)?,
                Event::Keeper => self.answer_keeper(),
                Event::Host => {
                    self.host.receive_ready()?.iter().try_for_each(|frame| self.handle(frame))?;
                }
            }
        }
        self.broker.retry(&mut self.tracer, false);
        self.answer_settled()?;
        for (call, note) in std::mem::take(&mut self.broker.questions) {
            self.host.send(&FromInit::Question { call, note }, &[])?;
        }
        for (message, listener) in self.broker.take_connections() {
            self.host.send(&message, &[listener.as_fd()])?;
        }
        for message in self.broker.recording().into_iter().flat_map(|it| it.messages.drain(..)) {
            self.host.send(&message, &[])?;
        }
        if self.watcher.until_next_look() == Some(Duration::ZERO) {
            self.watch()?;
        }
        if self.until_look_at_disk() == Some(Duration::ZERO) {
            self.watch_disk()?;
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
            sources.extend(self.inquiries.iter().map(|keeper| (Event::Keeper, keeper.as_fd())));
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
            let Some((pid, status)) = self.next_child_event() else { return };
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

    fn next_child_event(&mut self) -> Option<(Pid, WaitStatus)> {
        let options = ALL_CHILDREN | WaitOptions::NOHANG;
        let mut chosen = None;
        if self.broker.has_staged_writes() {
            // A parent hears of an exit as soon as it is collected here, and may then read what the child wrote.
            let only_look = WaitPidFlag::WNOWAIT | WaitPidFlag::WNOHANG | WaitPidFlag::__WALL;
            let event = waitid(Id::All, WaitPidFlag::WEXITED | only_look);
            // Also without an event: the signal may be that of a lease, for which a reader waits.
            self.broker.finish_staged_writes(|_| Progress::Running);
            if let Ok(event) = event {
                chosen = rustix::process::Pid::from_raw(event.pid()?.as_raw());
            }
        }
        let (pid, status) = match chosen {
            Some(pid) => rustix::process::waitpid(Some(pid), options),
            None => rustix::process::wait(options),
        }
        .ok()??;
        Some((Pid::from_raw(pid.as_raw_pid()), status))
    }

    fn forget(&mut self, call: CallId) -> io::Result<()> {
        if self.helpers.is_ending(call) {
            self.broker.remove_locks(|other| other == call);
        }
        self.broker.forget(call);
        // If the helper was killed, its tree is now stray.
        self.watcher.look_soon();
        self.helpers.remove(call).into_iter().try_for_each(|id| self.reply(id, Reply::Done))
    }

    fn reply(&self, id: u64, reply: Reply) -> io::Result<()> {
        self.host.send(&FromInit::Reply { id, reply }, &[])
    }

    /// While this stands still, nothing has forked.
    fn newest_id(&self) -> Option<u64> {
        if census::is_pid_one() { census::newest_id() } else { Some(self.broker.forks()) }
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

    /// The recorder must see the files as they stay, so whatever still runs is killed first.
    fn close_recorder(&mut self) {
        if self.broker.tick_recorder().is_some() {
            let _ = self.kill_everything();
            self.broker.recording().into_iter().for_each(|recording| recording.recorder.close());
        }
    }

    /// Gives commands the chance to clean up.
    fn shut_down(&mut self, spec: &Spec) {
        signal_cell(Signal::SIGTERM);
        signal_cell(Signal::SIGCONT);
        // Without the broker, nothing would keep them to cleaning up.
        if self.is_frozen && spec.brokers_writes {
            self.thaw_to_wind_up();
        }
        self.wait_for_commands_to_end();
        if self.broker.holds_locks() && self.kill_everything().is_ok() {
            self.broker.remove_locks(|_| true);
        }
    }
}
