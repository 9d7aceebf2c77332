//! Performs write-like calls for a command, which Landlock forbids to do them itself.
//!
//! Passing a call on to the kernel is always safe, except for changes of metadata, which Landlock
//! does not govern: those are performed here or refused. But it is right only for a path that no command
//! can change. For any other, a call that would fail now may be one that Landlock refuses a moment
//! later, so the broker gives the error itself.

mod entries;
mod metadata;
mod open;
mod rename;
mod space;
mod staged;
mod staging;

use std::path::Path;

use rustix::fs::{Mode, RenameFlags, XattrFlags};
use rustix::io::Errno;

pub(in crate::inside) use self::staged::Progress;
pub(super) use self::staged::StagedWrite;
use super::resolve::{Entry, as_written};
use super::traps::may_write;
use super::{Answer, Halt, Outcome, Trap};
use crate::inside::arguments::{At, Syscall};
use crate::judge::{Detail, Write};
use crate::kind::Kind;
use crate::message::{Change, Refusal};
use crate::spec::{OWN_DIR, View};

/// The cell's own, where the kernel needs no help and has nothing to report.
const DIRECT_DIRS: [&str; 3] = ["/dev", "/proc", OWN_DIR];

fn mode_of(mode: u32) -> Mode {
    Mode::from_raw_mode(mode & 0o7777)
}

fn errno_of(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// The kernel may get further than the broker only through another process's links in `/proc`.
fn halt_for_lookup(error: Errno) -> Halt {
    if error == Errno::ACCESS { Halt::PassOn } else { error.into() }
}

impl Trap<'_> {
    pub(super) fn perform_file_call(&mut self, call: Syscall) -> Outcome {
        match call {
            Syscall::Open { at, flags, mode } => return self.open(at, flags, mode_of(mode)),
            // Its ways to resolve are not worth imitating, and every user of it has a fallback.
            Syscall::Open2 { how } => {
                let flags =
                    self.resolver.caller.bytes(how, 4)?.try_into().map_or(0, i32::from_ne_bytes);
                return Err(if may_write(flags) { Errno::NOSYS.into() } else { Halt::PassOn });
            }
            Syscall::Allocate { fd, mode, range } => return self.allocate(fd, mode, range),
            Syscall::Mkdir { at, mode } => self.create(at, Kind::Dir, Detail::None, |new| {
                rustix::fs::mkdirat(&new.dir, &new.name[..], mode_of(mode))
            })?,
            Syscall::Mknod { at, mode, device } => self.mknod(at, mode, device)?,
            Syscall::Symlink { target, at } => {
                let target = self.resolver.caller.path(target)?;
                if target.is_empty() {
                    return Err(Errno::NOENT.into());
                }
                self.create(at, Kind::Link, Detail::SymbolicLink(&target), |new| {
                    rustix::fs::symlinkat(&target[..], &new.dir, &new.name[..])
                })?;
            }
            Syscall::Link { from, to, flags } => self.link(from, to, flags)?,
            Syscall::Rename { from, to, flags } => {
                self.rename(from, to, RenameFlags::from_bits_retain(flags))?;
            }
            Syscall::Unlink { at, flags } => self.unlink(at, flags)?,
            Syscall::Truncate { at, length } => self.truncate(at, length)?,
            Syscall::Chmod { subject, mode } => self.chmod(subject, mode_of(mode))?,
            Syscall::Chown { subject, user, group } => self.chown(subject, user, group)?,
            Syscall::SetXattr { subject, name, value, size, flags } => {
                self.set_xattr(subject, name, (value, size), XattrFlags::from_bits_retain(flags))?;
            }
            Syscall::RemoveXattr { subject, name } => self.remove_xattr(subject, name)?,
            Syscall::Bind { socket, address, length } => self.bind(socket, address, length)?,
            Syscall::Exec { .. } | Syscall::Ptrace { .. } => return Err(Halt::PassOn),
        }
        Ok(Answer::Done)
    }

    fn entry(&mut self, at: At) -> Outcome<Entry> {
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
        halt_for_lookup(error)
    }

    /// Whether the caller's view may change a path, rules apart.
    pub(super) fn is_changeable(&mut self, path: &Path) -> bool {
        match self.spec.grant_of(path) {
            Some(grant) => grant.writable && self.view == View::Writable && !self.is_winding_up(),
            None => self.spec.is_private(path) || self.owns_device(path) == Some(true),
        }
    }

    /// Whether the broker may change a path. If not, the refusal is recorded, and in plan mode it is an error.
    fn check_writable(&mut self, path: &Path) -> Outcome<bool> {
        if self.is_changeable(path) {
            return Ok(true);
        }
        self.take_over_borrowed(path)?;
        match self.spec.grant_of(path) {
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

    /// Returns content that the judge has checked, if that is to be written in place of the caller's.
    fn permit(
        &mut self,
        path: &Path,
        write: Write<'_>,
        detail: Detail<'_>,
    ) -> Outcome<Option<Vec<u8>>> {
        if self.spec.grant_of(path).is_some_and(|grant| !grant.writable)
            && let Some(note) = self.judge.note_on_read_only(&mut self.resolver, write)
        {
            self.ledger.refuse(Refusal::Ruled(note));
            return Err(Errno::ROFS.into());
        }
        if !self.check_writable(path)? {
            return Err(Halt::PassOn);
        }
        let checked = self.judge_write(write, detail);
        if let (Write::Create(..), Err(Halt::Fail(_))) = (write, &checked)
            && self.judge.dropped(path)
        {
            self.list(path, Change::Created);
        }
        checked.and_then(|checked| self.prepare(write).map(|()| checked))
    }

    fn prepare(&mut self, write: Write<'_>) -> Outcome<()> {
        Ok(self.judge.prepare(write).map_err(errno_of)?)
    }

    /// Whether the call was frozen for the read-only view, and runs again only to clean up and exit.
    fn is_winding_up(&self) -> bool {
        self.state.winding_up.contains(&self.call)
    }

    fn is_listed(&self, path: &Path) -> bool {
        self.spec.grant_of(path).is_some() && self.judge.is_worth_listing(path)
    }

    fn list(&mut self, path: &Path, change: Change) {
        if self.is_listed(path) {
            self.ledger.changes.changed(path, change, &*self.judge);
        }
    }

    /// Without mounts, nothing else keeps a file from being both in a grant and where plan mode may write.
    fn stay_on_one_mount(&self, from: &Path, to: &Path) -> Outcome<()> {
        let place = |path| (self.spec.grant_of(path), self.spec.is_private(path));
        if !self.spec.has_namespaces() && place(from) != place(to) {
            Err(Errno::XDEV.into())
        } else {
            Ok(())
        }
    }
}
