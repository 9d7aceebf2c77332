//! Makes a part of a [borrowed cache](crate::inside::view::borrowed) the cell's own, when a command changes it.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::io::Errno;

use crate::inside::broker::{Halt, Outcome, Trap, Wait};
use crate::inside::view::borrowed;

impl Trap<'_> {
    /// Does nothing unless a link has led the caller to `path`, in one of the host's caches.
    pub(in crate::inside::broker) fn take_over_borrowed(&mut self, path: &Path) -> Outcome<()> {
        let cache_of =
            |path: &Path| self.spec.borrowed_caches().find(|cache| path.starts_with(cache));
        let Some((link, target)) = self.resolver.borrowed_link.take() else { return Ok(()) };
        let Some(cache) = cache_of(path).and(cache_of(&target)) else { return Ok(()) };
        if self.spec.brokers_reads() {
            self.permit_read(&target)?;
        }
        let size = rustix::fs::lstat(&target)?.st_size;
        self.make_room(&link.path, link.dir.as_fd(), size)?;
        let bytes = borrowed::take_over(link.dir.as_fd(), &link.name, cache, &target)
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        self.count(&link.path, link.dir.as_fd(), bytes as i64);
        Err(Halt::Wait(Wait::Again))
    }
}
