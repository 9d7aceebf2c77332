//! Opens files in folders that a command can change, without following links.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

/// Refuses symbolic links: the server has resolved them, so one that is met now was swapped in.
pub fn open_exactly(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
}

/// Opens a regular file for reading. A FIFO or a device is refused without being opened, since
/// opening one can block or disturb whoever is at its other end.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let check = |file: File| match file.metadata()? {
        metadata if metadata.is_file() => Ok(file),
        metadata if metadata.is_dir() => {
            Err(io::Error::other("it is a folder; list it with Glob or with ls in Bash"))
        }
        _ => Err(io::Error::other(
            "it is a device, FIFO or socket; use Bash with a timeout for those",
        )),
    };
    check(open_exactly(path, OFlags::PATH)?)?;
    check(open_exactly(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?)
}

/// A larger file counts as unreadable.
pub(crate) const MAX_SMALL_FILE_BYTES: u64 = 4 << 20;

/// A small regular file, at a path that is free of links.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    read_bounded(&open_regular(path)?)
}

pub(crate) fn read_bounded(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_SMALL_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_SMALL_FILE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}
