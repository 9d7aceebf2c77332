//! Reads a command's output pipes.

use std::io;
use std::os::fd::OwnedFd;

use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;

use crate::secrets::{RedactingStream, Redactor};

pub(crate) const READ_BYTES: usize = 64 << 10;

/// Our end of a pipe, and the blocking end for a command to write to.
pub(crate) fn output_pipe() -> io::Result<(Receiver, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    Ok((Receiver::from_owned_fd_unchecked(reader.into())?, writer.into()))
}

/// Reads a pipe until it closes, or until `exited` and what was written before that has been read.
pub(crate) struct Pump<'a> {
    pipe: &'a Receiver,
    exited: &'a CancellationToken,
    /// Set at the exit: a process that was left running may write for ever.
    left_to_read: Option<usize>,
    redacting: RedactingStream,
    pub is_terminal: bool,
}

pub(crate) fn pump<'a>(
    pipe: &'a Receiver,
    exited: &'a CancellationToken,
    redactor: &Redactor,
) -> Pump<'a> {
    Pump { pipe, exited, left_to_read: None, redacting: redactor.stream(), is_terminal: false }
}

impl Pump<'_> {
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        match self.next_raw().await {
            Some(bytes) => Some(self.redacting.push(bytes).into_owned()),
            None => Some(self.redacting.finish()).filter(|rest| !rest.is_empty()),
        }
    }

    async fn next_raw(&mut self) -> Option<Vec<u8>> {
        while self.left_to_read.is_none() {
            // A flood is always readable, and must not keep other calls from running.
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                () = self.exited.cancelled() => self.left_to_read = Some(self.unread_bytes()),
                _ = self.pipe.readable() => match self.pipe.try_io(|| read_some(self.pipe, READ_BYTES)) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    bytes => return bytes.ok().filter(|bytes| !bytes.is_empty()),
                },
            }
        }
        let left = self.left_to_read.as_mut().filter(|left| **left > 0)?;
        let bytes = read_some(self.pipe, *left).ok().filter(|bytes| !bytes.is_empty())?;
        *left = left.saturating_sub(bytes.len());
        Some(bytes)
    }

    /// A terminal does not count all that it holds, so for one this is the most that it can.
    fn unread_bytes(&self) -> usize {
        if self.is_terminal {
            2 * READ_BYTES
        } else {
            rustix::io::ioctl_fionread(self.pipe).unwrap_or(0) as usize
        }
    }
}

fn read_some(pipe: &Receiver, at_most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(at_most);
    rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut bytes))?;
    Ok(bytes)
}

/// Keeps a pipe open for the processes that a call left running, which SIGPIPE would end.
pub(crate) fn discard_rest(mut pipe: Receiver) {
    if !read_some(&pipe, 1).is_ok_and(|bytes| bytes.is_empty()) {
        tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
    }
}

/// The length of `bytes` without an unfinished UTF-8 character at the end.
pub(crate) fn whole_characters(bytes: &[u8]) -> usize {
    let is_unfinished = |&start: &usize| {
        std::str::from_utf8(&bytes[start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())
}
