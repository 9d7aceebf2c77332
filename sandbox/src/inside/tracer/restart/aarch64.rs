//! Here the kernel has rewound a call before the tracer sees the signal. It takes that back, and gives
//! EINTR, if it then runs a handler (`do_signal` in `arch/arm64/kernel/signal.c`). So the signal is put off:
//!
//! 1. All signals are blocked, which returns this one to its queue. No handler runs, and the call restarts.
//! 2. The thread stops as it enters the call. The call is skipped, the thread rewound, and its mask restored.
//! 3. The handler runs as if the signal had come just before the call, which follows it.
//!
//! Each ptrace request fails only if the thread was killed meanwhile.

use std::collections::HashMap;

use libc::user_regs_struct as Registers;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{is_ignored, is_in_set, waits_only_for_broker};
use crate::inside::broker::Traps;
use crate::sys::tracee;

/// `svc #0`, the instruction that makes a system call.
const SVC: u32 = 0xd400_0001;
const INSTRUCTION_BYTES: u64 = 4;
const NO_CALL: i32 = -1;

#[derive(Clone, Copy)]
enum Step {
    /// With the mask that the thread had.
    Blocked(u64),
    /// Until its next call, so that the same signal is not put off again.
    Rewound,
}

#[derive(Default)]
pub(crate) struct Restarts(HashMap<Pid, Step>);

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
                self.0.insert(thread, Step::Blocked(mask));
            }
        } else if a as i64 == -i64::from(libc::EINTR) && is_ignored(thread, signal) {
            wait_again(thread, registers);
        }
    }

    /// Call it when `thread` has stopped on its way into a call, or out of one.
    pub fn at_system_call(&mut self, thread: Pid) {
        let Ok(mut registers) = ptrace::getregs(thread) else { return };
        // During such a stop the kernel lends this register to say which it is.
        let is_entering = registers.regs[7] == 0;
        if is_entering && let Some(Step::Blocked(mask)) = self.0.remove(&thread) {
            registers.pc -= INSTRUCTION_BYTES;
            let _ = tracee::set_call(thread, NO_CALL);
            let _ = ptrace::setregs(thread, registers);
            let _ = tracee::swap_signal_mask(thread, mask);
            self.0.insert(thread, Step::Rewound);
        }
    }

    /// Whether `thread` must stop at its system calls.
    pub fn is_under_way(&self, thread: Pid) -> bool {
        self.0.contains_key(&thread)
    }

    /// Call it when `thread` has ended, and before it is let go of.
    pub fn give_up(&mut self, thread: Pid) {
        if let Some(Step::Blocked(mask)) = self.0.remove(&thread) {
            let _ = tracee::swap_signal_mask(thread, mask);
        }
    }
}

/// Restarts an `epoll_wait`. A handler that runs meanwhile does not end the new wait, as if its signal had come
/// just before. A program that cannot bear that passes a mask, and its wait is left to fail.
fn wait_again(thread: Pid, mut registers: Registers) {
    let (number, mask) = (registers.regs[8] as i64, registers.regs[4]);
    registers.pc = registers.pc.wrapping_sub(INSTRUCTION_BYTES);
    if ![libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2].contains(&number)
        || mask != 0
        || !is_call_at(thread, registers.pc)
    {
        return;
    }
    // The result has replaced the first argument, whose copy only `/proc` shows, and only during a call.
    let _ = tracee::set_call(thread, number as i32);
    let call = std::fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
    let _ = tracee::set_call(thread, NO_CALL);
    let first =
        call.split(' ').nth(1).and_then(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    // If the thread has returned from a handler since, the copy is of that call's argument.
    let is_epoll = |fd: &u64| {
        let name = std::fs::read_link(format!("/proc/{thread}/fd/{}", *fd as i32));
        name.is_ok_and(|name| name.as_os_str() == "anon_inode:[eventpoll]")
    };
    if let Some(epoll) = first.filter(is_epoll) {
        registers.regs[0] = epoll;
        let _ = ptrace::setregs(thread, registers);
    }
}
