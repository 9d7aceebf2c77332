//! Shows a file as text with plain newlines, and maps that text back to the file's own bytes, so
//! that an edit leaves every other byte as it was.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

pub(super) const SNIFFED_BYTES: usize = 8192;
/// Every tool takes a file's encoding from this much of its start, so that they all agree.
pub(super) const SAMPLE_BYTES: usize = 8 << 20;
/// Of the lines that are not ASCII, the detector is shown this much.
const GUESSED_FROM_BYTES: usize = 16 << 10;

/// Reads on until `start` holds the whole file, or else one byte more than `most`.
pub(super) fn read_start(file: impl Read, start: &mut Vec<u8>, most: usize) -> io::Result<()> {
    file.take((most + 1).saturating_sub(start.len()) as u64).read_to_end(start).map(drop)
}

/// How a file's bytes stand for characters.
#[derive(Clone, Copy)]
pub(super) struct Codec {
    encoding: &'static Encoding,
    bom_length: usize,
    /// Lines end in a lone CR, as Excel on a Mac saves them. That CR then stands for `\n`.
    has_cr_endings: bool,
}

/// Whether the start of a file is something other than text.
pub(super) fn looks_binary(bytes: &[u8]) -> bool {
    let is_utf16 = Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8);
    !is_utf16 && bytes[..bytes.len().min(SNIFFED_BYTES)].contains(&0)
}

impl Codec {
    pub fn detect(bytes: &[u8]) -> Self {
        // A sample ends with a line, so that no character is cut in two.
        let sample = match bytes.get(..SAMPLE_BYTES).filter(|_| bytes.len() > SAMPLE_BYTES) {
            Some(start) => &start[..memchr::memrchr(b'\n', start).unwrap_or(SAMPLE_BYTES)],
            None => bytes,
        };
        let (encoding, bom_length) = Encoding::for_bom(bytes).unwrap_or_else(|| (guess(sample), 0));
        let codec = Self { encoding, bom_length, has_cr_endings: false };
        let has_cr_endings = bytes.len() <= SAMPLE_BYTES
            && !bytes.contains(&b'\n')
            && codec.decode(bytes).matches('\r').count() > 1;
        Self { has_cr_endings, ..codec }
    }

    pub fn name(self) -> &'static str {
        self.encoding.name()
    }

    /// Nothing in a file names its encoding, unless that is UTF-8 or has a byte order mark.
    pub fn is_guess(self) -> bool {
        self.encoding != UTF_8 && self.bom_length == 0
    }

    pub fn note_on_guess(self) -> Option<String> {
        self.is_guess().then(|| {
            format!(
                "The file is not UTF-8. Its encoding is taken to be {}, which is a guess.",
                self.name()
            )
        })
    }

    pub fn is_utf16(self) -> bool {
        self.encoding == UTF_16LE || self.encoding == UTF_16BE
    }

    pub fn bom(self, bytes: &[u8]) -> &[u8] {
        &bytes[..self.bom_length]
    }

    /// The characters, without a byte order mark.
    pub fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        let text = self.encoding.decode_without_bom_handling(&bytes[self.bom_length..]).0;
        if self.has_cr_endings { text.replace('\r', "\n").into() } else { text }
    }

    /// As [`Codec::decode`], for a file too large to hold.
    pub fn decode_stream(self, bytes: impl Read) -> impl Read {
        encoding_rs_io::DecodeReaderBytesBuilder::new().encoding(Some(self.encoding)).build(bytes)
    }

    /// The text as Read shows it: no byte order mark, and LF for CRLF.
    pub fn text(self, bytes: &[u8]) -> Cow<'_, str> {
        match self.decode(bytes) {
            text if memchr::memchr(b'\r', text.as_bytes()).is_some() => {
                text.replace("\r\n", "\n").into()
            }
            text => text,
        }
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
        if self.has_cr_endings {
            let text = text.replace("\r\n", "\r").replace('\n', "\r");
            return Self { has_cr_endings: false, ..self }.encode(&text);
        }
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
            // `guess` chose an encoding without shift states, in which its sample has no errors.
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

/// Reads LF for CRLF.
pub(super) struct WithoutCrlf<R>(BufReader<R>);

impl<R: Read> WithoutCrlf<R> {
    pub fn new(text: R) -> Self {
        Self(BufReader::with_capacity(64 << 10, text))
    }
}

impl<R: Read> Read for WithoutCrlf<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !out.is_empty() && self.0.fill_buf()?.starts_with(b"\r") {
            self.0.consume(1);
            if !self.0.fill_buf()?.starts_with(b"\n") {
                out[0] = b'\r';
                return Ok(1);
            }
        }
        let held = self.0.fill_buf()?;
        let held = &held[..held.len().min(out.len())];
        let length = memchr::memchr(b'\r', held).unwrap_or(held.len());
        self.0.read(&mut out[..length])
    }
}

fn guess(bytes: &[u8]) -> &'static Encoding {
    if Encoding::utf8_valid_up_to(bytes) == bytes.len() {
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
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| !line.is_ascii());
    let sample: Vec<u8> = lines.flatten().copied().take(GUESSED_FROM_BYTES).collect();
    let mut detector = chardetng::EncodingDetector::new();
    detector.feed(&sample, sample.len() < GUESSED_FROM_BYTES);
    // A `£` or an `ï` alone shows no language. The detector is then told to expect Western text,
    // which it takes from a top-level domain.
    let letters: BTreeSet<&u8> = sample.iter().filter(|&&byte| byte >= 0xc0).collect();
    let guessed = detector.guess((letters.len() < 3).then_some(b"uk"), false);
    let fits = guessed.is_ascii_compatible()
        && guessed.decode_without_bom_handling_and_without_replacement(bytes).is_some();
    // Every byte means something in this one.
    if fits { guessed } else { WINDOWS_1252 }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{GBK, WINDOWS_1250, WINDOWS_1251};

    use super::*;

    #[test]
    fn text_is_shown_as_it_was_written() {
        let western =
            ["£5", "tea,£5\ncake,£12", "¥100", "5 µm", "2 m³", "naïve", "Größe", "“x” – €"];
        let others = [
            (WINDOWS_1250, "Zażółć gęślą jaźń, Łódź"),
            (WINDOWS_1251, "// Привет, мир"),
            (SHIFT_JIS, "// テスト"),
            (GBK, "// 这是一个测试文件"),
        ];
        for (encoding, text) in western.map(|text| (WINDOWS_1252, text)).into_iter().chain(others) {
            let bytes = encoding.encode(text).0;
            assert_eq!(Codec::detect(&bytes).text(&bytes), text);
        }
    }

    #[test]
    fn a_stream_loses_only_the_returns_before_a_newline() {
        let pieces = b"a\r".chain(&b"\nb\r\r\nc\rd\r"[..]);
        assert_eq!(io::read_to_string(WithoutCrlf::new(pieces)).unwrap(), "a\nb\r\nc\rd\r");
    }
}
