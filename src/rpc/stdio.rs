//! The standard streams, polled directly where they are pipes or sockets. Tokio's own wrappers pass
//! every read and write through another thread, which costs more than a whole Read call.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{FileType, OFlags};
use rustix::stdio::{stdin, stdout};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};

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
