//! File leases: they tell whether a file is open for writing, and make others wait to open it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use super::check;

const F_SETSIG: libc::c_int = 10;
/// NFS, CIFS and SMB2 also refuse a lease that their server has not granted.
const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

fn control(
    file: impl AsFd,
    command: libc::c_int,
    argument: libc::c_int,
) -> io::Result<libc::c_long> {
    // SAFETY: the commands of this module take an integer, so no memory is read or written.
    check(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, argument) }.into())
}

/// Makes whoever opens `file` wait until it is closed or [let in](let_in), and sends this process
/// SIGCHLD then. It fails if the file is open elsewhere.
pub(crate) fn hold_back_opens(file: impl AsFd) -> io::Result<()> {
    control(&file, F_SETSIG, libc::SIGCHLD)?;
    control(&file, libc::F_SETLEASE, libc::F_WRLCK).map(drop)
}

/// Gives up the lease of [`hold_back_opens`] if somebody waits for that.
pub(crate) fn let_in(file: impl AsFd) {
    if control(&file, libc::F_GETLEASE, 0).is_ok_and(|kind| kind != libc::F_WRLCK.into()) {
        // It fails if there is no lease.
        let _ = control(&file, libc::F_SETLEASE, libc::F_UNLCK);
    }
}

/// Whether any process has `file` open or mapped for writing. `file` itself must be open only for
/// reading. This fails for another user's file, and on a file system that cannot tell.
pub fn is_open_for_writing(file: impl AsFd) -> io::Result<bool> {
    if NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(&file)?.f_type as u32)) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let fcntl = |command, argument| control(&file, command, argument);
    // An open during the lease signals this process. SIGIO would end it; SIGURG is ignored.
    fcntl(F_SETSIG, libc::SIGURG)?;
    match fcntl(libc::F_SETLEASE, libc::F_RDLCK) {
        // Given back at once, since it makes every writer wait.
        Ok(_) => fcntl(libc::F_SETLEASE, libc::F_UNLCK).map(|_| false),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(error) => Err(error),
    }
}
