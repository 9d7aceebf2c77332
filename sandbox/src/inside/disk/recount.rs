//! Walks a cell's writable folders, for a bound on its growth that owes nothing to the running count.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;

use super::ENTRY_BYTES;
use crate::inside::census::{self, Task};
use crate::inside::helpers::signal_all;

/// Some file systems keep times no finer than this.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);

pub(super) struct Folders {
    roots: Vec<PathBuf>,
    /// The device whose files do not count.
    scratch: Option<u64>,
    /// In seconds of the epoch. No process can set a file's change time.
    opened: i64,
}

impl Folders {
    pub fn new(mut roots: Vec<&PathBuf>, scratch: Option<u64>) -> Self {
        roots.sort();
        roots.dedup_by(|inner, outer| inner.starts_with(outer));
        let opened =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(CLOCK_GRAIN);
        Self {
            roots: roots.into_iter().cloned().collect(),
            scratch,
            opened: opened.as_secs() as i64,
        }
    }

    /// The size of all that has changed since the cell opened, or `None` if some of it cannot be read.
    /// A large tree takes time, so with `has_writers` the cell's processes are stopped meanwhile.
    pub fn most_growth(&self, has_writers: bool) -> Option<i64> {
        let members = if has_writers { census::members() } else { Vec::new() };
        let running = members.into_iter().filter_map(Task::read);
        let running: Vec<Task> = running.filter(|task| !matches!(task.state, 'T' | 't')).collect();
        signal_all(&running, Signal::SIGSTOP);
        let bytes = self.walk();
        signal_all(&running, Signal::SIGCONT);
        bytes
    }

    fn is_new(&self, file: &Metadata) -> bool {
        file.ctime() >= self.opened && Some(file.dev()) != self.scratch
    }

    fn walk(&self) -> Option<i64> {
        let (mut bytes, mut linked) = (0, HashSet::new());
        let mut pending: Vec<_> = self.roots.iter().map(|root| (root.clone(), None)).collect();
        while let Some((path, device_above)) = pending.pop() {
            let file = match fs::symlink_metadata(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file.ok()?,
            };
            if self.is_new(&file) {
                let is_first_name = file.nlink() == 1 || linked.insert((file.dev(), file.ino()));
                bytes += ENTRY_BYTES + if is_first_name { file.blocks() as i64 * 512 } else { 0 };
            }
            match file.is_dir().then(|| fs::read_dir(&path)) {
                Some(Ok(entries)) => {
                    pending.extend(entries.flatten().map(|entry| (entry.path(), Some(file.dev()))));
                }
                // A command may have closed it to hide what it wrote. A mount is a stand-in.
                Some(Err(_))
                    if self.is_new(&file) && device_above.is_none_or(|it| it == file.dev()) =>
                {
                    return None;
                }
                _ => {}
            }
        }
        Some(bytes)
    }
}
