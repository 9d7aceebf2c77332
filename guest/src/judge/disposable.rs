//! Whether a script may remove a path in spite of a rule on `rm`: it is build output, or the cell created it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolcell_policy::is_usual_build_output;

use super::created::FileId;
use super::git_roles::name_of;
use super::{RuleJudge, USER_EXCLUDES, long_paths};
use crate::fs::open_regular;
use crate::git::repository::{common_dir_of, git_dir_of, read_index, work_tree_of};

/// The names in the index that was read last. A `configure` runs `rm` hundreds of times.
#[derive(Default)]
pub(super) struct Tracked(RefCell<Option<(Stamp, BTreeSet<PathBuf>)>>);

type Stamp = (FileId, i64, i64);

impl Tracked {
    /// Whether git tracks `path`, or anything in it. `None` if that cannot be told.
    fn has(&self, git_dir: &Path, path: &Path) -> Option<bool> {
        let index = git_dir.join("index");
        if !long_paths::exists(&index) {
            return Some(false);
        }
        let file = long_paths::metadata(&index).ok()?;
        let stamp = (FileId::of(&index)?, file.ctime(), file.ctime_nsec());
        let mut known = self.0.borrow_mut();
        if known.as_ref().is_none_or(|(last, _)| *last != stamp) {
            let entries = long_paths::entries(git_dir).ok()?.into_iter().map(|(entry, _)| entry);
            let shared_parts = entries.filter(|entry| name_of(entry).starts_with("sharedindex."));
            let mut names = BTreeSet::new();
            for part in shared_parts.chain([index]) {
                read_index(&part)?.entries(|name, _| names.extend([name.to_owned()]));
            }
            *known = Some((stamp, names));
        }
        let next = known.as_ref()?.1.range(path.to_owned()..).next();
        Some(next.is_some_and(|name| name.starts_with(path)))
    }
}

/// A program that a compiler made can have any name.
fn is_compiled(path: &Path) -> bool {
    let mut start = [0; 4];
    open_regular(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"\x7fELF"
}

impl RuleJudge {
    pub(super) fn is_disposable(&self, path: &Path) -> bool {
        if self.spec.grants.iter().any(|grant| grant.path.starts_with(path)) {
            return false;
        }
        if self.spec.is_private(path) {
            return path.parent().is_some_and(|dir| self.spec.is_private(dir));
        }
        if !self.spec.grant_of(path).is_some_and(|grant| grant.writable)
            || self.made.has_moved_in(path)
        {
            return false;
        }
        // A repository that the cell has made holds only its own work.
        let root = std::iter::successors(work_tree_of(path), |root| work_tree_of(root))
            .find(|root| !self.made.has(&root.join(".git")));
        let Some((root, git_dir)) = root.and_then(|root| Some((root, git_dir_of(root)?))) else {
            return self.made.has(path);
        };
        let inside = path.strip_prefix(root).unwrap_or(path);
        // git makes a file anew when it changes it, and it is still the user's.
        self.tracked.has(&git_dir, inside) == Some(false)
            && !inside
                .iter()
                .any(|name| name == ".git" && !self.made.has(path.parent().unwrap_or(path)))
            && (self.made.has(path) || self.is_build_output(root, &git_dir, path))
    }

    /// git also ignores databases and keys, so the name or the content must show that a tool made it.
    fn is_build_output(&self, root: &Path, git_dir: &Path, path: &Path) -> bool {
        let excludes =
            [common_dir_of(git_dir).join("info/exclude"), self.spec.home.join(USER_EXCLUDES)];
        let is_ignored =
            |path: &Path, is_dir| self.ignore_files.ignore(root, &excludes, path, is_dir);
        path.ancestors().take_while(|above| *above != root).any(|above| {
            let is_dir = long_paths::metadata(above).is_ok_and(|entry| entry.is_dir());
            let is_output = is_usual_build_output(name_of(above), is_dir) || is_compiled(above);
            // `build/*`, or a `*` inside, ignores a folder's content and not its name.
            is_output
                && (is_ignored(above, is_dir)
                    || (is_dir && is_ignored(&above.join("\u{1}"), false)))
        })
    }
}
