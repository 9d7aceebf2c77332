//! Reads a caller's socket address, and connects its socket for it.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;

use super::{Halt, Outcome, Wait};
use crate::sys;

pub(super) enum Address {
    Internet(SocketAddr),
    Path(Vec<u8>),
    Abstract(Vec<u8>),
}

pub(super) fn parse_address(bytes: &[u8]) -> Option<Address> {
    let (family, rest) = bytes.split_first_chunk()?;
    let port = || Some(u16::from_be_bytes(*rest.first_chunk()?));
    Some(match (i32::from(u16::from_ne_bytes(*family)), rest) {
        (libc::AF_INET, _) => {
            Address::Internet((*rest.get(2..)?.first_chunk::<4>()?, port()?).into())
        }
        (libc::AF_INET6, _) => {
            Address::Internet((*rest.get(6..)?.first_chunk::<16>()?, port()?).into())
        }
        (libc::AF_UNIX, [0, name @ ..]) => Address::Abstract(name.into()),
        (libc::AF_UNIX, [_, ..]) => Address::Path(rest.split(|&byte| byte == 0).next()?.into()),
        _ => return None,
    })
}

pub(super) fn is_blocking(socket: &OwnedFd) -> Result<bool, Errno> {
    Ok(!rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK))
}

/// On loopback the outcome is known at once, unless the server's queue is full.
pub(super) fn connect_at_once(socket: &OwnedFd, to: &impl SocketAddrArg) -> Outcome<()> {
    let is_blocking = is_blocking(socket)?;
    rustix::io::ioctl_fionbio(socket, true)?;
    // The caller shares the flag, and could clear it to make the broker wait.
    let connected = sys::with_deadline(|| match rustix::net::connect(socket, to) {
        Err(Errno::INPROGRESS) => rustix::net::connect(socket, to),
        connected => connected,
    });
    match rustix::io::ioctl_fionbio(socket, !is_blocking).and(connected) {
        Err(Errno::AGAIN | Errno::ALREADY) if is_blocking => Err(Halt::Wait(Wait::Retry)),
        Err(Errno::ALREADY) => Err(Errno::INPROGRESS.into()),
        connected => Ok(connected?),
    }
}
