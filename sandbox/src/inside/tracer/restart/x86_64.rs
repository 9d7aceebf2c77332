//! Here the kernel decides on a restart after the tracer has seen the signal, by a code that the tracer can change.

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{ERESTARTNOINTR, ERESTARTSYS, is_ignored, waits_only_for_broker};
use crate::inside::broker::Traps;

/// Restart, unless a handler runs after all.
const ERESTARTNOHAND: i32 = 514;
const NEVER_RESTARTED: [libc::c_long; 6] = [
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
];

/// Each restart takes one stop, so there is nothing to remember.
#[derive(Default)]
pub(crate) struct Restarts {}

impl Restarts {
    /// Call it when `thread` has stopped to take `signal`.
    pub fn at_signal(&mut self, traps: Traps<'_>, thread: Pid, signal: i32) {
        let Ok(mut registers) = ptrace::getregs(thread) else { return };
        let number = registers.orig_rax as libc::c_long;
        let arguments = [
            registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9,
        ];
        let code = match (registers.rax as i64).wrapping_neg().try_into() {
            Ok(ERESTARTSYS) if waits_only_for_broker(traps, thread, number, arguments) => {
                ERESTARTNOINTR
            }
            Ok(libc::EINTR) if NEVER_RESTARTED.contains(&number) && is_ignored(thread, signal) => {
                ERESTARTNOHAND
            }
            _ => return,
        };
        registers.rax = -i64::from(code) as u64;
        // This fails only if the thread was killed meanwhile.
        let _ = ptrace::setregs(thread, registers);
    }

    pub fn at_system_call(&mut self, _: Pid) {}

    pub fn is_under_way(&self, _: Pid) -> bool {
        false
    }

    pub fn forget(&mut self, _: Pid) {}
}
