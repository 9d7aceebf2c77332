//! Makes [`crate::NAME_ADDRESSES`] local to the cell.
//!
//! With a route, and not with an address of `lo`. The C library would take an address to mean that the
//! cell has only IPv4, and `localhost` would lose `::1` for some programs and not for others.

use std::io;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const NETWORK: [u8; 4] = [198, 18, 0, 0];
const PREFIX_BITS: u8 = 15;
const LOOPBACK_INDEX: u32 = 1;

/// As `ip route add local 198.18.0.0/15 dev lo`.
pub(super) fn add_for_names() -> io::Result<()> {
    use libc::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST};
    let attribute =
        |kind: u16, value: [u8; 4]| [&8u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &value].concat();
    let route = [
        libc::AF_INET as u8,
        PREFIX_BITS,
        0,
        0,
        libc::RT_TABLE_LOCAL,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_HOST,
        libc::RTN_LOCAL,
        0,
        0,
        0,
        0,
    ];
    // All of the message but its length: the rest of `nlmsghdr`, an `rtmsg`, and two attributes.
    let rest = [
        &libc::RTM_NEWROUTE.to_ne_bytes()[..],
        &((NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE) as u16).to_ne_bytes(),
        &[0; 8],
        &route,
        &attribute(libc::RTA_DST, NETWORK),
        &attribute(libc::RTA_OIF, LOOPBACK_INDEX.to_ne_bytes()),
    ]
    .concat();
    let message = [&(rest.len() as u32 + 4).to_ne_bytes()[..], &rest].concat();

    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::net::send(&socket, &message, SendFlags::empty())?;
    // An `nlmsghdr`, and then the error.
    let mut reply = [0; 20];
    rustix::net::recv(&socket, &mut reply, RecvFlags::empty())?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
