//! Tells whether a file is still what it was. It guards against accidents, not attackers.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::MAX_EDIT_BYTES;

/// Tells whether a file has changed since the model saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub(super) fn of_bytes(bytes: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        Self(hasher.finish())
    }

    /// A file that is too large to read goes by its change time, which no program can set back.
    pub(super) fn of_file(file: &File) -> io::Result<Self> {
        Self::of_content_or(file, |metadata| (metadata.ctime(), metadata.ctime_nsec()))
    }

    /// As [`Self::of_file`], but the same after a rename, which sets the change time.
    pub(super) fn across_renames(file: &File) -> io::Result<Self> {
        Self::of_content_or(file, |metadata| (metadata.mtime(), metadata.mtime_nsec()))
    }

    fn of_content_or(file: &File, time: fn(&Metadata) -> (i64, i64)) -> io::Result<Self> {
        let mut hasher = DefaultHasher::new();
        let metadata = file.metadata()?;
        if metadata.len() > MAX_EDIT_BYTES {
            (metadata.len(), time(&metadata)).hash(&mut hasher);
            return Ok(Self(hasher.finish()));
        }
        let (mut buffer, mut offset) = (vec![0; 64 << 10], 0);
        while let length @ 1.. = file.read_at(&mut buffer, offset)?
            && offset <= MAX_EDIT_BYTES
        {
            hasher.write(&buffer[..length]);
            offset += length as u64;
        }
        Ok(Self(hasher.finish()))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}
