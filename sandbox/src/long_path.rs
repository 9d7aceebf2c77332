//! Paths beyond `PATH_MAX`. A program can nest folders that deep, one step at a time, and GNU
//! `configure` does; but no system call takes or gives such a path whole.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

/// The longest path that a system call takes.
pub(crate) const LONGEST_WHOLE: usize = libc::PATH_MAX as usize - 1;
/// The longest that is followed at all, which bounds the memory and time that deep nesting costs.
pub(crate) const LONGEST: usize = 64 << 10;

/// An `O_PATH` handle on a path of any length. A symbolic link is refused, except as the last name,
/// where the handle is on the link itself.
pub fn open_long_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(open(path, OFlags::NOFOLLOW)?)
}

/// An `O_PATH` handle on the folder at a relative path of any length. Every symbolic link is refused.
pub fn open_long_path_at(start: BorrowedFd<'_>, dir: &Path) -> io::Result<OwnedFd> {
    Ok(open_at(start, dir, OFlags::DIRECTORY)?)
}

/// An `O_PATH` handle. No link is followed.
pub(crate) fn open(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    open_at(CWD, path, flags)
}

pub(crate) fn open_at(start: BorrowedFd<'_>, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let (mut rest, mut dir) = (path.as_os_str().as_bytes(), None::<OwnedFd>);
    loop {
        let cut = match rest.get(..=LONGEST_WHOLE) {
            Some(start) => {
                start.iter().rposition(|&byte| byte == b'/').ok_or(Errno::NAMETOOLONG)?
            }
            None => rest.len(),
        };
        let flags = if cut == rest.len() { flags } else { OFlags::DIRECTORY };
        let next = rustix::fs::openat2(
            dir.as_ref().map_or(start, AsFd::as_fd),
            &rest[..cut],
            flags | OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        )?;
        match rest.get(cut + 1..) {
            Some(further) => (rest, dir) = (further, Some(next)),
            None => return Ok(next),
        }
    }
}

/// The path of a folder, found as `getcwd` finds a long one: by climbing until `short_path` can tell.
pub(crate) fn path_of_dir(
    dir: &OwnedFd,
    short_path: impl Fn(&OwnedFd) -> Result<PathBuf>,
) -> Result<PathBuf> {
    let (mut names, mut length) = (Vec::new(), LONGEST_WHOLE);
    let mut dir = rustix::io::fcntl_dupfd_cloexec(dir, 0)?;
    while length <= LONGEST {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let parent = rustix::fs::openat(&dir, "..", flags, Mode::empty())?;
        let name = name_in(&parent, &dir)?;
        length += name.len() + 1;
        names.push(name);
        match short_path(&parent) {
            Err(Errno::NAMETOOLONG) => dir = parent,
            start => {
                let mut path = start?;
                path.extend(names.iter().rev().map(|name| OsStr::from_bytes(name)));
                return Ok(path);
            }
        }
    }
    Err(Errno::NAMETOOLONG)
}

fn name_in(parent: &OwnedFd, child: &OwnedFd) -> Result<Vec<u8>> {
    let wanted = rustix::fs::fstat(child)?;
    for entry in Dir::read_from(parent)? {
        let entry = entry?;
        // The inode that a listing gives is not the real one at a mount point, or in an overlay.
        let is_it = matches!(entry.file_type(), FileType::Directory | FileType::Unknown)
            && rustix::fs::statat(parent, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|seen| (seen.st_dev, seen.st_ino) == (wanted.st_dev, wanted.st_ino));
        if is_it {
            return Ok(entry.file_name().to_bytes().into());
        }
    }
    Err(Errno::NOENT)
}
