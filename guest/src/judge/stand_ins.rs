//! Chooses the paths that get a stand-in, because a Read rule denies them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use toolcell_policy::{Access, Walls};
use toolcell_sandbox::{Blank, Cover, Covers, Look, SYSTEM_DIRS, Spec};

use crate::git::repository::{git_dir_of, read_index, work_tree_of};

/// Older than any index, since git reads a file that is as new as that.
const TRACKED_STAND_IN_TIME: Duration = Duration::from_secs(1);

/// Tells the sandbox which paths to hide, and which to make read-only.
#[derive(Serialize, Deserialize)]
pub struct StandInRules {
    walls: Walls,
    /// Without a broker: the guarded paths that exist. What Edit rules deny is then sealed too.
    sealed: Option<Vec<PathBuf>>,
    /// A hidden folder whose entries change too often for each to have a stand-in.
    closed: Option<PathBuf>,
}

impl StandInRules {
    /// `None` if nothing that the cell sees could need a stand-in.
    pub fn encode(walls: &Walls, spec: &Spec, closed: Option<PathBuf>) -> Option<Vec<u8>> {
        let exists = |path: &PathBuf| {
            spec.grant_of(path).is_some_and(|grant| grant.writable) && path.exists()
        };
        let rules = Self {
            walls: walls.clone(),
            closed,
            sealed: (!spec.brokers_writes)
                .then(|| walls.guarded_paths().into_iter().filter(exists).collect()),
        };
        let granted = spec.grants.iter().map(|grant| grant.path.as_path());
        let mut roots = granted.chain(SYSTEM_DIRS.iter().map(Path::new));
        let is_needed = roots.any(|root| {
            rules.may_cover_inside(root)
                || root.ancestors().any(|path| rules.cover_for(path, true).is_some())
        });
        is_needed.then(|| serde_json::to_vec(&rules).unwrap_or_default())
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Box<dyn Covers>> {
        Some(Box::new(serde_json::from_slice::<Self>(bytes).ok()?))
    }
}

impl Covers for StandInRules {
    fn cover_for(&self, path: &Path, is_dir: bool) -> Option<Cover> {
        if self.walls.denies_from_here(Access::Read, path, is_dir) {
            return Some(Cover::Hide);
        }
        let is_guarded =
            self.sealed.as_ref()?.iter().any(|sealed| sealed.as_os_str() == path.as_os_str());
        (is_guarded || self.walls.denies_from_here(Access::Write, path, is_dir))
            .then_some(Cover::Seal)
    }

    fn may_cover_inside(&self, dir: &Path) -> bool {
        let seals = |sealed: &Vec<PathBuf>| {
            sealed.iter().any(|path| path.starts_with(dir))
                || self.walls.may_deny_inside(Access::Write, dir)
        };
        self.walls.may_deny_inside(Access::Read, dir) || self.sealed.as_ref().is_some_and(seals)
    }

    fn hides_names_in(&self, dir: &Path) -> bool {
        self.closed.as_deref() == Some(dir)
    }

    fn record_of(&self, path: &Path) -> Option<PathBuf> {
        Some(git_dir_of(work_tree_of(path)?)?.join("index"))
    }

    /// git is told that a tracked file's stand-in is unchanged, and may store its size. That must be the
    /// size of the content that git has, as must the executable bit, or the host's git would see a change.
    fn recorded_looks(&self, record: &Path, paths: &[&Path]) -> Vec<Option<Look>> {
        let mut looks = vec![None; paths.len()];
        let root = paths.first().and_then(|path| work_tree_of(path));
        let Some((root, index)) = root.zip(read_index(record)) else {
            return looks;
        };
        let names = paths.iter().map(|path| path.strip_prefix(root).unwrap_or(path).as_os_str());
        let positions: HashMap<&OsStr, usize> = names.zip(0..).collect();
        index.entries(|name, entry| {
            if let Some(&position) = positions.get(name.as_os_str()) {
                let shown =
                    || paths[position].symlink_metadata().map_or(1, |file| file.len().max(1));
                looks[position] = Some(Look {
                    size: index.size(entry).map_or_else(shown, u64::from),
                    modified: UNIX_EPOCH + TRACKED_STAND_IN_TIME,
                    is_executable: index.is_executable(entry),
                });
            }
        });
        looks
    }

    /// Without a broker, nothing could keep a blank from being committed.
    fn blank_for(&self, path: &Path) -> Option<Blank> {
        super::blank_of(&self.walls, path)
            .filter(|_| self.sealed.is_none() || super::is_masked_outside_git(&self.walls, path))
    }

    fn list_entry(&self, path: &Path) -> Vec<u8> {
        [path.as_os_str().as_bytes(), b"\0"].concat()
    }
}
