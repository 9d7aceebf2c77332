//! Leads a TCP connection that is meant for another machine to the host, which judges and relays it.
//!
//! The broker makes a listener for that one connection and sends it to the host. If the host agrees, the
//! caller's socket is connected to the listener. This only grants: a call that is passed on meets the
//! cell's empty network.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use nix::unistd::Pid;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto, sockopt};

use super::connecting::{Address, connect_at_once, is_blocking, parse_address};
use super::{Answer, Broker, Halt, Outcome, Trap, Wait};
use crate::inside::tracer::Tracer;
use crate::message::{FromInit, Outgoing};
use crate::spec::{NAME_ADDRESSES, is_name_address};

#[derive(Default)]
pub(super) struct Outbound {
    /// A thread makes one call at a time.
    attempts: HashMap<Pid, Attempt>,
    tickets: u64,
    unsent: Vec<(FromInit, OwnedFd)>,
}

struct Attempt {
    ticket: u64,
    /// The inode of the caller's socket, and the address that it asked for.
    wish: (u64, SocketAddr),
    listener: SocketAddr,
    verdict: Option<Result<(), i32>>,
}

impl Outbound {
    pub fn forget(&mut self, thread: Pid) {
        self.attempts.remove(&thread);
    }
}

/// On a port of the kernel's choice, since a server of the cell may have or want the one that was asked for.
fn listen_for(to: IpAddr) -> Result<(OwnedFd, SocketAddr), Errno> {
    let address = if is_name_address(to) { to } else { (*NAME_ADDRESSES.start()).into() };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let listener = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    rustix::net::bind(&listener, &SocketAddr::new(address, 0))?;
    rustix::net::listen(&listener, 1)?;
    let bound = rustix::net::getsockname(&listener)?.try_into()?;
    Ok((listener, bound))
}

impl Trap<'_> {
    pub(super) fn lead_out(&mut self, number: i32, address: u64, length: u32) -> Outcome {
        let caller = self.resolver.caller;
        let bytes = caller.bytes(address, length.min(128) as usize).map_err(|_| Halt::PassOn)?;
        let Some(Address::Internet(asked)) = parse_address(&bytes) else {
            return Err(Halt::PassOn);
        };
        let to = SocketAddr::new(asked.ip().to_canonical(), asked.port());
        if to.ip().is_loopback() || to.ip().is_unspecified() {
            return Err(Halt::PassOn);
        }
        let socket = caller.fd(number).map_err(|_| Halt::PassOn)?;
        let is_tcp = sockopt::socket_protocol(&socket) == Ok(Some(ipproto::TCP));
        // Programs call again to learn the outcome.
        if !is_tcp || rustix::net::getpeername(&socket).is_ok() {
            return Err(Halt::PassOn);
        }
        let wish = (rustix::fs::fstat(&socket)?.st_ino, to);
        let Outbound { attempts, tickets, unsent } = &mut self.state.outbound;
        let Some(attempt) = attempts.get(&caller.thread).filter(|it| it.wish == wish) else {
            let (fd, listener) = listen_for(to.ip())?;
            *tickets += 1;
            let outgoing = Outgoing { call: self.call, to, is_blocking: is_blocking(&socket)? };
            unsent.push((FromInit::Connecting(*tickets, outgoing), fd));
            attempts
                .insert(caller.thread, Attempt { ticket: *tickets, wish, listener, verdict: None });
            return Err(Halt::Wait(Wait::Uninterruptible));
        };
        let connected = match attempt.verdict.ok_or(Halt::Wait(Wait::Uninterruptible))? {
            Ok(()) => connect_at_once(&socket, &in_family_of(asked, attempt.listener)),
            Err(errno) => Err(Halt::Fail(errno)),
        };
        if !matches!(connected, Err(Halt::Wait(_))) {
            attempts.remove(&caller.thread);
        }
        connected.map(|()| Answer::Done)
    }
}

fn in_family_of(asked: SocketAddr, listener: SocketAddr) -> SocketAddr {
    match (asked, listener.ip()) {
        (SocketAddr::V6(_), IpAddr::V4(ip)) => {
            (Ipv4Addr::to_ipv6_mapped(&ip), listener.port()).into()
        }
        _ => listener,
    }
}

impl Broker<'_> {
    /// Each message for the host, with its listener.
    pub fn take_connections(&mut self) -> Vec<(FromInit, OwnedFd)> {
        std::mem::take(&mut self.state.outbound.unsent)
    }

    pub fn take_verdict(&mut self, ticket: u64, verdict: Result<(), i32>, tracer: &mut Tracer) {
        let mut attempts = self.state.outbound.attempts.values_mut();
        if let Some(attempt) = attempts.find(|attempt| attempt.ticket == ticket) {
            attempt.verdict = Some(verdict);
            self.retry(tracer, true);
        }
    }
}
