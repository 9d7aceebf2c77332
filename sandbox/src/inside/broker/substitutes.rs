//! Answers an `open` for reading with content from the judge, as for git's index beside hidden files.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use rustix::fs::{FileType, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

use super::resolve::{Found, own_link};
use super::{Answer, Halt, Outcome, Trap, Wait};
use crate::inside::arguments::At;
use crate::judge::{Reading, Ruling, Substitute};

impl Trap<'_> {
    /// `None` leaves the open to take its usual course.
    pub(super) fn substitute(&mut self, at: At, path: &[u8]) -> Option<Outcome> {
        let entry = self.resolver.entry(at.dir, path).ok()?;
        let named = entry.path.clone();
        let found @ Found::Entry(_) = self.resolver.follow(entry).ok()? else { return None };
        let real_path = found.path();
        // The judge must get nothing that the caller could not read itself.
        let is_readable = FileType::from_raw_mode(found.stat().ok()?.st_mode).is_file()
            && (self.spec.grant_of(real_path).is_some() || self.spec.is_private(real_path))
            && (!self.spec.brokers_reads() || matches!(self.judge.read(real_path), Ruling::Allow));
        if !is_readable {
            return None;
        }
        let link_of =
            |name| self.resolver.object_of(self.resolver.caller.proc_link(name).ok()?).ok();
        let (program, cwd) = (link_of("exe")?.path, link_of("cwd")?.path);
        let file = File::from(found.open(OFlags::NONBLOCK, Mode::empty()).ok()?);
        let reading = Reading { path: &named, file: &file, program: &program, cwd: &cwd };
        Some(match self.judge.substitute(reading)? {
            Substitute::NotYet => Err(Halt::Wait(Wait::Uninterruptible)),
            Substitute::Refusal(note) => self.obey(Ruling::Refuse(note)).map(|_| Answer::Done),
            Substitute::Content { bytes, modified } => in_memory(&bytes, modified)
                .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO).into())
                .and_then(|copy| self.hand_over(copy.as_fd(), OFlags::RDONLY)),
        })
    }
}

pub(super) fn in_memory(bytes: &[u8], modified: std::time::SystemTime) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("toolcell", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.set_modified(modified)?;
    File::open(own_link(&file))
}
