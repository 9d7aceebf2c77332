//! Lets a command use its own entries in the host's `/dev/pts` and `/dev/shm`, and no others.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::inside::broker::Trap;
use crate::inside::census::{self, Task};

const SHARED_MEMORY_DIR: &str = "/dev/shm";
const TERMINAL_DIR: &str = "/dev/pts";

/// The files that the cell has made in `/dev/shm`, where the C library insists on putting semaphores.
#[derive(Default)]
pub(in crate::inside::broker) struct SharedMemory {
    made: HashMap<PathBuf, u64>,
    /// Names that were free when the call being served asked for them.
    claimed: Vec<PathBuf>,
}

fn inode_of(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|file| file.ino())
}

impl SharedMemory {
    /// Call it after each call, to learn what that has made.
    pub fn settle(&mut self, has_succeeded: bool) {
        for path in std::mem::take(&mut self.claimed) {
            match inode_of(&path) {
                Some(inode) if has_succeeded => drop(self.made.insert(path, inode)),
                Some(_) => {}
                None => drop(self.made.remove(&path)),
            }
        }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        let ours = self.made.iter().filter(|(path, inode)| inode_of(path) == Some(**inode));
        for (path, _) in ours {
            let _ = fs::remove_file(path);
        }
    }
}

impl Trap<'_> {
    /// `None` for a path in neither folder, and in a cell that has its own of both.
    pub(in crate::inside::broker) fn owns_device(&mut self, path: &Path) -> Option<bool> {
        self.spec.shared.as_ref()?;
        if path.starts_with(SHARED_MEMORY_DIR) {
            let memory = &mut self.state.shared_memory;
            let is_ours = path.parent() == Some(Path::new(SHARED_MEMORY_DIR))
                && inode_of(path).is_none_or(|inode| memory.made.get(path) == Some(&inode));
            memory.claimed.extend(is_ours.then(|| path.into()));
            return Some(is_ours);
        }
        let number =
            path.strip_prefix(TERMINAL_DIR).ok()?.to_str().filter(|name| *name != "ptmx")?;
        Some(self.controlling_terminal().is_some_and(|own| own == path) || holds_master_of(number))
    }

    pub(super) fn controlling_terminal(&self) -> Option<PathBuf> {
        const FIRST_PTY_MAJOR: u32 = 136;
        let device = Task::read(self.resolver.caller.process().ok()?)?.terminal;
        (rustix::fs::major(device) == FIRST_PTY_MAJOR)
            .then(|| Path::new(TERMINAL_DIR).join(rustix::fs::minor(device).to_string()))
    }
}

fn holds_master_of(number: &str) -> bool {
    let is_master =
        |target: &Path| ["/dev/ptmx", "/dev/pts/ptmx"].iter().any(|name| target == Path::new(name));
    census::members()
        .into_iter()
        .flat_map(census::open_files)
        .filter(|(_, target)| is_master(target))
        .any(|(link, _)| {
            let info = fs::read_to_string(link.to_string_lossy().replace("/fd/", "/fdinfo/"))
                .unwrap_or_default();
            info.lines().any(|line| line.strip_prefix("tty-index:").map(str::trim) == Some(number))
        })
}
