//! The audit log: one line of JSON for each call, and for some events.

mod auditor;
mod events;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use serde_json::Value;
use toolcell_guest::lock;

pub(crate) use self::auditor::Auditor;
pub(crate) use self::events::Progress;
use crate::model::{AuditLog, Error};

/// For a call's outcome, beside its input.
const RESERVED_BYTES: u64 = 64 << 10;

fn open_to_append(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let (metadata, mut last) = (file.metadata()?, [b'\n']);
    if !metadata.is_file() {
        return Err(io::Error::other("it must be a regular file"));
    }
    if let Some(at) = metadata.len().checked_sub(1) {
        file.read_exact_at(&mut last, at)?;
    }
    // A line that a crash has torn must not take the next one with it.
    Ok((file, if last == [b'\n'] { Vec::new() } else { b"\n".into() }))
}

impl AuditLog {
    /// Opens it for appending, or creates it, readable by its owner alone.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            io::Result::Ok(Self { state: open_to_append(path)?.into(), path: path.canonicalize()? })
        };
        open().map_err(|cause| Error::Audit { path: path.into(), has_run: false, cause })
    }

    /// Makes sure that the line of a call with this much input can be written.
    pub(crate) fn reserve(&self, input_bytes: usize) -> Result<(), Error> {
        let (file, unwritten) = &mut *lock(&self.state);
        let mut reserve = || {
            // It may have been rotated or removed.
            if std::fs::metadata(&self.path).ok().map(|now| now.ino())
                != Some(file.metadata()?.ino())
            {
                let (reopened, separator) = open_to_append(&self.path)?;
                (*file, _) = (reopened, unwritten.splice(..0, separator));
            }
            flush(file, unwritten)?;
            let end = file.metadata()?.len();
            let wanted = 2 * input_bytes as u64 + RESERVED_BYTES;
            let size_limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
            if size_limit.is_some_and(|limit| end + wanted > limit) {
                return Err(Errno::FBIG.into());
            }
            match rustix::fs::fallocate(&*file, FallocateFlags::KEEP_SIZE, end, wanted) {
                Err(Errno::OPNOTSUPP) => match rustix::fs::fstatvfs(&*file) {
                    Ok(disk) if disk.f_bavail * disk.f_frsize > wanted => Ok(()),
                    _ => Err(Errno::NOSPC.into()),
                },
                reserved => io::Result::Ok(reserved?),
            }
        };
        reserve().map_err(|cause| Error::Audit { path: self.path.clone(), has_run: false, cause })
    }

    /// What cannot be written is kept, and no call runs until it has been.
    pub(crate) fn append(&self, line: &Value) -> Result<(), Error> {
        // Before the lock, which every client's calls wait for.
        let line = format!("{line}\n");
        let (file, unwritten) = &mut *lock(&self.state);
        unwritten.extend_from_slice(line.as_bytes());
        let failed = |cause| Error::Audit { path: self.path.clone(), has_run: true, cause };
        flush(file, unwritten).map_err(failed)
    }
}

fn flush(mut file: &File, unwritten: &mut Vec<u8>) -> io::Result<()> {
    while !unwritten.is_empty() {
        let written = file.write(unwritten)?;
        unwritten.drain(..written);
    }
    unwritten.shrink_to(4096);
    Ok(())
}
