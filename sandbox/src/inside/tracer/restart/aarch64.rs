//! Here the kernel has rewound a call before the tracer sees the signal. It takes that back, and gives
//! EINTR, if it then runs a handler (`do_signal` in `arch/arm64/kernel/signal.c`). So the signal is put off:
//!
//! 1. All signals are blocked, which returns this one to its queue. No handler runs, and the call restarts.
//! 2. The thread stops as it enters the call. The call is skipped. On its way out, it is rewound and gets its mask back.
//! 3. The handler runs as if the signal had come just before the call, which follows it.
//!
//! Each ptrace request fails only if the thread was killed meanwhile.

use std::collections::{HashMap, HashSet};

use libc::user_regs_struct as Registers;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{is_ignored, is_in_set, signal_sets, waits_only_for_broker};
use crate::inside::broker::Traps;
use crate::inside::census::open_files;
use crate::sys::tracee;

/// `svc #0`, the instruction that makes a system call.
const SVC: u32 = 0xd400_0001;
const INSTRUCTION_BYTES: u64 = 4;

#[derive(Clone, Copy)]
enum Step {
    /// With the mask that the thread had.
    Blocked { mask: u64 },
    /// The filter answers a skipped call with an error, in the register of that argument.
    Skipped { mask: u64, first_argument: u64 },
    /// Until its next call, so that the same signal is not put off again.
    Rewound,
}

#[derive(Default)]
pub(crate) struct Restarts {
    steps: HashMap<Pid, Step>,
    /// Threads whose wait a handler has ended. As that returns, they look as if they had just been woken.
    interrupted: HashSet<Pid>,
}

fn is_call_at(thread: Pid, address: u64) -> bool {
    // A word is two instructions, and the second may lie beyond the mapping.
    let word = ptrace::read(thread, std::ptr::without_provenance_mut((address & !7) as usize));
    word.is_ok_and(|word| (word as u64 >> ((address & 4) * 8)) as u32 == SVC)
}

impl Restarts {
    /// Call it when `thread` has stopped to take `signal`.
    pub fn at_signal(&mut self, traps: Traps<'_>, thread: Pid, signal: i32) {
        let Some(registers) = ptrace::getregs(thread).ok().filter(|_| !self.is_under_way(thread))
        else {
            return;
        };
        let [a, b, c, d, e, f, _, _, number, ..] = registers.regs;
        if is_call_at(thread, registers.pc)
            && waits_only_for_broker(traps, thread, number as i64, [a, b, c, d, e, f])
            && is_in_set(thread, "SigCgt", signal)
        {
            if let Ok(mask) = tracee::swap_signal_mask(thread, u64::MAX) {
                self.steps.insert(thread, Step::Blocked { mask });
            }
        } else if has_left_epoll_wait(thread, &registers) {
            if !is_ignored(thread, signal) {
                self.interrupted.insert(thread);
            } else if !self.interrupted.remove(&thread) && !has_handler_to_run(thread) {
                wait_again(thread, registers);
            }
        }
    }

    /// Call it when `thread` has stopped on its way into a call, or out of one.
    pub fn at_system_call(&mut self, thread: Pid) {
        let Ok(mut registers) = ptrace::getregs(thread) else { return };
        // During such a stop the kernel lends this register to say which it is.
        let is_entering = registers.regs[7] == 0;
        match (self.steps.get(&thread), is_entering) {
            (Some(&Step::Blocked { mask }), true) => {
                let _ = tracee::skip_call(thread);
                self.steps
                    .insert(thread, Step::Skipped { mask, first_argument: registers.regs[0] });
            }
            (Some(&Step::Skipped { mask, first_argument }), false) => {
                registers.regs[0] = first_argument;
                registers.pc -= INSTRUCTION_BYTES;
                let _ = ptrace::setregs(thread, registers);
                let _ = tracee::swap_signal_mask(thread, mask);
                self.steps.insert(thread, Step::Rewound);
            }
            (Some(Step::Rewound), true) => drop(self.steps.remove(&thread)),
            _ => {}
        }
    }

    /// Whether `thread` must stay traced, and stop at its system calls.
    pub fn is_under_way(&self, thread: Pid) -> bool {
        self.steps.contains_key(&thread)
    }

    /// Call it when `thread` has ended, or is let go of.
    pub fn forget(&mut self, thread: Pid) {
        self.interrupted.remove(&thread);
        self.steps.remove(&thread);
    }
}

/// Whether the thread is on its way out of an `epoll_wait` with EINTR. A wait with a mask is left to fail:
/// its program cannot bear a handler that runs just before the call, as one may after a restart.
fn has_left_epoll_wait(thread: Pid, registers: &Registers) -> bool {
    let [result, _, _, _, mask, _, _, _, number, ..] = registers.regs;
    result as i64 == -i64::from(libc::EINTR)
        && [libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2].contains(&(number as i64))
        && mask == 0
        && is_call_at(thread, registers.pc.wrapping_sub(INSTRUCTION_BYTES))
}

/// The result has replaced the first argument, so that is known only if the process has one epoll instance.
fn wait_again(thread: Pid, mut registers: Registers) {
    let instances =
        open_files(thread).filter(|(_, name)| name.as_os_str() == "anon_inode:[eventpoll]");
    let numbers = instances.filter_map(|(link, _)| link.file_name()?.to_str()?.parse().ok());
    if let [epoll] = numbers.collect::<Vec<u64>>()[..] {
        registers.regs[0] = epoll;
        registers.pc -= INSTRUCTION_BYTES;
        let _ = ptrace::setregs(thread, registers);
    }
}

fn has_handler_to_run(thread: Pid) -> bool {
    let [own, shared, blocked, caught] =
        signal_sets(thread, ["SigPnd", "ShdPnd", "SigBlk", "SigCgt"]);
    (own | shared) & !blocked & caught != 0
}
