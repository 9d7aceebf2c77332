//! Length-prefixed frames with descriptors attached, over a Unix stream socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{During, SetupError, Step};

/// Four bytes of length, then one of descriptor count.
const HEADER: usize = 5;
const MAX_FDS: usize = 7;
const MAX_FRAME: usize = 160 << 20;
const SMALL_READ: usize = 4096;
const LARGE_READ: usize = 256 << 10;

pub(crate) struct Frame {
    pub bytes: Vec<u8>,
    pub fds: Vec<OwnedFd>,
}

impl Frame {
    pub fn decode<T: DeserializeOwned>(&self) -> io::Result<T> {
        postcard::from_bytes(&self.bytes).map_err(io::Error::other)
    }
}

pub(crate) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(message).map_err(io::Error::other)
}

/// A frame on its way out, which may take several writes.
pub(crate) struct Outgoing<'a> {
    header: [u8; HEADER],
    payload: &'a [u8],
    sent: usize,
    fds: &'a [BorrowedFd<'a>],
}

impl<'a> Outgoing<'a> {
    pub fn new(payload: &'a [u8], fds: &'a [BorrowedFd<'a>]) -> io::Result<Self> {
        if payload.len() > MAX_FRAME || fds.len() > MAX_FDS {
            return Err(io::Error::other("message too large"));
        }
        let mut header = [fds.len() as u8; HEADER];
        header[..HEADER - 1].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        Ok(Self { header, payload, sent: 0, fds })
    }

    /// Writes until the frame is out or the socket fails, which includes `WouldBlock`.
    pub fn write_to(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        while self.sent < HEADER + self.payload.len() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if self.sent == 0 && !self.fds.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(self.fds));
            }
            let rest = [
                &self.header[self.sent.min(HEADER)..],
                &self.payload[self.sent.saturating_sub(HEADER)..],
            ]
            .map(IoSlice::new);
            self.sent += rustix::io::retry_on_intr(|| {
                rustix::net::sendmsg(socket, &rest, &mut control, SendFlags::NOSIGNAL)
            })?;
        }
        Ok(())
    }
}

/// Bytes and descriptors received but not yet handed out as frames.
#[derive(Default)]
pub(crate) struct Inbox {
    bytes: Vec<u8>,
    fds: VecDeque<OwnedFd>,
}

impl Inbox {
    /// Reads once. The end of the stream is `UnexpectedEof`.
    pub fn read_from(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        let filled = self.bytes.len();
        let missing = self.frame_end().map_or(0, |end| end.saturating_sub(filled));
        self.bytes.resize(filled + missing.clamp(SMALL_READ, LARGE_READ), 0);

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            let mut buffer = [IoSliceMut::new(&mut self.bytes[filled..])];
            rustix::net::recvmsg(socket, &mut buffer, &mut control, RecvFlags::CMSG_CLOEXEC)
        })
        .map(|message| message.bytes);
        self.bytes.truncate(filled + received.unwrap_or(0));
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds);
            }
        }
        match received? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    fn frame_end(&self) -> Option<usize> {
        Some(HEADER + u32::from_le_bytes(*self.bytes.first_chunk()?) as usize)
    }

    pub fn take_frame(&mut self) -> io::Result<Option<Frame>> {
        let Some(end) = self.frame_end() else { return Ok(None) };
        if end > HEADER + MAX_FRAME {
            return Err(io::Error::other("message too large"));
        }
        if self.bytes.len() < end {
            return Ok(None);
        }
        let fd_count = usize::from(self.bytes[HEADER - 1]);
        if self.fds.len() < fd_count {
            return Err(io::Error::other("out of file descriptors"));
        }
        // Handing over the buffer itself keeps an idle inbox from holding a large allocation.
        let rest = self.bytes.split_off(end);
        let mut bytes = std::mem::replace(&mut self.bytes, rest);
        bytes.drain(..HEADER);
        Ok(Some(Frame { bytes, fds: self.fds.drain(..fd_count).collect() }))
    }
}

/// The blocking end of a socket, for the cell's own processes.
pub(crate) struct Channel {
    socket: UnixStream,
    inbox: Inbox,
}

impl Channel {
    pub fn new(socket: impl Into<UnixStream>) -> Self {
        Self { socket: socket.into(), inbox: Inbox::default() }
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_bytes(&encode(message)?, fds)
    }

    pub fn send_bytes(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        Outgoing::new(bytes, fds)?.write_to(self.socket.as_fd())
    }

    pub fn receive(&mut self) -> io::Result<Frame> {
        loop {
            if let Some(frame) = self.inbox.take_frame()? {
                return Ok(frame);
            }
            self.inbox.read_from(self.socket.as_fd())?;
        }
    }

    /// What a process says when it has set itself up: its descriptors, or its error.
    pub fn receive_outcome(&mut self, action: &str) -> Result<Vec<OwnedFd>, SetupError> {
        let frame = self.receive().during(Step::Launch, action)?;
        frame.decode::<Result<(), SetupError>>().during(Step::Launch, action)??;
        Ok(frame.fds)
    }

    /// Reads once, for a socket that polled readable, and returns the frames that are complete.
    pub fn receive_ready(&mut self) -> io::Result<Vec<Frame>> {
        self.inbox.read_from(self.socket.as_fd())?;
        std::iter::from_fn(|| self.inbox.take_frame().transpose()).collect()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
