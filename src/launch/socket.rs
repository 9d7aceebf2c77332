//! The socket between an agent's bridges and its cell.
//!
//! A launcher has a folder to itself, with one socket. A folder of `--print` may serve several agents at
//! once, so there each socket is named after the agent's process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::net::UnixListener;

const OF_LAUNCHER: &str = "cell";
/// An agent that starts its own cell may run a hook before that is open.
const OPENING_FOR: Duration = Duration::from_secs(15);

/// A socket's address has room for only 107 bytes.
fn address(dir: &File, name: impl std::fmt::Display) -> String {
    format!("/proc/self/fd/{}/{name}.sock", dir.as_raw_fd())
}

pub(super) struct Listener {
    socket: UnixListener,
    path: PathBuf,
}

impl Listener {
    /// `agent` is the process to serve, in a folder of `--print`.
    pub fn bind(dir: &Path, agent: Option<u32>) -> io::Result<Self> {
        let name = agent.map_or(OF_LAUNCHER.into(), |agent| agent.to_string());
        let (handle, path) = (File::open(dir)?, dir.join(format!("{name}.sock")));
        // An earlier process of this id may have left one.
        let _ = std::fs::remove_file(&path);
        Ok(Self { socket: UnixListener::bind(address(&handle, name))?, path })
    }

    pub async fn accept(&self) -> tokio::net::UnixStream {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => return stream,
                // Out of descriptors, which other connections will free.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Whether the launcher of this folder was killed.
pub(super) fn is_abandoned(dir: &Path) -> bool {
    let connected =
        File::open(dir).and_then(|handle| UnixStream::connect(address(&handle, OF_LAUNCHER)));
    connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

fn parent_of(process: &u32) -> Option<u32> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// Where an agent's own cell says why it has not opened.
pub(super) fn failure_note(dir: &Path, agent: u32) -> PathBuf {
    dir.join(format!("{agent}.failed"))
}

pub(super) fn connect(dir: &Path) -> io::Result<UnixStream> {
    let (handle, deadline) = (File::open(dir)?, Instant::now() + OPENING_FOR);
    match UnixStream::connect(address(&handle, OF_LAUNCHER)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        connected => return connected,
    }
    loop {
        for agent in std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of) {
            if let Ok(stream) = UnixStream::connect(address(&handle, agent)) {
                return Ok(stream);
            }
            if let Ok(why) = std::fs::read_to_string(failure_note(dir, agent)) {
                return Err(io::Error::other(why));
            }
        }
        if Instant::now() > deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
