//! The asynchronous end of a socket to one of the cell's processes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::wire::{Frame, Inbox, Outgoing};

pub(super) struct Link {
    pub socket: UnixStream,
    pub inbox: Inbox,
}

impl Link {
    /// A link, and the blocking socket at its other end.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        Ok((Self::new(ours)?, theirs.into()))
    }

    pub fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: UnixStream::from_std(socket)?, inbox: Inbox::default() })
    }

    pub async fn send(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        send(&self.socket, bytes, fds).await
    }

    pub async fn receive(&mut self) -> io::Result<Frame> {
        receive(&self.socket, &mut self.inbox).await
    }
}

pub(super) async fn send(
    socket: &UnixStream,
    bytes: &[u8],
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut frame = Outgoing::new(bytes, fds)?;
    socket.async_io(Interest::WRITABLE, || frame.write_to(socket.as_fd())).await
}

/// Safe to cancel: a partly read frame stays in the inbox.
pub(super) async fn receive(socket: &UnixStream, inbox: &mut Inbox) -> io::Result<Frame> {
    loop {
        if let Some(frame) = inbox.take_frame()? {
            return Ok(frame);
        }
        socket.async_io(Interest::READABLE, || inbox.read_from(socket.as_fd())).await?;
    }
}

/// Whether the other side ended without having read the request, so that sending it elsewhere
/// cannot run it twice. A peer that did read it leaves a plain end of stream instead.
pub(super) fn was_never_read(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}
