//! Shows a file as text with plain newlines, and maps that text back to the file's own bytes, so
//! that an edit leaves every other byte as it was.

use std::borrow::Cow;

use encoding_rs::{Encoding, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const SNIFFED_BYTES: usize = 8192;

/// How a file's bytes stand for characters.
#[derive(Clone, Copy)]
pub(super) struct Codec {
    encoding: &'static Encoding,
    bom_length: usize,
}

/// Whether the start of a file is something other than text.
pub(super) fn looks_binary(bytes: &[u8]) -> bool {
    let is_utf16 = Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8);
    !is_utf16 && bytes[..bytes.len().min(SNIFFED_BYTES)].contains(&0)
}

impl Codec {
    pub fn detect(bytes: &[u8]) -> Self {
        let (encoding, bom_length) = Encoding::for_bom(bytes).unwrap_or_else(|| (guess(bytes), 0));
        Self { encoding, bom_length }
    }

    pub fn name(self) -> &'static str {
        self.encoding.name()
    }

    pub fn is_utf16(self) -> bool {
        self.encoding == UTF_16LE || self.encoding == UTF_16BE
    }

    pub fn bom(self, bytes: &[u8]) -> &[u8] {
        &bytes[..self.bom_length]
    }

    /// The text as Read shows it: no byte order mark, and LF for CRLF.
    pub fn text(self, bytes: &[u8]) -> Cow<'_, str> {
        if self.encoding == UTF_8
            && let Ok(text) = std::str::from_utf8(&bytes[self.bom_length..])
            && !text.contains('\r')
        {
            return text.into();
        }
        let mut text = String::with_capacity(bytes.len());
        self.for_each_shown_char(bytes, |character, _| text.push(character));
        text.into()
    }

    /// For each of the ascending `offsets` into [`Codec::text`], the offset into `bytes`.
    pub fn byte_offsets(self, bytes: &[u8], offsets: &[usize]) -> Vec<usize> {
        let mut found = Vec::with_capacity(offsets.len());
        let mut position = 0;
        self.for_each_shown_char(bytes, |character, start| {
            while offsets.get(found.len()) == Some(&position) {
                found.push(start);
            }
            position += character.len_utf8();
        });
        found.resize(offsets.len(), bytes.len());
        found
    }

    /// Fails with the first character that the encoding does not have.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, char> {
        if self.is_utf16() {
            let to_bytes =
                if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(text.encode_utf16().flat_map(to_bytes).collect());
        }
        let is_missing =
            |character: &char| self.encoding.encode(character.encode_utf8(&mut [0; 4])).2;
        match self.encoding.encode(text) {
            (bytes, _, false) => Ok(bytes.into_owned()),
            _ => Err(text.chars().find(is_missing).unwrap_or(char::REPLACEMENT_CHARACTER)),
        }
    }

    /// Visits each character with the offset of its first byte. A CRLF is one `\n`.
    fn for_each_shown_char(self, bytes: &[u8], mut visit: impl FnMut(char, usize)) {
        let mut held_return = None;
        self.for_each_char(&bytes[self.bom_length..], |character, start| {
            let start = start + self.bom_length;
            match (held_return.take(), character) {
                (Some(pair_start), '\n') => return visit('\n', pair_start),
                (Some(lone_start), _) => visit('\r', lone_start),
                (None, _) => {}
            }
            if character == '\r' { held_return = Some(start) } else { visit(character, start) }
        });
        if let Some(start) = held_return {
            visit('\r', start);
        }
    }

    fn for_each_char(self, bytes: &[u8], mut visit: impl FnMut(char, usize)) {
        let mut start = 0;
        if self.encoding == UTF_8 {
            for chunk in bytes.utf8_chunks() {
                for (offset, character) in chunk.valid().char_indices() {
                    visit(character, start + offset);
                }
                start += chunk.valid().len();
                if !chunk.invalid().is_empty() {
                    visit(char::REPLACEMENT_CHARACTER, start);
                    start += chunk.invalid().len();
                }
            }
        } else if self.is_utf16() {
            let from_bytes =
                if self.encoding == UTF_16LE { u16::from_le_bytes } else { u16::from_be_bytes };
            let (units, odd_byte) = bytes.as_chunks();
            for character in char::decode_utf16(units.iter().copied().map(from_bytes)) {
                let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
                visit(character, start);
                start += 2 * character.len_utf16();
            }
            if !odd_byte.is_empty() {
                visit(char::REPLACEMENT_CHARACTER, start);
            }
        } else {
            // `guess` chose an encoding without shift states in which these bytes have no errors.
            let mut decoder = self.encoding.new_decoder_without_bom_handling();
            let mut decoded = String::with_capacity(32);
            for end in 1..=bytes.len() {
                let _ = decoder.decode_to_string(&bytes[end - 1..end], &mut decoded, false);
                if !decoded.is_empty() {
                    for character in decoded.drain(..) {
                        visit(character, start);
                    }
                    start = end;
                }
            }
        }
    }
}

fn guess(bytes: &[u8]) -> &'static Encoding {
    if std::str::from_utf8(bytes).is_ok() {
        return UTF_8;
    }
    // UTF-8 with a few stray bytes is still UTF-8.
    let (mut valid, mut invalid) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        valid += chunk.valid().chars().filter(|character| !character.is_ascii()).count();
        invalid += usize::from(!chunk.invalid().is_empty());
    }
    if valid > invalid {
        return UTF_8;
    }
    // The detector needs more text than a short comment gives, but kana come about by no accident.
    if let Some(text) = SHIFT_JIS.decode_without_bom_handling_and_without_replacement(bytes) {
        let kana = text.chars().filter(|character| ('ぁ'..='ヶ').contains(character)).count();
        if kana > 1 && kana * 4 >= text.chars().filter(|character| !character.is_ascii()).count() {
            return SHIFT_JIS;
        }
    }
    let first_line_of_interest =
        bytes[..Encoding::ascii_valid_up_to(bytes)].iter().rposition(|&byte| byte == b'\n');
    let sample = &bytes[first_line_of_interest.unwrap_or(0)..];
    let mut detector = chardetng::EncodingDetector::new();
    detector.feed(&sample[..sample.len().min(64 << 10)], sample.len() <= 64 << 10);
    let guessed = detector.guess(None, false);
    let fits = guessed.is_ascii_compatible()
        && guessed.decode_without_bom_handling_and_without_replacement(bytes).is_some();
    // Every byte means something in this one.
    if fits { guessed } else { WINDOWS_1252 }
}
