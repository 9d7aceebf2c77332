//! Resolves a caller's path once, to a handle. The policy is asked about that handle's real path,
//! and the operation is done through the handle, so nothing that the caller changes meanwhile counts.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use crate::kind::Kind;
use crate::long_path;
use crate::spec::Spec;

const MAX_LINKS: u32 = 40;
const MAX_DEEP_FILES: usize = 64;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A name in a folder. It need not exist.
pub(super) struct Entry {
    pub dir: OwnedFd,
    /// As it was typed, with any slashes after it, so that the kernel gives the usual errors.
    pub name: Vec<u8>,
    pub path: PathBuf,
    /// `ENOENT` if there is no such name, and `ENAMETOOLONG` if there can be none.
    pub stat: Result<Stat>,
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

/// The paths of files that the kernel cannot name by a descriptor, by device and inode.
#[derive(Default)]
pub(super) struct FileNames {
    /// The latest that the broker has opened beyond `PATH_MAX`. Unlike a folder, a file has no `..` to climb by.
    deep: VecDeque<((u64, u64), PathBuf)>,
    /// Staged copies that have become real files. A handle from before still shows them as deleted.
    named_late: HashMap<(u64, u64), PathBuf>,
}

impl FileNames {
    pub fn note_named(&mut self, file: impl AsFd, path: &Path) {
        if let Ok(stat) = rustix::fs::fstat(file) {
            self.named_late.insert((stat.st_dev, stat.st_ino), path.into());
        }
    }

    fn path_of(&self, file: &Stat) -> Option<PathBuf> {
        let id = |stat: &Stat| (stat.st_dev, stat.st_ino);
        let (_, path) = self.deep.iter().rfind(|(known, _)| *known == id(file))?;
        let there = long_path::open(path, OFlags::NOFOLLOW).and_then(rustix::fs::fstat);
        (file.st_nlink == 0 || there.is_ok_and(|there| id(&there) == id(file)))
            .then(|| path.clone())
    }
}

pub(super) struct Resolver<'a> {
    pub caller: &'a Caller,
    /// The root of the caller's view.
    pub root: BorrowedFd<'a>,
    /// The broker's `/proc/self/fd`.
    pub own_fds: BorrowedFd<'a>,
    pub file_names: &'a mut FileNames,
    pub links_followed: u32,
    /// Set in a cell that [borrows caches](crate::inside::view::borrowed).
    pub borrower: Option<&'a Spec>,
    /// The last link that has led from the cell's cache into the host's, with its target.
    pub borrowed_link: Option<(Entry, PathBuf)>,
}

impl Resolver<'_> {
    pub fn object_of(&self, fd: OwnedFd) -> Result<Object> {
        let (path, stat) = (self.path_of(&fd)?, rustix::fs::fstat(&fd)?);
        let is_misnamed = stat.st_nlink > 0 && path.as_os_str().as_bytes().ends_with(b" (deleted)");
        let known = self.file_names.named_late.get(&(stat.st_dev, stat.st_ino));
        Ok(Object { path: known.filter(|_| is_misnamed).cloned().unwrap_or(path), stat, fd })
    }

    /// Call it for each file that the broker opens for the caller.
    pub fn note_opened(&mut self, file: &OwnedFd, path: &Path) {
        // The kernel's name for a file that has lost its own is a little longer than its path was.
        if path.as_os_str().len() + 64 > long_path::LONGEST_WHOLE
            && let Ok(stat) = rustix::fs::fstat(file)
        {
            let known = &mut self.file_names.deep;
            known.push_back(((stat.st_dev, stat.st_ino), path.into()));
            known.drain(..known.len().saturating_sub(MAX_DEEP_FILES));
        }
    }

    fn path_of(&self, fd: &OwnedFd) -> Result<PathBuf> {
        match self.short_path_of(fd) {
            Err(Errno::NAMETOOLONG) => match rustix::fs::fstat(fd)? {
                stat if kind_of(&stat) == Kind::Dir => {
                    long_path::path_of_dir(fd, |dir| self.short_path_of(dir))
                }
                stat => self.file_names.path_of(&stat).ok_or(Errno::NAMETOOLONG),
            },
            path => path,
        }
    }

    fn short_path_of(&self, fd: &OwnedFd) -> Result<PathBuf> {
        let text = rustix::fs::readlinkat(self.own_fds, fd.as_raw_fd().to_string(), Vec::new())?;
        Ok(OsString::from_vec(text.into_bytes()).into())
    }

    /// Where a path that is relative to the caller's descriptor `dir` starts.
    pub fn start(&self, dir: i32) -> Result<OwnedFd> {
        if dir == libc::AT_FDCWD { self.caller.proc_link("cwd") } else { self.caller.fd(dir) }
    }

    /// The last name is not followed.
    pub fn entry(&mut self, dir: i32, path: &[u8]) -> Result<Entry> {
        let start = path
            .first()
            .is_some_and(|&first| first != b'/')
            .then(|| self.start(dir))
            .transpose()?;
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
            // A call may have another error to give first.
            missing @ Err(Errno::NOENT | Errno::NAMETOOLONG) => missing,
            stat => Ok(stat?),
        };
        Ok(Entry { dir, name: name.into(), path, stat })
    }

    /// Follows links at the last name until it is something else, or missing.
    pub fn follow(&mut self, mut entry: Entry) -> Result<Found> {
        while entry.kind() == Some(Kind::Link) {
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
            let path = Path::new(OsStr::from_bytes(&target));
            if self.borrower.is_some_and(|spec| {
                spec.borrowed_caches().any(|cache| path.starts_with(cache))
                    && spec.is_private(&entry.path)
            }) {
                self.borrowed_link =
                    Some((Entry { name: name.into(), ..entry.try_clone()? }, path.into()));
            }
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
        let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0 || entry.has_final_slash();
        match if follows { self.follow(entry)? } else { Found::Entry(entry) } {
            Found::Entry(entry) => {
                let fd = entry.open(HANDLE | OFlags::NOFOLLOW, Mode::empty())?;
                Ok(Object { path: entry.path, stat: rustix::fs::fstat(&fd)?, fd })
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

    pub fn try_clone(&self) -> Result<Self> {
        let dir = rustix::io::fcntl_dupfd_cloexec(&self.dir, 0)?;
        Ok(Self { dir, name: self.name.clone(), path: self.path.clone(), stat: self.stat })
    }

    pub fn kind(&self) -> Option<Kind> {
        self.stat.as_ref().ok().map(kind_of)
    }

    pub fn has_final_slash(&self) -> bool {
        self.name.ends_with(b"/")
    }

    pub fn is_dot_or_dot_dot(&self) -> bool {
        matches!(self.name.split(|&byte| byte == b'/').next(), Some(b"." | b".."))
    }
}

impl Found {
    pub fn path(&self) -> &Path {
        match self {
            Self::Entry(Entry { path, .. }) | Self::Object(Object { path, .. }) => path,
        }
    }

    /// The file or its folder.
    pub fn near(&self) -> BorrowedFd<'_> {
        match self {
            Self::Entry(Entry { dir: fd, .. }) | Self::Object(Object { fd, .. }) => fd.as_fd(),
        }
    }

    pub fn stat(&self) -> Result<Stat> {
        match self {
            Self::Entry(entry) => entry.stat,
            Self::Object(object) => Ok(object.stat),
        }
    }

    /// Adds no flag that would show in the descriptor. `mode` must be empty unless this creates a file.
    pub fn open(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        match self {
            Self::Entry(entry) => entry.open(flags, mode),
            Self::Object(object) => rustix::fs::open(own_link(&object.fd), flags, mode),
        }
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

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_resolves_to_a_handle_that_a_later_swap_does_not_move() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("real/inner")).unwrap();
        symlink("real/inner", top.join("link")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        let [root, own_fds] = ["/", "/proc/self/fd"].map(|path| File::open(path).unwrap());
        let resolve = |path: &str| {
            let mut resolver = Resolver {
                caller: &Caller::new(nix::unistd::getpid()),
                root: root.as_fd(),
                own_fds: own_fds.as_fd(),
                file_names: &mut FileNames::default(),
                links_followed: 0,
                borrower: None,
                borrowed_link: None,
            };
            resolver.entry(libc::AT_FDCWD, top.join(path).as_os_str().as_encoded_bytes())
        };
        assert_eq!(resolve("link/../new").unwrap().path, top.join("real/new"));
        assert_eq!(resolve("link").unwrap().kind(), Some(Kind::Link));
        assert_eq!(resolve("loop/new").err(), Some(Errno::LOOP));

        let entry = resolve("link/new").unwrap();
        fs::remove_file(top.join("link")).unwrap();
        symlink(".", top.join("link")).unwrap();
        rustix::fs::mkdirat(&entry.dir, &entry.name[..], Mode::RWXU).unwrap();
        assert!(entry.path.exists() && !top.join("new").exists());
    }
}
