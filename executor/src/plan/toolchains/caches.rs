//! Chooses the package caches of a cell, and what of the host's each starts with.

use std::cmp::Reverse;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolcell_policy::Access;
use toolcell_sandbox::Cache;

use super::table::{CACHES, PNPM_STORE, POETRY_CACHE, PackageCache};
use super::{Finder, join, path_in};
use crate::plan::Environment;
use crate::plan::layout::Layout;

/// Each entry of a cache that is shown in parts costs a mount.
const MAX_PARTS: usize = 128;

impl Finder<'_> {
    /// Returns the variables that they need.
    pub fn add_caches(&mut self) -> Environment {
        let (mut env, mut pnpm_store) =
            (Environment::new(), self.layout.spec.home.join(PNPM_STORE));
        for cache in CACHES {
            let path = self.layout.spec.home.join(cache.path);
            // The user has granted the host's own.
            if self.layout.spec.grant_of(&path).is_some() {
                continue;
            }
            let host = self.hosts_cache(cache, &path);
            if let Some(dir) = self.lasting_folder_without_mounts(cache) {
                match cache.path {
                    PNPM_STORE => pnpm_store = dir.join("own"),
                    POETRY_CACHE => {
                        env.extend([("POETRY_CACHE_DIR".into(), dir.join("own").into())]);
                    }
                    _ => {}
                }
                let name = dir.to_string_lossy().into();
                self.layout.spec.home_contents.caches.push(Cache { name, path, host });
                continue;
            }
            let mut name = cache.name.to_owned();
            // What was recorded beside the host's entries, or at another path, would lead nowhere.
            if cache.records_its_path && host.is_none() {
                name += if !self.layout.spec.has_namespaces() { "-linked" } else { "-alone" };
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
        self.point_pnpm_at(&pnpm_store);
        env
    }

    /// Without mounts, each cell's home has another path. A cache whose path is remembered gets a
    /// folder in the store instead, which all cells of the project share.
    fn lasting_folder_without_mounts(&mut self, cache: &PackageCache) -> Option<PathBuf> {
        let Layout { spec, workdir, warnings, .. } = &mut *self.layout;
        let lock_file = cache.remembered_beside.filter(|_| !spec.has_namespaces())?;
        if workdir.join(lock_file).exists() {
            warnings.push(format!(
                "without namespaces the {0} cache is not at the host's path, so what {0} installs on the host must be removed and installed again in a cell, and the other way round",
                cache.name
            ));
        }
        let store =
            spec.home_contents.store.as_ref().filter(|_| spec.home_contents.keeps_caches)?;
        Some(store.join("caches/common").join(cache.name)).filter(|dir| dir.to_str().is_some())
    }

    fn hosts_cache(&mut self, cache: &PackageCache, in_cell: &Path) -> Option<PathBuf> {
        let moved =
            cache.moved_by.iter().find_map(|(name, rest)| Some(join(&path_in(name)?, rest)));
        let on_host = moved.or_else(|| Some(self.home.as_ref()?.join(cache.path)));
        let host = self.resolve(&on_host?)?;
        let may_hold_denied = |dir: &Path| self.walls.may_deny_inside(Access::Read, dir);
        let is_usable = !self.is_too_broad(&host)
            && host.is_dir()
            && (!cache.records_its_path || host == in_cell)
            && !may_hold_denied(&host)
            && !may_hold_denied(in_cell);
        // Without mounts it is only read, whoever owns it.
        let is_overlaid = self.layout.spec.has_namespaces();
        (is_usable && (!is_overlaid || self.is_our_own(cache.name, &host))).then_some(host)
    }

    /// Unless told, pnpm takes a store that it cannot link from for one on another disk, and makes
    /// a new one in the project. The host's pnpm would then refuse `node_modules`.
    fn point_pnpm_at(&mut self, store: &Path) {
        let spec = &mut self.layout.spec;
        let store = serde_json::json!(store.to_string_lossy());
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
