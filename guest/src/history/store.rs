//! One working directory's folder in the store, by handles, so that it works from inside a cell's init.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::format::{Saved, Time};
use super::frames::{self, Reader};

/// A file that is given up when the disk is full, so that the journal can still say what was lost.
pub const RESERVE: &str = "reserve";

/// The folders in a working directory's store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Folder {
    /// The store itself.
    Top,
    /// Journals that are being written, each locked by its writer, or that a kill has cut short.
    Running,
    /// Sealed journals, by step.
    Steps,
    /// What journals have saved.
    Saved,
    /// An empty file for each folder that stays covered although it looks as if it could be made again.
    Covered,
}

impl Folder {
    /// All, in order.
    pub const ALL: [Self; 5] = [Self::Top, Self::Running, Self::Steps, Self::Saved, Self::Covered];

    /// Its name in the store.
    pub fn name(self) -> &'static str {
        [".", "running", "steps", "saved", "covered"][self as usize]
    }
}

/// What spares a step from listing the others. It can be rebuilt from them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    /// The highest number in use.
    pub last_step: u64,
    /// How many steps are sealed.
    pub steps: u64,
    /// Their size.
    pub bytes: u64,
    /// Whatever has changed in the tree after this is not toolcell's doing.
    pub quiet_since: Time,
}

/// The history of one working directory.
pub struct Store(OwnedFd);

/// The counters, which nobody else can change while this is held.
pub struct Locked(File);

impl Locked {
    /// Fails if they are damaged.
    pub fn read(&self) -> io::Result<Counters> {
        Reader::new(self.0.try_clone()?)?.next(&mut 0)
    }

    /// One write, which a kill cannot tear.
    pub fn write(&self, counters: &Counters) -> io::Result<()> {
        let mut frame = Vec::new();
        frames::append(&mut frame, counters)?;
        self.0.write_all_at(&frame, 0)
    }
}

impl Store {
    /// `top` holds the [`Folder`]s.
    pub fn new(top: OwnedFd) -> Self {
        Self(top)
    }

    /// The handle that [`Store::path`] is relative to.
    pub fn top(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// From the top of the store.
    pub fn path(folder: Folder, name: impl std::fmt::Display) -> String {
        format!("{}/{name}", folder.name())
    }

    /// Where one of a step's saved files is.
    pub fn path_of_saved(step: u64, saved: &Saved) -> String {
        Self::path(Folder::Saved, format_args!("{step}.{:016x}.{}", saved.journal, saved.index))
    }

    /// A file that this creates is private.
    pub fn open(&self, path: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        Ok(rustix::fs::openat(&self.0, path, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Removes a file.
    pub fn remove(&self, path: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, path, AtFlags::empty())?)
    }

    /// Makes the sealed journal `name` in [`Folder::Running`] the one for its step.
    pub fn commit(&self, name: impl std::fmt::Display, step: u64) -> io::Result<()> {
        let (from, to) = (Self::path(Folder::Running, name), Self::path(Folder::Steps, step));
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    /// Waits for its turn.
    pub fn lock_counters(&self) -> io::Result<Locked> {
        let file = self.open("counters", OFlags::RDWR | OFlags::CREATE)?;
        file.lock().map(|()| Locked(file))
    }

    /// Changes the counters in one step, and returns them.
    pub fn count(&self, change: impl FnOnce(&mut Counters)) -> io::Result<Counters> {
        let locked = self.lock_counters()?;
        let mut counters = locked.read()?;
        change(&mut counters);
        counters.quiet_since = counters.quiet_since.max(super::format::now());
        locked.write(&counters).map(|()| counters)
    }
}

/// The bytes that this user can still write on the disk of `dir`.
pub fn free_bytes(dir: impl AsFd) -> io::Result<u64> {
    let disk = rustix::fs::fstatvfs(dir)?;
    // Some file systems, such as FUSE ones, give no figures at all.
    Ok(if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) })
}
