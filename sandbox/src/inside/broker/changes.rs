//! The net change that a call has made to each file, in bounded memory.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, Stat};

use crate::judge::Judge;
use crate::long_path;
use crate::message::Change;

const MAX_LISTED: usize = 1000;
/// More are followed than are listed, since many that come go again. Beyond this, half are dropped.
const MAX_FOLLOWED: usize = 16 * MAX_LISTED;
/// Below this many forks in a tree, the first files are as good as any.
const MAX_SHARING_DEPTH: usize = 16;

/// Size and modification time.
type Stamp = (i64, i64, u64);

fn stamp(stat: &Stat) -> Stamp {
    (stat.st_size, stat.st_mtime, stat.st_mtime_nsec)
}

#[derive(Default)]
pub(super) struct Changes {
    /// With a stamp, the file was only opened for writing, and counts if it has changed since.
    files: BTreeMap<PathBuf, (Change, Option<Stamp>)>,
    /// Folders that did not exist before the call, so that moving one is no deletion.
    new_dirs: HashSet<PathBuf>,
    has_dropped_some: bool,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.new_dirs.is_empty()
    }

    /// Whether the call itself has made what lies at `path`.
    pub fn has_made(&self, path: &Path) -> bool {
        self.new_dirs.contains(path) || matches!(self.files.get(path), Some((Change::Created, _)))
    }

    pub fn opened(&mut self, path: &Path, before: &Stat, judge: &dyn Judge) {
        if !self.files.contains_key(path) {
            self.insert(path, (Change::Modified, Some(stamp(before))), judge);
        }
    }

    /// Keeps the net effect: a file that came and went is no change.
    pub fn changed(&mut self, path: &Path, change: Change, judge: &dyn Judge) {
        let net = match (self.files.remove(path).map(|(earlier, _)| earlier), change) {
            (Some(Change::Created), Change::Deleted) => return,
            (Some(Change::Created), _) => Change::Created,
            (Some(Change::Deleted), Change::Created) => Change::Modified,
            _ => change,
        };
        self.insert(path, (net, None), judge);
    }

    fn insert(&mut self, path: &Path, change: (Change, Option<Stamp>), judge: &dyn Judge) {
        self.files.insert(path.into(), change);
        if self.files.len() > MAX_FOLLOWED {
            let all = self.files.iter().map(|(path, (change, _))| (path.as_path(), *change));
            let kept =
                most_useful(all.collect(), MAX_FOLLOWED / 2, |path| judge.is_generated(path));
            self.files = kept.iter().map(|&(path, _)| (path.into(), self.files[path])).collect();
            self.has_dropped_some = true;
        }
    }

    pub fn made_dir(&mut self, path: &Path) {
        if self.new_dirs.len() < MAX_FOLLOWED {
            self.new_dirs.insert(path.into());
        }
    }

    /// A folder that was moved here and then removed has left nothing but its absence elsewhere.
    pub fn removed_dir(&mut self, path: &Path) {
        self.new_dirs.remove(path);
        if matches!(self.files.get(path), Some((Change::Created, _))) {
            for (inside, _) in self.below(path) {
                self.files.remove(&inside);
            }
        }
    }

    /// What was listed inside a folder moves along with it. Returns whether the folder is a new one.
    pub fn moved_dir(&mut self, from: &Path, to: &Path) -> bool {
        let is_new = self.new_dirs.remove(from);
        self.new_dirs.extend(is_new.then(|| to.into()));
        for (path, change) in self.below(from) {
            if change.0 != Change::Deleted {
                self.files.remove(&path);
                let moved = to.join(path.strip_prefix(from).unwrap_or(&path));
                self.files.insert(moved.components().collect(), change);
            }
        }
        is_new
    }

    fn below(&self, dir: &Path) -> Vec<(PathBuf, (Change, Option<Stamp>))> {
        let inside =
            self.files.range(dir.to_owned()..).take_while(|(path, _)| path.starts_with(dir));
        inside.map(|(path, change)| (path.clone(), *change)).collect()
    }

    /// The list, and whether it leaves anything out.
    pub fn list(&self, judge: &dyn Judge) -> (Vec<(OsString, Change)>, bool) {
        let has_changed = |path: &Path, before: &Option<Stamp>| {
            let now = || long_path::open(path, OFlags::NOFOLLOW).and_then(rustix::fs::fstat).ok();
            before.is_none() || *before != now().as_ref().map(stamp)
        };
        let changed = self.files.iter().filter(|(path, (_, before))| has_changed(path, before));
        let all: Vec<_> = changed.map(|(path, (change, _))| (path.as_path(), *change)).collect();
        let is_cut = self.has_dropped_some || all.len() > MAX_LISTED;
        let listed = most_useful(all, MAX_LISTED, |path| judge.is_generated(path));
        (listed.into_iter().map(|(path, change)| (path.into(), change)).collect(), is_cut)
    }
}

type Listed<'a> = (&'a Path, Change);

/// At most `room` of `all`, which is sorted by path and stays so. Generated files get only the room
/// that the others leave.
fn most_useful(
    all: Vec<Listed<'_>>,
    room: usize,
    is_generated: impl Fn(&Path) -> bool,
) -> Vec<Listed<'_>> {
    if all.len() <= room {
        return all;
    }
    let (generated, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|(path, _)| is_generated(path));
    let mut kept = Vec::with_capacity(room);
    share_out(&others, room, MAX_SHARING_DEPTH, &mut kept);
    share_out(&generated, room - kept.len(), MAX_SHARING_DEPTH, &mut kept);
    kept.sort_by_key(|&(path, _)| path);
    kept
}

/// Gives each subfolder, and each kind of change among a folder's own files, an equal share of `room`.
/// So a flood in one place cannot push out the few changes in another.
fn share_out<'a>(sorted: &[Listed<'a>], mut room: usize, depth: usize, kept: &mut Vec<Listed<'a>>) {
    let Some(((first, _), (last, _))) =
        sorted.first().zip(sorted.last()).filter(|_| sorted.len() > room && room > 1 && depth > 0)
    else {
        return kept.extend(sorted.iter().take(room));
    };
    let common = first.iter().zip(last.iter()).take_while(|(one, other)| one == other).count();
    let mut groups = BTreeMap::<_, Vec<Listed<'a>>>::new();
    for &(path, change) in sorted {
        let mut rest = path.iter().skip(common);
        let subfolder = rest.next().filter(|_| rest.next().is_some());
        groups.entry(subfolder.ok_or(change as u8)).or_default().push((path, change));
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, group)| group.len());
    for (done, (subfolder, group)) in groups.iter().enumerate() {
        let share = room.div_ceil(groups.len() - done).min(group.len());
        share_out(group, share, if subfolder.is_ok() { depth - 1 } else { 0 }, kept);
        room -= share;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_and_the_few_changes_beside_it_are_kept() {
        let few = ["/w/a/edited", "/w/src/deep/new", "/w/z"].map(PathBuf::from);
        let flood = |dir: &'static str| {
            (0..500).map(move |number| Path::new(dir).join(format!("{number}")))
        };
        let mut paths: Vec<PathBuf> =
            flood("/w/a").chain(flood("/w/src/out")).chain(flood("/w/deps")).collect();
        paths.extend(few.clone());
        paths.sort();
        let kind =
            |path: &Path| if path.ends_with("edited") { Change::Modified } else { Change::Created };
        let all = paths.iter().map(|path| (path.as_path(), kind(path))).collect();

        let kept = most_useful(all, 100, |path| path.starts_with("/w/deps"));

        assert_eq!(kept.len(), 100);
        assert!(kept.is_sorted_by_key(|&(path, _)| path));
        assert!(few.iter().all(|one| kept.iter().any(|(path, _)| path == one)));
        assert!(!kept.iter().any(|(path, _)| path.starts_with("/w/deps")));
    }
}
