//! Redacts a command's output on its way to the user, and keeps its end to look for refused reads.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use crate::lock;
use toolcell_executor::Redactor;

/// Errors come last, and a refused read is inferred from them.
const KEPT_BYTES: usize = 64 << 10;

/// Shared by the threads that copy output.
#[derive(Clone)]
pub struct Tap {
    redactor: Redactor,
    newest: Arc<Mutex<VecDeque<u8>>>,
}

impl Tap {
    pub fn new(redactor: Redactor) -> Self {
        Self { redactor, newest: Arc::default() }
    }

    /// Copies until either side closes.
    pub fn copy(&self, from: impl Read, mut to: impl Write) -> io::Result<()> {
        let mut redacting = self.redactor.stream();
        let copied = for_each_chunk(from, |bytes| {
            let bytes = redacting.push(bytes);
            let kept = &bytes[bytes.len().saturating_sub(KEPT_BYTES)..];
            let mut newest = lock(&self.newest);
            let excess = (newest.len() + kept.len()).saturating_sub(KEPT_BYTES);
            newest.drain(..excess);
            newest.extend(kept);
            drop(newest);
            to.write_all(&bytes)
        });
        let copied = copied.and(to.write_all(&redacting.finish()));
        // A reader such as `head` has left. The command learns of it by SIGPIPE, as it would outside.
        copied.or_else(
            |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
        )
    }

    /// The end of what has been copied.
    pub fn newest(&self) -> String {
        let mut newest = lock(&self.newest);
        String::from_utf8_lossy(newest.make_contiguous()).into_owned()
    }
}

/// `io::copy` would splice, which holds the pipe's lock while it waits and races other writers of
/// the same file.
pub fn for_each_chunk(
    mut from: impl Read,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => take(&buffer[..length])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
