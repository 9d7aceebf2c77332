//! File names as text. A name is any bytes, but a tool's input and output are JSON.
//!
//! A byte that is not UTF-8 is written as `\xE9`. Nothing else may be, so no spelling can disguise
//! a name that is text from a hook that looks for it.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// How the file tools print a path. [`path_from_text`] gives the same path back.
pub fn path_to_text(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            match escaped_byte(&chunk.valid().as_bytes()[at..]) {
                // The name really holds what looks like an escape.
                Some(_) => text.push_str("\\x5C"),
                None => text.push(character),
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
    text
}

/// The path that a file tool's input means. What [`path_to_text`] would never print is taken as it is.
pub fn path_from_text(text: &str) -> Cow<'_, Path> {
    if !text.contains("\\x") {
        return Path::new(text).into();
    }
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) = escaped_byte(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[length..];
    }
    let path = PathBuf::from(OsString::from_vec(bytes));
    if path_to_text(&path) == text { path.into() } else { Path::new(text).into() }
}

/// The byte that an escape at the start of `text` stands for.
fn escaped_byte(text: &[u8]) -> Option<u8> {
    let digits = std::str::from_utf8(text.strip_prefix(b"\\x")?.get(..2)?).ok()?;
    u8::from_str_radix(digits, 16).ok().filter(|byte| !byte.is_ascii() || *byte == b'\\')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_comes_back_from_its_text() {
        let parts: [&[u8]; 8] = [b"", b"\\", b"x", b"E9", b"5C", b"\\xe9", b"\xe9", "é".as_bytes()];
        for number in 0..parts.len().pow(5) {
            let bytes =
                (0..5).flat_map(|place| parts[number / parts.len().pow(place) % parts.len()]);
            let path = PathBuf::from(OsString::from_vec(bytes.copied().collect()));
            assert_eq!(path_from_text(&path_to_text(&path)), path);
        }
    }

    #[test]
    fn a_name_that_is_text_has_no_disguise() {
        for text in [r"\x2Eenv", r"caf\xC3\xA9", r"a\x2db.service", r"a\x5Cb", r"a\x"] {
            assert_eq!(path_from_text(text), Path::new(text));
        }
    }
}
