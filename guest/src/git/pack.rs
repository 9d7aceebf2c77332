//! Reads one object from a pack of git's. A command can have written any bytes there.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use flate2::bufread::ZlibDecoder;

use super::index::take_varint;

/// A commit or a tree that is larger counts as missing.
pub(super) const MAX_OBJECT_BYTES: u64 = 8 << 20;
const MAX_CACHED_BYTES: usize = 16 << 20;
/// git's own default is 50.
const MAX_DELTA_DEPTH: u16 = 300;
const FANOUT_START: u64 = 8;
const IDS_START: u64 = FANOUT_START + 256 * 4;

/// The number that a pack gives to an object's kind, and its content.
pub(super) type Packed = (u8, Rc<Vec<u8>>);

pub(super) struct Pack {
    /// In version 2.
    index: File,
    data: File,
    /// By offset. Trees of neighbouring commits are made from the same bases.
    cache: HashMap<u64, Packed>,
    cached_bytes: usize,
}

pub(super) fn inflate(compressed: impl BufRead) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    ZlibDecoder::new(compressed).take(MAX_OBJECT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

impl Pack {
    pub fn new(index: File, data: File) -> Self {
        Self { index, data, cache: HashMap::new(), cached_bytes: 0 }
    }

    /// Nothing here checks that the content is that of `id`.
    pub fn read(&mut self, id: &[u8]) -> Option<Packed> {
        self.read_at(self.offset_of(id)?, id.len(), MAX_DELTA_DEPTH)
    }

    fn number<const N: usize>(&self, at: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.index.read_exact_at(&mut bytes[8 - N..], at).ok()?;
        Some(u64::from_be_bytes(bytes))
    }

    fn offset_of(&self, id: &[u8]) -> Option<u64> {
        const IS_LARGE: u64 = 1 << 31;
        let ids_up_to = |first_byte: u8| self.number::<4>(FANOUT_START + 4 * u64::from(first_byte));
        let (first, length) = (*id.first()?, id.len() as u64);
        let mut range = first.checked_sub(1).map_or(Some(0), ids_up_to)?..ids_up_to(first)?;
        let mut other = vec![0; id.len()];
        let position = loop {
            let middle = (!range.is_empty()).then(|| range.start.midpoint(range.end))?;
            self.index.read_exact_at(&mut other, IDS_START + middle * length).ok()?;
            match other.as_slice().cmp(id) {
                std::cmp::Ordering::Less => range.start = middle + 1,
                std::cmp::Ordering::Greater => range.end = middle,
                std::cmp::Ordering::Equal => break middle,
            }
        };
        // After the ids come their checksums, their offsets, and the offsets that need eight bytes.
        let count = ids_up_to(u8::MAX)?;
        let offsets = IDS_START + count * (length + 4);
        match self.number::<4>(offsets + position * 4)? {
            offset if offset < IS_LARGE => Some(offset),
            large => self.number::<8>(offsets + count * 4 + (large - IS_LARGE) * 8),
        }
    }

    fn read_at(&mut self, offset: u64, id_length: usize, depth: u16) -> Option<Packed> {
        const DELTA_BY_OFFSET: u8 = 6;
        const DELTA_BY_ID: u8 = 7;
        if let Some(known) = self.cache.get(&offset) {
            return Some(known.clone());
        }
        let mut head = [0; 64];
        let head_length = self.data.read_at(&mut head, offset).ok()?;
        let mut rest = &head[..head_length];
        let kind = rest.first()? >> 4 & 7;
        take_size(&mut rest)?;
        let base = match kind {
            DELTA_BY_OFFSET => Some(offset.checked_sub(take_varint(&mut rest)? as u64)?),
            DELTA_BY_ID => Some(self.offset_of(rest.split_off(..id_length)?)?),
            _ => None,
        };
        let base = match base {
            Some(base) => Some(self.read_at(base, id_length, depth.checked_sub(1)?)?),
            None => None,
        };
        self.data.seek(SeekFrom::Start(offset + (head_length - rest.len()) as u64)).ok()?;
        let bytes = inflate(BufReader::with_capacity(2048, &self.data))?;
        let packed = match base {
            Some((kind, base)) => (kind, Rc::new(apply_delta(&base, &bytes)?)),
            None => (kind, Rc::new(bytes)),
        };
        self.cached_bytes += packed.1.len();
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.cache, self.cached_bytes) = Default::default();
        }
        self.cache.insert(offset, packed.clone());
        Some(packed)
    }
}

/// Passes over a length. It is not needed, since the object's id shows whether the content is right.
fn take_size(rest: &mut &[u8]) -> Option<()> {
    rest.split_off(..=rest.iter().position(|byte| byte & 0x80 == 0)?).map(drop)
}

pub(crate) fn apply_delta(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    take_size(&mut delta)?;
    take_size(&mut delta)?;
    let mut result = Vec::new();
    while let Some(&order) = delta.split_off_first() {
        if order & 0x80 == 0 {
            result.extend(delta.split_off(..usize::from(order))?);
        } else {
            // Each of its seven bits says whether a byte of the start or the length follows.
            let mut fields = [0; 8];
            for bit in (0..7).filter(|bit| order >> bit & 1 == 1) {
                fields[bit] = *delta.split_off_first()?;
            }
            let fields = u64::from_le_bytes(fields);
            let length = Some(fields >> 32).filter(|&length| length > 0).unwrap_or(0x10000);
            result.extend(base.get(fields as u32 as usize..)?.get(..length as usize)?);
        }
        if result.len() as u64 > MAX_OBJECT_BYTES {
            return None;
        }
    }
    Some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delta_copies_and_inserts_within_its_bounds() {
        // The two sizes, a copy of 5 bytes from offset 6, and an insertion of 1.
        let delta = [11, 6, 0x91, 6, 5, 1, b'!'];
        assert_eq!(apply_delta(b"hello world", &delta).unwrap(), b"world!");
        assert_eq!(apply_delta(b"hello worl", &delta), None);
        assert_eq!(apply_delta(b"hello world", &delta[..6]), None);
    }
}
