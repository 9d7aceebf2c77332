//! What the broker does in place of namespaces, for a cell that has none.
//!
//! No mount, empty network or process list of its own stands behind these calls. So one whose meaning
//! lies in the caller's memory is performed here or refused, and never passed on.

mod devices;
mod listeners;
mod metadata;
mod processes;
mod reads;
mod sockets;

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;

use nix::unistd::Pid;

use self::devices::SharedMemory;
pub(super) use self::processes::may_debug;
use self::sockets::Sockets;
use super::writes::StagedWrite;
use super::{Answer, Halt, Outcome, Trap};
use crate::inside::arguments::LandlockOnlyCall;
use crate::message::CallId;

/// What the broker remembers from one system call to the next.
#[derive(Default)]
pub(super) struct Memory {
    pub sockets: Sockets,
    pub shared_memory: SharedMemory,
    /// The FIFOs that threads have opened for reading, while they wait for a writer.
    pub waiting_readers: HashMap<Pid, OwnedFd>,
    /// The calls whose reaper has said that the next program is its own to start.
    pub starting: HashSet<CallId>,
    pub forks: u64,
    /// The staged writes that have not reached their files yet.
    pub staged: Vec<StagedWrite>,
    /// The calls that may do nothing but remove what they have made.
    pub winding_up: HashSet<CallId>,
}

impl Trap<'_> {
    pub(super) fn in_place_of_namespaces(&mut self, call: LandlockOnlyCall) -> Outcome {
        match call {
            LandlockOnlyCall::Times { subject, times, clock } => {
                self.set_times(subject, times, clock)?;
            }
            LandlockOnlyCall::Socket { family, kind, protocol } => {
                return self.new_socket(family, kind, protocol);
            }
            LandlockOnlyCall::Listen { socket, backlog } => self.listen(socket, backlog)?,
            LandlockOnlyCall::Connect { socket, address, length } => {
                self.connect(socket, address, length)?;
            }
            LandlockOnlyCall::SignalAll { signal } => {
                processes::signal_all_but(self.resolver.caller.process()?, signal)?;
            }
            // These have their whole meaning in registers, which cannot change.
            LandlockOnlyCall::Reach { target } => {
                return Err(
                    processes::check_reach(target).map_or_else(Halt::from, |()| Halt::PassOn)
                );
            }
            LandlockOnlyCall::ReachUser => return Err(rustix::io::Errno::PERM.into()),
            LandlockOnlyCall::Fork => {
                self.memory.forks += 1;
                return Err(Halt::PassOn);
            }
        }
        Ok(Answer::Done)
    }
}
