//! Replaces a file in one step, durably. If anything fails, the old file is whole and no other is left.
//!
//! The new content gets a new inode, so another hard link to the old one, such as a package
//! store's, is never changed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, XattrFlags};
use rustix::io::Errno;

use super::open_exactly;

/// The kernel's bound on a list of attribute names, and on one value.
const MAX_XATTR_BYTES: usize = 64 << 10;

/// Writes `bytes` to `path`, keeping the mode, group and extended attributes of `original`.
pub(super) fn write(
    path: &Path,
    temporary: &str,
    bytes: &[u8],
    original: Option<&File>,
) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let dir = open_or_create_dir(parent)?;
    let written = stage(&dir, temporary, bytes, original)
        .and_then(|()| install(&dir, temporary, name, original.is_some()));
    if written.is_err() {
        let _ = rustix::fs::unlinkat(&dir, temporary, AtFlags::empty());
    }
    written?;
    dir.sync_all()
}

fn open_or_create_dir(path: &Path) -> io::Result<File> {
    let open = || open_exactly(path, OFlags::RDONLY | OFlags::DIRECTORY);
    match (open(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            let parent = open_or_create_dir(parent)?;
            match rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => parent.sync_all().and_then(|()| open()),
                Err(error) => Err(error.into()),
            }
        }
        (dir, _) => dir,
    }
}

/// Leaves the complete content on disk under the name `temporary`.
fn stage(dir: &File, temporary: &str, bytes: &[u8], original: Option<&File>) -> io::Result<()> {
    // A private file must not be readable under its temporary name either.
    let mode = Mode::from_raw_mode(if original.is_some() { 0o600 } else { 0o666 });
    let open = |name, flags| {
        rustix::fs::openat(dir, name, flags | OFlags::WRONLY | OFlags::CLOEXEC, mode)
            .map(File::from)
    };
    // Where it can, the file has no name until it is complete, so even a kill leaves nothing.
    let (mut file, is_nameless) = match open(".", OFlags::TMPFILE) {
        Err(Errno::OPNOTSUPP) => (open(temporary, OFlags::CREATE | OFlags::EXCL)?, false),
        file => (file?, true),
    };
    file.write_all(bytes)?;
    if let Some(original) = original {
        copy_metadata(original, &file)?;
    }
    file.sync_all()?;
    if is_nameless {
        rustix::fs::linkat(
            CWD,
            format!("/proc/self/fd/{}", file.as_raw_fd()),
            dir,
            temporary,
            AtFlags::SYMLINK_FOLLOW,
        )?;
    }
    Ok(())
}

fn install(dir: &File, temporary: &str, name: &OsStr, replace: bool) -> io::Result<()> {
    // A file that has appeared meanwhile was never read, and must not be lost.
    let flags = if replace { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    match rustix::fs::renameat_with(dir, temporary, dir, name, flags) {
        Err(Errno::INVAL) => Ok(rustix::fs::renameat(dir, temporary, dir, name)?),
        result => Ok(result?),
    }
}

fn copy_metadata(from: &File, to: &File) -> io::Result<()> {
    let metadata = from.metadata()?;
    // A cell can give a file only to its own group; any other is beyond its rights.
    let _ = std::os::unix::fs::fchown(to, None, Some(metadata.gid()));

    let mut names = vec![0; MAX_XATTR_BYTES];
    let mut value = vec![0; MAX_XATTR_BYTES];
    let length = rustix::fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let copied = rustix::fs::fgetxattr(from, name, &mut value[..]).and_then(|length| {
            rustix::fs::fsetxattr(to, name, &value[..length], XattrFlags::empty())
        });
        // Labels and file capabilities are the system's to set.
        if !name.starts_with(b"security.") {
            copied?;
        }
    }
    to.set_permissions(metadata.permissions())
}
