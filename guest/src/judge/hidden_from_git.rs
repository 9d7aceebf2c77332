//! Lets git work beside files that it cannot read, with no change to a repository or to git's settings.
//!
//! When git opens its index or a list of excludes, it is handed a copy in memory. In that, a hidden file
//! that is tracked has the very stat data that git will see, so git has no cause to read it; and one
//! that is not tracked is excluded. When git stores its index, the stat data that it had are put back.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use toolcell_policy::{Obstacle, Walls, is_dotenv};
use toolcell_sandbox::{HIDDEN_LIST, Reading, Spec, Substitute};

use super::Note;
use super::programs::is_named_git;
use crate::fs::read_bounded;
use crate::git::index::{Entry, Index};
use crate::git::repository::{common_dir_of, git_dir_of, read_index};
use crate::result::Action;

/// The user's excludes, in the cell's home. git reads them even in a repository that has no `info/exclude`.
pub const USER_EXCLUDES: &str = ".config/git/ignore";
/// The clock of file times lags by up to a tick.
const CLOCK_TICK: Duration = Duration::from_millis(20);

pub(super) struct HiddenFromGit {
    /// What the keeper has listed: each path that is hidden with all inside it, ended by a NUL.
    list: File,
    unfinished: Vec<u8>,
    hidden: BTreeSet<PathBuf>,
    /// The device of the stand-ins, if the cell has any.
    stand_ins: Option<u64>,
    user_excludes: PathBuf,
    /// The work tree of each git folder whose index has been handed over in a copy.
    work_trees: HashMap<PathBuf, PathBuf>,
}

/// An index that git is storing, with the stat data of hidden files put back.
pub(super) struct Restored {
    pub bytes: Vec<u8>,
    /// The time that the file must keep, so that git still distrusts a hidden file that is as new.
    pub modified: Option<SystemTime>,
}

fn is_shared_part(index: &Path) -> bool {
    index.file_name().is_some_and(|name| name.as_bytes().starts_with(b"sharedindex."))
}

fn may_be_blank(name: &[u8], walls: &Walls) -> bool {
    let name_of = |(path, _): (&Path, _)| path.file_name().is_some_and(|it| it.as_bytes() == name);
    is_dotenv(name) || walls.masked_files().any(name_of)
}

/// Whether git could be opening a blank, its excludes or its index. A stash has an index of its own, for example.
pub(super) fn may_be_wanted(name: &[u8], walls: &Walls) -> bool {
    matches!(name, b"exclude" | b"ignore")
        || may_be_blank(name, walls)
        || name.windows(5).any(|part| part == b"index")
}

impl HiddenFromGit {
    /// `None` for a cell that hides nothing.
    pub fn new(spec: &Spec) -> Option<Self> {
        let list = File::open(spec.place(HIDDEN_LIST)).ok().filter(|_| spec.covers.is_some())?;
        Some(Self {
            stand_ins: spec.has_namespaces().then_some(list.metadata().ok()?.dev()),
            list,
            unfinished: Vec::new(),
            hidden: BTreeSet::new(),
            user_excludes: spec.home.join(USER_EXCLUDES),
            work_trees: HashMap::new(),
        })
    }

    pub fn substitute(&mut self, reading: &Reading<'_>, walls: &Walls) -> Option<Substitute> {
        if !is_named_git(reading.program) || super::is_masked_outside_git(walls, reading.path) {
            return None;
        }
        // git would take a blank for the file's content.
        if reading.file.metadata().is_ok_and(|file| Some(file.dev()) == self.stand_ins) {
            let denial = walls.deny_on_read(reading.path, false)?;
            return Some(Substitute::Refusal(Note::new(Action::Read, denial).encode()));
        }
        self.read_list();
        // git has moved to the root of its work tree by now.
        let root = reading.cwd;
        self.hidden_in(root).next()?;
        let git_dir = git_dir_of(root);
        let is_excludes = reading.path == self.user_excludes
            || git_dir
                .as_ref()
                .is_some_and(|dir| reading.path == common_dir_of(dir).join("info/exclude"));
        if is_excludes {
            // Ours come first, so that the file's own lines have the last word as they do outside.
            let own = read_bounded(reading.file).ok()?;
            let own = own.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&own);
            let bytes = [&walls.git_excludes(root, self.hidden_in(root)), own].concat();
            return Some(Substitute::Content { bytes, modified: SystemTime::now() });
        }
        // Anywhere else, a file of that name is content, which git must hash as it is.
        let git_dir = git_dir.filter(|dir| reading.path.parent() == Some(dir))?;
        let copy = self.index(reading, root)?;
        self.work_trees.insert(git_dir, root.into());
        Some(copy)
    }

    /// What to store when `new` is renamed to `to`. `None` if that is no index, or can stay as it is.
    pub fn restore(&self, new: &Path, to: &Path) -> Option<Restored> {
        let root = self.work_trees.get(to.parent()?).filter(|_| to.ends_with("index"))?;
        self.with_former_stat(new, root, to)
    }

    /// Why `new` must not be stored at `to`, if it is an index.
    pub fn objection_to_index(&self, new: &Path, to: &Path, walls: &Walls) -> Option<Obstacle> {
        let split = self.would_mislead(to).then(|| Obstacle::split_index(to));
        split.or_else(|| {
            to.ends_with(".git/index").then(|| blank_in(new, to.parent()?.parent()?, walls))?
        })
    }

    /// Whether a file stored at `to` would tell the host's git that a hidden file is unchanged, which is not known. The
    /// shared part of a split index is named after its content, so nothing can be put back in it.
    fn would_mislead(&self, to: &Path) -> bool {
        let root = to.parent().and_then(|git_dir| self.work_trees.get(git_dir));
        let Some(root) = root.filter(|_| self.stand_ins.is_none() && is_shared_part(to)) else {
            return false;
        };
        let Some(old) = read_index(&to.with_file_name("index")) else { return false };
        let is_changed = |(entry, (_, seen)): (Entry, (_, Metadata))| !old.describes(entry, &seen);
        self.hidden_entries(&old, root).into_iter().any(is_changed)
    }

    fn with_former_stat(&self, new: &Path, root: &Path, old_path: &Path) -> Option<Restored> {
        let (mut index, old) = (read_index(new)?, read_index(old_path));
        let old_file = old_path.metadata().ok();
        let written = old_file.as_ref().map_or(0, |file| file.mtime() as u32);
        let old_entries = old.iter().flat_map(|old| {
            let entries = self.hidden_entries(old, root).into_iter();
            entries.map(move |(entry, (name, _))| (name, (old, entry)))
        });
        let old_entries: HashMap<PathBuf, (&Index, Entry)> = old_entries.collect();
        let (mut is_changed, mut keeps_time) = (false, false);
        for (entry, (name, seen)) in self.hidden_entries(&index, root) {
            let mut former = old_entries.get(&name).copied();
            former.take_if(|(old, former)| old.object(*former) != index.object(entry));
            // git would have read a file as new as its index, and will not once the index is newer.
            if let Some((old, recent)) = former.filter(|(old, it)| old.modified(*it) >= written) {
                if Some(seen.dev()) == self.stand_ins {
                    keeps_time = true;
                } else if !old.describes(recent, &seen) {
                    former = None;
                }
            }
            is_changed |= index.copy_stat(entry, former);
        }
        index.seal();
        let modified = old_file.filter(|_| keeps_time).and_then(|file| file.modified().ok());
        is_changed.then(|| Restored { bytes: index.into_bytes(), modified })
    }

    fn read_list(&mut self) {
        // What is missed makes git fail on that file, and no worse.
        let _ = self.list.read_to_end(&mut self.unfinished);
        let end = self.unfinished.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1);
        let paths = self.unfinished[..end].split(|&byte| byte == 0).filter(|path| !path.is_empty());
        self.hidden.extend(paths.map(|path| PathBuf::from(OsStr::from_bytes(path))));
        self.unfinished.drain(..end);
    }

    fn hidden_in(&self, root: &Path) -> impl Iterator<Item = &Path> {
        let from_root = self.hidden.range(root.to_owned()..).map(PathBuf::as_path);
        from_root.take_while(move |path| path.starts_with(root)).filter(move |path| *path != root)
    }

    /// The entries of hidden files, each with its name and what git will see in its place.
    fn hidden_entries(&self, index: &Index, root: &Path) -> Vec<(Entry, (PathBuf, Metadata))> {
        let relative = self.hidden_in(root).filter_map(|path| path.strip_prefix(root).ok());
        let names: HashSet<&[u8]> = relative.map(|name| name.as_os_str().as_bytes()).collect();
        let lengths: HashSet<usize> = names.iter().map(|name| name.len()).collect();
        let mut found = Vec::new();
        index.entries(|path, entry| {
            let name = path.as_os_str().as_bytes();
            let mut ends =
                (0..=name.len()).filter(|&end| matches!(name.get(end), None | Some(b'/')));
            if ends.any(|end| lengths.contains(&end) && names.contains(&name[..end])) {
                let seen = root.join(path).symlink_metadata().ok().filter(Metadata::is_file);
                found.extend(seen.map(|seen| (entry, (path.into(), seen))));
            }
        });
        found
    }

    fn index(&self, reading: &Reading<'_>, root: &Path) -> Option<Substitute> {
        let file = reading.file.metadata().ok()?;
        let (mut index, written) = (Index::read(reading.file)?, file.mtime() as u32);
        let (mut is_changed, mut vouched_for) = (false, Vec::new());
        for (entry, (_, seen)) in self.hidden_entries(&index, root) {
            let is_stand_in = Some(seen.dev()) == self.stand_ins;
            let is_as_stored = index.describes(entry, &seen);
            // A real file's stat data tell the host's git too that it is unchanged, if they are stored.
            if !is_stand_in && !is_as_stored && is_shared_part(reading.path) {
                continue;
            }
            is_changed |= index.describe(entry, &seen);
            if index.modified(entry) >= written {
                if !is_stand_in && is_as_stored && could_still_change_unseen(&seen) {
                    return Some(Substitute::NotYet);
                }
                vouched_for.push(entry);
            }
        }
        let modified = match postdate(&mut index, written, &vouched_for) {
            Some(later) => later,
            None if is_changed => file.modified().ok()?,
            None => return None,
        };
        // The shared part of a split index is named after its checksum.
        if !is_shared_part(reading.path) {
            index.seal();
        }
        Some(Substitute::Content { bytes: index.into_bytes(), modified })
    }
}

/// A library such as libgit2 reads a blank as any program does.
fn blank_in(index: &Path, root: &Path, walls: &Walls) -> Option<Obstacle> {
    let (index, mut found) = (read_index(index)?, None);
    index.entries(|name, entry| {
        let is_blank = name.file_name().is_some_and(|name| may_be_blank(name.as_bytes(), walls))
            && super::blank_of(walls, &root.join(name))
                .is_some_and(|it| index.holds(entry, &it.text));
        if is_blank {
            found = Some(Obstacle::blank_in_index(&root.join(name)));
        }
    });
    found
}

/// git compares whole seconds.
fn could_still_change_unseen(file: &Metadata) -> bool {
    let second = UNIX_EPOCH + Duration::from_secs(file.ctime().try_into().unwrap_or(0));
    second.elapsed().is_ok_and(|age| age < Duration::from_secs(1) + CLOCK_TICK)
}

/// git distrusts a file that is as new as the index, as in a fresh clone, and reads it. Returns a time for
/// the index that is later than each of `vouched_for`, and makes git read the other new files all the same.
fn postdate(index: &mut Index, written: u32, vouched_for: &[Entry]) -> Option<SystemTime> {
    let times: Vec<u32> = vouched_for.iter().map(|&entry| index.modified(entry)).collect();
    let newest = *times.iter().max()?;
    let mut new = Vec::new();
    index.entries(|_, entry| new.extend((index.modified(entry) >= written).then_some(entry)));
    for entry in new {
        index.set_modified(entry, written.saturating_sub(2));
    }
    for (&entry, time) in vouched_for.iter().zip(times) {
        index.set_modified(entry, time);
    }
    Some(UNIX_EPOCH + Duration::from_secs(u64::from(newest) + 1))
}
