//! Finds the call that a connection or a datagram comes from.

use std::fs;

use crate::inside::census::{Census, open_files};
use crate::message::{CallId, Protocol};

/// The call that holds the socket with these local and remote ports. A UDP socket need not be connected.
pub(super) fn call_at(
    census: &Census,
    protocol: Protocol,
    (local, remote): (u16, u16),
) -> Option<CallId> {
    let [local, remote] = [local, remote].map(|port| format!(":{port:04X}"));
    let socket_in = |table: &str| {
        fs::read_to_string(table).ok()?.lines().find_map(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let inode = fields.get(9).filter(|inode| **inode != "0")?;
            (fields[1].ends_with(&local)
                && (protocol == Protocol::Udp || fields[2].ends_with(&remote)))
            .then(|| format!("socket:[{inode}]"))
        })
    };
    let table = if protocol == Protocol::Tcp { "/proc/self/net/tcp" } else { "/proc/self/net/udp" };
    let socket = socket_in(table).or_else(|| socket_in(&format!("{table}6")))?;
    let holds_it = |pid| open_files(pid).any(|(_, target)| target.as_os_str() == socket.as_str());
    let mut calls = census.calls.iter();
    calls.find(|(_, tasks)| tasks.iter().any(|task| holds_it(task.pid))).map(|(&call, _)| call)
}
