//! Where each project's caches and kept home last on the host.

mod cap;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use sha2::{Digest, Sha256};
use toolcell_guest::random_id;
use toolcell_sandbox::remove_tree;

use self::cap::Usage;
use super::environment::path_in;
use super::layout::host_home;

/// The file in a project's folder that names its working directory. Its time is that of the last use.
const WORKDIR_FILE: &str = "workdir";
const TRASH_PREFIX: &str = ".trash-";
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

/// The folder that holds what lasts of all projects.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

/// What is stored for one working directory.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StoredProject {
    /// The working directory.
    pub workdir: PathBuf,
    /// Its folder in the store.
    pub path: PathBuf,
    /// The disk space of its caches.
    pub cache_bytes: u64,
    /// The disk space of its kept home, if it has one.
    pub home_bytes: Option<u64>,
}

impl Store {
    /// `TOOLCELL_CACHE_DIR`, or `toolcell` in the user's cache folder. `None` for a user without a home.
    pub fn locate() -> Option<Self> {
        let cache = || path_in("XDG_CACHE_HOME").or_else(|| Some(host_home()?.join(".cache")));
        let usual = || Some(cache()?.join("toolcell"));
        Some(Self { root: path_in("TOOLCELL_CACHE_DIR").or_else(usual)? })
    }

    /// Where it is.
    pub fn root(&self) -> &Path {
        &self.root
    }

    fn folder_of(&self, workdir: &Path) -> PathBuf {
        self.root.join(folder_name_of(workdir))
    }

    /// The project's folder, free of links. It is created if need be.
    pub(crate) fn prepare(&self, workdir: &Path) -> io::Result<PathBuf> {
        let folder = self.folder_of(workdir);
        if !folder.join(WORKDIR_FILE).exists() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            fs::write(folder.join(WORKDIR_FILE), workdir.as_os_str().as_encoded_bytes())?;
            self.sweep_now_and_then();
        }
        if folder.metadata()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        // A store that cannot be written fails later, with the path that matters.
        let _ =
            File::open(folder.join(WORKDIR_FILE)).and_then(|it| it.set_modified(SystemTime::now()));
        folder.canonicalize()
    }

    /// Drops the caches of working directories that are gone, or throwaway checkouts would fill the disk.
    fn sweep_now_and_then(&self) {
        let mark = self.root.join(".swept");
        let age =
            mark.metadata().and_then(|mark| mark.modified()).ok().and_then(|at| at.elapsed().ok());
        if age.is_some_and(|age| age < SWEEP_INTERVAL) || fs::write(mark, "").is_err() {
            return;
        }
        let store = self.clone();
        // What an exit cuts short is left as trash for the next sweep.
        let _ = std::thread::Builder::new().spawn(move || {
            for (workdir, folder) in store.folders() {
                if workdir.try_exists().is_ok_and(|exists| !exists) && !folder.join("home").exists()
                {
                    let _ = store.clear(&workdir, false);
                }
            }
            store.empty_trash()
        });
    }

    fn entries(&self) -> impl Iterator<Item = fs::DirEntry> {
        self.root.read_dir().into_iter().flatten().flatten()
    }

    fn folders(&self) -> Vec<(PathBuf, PathBuf)> {
        let described = |entry: fs::DirEntry| {
            let workdir = PathBuf::from(fs::read_to_string(entry.path().join(WORKDIR_FILE)).ok()?);
            (self.folder_of(&workdir) == entry.path()).then(|| (workdir, entry.path()))
        };
        let mut folders: Vec<_> = self.entries().filter_map(described).collect();
        folders.sort();
        folders
    }

    /// The working directories that have something stored.
    pub fn workdirs(&self) -> Vec<PathBuf> {
        self.folders().into_iter().map(|(workdir, _)| workdir).collect()
    }

    /// Every project that has something stored.
    pub fn projects(&self) -> Vec<StoredProject> {
        let measured = |(workdir, path): (PathBuf, PathBuf)| StoredProject {
            workdir,
            cache_bytes: Usage::of(&path.join("caches")).bytes,
            home_bytes: Some(path.join("home"))
                .filter(|home| home.exists())
                .map(|home| Usage::of(&home).bytes),
            path,
        };
        self.folders().into_iter().map(measured).collect()
    }

    /// Removes a project's caches, and its kept home too if `with_home`. It fails while a cell uses them.
    /// Returns whether there was anything.
    pub fn clear(&self, workdir: &Path, with_home: bool) -> io::Result<bool> {
        let folder = self.folder_of(workdir);
        let in_use = match File::open(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            in_use => in_use?,
        };
        in_use
            .try_lock()
            .map_err(|_| io::Error::new(io::ErrorKind::ResourceBusy, "a cell is using them"))?;
        Self::forget_size(&folder);
        let doomed =
            if with_home || !folder.join("home").exists() { folder } else { folder.join("caches") };
        if !doomed.exists() {
            return Ok(false);
        }
        let trash = self.root.join(format!("{TRASH_PREFIX}{}", random_id()));
        fs::rename(doomed, &trash)?;
        drop(in_use);
        remove_tree(&trash).map(|()| true)
    }

    fn empty_trash(&self) -> io::Result<()> {
        let mut trash = self
            .entries()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(TRASH_PREFIX));
        trash.try_for_each(|entry| remove_tree(&entry.path()))
    }
}

/// What a store calls a working directory's folder.
pub(super) fn folder_name_of(workdir: &Path) -> String {
    hex::encode(&Sha256::digest(workdir.as_os_str().as_encoded_bytes())[..12])
}
