//! The standard streams, polled directly where they are pipes or sockets. Tokio's own wrappers pass
//! every read and write through another thread, which costs more than a whole Read call.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::fs::{FileType, OFlags};
use rustix::stdio::{stdin, stdout};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// How long requests may run on after the client's input has ended.
pub const LAST_CALL: Duration = Duration::from_secs(1);

pub fn input() -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
    let fd = stdin().try_clone_to_owned()?;
    Ok(match kind_of(&fd)? {
        FileType::Fifo => Box::new(Receiver::from_owned_fd(fd)?),
        FileType::Socket => Box::new(socket(fd)?),
        _ => Box::new(tokio::io::stdin()),
    })
}

pub fn output() -> io::Result<Box<dyn AsyncWrite + Send + Unpin>> {
    let fd = stdout().try_clone_to_owned()?;
    Ok(match kind_of(&fd)? {
        FileType::Fifo => Box::new(Sender::from_owned_fd(fd)?),
        FileType::Socket => Box::new(socket(fd)?),
        _ => Box::new(tokio::io::stdout()),
    })
}

fn kind_of(fd: impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode))
}

fn socket(fd: OwnedFd) -> io::Result<UnixStream> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    UnixStream::from_std(fd.into())
}

/// Makes the streams blocking again on the way out, since the parent may share them.
pub struct RestoreFlags([OFlags; 2]);

impl RestoreFlags {
    pub fn new() -> io::Result<Self> {
        Ok(Self([rustix::fs::fcntl_getfl(stdin())?, rustix::fs::fcntl_getfl(stdout())?]))
    }
}

impl Drop for RestoreFlags {
    fn drop(&mut self) {
        for (fd, flags) in [stdin(), stdout()].into_iter().zip(self.0) {
            let _ = rustix::fs::fcntl_setfl(fd, flags);
        }
    }
}

/// `input`, and a token that is cancelled when it ends.
pub fn watch_for_end<R: AsyncRead + Unpin>(
    input: R,
) -> (impl AsyncRead + Unpin, CancellationToken) {
    struct Watched<R>(R, CancellationToken);

    impl<R: AsyncRead + Unpin> AsyncRead for Watched<R> {
        fn poll_read(
            mut self: Pin<&mut Self>,
            context: &mut Context<'_>,
            buffer: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            let room = buffer.remaining();
            let read = Pin::new(&mut self.0).poll_read(context, buffer);
            if read.is_ready() && room > 0 && buffer.remaining() == room {
                self.1.cancel();
            }
            read
        }
    }

    let ended = CancellationToken::new();
    (Watched(input, ended.clone()), ended)
}

/// SIGTERM and SIGINT.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}
