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

use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags, RenameFlags, XattrFlags};
use rustix::io::Errno;

use super::swap::{Swap, WriteError, staged_name};
use super::{Fingerprint, MAX_EDIT_BYTES};
use crate::fs::{open_exactly, open_regular};

/// The kernel's bound on a list of attribute names, and on one value.
const MAX_XATTR_BYTES: usize = 64 << 10;
const ASK_FOR_ROOM_FROM: usize = 64 << 10;

/// The file that is to be replaced.
pub(super) struct Original {
    pub file: File,
    /// What it held when the new content was worked out, by [`Fingerprint::across_renames`].
    pub content: Fingerprint,
}

/// Writes `bytes` to `path`, provided that it is still as `original`, or still absent. The mode,
/// unless one is given, the group and the extended attributes are kept. Every temporary name starts
/// with `temporary`.
pub(super) fn write(
    path: &Path,
    temporary: &str,
    (bytes, mode): (&[u8], Option<u32>),
    original: Option<&Original>,
) -> Result<(), WriteError> {
    let (dir_path, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
    let dir = &open_or_create_dir(dir_path)?;
    let draft = Draft::write(dir, temporary, bytes, original.map(|original| &original.file), mode)?;
    let Some(&Original { content: old, .. }) = original else {
        return draft.create(name);
    };
    let new = Fingerprint::across_renames(&draft.file)?;
    let staged = &staged_name(temporary, old, new);
    draft.name_as(staged)?;
    Swap { dir, dir_path, name, staged, old, new }.run()
}

pub(super) fn open_or_create_dir(path: &Path) -> io::Result<File> {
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

/// New content on its way to disk. Where the file system allows, it has no name until it is
/// complete, so even a kill leaves nothing.
struct Draft<'a> {
    dir: &'a File,
    file: File,
    temporary: &'a str,
    /// Whether `temporary` names it.
    has_name: bool,
}

impl<'a> Draft<'a> {
    fn write(
        dir: &'a File,
        temporary: &'a str,
        bytes: &[u8],
        original: Option<&File>,
        final_mode: Option<u32>,
    ) -> io::Result<Self> {
        // A private file must not be readable under its temporary name either.
        let mode = Mode::from_raw_mode(if original.is_some() || final_mode.is_some() {
            0o600
        } else {
            0o666
        });
        let open = |name, flags| {
            rustix::fs::openat(dir, name, flags | OFlags::RDWR | OFlags::CLOEXEC, mode)
                .map(File::from)
        };
        let (file, has_name) = match open(".", OFlags::TMPFILE) {
            Err(Errno::OPNOTSUPP) => (open(temporary, OFlags::CREATE | OFlags::EXCL)?, true),
            file => (file?, false),
        };
        let mut draft = Self { dir, file, temporary, has_name };
        if bytes.len() >= ASK_FOR_ROOM_FROM {
            // The broker refuses what would pass a limit. Any other error only says that there is no such call.
            let length = bytes.len() as u64;
            let room = rustix::fs::fallocate(&draft.file, FallocateFlags::empty(), 0, length);
            if let Err(error @ (Errno::NOSPC | Errno::DQUOT)) = room {
                return Err(error.into());
            }
        }
        draft.file.write_all(bytes)?;
        if let Some(original) = original {
            copy_metadata(original, &draft.file)?;
        }
        if let Some(mode) = final_mode {
            rustix::fs::fchmod(&draft.file, Mode::from_raw_mode(mode))?;
        }
        draft.file.sync_all()?;
        Ok(draft)
    }

    fn link_as(&self, name: &str) -> Result<(), Errno> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        rustix::fs::linkat(CWD, own, self.dir, name, AtFlags::SYMLINK_FOLLOW)
    }

    fn name_as(self, name: &str) -> Result<(), Errno> {
        if self.has_name {
            rustix::fs::renameat(self.dir, self.temporary, self.dir, name)
        } else {
            self.link_as(name)
        }
    }

    /// A file that has appeared meanwhile was never read, and must not be lost.
    fn create(mut self, name: &OsStr) -> Result<(), WriteError> {
        let Self { dir, temporary, .. } = self;
        if !self.has_name {
            self.link_as(temporary)?;
            self.has_name = true;
        }
        match rustix::fs::renameat_with(dir, temporary, dir, name, RenameFlags::NOREPLACE) {
            Ok(()) => self.has_name = false,
            // The file system has no such flag. A link never replaces anything either.
            Err(Errno::INVAL) => {
                match rustix::fs::linkat(dir, temporary, dir, name, AtFlags::empty()) {
                    Err(Errno::EXIST) => return Err(WriteError::Modified),
                    Err(_) => rustix::fs::renameat(dir, temporary, dir, name)?,
                    Ok(()) => {}
                }
            }
            Err(Errno::EXIST) => return Err(WriteError::Modified),
            Err(error) => return Err(error.into()),
        }
        drop(self);
        Ok(dir.sync_all()?)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if self.has_name {
            let _ = rustix::fs::unlinkat(self.dir, self.temporary, AtFlags::empty());
        }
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

/// Replaces a text file by what `edit` makes of it, and starts again if another writer comes between.
/// `edit` gets `None` if there is no file. This follows no link, and may block.
pub fn update_text_file(
    path: &Path,
    temporary: &str,
    edit: impl Fn(Option<&str>) -> io::Result<String>,
) -> io::Result<()> {
    /// An attempt is lost only to another writer who succeeds.
    const MAX_ATTEMPTS: usize = 100;
    let attempt = || {
        let (original, text) = match open_regular(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => (None, None),
            file => {
                let file = file?;
                let text = io::read_to_string(io::Read::take(&file, MAX_EDIT_BYTES))?;
                let content = Fingerprint::of_bytes(text.as_bytes());
                (Some(Original { file, content }), Some(text))
            }
        };
        write(path, temporary, (edit(text.as_deref())?.as_bytes(), None), original.as_ref())
    };
    let mut attempts = std::iter::repeat_with(attempt).take(MAX_ATTEMPTS);
    let outcome = attempts.find(|outcome| !matches!(outcome, Err(WriteError::Modified)));
    outcome.unwrap_or(Err(WriteError::Modified)).map_err(io::Error::other)
}
