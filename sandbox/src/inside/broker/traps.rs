//! Which opens and other calls a cell sends to its broker.

use libc::c_long;

use crate::inside::arguments::Syscall;
use crate::inside::syscalls;
use crate::spec::Spec;

/// An open with any of these may change something.
pub(crate) const WRITE_FLAGS: [i32; 4] =
    [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC];
/// What some C libraries add to every open.
#[cfg(target_arch = "x86_64")]
pub(crate) const LARGE_FILE: i32 = 0o100_000;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) const LARGE_FILE: i32 = 0o400_000;
pub(crate) const ATTACH_REQUESTS: [u32; 3] =
    [libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE];

pub(crate) fn may_write(open_flags: i32) -> bool {
    WRITE_FLAGS.iter().any(|flag| open_flags & flag != 0)
}

/// `O_RDONLY` and nothing else. Most programs add `O_CLOEXEC` or `O_NOCTTY`, so these are few enough to trap.
pub(crate) fn is_plain_read(open_flags: i32) -> bool {
    open_flags & !LARGE_FILE == libc::O_RDONLY
}

/// Which calls a cell traps.
#[derive(Clone, Copy)]
pub(crate) struct Traps<'a> {
    pub spec: &'a Spec,
    /// For [`crate::Judge::substitute`].
    pub plain_reads: bool,
    /// For the [`crate::Recorder`].
    pub unseen_changes: bool,
    /// For [`crate::Launch::with_router`].
    pub connects: bool,
}

impl Traps<'_> {
    pub fn any(self) -> bool {
        self.spec.needs_broker() || self.plain_reads || self.connects
    }

    /// Whether a call with these arguments waits for the broker before it does anything.
    pub fn include(self, number: c_long, arguments: [u64; 6]) -> bool {
        let Self { spec, plain_reads, unseen_changes, connects } = self;
        match syscalls::decode(number, arguments) {
            Some(Syscall::Open { flags, .. }) if is_plain_read(flags) && plain_reads => true,
            Some(Syscall::Open { flags, .. }) if may_write(flags) => spec.brokers_writes,
            Some(Syscall::Open { .. }) => spec.brokers_reads(),
            Some(_) => true,
            None if unseen_changes && syscalls::decode_unseen(number, arguments).is_some() => true,
            None if connects && syscalls::may_lead_out(number, arguments) => true,
            None => {
                !spec.has_namespaces()
                    && syscalls::decode_landlock_only(number, arguments).is_some()
            }
        }
    }
}

/// Whether a call is an open that was passed on to the kernel, and may be waiting there for a FIFO's writer.
pub(crate) fn may_wait_for_fifo(
    thread: nix::unistd::Pid,
    number: c_long,
    arguments: [u64; 6],
) -> bool {
    let Some(Syscall::Open { at, flags, .. }) = syscalls::decode(number, arguments) else {
        return false;
    };
    let caller = super::caller::Caller::new(thread);
    let look = || {
        let dir =
            if at.dir == libc::AT_FDCWD { caller.proc_link("cwd") } else { caller.fd(at.dir) }?;
        rustix::fs::statat(dir, &caller.path(at.path)?[..], rustix::fs::AtFlags::empty())
    };
    is_plain_read(flags) && look().is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFIFO)
}
