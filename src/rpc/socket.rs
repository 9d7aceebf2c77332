//! The Unix socket that many clients share.

use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Mode;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

/// It is removed when this is dropped.
pub struct Socket {
    listener: UnixListener,
    /// Free of links.
    pub path: PathBuf,
    inode: u64,
}

impl Socket {
    pub fn listen(path: &Path) -> io::Result<Self> {
        let listen = || {
            remove_if_stale(path)?;
            let socket = UnixSocket::new_stream()?;
            // The file takes the socket's mode, so there is no moment at which others could connect.
            rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
            socket.bind(path)?;
            io::Result::Ok(Self {
                listener: socket.listen(1024)?,
                path: path.canonicalize()?,
                inode: path.metadata()?.ino(),
            })
        };
        listen().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {}: {error}", path.display()))
        })
    }

    /// The next client of the same user, or root.
    pub async fn accept(&self) -> UnixStream {
        let allowed = [0, rustix::process::geteuid().as_raw()];
        loop {
            match self.listener.accept().await {
                Ok((stream, _))
                    if stream.peer_cred().is_ok_and(|peer| allowed.contains(&peer.uid())) =>
                {
                    return stream;
                }
                Ok(_) => {}
                // Out of descriptors, which other clients will free.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }
}

/// A server that was killed leaves its socket behind.
fn remove_if_stale(path: &Path) -> io::Result<()> {
    let Ok(existing) = path.symlink_metadata() else { return Ok(()) };
    match std::os::unix::net::UnixStream::connect(path) {
        _ if !existing.file_type().is_socket() => {
            Err(io::Error::other("it exists, and is no socket"))
        }
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            std::fs::remove_file(path)
        }
        Err(error) => Err(error),
        Ok(_) => Err(io::Error::other("another server is listening there")),
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|now| now.ino() == self.inode) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
