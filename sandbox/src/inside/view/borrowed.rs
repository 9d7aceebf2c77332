//! Lends the host's package caches to a cell that has no mounts, and so no overlay.
//!
//! The cell's cache is a folder of its own, with a link for each entry of the host's. Landlock lets it read
//! what the links lead to. Before a command changes anything there, the broker [takes over](take_over) the link.
//!
//! Commands can change the folder and forge its links, so no path here is followed through a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;

use super::trees::open_path;
use crate::inside::holdings::space_of;

const TO_LIST: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
/// Deeper than any package manager's own folders.
const MAX_DEPTH: usize = 16;

fn open_below(dir: impl AsFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(
        dir,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
    )
}

fn entries_of(dir: impl AsFd) -> impl Iterator<Item = (Box<Path>, FileType)> {
    let entries = Dir::read_from(dir).into_iter().flatten().flatten();
    let named = entries.filter(|entry| !matches!(entry.file_name().to_bytes(), b"." | b".."));
    named.map(|entry| {
        (Path::new(OsStr::from_bytes(entry.file_name().to_bytes())).into(), entry.file_type())
    })
}

/// Links to each entry of the host's folder at `path` that `own` has no name for. Returns how many.
fn link_entries(hosts: &OwnedFd, path: &Path, own: &OwnedFd) -> u64 {
    let link = |(name, kind): &(Box<Path>, FileType)| match kind {
        // It may be relative, and must then lead to the cell's copy of its target.
        FileType::Symlink => rustix::fs::readlinkat(hosts, &**name, Vec::new())
            .and_then(|target| rustix::fs::symlinkat(target, own, &**name)),
        _ => rustix::fs::symlinkat(path.join(name), own, &**name),
    };
    entries_of(hosts).filter(|entry| link(entry).is_ok()).count() as u64
}

/// Brings `own` in line with the folders that the host has changed since that time, in seconds of the epoch.
pub(super) fn catch_up(host: &Path, own: &OwnedFd, since: i64) -> io::Result<()> {
    let here = Path::new(".");
    let (hosts, own) =
        (open_below(open_path(host)?, here, TO_LIST)?, open_below(own, here, TO_LIST)?);
    catch_up_below(&hosts, host, &own, since, MAX_DEPTH);
    Ok(())
}

fn catch_up_below(hosts: &OwnedFd, path: &Path, own: &OwnedFd, since: i64, depth: usize) {
    let has_changed = rustix::fs::fstat(hosts).is_ok_and(|dir| dir.st_ctime >= since);
    let is_gone = |name: &Path| {
        rustix::fs::statat(hosts, name, AtFlags::SYMLINK_NOFOLLOW).err() == Some(Errno::NOENT)
            && rustix::fs::readlinkat(own, name, Vec::new())
                .is_ok_and(|target| target.as_bytes() == path.join(name).as_os_str().as_bytes())
    };
    for (name, kind) in entries_of(own).collect::<Vec<_>>() {
        if kind != FileType::Symlink {
            let open = |dir| open_below(dir, &name, TO_LIST);
            let is_due = depth > 0 && kind != FileType::RegularFile;
            if is_due
                && let Ok((hosts, own)) = open(hosts).and_then(|hosts| Ok((hosts, open(own)?)))
            {
                catch_up_below(&hosts, &path.join(&name), &own, since, depth - 1);
            }
        } else if has_changed && is_gone(&name) {
            let _ = rustix::fs::unlinkat(own, &*name, AtFlags::empty());
        }
    }
    if has_changed {
        link_entries(hosts, path, own);
    }
}

/// Replaces the link `name`, which leads to `target` in the host's `cache`: by a copy of that file, or by a
/// folder of links to that folder's entries. A reader finds either the one or the other. Returns the space taken.
pub(crate) fn take_over(
    dir: BorrowedFd<'_>,
    name: &[u8],
    cache: &Path,
    target: &Path,
) -> io::Result<u64> {
    // From the folder above, since a cache may be one file.
    let above = cache.parent().filter(|_| target.starts_with(cache)).ok_or(Errno::INVAL)?;
    let inside = target.strip_prefix(above).map_err(|_| Errno::INVAL)?;
    if inside.components().any(|part| part == std::path::Component::ParentDir) {
        return Err(Errno::ACCESS.into());
    }
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let hosts = open_below(open_path(above)?, inside, flags)?;
    let stat = rustix::fs::fstat(&hosts)?;
    let mode = Mode::from_raw_mode(stat.st_mode & 0o777);
    let draft = format!(".toolcell-{}-{}", std::process::id(), stat.st_ino);
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => {
            rustix::fs::mkdirat(dir, &draft, Mode::RWXU)?;
            let own = open_below(dir, draft.as_ref(), TO_LIST)?;
            rustix::fs::fchmod(&own, mode | Mode::RWXU)?;
            let links = link_entries(&hosts, target, &own);
            rustix::fs::renameat_with(dir, &draft, dir, name, RenameFlags::EXCHANGE)?;
            rustix::fs::unlinkat(dir, &draft, AtFlags::empty())?;
            Ok(space_of(&stat) + links * crate::inside::disk::ENTRY_BYTES as u64)
        }
        FileType::RegularFile => {
            let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut copy =
                File::from(rustix::fs::openat(dir, &draft, new, Mode::RUSR | Mode::WUSR)?);
            let mut hosts = File::from(hosts);
            let mut fill = || {
                let bytes = io::copy(&mut hosts, &mut copy)?;
                copy.set_modified(hosts.metadata()?.modified()?)?;
                rustix::fs::fchmod(&copy, mode)?;
                rustix::fs::renameat(dir, &draft, dir, name)?;
                Ok(bytes)
            };
            fill().inspect_err(|_: &io::Error| {
                let _ = rustix::fs::unlinkat(dir, &draft, AtFlags::empty());
            })
        }
        _ => Err(Errno::ACCESS.into()),
    }
}
