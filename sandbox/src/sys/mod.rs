//! The only `unsafe` code in toolcell: system calls that no library wraps safely.
//!
//! Invariant: [`fork`], [`close_all_except`] and [`spawn`] run only in a cell's own processes, which stay
//! single-threaded for as long as they fork. `become_cell_if_asked` checks this when the first of
//! them starts; a worker may start threads, and never forks.

pub(crate) mod lease;
pub(crate) mod notify;
pub(crate) mod spawn;
#[cfg(target_arch = "aarch64")]
pub(crate) mod tracee;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal};
use nix::unistd::{ForkResult, Pid};

use crate::message::Usage;

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Runs `child` in a new process that holds only the standard streams and `keep`. The child must
/// use no other descriptor that it inherited.
pub(crate) fn fork(keep: &[RawFd], child: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: the process is single-threaded, so the child inherits no lock that another thread
    // holds and may allocate freely.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            // The child must never return into the parent's frames, whose descriptors are closed.
            let ran =
                close_all_except(keep).is_ok() && catch_unwind(AssertUnwindSafe(child)).is_ok();
            exit(i32::from(!ran))
        }
    }
}

/// Ends the process at once, without running destructors or exit handlers.
pub(crate) fn exit(code: i32) -> ! {
    // SAFETY: `_exit` touches no memory of ours.
    unsafe { libc::_exit(code) }
}

/// Closes every descriptor above 2 that is not in `keep`. Call it only as a process starts.
pub(crate) fn close_all_except(keep: &[RawFd]) -> io::Result<()> {
    let mut kept: Vec<u32> = keep.iter().map(|&fd| fd as u32).filter(|&fd| fd > 2).collect();
    kept.sort_unstable();
    let mut first = 3;
    for next_kept in kept.into_iter().chain([u32::MAX]) {
        if first < next_kept {
            // SAFETY: whatever owns these descriptors is never used or dropped again: it belongs
            // to the program before `exec`, or to frames that a forked child does not return to.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, next_kept - 1, 0) })?;
        }
        first = next_kept.saturating_add(1);
    }
    Ok(())
}

/// Waits for any child, and returns what it and the children that it waited for have used.
pub(crate) fn wait_with_usage() -> io::Result<(Pid, ExitStatus, Usage)> {
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the kernel writes one `int` and one `rusage`, and all zeroes are a valid `rusage` already.
    let (pid, usage) = unsafe {
        (libc::wait4(-1, &raw mut status, libc::__WALL, usage.as_mut_ptr()), usage.assume_init())
    };
    check(pid.into())?;
    let time = |time: libc::timeval| {
        Duration::from_micros((time.tv_sec * 1_000_000 + time.tv_usec) as u64)
    };
    let usage = Usage {
        cpu: time(usage.ru_utime) + time(usage.ru_stime),
        peak_memory_bytes: usage.ru_maxrss as u64 * 1024,
    };
    Ok((Pid::from_raw(pid), ExitStatus::from_raw(status), usage))
}

/// Has a System V segment removed once nobody has it attached. It may be gone already.
pub(crate) fn remove_segment(id: i32) {
    // SAFETY: IPC_RMID neither reads nor writes the buffer.
    unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
}

/// Keeps a static program's look-ups of hosts and users to what is linked into it. For any other
/// source, glibc would load a library of the host's that was built for another version, and may crash.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub(crate) fn use_built_in_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            sources: *const libc::c_char,
        ) -> libc::c_int;
    }
    for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings, and no other thread has started that could be in a look-up.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}

/// Chooses whether the kernel reaps this process's children by itself.
pub(crate) fn set_auto_reap(on: bool) -> io::Result<()> {
    let action = if on { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither action runs code of ours in a signal handler.
    unsafe { nix::sys::signal::signal(Signal::SIGCHLD, action) }?;
    Ok(())
}

/// Runs `work`, in which any system call that waits for a second fails with EINTR.
pub(crate) fn with_deadline<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn interrupt(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(interrupt), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing, so it is safe at any moment.
    let _ = unsafe { nix::sys::signal::sigaction(Signal::SIGALRM, &action) };
    let _ = SigSet::from(Signal::SIGALRM).thread_unblock();
    nix::unistd::alarm::set(1);
    let outcome = work();
    nix::unistd::alarm::cancel();
    let _ = SigSet::from(Signal::SIGALRM).thread_block();
    outcome
}

/// Asks for the shortest time slice, which since Linux 6.12 lets this process get ahead of a busy
/// build when it wakes. It gains no greater share of the CPU, and its children are as usual.
pub(crate) fn ask_for_prompt_wakeups() {
    let attr = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: 100_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attr.size` bytes of `attr`. A refusal costs nothing but speed.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
}

/// Adds `attributes` to a mount, and sets its `propagation` unless that is 0.
/// With `id_map`, a user namespace, the owners of its files are seen through that namespace.
pub(crate) fn restrict_mount(
    mount: BorrowedFd<'_>,
    attributes: u64,
    propagation: u64,
    recursive: bool,
    id_map: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let attr = libc::mount_attr {
        attr_set: attributes | id_map.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation,
        userns_fd: id_map.map_or(0, |fd| fd.as_raw_fd() as u64),
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let fd = mount.as_raw_fd();
    let path = c"".as_ptr();
    let size = size_of_val(&attr);
    // SAFETY: the kernel only reads `size` bytes of `attr`, which outlives the call.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, path, flags, &raw const attr, size)
    })?;
    Ok(())
}

/// Brings up `lo` in the network namespace that `socket` belongs to.
pub(crate) fn bring_up_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short },
    };
    request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    // SAFETY: SIOCSIFFLAGS reads one `ifreq` and uses only its name and flags, which are set.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) };
    check(result.into())?;
    Ok(())
}

/// How a stopped tracee goes on. A signal is delivered unless it is 0.
#[derive(Clone, Copy)]
pub(crate) enum Resume {
    Run(i32),
    /// The same, until it enters or leaves a system call.
    RunToCall(i32),
    /// Stays stopped, as job control wants, but can be woken by SIGCONT.
    Listen,
    Detach(i32),
}

/// `nix` has no PTRACE_LISTEN, and cannot name real-time signals.
pub(crate) fn ptrace_resume(thread: Pid, resume: Resume) -> io::Result<()> {
    let (request, signal) = match resume {
        Resume::Run(signal) => (libc::PTRACE_CONT, signal),
        Resume::RunToCall(signal) => (libc::PTRACE_SYSCALL, signal),
        Resume::Listen => (libc::PTRACE_LISTEN, 0),
        Resume::Detach(signal) => (libc::PTRACE_DETACH, signal),
    };
    // SAFETY: these requests take their data as a number and follow no pointer.
    check(unsafe { libc::ptrace(request, thread.as_raw(), 0usize, signal as usize) })?;
    Ok(())
}
