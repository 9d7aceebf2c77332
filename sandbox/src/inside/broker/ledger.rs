//! What one call was refused, was granted by the host, and has changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use rustix::fs::Stat;

use crate::message::{Change, Record, Refusal};

const MAX_REFUSALS: usize = 100;
const MAX_CHANGES: usize = 1000;

/// Size and modification time.
type Stamp = (i64, i64, u64);

fn stamp(stat: &Stat) -> Stamp {
    (stat.st_size, stat.st_mtime, stat.st_mtime_nsec)
}

#[derive(Default)]
pub(super) struct Ledger {
    refusals: Vec<Refusal>,
    /// With a stamp, the file was only opened for writing, and counts if it has changed since.
    changes: BTreeMap<PathBuf, (Change, Option<Stamp>)>,
    /// Folders that did not exist before the call, so that moving one is no deletion.
    new_dirs: HashSet<PathBuf>,
    is_truncated: bool,
    is_announced: bool,
    /// The host's answer to each note that was put to it; `None` while it has not answered.
    pub answers: HashMap<Vec<u8>, Option<bool>>,
}

impl Ledger {
    pub fn first_unapproved(&self, notes: Vec<Vec<u8>>) -> Option<Vec<u8>> {
        notes.into_iter().find(|note| self.answers.get(note) != Some(&Some(true)))
    }

    /// True once, when the ledger first has something in it.
    pub fn needs_announcing(&mut self) -> bool {
        let is_empty = self.refusals.is_empty()
            && self.changes.is_empty()
            && self.answers.is_empty()
            && self.new_dirs.is_empty();
        !is_empty && !std::mem::replace(&mut self.is_announced, true)
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        // What a rule refused comes first, so a flood of the others cannot push it out.
        let is_ruled = |refusal: &Refusal| matches!(refusal, Refusal::Ruled(_));
        let alike = self.refusals.iter().filter(|other| is_ruled(other) == is_ruled(&refusal));
        if alike.count() < MAX_REFUSALS && !self.refusals.contains(&refusal) {
            self.refusals.push(refusal);
        }
    }

    pub fn opened(&mut self, path: &Path, before: &Stat) {
        if !self.changes.contains_key(path) {
            self.insert(path, (Change::Modified, Some(stamp(before))));
        }
    }

    /// Keeps the net effect: a file that came and went is no change.
    pub fn changed(&mut self, path: &Path, change: Change) {
        let net = match (self.changes.remove(path).map(|(earlier, _)| earlier), change) {
            (Some(Change::Created), Change::Deleted) => return,
            (Some(Change::Created), _) => Change::Created,
            (Some(Change::Deleted), Change::Created) => Change::Modified,
            _ => change,
        };
        self.insert(path, (net, None));
    }

    fn insert(&mut self, path: &Path, change: (Change, Option<Stamp>)) {
        if self.changes.len() < MAX_CHANGES {
            self.changes.insert(path.into(), change);
        } else {
            self.is_truncated = true;
        }
    }

    pub fn made_dir(&mut self, path: &Path) {
        if self.new_dirs.len() < MAX_CHANGES {
            self.new_dirs.insert(path.into());
        }
    }

    /// A folder that was moved here and then removed has left nothing but its absence elsewhere.
    pub fn removed_dir(&mut self, path: &Path) {
        self.new_dirs.remove(path);
        if matches!(self.changes.get(path), Some((Change::Created, _))) {
            self.changes.retain(|listed, _| !listed.starts_with(path));
        }
    }

    /// What was listed inside a folder moves along with it. Returns whether the folder is a new one.
    pub fn moved_dir(&mut self, from: &Path, to: &Path) -> bool {
        let is_new = self.new_dirs.remove(from);
        self.new_dirs.extend(is_new.then(|| to.into()));
        let inside = self.changes.extract_if(.., |path, (change, _)| {
            path.starts_with(from) && *change != Change::Deleted
        });
        for (path, change) in inside.collect::<Vec<_>>() {
            self.changes.insert(
                to.join(path.strip_prefix(from).unwrap_or(&path)).components().collect(),
                change,
            );
        }
        is_new
    }

    pub fn record(&self) -> Record {
        let has_changed = |path: &Path, before: &Option<Stamp>| {
            before.is_none() || *before != rustix::fs::lstat(path).ok().as_ref().map(stamp)
        };
        let changes = self.changes.iter().filter(|(path, (_, before))| has_changed(path, before));
        Record {
            refusals: self.refusals.clone(),
            changes: changes.map(|(path, (change, _))| (path.into(), *change)).collect(),
            is_truncated: self.is_truncated,
        }
    }
}
