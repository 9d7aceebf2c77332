//! Performs write-like calls for a command, which Landlock forbids to do them itself.
//!
//! Passing a call on to the kernel is always safe, except for changes of metadata, which Landlock
//! does not govern: those are performed here or refused.

mod entries;
mod metadata;
mod open;
mod rename;

use std::path::Path;

use rustix::fs::{Mode, RenameFlags, XattrFlags};
use rustix::io::Errno;

use super::calls::{At, Call, may_write};
use super::resolve::{Entry, as_written};
use super::{Answer, Halt, Outcome, Trap};
use crate::judge::{Kind, Write};
use crate::message::{Change, Refusal};
use crate::spec::{OWN_DIR, View};

/// The cell's own, where the kernel needs no help and has nothing to report.
const DIRECT_DIRS: [&str; 3] = ["/dev", "/proc", OWN_DIR];

fn mode_of(mode: u32) -> Mode {
    Mode::from_raw_mode(mode & 0o7777)
}

impl Trap<'_> {
    pub(super) fn write(&mut self, call: Call) -> Outcome {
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
            Call::Mknod { at, mode, device } => self.mknod(at, mode, device)?,
            Call::Symlink { target, at } => {
                let target = self.resolver.caller.path(target)?;
                self.create(at, Kind::Link, |new| {
                    rustix::fs::symlinkat(&target[..], &new.dir, &new.name[..])
                })?;
            }
            Call::Link { from, to, flags } => self.link(from, to, flags)?,
            Call::Rename { from, to, flags } => {
                self.rename(from, to, RenameFlags::from_bits_retain(flags))?;
            }
            Call::Unlink { at, flags } => self.unlink(at, flags)?,
            Call::Truncate { at, length } => self.truncate(at, length)?,
            Call::Chmod { subject, mode } => self.chmod(subject, mode_of(mode))?,
            Call::SetXattr { subject, name, value, size, flags } => {
                self.set_xattr(subject, name, (value, size), XattrFlags::from_bits_retain(flags))?;
            }
            Call::RemoveXattr { subject, name } => self.remove_xattr(subject, name)?,
            Call::Bind { socket, address, length } => self.bind(socket, address, length)?,
            Call::Exec { .. } | Call::Ptrace { .. } => return Err(Halt::PassOn),
        }
        Ok(Answer::Done)
    }

    /// What cannot be resolved is left to the kernel, which gives the usual error or else refuses.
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
        Halt::PassOn
    }

    /// Whether a path is the broker's to change. If nobody may change it, that is noted.
    fn is_ours(&mut self, path: &Path) -> Outcome<bool> {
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

    fn list(&mut self, path: &Path, change: Change) {
        if self.is_listed(path) {
            self.ledger.changed(path, change);
        }
    }

    /// Without mounts, nothing else keeps a file from being both in a grant and where plan mode may write.
    fn stay_on_one_mount(&self, from: &Path, to: &Path) -> Outcome<()> {
        let place = |path| (self.spec.grant_of(path), self.spec.is_private(path));
        if self.spec.shared.is_some() && place(from) != place(to) {
            Err(Errno::XDEV.into())
        } else {
            Ok(())
        }
    }
}
