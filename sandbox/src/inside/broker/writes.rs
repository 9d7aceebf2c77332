//! Performs write-like calls for a command, which Landlock forbids to do them itself.
//!
//! Passing a call on to the kernel is always safe, except for changes of metadata, which Landlock
//! does not govern: those are performed here or refused.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, XattrFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use super::calls::{At, Call, Subject, may_write};
use super::resolve::{Entry, Found, Object, as_written, kind_of, own_link};
use super::{Answer, Halt, Trap, Wait};
use crate::judge::{Kind, Ruling, Write};
use crate::message::{Change, Refusal};
use crate::spec::{OWN_DIR, View};

const MAX_XATTR_BYTES: u64 = 64 << 10;
/// The cell's own, where the kernel needs no help and has nothing to report.
const DIRECT_DIRS: [&str; 3] = ["/dev", "/proc", OWN_DIR];

pub(super) type Outcome<T = Answer> = Result<T, Halt>;

impl Trap<'_> {
    pub(super) fn write(&mut self, call: Call) -> Outcome {
        let mode_of = |mode: u32| Mode::from_raw_mode(mode & 0o7777);
        match call {
            Call::Open { at, flags, mode } => return self.open(at, flags, mode_of(mode)),
            // Its ways to resolve are not worth imitating, and every user of it has a fallback.
            Call::Open2 { how } => {
                let flags =
                    self.resolver.caller.bytes(how, 4)?.try_into().map_or(0, i32::from_ne_bytes);
                return Err(if may_write(flags) { Errno::NOSYS.into() } else { Halt::PassOn });
            }
            Call::Mkdir { at, mode } => self.create(at, Kind::Dir, |new| {
                rustix::fs::mkdirat(&new.dir, &new.name[..], mode_of(mode))
            })?,
            Call::Mknod { at, mode, device } => {
                self.create(at, Kind::File, |new| match FileType::from_raw_mode(mode) {
                    FileType::Unknown if mode & libc::S_IFMT != 0 => Err(Errno::INVAL),
                    FileType::Unknown => rustix::fs::mknodat(
                        &new.dir,
                        &new.name[..],
                        FileType::RegularFile,
                        mode_of(mode),
                        0,
                    ),
                    kind => {
                        rustix::fs::mknodat(&new.dir, &new.name[..], kind, mode_of(mode), device)
                    }
                })?
            }
            Call::Symlink { target, at } => {
                let target = self.resolver.caller.path(target)?;
                self.create(at, Kind::Link, |new| {
                    rustix::fs::symlinkat(&target[..], &new.dir, &new.name[..])
                })?;
            }
            Call::Link { from, to, flags } => self.link(from, to, flags)?,
            Call::Rename { from, to, flags } => {
                self.rename(from, to, RenameFlags::from_bits_retain(flags))?
            }
            Call::Unlink { at, flags } => self.unlink(at, flags)?,
            Call::Truncate { at, length } => self.truncate(at, length)?,
            Call::Chmod { subject, mode } => {
                let file = self.metadata_of(subject)?;
                match subject {
                    // Without `pidfd_getfd`, all that we have is a handle on its path.
                    Subject::Fd(_) if self.spec.shared.is_none() => {
                        rustix::fs::fchmod(&file.fd, mode_of(mode))?
                    }
                    _ if kind_of(&file.stat) == Kind::Link => {
                        return Err(Errno::OPNOTSUPP.into());
                    }
                    _ => rustix::fs::chmod(own_link(&file.fd), mode_of(mode))?,
                }
                if kind_of(&file.stat) == Kind::File
                    && mode_of(mode) != mode_of(file.stat.st_mode)
                    && file.stat.st_nlink > 0
                {
                    self.list(&file.path, Change::Modified);
                }
            }
            Call::SetXattr { size, .. } if size > MAX_XATTR_BYTES => {
                return Err(Errno::TOOBIG.into());
            }
            Call::SetXattr { subject, name, value, size, flags } => {
                let (name, value) = (
                    self.resolver.caller.path(name)?,
                    self.resolver.caller.bytes(value, size as usize)?,
                );
                let file = self.metadata_of(subject)?;
                rustix::fs::setxattr(
                    own_link(&file.fd),
                    &name[..],
                    &value,
                    XattrFlags::from_bits_retain(flags),
                )?;
            }
            Call::RemoveXattr { subject, name } => {
                let (name, file) = (self.resolver.caller.path(name)?, self.metadata_of(subject)?);
                rustix::fs::removexattr(own_link(&file.fd), &name[..])?;
            }
            Call::Bind { socket, address, length } => self.bind(socket, address, length)?,
            Call::Exec { .. } | Call::Ptrace { .. } => return Err(Halt::PassOn),
        }
        Ok(Answer::Done)
    }

    /// What cannot be resolved is left to the kernel, which gives the usual error or else refuses.
    pub(super) fn entry(&mut self, at: At) -> Outcome<Entry> {
        let path = self.resolver.caller.path(at.path)?;
        self.resolver.entry(at.dir, &path).map_err(|error| self.unresolved(error, at.dir, &path))
    }

    fn unresolved(&mut self, error: Errno, dir: i32, path: &[u8]) -> Halt {
        // The folder may be one that only the host has; the host can tell.
        if let Some(path) =
            (error == Errno::NOENT).then(|| as_written(&self.resolver, dir, path)).flatten()
        {
            self.ledger.refuse(Refusal::Missing(path.into()));
        }
        Halt::PassOn
    }

    /// Whether a path is the broker's to change. If nobody may change it, that is noted.
    pub(super) fn is_ours(&mut self, path: &Path) -> Outcome<bool> {
        match self.spec.grant_of(path) {
            None if self.spec.is_private(path) => Ok(true),
            None if self.spec.shared.is_some() && self.owns_device(path) == Some(true) => Ok(true),
            Some(grant) if grant.writable && self.view == View::Writable => Ok(true),
            Some(grant) if grant.writable => {
                self.ledger.refuse(Refusal::ReadOnlyView(path.into()));
                Err(Errno::ROFS.into())
            }
            _ => {
                let is_file = path.is_absolute() && !path.to_string_lossy().starts_with("/memfd:");
                if is_file && !DIRECT_DIRS.iter().any(|dir| path.starts_with(self.spec.place(dir)))
                {
                    self.ledger.refuse(Refusal::Outside(path.into()));
                }
                Ok(false)
            }
        }
    }

    fn permit(&mut self, path: &Path, write: Write<'_>) -> Outcome<()> {
        if !self.is_ours(path)? {
            return Err(Halt::PassOn);
        }
        self.obey(self.judge.write(write)).map(drop)
    }

    fn is_listed(&self, path: &Path) -> bool {
        self.spec.grant_of(path).is_some() && self.judge.is_worth_listing(path)
    }

    pub(super) fn list(&mut self, path: &Path, change: Change) {
        if self.is_listed(path) {
            self.ledger.changed(path, change);
        }
    }

    fn open(&mut self, at: At, raw_flags: i32, mode: Mode) -> Outcome {
        let (flags, access) =
            (OFlags::from_bits_retain(raw_flags as u32), raw_flags & libc::O_ACCMODE);
        if flags.contains(OFlags::PATH) {
            return Err(Halt::PassOn);
        }
        // This mode asks for neither right, so Landlock would let it open any device for its ioctls.
        if access == libc::O_ACCMODE
            && (self.spec.shared.is_some() || flags.contains(OFlags::TRUNC))
        {
            return Err(Errno::ACCESS.into());
        }
        let outcome = if may_write(raw_flags) {
            self.open_to_write(at, flags, mode)
        } else {
            Err(Halt::PassOn)
        };
        let reads_a_file = access == libc::O_RDONLY
            && !flags.contains(OFlags::DIRECTORY)
            && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        match outcome {
            // Before ABI 3, Landlock would take it for a plain read.
            Err(Halt::PassOn) if reads_a_file && flags.contains(OFlags::TRUNC) => {
                Err(Errno::ACCESS.into())
            }
            Err(Halt::PassOn) if reads_a_file && self.spec.brokers_reads() => {
                self.open_to_read(at, flags)
            }
            outcome => outcome,
        }
    }

    fn open_to_write(&mut self, at: At, flags: OFlags, mode: Mode) -> Outcome {
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let entry = self.entry(at)?;
        let found = match is_exclusive
            || (flags.contains(OFlags::NOFOLLOW) && !entry.name.ends_with(b"/"))
        {
            true => Found::Entry(entry),
            false => {
                let link = entry.path.clone().into_os_string().into_encoded_bytes();
                self.resolver
                    .follow(entry)
                    .map_err(|error| self.unresolved(error, libc::AT_FDCWD, &link))?
            }
        };
        let (path, stat) = match &found {
            Found::Entry(entry) => (&entry.path, entry.stat),
            Found::Object(object) => (&object.path, Some(object.stat)),
        };
        let only_reads = !flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let write = match stat.as_ref().map(kind_of) {
            // A nameless file is judged when it gets a name.
            Some(Kind::Dir) if flags.contains(OFlags::TMPFILE) && self.is_ours(path)? => None,
            Some(Kind::File) if !is_exclusive && !only_reads => Some(Write::Modify(path)),
            None if flags.contains(OFlags::CREATE) => Some(Write::Create(path, Kind::File)),
            // This cannot change anything.
            _ => return Err(Halt::PassOn),
        };
        write.map(|write| self.permit(path, write)).transpose()?;

        let creates = stat.is_none() || write.is_none();
        if !creates && self.spec.brokers_reads() {
            self.permit_read(path)?;
        }
        if creates {
            self.resolver.caller.adopt_umask()?;
        }
        // The broker must not wait, be it for a FIFO's reader or for a lease to be broken.
        let own_flags = flags
            | OFlags::CLOEXEC
            | OFlags::NOCTTY
            | if creates { OFlags::empty() } else { OFlags::NONBLOCK };
        let opened = match &found {
            Found::Entry(entry) if entry.name.ends_with(b"/") && write.is_some() => {
                return Err(Halt::PassOn);
            }
            Found::Entry(entry) => {
                rustix::fs::openat(&entry.dir, &entry.name[..], own_flags | OFlags::NOFOLLOW, mode)
            }
            Found::Object(object) => rustix::fs::open(own_link(&object.fd), own_flags, mode),
        };
        let is_fifo =
            stat.is_some_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo);
        let file = match opened {
            Err(error)
                if !flags.contains(OFlags::NONBLOCK)
                    && (error == Errno::AGAIN || (error == Errno::NXIO && is_fifo)) =>
            {
                return Err(Halt::Wait(Wait::Retry));
            }
            file => file?,
        };
        if !creates && !flags.contains(OFlags::NONBLOCK) {
            rustix::fs::fcntl_setfl(&file, flags)?;
        }

        write.into_iter().for_each(|write| self.judge.done(write));
        match stat {
            None => self.list(path, Change::Created),
            Some(stat) if creates || is_fifo || stat.st_nlink == 0 || !self.is_listed(path) => {}
            Some(_) if flags.contains(OFlags::TRUNC) => self.list(path, Change::Modified),
            Some(stat) => self.ledger.opened(path, &stat),
        }
        Ok(Answer::File(file, flags.contains(OFlags::CLOEXEC)))
    }

    fn create(
        &mut self,
        at: At,
        kind: Kind,
        make: impl FnOnce(&Entry) -> rustix::io::Result<()>,
    ) -> Outcome<()> {
        let entry = self.entry(at)?;
        self.create_entry(&entry, kind, make)
    }

    fn create_entry(
        &mut self,
        entry: &Entry,
        kind: Kind,
        make: impl FnOnce(&Entry) -> rustix::io::Result<()>,
    ) -> Outcome<()> {
        // `mkdir -p` meets what exists all the time, and that is no refusal.
        if entry.stat.is_some() {
            return Err(Halt::PassOn);
        }
        let write = Write::Create(&entry.path, kind);
        self.permit(&entry.path, write)?;
        if kind != Kind::Link {
            self.resolver.caller.adopt_umask()?;
        }
        make(entry)?;
        self.judge.done(write);
        match kind {
            Kind::Dir if self.is_listed(&entry.path) => self.ledger.made_dir(&entry.path),
            _ => self.list(&entry.path, Change::Created),
        }
        Ok(())
    }

    fn link(&mut self, from: At, to: At, flags: i32) -> Outcome<()> {
        if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL.into());
        }
        let no_follow =
            if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
        let path = self.resolver.caller.path(from.path)?;
        let source =
            self.resolver.object(from.dir, &path, flags & libc::AT_EMPTY_PATH | no_follow)?;
        let entry = self.entry(to)?;
        self.stay_on_one_mount(&source.path, &entry.path)?;
        // A second name would be a way to change the file. One that has no name yet is the caller's own.
        if source.stat.st_nlink > 0 && entry.stat.is_none() {
            self.obey(self.judge.write(Write::Modify(&source.path)))?;
        }
        self.create_entry(&entry, kind_of(&source.stat), |new| {
            rustix::fs::linkat(
                CWD,
                own_link(&source.fd),
                &new.dir,
                &new.name[..],
                AtFlags::SYMLINK_FOLLOW,
            )
        })
    }

    fn unlink(&mut self, at: At, flags: i32) -> Outcome<()> {
        let path = self.resolver.caller.path(at.path)?;
        let entry = self.resolver.entry(at.dir, &path).map_err(|_| Halt::PassOn)?;
        let kind = entry.kind().ok_or(Halt::PassOn)?;
        let write = Write::Remove(&entry.path, kind);
        // git tries to remove the folders above a file in case they are empty, and that is no refusal.
        let is_full =
            || std::fs::read_dir(&entry.path).is_ok_and(|mut entries| entries.next().is_some());
        if kind == Kind::Dir && !matches!(self.judge.write(write), Ruling::Allow) && is_full() {
            return Err(
                if flags == libc::AT_REMOVEDIR { Errno::NOTEMPTY } else { Errno::ISDIR }.into()
            );
        }
        self.permit(&entry.path, write)?;
        rustix::fs::unlinkat(&entry.dir, &entry.name[..], AtFlags::from_bits_retain(flags as u32))?;
        self.judge.done(write);
        entry
            .stat
            .iter()
            .filter(|file| file.st_nlink == 1)
            .for_each(|file| self.belongings.sockets.note_removed(file));
        match kind {
            Kind::Dir => self.ledger.removed_dir(&entry.path),
            _ => self.list(&entry.path, Change::Deleted),
        }
        Ok(())
    }

    /// Without mounts, nothing else keeps a file from being both in a grant and where plan mode may write.
    pub(super) fn stay_on_one_mount(&self, from: &Path, to: &Path) -> Outcome<()> {
        let place = |path| (self.spec.grant_of(path), self.spec.is_private(path));
        if self.spec.shared.is_some() && place(from) != place(to) {
            Err(Errno::XDEV.into())
        } else {
            Ok(())
        }
    }

    fn truncate(&mut self, at: At, length: i64) -> Outcome<()> {
        let path = self.resolver.caller.path(at.path)?;
        let file = self.resolver.object(at.dir, &path, 0)?;
        if length < 0 || FileType::from_raw_mode(file.stat.st_mode) != FileType::RegularFile {
            return Err(Halt::PassOn);
        }
        // Never passed on: before ABI 3, Landlock does not govern it.
        if !self.is_ours(&file.path)? {
            return Err(Errno::ROFS.into());
        }
        self.obey(self.judge.write(Write::Modify(&file.path)))?;
        if length > file.stat.st_size && length as u64 > self.spec.limits.file_bytes {
            return Err(Errno::FBIG.into());
        }
        let writable = rustix::fs::open(
            own_link(&file.fd),
            OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        rustix::fs::ftruncate(writable, length as u64)?;
        self.list(&file.path, Change::Modified);
        Ok(())
    }

    /// The file whose metadata may be changed. Outside the writable roots, the mount decides if there is one.
    pub(super) fn metadata_of(&mut self, subject: Subject) -> Outcome<Object> {
        let file = match subject {
            Subject::Fd(fd) => self.resolver.object_of(self.resolver.caller.fd(fd)?)?,
            Subject::Path(_, flags)
                if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 =>
            {
                return Err(Errno::INVAL.into());
            }
            Subject::Path(at, flags) => {
                let path = self.resolver.caller.path(at.path)?;
                self.resolver.object(at.dir, &path, flags)?
            }
        };
        let is_ours = self.is_ours(&file.path)?;
        if is_ours && file.stat.st_nlink > 0 {
            self.obey(self.judge.write(Write::Metadata(&file.path, kind_of(&file.stat))))?;
        }
        let has_a_name = file.path.is_absolute()
            && !(file.stat.st_nlink == 0 && file.path.to_string_lossy().starts_with("/memfd:"));
        if !is_ours && has_a_name && self.spec.shared.is_some() {
            return Err(Errno::ROFS.into());
        }
        Ok(file)
    }

    fn bind(&mut self, socket: i32, address: u64, length: u32) -> Outcome<()> {
        let address = self
            .resolver
            .caller
            .bytes(address, length.min(128) as usize)
            .map_err(|_| Halt::PassOn)?;
        let path = address
            .strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())
            .and_then(|path| path.split(|&byte| byte == 0).next());
        let Some(path) = path
            .filter(|path| !path.is_empty() && length as usize <= size_of::<libc::sockaddr_un>())
        else {
            return if self.spec.shared.is_some() {
                self.bind_name(socket, &address)
            } else {
                Err(Halt::PassOn)
            };
        };
        let (socket, cwd) = (self.socket(socket)?.0, self.resolver.start(libc::AT_FDCWD)?);
        let entry = self
            .resolver
            .entry_from(Some(rustix::io::fcntl_dupfd_cloexec(&cwd, 0)?), path)
            .map_err(|_| Halt::PassOn)?;
        // A socket remembers its path as typed. Without links, that leads to the same place again.
        let (start, path): (&OwnedFd, &[u8]) = if self.resolver.links_followed == 0 {
            (&cwd, path)
        } else {
            (&entry.dir, &entry.name)
        };
        self.create_entry(&entry, Kind::File, |_| {
            rustix::process::fchdir(start)?;
            let bound =
                SocketAddrUnix::new(path).and_then(|address| rustix::net::bind(socket, &address));
            rustix::process::chdir("/").and(bound)
        })?;
        if self.spec.shared.is_some() {
            self.belongings.sockets.note_bound(&rustix::fs::statat(
                &entry.dir,
                &entry.name[..],
                AtFlags::SYMLINK_NOFOLLOW,
            )?);
        }
        Ok(())
    }
}
