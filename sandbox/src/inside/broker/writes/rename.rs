//! Renames for a command. They move whole trees from under rules, so they take more care than other writes.

use std::fs::File;
use std::io::Write as _;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::errno_of;
use crate::inside::arguments::At;
use crate::inside::broker::resolve::{Entry, kind_of};
use crate::inside::broker::{Halt, Outcome, Trap};
use crate::judge::{Detail, Write};
use crate::kind::Kind;
use crate::message::Change;
use crate::recorder::Intent;
use crate::spec::Cache;

impl Trap<'_> {
    pub(super) fn rename(&mut self, from: At, to: At, flags: RenameFlags) -> Outcome<()> {
        let alternatives = RenameFlags::NOREPLACE | RenameFlags::WHITEOUT;
        if flags != RenameFlags::EXCHANGE && !alternatives.contains(flags) {
            return Err(Errno::INVAL.into());
        }
        let (from, to) = (self.entry(from)?, self.entry(to)?);
        if from.is_dot_or_dot_dot() || to.is_dot_or_dot_dot() {
            let is_taken = !from.is_dot_or_dot_dot() && flags.contains(RenameFlags::NOREPLACE);
            return Err(if is_taken { Errno::EXIST } else { Errno::BUSY }.into());
        }
        let kind = kind_of(&from.stat?);
        if !(self.check_writable(&from.path)? && self.check_writable(&to.path)?) {
            return Err(Halt::PassOn);
        }
        self.stay_on_one_mount(&from.path, &to.path)?;
        if flags.contains(RenameFlags::WHITEOUT) {
            return Err(Errno::PERM.into());
        }
        // Every rule goes by path, so a grant must stay where it is, even if the folders above are private.
        let holds_a_grant =
            |dir: &Path| self.spec.grants.iter().any(|grant| grant.path.starts_with(dir));
        if holds_a_grant(&from.path) || holds_a_grant(&to.path) {
            return Err(Errno::BUSY.into());
        }
        let forth = Write::Rename(&from.path, &to.path, kind);
        let back = to
            .kind()
            .filter(|_| flags.contains(RenameFlags::EXCHANGE))
            .map(|kind| Write::Rename(&to.path, &from.path, kind));
        let checked = self.judge_write(forth, Detail::None)?;
        let checked_back =
            back.map(|back| self.judge_write(back, Detail::OtherHalf)).transpose()?.flatten();
        let intent = if back.is_some() { Intent::Exchange } else { Intent::Rename };
        self.record(&from.path, intent(&from.path, &to.path))?;
        self.prepare(forth)?;
        match (checked, checked_back) {
            (None, None) => {
                match rustix::fs::renameat_with(
                    &from.dir,
                    &from.name[..],
                    &to.dir,
                    &to.name[..],
                    flags,
                ) {
                    Err(Errno::XDEV)
                        if kind == Kind::Dir
                            && back.is_none()
                            && self.share_a_cache(&from.path, &to.path) =>
                    {
                        move_by_parts(&from.path, &to.path)?;
                    }
                    renamed => renamed?,
                }
            }
            (Some(bytes), None) if back.is_none() => install(&bytes, &from, &to, flags)?,
            _ => return Err(Errno::INVAL.into()),
        }

        for write in [forth].into_iter().chain(back) {
            self.judge.done(write);
        }
        let id = |entry: &Entry| entry.stat.map(|file| (file.st_dev, file.st_ino));
        if back.is_none() && id(&from) != id(&to) {
            self.count_removal(&to);
        }
        self.ledger.locks.release(&from.path);
        let is_new_dir = kind == Kind::Dir && self.ledger.changes.moved_dir(&from.path, &to.path);
        if from.path != to.path && !is_new_dir {
            self.list(&from.path, if back.is_some() { Change::Modified } else { Change::Deleted });
            self.list(&to.path, if to.stat.is_ok() { Change::Modified } else { Change::Created });
        }
        Ok(())
    }

    fn share_a_cache(&self, from: &Path, to: &Path) -> bool {
        let holds_both =
            |cache: &Cache| from.starts_with(&cache.path) && to.starts_with(&cache.path);
        self.spec.is_private(from)
            && self.spec.is_private(to)
            && self.spec.home_contents.caches.iter().any(holds_both)
    }
}

/// An overlay refuses to rename a folder of its lower layer, and few programs are ready for that.
/// The judge has ruled on all that is inside, and no command can change it meanwhile.
fn move_by_parts(from: &Path, to: &Path) -> rustix::io::Result<()> {
    // As `rename` would, this replaces an empty folder and no other.
    rustix::fs::rmdir(to)
        .or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })?;
    rustix::fs::mkdir(to, Mode::RWXU)?;
    let mode = Mode::from_raw_mode(rustix::fs::lstat(from)?.st_mode);
    rustix::fs::chmod(from, mode | Mode::RWXU)?;
    let entries: Vec<_> = std::fs::read_dir(from).and_then(Iterator::collect).map_err(errno_of)?;
    for entry in entries {
        let (old, new) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type().map_err(errno_of)?.is_dir() {
            move_by_parts(&old, &new)?;
        } else {
            rustix::fs::rename(old, new)?;
        }
    }
    rustix::fs::chmod(to, mode)?;
    rustix::fs::rmdir(from)
}

/// Does a rename with a copy of `bytes` in place of the source, which someone may still hold open.
fn install(bytes: &[u8], from: &Entry, to: &Entry, flags: RenameFlags) -> rustix::io::Result<()> {
    rustix::fs::unlinkat(&from.dir, &from.name[..], AtFlags::empty())?;
    let copy = write_new(from, bytes, Mode::RUSR | Mode::WUSR)?;
    rustix::fs::fchmod(
        &copy,
        Mode::from_raw_mode(from.stat.map_or(0o600, |stat| stat.st_mode & 0o777)),
    )?;
    rustix::fs::renameat_with(&from.dir, &from.name[..], &to.dir, &to.name[..], flags)
}

pub(super) fn write_new(entry: &Entry, bytes: &[u8], mode: Mode) -> rustix::io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(entry.open(flags, mode)?);
    file.write_all(bytes).map_err(errno_of).map(|()| file)
}
