//! What the broker remembers from one system call to the next.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;

use nix::unistd::Pid;

use super::landlock_only::{SharedMemory, Sockets};
use super::outbound::Outbound;
use super::recording::Recording;
use super::writes::StagedWrite;
use crate::message::CallId;

#[derive(Default)]
pub(super) struct BrokerState {
    pub recording: Option<Recording>,
    pub sockets: Sockets,
    pub outbound: Outbound,
    pub shared_memory: SharedMemory,
    /// The FIFOs that threads have opened for reading, while they wait for a writer.
    pub waiting_readers: HashMap<Pid, OwnedFd>,
    /// The calls whose reaper has said that the next program is its own to start.
    pub starting: HashSet<CallId>,
    /// Whether the host wants to know which programs start.
    pub lists_programs: bool,
    /// Whether any process has ever tried to trace another.
    pub has_debugger: bool,
    pub forks: u64,
    /// The staged writes that have not reached their files yet.
    pub staged: Vec<StagedWrite>,
    /// The calls that may do nothing but remove what they have made.
    pub winding_up: HashSet<CallId>,
}
