//! Opens files for reading, where a deny rule could match among them.
//!
//! Landlock needs the right to read a file in order to run it, so it cannot hide one from a cell that
//! builds and runs programs beside it. It lets these opens through, and so none is ever passed on.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::SystemTime;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags};

use crate::inside::arguments::At;
use crate::inside::broker::resolve::{Found, kind_of};
use crate::inside::broker::substitutes::in_memory;
use crate::inside::broker::{Halt, Outcome, Trap, Wait};
use crate::judge::Blank;
use crate::kind::Kind;
use crate::message::Refusal;

impl Trap<'_> {
    pub(in crate::inside::broker) fn open_to_read(&mut self, at: At, flags: OFlags) -> Outcome {
        let thread = self.resolver.caller.thread;
        let (file, is_fifo) = match self.state.waiting_readers.remove(&thread) {
            Some(fifo) => (fifo, true),
            None => self.open_checked(at, flags)?,
        };
        if !flags.contains(OFlags::NONBLOCK) {
            if is_fifo && !has_met_a_writer(&file)? {
                self.state.waiting_readers.insert(thread, file);
                return Err(Halt::Wait(Wait::Retry));
            }
            rustix::fs::fcntl_setfl(&file, flags)?;
        }
        self.hand_over(file.as_fd(), flags)
    }

    fn open_checked(&mut self, at: At, flags: OFlags) -> Outcome<(OwnedFd, bool)> {
        let path = self.resolver.caller.path(at.path)?;
        let entry = self.resolver.entry(at.dir, &path)?;
        let follows = !flags.contains(OFlags::NOFOLLOW) || entry.has_final_slash();
        let checks = self.spec.brokers_reads();
        if checks
            && entry.kind() == Some(Kind::Link)
            && let Some(blank) = self.permit_read_or_blank(&entry.path)?
        {
            return Ok((blank, false));
        }
        let found = if follows { self.resolver.follow(entry)? } else { Found::Entry(entry) };
        let (path, stat) = (found.path(), found.stat()?);
        if self.is_in_store(path) {
            return Err(Errno::ACCESS.into());
        }
        // As with stand-ins, names stay visible.
        if checks
            && kind_of(&stat) != Kind::Dir
            && let Some(blank) = self.permit_read_or_blank(path)?
        {
            return Ok((blank, false));
        }
        // It exists, and must not be created if the host removes it now.
        let own_flags = (flags - OFlags::CREATE) | OFlags::NONBLOCK;
        let opened = if path == Path::new("/dev/tty") {
            let terminal = self.controlling_terminal().ok_or(Errno::NXIO)?;
            rustix::fs::open(terminal, own_flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())
        } else {
            found
                .open(own_flags, Mode::empty())
                .inspect(|file| self.resolver.note_opened(file, path))
        };
        match opened {
            Err(Errno::AGAIN) if !flags.contains(OFlags::NONBLOCK) => Err(Halt::Wait(Wait::Retry)),
            // A pipe without a name does not wait for a writer.
            file => Ok((
                file?,
                FileType::from_raw_mode(stat.st_mode) == FileType::Fifo && path.is_absolute(),
            )),
        }
    }

    fn permit_read_or_blank(&mut self, path: &Path) -> Outcome<Option<OwnedFd>> {
        let Some(Blank { text, note }) = self.judge.blank_for(&mut self.resolver, path) else {
            return self.permit_read(path).map(|()| None);
        };
        if !note.is_empty() {
            self.ledger.refuse(Refusal::Ruled(note));
        }
        Ok(Some(in_memory(&text, SystemTime::now()).map_err(|_| Errno::NOMEM)?.into()))
    }

    pub(in crate::inside::broker) fn permit_read(&mut self, path: &Path) -> Outcome<()> {
        // The broker may read its own memory and the host's terminals, and must not lend that right.
        let process = path
            .strip_prefix("/proc")
            .ok()
            .and_then(|rest| rest.iter().next()?.to_str()?.parse().ok());
        let is_for_anyone =
            ["stat", "statm", "status", "cmdline", "comm"].iter().any(|name| path.ends_with(name));
        let is_closed = process.is_some_and(|id: u32| {
            path.ends_with("mem") || (id == std::process::id() && !is_for_anyone)
        });
        if is_closed || self.owns_device(path) == Some(false) {
            return Err(Errno::ACCESS.into());
        }
        // A file that the host has replaced still holds the old secret.
        let name = path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(Path::new);
        name.into_iter()
            .chain([path])
            .try_for_each(|path| self.obey(self.judge.read(path)).map(drop))
    }
}

/// Whether a blocking open of this FIFO would have returned by now.
fn has_met_a_writer(fifo: &OwnedFd) -> Result<bool, Errno> {
    let (_reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    // This takes nothing out, and gives 0 only if there is neither a writer nor anything to read.
    let has_writer = rustix::pipe::tee(fifo, writer, 1, SpliceFlags::NONBLOCK) != Ok(0);
    Ok(has_writer
        || poll(&mut [PollFd::new(fifo.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1))
}
