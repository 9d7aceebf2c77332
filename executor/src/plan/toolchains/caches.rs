//! Chooses the package caches of a cell, and what of the host's each starts with.

use std::cmp::Reverse;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolcell_policy::Access;
use toolcell_sandbox::Cache;

use super::table::{CACHES, PNPM_STORE, PackageCache};
use super::{Finder, join, path_in};

/// Each entry of a cache that is shown in parts costs a mount.
const MAX_PARTS: usize = 128;

impl Finder<'_> {
    pub fn add_caches(&mut self) {
        for cache in CACHES {
            let path = self.layout.spec.home.join(cache.path);
            // The user has granted the host's own.
            if self.layout.spec.grant_of(&path).is_some() {
                continue;
            }
            let host = self.hosts_cache(cache, &path);
            let mut name = cache.name.to_owned();
            // What was recorded beside the host's entries, or at another path, would lead nowhere.
            if cache.records_its_path && host.is_none() {
                name += if self.layout.spec.shared.is_some() { "-linked" } else { "-alone" };
            }
            let caches = &mut self.layout.spec.home_contents.caches;
            match host {
                Some(host) if !cache.private.is_empty() => {
                    let parts = public_entries(&host, cache.private).map(|entry| Cache {
                        name: format!("{name}/parts/{entry}"),
                        path: path.join(&entry),
                        host: Some(host.join(entry)),
                    });
                    caches.push(Cache { name: name.clone(), path: path.clone(), host: None });
                    caches.extend(parts);
                }
                host => caches.push(Cache { name, path, host }),
            }
        }
        self.point_pnpm_at_its_store();
    }

    fn hosts_cache(&mut self, cache: &PackageCache, in_cell: &Path) -> Option<PathBuf> {
        let moved =
            cache.moved_by.iter().find_map(|(name, rest)| Some(join(&path_in(name)?, rest)));
        let on_host = moved.or_else(|| Some(self.home.as_ref()?.join(cache.path)));
        let host = self.resolve(&on_host.filter(|_| self.layout.spec.shared.is_none())?)?;
        let may_hold_denied = |dir: &Path| self.walls.may_deny_inside(Access::Read, dir);
        let is_usable = !self.is_too_broad(&host)
            && host.is_dir()
            && (!cache.records_its_path || host == in_cell)
            && !may_hold_denied(&host)
            && !may_hold_denied(in_cell);
        (is_usable && self.is_our_own(cache.name, &host)).then_some(host)
    }

    /// Unless told, pnpm takes a store that it cannot link from for one on another disk, and makes
    /// a new one in the project. The host's pnpm would then refuse `node_modules`.
    fn point_pnpm_at_its_store(&mut self) {
        let spec = &mut self.layout.spec;
        let store = serde_json::json!(spec.home.join(PNPM_STORE).to_string_lossy());
        // The second is for pnpm 11 and later.
        for (file, key) in [("rc", "store-dir="), ("config.yaml", "storeDir: ")] {
            let path = spec.home.join(".config/pnpm").join(file);
            spec.files.push((path, format!("{key}{store}\n").into()));
        }
    }

    /// An overlay cannot change what belongs to a user or group that the cell does not have.
    fn is_our_own(&mut self, name: &str, cache: &Path) -> bool {
        let ours = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let top =
            cache.read_dir().into_iter().flatten().flatten().take(8).map(|entry| entry.path());
        let is_foreign = |path: &PathBuf| {
            path.symlink_metadata().is_ok_and(|file| (file.uid(), file.gid()) != ours)
        };
        let foreign = top.chain([cache.into()]).find(is_foreign);
        self.layout.warnings.extend(foreign.iter().map(|path| {
            format!(
                "the {name} cache starts empty, since {} belongs to another user or group",
                path.display()
            )
        }));
        foreign.is_none()
    }
}

/// The newest files and folders in `cache` whose names start with none of `private`. They are shown
/// one by one, since an overlay of the whole would also show what the host adds later.
fn public_entries(cache: &Path, private: &[&str]) -> impl Iterator<Item = String> + use<> {
    let public = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let is_public = !private.iter().any(|start| name.starts_with(start));
        let file = is_public.then(|| entry.metadata().ok())??;
        (file.is_dir() || file.is_file()).then(|| (file.is_dir(), Reverse(file.mtime()), name))
    };
    let mut entries: Vec<_> =
        cache.read_dir().into_iter().flatten().flatten().filter_map(public).collect();
    entries.sort();
    entries.into_iter().take(MAX_PARTS).map(|(.., name)| name)
}
