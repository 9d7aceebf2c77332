//! Stops the writable view's processes for plan mode, by cgroup or else by ptrace.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rustix::process::{WaitId, WaitIdOptions};

use crate::inside::census::{self, Census, Task};
use crate::inside::helpers::{signal_all, signal_cell};
use crate::inside::tracer::Progress;
use crate::message::{CallId, Freeze, StoppedCall};
use crate::spec::View;

use super::Init;

/// How long a call has to freeze before it is ended instead.
const FREEZE_PATIENCE: Duration = Duration::from_secs(2);

impl Init<'_> {
    /// Returns once no process of the writable view can run. What will not freeze is killed.
    pub(super) fn freeze(&mut self) -> io::Result<Freeze> {
        self.is_frozen = true;
        let deadline = Instant::now() + FREEZE_PATIENCE;
        let mut ended = BTreeMap::new();
        let mut quiet_at = None;
        loop {
            self.reap();
            let id_before = self.newest_id();
            let census = self.helpers.census();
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

    /// Lets the frozen processes that handle SIGTERM do so, and kills the others where they stand.
    pub(super) fn thaw_to_wind_up(&mut self) {
        for (&call, tasks) in &self.helpers.census().calls {
            if self.helpers.is_in(call, View::Writable) {
                self.broker.wind_up(call);
                signal_all(
                    tasks.iter().filter(|task| !task.catches(Signal::SIGTERM)),
                    Signal::SIGKILL,
                );
            }
        }
        self.thaw();
    }

    pub(super) fn thaw(&mut self) {
        self.is_frozen = false;
        self.tracer.thaw();
        if let Some(cgroup) = self.helpers.cgroup().filter(|_| self.has_frozen_cgroup) {
            for pid in census::members() {
                // One that has ended needs no thaw.
                let _ = cgroup.admit(pid);
            }
            self.has_frozen_cgroup = false;
        }
        self.broker.retry(&mut self.tracer, true);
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
        for thread in census::threads_of(task.pid) {
            self.broker.send_round_again(thread);
        }
        if task.is_dead() || cgroup.is_frozen() { Progress::Frozen } else { Progress::Pending }
    }

    /// A killed process can still be finishing a write, so this waits until none is left.
    pub(super) fn kill_everything(&mut self) -> io::Result<()> {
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
}

fn stopped_call(call: CallId, census: &Census) -> StoppedCall {
    StoppedCall { call, programs: census.of(call).iter().map(|task| task.name.clone()).collect() }
}
