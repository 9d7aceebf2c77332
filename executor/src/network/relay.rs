//! Moves bytes between two connections inside the kernel.

use std::io;

use hyper::body::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, splice};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

const PIPE_BYTES: usize = 1 << 20;

/// A connection, and what has been read from it already.
pub(super) struct End {
    pub stream: TcpStream,
    pub early: Bytes,
}

impl From<TcpStream> for End {
    fn from(stream: TcpStream) -> Self {
        Self { stream, early: Bytes::new() }
    }
}

impl End {
    /// What is left of a connection after its CONNECT.
    pub async fn after(upgrade: OnUpgrade) -> io::Result<Self> {
        let parts = upgrade.await.map_err(io::Error::other)?.downcast::<TokioIo<TcpStream>>();
        let parts = parts.map_err(|_| io::ErrorKind::Unsupported)?;
        Ok(Self { stream: parts.io.into_inner(), early: parts.read_buf })
    }

    pub async fn join(mut self, mut other: Self) -> io::Result<()> {
        tokio::try_join!(other.stream.write_all(&self.early), self.stream.write_all(&other.early))?;
        relay(&self.stream, &other.stream).await
    }
}

/// Until both sides have finished, or either fails.
pub(super) async fn relay(one: &TcpStream, other: &TcpStream) -> io::Result<()> {
    other.set_nodelay(true)?;
    tokio::try_join!(pour(one, other), pour(other, one)).map(drop)
}

async fn pour(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let mut total = 0;
    loop {
        // A download is always readable, and must not keep calls from running.
        tokio::task::coop::consume_budget().await;
        let fill = || Ok(splice(from, None, &writer, None, PIPE_BYTES, SpliceFlags::NONBLOCK)?);
        let mut held = from.async_io(Interest::READABLE, fill).await?;
        if held == 0 {
            return Ok(rustix::net::shutdown(to, rustix::net::Shutdown::Write)?);
        }
        // Large pipes count against a budget of the user's, so only a bulk transfer gets one.
        if total < PIPE_BYTES && total + held >= PIPE_BYTES {
            let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
        }
        total = total.saturating_add(held);
        while held > 0 {
            let drain = || Ok(splice(&reader, None, to, None, held, SpliceFlags::NONBLOCK)?);
            held -= to.async_io(Interest::WRITABLE, drain).await?;
        }
    }
}
