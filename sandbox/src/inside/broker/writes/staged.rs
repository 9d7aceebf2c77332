//! Staged writes, for a file that is harmless or not depending on its content.
//!
//! The process writes to a private copy. Once it has closed that, the judge reads it, and only then
//! does the real file change.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::inside::broker::resolve::{Found, own_link};
use crate::inside::broker::{Outcome, Trap};
use crate::judge::{Judge, Ruling, Write};
use crate::message::CallId;

/// A larger file is not staged, and a larger copy is refused.
const MAX_BYTES: u64 = 16 << 20;
/// Each costs the broker two descriptors, and a look before every call.
const MAX_OPEN: usize = 32;

pub(in crate::inside::broker) struct Staged {
    pub call: CallId,
    path: PathBuf,
    real: File,
    copy: File,
}

impl Trap<'_> {
    /// Returns whether the write may go ahead only through [`Trap::hand_over_staged`].
    pub(super) fn permit_or_stage(&mut self, path: &Path, write: Write<'_>) -> Outcome<bool> {
        // Only of a process that init traces does it hear the exit before the parent does, which may
        // read the file next.
        let is_staged = self.judge.stages(write)
            && self.is_changeable(path)
            && self.belongings.staged.len() < MAX_OPEN
            && self.resolver.caller.is_traced_by_us();
        if is_staged { Ok(true) } else { self.permit(path, write).map(|()| false) }
    }

    pub(super) fn hand_over_staged(&mut self, found: &Found, flags: OFlags) -> Outcome {
        let real = File::from(found.open(OFlags::RDWR | OFlags::NONBLOCK, Mode::empty())?);
        let copy = File::from(rustix::fs::memfd_create("toolcell", MemfdFlags::CLOEXEC)?);
        if !flags.contains(OFlags::TRUNC) {
            let copied = content_of(&real).and_then(|content| copy.write_all_at(&content, 0));
            copied.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::FBIG))?;
        }
        let kept_flags = flags & (OFlags::ACCMODE | OFlags::APPEND | OFlags::NONBLOCK);
        let theirs =
            rustix::fs::open(own_link(&copy), kept_flags | OFlags::CLOEXEC, Mode::empty())?;
        // The lock goes when the last copy of that descriptor is closed, which is how the broker tells.
        rustix::fs::flock(&theirs, FlockOperation::NonBlockingLockShared)?;
        let answer = self.hand_over(theirs.as_fd(), flags)?;
        let path = found.path().into();
        self.belongings.staged.push(Staged { call: self.call, path, real, copy });
        Ok(answer)
    }
}

impl Staged {
    pub fn is_closed(&self) -> bool {
        self.copy.try_lock().is_ok()
    }

    /// Writes what the judge accepts to the real file. The error is the judge's note.
    pub fn finish(self, judge: &dyn Judge) -> Result<(), Vec<u8>> {
        let dropped = |error| judge.note_on_dropped(&self.path, &error);
        let content = content_of(&self.copy).map_err(dropped)?;
        let content = match judge.staged_content(&self.path, &content) {
            Ruling::Allow => content,
            Ruling::Install(other) => other,
            Ruling::Refuse(note) => return Err(note),
            // The writer has gone on, so there is nobody to hold while the host is asked.
            Ruling::Ask(notes) => return Err(notes.into_iter().next().unwrap_or_default()),
        };
        // Emptied first, so that no mixture of two contents is ever there to be read.
        self.real.set_len(0).and_then(|()| self.real.write_all_at(&content, 0)).map_err(dropped)
    }
}

/// Call it once for each descriptor, whose position it moves.
fn content_of(file: &File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if file.take(MAX_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}
