//! seccomp notification.
//!
//! Invariant: each `ioctl` here is given a live value of exactly the type that its request names.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::unistd::Pid;
use seccompiler::sock_filter;

use super::check;

/// A system call that waits for the broker.
#[derive(Clone, Copy)]
pub(crate) struct Notification {
    id: u64,
    pub thread: Pid,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub(crate) enum Response {
    Value(i64),
    Error(i32),
    PassOn,
}

/// Installs a filter on this thread, and returns the descriptor that its notifications arrive at.
pub(crate) fn install_filter(program: &[sock_filter]) -> io::Result<OwnedFd> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // Once the broker has taken a call up, only SIGKILL ends the wait, or the call could run twice.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel copies `len` instructions, whose layout is its own, and returns a new
    // descriptor that nothing else owns.
    unsafe {
        let fd = check(libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        ))?;
        Ok(OwnedFd::from_raw_fd(fd as i32))
    }
}

/// Spares a hop between CPUs on each call. Kernels before 6.6 do without.
pub(crate) fn prefer_callers_cpu(listener: BorrowedFd<'_>) {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: this request takes its flags as a number.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

pub(crate) fn receive(listener: BorrowedFd<'_>) -> io::Result<Notification> {
    let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut raw = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
    // SAFETY: see the module's invariant.
    let result =
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut raw) };
    check(result.into())?;
    Ok(Notification {
        id: raw.id,
        thread: Pid::from_raw(raw.pid as i32),
        number: raw.data.nr.into(),
        arguments: raw.data.args,
    })
}

pub(crate) fn is_waiting(listener: BorrowedFd<'_>, notification: &Notification) -> bool {
    // SAFETY: see the module's invariant.
    unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
            &raw const notification.id,
        ) == 0
    }
}

/// Copies `file` into the caller, and returns its number there.
pub(crate) fn install_fd(
    listener: BorrowedFd<'_>,
    notification: &Notification,
    file: BorrowedFd<'_>,
    close_on_exec: bool,
) -> io::Result<i64> {
    let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
    let raw = libc::seccomp_notif_addfd {
        id: notification.id,
        flags: 0,
        srcfd: file.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags,
    };
    // SAFETY: see the module's invariant.
    let result = unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const raw)
    };
    check(result.into())
}

pub(crate) fn respond(
    listener: BorrowedFd<'_>,
    notification: &Notification,
    response: Response,
) -> io::Result<()> {
    let (val, error, flags) = match response {
        Response::Value(value) => (value, 0, 0),
        Response::Error(errno) => (0, -errno, 0),
        Response::PassOn => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
    };
    let mut raw = libc::seccomp_notif_resp { id: notification.id, val, error, flags };
    // SAFETY: see the module's invariant.
    let result =
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut raw) };
    check(result.into()).map(drop)
}
