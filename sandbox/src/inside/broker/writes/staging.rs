//! Begins staged writes, for a file that is harmless or not depending on its content.
//!
//! The process writes to a private copy. Once it has closed that, the judge reads it, and only then
//! does the real file change.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{FileType, FlockOperation, MemfdFlags, Mode, OFlags};

use super::open::open_without_waiting;
use super::staged::{Draft, StagedWrite, content_of};
use super::{errno_of, mode_of};
use crate::inside::broker::resolve::{Entry, Found, own_link};
use crate::inside::broker::{Halt, Outcome, Trap, Wait};
use crate::judge::{Detail, Stage, Write};
use crate::recorder::Intent;

/// Each costs the broker three descriptors, and a look before every call.
const MAX_STAGED: usize = 64;

fn in_memory(mode: Mode) -> rustix::io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let copy = rustix::fs::memfd_create("toolcell", flags)?;
    rustix::fs::fchmod(&copy, mode | Mode::RUSR | Mode::WUSR).map(|()| copy.into())
}

impl Trap<'_> {
    /// The file tools are asked about beforehand, and check their own work.
    fn can_stage(&mut self, path: &Path) -> bool {
        self.is_changeable(path)
            && self.state.staged.len() < MAX_STAGED
            && !self.resolver.caller.is_our_own()
    }

    /// With a stage, the write may go ahead only to a copy.
    pub(super) fn permit_or_stage(
        &mut self,
        path: &Path,
        write: Write<'_>,
        flags: OFlags,
    ) -> Outcome<Option<Stage>> {
        let detail = Detail::Open { appends: flags.contains(OFlags::APPEND) };
        match self.judge.stage(&mut self.resolver, write, detail).filter(|_| self.can_stage(path)) {
            Some(Stage::NotYet) => Err(Halt::Wait(Wait::Uninterruptible)),
            Some(stage) => self.prepare(write).map(|()| Some(stage)),
            None => self.permit(path, write, detail).map(|_| None),
        }
    }

    /// Returns whether it has been put off.
    pub(super) fn put_off_removal(&mut self, entry: &Entry) -> Outcome<bool> {
        let is_put_off = self.judge.puts_off_removal(&entry.path) && self.can_stage(&entry.path);
        if is_put_off {
            // The file stays for now, and may be written in place.
            self.record(&entry.path, Intent::Overwrite(&entry.path))?;
            self.state.staged.push(StagedWrite::new(self.call, entry.try_clone()?, None));
        }
        Ok(is_put_off)
    }

    /// `created` is the file, if this open has just made it.
    pub(super) fn hand_over_copy(
        &mut self,
        found: &Found,
        flags: OFlags,
        created: Option<&OwnedFd>,
    ) -> Outcome {
        let Found::Entry(entry) = found else { return Err(rustix::io::Errno::ACCESS.into()) };
        let real = File::from(match created {
            // Its mode may forbid opening it again.
            Some(file) => rustix::io::fcntl_dupfd_cloexec(file, 0)?,
            None => open_without_waiting(found, OFlags::RDWR, FileType::RegularFile)?,
        });
        self.follow_growth(&entry.path, entry.dir.as_fd(), real.as_fd())?;
        let mode = mode_of(rustix::fs::fstat(&real)?.st_mode);
        let copy = in_memory(mode)?;
        let is_removal = |other: &mut StagedWrite| other.is_removal_of(self.call, &entry.path);
        let was_removed = self.state.staged.extract_if(.., is_removal).count() > 0;
        if created.is_none() && !was_removed && !flags.contains(OFlags::TRUNC) {
            content_of(&real).and_then(|old| copy.write_all_at(&old, 0)).map_err(errno_of)?;
        }
        let draft = Draft { copy, mode, real: Some(real), is_new: created.is_some() };
        self.hand_over_draft(entry, draft, flags)
    }

    pub(super) fn hand_over_nameless(
        &mut self,
        entry: &Entry,
        flags: OFlags,
        mode: Mode,
    ) -> Outcome {
        let nameless = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let writer =
            match rustix::fs::openat(&entry.dir, ".", nameless, mode | Mode::RUSR | Mode::WUSR) {
                Ok(file) => File::from(file),
                // The file system has no such files, so the content will be copied.
                Err(_) => in_memory(mode - Mode::WGRP - Mode::WOTH)?,
            };
        self.follow_growth(&entry.path, entry.dir.as_fd(), writer.as_fd())?;
        // The broker's own handle must not count as a writer.
        let copy = File::open(own_link(&writer)).map_err(errno_of)?;
        let mode = mode_of(rustix::fs::fstat(&copy)?.st_mode);
        self.hand_over_draft(entry, Draft { copy, mode, real: None, is_new: true }, flags)
    }

    fn hand_over_draft(&mut self, entry: &Entry, draft: Draft, flags: OFlags) -> Outcome {
        let kept_flags = flags & (OFlags::ACCMODE | OFlags::APPEND | OFlags::NONBLOCK);
        let theirs =
            rustix::fs::open(own_link(&draft.copy), kept_flags | OFlags::CLOEXEC, Mode::empty())?;
        rustix::fs::fchmod(&theirs, draft.mode)?;
        // The lock goes when the last copy of that descriptor is closed, which is how the broker tells.
        rustix::fs::flock(&theirs, FlockOperation::NonBlockingLockShared)?;
        let entry = entry.try_clone()?;
        let answer = self.hand_over(theirs.as_fd(), flags)?;
        self.state.staged.push(StagedWrite::new(self.call, entry, Some(draft)));
        Ok(answer)
    }
}
