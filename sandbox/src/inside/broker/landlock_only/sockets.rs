//! Makes every socket of the cell, and every connection.
//!
//! Only kinds that must connect before they send are made, since the address in a `sendmsg` could not
//! be checked. Each TCP socket is tied to the loopback device, which no command can undo.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt::BindToDevice};
use rustix::fs::Stat;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::process::{PidfdFlags, PidfdGetfdFlags};

use super::listeners::{Listeners, Owner};
use crate::inside::broker::connecting::{Address, connect_at_once, parse_address};
use crate::inside::broker::resolve::own_link;
use crate::inside::broker::{Answer, Halt, Outcome, Trap};
use crate::inside::census;
use crate::message::Refusal;
use crate::spec::View;

const MAX_HELD: usize = 4096;
const TIDY_INTERVAL: Duration = Duration::from_millis(200);

/// With its time, since the host could get the inode again.
type FileId = (u64, u64, i64, u64);

fn file_id(stat: &Stat) -> FileId {
    (stat.st_dev, stat.st_ino, stat.st_mtime, stat.st_mtime_nsec)
}

#[derive(Default)]
pub(in crate::inside::broker) struct Sockets {
    listeners: Listeners,
    /// The socket files that the cell has bound.
    files: HashSet<FileId>,
    /// The inode of the socket that has each abstract name. Each kind of socket has its own names.
    names: HashMap<(SocketType, Vec<u8>), u64>,
    /// Where the host withholds `pidfd_getfd`: a copy of each socket, by inode, until it listens or is connected.
    held: HashMap<u64, OwnedFd>,
    can_copy: Option<bool>,
    tidied: Option<Instant>,
}

fn open_in_cell() -> HashSet<u64> {
    let inode = |target: &str| target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    census::members()
        .into_iter()
        .flat_map(census::open_files)
        .filter_map(|(_, target)| inode(target.to_str()?))
        .collect()
}

impl Sockets {
    fn can_copy(&mut self) -> bool {
        *self.can_copy.get_or_insert_with(|| {
            let own = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
            own.and_then(|own| rustix::process::pidfd_getfd(own, 0, PidfdGetfdFlags::empty()))
                .is_ok()
        })
    }

    /// Lets go of the sockets that their owners have closed.
    fn tidy(&mut self) {
        let open = open_in_cell();
        self.held.retain(|inode, _| open.contains(inode));
        self.listeners.0.retain(|inode, _| open.contains(inode));
        self.names.retain(|_, inode| open.contains(inode));
        self.tidied = Some(Instant::now());
    }

    pub fn tidy_now_and_then(&mut self) {
        let is_worth_it = !self.held.is_empty() || self.listeners.0.len() + self.names.len() > 1000;
        if is_worth_it && self.tidied.is_none_or(|at| at.elapsed() > TIDY_INTERVAL) {
            self.tidy();
        }
    }

    pub fn listens_at(&self, address: SocketAddr) -> bool {
        self.listeners.owner_of(address) == Owner::Cell
    }

    pub fn note_bound(&mut self, file: &Stat) {
        self.files.insert(file_id(file));
    }

    pub fn note_removed(&mut self, file: &Stat) {
        self.files.remove(&file_id(file));
    }
}

impl Trap<'_> {
    pub(super) fn new_socket(&mut self, family: i32, kind: i32, protocol: i32) -> Outcome {
        let flags = SocketFlags::from_bits_truncate(kind as u32)
            & (SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        let kind = kind & !(flags.bits() as i32);
        let is_tcp = matches!(
            (family, kind, protocol),
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP)
        );
        let is_local =
            matches!((family, kind), (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET));
        // Without a capability, this one only tells of the interfaces.
        if !is_tcp && !is_local && (family, protocol) != (libc::AF_NETLINK, libc::NETLINK_ROUTE) {
            if kind == libc::SOCK_DGRAM
                && let Some(note) = self.judge.note_on_udp()
            {
                self.ledger.refuse(Refusal::Ruled(note));
            }
            return Err(Errno::PROTONOSUPPORT.into());
        }
        let socket = rustix::net::socket_with(
            AddressFamily::from_raw(family as u16),
            SocketType::from_raw(kind as u32),
            flags,
            None,
        )?;
        if is_tcp {
            setsockopt(&socket, BindToDevice, &"lo".into())
                .map_err(|error| Halt::Fail(error as i32))?;
        }
        let sockets = &mut self.state.sockets;
        if (is_tcp || is_local) && !sockets.can_copy() {
            if sockets.held.len() % 64 == 63 {
                sockets.tidy();
            }
            if sockets.held.len() >= MAX_HELD {
                return Err(Errno::NOBUFS.into());
            }
            sockets.held.insert(
                rustix::fs::fstat(&socket)?.st_ino,
                rustix::io::fcntl_dupfd_cloexec(&socket, 0)?,
            );
        }
        self.recipient
            .install(socket.as_fd(), flags.contains(SocketFlags::CLOEXEC))
            .map(Answer::Value)
    }

    /// The caller's socket and its inode. Without a copy to be had, it is connected or listens already.
    pub(in crate::inside::broker) fn socket(&self, number: i32) -> Result<(OwnedFd, u64), Errno> {
        let handle = self.resolver.caller.fd(number)?;
        let stat = rustix::fs::fstat(&handle)?;
        match self.state.sockets.held.get(&stat.st_ino) {
            _ if stat.st_mode & libc::S_IFMT != libc::S_IFSOCK => Err(Errno::NOTSOCK),
            _ if sockopt::socket_type(&handle).is_ok() => Ok((handle, stat.st_ino)),
            Some(held) => Ok((rustix::io::fcntl_dupfd_cloexec(held, 0)?, stat.st_ino)),
            None => Err(Errno::ISCONN),
        }
    }

    /// For all but a path. What is passed on gains nothing: a name that is not noted cannot be connected to.
    pub(in crate::inside::broker) fn bind_name(
        &mut self,
        number: i32,
        address: &[u8],
    ) -> Outcome<()> {
        // A copy of a closed socket would keep its port busy.
        if self.state.sockets.held.len() > 1 {
            self.state.sockets.tidy();
        }
        let Some(Address::Abstract(name)) = parse_address(address) else {
            return Err(Halt::PassOn);
        };
        let (socket, inode) = self.socket(number)?;
        rustix::net::bind(&socket, &SocketAddrUnix::new_abstract_name(&name)?)?;
        self.state.sockets.names.insert((sockopt::socket_type(&socket)?, name), inode);
        Ok(())
    }

    pub(super) fn listen(&mut self, number: i32, backlog: i32) -> Outcome<()> {
        let (socket, inode) = match self.socket(number) {
            Err(Errno::ISCONN) => return Err(Halt::PassOn),
            socket => socket?,
        };
        rustix::net::listen(&socket, backlog)?;
        let sockets = &mut self.state.sockets;
        sockets.held.remove(&inode);
        if let Ok(address) = SocketAddr::try_from(rustix::net::getsockname(&socket)?) {
            sockets
                .listeners
                .0
                .insert(inode, (address, sockopt::ipv6_v6only(&socket).unwrap_or(false)));
        }
        Ok(())
    }

    pub(super) fn connect(&mut self, number: i32, address: u64, length: u32) -> Outcome<()> {
        let bytes = self.resolver.caller.bytes(address, length.min(128) as usize)?;
        let (socket, inode) = self.socket(number)?;
        let connected = match parse_address(&bytes).ok_or(Errno::AFNOSUPPORT)? {
            Address::Internet(to) => {
                self.permit_connection(to)?;
                connect_at_once(&socket, &to)
            }
            Address::Path(path) => {
                let file = self.resolver.object(libc::AT_FDCWD, &path, 0)?;
                let is_granted =
                    self.view == View::Writable && self.spec.sockets.contains(&file.path);
                if !is_granted && !self.state.sockets.files.contains(&file_id(&file.stat)) {
                    return Err(Errno::CONNREFUSED.into());
                }
                connect_at_once(&socket, &SocketAddrUnix::new(own_link(&file.fd))?)
            }
            Address::Abstract(name) => {
                let address = SocketAddrUnix::new_abstract_name(&name)?;
                let owner = self.state.sockets.names.get(&(sockopt::socket_type(&socket)?, name));
                if !owner.is_some_and(|inode| open_in_cell().contains(inode)) {
                    return Err(Errno::CONNREFUSED.into());
                }
                connect_at_once(&socket, &address)
            }
        };
        if matches!(connected, Ok(()) | Err(Halt::Fail(libc::EINPROGRESS))) {
            self.state.sockets.held.remove(&inode);
        }
        connected
    }

    fn permit_connection(&mut self, to: SocketAddr) -> Result<(), Errno> {
        let ip: IpAddr = match to.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        let to = SocketAddr::new(ip, to.port());
        let reachable = self.spec.shared.as_ref().ok_or(Errno::PERM)?;
        let is_granted = self.view == View::Writable && reachable.host_ports.contains(&to.port());
        if (is_granted && (ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST))
            || Some(to) == reachable.proxy
        {
            return Ok(());
        }
        let owner =
            if ip.is_loopback() { self.state.sockets.listeners.owner_of(to) } else { Owner::Host };
        if owner == Owner::Host {
            self.ledger.refuse(Refusal::Connection(to, self.view));
        }
        match owner {
            Owner::Cell => Ok(()),
            _ if ip.is_loopback() => Err(Errno::CONNREFUSED),
            _ => Err(Errno::NETUNREACH),
        }
    }
}
