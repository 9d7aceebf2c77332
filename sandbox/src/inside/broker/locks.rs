//! The lock files that a call holds. A program that is killed cannot remove its own, and the next one
//! would stop at them.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

use super::resolve::own_link;
use crate::long_path;

/// Each costs the broker a descriptor.
const MAX_LOCKS: usize = 32;

/// With a handle on each, so that no other file can get its inode and be taken for it.
#[derive(Default)]
pub(super) struct Locks(Vec<(PathBuf, OwnedFd)>);

impl Locks {
    pub fn note(&mut self, path: &Path, file: &OwnedFd) {
        if self.0.len() < MAX_LOCKS {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let handle = rustix::fs::open(own_link(file), flags, Mode::empty());
            self.0.extend(handle.ok().map(|handle| (path.into(), handle)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.0.iter().any(|(lock, _)| lock == path)
    }

    /// Call it when `path` has been removed or renamed.
    pub fn release(&mut self, path: &Path) {
        self.0.retain(|(lock, _)| lock != path);
    }

    /// Call it only when every process of the call is gone.
    pub fn remove_all(&mut self) {
        for (path, handle) in self.0.drain(..) {
            // What stays is as it would be without us.
            let _ = remove_if_same(&path, &handle);
        }
    }
}

fn remove_if_same(path: &Path, handle: &OwnedFd) -> Option<()> {
    let (dir, name) = (long_path::open(path.parent()?, OFlags::DIRECTORY).ok()?, path.file_name()?);
    let ours = rustix::fs::fstat(handle).ok()?;
    let there = rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    ((ours.st_dev, ours.st_ino) == (there.st_dev, there.st_ino))
        .then(|| rustix::fs::unlinkat(&dir, name, AtFlags::empty()).ok())?
}
