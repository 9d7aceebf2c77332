//! Stores a whole new text the way its file was stored. Read hides the encoding, a byte order mark
//! and CRLF, so the model cannot know to write them back.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::encoding::{Codec, looks_binary};

const KEPT_CRLF: &str = "The file's line endings were kept. To change them, use sed in Bash.";

/// The bytes for `content` in place of `old`, which may be only the start of a file, and what the
/// model should know about them.
pub(super) fn in_style_of<'a>(old: &[u8], content: &'a str) -> (Cow<'a, [u8]>, Option<String>) {
    let old = if looks_binary(old) { &[] } else { old };
    let codec = Codec::detect(old);
    let old_text = codec.text(old);
    if old_text.as_bytes() == old {
        return (content.as_bytes().into(), None);
    }
    let bom = codec.bom(old);
    let content = if bom.is_empty() { content } else { content.trim_start_matches('\u{feff}') };
    let styled = if content.contains("\r\n") {
        // The model has chosen the line endings itself.
        codec.encode(content)
    } else {
        line_by_line(codec, old, &old_text, content)
    };
    match styled {
        Ok(bytes) => {
            let has_gained_crlf = !content.contains('\r') && bytes.contains(&b'\r');
            let on_endings = || has_gained_crlf.then(|| KEPT_CRLF.into());
            ([bom, &bytes].concat().into(), codec.note_on_guess().or_else(on_endings))
        }
        Err(missing) => {
            let has_crlf =
                !content.contains("\r\n") && Lines::of(codec, old, &old_text).end_in_crlf();
            let content = if has_crlf { content.replace('\n', "\r\n") } else { content.into() };
            let note = format!(
                "The file seemed to be {}, which has no {missing:?}. It is now UTF-8.",
                codec.name()
            );
            (content.into_bytes().into(), Some(note))
        }
    }
}

/// A file's lines, as they are shown and as they are stored.
struct Lines<'a> {
    codec: Codec,
    bytes: &'a [u8],
    shown: Vec<&'a str>,
    /// Where each starts in `bytes`, and where the last ends.
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    fn of(codec: Codec, bytes: &'a [u8], text: &'a str) -> Self {
        let shown: Vec<&str> = text.split_inclusive('\n').collect();
        let mut starts = vec![0];
        for line in &shown {
            starts.push(starts[starts.len() - 1] + line.len());
        }
        Self { codec, bytes, shown, starts: codec.byte_offsets(bytes, &starts) }
    }

    /// Whether most do.
    fn end_in_crlf(&self) -> bool {
        let crlf = self.codec.encode("\r\n").unwrap_or_default();
        let with_crlf = self.starts[1..].iter().filter(|&&end| self.bytes[..end].ends_with(&crlf));
        2 * with_crlf.count() > self.shown.iter().filter(|line| line.ends_with('\n')).count()
    }
}

/// Lines that stay keep their very bytes, be they stray ones or an odd ending.
fn line_by_line(codec: Codec, old: &[u8], old_text: &str, content: &str) -> Result<Vec<u8>, char> {
    let lines = Lines::of(codec, old, old_text);
    let ending = if lines.end_in_crlf() { "\r\n" } else { "\n" };
    let new: Vec<&str> = content.split_inclusive('\n').collect();
    let deadline = Some(Instant::now() + Duration::from_secs(1));
    let mut bytes = Vec::with_capacity(content.len());
    for step in
        similar::capture_diff_slices_deadline(Algorithm::Myers, &lines.shown, &new, deadline)
    {
        match step.as_tag_tuple() {
            (DiffTag::Equal, kept, _) => {
                bytes.extend(&old[lines.starts[kept.start]..lines.starts[kept.end]]);
            }
            (_, _, added) => {
                bytes.extend(codec.encode(&new[added].concat().replace('\n', ending))?);
            }
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_shown_is_stored_as_it_was() {
        for old in [
            &b"a\r\nb\r\n"[..],
            b"a\r\nb\nc\rd\r\ne",
            b"\xef\xbb\xbfa\r\n",
            b"\xef\xbb\xbf",
            b"\xff\xfea\0\r\0\n\0",
            b"\xa35\r\n",
            b"\xc3\xa9\xc3\xa9 \xff\n",
        ] {
            assert_eq!(in_style_of(old, &Codec::detect(old).text(old)).0, old);
        }
    }

    #[test]
    fn new_lines_end_as_most_do_unless_the_content_says_otherwise() {
        for (old, content, stored) in [
            ("a\r\nb\nc\r\n", "x\nb\ny\n", "x\r\nb\ny\r\n"),
            ("a\r\nb\nc\n", "a\nx\n", "a\r\nx\n"),
            ("a\r\n", "a\r\nb\n", "a\r\nb\n"),
            ("a\n", "a\r\n", "a\r\n"),
            ("\0\r\n", "a\n", "a\n"),
        ] {
            assert_eq!(in_style_of(old.as_bytes(), content).0, stored.as_bytes());
        }
    }
}
