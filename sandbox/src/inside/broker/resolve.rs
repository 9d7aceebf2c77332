//! Resolves a caller's path once, to a handle. The policy is asked about that handle's real path,
//! and the operation is done through the handle, so nothing that the caller changes meanwhile counts.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use crate::judge::Kind;

const MAX_LINKS: u32 = 40;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A name in a folder. It need not exist.
pub(super) struct Entry {
    pub dir: OwnedFd,
    /// As it was typed, with any slashes after it, so that the kernel gives the usual errors.
    pub name: Vec<u8>,
    pub path: PathBuf,
    pub stat: Option<Stat>,
}

/// Something that exists.
pub(super) struct Object {
    pub fd: OwnedFd,
    pub path: PathBuf,
    pub stat: Stat,
}

pub(super) enum Found {
    Entry(Entry),
    /// Reached through a link of `/proc`, so it may have no name.
    Object(Object),
}

pub(super) fn kind_of(stat: &Stat) -> Kind {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Kind::Dir,
        FileType::Symlink => Kind::Link,
        _ => Kind::File,
    }
}

/// A path by which the broker can name what a descriptor of its own refers to.
pub(super) fn own_link(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

pub(super) struct Resolver<'a> {
    pub caller: &'a Caller,
    /// The root of the caller's view.
    pub root: BorrowedFd<'a>,
    /// The broker's `/proc/self/fd`.
    pub own_fds: BorrowedFd<'a>,
    pub links_followed: u32,
}

impl Resolver<'_> {
    pub fn object_of(&self, fd: OwnedFd) -> Result<Object> {
        Ok(Object { path: self.path_of(&fd)?, stat: rustix::fs::fstat(&fd)?, fd })
    }

    fn path_of(&self, fd: &OwnedFd) -> Result<PathBuf> {
        let text = rustix::fs::readlinkat(self.own_fds, fd.as_raw_fd().to_string(), Vec::new())?;
        Ok(OsString::from_vec(text.into_bytes()).into())
    }

    /// Where a path that is relative to the caller's descriptor `dir` starts.
    pub fn start(&self, dir: i32) -> Result<OwnedFd> {
        if dir == libc::AT_FDCWD { self.caller.proc_link("cwd") } else { self.caller.fd(dir) }
    }

    /// The last name is not followed.
    pub fn entry(&mut self, dir: i32, path: &[u8]) -> Result<Entry> {
        let start = (!path.starts_with(b"/")).then(|| self.start(dir)).transpose()?;
        self.entry_from(start, path)
    }

    pub fn entry_from(&mut self, start: Option<OwnedFd>, path: &[u8]) -> Result<Entry> {
        if path.is_empty() {
            return Err(Errno::NOENT);
        }
        let name_end = path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        let name_start =
            path[..name_end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (parent, name, bare_name) = match name_end {
            0 => (path, &b"."[..], &b"."[..]),
            _ => (&path[..name_start], &path[name_start..], &path[name_start..name_end]),
        };
        let dir = self.folder(start.filter(|_| !path.starts_with(b"/")), parent)?;
        let mut path = self.path_of(&dir)?;
        match bare_name {
            b"." => {}
            b".." => drop(path.pop()),
            _ => path.push(OsStr::from_bytes(bare_name)),
        }
        let stat = match rustix::fs::statat(&dir, bare_name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            stat => Some(stat?),
        };
        Ok(Entry { dir, name: name.into(), path, stat })
    }

    /// Follows links at the last name until it is something else, or missing.
    pub fn follow(&mut self, mut entry: Entry) -> Result<Found> {
        while entry.stat.as_ref().map(kind_of) == Some(Kind::Link) {
            let name_end =
                entry.name.iter().position(|&byte| byte == b'/').unwrap_or(entry.name.len());
            let (name, slashes) = entry.name.split_at(name_end);
            self.links_followed += 1;
            if self.links_followed > MAX_LINKS {
                return Err(Errno::LOOP);
            }
            let Caller { thread, .. } = self.caller;
            let target = match entry.path.to_str() {
                Some("/proc/self") => self.caller.process()?.to_string().into_bytes(),
                Some("/proc/thread-self") => {
                    format!("{}/task/{thread}", self.caller.process()?).into_bytes()
                }
                Some(path) if path.starts_with("/proc/") && path.matches('/').count() > 2 => {
                    return self.follow_proc_link(&entry).map(Found::Object);
                }
                _ => rustix::fs::readlinkat(&entry.dir, name, Vec::new())?.into_bytes(),
            };
            let target = [&target, slashes].concat();
            entry = self.entry_from(Some(entry.dir), &target)?;
        }
        Ok(Found::Entry(entry))
    }

    /// The broker may look into any process, and must not lend that right.
    fn follow_proc_link(&self, link: &Entry) -> Result<Object> {
        let own_ids = [self.caller.process()?, self.caller.thread];
        if !own_ids.iter().any(|id| link.path.starts_with(format!("/proc/{id}"))) {
            return Err(Errno::ACCESS);
        }
        self.object_of(rustix::fs::openat(&link.dir, &link.name[..], HANDLE, Mode::empty())?)
    }

    /// What a path leads to, under the `AT_EMPTY_PATH` and `AT_SYMLINK_NOFOLLOW` of `flags`.
    pub fn object(&mut self, dir: i32, path: &[u8], flags: i32) -> Result<Object> {
        if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return self.object_of(self.start(dir)?);
        }
        let entry = self.entry(dir, path)?;
        let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0 || entry.name.ends_with(b"/");
        match if follows { self.follow(entry)? } else { Found::Entry(entry) } {
            Found::Entry(entry) => {
                self.object_of(entry.open(HANDLE | OFlags::NOFOLLOW, Mode::empty())?)
            }
            Found::Object(object) => Ok(object),
        }
    }

    /// `start` is `None` for the root.
    fn folder(&mut self, start: Option<OwnedFd>, path: &[u8]) -> Result<OwnedFd> {
        let open = |from: BorrowedFd<'_>, resolve| {
            rustix::fs::openat2(
                from,
                path,
                HANDLE | OFlags::DIRECTORY,
                Mode::empty(),
                resolve | ResolveFlags::NO_SYMLINKS,
            )
        };
        let opened = match start {
            Some(start) if path.is_empty() => return Ok(start),
            Some(ref start) => open(start.as_fd(), ResolveFlags::empty()),
            None => open(self.root, ResolveFlags::IN_ROOT),
        };
        if !matches!(opened, Err(Errno::LOOP | Errno::AGAIN)) {
            return opened;
        }
        // There is a link on the way, which the kernel would follow as the broker and not as the caller.
        let mut dir = start.map_or_else(|| rustix::io::fcntl_dupfd_cloexec(self.root, 0), Ok)?;
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            let entry = self.entry_from(Some(dir), name)?;
            dir = match self.follow(entry)? {
                Found::Entry(entry) => {
                    entry.open(HANDLE | OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?
                }
                Found::Object(object) => object.fd,
            };
        }
        Ok(dir)
    }
}

impl Entry {
    /// Never follows a link, not even before a final slash.
    pub fn open(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        rustix::fs::openat2(&self.dir, &self.name[..], flags, mode, ResolveFlags::NO_SYMLINKS)
    }

    /// Opens what exists, with flags as a caller gave them, which `openat2` would be strict about.
    pub fn open_as_is(&self, flags: OFlags) -> Result<OwnedFd> {
        // A final slash would make the kernel follow a link.
        let name = self.name.split(|&byte| byte == b'/').next().unwrap_or_default();
        let slash = if name.len() < self.name.len() { OFlags::DIRECTORY } else { OFlags::empty() };
        rustix::fs::openat(&self.dir, name, flags | slash | OFlags::NOFOLLOW, Mode::empty())
    }

    pub fn kind(&self) -> Option<Kind> {
        self.stat.as_ref().map(kind_of)
    }
}

/// The path as it was written, for a report on a folder that does not exist.
pub(super) fn as_written(resolver: &Resolver<'_>, dir: i32, path: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(path));
    if path.is_absolute() {
        Some(path.into())
    } else {
        Some(resolver.path_of(&resolver.start(dir).ok()?).ok()?.join(path))
    }
}
