//! The arguments of the system calls that reach the broker, with names.

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW};

/// A path in the caller's memory, and the descriptor that it starts from.
#[derive(Clone, Copy)]
pub(crate) struct At {
    pub dir: i32,
    pub path: u64,
}

/// What a change of metadata applies to.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Fd(i32),
    /// With `AT_*` flags.
    Path(At, i32),
}

#[derive(Clone, Copy)]
pub(crate) enum Syscall {
    Open { at: At, flags: i32, mode: u32 },
    Open2 { how: u64 },
    Mkdir { at: At, mode: u32 },
    Mknod { at: At, mode: u32, device: u64 },
    Symlink { target: u64, at: At },
    Link { from: At, to: At, flags: i32 },
    Rename { from: At, to: At, flags: u32 },
    Unlink { at: At, flags: i32 },
    Truncate { at: At, length: i64 },
    Allocate { fd: i32, mode: u32, range: (i64, i64) },
    Chmod { subject: Subject, mode: u32 },
    Chown { subject: Subject, user: u32, group: u32 },
    SetXattr { subject: Subject, name: u64, value: u64, size: u64, flags: u32 },
    RemoveXattr { subject: Subject, name: u64 },
    Bind { socket: i32, address: u64, length: u32 },
    Exec { at: At, argv: u64, flags: i32 },
    Ptrace { request: u64, thread: i32 },
}

/// How a pair of times is laid out in memory.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub(crate) enum Clock {
    Seconds,
    Microseconds,
    Nanoseconds,
}

/// The further calls that reach the broker when a cell has no namespaces.
#[derive(Clone, Copy)]
#[rustfmt::skip]
pub(crate) enum LandlockOnlySyscall {
    Times { subject: Subject, times: u64, clock: Clock },
    Socket { family: i32, kind: i32, protocol: i32 },
    Listen { socket: i32, backlog: i32 },
    Connect { socket: i32, address: u64, length: u32 },
    /// `kill` with -1.
    SignalAll { signal: i32 },
    /// Signals, limits or reschedules a thread or process, or if negative a process group. 0 is the caller's own.
    Reach { target: i32 },
    /// The same for all of a user's processes.
    ReachUser,
    Fork,
}

/// A change that the kernel makes by itself, and that reaches the broker only for the recorder's sake.
#[derive(Clone, Copy)]
pub(crate) enum UnseenChange {
    Times(Subject),
    /// It lets this descriptor do more than append.
    Content(i32),
}

pub(super) fn at(dir: u64, path: u64) -> At {
    At { dir: dir as i32, path }
}

/// From the caller's current folder.
pub(super) fn here(path: u64) -> At {
    At { dir: AT_FDCWD, path }
}

pub(super) fn link_itself(path: u64) -> Subject {
    Subject::Path(here(path), AT_SYMLINK_NOFOLLOW)
}

/// A null path means the descriptor itself.
pub(super) fn path_or_fd(dir: u64, path: u64, flags: u64) -> Subject {
    if path == 0 { Subject::Fd(dir as i32) } else { Subject::Path(at(dir, path), flags as i32) }
}

pub(super) fn change_owner(subject: Subject, user: u64, group: u64) -> Syscall {
    Syscall::Chown { subject, user: user as u32, group: group as u32 }
}

pub(super) fn set_xattr(subject: Subject, [name, value, size, flags]: [u64; 4]) -> Syscall {
    Syscall::SetXattr { subject, name, value, size, flags: flags as u32 }
}

/// `kind` is 0 for a process, 1 for a process group and 2 for a user, as `setpriority` counts.
pub(super) fn reach_by_kind(kind: i32, id: u64) -> LandlockOnlySyscall {
    match kind {
        0 => LandlockOnlySyscall::Reach { target: (id as i32).saturating_abs() },
        1 => LandlockOnlySyscall::Reach { target: -(id as i32).saturating_abs() },
        _ => LandlockOnlySyscall::ReachUser,
    }
}
