//! Undoes the two ways in which the broker and its tracing would make a system call fail with EINTR.

use nix::unistd::Pid;

use crate::inside::broker::Traps;

/// The kernel's own codes for "restart this call unless a handler says otherwise", and "restart it".
pub(crate) const ERESTARTSYS: i32 = 512;
pub(crate) const ERESTARTNOINTR: i32 = 513;

/// Call it when `thread` has stopped to take `signal`.
#[cfg(target_arch = "x86_64")]
pub(crate) fn hide_interruption(traps: Traps<'_>, thread: Pid, signal: i32) {
    use crate::inside::broker::may_wait_for_fifo;
    use crate::inside::census::status_field;
    use nix::sys::ptrace;

    /// Restart, unless a handler runs after all.
    const ERESTARTNOHAND: i32 = 514;
    /// These give up on any wake-up, and an ignored signal wakes only a process that is traced.
    const NEVER_RESTARTED: [libc::c_long; 6] = [
        libc::SYS_epoll_wait,
        libc::SYS_epoll_pwait,
        libc::SYS_epoll_pwait2,
        libc::SYS_rt_sigtimedwait,
        libc::SYS_semop,
        libc::SYS_semtimedop,
    ];
    let is_ignored = || {
        let status = std::fs::read_to_string(format!("/proc/{thread}/status")).unwrap_or_default();
        let is_in = |set| {
            status_field(&status, set, 16).is_some_and(|signals| signals >> (signal - 1) & 1 == 1)
        };
        is_in("SigIgn")
            || (!is_in("SigCgt") && matches!(signal, libc::SIGCHLD | libc::SIGURG | libc::SIGWINCH))
    };

    let Ok(mut registers) = ptrace::getregs(thread) else { return };
    let number = registers.orig_rax as libc::c_long;
    let arguments =
        [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9];
    let code = match (registers.rax as i64).wrapping_neg().try_into() {
        // The signal came before the broker had taken the call up, so nothing of it has happened.
        Ok(ERESTARTSYS)
            if traps.include(number, arguments)
                && !may_wait_for_fifo(thread, number, arguments) =>
        {
            ERESTARTNOINTR
        }
        Ok(libc::EINTR) if NEVER_RESTARTED.contains(&number) && is_ignored() => ERESTARTNOHAND,
        _ => return,
    };
    registers.rax = -i64::from(code) as u64;
    // This fails only if the thread was killed meanwhile.
    let _ = ptrace::setregs(thread, registers);
}

/// On aarch64 the kernel has settled the restart before the tracer sees the signal.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn hide_interruption(_: Traps<'_>, _: Pid, _: i32) {}
