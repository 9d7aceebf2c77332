//! Adds names to folders, and removes them.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use crate::inside::arguments::At;
use crate::inside::broker::resolve::{Entry, kind_of, own_link};
use crate::inside::broker::{Halt, Outcome, Trap};
use crate::inside::disk::ENTRY_BYTES;
use crate::inside::holdings::space_of;
use crate::judge::{Detail, Ruling, Write};
use crate::kind::Kind;
use crate::message::Change;
use crate::recorder::Intent;

use super::rename::write_new;
use super::{halt_for_lookup, mode_of};

/// `mkdir -p` meets what exists all the time, and that is no refusal.
fn check_free(entry: &Entry) -> Result<(), Errno> {
    match entry.stat {
        Ok(_) => Err(Errno::EXIST),
        Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error),
    }
}

fn is_full(dir: &Entry) -> bool {
    let listing = dir.open(OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).and_then(Dir::new);
    // The first two are `.` and `..`.
    listing.is_ok_and(|mut entries| entries.nth(2).is_some())
}

impl Trap<'_> {
    pub(super) fn mknod(&mut self, at: At, mode: u32, device: u64) -> Outcome<()> {
        let kind = match FileType::from_raw_mode(mode) {
            FileType::Unknown if mode & libc::S_IFMT == 0 => FileType::RegularFile,
            FileType::Unknown | FileType::Symlink => return Err(Errno::INVAL.into()),
            FileType::Directory => return Err(Errno::PERM.into()),
            kind => kind,
        };
        self.create(at, Kind::File, Detail::None, |new| {
            rustix::fs::mknodat(&new.dir, &new.name[..], kind, mode_of(mode), device)
        })
    }

    pub(super) fn create(
        &mut self,
        at: At,
        kind: Kind,
        detail: Detail<'_>,
        make: impl FnOnce(&Entry) -> rustix::io::Result<()>,
    ) -> Outcome<()> {
        let entry = self.entry(at)?;
        self.create_entry(&entry, kind, detail, make)
    }

    fn create_entry(
        &mut self,
        entry: &Entry,
        kind: Kind,
        detail: Detail<'_>,
        make: impl FnOnce(&Entry) -> rustix::io::Result<()>,
    ) -> Outcome<()> {
        check_free(entry)?;
        let write = Write::Create(&entry.path, kind);
        let checked = self.permit(&entry.path, write, detail)?;
        let intent = match detail {
            Detail::HardLink(source) if checked.is_none() => Intent::Link(source, &entry.path),
            _ => Intent::Create(&entry.path, kind),
        };
        self.make_room(&entry.path, entry.dir.as_fd(), ENTRY_BYTES)?;
        self.record(&entry.path, intent)?;
        if kind != Kind::Link {
            self.resolver.caller.adopt_umask()?;
        }
        match checked {
            // A copy, since the file could still be changed by its other name.
            Some(bytes) => write_new(entry, &bytes, Mode::from_raw_mode(0o666)).map(drop)?,
            None => make(entry)?,
        }
        if self.disk.growth.is_some() {
            let made = rustix::fs::statat(&entry.dir, &entry.name[..], AtFlags::SYMLINK_NOFOLLOW);
            let is_new = !matches!(intent, Intent::Link(..));
            let content = made.ok().filter(|_| is_new).map_or(0, |made| space_of(&made));
            self.count(&entry.path, entry.dir.as_fd(), ENTRY_BYTES + content as i64);
        }
        self.judge.done(write);
        match kind {
            Kind::Dir if self.is_listed(&entry.path) => self.ledger.changes.made_dir(&entry.path),
            _ => self.list(&entry.path, Change::Created),
        }
        Ok(())
    }

    pub(super) fn link(&mut self, from: At, to: At, flags: i32) -> Outcome<()> {
        if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL.into());
        }
        let no_follow =
            if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
        let path = self.resolver.caller.path(from.path)?;
        let source =
            self.resolver.object(from.dir, &path, flags & libc::AT_EMPTY_PATH | no_follow)?;
        let entry = self.entry(to)?;
        check_free(&entry)?;
        self.stay_on_one_mount(&source.path, &entry.path)?;
        if self.may_be_saved_copy(&source.path, &source.stat) {
            // As the kernel answers for a file that has lost its last name.
            return Err(Errno::NOENT.into());
        }
        // A second name would be a way to change the file. One that has no name yet is the caller's own.
        let detail = Detail::HardLink(&source.path);
        if source.stat.st_nlink > 0 {
            self.judge_write(Write::Modify(&source.path), detail)?;
        }
        self.create_entry(&entry, kind_of(&source.stat), detail, |new| {
            rustix::fs::linkat(
                CWD,
                own_link(&source.fd),
                &new.dir,
                &new.name[..],
                AtFlags::SYMLINK_FOLLOW,
            )
        })
    }

    pub(super) fn unlink(&mut self, at: At, flags: i32) -> Outcome<()> {
        if flags & !libc::AT_REMOVEDIR != 0 {
            return Err(Errno::INVAL.into());
        }
        let path = self.resolver.caller.path(at.path)?;
        let entry = self.resolver.entry(at.dir, &path).map_err(halt_for_lookup)?;
        let file = entry.stat?;
        let kind = kind_of(&file);
        let write = Write::Remove(&entry.path, kind);
        // git tries to remove the folders above a file in case they are empty, and that is no refusal.
        if kind == Kind::Dir && !matches!(self.judge.write(write), Ruling::Allow) && is_full(&entry)
        {
            return Err(
                if flags == libc::AT_REMOVEDIR { Errno::NOTEMPTY } else { Errno::ISDIR }.into()
            );
        }
        if kind == Kind::File
            && flags == 0
            && !entry.has_final_slash()
            && self.put_off_removal(&entry)?
        {
            return Ok(());
        }
        let cleans_up = self.is_winding_up()
            && (self.ledger.changes.has_made(&entry.path) || self.ledger.locks.holds(&entry.path));
        if cleans_up {
            self.judge_write(write, Detail::None)?;
        } else {
            self.permit(&entry.path, write, Detail::None)?;
        }
        self.record(&entry.path, Intent::Remove(&entry.path))?;
        rustix::fs::unlinkat(&entry.dir, &entry.name[..], AtFlags::from_bits_retain(flags as u32))?;
        self.judge.done(write);
        self.count_removal(&entry);
        self.ledger.locks.release(&entry.path);
        if file.st_nlink == 1 {
            self.state.sockets.note_removed(&file);
        }
        match kind {
            Kind::Dir => self.ledger.changes.removed_dir(&entry.path),
            _ => self.list(&entry.path, Change::Deleted),
        }
        Ok(())
    }

    pub(super) fn bind(&mut self, socket: i32, address: u64, length: u32) -> Outcome<()> {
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
            return if self.spec.has_namespaces() {
                Err(Halt::PassOn)
            } else {
                self.bind_name(socket, &address)
            };
        };
        let socket = self.socket(socket)?.0;
        let cwd = self.resolver.start(libc::AT_FDCWD)?;
        let entry = self
            .resolver
            .entry_from(Some(rustix::io::fcntl_dupfd_cloexec(&cwd, 0)?), path)
            .map_err(halt_for_lookup)?;
        if entry.stat.is_ok() {
            return Err(Errno::ADDRINUSE.into());
        }
        // A socket remembers its path as typed. Without links, that leads to the same place again.
        let (start, path): (&OwnedFd, &[u8]) = if self.resolver.links_followed == 0 {
            (&cwd, path)
        } else {
            (&entry.dir, &entry.name)
        };
        self.create_entry(&entry, Kind::File, Detail::None, |_| {
            rustix::process::fchdir(start)?;
            let bound =
                SocketAddrUnix::new(path).and_then(|address| rustix::net::bind(socket, &address));
            rustix::process::chdir("/").and(bound)
        })?;
        if !self.spec.has_namespaces() {
            self.state.sockets.note_bound(&rustix::fs::statat(
                &entry.dir,
                &entry.name[..],
                AtFlags::SYMLINK_NOFOLLOW,
            )?);
        }
        Ok(())
    }
}
