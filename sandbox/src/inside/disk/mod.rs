//! The two limits on what a cell writes to disk: a cap on its growth, and room that it must leave free.
//!
//! The broker sees a file being opened, but not being written. So it refuses what cannot fit, and init
//! looks at the sizes often enough to end a call that writes on: the less room is left, the sooner.

mod growth;
mod recount;
mod reserve;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(crate) use self::growth::{ENTRY_BYTES, Growth};
use self::recount::Folders;
use self::reserve::Reserve;
use super::census::Census;
use crate::message::{CallId, DiskLimit};
use crate::spec::Spec;

/// Faster than a cell is expected to write.
const BYTES_A_SECOND: f64 = 8e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// The same, once the room has not changed for [`SETTLES_AFTER`].
const SHORTEST_PAUSE_AT_REST: Duration = Duration::from_millis(10);
const SETTLES_AFTER: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Longer than a call goes unwatched at its start.
const AWAKE_AFTER_WRITE: Duration = Duration::from_millis(20);
/// What a call may add to its open files while there is no room, so that a server's log does not end it.
const TOLERATED_BYTES: i64 = 1 << 20;

/// How many bytes each call has added since there was last known to be room.
#[derive(Default)]
struct Debts(BTreeMap<CallId, i64>);

impl Debts {
    fn add(&mut self, call: CallId, bytes: i64) {
        *self.0.entry(call).or_default() += bytes;
    }

    fn beyond_tolerance(&self) -> Vec<CallId> {
        self.0.iter().filter(|(_, debt)| **debt >= TOLERATED_BYTES).map(|(call, _)| *call).collect()
    }

    fn largest(&self) -> Option<CallId> {
        let debtors = self.0.iter().filter(|(_, debt)| **debt > 0);
        debtors.max_by_key(|(_, debt)| **debt).map(|(call, _)| *call)
    }
}

pub(crate) struct Disk {
    /// `None` without a cap.
    pub growth: Option<Growth>,
    reserve: Reserve,
    /// The device of the private folders, where those are in memory.
    scratch: Option<u64>,
    has_private_files_on_disk: bool,
    /// What the last look found, and since when.
    room: (i64, Instant),
    next_look: Instant,
    awake_until: Instant,
}

impl Disk {
    /// Call it before any command has run, so that each path is still what it is meant to be.
    pub fn new(spec: &Spec, cache_dirs: &[PathBuf], cap: Option<u64>) -> Self {
        let device_of = |path: &Path| rustix::fs::stat(path).ok().map(|stat| stat.st_dev);
        let scratch = spec.has_namespaces().then(|| device_of(Path::new("/dev/shm"))).flatten();
        let home = &spec.home_contents;
        let has_private_files_on_disk = scratch.is_none() || home.is_kept || home.keeps_caches;

        let grants = spec.grants.iter().filter(|grant| grant.writable).map(|grant| &grant.path);
        let mut roots: Vec<&PathBuf> = grants.collect();
        roots.extend(spec.shared.as_ref().map(|own| &own.tmp));
        roots.extend(has_private_files_on_disk.then_some(&spec.home));
        // All caches lie on the store's file system.
        let caches = home.caches.iter().filter(|_| home.keeps_caches).map(|cache| &cache.path);
        let is_on_disk = |path: &&PathBuf| device_of(path).is_some_and(|it| Some(it) != scratch);
        let probes =
            roots.iter().copied().filter(is_on_disk).chain(caches.filter(is_on_disk).take(1));
        let reserve = Reserve::new(probes);
        roots.extend(cache_dirs);
        let now = Instant::now();
        Self {
            growth: cap.map(|cap| Growth::new(cap, Folders::new(roots, scratch))),
            reserve,
            scratch,
            has_private_files_on_disk,
            room: (0, now),
            next_look: now,
            awake_until: now,
        }
    }

    /// Whether a place in the private folders is on a disk. `near` is that file or its folder.
    pub fn holds(&self, near: BorrowedFd<'_>) -> bool {
        let is_scratch = || rustix::fs::fstat(near).is_ok_and(|it| Some(it.st_dev) == self.scratch);
        self.has_private_files_on_disk && !is_scratch()
    }

    /// Whether `bytes` more are sure to fit, which is the usual case and costs no system call.
    pub fn has_plenty(&mut self, bytes: i64) -> bool {
        let now = Instant::now();
        self.awake_until = now + AWAKE_AFTER_WRITE;
        self.growth.is_none() && now < self.next_look && bytes < self.room.0 / 2
    }

    /// The limit that `bytes` more would pass. They are fewer than 0 for an open that empties a file.
    pub fn limit_in_the_way(
        &mut self,
        call: CallId,
        near: BorrowedFd<'_>,
        bytes: i64,
    ) -> Option<DiskLimit> {
        if bytes >= self.room.0 / 2 && bytes > TOLERATED_BYTES {
            self.next_look = Instant::now() + SHORTEST_PAUSE;
        }
        if self.growth.as_mut().is_some_and(|growth| !growth.has_room(call, bytes)) {
            return Some(DiskLimit::Cap);
        }
        self.reserve.room_at(near).filter(|&room| room < bytes).map(|_| DiskLimit::Reserve)
    }

    /// `is_any_running` need not be true yet for a call that has only just started.
    pub fn until_next_look(&self, is_any_running: bool) -> Option<Duration> {
        let now = Instant::now();
        let holds_files = self.growth.as_ref().is_some_and(Growth::has_open_files);
        (is_any_running || holds_files || now < self.awake_until)
            .then(|| self.next_look.saturating_duration_since(now))
    }

    /// The calls to end.
    pub fn look(&mut self, census: impl Fn() -> Census) -> Vec<(CallId, DiskLimit)> {
        let started = Instant::now();
        let over_cap = self.growth.iter_mut().flat_map(|growth| growth.offenders(&census));
        let mut offenders: Vec<_> = over_cap.map(|call| (call, DiskLimit::Cap)).collect();
        offenders
            .extend(self.reserve.offenders(&census).into_iter().map(|it| (it, DiskLimit::Reserve)));

        let room = self.reserve.room.min(self.growth.as_ref().map_or(i64::MAX, Growth::room));
        if room != self.room.0 {
            self.room = (room, started);
        }
        let is_at_rest = self.room.1.elapsed() > SETTLES_AFTER;
        let shortest = if is_at_rest { SHORTEST_PAUSE_AT_REST } else { SHORTEST_PAUSE };
        let until_full = Duration::from_secs_f64(room.max(0) as f64 / BYTES_A_SECOND);
        self.next_look = Instant::now() + until_full.clamp(shortest, LONGEST_PAUSE);
        offenders
    }

    /// The call's first process has ended, and its id may serve another.
    pub fn settle(&mut self, call: CallId, has_left_processes: bool) {
        self.reserve.forgive(call);
        if let Some(growth) = self.growth.as_mut().filter(|_| !has_left_processes) {
            growth.settle(call);
        }
    }
}
