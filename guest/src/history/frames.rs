//! Frames that can be read in either direction, and that show damage: length, payload, CRC-32, length.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::{Header, Op, Record, Trailer};

const WORD: u64 = 4;
const OVERHEAD: u64 = 3 * WORD;
/// More than a trailer with its longest list.
const MAX_PAYLOAD: u64 = 16 << 20;
/// How much is read at once. It starts small, since a list needs only two frames of each journal.
const WINDOWS: std::ops::RangeInclusive<u64> = 1024..=256 << 10;

pub(super) fn damage(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// Whether an error says that a file of the store is not as it was written.
pub fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

pub(super) fn append(frames: &mut Vec<u8>, value: &impl Serialize) -> io::Result<()> {
    let payload = postcard::to_stdvec(value).map_err(io::Error::other)?;
    let length = (payload.len() as u32).to_le_bytes();
    for part in [&length, &payload[..], &crc32fast::hash(&payload).to_le_bytes(), &length] {
        frames.extend_from_slice(part);
    }
    Ok(())
}

/// Reads the frames of a file, in bounded memory.
pub struct Reader {
    file: File,
    length: u64,
    window: Vec<u8>,
    window_start: u64,
}

impl Reader {
    /// For the file as long as it is now.
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file, window: Vec::new(), window_start: 0 })
    }

    /// The file itself.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Its length.
    pub fn end(&self) -> u64 {
        self.length
    }

    fn bytes(&mut self, start: u64, count: u64) -> io::Result<&[u8]> {
        if start + count > self.length {
            return Err(damage("it is cut short"));
        }
        let held = self.window.len() as u64;
        if start < self.window_start || start + count > self.window_start + held {
            let size = (2 * held).clamp(*WINDOWS.start(), *WINDOWS.end()).max(count);
            let is_backwards = start < self.window_start;
            self.window_start =
                if is_backwards { (start + count).saturating_sub(size) } else { start };
            self.window.resize(size.min(self.length - self.window_start) as usize, 0);
            (self.file.read_exact_at(&mut self.window, self.window_start))
                .inspect_err(|_| self.window.clear())?;
        }
        Ok(&self.window[(start - self.window_start) as usize..][..count as usize])
    }

    fn word(&mut self, start: u64) -> io::Result<u64> {
        Ok(u32::from_le_bytes(self.bytes(start, WORD)?.as_chunks().0[0]).into())
    }

    /// The frame that starts at `position`, which is moved past it.
    pub fn next<T: DeserializeOwned>(&mut self, position: &mut u64) -> io::Result<T> {
        let length = self.word(*position)?;
        if length > MAX_PAYLOAD {
            return Err(damage("a record has an impossible length"));
        }
        let frame = &self.bytes(*position, length + OVERHEAD)?[WORD as usize..];
        let (payload, end) = frame.split_at(length as usize);
        if end.as_chunks().0 != [crc32fast::hash(payload), length as u32].map(u32::to_le_bytes) {
            return Err(damage("a record fails its checksum"));
        }
        let value = postcard::from_bytes(payload).map_err(|_| damage("a record is malformed"))?;
        *position += length + OVERHEAD;
        Ok(value)
    }

    /// The record that ends at `position`, which is moved to its start.
    fn previous(&mut self, position: &mut u64) -> io::Result<Record> {
        let before = |count| position.checked_sub(count).ok_or_else(|| damage("it is cut short"));
        let start = before(self.word(before(WORD)?)? + OVERHEAD)?;
        *position = start;
        self.next(&mut { start })
    }

    /// The op that ends at `position`, or `None` once the header is reached.
    pub fn previous_op(&mut self, position: &mut u64) -> io::Result<Option<Op>> {
        let mut start = *position;
        match self.previous(&mut start)? {
            Record::Op(op) => {
                *position = start;
                Ok(Some(op))
            }
            Record::Header(_) if start == 0 => Ok(None),
            _ => Err(damage("its records are out of order")),
        }
    }

    /// The header, and where the ops start.
    pub fn header(&mut self) -> io::Result<(Header, u64)> {
        let mut position = 0;
        match self.next(&mut position)? {
            Record::Header(header) => Ok((header, position)),
            _ => Err(damage("it has no header")),
        }
    }

    /// Only a sealed journal has one.
    pub fn trailer(&mut self) -> io::Result<Trailer> {
        match self.previous(&mut { self.length })? {
            Record::Trailer(trailer) => Ok(trailer),
            _ => Err(damage("it has no trailer")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::format::What;
    use super::*;

    fn paths_backwards(bytes: &[u8]) -> io::Result<Vec<String>> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        let (mut reader, mut position) = (Reader::new(file)?, bytes.len() as u64);
        let ops = std::iter::from_fn(|| reader.previous_op(&mut position).transpose());
        ops.map(|op| Ok(op?.path.display().to_string())).collect()
    }

    fn journal_of(paths: &[String]) -> Vec<u8> {
        let mut bytes = Vec::new();
        append(&mut bytes, &Record::Header(Header::default())).unwrap();
        for path in paths {
            let op = Op { time: 0, path: path.into(), what: What::Created { is_dir: false } };
            append(&mut bytes, &Record::Op(op)).unwrap();
        }
        bytes
    }

    #[test]
    fn frames_of_any_length_are_read_backwards_across_windows() {
        let mut paths: Vec<String> = (1..300).map(|length| "x".repeat(length * 13)).collect();
        let bytes = journal_of(&paths);
        paths.reverse();
        assert_eq!(paths_backwards(&bytes).unwrap(), paths);
    }

    #[test]
    fn every_changed_byte_is_noticed() {
        let bytes = journal_of(&["a".into(), "b/c".into()]);
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            assert!(paths_backwards(&damaged).is_err_and(|error| is_damage(&error)), "byte {at}");
        }
    }
}
