//! Refuses a change for which the [disk's limits](crate::inside::disk) leave no room, and counts the others.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{FallocateFlags, FileType};
use rustix::io::Errno;

use crate::inside::arguments::{Subject, UnseenChange};
use crate::inside::broker::{Halt, Outcome, Trap};
use crate::inside::disk::Growth;
use crate::inside::holdings::space_of;
use crate::message::DiskLimit;

impl Trap<'_> {
    fn is_on_disk(&self, path: &Path, near: BorrowedFd<'_>) -> bool {
        match self.spec.grant_of(path) {
            Some(_) => true,
            None => self.spec.is_private(path) && self.disk.holds(near),
        }
    }

    /// Call it before anything of the change has happened. `near` is the file at `path`, or its folder.
    pub(in crate::inside::broker) fn make_room(
        &mut self,
        path: &Path,
        near: BorrowedFd<'_>,
        bytes: i64,
    ) -> Outcome<()> {
        if self.disk.has_plenty(bytes) || !self.is_on_disk(path, near) {
            return Ok(());
        }
        let Some(limit) = self.disk.limit_in_the_way(self.call, near, bytes) else { return Ok(()) };
        self.ledger.no_room = Some(limit);
        Err(if limit == DiskLimit::Cap { Errno::DQUOT } else { Errno::NOSPC }.into())
    }

    /// The count that a change at `path` goes into, if there is one.
    pub(in crate::inside::broker) fn growth_at(
        &mut self,
        path: &Path,
        near: BorrowedFd<'_>,
    ) -> Option<&mut Growth> {
        (self.disk.growth.is_some() && self.is_on_disk(path, near)).then_some(())?;
        self.disk.growth.as_mut()
    }

    pub(in crate::inside::broker) fn count(
        &mut self,
        path: &Path,
        near: BorrowedFd<'_>,
        bytes: i64,
    ) {
        let call = self.call;
        self.growth_at(path, near).into_iter().for_each(|growth| growth.add(call, bytes));
    }

    /// Call it for each regular file that is opened for writing, before anything changes it.
    pub(super) fn follow_growth(
        &mut self,
        path: &Path,
        near: BorrowedFd<'_>,
        file: BorrowedFd<'_>,
    ) -> Outcome<()> {
        let call = self.call;
        Ok(self.growth_at(path, near).map_or(Ok(()), |growth| growth.follow(call, file))?)
    }

    pub(super) fn count_removal(&mut self, entry: &super::Entry) {
        let call = self.call;
        if let (Ok(file), Some(growth)) =
            (&entry.stat, self.growth_at(&entry.path, entry.dir.as_fd()))
        {
            growth.note_removed(call, file);
        }
    }

    /// `fallocate` takes any amount at once, so no look could come in time. The kernel then performs it.
    pub(super) fn allocate(&mut self, fd: i32, mode: u32, (offset, length): (i64, i64)) -> Outcome {
        let frees = FallocateFlags::PUNCH_HOLE | FallocateFlags::COLLAPSE_RANGE;
        if let Ok(file) = self.find_subject(Subject::Fd(fd))
            && FileType::from_raw_mode(file.stat.st_mode).is_file()
            && !FallocateFlags::from_bits_retain(mode).intersects(frees)
            && offset >= 0
            // The kernel refuses more, with the error that names that limit.
            && let Some(end) = offset.checked_add(length).filter(|&end| end as u64 <= self.spec.limits.file_bytes)
        {
            let is_there =
                (end.min(file.stat.st_size) - offset).clamp(0, space_of(&file.stat) as i64);
            if length > is_there {
                self.make_room(&file.path, file.fd.as_fd(), length - is_there)?;
            }
        }
        if mode != 0 {
            self.record_unseen(UnseenChange::Content(fd))?;
        }
        Err(Halt::PassOn)
    }
}
