//! Counts what a cell with a cap has added to its folders, less what it has removed.
//!
//! The running count never falls short. Before it is held against a call, slower means confirm it.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, Stat};

use super::Debts;
use super::recount::Folders;
use crate::inside::census::{self, Census};
use crate::inside::holdings::{self, is_deleted, space_of};
use crate::message::CallId;
use crate::sys::lease::is_open_for_writing;

/// What a name counts as, beside its content. Empty files fill a disk too.
pub(crate) const ENTRY_BYTES: i64 = 512;
/// Beyond so many, the lists of open and of removed files are pruned.
const MANY_OPEN: usize = 256;
const MANY_REMOVED: usize = 1 << 16;
/// For so long, one call's refusals rest on one recount.
const RECOUNT_LASTS: Duration = Duration::from_secs(5);

/// A file that may still be open for writing.
struct Open {
    handle: OwnedFd,
    call: CallId,
    bytes: u64,
    is_removed: bool,
}

pub(crate) struct Growth {
    cap: i64,
    folders: Folders,
    /// Of files that have a name, or are in `open`.
    net_bytes: i64,
    /// By device and inode.
    open: HashMap<(u64, u64), Open>,
    prune_at: usize,
    /// The size of each removed file that a process may still hold, by inode.
    removed: HashMap<u64, u64>,
    removed_bytes: i64,
    debts: Debts,
    is_known_full: bool,
    /// When the folders were last recounted for each call.
    recounted: HashMap<CallId, Instant>,
}

/// The inodes of the files that the cell's processes have open or mapped.
fn held_in_cell(is_wanted: impl Fn(&str) -> bool + Copy) -> HashSet<u64> {
    let mut held = HashSet::new();
    for process in census::members() {
        held.extend(holdings::files(process, is_wanted).map(|file| file.stat.st_ino));
        let mappings = holdings::mappings(process).into_iter();
        held.extend(mappings.filter(|it| is_wanted(&it.name)).map(|it| it.inode));
    }
    held
}

impl Growth {
    pub(super) fn new(cap: u64, folders: Folders) -> Self {
        Self {
            cap: cap.try_into().unwrap_or(i64::MAX),
            folders,
            net_bytes: 0,
            open: HashMap::new(),
            prune_at: MANY_OPEN,
            removed: HashMap::new(),
            removed_bytes: 0,
            debts: Debts::default(),
            is_known_full: false,
            recounted: HashMap::new(),
        }
    }

    pub(super) fn room(&self) -> i64 {
        self.cap.saturating_sub(self.net_bytes + self.removed_bytes)
    }

    pub(super) fn has_open_files(&self) -> bool {
        !self.open.is_empty()
    }

    /// For a change that the broker has made itself.
    pub fn add(&mut self, call: CallId, bytes: i64) {
        self.net_bytes += bytes;
        self.debts.add(call, bytes);
    }

    /// Call it before `file` is emptied or handed over. What it gains from then on is the call's.
    pub fn follow(&mut self, call: CallId, file: BorrowedFd<'_>) -> rustix::io::Result<()> {
        if self.open.len() >= self.prune_at {
            self.measure();
            if self.open.len() >= MANY_OPEN {
                self.let_go_of_unheld(|_| true);
            }
            self.prune_at = self.open.len() + MANY_OPEN;
        }
        let stat = rustix::fs::fstat(file)?;
        if let Some(known) = self.open.get_mut(&(stat.st_dev, stat.st_ino)) {
            known.call = call;
            return Ok(());
        }
        let reopen = |flags| {
            let link = format!("/proc/self/fd/{}", file.as_raw_fd());
            rustix::fs::open(link, flags | OFlags::CLOEXEC, Mode::empty())
        };
        // Only a handle that can read can tell when the last writer has gone.
        let handle = reopen(OFlags::RDONLY | OFlags::NONBLOCK).or_else(|_| reopen(OFlags::PATH))?;
        let open = Open { handle, call, bytes: space_of(&stat), is_removed: false };
        self.open.insert((stat.st_dev, stat.st_ino), open);
        Ok(())
    }

    /// `file` is as it was before it lost a name.
    pub fn note_removed(&mut self, call: CallId, file: &Stat) {
        self.add(call, -ENTRY_BYTES);
        let is_dir = file.st_mode & libc::S_IFMT == libc::S_IFDIR;
        match self.open.get_mut(&(file.st_dev, file.st_ino)) {
            _ if file.st_nlink > 1 && !is_dir => {}
            // The history may keep a link to it, so its count of links will not tell.
            Some(open) => open.is_removed = true,
            None => self.set_aside(call, file.st_ino, space_of(file)),
        }
    }

    fn set_aside(&mut self, call: CallId, inode: u64, bytes: u64) {
        self.add(call, -(bytes as i64));
        let former = self.removed.insert(inode, bytes).unwrap_or(0);
        self.removed_bytes += bytes as i64 - former as i64;
        if self.removed.len().is_multiple_of(MANY_REMOVED) {
            self.forget_freed();
        }
    }

    fn forget_freed(&mut self) {
        if !self.removed.is_empty() {
            let held = held_in_cell(is_deleted);
            self.removed.retain(|inode, _| held.contains(inode));
            self.removed_bytes = self.removed.values().sum::<u64>() as i64;
        }
    }

    fn measure(&mut self) {
        // In this order, so that nothing can be written after the last look at a file.
        self.measure_and_let_go(|_, open| is_open_for_writing(&open.handle).is_ok_and(|is| !is));
    }

    /// For the files of which the kernel cannot tell, and those that a process of the host writes too.
    fn let_go_of_unheld(&mut self, is_meant: impl Fn(&Open) -> bool) {
        if self.open.values().any(&is_meant) {
            let held = held_in_cell(|name| name.starts_with('/'));
            self.measure_and_let_go(|inode, open| is_meant(open) && !held.contains(&inode));
        }
    }

    fn measure_and_let_go(&mut self, is_closed: impl Fn(u64, &Open) -> bool) {
        for (id @ (_, inode), mut open) in std::mem::take(&mut self.open) {
            let is_closed = is_closed(inode, &open);
            let Ok(now) = rustix::fs::fstat(&open.handle) else { continue };
            self.add(open.call, space_of(&now) as i64 - open.bytes as i64);
            open.bytes = space_of(&now);
            if !is_closed {
                self.open.insert(id, open);
            } else if open.is_removed || now.st_nlink == 0 {
                self.set_aside(open.call, inode, open.bytes);
            }
        }
    }

    /// Whether `bytes` more pass the cap in truth.
    fn confirm(&mut self, call: CallId, bytes: i64) -> bool {
        self.forget_freed();
        let is_recent = |at: &Instant| at.elapsed() < RECOUNT_LASTS;
        // The user may have removed the cell's files, or undone its steps.
        if self.room() < bytes && !self.recounted.get(&call).is_some_and(is_recent) {
            let nameless = self.open.values().filter(|open| {
                open.is_removed || rustix::fs::fstat(&open.handle).is_ok_and(|it| it.st_nlink == 0)
            });
            let nameless: u64 = nameless.map(|open| open.bytes).sum();
            if let Some(named) = self.folders.most_growth(self.has_open_files()) {
                self.net_bytes = self.net_bytes.min(named + nameless as i64);
            }
            self.recounted.retain(|_, at| is_recent(at));
            self.recounted.insert(call, Instant::now());
        }
        self.room() < bytes
    }

    pub(super) fn has_room(&mut self, call: CallId, bytes: i64) -> bool {
        if self.room() < bytes {
            self.measure();
        }
        let has_room = self.room() >= bytes || !self.confirm(call, bytes);
        self.is_known_full &= !has_room;
        has_room
    }

    /// The call that has taken the cell past its cap, and those that have written on since.
    pub(super) fn offenders(&mut self, census: impl Fn() -> Census) -> Vec<CallId> {
        self.measure();
        let mut offenders = self.debts.beyond_tolerance();
        if offenders.is_empty() && !self.is_known_full {
            offenders.extend(self.debts.largest());
        }
        if self.room() >= 0 || offenders.first().is_some_and(|&call| !self.confirm(call, 0)) {
            (self.debts, self.is_known_full) = Default::default();
            return Vec::new();
        }
        if !offenders.is_empty() {
            self.is_known_full = true;
            self.debts.0.retain(|call, _| !offenders.contains(call));
            self.pass_on_files_of(&offenders, &census());
        }
        offenders
    }

    /// A call that has ended may have given its descriptor to another, which is then the one to end.
    fn pass_on_files_of(&mut self, offenders: &[CallId], census: &Census) {
        if offenders.iter().all(|&call| !census.of(call).is_empty()) {
            return;
        }
        for (call, task) in census.commands() {
            for file in holdings::files(task.live_thread, |name| name.starts_with('/')) {
                let open = self.open.get_mut(&(file.stat.st_dev, file.stat.st_ino));
                if let Some(open) = open.filter(|open| offenders.contains(&open.call)) {
                    open.call = if file.is_writable() { call } else { open.call };
                }
            }
        }
    }

    pub(super) fn settle(&mut self, call: CallId) {
        self.let_go_of_unheld(|open| open.call == call);
        self.debts.0.remove(&call);
        self.recounted.remove(&call);
    }
}
