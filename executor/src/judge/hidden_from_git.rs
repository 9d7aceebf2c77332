//! Lets git work beside files that it cannot read, with no change to a repository or to git's settings.
//!
//! When git opens its index or a list of excludes, it is handed a copy in memory. In that, a hidden file
//! that is tracked has the very stat data that git will see, so git has no cause to read it; and one
//! that is not tracked is excluded. If git stores those stat data, the host's git finds that they differ
//! from the real file's, and reads that again.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use toolcell_policy::Walls;
use toolcell_sandbox::{HIDDEN_LIST, Reading, Spec, Substitute};

use crate::git::config::read_bounded;
use crate::git::index::{Entry, Index};
use crate::git::repository::{common_dir_of, git_dir_of};

/// The user's excludes, in the cell's home. git reads them even in a repository that has no `info/exclude`.
pub(crate) const USER_EXCLUDES: &str = ".config/git/ignore";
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
}

/// Whether git could be opening its index or its excludes. A stash has an index of its own, for example.
pub(super) fn may_be_wanted(name: &[u8]) -> bool {
    matches!(name, b"exclude" | b"ignore") || name.windows(5).any(|part| part == b"index")
}

impl HiddenFromGit {
    /// `None` for a cell that hides nothing.
    pub fn new(spec: &Spec) -> Option<Self> {
        let list = File::open(spec.place(HIDDEN_LIST)).ok().filter(|_| spec.covers.is_some())?;
        Some(Self {
            stand_ins: spec.shared.is_none().then_some(list.metadata().ok()?.dev()),
            list,
            unfinished: Vec::new(),
            hidden: BTreeSet::new(),
            user_excludes: spec.home.join(USER_EXCLUDES),
        })
    }

    pub fn substitute(&mut self, reading: &Reading<'_>, walls: &Walls) -> Option<Substitute> {
        let program = reading.program.file_name()?.as_bytes();
        if program != b"git" && !program.starts_with(b"git-") {
            return None;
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
        (reading.path.parent() == git_dir.as_deref()).then(|| self.index(reading, root))?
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

    /// The entries of hidden files, each with what git will see in its place.
    fn hidden_entries(&self, index: &Index, root: &Path) -> Vec<(Entry, Metadata)> {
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
                found.extend(seen.map(|seen| (entry, seen)));
            }
        });
        found
    }

    fn index(&self, reading: &Reading<'_>, root: &Path) -> Option<Substitute> {
        let file = reading.file.metadata().ok()?;
        let (mut index, written) = (Index::read(reading.file)?, file.mtime() as u32);
        let (mut is_changed, mut vouched_for) = (false, Vec::new());
        for (entry, seen) in self.hidden_entries(&index, root) {
            let is_stand_in = Some(seen.dev()) == self.stand_ins;
            // A real file's stat data would tell the host's git too that it is unchanged, so it must be.
            if !is_stand_in && !index.describes(entry, &seen) {
                continue;
            }
            is_changed |= is_stand_in && index.describe(entry, &seen);
            if index.modified(entry) >= written {
                if !is_stand_in && could_still_change_unseen(&seen) {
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
        if !reading.path.file_name()?.as_bytes().starts_with(b"sharedindex.") {
            index.seal();
        }
        Some(Substitute::Content { bytes: index.into_bytes(), modified })
    }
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
