//! The net change that a call has made to each file, in bounded memory.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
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

/// A path that sorts as any other does, if it is normal, at a fraction of the cost.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key(Vec<u8>);

impl Key {
    /// With NUL for each slash, so that what is inside a folder comes right after it.
    fn of(path: &Path) -> Self {
        Self(replaced(path.as_os_str().as_bytes(), b'/', 0))
    }

    fn path(&self) -> PathBuf {
        OsString::from_vec(replaced(&self.0, 0, b'/')).into()
    }
}

fn replaced(bytes: &[u8], old: u8, new: u8) -> Vec<u8> {
    bytes.iter().map(|&byte| if byte == old { new } else { byte }).collect()
}

#[derive(Default)]
pub(super) struct Changes {
    /// With a stamp, the file was only opened for writing, and counts if it has changed since.
    files: BTreeMap<Key, (Change, Option<Stamp>)>,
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
        self.new_dirs.contains(path)
            || matches!(self.files.get(&Key::of(path)), Some((Change::Created, _)))
    }

    pub fn opened(&mut self, path: &Path, before: &Stat, judge: &dyn Judge) {
        self.files.entry(Key::of(path)).or_insert((Change::Modified, Some(stamp(before))));
        self.keep_within_bounds(judge);
    }

    /// Keeps the net effect: a file that came and went is no change.
    pub fn changed(&mut self, path: &Path, change: Change, judge: &dyn Judge) {
        match self.files.entry(Key::of(path)) {
            Entry::Vacant(free) => drop(free.insert((change, None))),
            Entry::Occupied(mut known) => match (known.get().0, change) {
                (Change::Created, Change::Deleted) => drop(known.remove()),
                (Change::Created, _) => {}
                (Change::Deleted, Change::Created) => drop(known.insert((Change::Modified, None))),
                _ => drop(known.insert((change, None))),
            },
        }
        self.keep_within_bounds(judge);
    }

    fn keep_within_bounds(&mut self, judge: &dyn Judge) {
        if self.files.len() > MAX_FOLLOWED {
            let all =
                Vec::from_iter(self.files.iter().map(|(key, (change, _))| (key.path(), *change)));
            let kept =
                most_useful(borrowed(&all), MAX_FOLLOWED / 2, |path| judge.is_generated(path));
            let mut kept = kept.iter().map(|&(path, _)| Key::of(path)).peekable();
            self.files.retain(|key, _| kept.next_if_eq(key).is_some());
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
        if matches!(self.files.get(&Key::of(path)), Some((Change::Created, _))) {
            for (inside, _) in self.below(path) {
                self.files.remove(&Key::of(&inside));
            }
        }
    }

    /// What was listed inside a folder moves along with it. Returns whether the folder is a new one.
    pub fn moved_dir(&mut self, from: &Path, to: &Path) -> bool {
        let is_new = self.new_dirs.remove(from);
        self.new_dirs.extend(is_new.then(|| to.into()));
        for (path, change) in self.below(from) {
            if change.0 != Change::Deleted {
                self.files.remove(&Key::of(&path));
                let moved = to.join(path.strip_prefix(from).unwrap_or(&path));
                self.files.insert(Key::of(&PathBuf::from_iter(moved.components())), change);
            }
        }
        is_new
    }

    fn below(&self, dir: &Path) -> Vec<(PathBuf, (Change, Option<Stamp>))> {
        let from_here = self.files.range(Key::of(dir)..).map(|(key, change)| (key.path(), *change));
        from_here.take_while(|(path, _)| path.starts_with(dir)).collect()
    }

    /// The list, and whether it leaves anything out.
    pub fn list(&self, judge: &dyn Judge) -> (Vec<(OsString, Change)>, bool) {
        let has_changed = |path: &Path, before: &Option<Stamp>| {
            let now = || long_path::open(path, OFlags::NOFOLLOW).and_then(rustix::fs::fstat).ok();
            before.is_none() || *before != now().as_ref().map(stamp)
        };
        let followed = self.files.iter().map(|(key, change)| (key.path(), change));
        let changed = followed.filter(|(path, (_, before))| has_changed(path, before));
        let all: Vec<_> = changed.map(|(path, (change, _))| (path, *change)).collect();
        let is_cut = self.has_dropped_some || all.len() > MAX_LISTED;
        let listed = most_useful(borrowed(&all), MAX_LISTED, |path| judge.is_generated(path));
        (listed.into_iter().map(|(path, change)| (path.into(), change)).collect(), is_cut)
    }
}

type Listed<'a> = (&'a Path, Change);

fn borrowed(all: &[(PathBuf, Change)]) -> Vec<Listed<'_>> {
    all.iter().map(|(path, change)| (path.as_path(), *change)).collect()
}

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
    kept.sort_by_cached_key(|&(path, _)| Key::of(path));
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
        let mut rest = path.as_os_str().as_bytes().split(|&byte| byte == b'/').skip(common);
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
