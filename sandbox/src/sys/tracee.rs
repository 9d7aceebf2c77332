//! The ptrace requests that restarting a call takes on aarch64, and that `nix` lacks.

use std::io;

use nix::unistd::Pid;

use super::check;

const PTRACE_GETSIGMASK: libc::c_uint = 0x420a;
const PTRACE_SETSIGMASK: libc::c_uint = 0x420b;
const NT_ARM_SYSTEM_CALL: usize = 0x404;

/// Sets the signals that a stopped thread blocks, and returns those that it blocked before.
pub(crate) fn swap_signal_mask(thread: Pid, mask: u64) -> io::Result<u64> {
    let (mut former, size) = (0u64, size_of::<u64>());
    // SAFETY: the kernel writes `size` bytes to `former`.
    check(unsafe { libc::ptrace(PTRACE_GETSIGMASK, thread.as_raw(), size, &raw mut former) })?;
    // SAFETY: the kernel only reads `size` bytes of `mask`.
    check(unsafe { libc::ptrace(PTRACE_SETSIGMASK, thread.as_raw(), size, &raw const mask) })?;
    Ok(former)
}

/// Cancels the call that a stopped thread is entering.
pub(crate) fn skip_call(thread: Pid) -> io::Result<()> {
    let mut number: libc::c_int = -1;
    let mut set = libc::iovec { iov_base: (&raw mut number).cast(), iov_len: size_of_val(&number) };
    let request = libc::PTRACE_SETREGSET;
    // SAFETY: the kernel reads `iov_len` bytes of `number`, and writes the length back to `set`.
    check(unsafe { libc::ptrace(request, thread.as_raw(), NT_ARM_SYSTEM_CALL, &raw mut set) })
        .map(drop)
}
