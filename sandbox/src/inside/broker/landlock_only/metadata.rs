//! Performs `utimensat` and its older forms, which Landlock does not restrict.

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use rustix::io::Errno;

use crate::inside::arguments::Clock;
use crate::inside::arguments::Subject;
use crate::inside::broker::resolve::own_link;
use crate::inside::broker::{Outcome, Trap};
use crate::recorder::Intent;

impl Trap<'_> {
    pub(super) fn set_times(&mut self, subject: Subject, times: u64, clock: Clock) -> Outcome<()> {
        let (words, unit) = match clock {
            Clock::Seconds => (1, 0),
            Clock::Microseconds => (2, 1000),
            Clock::Nanoseconds => (2, 1),
        };
        let bytes =
            (times != 0).then(|| self.resolver.caller.bytes(times, 2 * words * 8)).transpose()?;
        let time = |index: usize| {
            let Some(bytes) = &bytes else { return Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }) };
            let word =
                |offset: usize| i64::from_ne_bytes(bytes.as_chunks().0[index * words + offset]);
            Ok::<_, Errno>(Timespec {
                tv_sec: word(0),
                tv_nsec: word(words - 1).checked_mul(unit).ok_or(Errno::INVAL)?,
            })
        };
        let times = Timestamps { last_access: time(0)?, last_modification: time(1)? };
        let file = self.metadata_of(subject)?;
        self.record_on(&file, |path| Intent::Attributes(path))?;
        // Through this link the kernel lands on the file itself, even if that is a symbolic link.
        Ok(rustix::fs::utimensat(CWD, own_link(&file.fd), &times, AtFlags::empty())?)
    }
}
