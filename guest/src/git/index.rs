//! git's index, as far as hidden files need it. A command can have written any bytes there.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::id::id_of;

const MAX_BYTES: u64 = 256 << 20;
const HASH_LENGTHS: [usize; 2] = [20, 32];
/// Offsets in an entry.
const CTIME: usize = 0;
const MTIME: usize = 8;
const MODE: usize = 24;
const SIZE: usize = 36;
const HASH: usize = 40;

pub(crate) struct Index {
    bytes: Vec<u8>,
    hash_length: usize,
}

/// One entry of an [`Index`], by its offset.
#[derive(Clone, Copy)]
pub(crate) struct Entry(usize);

impl Index {
    /// `None` if it is in a form that this does not know.
    pub fn read(file: &File) -> Option<Self> {
        let mut bytes = Vec::new();
        file.metadata().ok().filter(|file| file.len() < MAX_BYTES)?;
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Self::parse(bytes)
    }

    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let fits = |&length: &usize| for_each_entry(&bytes, length, |_, _| {}).is_some();
        Some(Self { hash_length: HASH_LENGTHS.into_iter().find(fits)?, bytes })
    }

    /// Visits each entry with its path, which is relative to the work tree.
    pub fn entries(&self, mut visit: impl FnMut(&Path, Entry)) {
        for_each_entry(&self.bytes, self.hash_length, |name, offset| {
            visit(Path::new(OsStr::from_bytes(name)), Entry(offset));
        });
    }

    fn field(&self, Entry(start): Entry, offset: usize) -> u32 {
        number_at(&self.bytes, start + offset).unwrap_or_default()
    }

    /// Returns whether that changed anything.
    fn set_field(&mut self, entry: Entry, offset: usize, value: u32) -> bool {
        let is_new = self.field(entry, offset) != value;
        self.bytes[entry.0 + offset..][..4].copy_from_slice(&value.to_be_bytes());
        is_new
    }

    /// The file's modification time, in seconds.
    pub fn modified(&self, entry: Entry) -> u32 {
        self.field(entry, MTIME)
    }

    pub fn set_modified(&mut self, entry: Entry, seconds: u32) {
        self.set_field(entry, MTIME, seconds);
    }

    pub fn is_executable(&self, entry: Entry) -> bool {
        self.field(entry, MODE) & 0o100 != 0
    }

    /// `None` if git has blanked it, as it does to make itself read the file.
    pub fn size(&self, entry: Entry) -> Option<u32> {
        Some(self.field(entry, SIZE)).filter(|&size| size > 0 || self.holds(entry, b""))
    }

    /// The id of the entry's content.
    pub fn object(&self, Entry(start): Entry) -> &[u8] {
        &self.bytes[start + HASH..][..self.hash_length]
    }

    /// All of the entry but its name and stat data: its mode, and its id with its flags.
    pub fn staged(&self, entry: Entry) -> (u32, &[u8]) {
        (self.field(entry, MODE), &self.bytes[entry.0 + HASH..][..self.hash_length + 2])
    }

    /// Whether git expects the entry's content in the work tree, but has neither written nor seen it there.
    pub fn is_unconfirmed(&self, entry: Entry) -> bool {
        /// Unmerged, assumed unchanged, or with a flag for a sparse checkout or `add -N`.
        const SPECIAL: u32 = 0xf000;
        let flags = self.field(entry, HASH + self.hash_length - 2);
        self.field(entry, CTIME) == 0 && self.modified(entry) == 0 && flags & SPECIAL == 0
    }

    /// Whether the entry is for this content.
    pub fn holds(&self, entry: Entry, content: &[u8]) -> bool {
        self.object(entry) == id_of("blob", content, self.hash_length)
    }

    /// Whether the entry has the times, to the nanosecond, and the size of `file`.
    pub fn describes(&self, entry: Entry, file: &Metadata) -> bool {
        let telling = |(offset, _): &(usize, u32)| *offset < MTIME + 8 || *offset == SIZE;
        stat_fields(file)
            .into_iter()
            .filter(telling)
            .all(|(offset, value)| self.field(entry, offset) == value)
    }

    /// Makes git take `file` for the entry's content, without reading it. Returns whether that changed anything.
    pub fn describe(&mut self, entry: Entry, file: &Metadata) -> bool {
        let changes = stat_fields(file).map(|(offset, value)| self.set_field(entry, offset, value));
        changes.contains(&true)
    }

    /// Gives `entry` the stat data of an entry of another index, or else none, which makes git read the
    /// file. Returns whether that changed anything.
    pub fn copy_stat(&mut self, entry: Entry, from: Option<(&Self, Entry)>) -> bool {
        let mut is_changed = false;
        for offset in (CTIME..HASH).step_by(4).filter(|&offset| offset != MODE) {
            let value = from.map_or(0, |(other, entry)| other.field(entry, offset));
            is_changed |= self.set_field(entry, offset, value);
        }
        is_changed
    }

    /// Brings the checksum up to date, unless the index does without one (`index.skipHash`).
    pub fn seal(&mut self) {
        let (content, checksum) = self.bytes.split_at(self.bytes.len() - self.hash_length);
        if checksum.iter().any(|&byte| byte != 0) {
            let (end, checksum) = (content.len(), self.hash(content));
            self.bytes[end..].copy_from_slice(&checksum);
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    fn hash(&self, bytes: &[u8]) -> Vec<u8> {
        if self.hash_length == 20 {
            Sha1::digest(bytes).to_vec()
        } else {
            Sha256::digest(bytes).to_vec()
        }
    }
}

/// What git caches of a file, by offset. It keeps the low 32 bits of each.
fn stat_fields(file: &Metadata) -> [(usize, u32); 9] {
    [
        (CTIME, file.ctime() as u32),
        (CTIME + 4, file.ctime_nsec() as u32),
        (MTIME, file.mtime() as u32),
        (MTIME + 4, file.mtime_nsec() as u32),
        (16, file.dev() as u32),
        (20, file.ino() as u32),
        (28, file.uid()),
        (32, file.gid()),
        (SIZE, file.len() as u32),
    ]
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
    /// The length that the flags give for any name this long or longer.
    const LONG_NAME: usize = 0xfff;
    /// In version 4 a few bytes can repeat a whole name, so a longer one would cost too much time.
    const MAX_NAME: usize = 16 << 10;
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
        if name.len() > MAX_NAME || name.len().min(LONG_NAME) != flags as usize & LONG_NAME {
            return None;
        }
        visit(&name, entry);
        let length = bytes.len() - rest.len() + 1 - entry;
        entry += if version == 4 { length } else { length.next_multiple_of(8) };
    }
    Some(())
}

pub(super) fn take_varint(rest: &mut &[u8]) -> Option<usize> {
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

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn every_version_that_git_writes_is_read() {
        for (hash, version) in [("sha1", 2), ("sha1", 4), ("sha256", 4)] {
            let dir = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q --object-format={hash}; mkdir d; echo one >d/a; echo three >d/ab
                git add d; git update-index --index-version {version}"
            );
            let mut git = Command::new("sh");
            git.args(["-ec", &script]).current_dir(&dir).env_clear();
            assert!(
                git.envs(std::env::vars_os().filter(|(name, _)| name == "PATH"))
                    .status()
                    .unwrap()
                    .success()
            );

            let index =
                Index::parse(std::fs::read(dir.path().join(".git/index")).unwrap()).unwrap();
            let mut found = Vec::new();
            index
                .entries(|name, entry| found.push((name.to_owned(), index.holds(entry, b"one\n"))));
            assert_eq!(found, [("d/a".into(), true), ("d/ab".into(), false)]);
        }
    }
}
