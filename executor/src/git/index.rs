//! git's index, as far as hidden files need it.
//!
//! git reads a tracked file unless its size and time equal those in the index, and that time is older
//! than the index itself. Reading a hidden file fails, so both must be made to hold.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, Mode, OFlags};
use sha1::{Digest, Sha1};
use sha2::Sha256;
use toolcell_sandbox::Look;

use crate::files::{open_exactly, open_regular};
use crate::leftovers::Staging;

const MAX_INDEX_BYTES: u64 = 256 << 20;
const HASH_LENGTHS: [usize; 2] = [20, 32];
/// Offsets in an entry.
const MTIME: usize = 8;
const MODE: usize = 24;
const SIZE: usize = 36;
const HASH: usize = 40;

pub(crate) struct Index {
    path: PathBuf,
    metadata: Metadata,
    bytes: Vec<u8>,
    hash_length: usize,
}

/// Differs whenever the file has been written or replaced.
pub(crate) type Stamp = (u64, i64, i64);

pub(crate) fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
}

impl Index {
    /// `None` if there is none, or it is in a form that this does not know.
    pub fn read(path: &Path) -> Option<Self> {
        let (file, mut bytes) = (open_regular(path).ok()?, Vec::new());
        let metadata = file.metadata().ok().filter(|metadata| metadata.len() < MAX_INDEX_BYTES)?;
        file.take(MAX_INDEX_BYTES).read_to_end(&mut bytes).ok()?;
        let fits = |&length: &usize| for_each_entry(&bytes, length, |_, _| {}).is_some();
        let hash_length = HASH_LENGTHS.into_iter().find(fits)?;
        Some(Self { path: path.into(), metadata, bytes, hash_length })
    }

    fn field(&self, entry: usize, offset: usize) -> u32 {
        number_at(&self.bytes, entry + offset).unwrap_or_default()
    }

    fn entries(&self, mut visit: impl FnMut(&Path, usize)) {
        for_each_entry(&self.bytes, self.hash_length, |name, entry| {
            visit(Path::new(OsStr::from_bytes(name)), entry);
        });
    }

    /// What is recorded of each of `names`, which are relative to the work tree.
    pub fn looks_of(&self, names: &[&Path]) -> Vec<Option<Look>> {
        let positions: HashMap<&OsStr, usize> =
            names.iter().map(|name| name.as_os_str()).zip(0..).collect();
        let mut looks = vec![None; names.len()];
        self.entries(|name, entry| {
            if let Some(&position) = positions.get(name.as_os_str()) {
                let seconds = self.field(entry, MTIME);
                let nanoseconds = self.field(entry, MTIME + 4);
                looks[position] = Some(Look {
                    size: self.field(entry, SIZE).into(),
                    modified: UNIX_EPOCH + Duration::new(seconds.into(), nanoseconds),
                    is_executable: self.field(entry, MODE) & 0o100 != 0,
                });
            }
        });
        looks
    }

    /// Makes the recorded time of each hidden file older than the index, and gives it back a size that
    /// git has blanked for being as new. Both are only a cache: the host's git finds that the time
    /// differs, reads the file, and records it anew.
    pub fn backdate(self, if_hidden: impl Fn(&Path) -> Option<Metadata>) -> Option<Patched> {
        let written = self.metadata.mtime() as u32;
        let empty_file = self.hash(b"blob 0\0");
        let mut fields = Vec::new();
        self.entries(|name, entry| {
            let time = self.field(entry, MTIME);
            let is_blanked = time != 0
                && self.field(entry, SIZE) == 0
                && !self.bytes[entry + HASH..].starts_with(&empty_file);
            if let Some(size) =
                (time >= written || is_blanked).then(|| Some(if_hidden(name)?.len())).flatten()
            {
                fields.push((entry + MTIME, time.min(written).saturating_sub(2)));
                fields.extend(is_blanked.then_some((entry + SIZE, size.max(1) as u32)));
            }
        });
        if fields.is_empty() {
            return None;
        }
        let modified = self.metadata.modified().ok()?;
        Some(self.patch(fields, modified))
    }

    /// Without a stand-in a hidden file shows its real time, so it is the index that must get newer. That
    /// would vouch for every file of its second: the others are backdated, and the hidden ones must be
    /// unchanged to the nanosecond.
    pub fn postdate(self, if_hidden: impl Fn(&Path) -> Option<Metadata>) -> Option<Patched> {
        let written = self.metadata.mtime() as u32;
        let mut fields = Vec::new();
        let mut hidden = Vec::new();
        self.entries(|name, entry| {
            match (self.field(entry, MTIME) >= written).then(|| if_hidden(name)) {
                Some(Some(_)) => hidden.push((name.to_owned(), entry)),
                Some(None) => fields.push((entry + MTIME, written.saturating_sub(2))),
                None => {}
            }
        });
        // Until that second is over, a file could still change without its time showing it.
        let next_second = UNIX_EPOCH + Duration::new(u64::from(written) + 1, 20_000_000);
        if hidden.is_empty() || next_second > SystemTime::now() + Duration::from_secs(2) {
            return None;
        }
        std::thread::sleep(next_second.duration_since(SystemTime::now()).unwrap_or_default());
        for (name, entry) in hidden {
            let times = if_hidden(&name).map(|file| {
                [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()]
                    .map(|part| part as u32)
            });
            if times != Some([0, 4, 8, 12].map(|offset| self.field(entry, offset))) {
                fields.push((entry + MTIME, written.saturating_sub(2)));
            }
        }
        Some(self.patch(fields, next_second))
    }

    fn patch(mut self, fields: Vec<(usize, u32)>, modified: SystemTime) -> Patched {
        for (offset, value) in fields {
            self.bytes[offset..][..4].copy_from_slice(&value.to_be_bytes());
        }
        self.bytes.truncate(self.bytes.len() - self.hash_length);
        self.bytes.extend(self.hash(&self.bytes));
        Patched { index: self, modified }
    }

    fn hash(&self, bytes: &[u8]) -> Vec<u8> {
        if self.hash_length == 20 {
            Sha1::digest(bytes).to_vec()
        } else {
            Sha256::digest(bytes).to_vec()
        }
    }
}

/// An index with changes that are yet to be stored.
pub(crate) struct Patched {
    index: Index,
    modified: SystemTime,
}

impl Patched {
    /// Under git's own lock. That is taken last, since git stops at one that a kill has left.
    pub fn store(&self, staging: &Staging) -> io::Result<()> {
        const LOCK: &str = "index.lock";
        let Index { path, metadata, bytes, .. } = &self.index;
        let dir = open_exactly(path.parent().unwrap_or(path), OFlags::PATH)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&dir, staging.name(), flags, Mode::RUSR)?);
        file.write_all(bytes)?;
        std::os::unix::fs::fchown(&file, Some(metadata.uid()), Some(metadata.gid()))?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(metadata.mode() & 0o666))?;
        file.set_modified(self.modified)?;
        file.sync_all()?;

        rustix::fs::openat(&dir, LOCK, flags, Mode::RUSR)?;
        let stored = match path.symlink_metadata() {
            Ok(now) if stamp(&now) == stamp(metadata) => {
                rustix::fs::renameat(&dir, staging.name(), &dir, "index").map_err(io::Error::from)
            }
            _ => Err(io::ErrorKind::ResourceBusy.into()),
        };
        rustix::fs::unlinkat(&dir, LOCK, AtFlags::empty())?;
        stored
    }
}

fn number_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Visits each entry's name and offset. `None` if the bytes are no index with hashes of this length.
fn for_each_entry(
    bytes: &[u8],
    hash_length: usize,
    mut visit: impl FnMut(&[u8], usize),
) -> Option<()> {
    const EXTENDED: u32 = 0x4000;
    const LONG_NAME: usize = 0xfff;
    let bytes = bytes.get(..bytes.len().checked_sub(hash_length)?)?;
    let version = number_at(bytes, 4).filter(|version| (2..=4).contains(version))?;
    let (mut entry, mut name) = (12, Vec::new());
    for _ in 0..number_at(bytes, 8).filter(|_| bytes.starts_with(b"DIRC"))? {
        let flags = number_at(bytes, entry + HASH + hash_length - 2)? & 0xffff;
        let mut rest =
            bytes.get(entry + HASH + hash_length + if flags & EXTENDED == 0 { 2 } else { 4 }..)?;
        // Version 4 gives a name as what to drop from the one before, and what to add.
        let dropped = if version == 4 { take_varint(&mut rest)? } else { name.len() };
        name.truncate(name.len().checked_sub(dropped)?);
        name.extend(rest.split_off(..rest.iter().position(|&byte| byte == 0)?)?);
        if name.len() > LONG_NAME || name.len() != flags as usize & LONG_NAME {
            return None;
        }
        visit(&name, entry);
        let length = bytes.len() - rest.len() + 1 - entry;
        entry += if version == 4 { length } else { length.next_multiple_of(8) };
    }
    Some(())
}

fn take_varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *rest.split_off_first()?;
        value = value.checked_mul(128)? | usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}
