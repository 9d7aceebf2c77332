//! Tells the cell's own TCP servers from the host's, on the loopback that they share.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

/// Each socket that the broker has made listen, by inode: where, and whether for IPv6 alone.
#[derive(Default)]
pub(super) struct Listeners(pub HashMap<u64, (SocketAddr, bool)>);

fn accepts(bound: SocketAddr, is_ipv6_only: bool, to: SocketAddr) -> bool {
    let ip = bound.ip().to_canonical();
    let takes_the_family = ip.is_ipv4() == to.is_ipv4() || (ip.is_ipv6() && !is_ipv6_only);
    bound.port() == to.port() && (ip == to.ip() || (ip.is_unspecified() && takes_the_family))
}

/// Who would get a connection.
#[derive(PartialEq, Eq)]
pub(super) enum Owner {
    Nobody,
    Cell,
    Host,
}

impl Listeners {
    /// The kernel is asked each time, since a port that the cell has given up may be the host's by now.
    pub fn owner_of(&self, to: SocketAddr) -> Owner {
        let mut owner = Owner::Nobody;
        for (bound, inode) in
            ["/proc/self/net/tcp", "/proc/self/net/tcp6"].into_iter().flat_map(listening_in)
        {
            match self.0.get(&inode) {
                Some(&(own, is_ipv6_only)) if accepts(own, is_ipv6_only, to) => owner = Owner::Cell,
                None if accepts(bound, false, to) => return Owner::Host,
                _ => {}
            }
        }
        owner
    }
}

/// Listeners come first in the table, and a small buffer spares the kernel the walk of the rest.
fn listening_in(table: &str) -> impl Iterator<Item = (SocketAddr, u64)> {
    let lines =
        File::open(table).into_iter().flat_map(|file| BufReader::with_capacity(128, file).lines());
    lines.map_while(Result::ok).skip(1).map_while(|line| parse_listener(&line))
}

fn parse_listener(line: &str) -> Option<(SocketAddr, u64)> {
    const LISTEN: &str = "0A";
    let fields: Vec<&str> = line.split_whitespace().collect();
    let (address, port) =
        fields.get(1).filter(|_| fields.get(3) == Some(&LISTEN))?.split_once(':')?;
    // The address is printed as 32-bit words in this machine's byte order.
    let word = |index: usize| {
        Some(u32::from_str_radix(address.get(8 * index..8 * index + 8)?, 16).ok()?.to_ne_bytes())
    };
    let ip: IpAddr = match address.len() {
        8 => word(0)?.into(),
        _ => <[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].as_flattened())
            .ok()?
            .into(),
    };
    Some(((ip, u16::from_str_radix(port, 16).ok()?).into(), fields.get(9)?.parse().ok()?))
}
