//! What Glob and Grep share: a parallel walk, and keeping the best few of many results.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use ignore::{DirEntry, WalkBuilder, WalkState};
use rustix::fs::OFlags;
use toolcell_policy::Walls;

use super::Failure;
use crate::fs::open_exactly;
use crate::lock;

/// As many as ripgrep uses.
const MAX_THREADS: usize = 12;

/// A walk of `root` that includes hidden files and follows no links. It leaves out what `walls`
/// hide and what `skips` names.
pub(super) fn walker(
    root: &Path,
    walls: Walls,
    skips: impl Fn(&DirEntry, bool) -> bool + Send + Sync + 'static,
) -> Result<WalkBuilder, Failure> {
    let metadata = open_exactly(root, OFlags::PATH).and_then(|file| {
        rustix::fs::access(root, rustix::fs::Access::READ_OK)?;
        file.metadata()
    });
    let metadata = metadata.map_err(|error| Failure::from_io(&error, "search", root))?;
    if !metadata.is_dir() && !metadata.is_file() {
        return Err(Failure::Other(format!("{} is neither a file nor a folder.", root.display())));
    }
    let mut builder = WalkBuilder::new(root);
    let cpus = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count() as usize);
    builder.hidden(false).threads(cpus.min(MAX_THREADS));
    let root = root.to_owned();
    builder.filter_entry(move |entry| {
        let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
        !skips(entry, is_dir) && !walls.hides_from_search(&root, entry.path(), is_dir)
    });
    Ok(builder)
}

/// Calls a visitor, of which each thread makes its own, on everything but folders.
/// What cannot be read is passed over.
pub(super) fn for_each_file<V: FnMut(&DirEntry) + Send>(
    walker: &WalkBuilder,
    new_visitor: impl Fn() -> V,
) {
    walker.build_parallel().run(|| {
        let mut visit = new_visitor();
        Box::new(move |entry| {
            if let Some(entry) =
                entry.ok().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()))
            {
                visit(&entry);
            }
            WalkState::Continue
        })
    });
}

/// Sorts the most recently changed file first.
pub(super) fn newest_first(entry: &DirEntry) -> std::cmp::Reverse<Option<SystemTime>> {
    std::cmp::Reverse(entry.metadata().ok().and_then(|metadata| metadata.modified().ok()))
}

/// The first `wanted` lines in the order of their keys, whatever order they arrive in.
pub(super) struct FirstLines<K> {
    wanted: usize,
    state: Mutex<Kept<K>>,
}

struct Kept<K> {
    groups: BTreeMap<K, Vec<String>>,
    lines: usize,
    groups_seen: usize,
}

impl<K: Ord> FirstLines<K> {
    pub fn new(wanted: usize) -> Self {
        let kept = Kept { groups: BTreeMap::new(), lines: 0, groups_seen: 0 };
        Self { wanted, state: Mutex::new(kept) }
    }

    pub fn add(&self, key: K, lines: Vec<String>) {
        let kept = &mut *lock(&self.state);
        kept.groups_seen += 1;
        kept.lines += lines.len();
        kept.groups.insert(key, lines);
        while let Some(last) =
            kept.groups.last_entry().filter(|last| kept.lines - last.get().len() >= self.wanted)
        {
            kept.lines -= last.remove().len();
        }
    }

    /// The lines, and the number of groups that were offered.
    pub fn finish(&self) -> (Vec<String>, usize) {
        let mut kept = lock(&self.state);
        let lines = std::mem::take(&mut kept.groups).into_values().flatten();
        (lines.take(self.wanted).collect(), kept.groups_seen)
    }
}
