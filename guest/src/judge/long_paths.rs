//! `stat`, `readdir` and `read` for the judge, on paths of any length. A guard must not end at `PATH_MAX`.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use toolcell_sandbox::{Kind, open_long_path};

use crate::fs::read_bounded;

pub(super) fn kind_of(kind: std::fs::FileType) -> Kind {
    match (kind.is_dir(), kind.is_symlink()) {
        (true, _) => Kind::Dir,
        (_, true) => Kind::Link,
        _ => Kind::File,
    }
}

/// Runs `work` with a short path to a file or folder, which is no link.
pub(super) fn with_short_path<T>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let handle = File::from(open_long_path(path)?);
    if handle.metadata()?.is_symlink() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    work(format!("/proc/self/fd/{}", handle.as_raw_fd()).as_ref())
}

/// As `fs::symlink_metadata`.
pub(super) fn metadata(path: &Path) -> io::Result<Metadata> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::InvalidFilename => {
            File::from(open_long_path(path)?).metadata()
        }
        metadata => metadata,
    }
}

/// Only what is known to be missing does not exist.
pub(super) fn exists(path: &Path) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    !metadata(path).is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}

pub(super) fn entries(dir: &Path) -> io::Result<Vec<(PathBuf, Kind)>> {
    with_short_path(dir, |short| {
        let described = |entry: std::fs::DirEntry| {
            Ok((dir.join(entry.file_name()), kind_of(entry.file_type()?)))
        };
        short.read_dir()?.map(|entry| described(entry?)).collect()
    })
}

/// It never waits, not even for the lease that the broker itself holds on a file with a staged write.
pub(super) fn open(path: &Path) -> io::Result<File> {
    with_short_path(path, |short| {
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(short)
    })
}

/// A missing file is empty. Anything but a small regular file is an error.
pub(super) fn content(path: &Path) -> io::Result<Vec<u8>> {
    match metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Ok(file) if file.is_file() => read_bounded(&open(path)?),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
