//! The working directory, by handles. An agent has shaped it, so nothing here follows a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;
use toolcell_sandbox::open_long_path_at;

use super::format::{MILLISECOND, Meta, Time};

/// Paths are relative to it, and hold nothing but names.
pub struct Tree(OwnedFd);

/// A name in a folder that exists.
pub struct Entry {
    /// The folder.
    pub dir: OwnedFd,
    /// From the top of the tree. It is empty for the top, which is then `dir` itself.
    pub path: PathBuf,
    /// `None` if there is nothing.
    pub meta: Option<Meta>,
}

fn own_link(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

impl Tree {
    /// `top` is a handle on the working directory.
    pub fn new(top: OwnedFd) -> Self {
        Self(top)
    }

    /// A handle on the folder at `path`, or `None` if that or anything above it is no folder.
    pub fn folder(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        if path.as_os_str().is_empty() {
            return self.0.try_clone().map(Some);
        }
        match open_long_path_at(self.0.as_fd(), path) {
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
                _ => Err(error),
            },
            dir => dir.map(Some),
        }
    }

    /// `None` if there is no folder for it to be in.
    pub fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        let dir = self.folder(path.parent().unwrap_or(path))?;
        dir.map(|dir| Entry::in_folder(dir, path)).transpose()
    }

    /// `None` if there is nothing.
    pub fn meta(&self, path: &Path) -> io::Result<Option<Meta>> {
        Ok(self.entry(path)?.and_then(|entry| entry.meta))
    }

    /// The names in the folder at `path`. Anything else has none.
    pub fn names_in(
        &self,
        path: &Path,
    ) -> io::Result<impl Iterator<Item = io::Result<OsString>> + use<>> {
        let open =
            |dir| Dir::new(open_despite_mode(&dir, OFlags::RDONLY)?).map_err(io::Error::from);
        let entries = self.folder(path)?.map(open).transpose()?.into_iter().flatten();
        let names =
            entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).into()));
        Ok(names
            .filter(|name| !name.as_ref().is_ok_and(|name: &OsString| name == "." || name == "..")))
    }
}

impl Entry {
    pub(super) fn in_folder(dir: OwnedFd, path: &Path) -> io::Result<Self> {
        let mut entry = Self { dir, path: path.into(), meta: None };
        entry.look_again().map(|()| entry)
    }

    /// Its last name.
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// Brings `meta` up to date.
    pub fn look_again(&mut self) -> io::Result<()> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        self.meta = match rustix::fs::statat(&self.dir, self.name(), flags) {
            Err(Errno::NOENT | Errno::NAMETOOLONG) => None,
            stat => Some(stat?.into()),
        };
        Ok(())
    }

    fn handle(&self) -> io::Result<OwnedFd> {
        if self.name().is_empty() {
            return self.dir.try_clone();
        }
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.dir, self.name(), flags, Mode::empty())?)
    }

    /// Opens the regular file that was looked at, and fails if another entry has taken its name.
    pub fn open(&self, access: OFlags) -> io::Result<File> {
        let handle = self.handle()?;
        let found = Meta::from(rustix::fs::fstat(&handle)?);
        if !found.kind().is_file() || self.meta.is_none_or(|meta| meta.inode != found.inode) {
            return Err(io::Error::other("another program is changing it"));
        }
        open_despite_mode(&handle, access).map(File::from)
    }

    /// A link's target.
    pub fn target(&self) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(&self.dir, self.name(), Vec::new())?.into_bytes())
    }

    /// Gives it the mode and the times of `wanted`, if it is of that type.
    pub fn set_attributes(&self, wanted: &Meta) -> io::Result<()> {
        let handle = self.handle()?;
        let found = Meta::from(rustix::fs::fstat(&handle)?);
        if found.kind() != wanted.kind() {
            return Ok(());
        }
        // Through this link the kernel lands on the entry itself, even if that is a symbolic link.
        let link = own_link(&handle);
        if found.mode != wanted.mode && found.kind() != FileType::Symlink {
            rustix::fs::chmod(&link, Mode::from_raw_mode(wanted.mode))?;
        }
        let time = |time: Time| Timespec {
            tv_sec: time.div_euclid(1000 * MILLISECOND) as _,
            tv_nsec: time.rem_euclid(1000 * MILLISECOND) as _,
        };
        let times = Timestamps {
            last_access: time(wanted.accessed),
            last_modification: time(wanted.modified),
        };
        match rustix::fs::utimensat(CWD, &link, &times, AtFlags::empty()) {
            // Only its owner may choose a file's times, although others may write it.
            Err(Errno::PERM) => Ok(()),
            set => Ok(set?),
        }
    }
}

/// An owner whom the mode shuts out is let in for a moment.
fn open_despite_mode(handle: &OwnedFd, access: OFlags) -> io::Result<OwnedFd> {
    let link = own_link(handle);
    let open =
        || rustix::fs::open(&link, access | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let opened = open();
    let Err(Errno::ACCESS) = opened else { return Ok(opened?) };
    let mode = Mode::from_raw_mode(rustix::fs::fstat(handle)?.st_mode);
    rustix::fs::chmod(&link, mode | Mode::RUSR | Mode::WUSR).map_err(|_| Errno::ACCESS)?;
    let opened = open();
    rustix::fs::chmod(&link, mode)?;
    Ok(opened?)
}
