//! Reads lines of a capped length.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// The longest message.
pub const MAX_LINE_BYTES: u64 = 64 << 20;

pub enum Line {
    Complete(Vec<u8>),
    /// It has been skipped, so the next line can be read.
    TooLong,
}

/// The next line, or `None` at the end of the input.
pub async fn next(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    if (&mut *input).take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line).await? == 0 {
        return Ok(None);
    }
    if line.ends_with(b"\n") || line.len() as u64 <= MAX_LINE_BYTES {
        return Ok(Some(Line::Complete(line)));
    }
    while !line.is_empty() && !line.ends_with(b"\n") {
        line.clear();
        (&mut *input).take(1 << 20).read_until(b'\n', &mut line).await?;
    }
    Ok(Some(Line::TooLong))
}
