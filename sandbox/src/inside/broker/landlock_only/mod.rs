//! What the broker does in place of namespaces, for a cell that has none.
//!
//! No mount, empty network or process list of its own stands behind these calls. So one whose meaning
//! lies in the caller's memory is performed here or refused, and never passed on.

mod caches;
mod devices;
mod listeners;
mod metadata;
mod processes;
mod reads;
mod sockets;

pub(super) use self::devices::SharedMemory;
pub(super) use self::processes::may_debug;
pub(super) use self::sockets::Sockets;
use super::{Answer, Halt, Outcome, Trap};
use crate::inside::arguments::LandlockOnlySyscall;

impl Trap<'_> {
    pub(super) fn in_place_of_namespaces(&mut self, call: LandlockOnlySyscall) -> Outcome {
        match call {
            LandlockOnlySyscall::Times { subject, times, clock } => {
                self.set_times(subject, times, clock)?;
            }
            LandlockOnlySyscall::Socket { family, kind, protocol } => {
                return self.new_socket(family, kind, protocol);
            }
            LandlockOnlySyscall::Listen { socket, backlog } => self.listen(socket, backlog)?,
            LandlockOnlySyscall::Connect { socket, address, length } => {
                self.connect(socket, address, length)?;
            }
            LandlockOnlySyscall::SignalAll { signal } => {
                processes::signal_all_but(self.resolver.caller.process()?, signal)?;
            }
            // These have their whole meaning in registers, which cannot change.
            LandlockOnlySyscall::Reach { target } => {
                return Err(
                    processes::check_reach(target).map_or_else(Halt::from, |()| Halt::PassOn)
                );
            }
            LandlockOnlySyscall::ReachUser => return Err(rustix::io::Errno::PERM.into()),
            LandlockOnlySyscall::Fork => {
                self.state.forks += 1;
                return Err(Halt::PassOn);
            }
        }
        Ok(Answer::Done)
    }
}
