//! What the broker does in place of namespaces, for a cell that shares the host's.
//!
//! No mount, empty network or process list of its own stands behind these calls. So one whose meaning
//! lies in the caller's memory is performed here or refused, and never passed on.

mod calls;
mod devices;
mod listeners;
mod metadata;
mod processes;
mod reads;
mod sockets;

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;

use nix::unistd::Pid;

pub(crate) use self::calls::{SharedCall, TRAPPED, TRAPPED_LEGACY, When};
use self::devices::SharedMemory;
pub(super) use self::processes::may_debug;
use self::sockets::Sockets;
use super::writes::StagedWrite;
use super::{Answer, Halt, Outcome, Trap};
use crate::message::CallId;

/// What, of all that the host has, is the cell's.
#[derive(Default)]
pub(super) struct Belongings {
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
    pub(super) fn shared(&mut self, call: SharedCall) -> Outcome {
        match call {
            SharedCall::Times { subject, times, clock } => self.set_times(subject, times, clock)?,
            SharedCall::Socket { family, kind, protocol } => {
                return self.new_socket(family, kind, protocol);
            }
            SharedCall::Listen { socket, backlog } => self.listen(socket, backlog)?,
            SharedCall::Connect { socket, address, length } => {
                self.connect(socket, address, length)?;
            }
            SharedCall::SignalAll { signal } => {
                processes::signal_all_but(self.resolver.caller.process()?, signal)?;
            }
            // These have their whole meaning in registers, which cannot change.
            SharedCall::Reach { target } => {
                return Err(
                    processes::check_reach(target).map_or_else(Halt::from, |()| Halt::PassOn)
                );
            }
            SharedCall::ReachUser => return Err(rustix::io::Errno::PERM.into()),
            SharedCall::Fork => {
                self.belongings.forks += 1;
                return Err(Halt::PassOn);
            }
        }
        Ok(Answer::Done)
    }
}
