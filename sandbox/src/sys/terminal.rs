//! Starts a program on a terminal that it cannot open by itself.

use std::ffi::{CStr, CString};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::unistd::Pid;

use super::{check, fork};

/// As [`super::spawn`], with `terminal` as the controlling one. `posix_spawn` can give one only by opening
/// it, which has no such effect when the broker does the opening.
pub(crate) fn spawn_on_terminal(
    program: &CStr,
    argv: &[CString],
    env: &[CString],
    fds: &[BorrowedFd<'_>],
    terminal: BorrowedFd<'_>,
) -> io::Result<Pid> {
    let (mut failure, to_parent) = io::pipe()?;
    // Above the numbers that are given out, so that none of those replaces one.
    let copy = |fd| rustix::io::fcntl_dupfd_cloexec(fd, 16);
    let mut to_parent = std::fs::File::from(rustix::io::fcntl_dupfd_cloexec(to_parent, 16)?);
    let (fds, terminal) =
        (fds.iter().map(|fd| copy(*fd)).collect::<Result<Vec<_>, _>>()?, copy(terminal)?);
    let keep: Vec<RawFd> = fds
        .iter()
        .chain([&terminal])
        .map(AsRawFd::as_raw_fd)
        .chain([to_parent.as_raw_fd()])
        .collect();
    let child = fork(&keep, move || {
        let start = || {
            rustix::process::setsid()?;
            rustix::process::ioctl_tiocsctty(&terminal)?;
            for (target, fd) in (0..).zip(&fds) {
                // SAFETY: nothing in this process uses a descriptor below 16 any more.
                check(unsafe { libc::dup2(fd.as_raw_fd(), target) }.into())?;
            }
            for signal in Signal::iterator() {
                // SAFETY: the default action runs no code of ours. Two signals refuse it, and have it anyway.
                let _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
            }
            SigSet::empty().thread_set_mask()?;
            io::Result::Ok(nix::unistd::execve(program, argv, env)?)
        };
        let Err(error) = start();
        let _ = to_parent.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
    })?;
    let mut errno = [0; 4];
    if failure.read_exact(&mut errno).is_err() {
        return Ok(child);
    }
    nix::sys::wait::waitpid(child, None)?;
    Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
}
