//! Reads and writes lines of JSON. Those that are read have a capped size.

use std::io;

use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::error::RpcError;

/// The longest message.
pub const MAX_LINE_BYTES: usize = 64 << 20;
/// A value as short as `0,` takes some 70 bytes once it is parsed.
pub const MAX_VALUES: usize = 1_000_000;
/// Of a line that is too long.
const KEPT_BYTES: usize = 4096;
/// After this much of one line, other clients get their turn.
const TURN_BYTES: u64 = 256 << 10;

pub enum Line {
    Complete(Vec<u8>),
    /// Its start. The rest has been skipped, so the next line can be read.
    TooLong(Vec<u8>),
}

/// The next line, or `None` at the end of the input.
pub async fn next(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Line>> {
    let (mut line, mut too_long) = (Vec::new(), None);
    loop {
        let has_ended = (&mut *input).take(TURN_BYTES).read_until(b'\n', &mut line).await? == 0;
        let is_whole = line.ends_with(b"\n");
        if line.len() - usize::from(is_whole) > MAX_LINE_BYTES || too_long.is_some() {
            too_long.get_or_insert_with(|| line[..KEPT_BYTES].to_vec());
            line = Vec::new();
        }
        if is_whole || has_ended {
            let complete = (!line.is_empty()).then_some(Line::Complete(line));
            return Ok(too_long.map(Line::TooLong).or(complete));
        }
        tokio::task::yield_now().await;
    }
}

/// Writes each line of the queue, until it is empty and `finished`.
pub async fn write(
    mut queue: mpsc::Receiver<String>,
    mut output: impl AsyncWrite + Unpin,
    finished: CancellationToken,
) -> io::Result<()> {
    loop {
        let line = tokio::select! { biased; line = queue.recv() => line, () = finished.cancelled() => None };
        let Some(mut line) = line else { return Ok(()) };
        line.push('\n');
        output.write_all(line.as_bytes()).await?;
        output.flush().await?;
    }
}

impl Line {
    pub fn len(&self) -> usize {
        let (Self::Complete(bytes) | Self::TooLong(bytes)) = self;
        bytes.len()
    }

    /// `None` for a blank line.
    pub fn parse(&self) -> Result<Option<Value>, RpcError> {
        match self {
            Self::Complete(line) if line.trim_ascii().is_empty() => Ok(None),
            Self::Complete(line) if line.len() <= MAX_VALUES || values_in(line) <= MAX_VALUES => {
                let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
                serde_json::from_slice(json).map(Some).map_err(RpcError::parse)
            }
            _ => Err(RpcError::too_large()),
        }
    }
}

/// Counts what starts a value in a list or an object: a bracket or a comma outside a string.
fn values_in(json: &[u8]) -> usize {
    let (mut count, mut rest) = (0, json);
    while let Some((byte, after)) = rest.split_first() {
        rest = if *byte == b'"' { after_string(after) } else { after };
        count += usize::from(matches!(byte, b',' | b'[' | b'{'));
    }
    count
}

/// What follows the string that `rest` is the inside of.
fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_inside_a_string_is_no_value() {
        assert_eq!(super::values_in(br#"{"a,[": "\",{\\", "b": [1, 2]}"#), 4);
    }
}
