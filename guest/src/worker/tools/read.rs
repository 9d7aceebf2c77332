//! The Read tool.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolcell_policy::path_to_text;

use super::FileTool;
use crate::fs::open_regular;
use crate::result::ToolResult;
use crate::tool::{Tool, ToolEffect};
use crate::worker::encoding::{Codec, SAMPLE_BYTES, looks_binary, read_start};
use crate::worker::{Failure, Fingerprint, Outcome, Reply, Request, image};

const DEFAULT_LINES: u64 = 2000;
const MAX_LINE_CHARS: usize = 2000;
/// How far into a file Read looks, which bounds its time.
const MAX_SCANNED_BYTES: u64 = 1 << 30;

/// The most that one Read shows, whatever is asked for.
pub const MAX_READ_BYTES: usize = 4_000_000;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct ReadInput {
    /// The file to read.
    file_path: String,
    /// The number of the first line to show, from 1.
    offset: Option<u64>,
    /// How many lines to show. Default 2000.
    limit: Option<u64>,
    /// Show up to 4 MB at once, where one page of 100 KB will not do.
    allow_large: Option<bool>,
}

impl Tool for ReadInput {
    const NAME: &str = "Read";
    const DESCRIPTION: &str = "Shows a text file with numbered lines, or a PNG, JPEG, GIF or WebP picture. Use offset and \
        limit for a part of a long file. Lines are cut at 2000 characters.";
    const EFFECT: ToolEffect = ToolEffect::READS;
}

impl FileTool for ReadInput {
    fn path(&self) -> &str {
        &self.file_path
    }

    fn run(self, path: &Path, request: Request) -> Reply {
        if self.limit == Some(0) {
            return Err(Failure::Other("limit must be at least 1.".into()));
        }
        open_regular(path)
            .and_then(|file| read(&file, path, &self, request.read_bytes))
            .map_err(|error| Failure::from_io(&error, "read", path))
    }
}

fn read(file: &File, path: &Path, input: &ReadInput, room: usize) -> io::Result<Outcome> {
    let (name, size) = (path_to_text(path), file.metadata()?.len());
    let mut start = Vec::with_capacity(size.min(SAMPLE_BYTES as u64) as usize + 1);
    read_start(file, &mut start, SAMPLE_BYTES)?;
    let is_whole = start.len() <= SAMPLE_BYTES;
    let seen = if is_whole { Fingerprint::of_bytes(&start) } else { Fingerprint::of_file(file)? };

    let mut result = if let Some(format) = image::format_of(&start) {
        read_start(file, &mut start, image::MAX_FILE_BYTES as usize)?;
        image::show(&start, format)
            .unwrap_or_else(|why| ToolResult::failure(format!("Cannot show {name}: {why}.")))
    } else if start.starts_with(b"%PDF-") {
        ToolResult::failure(format!(
            "{name} is a PDF, a binary file of {size} bytes. In Bash, pdftotext gives its text and pdftoppm pictures of its pages; both take -f FIRST -l LAST."
        ))
    } else if looks_binary(&start) {
        ToolResult::failure(format!(
            "{name} is a binary file of {size} bytes. Inspect it in Bash, with file, xxd or strings."
        ))
    } else {
        let codec = Codec::detect(&start);
        let mut result = if is_whole {
            page(codec.decode(&start).as_bytes(), input, room)?
        } else {
            page_of_large_file(codec, start.as_slice().chain(file), input, room)?
        };
        result.data["encoding"] = codec.name().into();
        result.data["encoding_is_guess"] = codec.is_guess().into();
        codec.note_on_guess().inspect(|note| result.add_note(note));
        result
    };
    result.data["file_path"] = name.into();
    Ok(Outcome::new(result, Some(seen)))
}

fn page_of_large_file(
    codec: Codec,
    file: impl Read,
    input: &ReadInput,
    room: usize,
) -> io::Result<ToolResult> {
    let mut scanned = file.take(MAX_SCANNED_BYTES);
    let lines = BufReader::with_capacity(256 << 10, codec.decode_stream(&mut scanned));
    let mut result = page(lines, input, room)?;
    if scanned.limit() == 0 {
        result.add_note("Read looks only at the first GiB of a file. Use Bash for the rest.");
    }
    Ok(result)
}

/// Numbers the requested lines, as `cat -n` does.
fn page(mut lines: impl BufRead, input: &ReadInput, room: usize) -> io::Result<ToolResult> {
    let is_large = input.allow_large == Some(true);
    let (room, most_lines) =
        if is_large { (MAX_READ_BYTES, u64::MAX) } else { (room, DEFAULT_LINES) };
    let first = input.offset.unwrap_or(1).max(1);
    let end = first.saturating_add(input.limit.unwrap_or(most_lines));
    let mut number = 1;
    while number < first && lines.skip_until(b'\n')? > 0 {
        number += 1;
    }
    let (mut text, mut line) = (String::new(), Vec::new());
    while number < end && text.len() < room && !lines.fill_buf()?.is_empty() {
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
