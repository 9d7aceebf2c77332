//! The Read tool.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use base64::Engine;
use serde_json::json;

use super::encoding::{Codec, looks_binary};
use super::{Failure, Fingerprint, MAX_SHOWN_BYTES, Outcome, Reply, open_regular};
use crate::call::result::{Content, ImageSource, ToolResult};
use crate::tools::ReadInput;

const DEFAULT_LINES: u64 = 2000;
const MAX_LINE_CHARS: usize = 2000;
/// A larger file is streamed, and taken to be UTF-8.
const MAX_LOADED_BYTES: u64 = 8 << 20;
/// How far into a file Read looks, which bounds its time.
const MAX_SCANNED_BYTES: u64 = 1 << 30;
/// What Anthropic's API accepts.
const MAX_IMAGE_BYTES: usize = 5 << 20;

pub(super) fn run(path: &Path, input: &ReadInput) -> Reply {
    if input.limit == Some(0) {
        return Err(Failure::Other("limit must be at least 1.".into()));
    }
    open_regular(path)
        .and_then(|file| read(&file, path, input))
        .map_err(|error| Failure::from_io(&error, "read", path))
}

fn read(mut file: &File, path: &Path, input: &ReadInput) -> io::Result<Outcome> {
    let size = file.metadata()?.len();
    let mut bytes = Vec::with_capacity(size.min(MAX_LOADED_BYTES) as usize + 1);
    file.take(MAX_LOADED_BYTES + 1).read_to_end(&mut bytes)?;
    let is_whole = bytes.len() as u64 <= MAX_LOADED_BYTES;
    let seen = if is_whole { Fingerprint::of_bytes(&bytes) } else { Fingerprint::of_file(file)? };

    let mut result = if let Some(media_type) = image_type(&bytes) {
        image(&bytes, media_type)
    } else if looks_binary(&bytes) || bytes.starts_with(b"%PDF-") {
        ToolResult::failure(format!(
            "{} is a binary file of {size} bytes. Inspect it in Bash, with file, xxd, strings or pdftotext.",
            path.display()
        ))
    } else if is_whole {
        let codec = Codec::detect(&bytes);
        let mut result = page(codec.text(&bytes).as_bytes(), input)?;
        result.data["encoding"] = codec.name().into();
        result
    } else {
        drop(bytes);
        file.rewind()?;
        let mut lines = BufReader::with_capacity(256 << 10, file.take(MAX_SCANNED_BYTES));
        let mut result = page(&mut lines, input)?;
        if lines.get_ref().limit() == 0 {
            result.add_note("Read looks only at the first GiB of a file. Use Bash for the rest.");
        }
        result
    };
    result.data["file_path"] = path.display().to_string().into();
    Ok(Outcome { result, seen: Some(seen) })
}

fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

fn image(bytes: &[u8], media_type: &str) -> ToolResult {
    if bytes.len() > MAX_IMAGE_BYTES {
        return ToolResult::failure(
            "The picture is larger than 5 MiB. Make a smaller copy in /tmp and read that.",
        );
    }
    let source = ImageSource {
        media_type: media_type.into(),
        data: base64::engine::general_purpose::STANDARD.encode(bytes),
    };
    ToolResult::new(Content::Image { source }, json!({ "media_type": media_type }))
}

/// Numbers the requested lines, as `cat -n` does.
fn page(mut lines: impl BufRead, input: &ReadInput) -> io::Result<ToolResult> {
    let first = input.offset.unwrap_or(1).max(1);
    let end = first.saturating_add(input.limit.unwrap_or(DEFAULT_LINES));
    let mut number = 1;
    while number < first && lines.skip_until(b'\n')? > 0 {
        number += 1;
    }
    let (mut text, mut line) = (String::new(), Vec::new());
    while number < end && text.len() < MAX_SHOWN_BYTES && !lines.fill_buf()?.is_empty() {
        let _ = write!(text, "{number:>6}\t");
        push_line(&mut lines, &mut line, &mut text)?;
        number += 1;
    }

    let has_more = !lines.fill_buf()?.is_empty();
    let data = json!({ "start_line": first, "lines": number.saturating_sub(first), "truncated": has_more });
    let mut result = ToolResult::success(text, data);
    if number == 1 {
        result.add_note("The file is empty.");
    } else if number <= first {
        result.add_note(&format!("The file has only {} lines. Use a smaller offset.", number - 1));
    } else if has_more && (input.limit.is_none() || number < end) {
        result.add_note(&format!("The file goes on. Read the next part with offset {number}."));
    }
    Ok(result)
}

fn push_line(lines: &mut impl BufRead, buffer: &mut Vec<u8>, text: &mut String) -> io::Result<()> {
    buffer.clear();
    lines.take(4 * MAX_LINE_CHARS as u64 + 4).read_until(b'\n', buffer)?;
    let line = match buffer.strip_suffix(b"\n") {
        Some(line) => line.strip_suffix(b"\r").unwrap_or(line),
        None => {
            lines.skip_until(b'\n')?;
            buffer
        }
    };
    push_cut(text, &String::from_utf8_lossy(line), MAX_LINE_CHARS);
    text.push('\n');
    Ok(())
}

/// Appends at most `max_chars` of `line`, and says so if there was more.
pub(super) fn push_cut(text: &mut String, line: &str, max_chars: usize) {
    match (line.len() > max_chars).then(|| line.char_indices().nth(max_chars)).flatten() {
        Some((cut, _)) => {
            let _ = write!(text, "{} [... line cut at {max_chars} characters]", &line[..cut]);
        }
        None => text.push_str(line),
    }
}
