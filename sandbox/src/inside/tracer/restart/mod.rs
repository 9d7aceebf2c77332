//! Undoes the two ways in which the broker and its tracing would make a system call fail with EINTR:
//!
//! - A signal comes before the broker has taken a call up. Nothing of that call has happened.
//! - A signal that is ignored wakes a process that is traced, and some calls give up on any wake-up.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod architecture;

use nix::unistd::Pid;

pub(super) use self::architecture::Restarts;
use crate::inside::broker::{Traps, may_wait_for_fifo};
use crate::inside::census::status_field;

/// The kernel's own codes for "restart this call unless a handler says otherwise", and "restart it".
pub(crate) const ERESTARTSYS: i32 = 512;
pub(crate) const ERESTARTNOINTR: i32 = 513;

/// Whether no signal could have interrupted this call, but for the broker.
fn waits_only_for_broker(traps: Traps<'_>, thread: Pid, number: i64, arguments: [u64; 6]) -> bool {
    traps.include(number, arguments) && !may_wait_for_fifo(thread, number, arguments)
}

/// Sets of `/proc/PID/status`, with a bit for each signal. They are empty if the thread is gone.
fn signal_sets<const N: usize>(thread: Pid, names: [&str; N]) -> [u64; N] {
    let status = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    names.map(|name| status_field(&String::from_utf8_lossy(&status), name, 16).unwrap_or(0))
}

fn is_in_set(thread: Pid, set: &str, signal: i32) -> bool {
    signal_sets(thread, [set])[0] >> (signal - 1) & 1 == 1
}

fn is_ignored(thread: Pid, signal: i32) -> bool {
    let is_by_default = matches!(signal, libc::SIGCHLD | libc::SIGURG | libc::SIGWINCH);
    (is_by_default && !is_in_set(thread, "SigCgt", signal)) || is_in_set(thread, "SigIgn", signal)
}
