//! Polls a cell's processes while any run. It ends the call that takes the cell over a limit, and kills
//! processes that are still there after their call was ended.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::{Init, memory};
use crate::inside::census::{Census, Own, Task};
use crate::inside::helpers::signal_cell;
use crate::message::{CallId, FromInit, Limit};
use crate::spec::Limits;

/// How often it looks while commands run. An idle cell does not wake at all.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long it stays awake after [`Watcher::wake`].
pub(crate) const AWAKE_FOR: Duration = Duration::from_millis(600);

pub(super) struct Watcher {
    limits: Limits,
    next_look: Option<Instant>,
    pause: Duration,
    awake_until: Instant,
    /// A call that gives no cause to stay awake.
    overlooked: Option<CallId>,
    /// What the last look found.
    resident_bytes: u64,
    newest_id: Option<u64>,
}

impl Watcher {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            next_look: None,
            pause: SHORTEST_PAUSE,
            awake_until: Instant::now(),
            overlooked: None,
            resident_bytes: 0,
            newest_id: None,
        }
    }

    pub fn until_next_look(&self) -> Option<Duration> {
        self.next_look.map(|at| at.saturating_duration_since(Instant::now()))
    }

    pub fn wake(&mut self) {
        self.awake_until = Instant::now() + AWAKE_FOR;
        self.overlooked = None;
        self.next_look.get_or_insert_with(Instant::now);
    }

    /// Until the next [`Watcher::wake`].
    pub fn overlook(&mut self, call: CallId) {
        self.overlooked = Some(call);
    }

    /// It goes on by itself for as long as it finds anything.
    pub fn look_soon(&mut self) {
        let soon = Instant::now() + SHORTEST_PAUSE;
        self.next_look = Some(self.next_look.map_or(soon, |at| at.min(soon)));
        self.pause = SHORTEST_PAUSE;
    }

    fn plan_next_look(
        &mut self,
        started: Instant,
        census: &Census,
        newest_id: Option<u64>,
        is_any_ending: bool,
    ) {
        // A process that keeps forking and exiting can slip through a scan, but not past the ids.
        let has_forked = std::mem::replace(&mut self.newest_id, newest_id) != newest_id;
        let tasks =
            || census.calls.values().flatten().chain(census.own.iter().map(|(_, task)| task));
        let resident_bytes = tasks().map(|task| task.resident_bytes).sum();
        let has_same_size =
            std::mem::replace(&mut self.resident_bytes, resident_bytes) == resident_bytes;
        let is_still =
            has_same_size && !has_forked && !is_any_ending && tasks().all(|task| task.state != 'R');
        // Less often at a cell in which nothing moves, and at a crowded one rather than spend a CPU on it.
        let pause = if is_still { self.pause * 2 } else { started.elapsed() * 4 };
        self.pause = pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);

        let is_busy = has_forked
            || is_any_ending
            || census.calls.keys().any(|&call| Some(call) != self.overlooked)
            || !census.strays.is_empty()
            || started < self.awake_until;
        self.next_look = is_busy.then(|| Instant::now() + self.pause);
    }
}

impl Init<'_> {
    pub(super) fn watch(&mut self) -> io::Result<()> {
        let started = Instant::now();
        let census = self.helpers.census();
        let limits = &self.watcher.limits;
        if let Some((call, limit)) =
            find_offender(&census, limits, |call| self.helpers.is_ending(call))
        {
            self.host.send(&FromInit::LimitHit { call, limit }, &[])?;
            self.helpers.end(call, &census, Duration::ZERO);
        }
        if is_overrun(&census, limits) {
            signal_cell(Signal::SIGKILL);
        }
        let overdue: Vec<CallId> = self.helpers.overdue().collect();
        self.broker.cut_off(|call| overdue.contains(&call));
        self.broker.tidy();
        self.helpers.enforce(&census);
        let newest_id = self.newest_id();
        self.watcher.plan_next_look(started, &census, newest_id, self.helpers.any_ending());
        Ok(())
    }

    pub(super) fn until_look_at_disk(&mut self) -> Option<Duration> {
        self.broker.disk().until_next_look(self.watcher.next_look.is_some())
    }

    /// Ends the commands that write beyond the disk's limits. A file tool is left to finish, since
    /// it asks for its room first.
    pub(super) fn watch_disk(&mut self) -> io::Result<()> {
        let mut offenders = self.broker.disk().look(|| self.helpers.census());
        offenders
            .retain(|&(call, _)| self.helpers.is_command(call) && !self.helpers.is_ending(call));
        if offenders.is_empty() {
            return Ok(());
        }
        let census = self.helpers.census();
        for (call, limit) in offenders {
            self.host.send(&FromInit::OutOfDisk(call, limit), &[])?;
            if !census.of(call).is_empty() {
                self.helpers.end(call, &census, Duration::ZERO);
            }
        }
        self.watcher.look_soon();
        Ok(())
    }
}

/// The limit that is exceeded, and the call that uses the most of it.
///
/// Calls that are being ended are left out, so that one offence costs one call.
fn find_offender(
    census: &Census,
    limits: &Limits,
    is_ending: impl Fn(CallId) -> bool,
) -> Option<(CallId, Limit)> {
    let helpers = census.own.iter().filter_map(|(own, task)| match own {
        Own::Helper(call) => Some((*call, task)),
        Own::Spawner => None,
    });
    let counted = |(call, _): &(CallId, &Task)| !is_ending(*call);
    let mut threads = BTreeMap::<CallId, u64>::new();
    for (call, task) in census.commands().filter(counted) {
        *threads.entry(call).or_default() += task.threads;
    }
    if threads.values().sum::<u64>() > limits.processes {
        let (call, _) = threads.into_iter().max_by_key(|&(_, count)| count)?;
        return Some((call, Limit::Processes));
    }
    let everything: Vec<_> = census.commands().chain(helpers).filter(counted).collect();
    memory::condemn_largest(&everything, limits.memory_bytes).map(|call| (call, Limit::Memory))
}

/// Whether processes multiply faster than they can be ended one by one.
fn is_overrun(census: &Census, limits: &Limits) -> bool {
    let processes = census.calls.values().map(Vec::len).sum::<usize>() + census.strays.len();
    processes as u64 > limits.processes.saturating_mul(2).saturating_add(512)
}
