//! What a cell's home folder starts with, and what of it lasts: package caches, and perhaps all of it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

use super::trees::{Tree, WRITABLE, attach_all, make_dir, make_file, new_mount, open_path, take};
use crate::error::{During, SetupError, Step};
use crate::spec::{Cache, Home};

/// So many cells of one project keep their caches at a time. Further ones have theirs in memory.
const SLOTS: usize = 16;
const MAX_COPIED_BYTES: u64 = 4 << 20;

/// The keeper's hold on a project's store. It outlives every process that could use the mounts.
#[derive(Default)]
pub(crate) struct Claim {
    _locks: Vec<File>,
    /// No other cell uses this folder, since two overlays must never share an upper layer.
    pub slot: Option<PathBuf>,
}

fn open_or_create(dir: &Path) -> io::Result<File> {
    File::open(dir).or_else(|_| {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        File::open(dir)
    })
}

impl Claim {
    pub fn take(home: &Home) -> Result<Self, SetupError> {
        let Some(store) = &home.store else { return Ok(Self::default()) };
        let claim = || loop {
            let in_use = open_or_create(store)?;
            in_use.lock_shared()?;
            // It may have been cleared while we waited.
            if fs::metadata(store).ok().map(|now| now.ino()) != Some(in_use.metadata()?.ino()) {
                continue;
            }
            for number in (0..SLOTS).filter(|_| home.keeps_caches) {
                let slot = store.join(format!("caches/{number}"));
                let ours = open_or_create(&slot)?;
                if ours.try_lock().is_ok() {
                    return Ok(Self { _locks: vec![in_use, ours], slot: Some(slot) });
                }
            }
            return io::Result::Ok(Self { _locks: vec![in_use], slot: None });
        };
        claim().during(Step::Home, format_args!("use {}", store.display()))
    }
}

/// The kept home folder, if there is one. Call it while the host's files are in sight.
pub(crate) fn kept(home: &Home, path: &Path) -> Result<Option<Tree>, SetupError> {
    let Some(store) = home.store.as_ref().filter(|_| home.is_kept) else { return Ok(None) };
    let dir = store.join("home");
    open_or_create(&dir).during(Step::Home, format_args!("create {}", dir.display()))?;
    Ok(Some(Tree { path: path.into(), ..take(&dir, WRITABLE)? }))
}

/// A cache that is ready to be put in its place, once the host's files are out of sight.
pub(crate) enum Prepared {
    Folder(Tree),
    File { path: PathBuf, hosts: File },
}

impl Prepared {
    pub fn put_in_place(self) -> Result<(), SetupError> {
        match self {
            Self::Folder(tree) => attach_all(vec![tree]),
            Self::File { path, hosts } => copy_if_newer(&hosts, &path)
                .during(Step::Home, format_args!("copy {}", path.display())),
        }
    }
}

fn copy_if_newer(hosts: &File, path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    if let Ok(ours) = path.symlink_metadata() {
        if ours.modified()? > hosts.metadata()?.modified()? {
            return Ok(());
        }
        rustix::fs::unlinkat(make_dir(parent)?, name, AtFlags::empty())?;
    }
    io::copy(&mut hosts.take(MAX_COPIED_BYTES), &mut make_file(path)?).map(drop)
}

/// The caches, with their changes in `slot`, or else in `scratch`, which the cell takes along.
/// A cache is a convenience: one that cannot be made is left empty, with a warning.
pub(crate) fn caches(
    home: &Home,
    slot: Option<&Path>,
    scratch: &Path,
    warnings: &mut Vec<String>,
) -> Vec<Prepared> {
    let mount = |Cache { name, path, host }: &Cache| {
        if let Some(file) = host.as_ref().filter(|host| host.is_file()) {
            let handle = open_path(file).ok()?;
            let hosts = File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()?;
            let is_small = hosts.metadata().ok()?.len() <= MAX_COPIED_BYTES;
            return is_small.then(|| Prepared::File { path: path.clone(), hosts });
        }
        let dir = slot.unwrap_or(scratch).join(name);
        let layered = host.as_ref().and_then(|host| {
            let warn = |error| {
                warnings.push(format!(
                    "the {name} cache starts empty, since {} cannot be overlaid: {error}",
                    host.display()
                ));
            };
            overlay(host, &dir).map_err(warn).ok()
        });
        let own = || {
            let own = slot.map(|_| dir.join("own"))?;
            let mount = || open_or_create(&own).ok().and_then(|_| take(&own, WRITABLE).ok());
            take(&own, WRITABLE).ok().or_else(mount).map(|tree| tree.mount)
        };
        Some(Prepared::Folder(Tree { path: path.clone(), mount: layered.or_else(own)? }))
    };
    home.caches.iter().filter_map(mount).collect()
}

fn overlay(host: &Path, dir: &Path) -> io::Result<OwnedFd> {
    let lower = open_path(host)?;
    let upper = open_or_create(&dir.join("upper"))?;
    let work = open_or_create(&dir.join("work"))?;
    // Without `volatile`, each unmount would sync the host's whole file system. The mark that it leaves
    // warns of a crash, which a cache survives here as well as it would anywhere.
    let _ = fs::remove_dir_all(dir.join("work/work/incompat"));
    // By descriptor, since the options are limited in length and give `:` and `,` a meaning.
    let [lower, upper, work] = [lower.as_raw_fd(), upper.as_raw_fd(), work.as_raw_fd()]
        .map(|fd| format!("/proc/self/fd/{fd}"));
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &upper),
        ("workdir", &work),
        ("userxattr", ""),
        ("volatile", ""),
    ];
    new_mount("overlay", &options, rustix::mount::MountAttrFlags::MOUNT_ATTR_NODEV)
}
