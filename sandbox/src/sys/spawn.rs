//! Starts a program.
//!
//! Invariant: between `clone` and `execve` the child shares the memory of its parent, which has one
//! thread and is suspended. The child only makes system calls, and writes nothing but its error.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use nix::sched::{CloneFlags, clone};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::check;

const CHILD_STACK_BYTES: usize = 32 << 10;

/// What a new program starts with.
pub(crate) struct Program<'a> {
    pub path: &'a CStr,
    pub argv: &'a [CString],
    pub env: &'a [CString],
    /// `fds[n]` becomes descriptor `n`. None may have a number that it or an earlier one is given.
    pub fds: &'a [BorrowedFd<'a>],
    /// Becomes its controlling terminal.
    pub terminal: Option<BorrowedFd<'a>>,
}

/// Starts programs in new sessions, with default signal handling.
///
/// `posix_spawn` would map a stack and reset 64 signals for each, and can give a controlling terminal
/// only by opening it, which has no such effect when the broker does the opening.
pub(crate) struct Starter {
    stack: Vec<u8>,
}

impl Starter {
    /// Gives every signal its default action, which the programs inherit. They must all be blocked.
    pub fn new() -> Self {
        for signal in 1..=libc::SIGRTMAX() {
            // SAFETY: the default action runs no code of ours. The few that refuse it have no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Self { stack: vec![0; CHILD_STACK_BYTES] }
    }

    /// Returns once the program has been loaded.
    pub fn start(&mut self, program: &Program<'_>) -> io::Result<Pid> {
        let argv = pointers(program.argv);
        let env = pointers(program.env);
        let mut failure = None;
        let child = Box::new(|| {
            let Err(error) = become_program(program, &argv, &env);
            failure = Some(error.raw_os_error().unwrap_or(libc::EINVAL));
            1
        });
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: see the module's invariant. The child has no signal handler to run, and its few
        // frames fit the stack many times over.
        let pid = unsafe { clone(child, &mut self.stack, flags, Some(libc::SIGCHLD)) }?;
        let Some(errno) = failure else { return Ok(pid) };
        nix::sys::wait::waitpid(pid, None)?;
        Err(io::Error::from_raw_os_error(errno))
    }
}

fn pointers(strings: &[CString]) -> Vec<*const libc::c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

fn become_program(
    program: &Program<'_>,
    argv: &[*const libc::c_char],
    env: &[*const libc::c_char],
) -> io::Result<Infallible> {
    rustix::process::setsid()?;
    if let Some(terminal) = program.terminal {
        rustix::process::ioctl_tiocsctty(terminal)?;
    }
    for (number, fd) in (0..).zip(program.fds) {
        // SAFETY: the child has its own table of descriptors, and uses none that this replaces.
        check(unsafe { libc::dup2(fd.as_raw_fd(), number) }.into())?;
    }
    SigSet::empty().thread_set_mask()?;
    // SAFETY: both arrays end in null, and the suspended parent keeps every string alive.
    unsafe { libc::execve(program.path.as_ptr(), argv.as_ptr(), env.as_ptr()) };
    Err(io::Error::last_os_error())
}
