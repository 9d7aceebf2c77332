//! Tells the folders that can be made again, whose changes are not recorded, from the person's own.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, FileType, OFlags, StatxFlags};

use super::known::Known;
use super::store::{Folder, Store};
use super::tree::Tree;

const MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
const REGENERABLE_NAME: &str = "node_modules";
/// Further ones are looked at each time.
const MAX_REMEMBERED: usize = 10_000;

/// It remembers what it has found, so a folder stays skipped while `rm -r` takes its mark away.
pub struct Cover {
    tree: Rc<Tree>,
    store: Rc<Store>,
    skipped: HashSet<PathBuf>,
    /// Folders that are covered, as are all above them.
    covered: Known<()>,
}

/// A folder is known by its inode, so that it can move, and by its birth, since inodes are used again.
fn identity_of(dir: &OwnedFd) -> io::Result<String> {
    let found =
        rustix::fs::statx(dir, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME)?;
    let name = format!("{}.{}.{}", found.stx_ino, found.stx_btime.tv_sec, found.stx_btime.tv_nsec);
    Ok(Store::path(Folder::Covered, name))
}

impl Cover {
    /// It knows nothing yet.
    pub fn new(tree: Rc<Tree>, store: Rc<Store>) -> Self {
        Self { tree, store, skipped: HashSet::new(), covered: Known::default() }
    }

    /// Whether a file at `path` would mark its folder as one that can be made again.
    pub fn is_mark(path: &Path) -> bool {
        path.file_name().is_some_and(|name| MARKS.iter().any(|mark| name == *mark))
    }

    /// Whether a folder at `path` can be made again, whatever it holds.
    pub fn has_regenerable_name(path: &Path) -> bool {
        path.ends_with(REGENERABLE_NAME)
    }

    /// The outermost skipped folder that `path` lies in, or with `is_dir` is.
    pub fn skipped_root<'a>(&mut self, path: &'a Path, is_dir: bool) -> Option<&'a Path> {
        let dir = if is_dir { path } else { path.parent()? };
        let is_unknown = |dir: &&Path| self.covered.get(dir.as_os_str()).is_none();
        let unknown: Vec<&Path> = dir.ancestors().take_while(is_unknown).collect();
        unknown.into_iter().rev().filter(|dir| dir.parent().is_some()).find(|dir| self.look_at(dir))
    }

    fn look_at(&mut self, path: &Path) -> bool {
        if self.skipped.contains(path) {
            return true;
        }
        let Ok(Some(dir)) = self.tree.folder(path) else { return Self::has_regenerable_name(path) };
        let has = |mark: &&str| {
            let found = rustix::fs::statat(&dir, *mark, AtFlags::SYMLINK_NOFOLLOW);
            found.is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_file())
        };
        let is_free = || {
            let kept = identity_of(&dir).and_then(|name| self.store.open(&name, OFlags::PATH));
            kept.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        };
        let is_skipped = (Self::has_regenerable_name(path) || MARKS.iter().any(has)) && is_free();
        if is_skipped {
            self.skip(path);
        } else {
            self.covered.insert(path.as_os_str(), ());
        }
        is_skipped
    }

    /// For a folder that is about to get its mark. What is known of the folders in it no longer holds.
    pub(super) fn mark(&mut self, dir: &Path) {
        self.covered = Known::default();
        self.skip(dir);
    }

    fn skip(&mut self, dir: &Path) {
        if self.skipped.len() < MAX_REMEMBERED {
            self.skipped.insert(dir.into());
        }
    }

    /// Keeps a folder covered for good, whatever its name and its marks.
    pub fn keep(&mut self, path: &Path) -> io::Result<()> {
        self.skipped.remove(path);
        self.covered.insert(path.as_os_str(), ());
        let Some(dir) = self.tree.folder(path)? else { return Ok(()) };
        self.store.open(&identity_of(&dir)?, OFlags::WRONLY | OFlags::CREATE).map(drop)
    }

    /// Call it when the folder at `path` has been removed.
    pub fn forget(&mut self, path: &Path) {
        self.skipped.remove(path);
        self.covered.remove(path.as_os_str());
    }

    /// Call it for both ends of a folder's move, unless both lie in skipped folders.
    pub fn forget_all_below(&mut self, path: &Path) {
        self.skipped.retain(|dir| !dir.starts_with(path));
        self.covered = Known::default();
    }
}
