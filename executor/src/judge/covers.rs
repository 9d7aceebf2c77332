//! Which paths get a mount over them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolcell_policy::{Access, Walls};
use toolcell_sandbox::{Cover, Covers, Look, SYSTEM_DIRS, Spec};

use crate::git::index::Index;
use crate::git::repository::{Repository, work_tree_of};
use crate::view::toolchains::global_git_ignores;

#[derive(Serialize, Deserialize)]
pub(crate) struct CoverRules {
    walls: Walls,
    /// The list of hidden files takes the place of these.
    git_ignores: Vec<u8>,
    /// Without a broker: the guarded paths that exist. What Edit rules deny is then sealed too.
    sealed: Option<Vec<PathBuf>>,
}

impl CoverRules {
    /// `None` if nothing that the cell sees could need a cover.
    pub fn encode(walls: &Walls, spec: &Spec) -> Option<Vec<u8>> {
        let exists = |path: &PathBuf| {
            spec.grant_of(path).is_some_and(|grant| grant.writable) && path.exists()
        };
        let rules = Self {
            walls: walls.clone(),
            git_ignores: global_git_ignores(&spec.files),
            sealed: (!spec.brokers_writes)
                .then(|| walls.guarded_paths().into_iter().filter(exists).collect()),
        };
        let mut roots = spec
            .grants
            .iter()
            .map(|grant| grant.path.as_path())
            .chain(SYSTEM_DIRS.iter().map(Path::new));
        let is_needed = roots.any(|root| {
            rules.may_cover_inside(root)
                || root.ancestors().any(|path| rules.cover_for(path, true).is_some())
        });
        is_needed.then(|| serde_json::to_vec(&rules).unwrap_or_default())
    }

    pub fn decode(bytes: &[u8]) -> Option<Box<dyn Covers>> {
        Some(Box::new(serde_json::from_slice::<Self>(bytes).ok()?))
    }
}

impl Covers for CoverRules {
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

    fn list_start(&self) -> Vec<u8> {
        self.git_ignores.clone()
    }

    fn record_of(&self, path: &Path) -> Option<PathBuf> {
        Repository::index_of(work_tree_of(path)?)
    }

    /// A tracked file looks as git last saw it, so that git has no cause to read it.
    fn recorded_looks(&self, record: &Path, paths: &[&Path]) -> Vec<Option<Look>> {
        let looks = || {
            let root = work_tree_of(paths.first()?)?;
            let names: Vec<&Path> =
                paths.iter().map(|path| path.strip_prefix(root).unwrap_or(path)).collect();
            Some(Index::read(record)?.looks_of(&names))
        };
        looks().unwrap_or_default()
    }

    /// A line of a gitignore file, so that `git add -A` passes over what it could not read.
    fn list_entry(&self, path: &Path) -> Vec<u8> {
        let (start, name) = match work_tree_of(path).and_then(|root| path.strip_prefix(root).ok()) {
            Some(relative) => (&b"/"[..], relative.as_os_str()),
            // For a repository that is yet to be made.
            None => (&b"**/"[..], path.file_name().unwrap_or_default()),
        };
        let escaped = name.as_bytes().iter().flat_map(|&byte| match byte {
            b'\n' | b'\r' => vec![b'?'],
            b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', byte],
            _ => vec![byte],
        });
        start.iter().copied().chain(escaped).chain([b'\n']).collect()
    }
}
