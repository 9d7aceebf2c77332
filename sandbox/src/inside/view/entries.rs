//! Opens and hides one directory entry, while other processes change the tree. The path may be of any length.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;

use super::mounts::{EMPTY_DIR, EMPTY_FILE};
use super::trees::{attach, open_path, private_clone};
use crate::long_path::{self, open_long_path};

/// Whatever is looked at may be removed or replaced at any moment, and then has its own event.
pub(super) fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)) => Ok(()),
        _ => result,
    }
}

/// For looking only. What not even the keeper may look at belongs to another user, and is passed over
/// as if it were gone. A stand-in that is refused must never be.
pub(super) fn if_permitted<T>(looked: Result<T, impl Into<io::Error>>) -> io::Result<T> {
    looked.map_err(|error| match error.into() {
        error if error.kind() == io::ErrorKind::PermissionDenied => Errno::ENOENT.into(),
        error => error,
    })
}

/// Whether an error is the host's, and would meet the next entry too.
pub(super) fn is_the_hosts(error: &io::Error) -> bool {
    use libc::{EACCES, EMFILE, ENFILE, ENOMEM, ENOSPC, EPERM};
    matches!(error.raw_os_error(), Some(EACCES | EMFILE | ENFILE | ENOMEM | ENOSPC | EPERM))
}

/// Closes an entry as a whole, be it a folder, a file or a link.
pub(super) fn close(path: &Path) -> io::Result<()> {
    let entry = File::from(open_long_path(path)?);
    let empty = if entry.metadata()?.is_dir() { EMPTY_DIR } else { EMPTY_FILE };
    attach(&private_clone(Path::new(empty))?, &entry.into())
}

pub(super) fn is_closed_dir(path: &Path) -> bool {
    let identity = |path: &Path| metadata_of(path).map(|entry| (entry.dev(), entry.ino())).ok();
    identity(path) == identity(Path::new(EMPTY_DIR))
}

/// As `fs::symlink_metadata`.
pub(super) fn metadata_of(path: &Path) -> io::Result<Metadata> {
    File::from(open_long_path(path)?).metadata()
}

/// Runs `work` with a path to `dir` that a system call will take.
pub(super) fn in_dir<T>(dir: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match dir.as_os_str().len() {
        ..=long_path::LONGEST_WHOLE => work(dir),
        length if length <= long_path::LONGEST => {
            rustix::process::fchdir(open_path(dir)?)?;
            let done = work(Path::new("."));
            std::env::set_current_dir("/").and(done)
        }
        _ => Err(Errno::ENAMETOOLONG.into()),
    }
}

pub(super) fn holds_more_than(dir: &Path, most: usize) -> bool {
    let (mut pending, mut count) = (vec![dir.to_owned()], 0);
    while let Some(dir) = pending.pop().filter(|_| count <= most) {
        for entry in in_dir(&dir, |dir| fs::read_dir(dir)).into_iter().flatten().flatten() {
            count += 1;
            let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
            pending.extend(is_dir.then(|| dir.join(entry.file_name())));
        }
    }
    count > most
}
