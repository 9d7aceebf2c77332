//! The private folders of a cell that has no mounts. They lie in one folder of the host.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::mounts::Views;
use super::trees::{make_dir, make_file, make_link, make_own_file, open_path};
use crate::error::{During, SetupError, Step};
use crate::spec::{Cache, HIDDEN_LIST, OUTPUT_DIR, REPORT_DIR, Spec};

/// The keeper's hold on the folder, which is removed when this is dropped.
pub(crate) struct OwnDir {
    path: PathBuf,
    _lock: File,
}

impl OwnDir {
    pub fn create(path: &Path) -> Result<Self, SetupError> {
        let create = || {
            let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
            fs::DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
            let no_sweep = lockable(parent)?;
            no_sweep.lock_shared()?;
            // The cell that had this folder before may have been killed.
            remove_if_abandoned(path);
            fs::DirBuilder::new().mode(0o700).create(path)?;
            let lock = File::open(path)?;
            lock.lock()?;
            io::Result::Ok(Self { path: path.into(), _lock: lock })
        };
        create().during(Step::PrivateFolders, format_args!("create {}", path.display()))
    }
}

impl Drop for OwnDir {
    fn drop(&mut self) {
        // What stays is removed by the next sweep.
        let _ = remove_tree(&self.path);
    }
}

/// Fails unless `dir` is a folder of this user's alone. It may lie where anyone could have made it first.
pub fn check_private(dir: &Path) -> io::Result<()> {
    let metadata = File::from(open_path(dir)?).metadata()?;
    let is_ours = metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw();
    if !is_ours || metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is not private to this user", dir.display())));
    }
    Ok(())
}

fn lockable(dir: &Path) -> io::Result<File> {
    check_private(dir)?;
    File::open(dir)
}

fn remove_if_abandoned(dir: &Path) {
    if let Some(_lock) = File::open(dir).ok().filter(|dir| dir.try_lock().is_ok()) {
        let _ = remove_tree(dir);
    }
}

/// Removes the folders that killed cells have left in `parent`; see [`crate::Shared::dir`].
pub fn sweep_abandoned(parent: &Path) {
    if let Some(_lock) = lockable(parent).ok().filter(|parent| parent.lock().is_ok()) {
        for entry in parent.read_dir().into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                remove_if_abandoned(&entry.path());
            }
        }
    }
}

/// As `fs::remove_dir_all`, even with folders that their owner may not write, as overlays and Go leave them.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    fs::remove_dir_all(top).or_else(|_| {
        let mut pending = vec![top.to_owned()];
        while let Some(dir) = pending.pop() {
            let _ = fs::set_permissions(&dir, fs::Permissions::from_mode(0o700));
            let entries = dir.read_dir().into_iter().flatten().flatten();
            pending.extend(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
        }
        fs::remove_dir_all(top)
    })
}

/// Fills the folder. Both views are the host's own file tree, which Landlock narrows.
pub(crate) fn fill(spec: &Spec, cache_slot: Option<&Path>) -> Result<Views, SetupError> {
    let fill = || {
        let output_dir = make_dir(&spec.place(OUTPUT_DIR))?;
        make_dir(&spec.place(REPORT_DIR))?;
        make_dir(&spec.home)?;
        if let Some(own) = &spec.shared {
            make_dir(&own.tmp)?;
        }
        if spec.covers.is_some() {
            make_file(&spec.place(HIDDEN_LIST))?;
        }
        for (path, content) in &spec.files {
            // A kept home has its own by now.
            let _ = make_own_file(path, content);
        }
        // Conveniences, like all that follows.
        for (link, target) in spec.links.iter().filter(|(link, _)| link.starts_with(&spec.home)) {
            let _ = make_link(link, target);
        }
        let link_cache = |cache: &Cache| {
            let dir = cache_slot?.join(&cache.name).join("own");
            make_dir(&dir).and_then(|_| make_link(&cache.path, &dir)).ok().map(|()| dir)
        };
        let cache_dirs = spec.home_contents.caches.iter().filter_map(link_cache).collect();
        io::Result::Ok(Views {
            namespaces: None,
            output_dir,
            root: open_path(Path::new("/"))?,
            read_only_root: open_path(Path::new("/"))?,
            hides_private_files: !rustix::process::geteuid().is_root(),
            warnings: Vec::new(),
            cache_dirs,
        })
    };
    fill().during(Step::PrivateFolders, "fill the cell's own folder")
}
