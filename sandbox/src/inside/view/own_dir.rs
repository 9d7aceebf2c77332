//! The private folders of a cell that has no mounts. They lie in one folder of the host.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::borrowed;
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
        let cache_dirs = place_caches(&spec.home_contents.caches, cache_slot);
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

/// Returns the folders that lie in the store. A cache is a convenience, so one that cannot be made stays empty.
fn place_caches(caches: &[Cache], slot: Option<&Path>) -> Vec<PathBuf> {
    let mut placed: Vec<(&Path, PathBuf)> = Vec::new();
    for Cache { name, path, host } in caches {
        // One entry of a cache that is shown in parts.
        if let Some(link) =
            placed.iter().find_map(|(outer, dir)| Some(dir.join(path.strip_prefix(outer).ok()?)))
        {
            let _ = host.as_ref().map(|host| make_link(&link, host));
            continue;
        }
        let lasting = slot.map(|slot| slot.join(name));
        let dir = lasting.as_ref().map_or_else(|| path.clone(), |it| it.join("own"));
        if slot.is_none()
            && host.is_none()
            && !caches.iter().any(|it| it.path.parent() == Some(path))
        {
            continue;
        }
        let Ok(own) = make_dir(&dir) else { continue };
        if slot.is_some() && make_link(path, &dir).is_err() {
            continue;
        }
        if let Some(host) = host {
            // Its time says when the links were last brought up to date.
            let mark = lasting.map(|it| it.join("linked"));
            let since =
                mark.as_ref().and_then(|mark| mark.metadata().ok()).map_or(0, |it| it.mtime());
            let started = SystemTime::now() - Duration::from_secs(1);
            if let (Ok(()), Some(mark)) = (borrowed::catch_up(host, &own, since), mark) {
                let _ = File::create(mark).and_then(|mark| mark.set_modified(started));
            }
        }
        placed.push((path, dir));
    }
    placed.into_iter().map(|(_, dir)| dir).filter(|_| slot.is_some()).collect()
}
