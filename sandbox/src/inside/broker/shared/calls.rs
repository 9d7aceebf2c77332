//! The further system calls that reach the broker when a cell has no namespaces, and their arguments.

use libc::{AT_FDCWD, c_long};

use crate::inside::broker::calls::{At, Subject};

/// How a pair of times is laid out in memory.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub(crate) enum Clock {
    Seconds,
    Microseconds,
    Nanoseconds,
}

#[derive(Clone, Copy)]
pub(crate) enum SharedCall {
    Times {
        subject: Subject,
        times: u64,
        clock: Clock,
    },
    Socket {
        family: i32,
        kind: i32,
        protocol: i32,
    },
    Listen {
        socket: i32,
        backlog: i32,
    },
    Connect {
        socket: i32,
        address: u64,
        length: u32,
    },
    /// `kill` with -1.
    SignalAll {
        signal: i32,
    },
    /// Signals, limits or reschedules a thread or process, or if negative a process group. 0 is the caller's own.
    Reach {
        target: i32,
    },
    /// The same for all of a user's processes.
    ReachUser,
    Fork,
}

/// When a call is trapped. An argument is given by its index.
pub(crate) enum When {
    Always,
    IsNotZero(u8),
    Equals(u8, u64),
    LacksBit(u8, u64),
}

/// What the filter is built from. A call that is listed here and not decoded below fails.
pub(crate) const TRAPPED: &[(c_long, When)] = &[
    (libc::SYS_utimensat, When::Always),
    (libc::SYS_socket, When::Always),
    (libc::SYS_listen, When::Always),
    (libc::SYS_connect, When::Always),
    (libc::SYS_kill, When::Always),
    (libc::SYS_tkill, When::Always),
    (libc::SYS_tgkill, When::Always),
    (libc::SYS_rt_sigqueueinfo, When::Always),
    (libc::SYS_rt_tgsigqueueinfo, When::Always),
    (libc::SYS_fcntl, When::Equals(1, libc::F_SETOWN as u64)),
    (libc::SYS_prlimit64, When::IsNotZero(0)),
    (libc::SYS_sched_setaffinity, When::IsNotZero(0)),
    (libc::SYS_sched_setattr, When::IsNotZero(0)),
    (libc::SYS_sched_setparam, When::IsNotZero(0)),
    (libc::SYS_sched_setscheduler, When::IsNotZero(0)),
    (libc::SYS_setpriority, When::Always),
    (libc::SYS_ioprio_set, When::Always),
    // So that nothing can multiply once the broker has stopped answering.
    (libc::SYS_clone, When::LacksBit(0, libc::CLONE_THREAD as u64)),
];

#[cfg(target_arch = "x86_64")]
pub(crate) const TRAPPED_LEGACY: &[c_long] =
    &[libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat, libc::SYS_fork, libc::SYS_vfork];
#[cfg(not(target_arch = "x86_64"))]
pub(crate) const TRAPPED_LEGACY: &[c_long] = &[];

impl SharedCall {
    pub fn decode(number: c_long, [a, b, c, d, ..]: [u64; 6]) -> Option<Self> {
        let path =
            |dir: u64, path, flags: u64| Subject::Path(At { dir: dir as i32, path }, flags as i32);
        // A null path means the descriptor itself.
        let path_or_fd = |flags| if b == 0 { Subject::Fd(a as i32) } else { path(a, b, flags) };
        // These two calls number their kinds of target alike, from different starts.
        let by_kind = |kind: i32| match kind {
            0 => Self::Reach { target: (b as i32).saturating_abs() },
            1 => Self::Reach { target: -(b as i32).saturating_abs() },
            _ => Self::ReachUser,
        };
        #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
        let here = AT_FDCWD as u64;
        Some(match number {
            libc::SYS_utimensat => {
                Self::Times { subject: path_or_fd(d), times: c, clock: Clock::Nanoseconds }
            }
            libc::SYS_socket => {
                Self::Socket { family: a as i32, kind: b as i32, protocol: c as i32 }
            }
            libc::SYS_listen => Self::Listen { socket: a as i32, backlog: b as i32 },
            libc::SYS_connect => Self::Connect { socket: a as i32, address: b, length: c as u32 },
            libc::SYS_kill if a as i32 == -1 => Self::SignalAll { signal: b as i32 },
            libc::SYS_kill
            | libc::SYS_tkill
            | libc::SYS_tgkill
            | libc::SYS_rt_sigqueueinfo
            | libc::SYS_rt_tgsigqueueinfo
            | libc::SYS_prlimit64
            | libc::SYS_sched_setaffinity
            | libc::SYS_sched_setattr
            | libc::SYS_sched_setparam
            | libc::SYS_sched_setscheduler => Self::Reach { target: a as i32 },
            libc::SYS_fcntl if b as i32 == libc::F_SETOWN => Self::Reach { target: c as i32 },
            libc::SYS_setpriority => by_kind(a as i32),
            libc::SYS_ioprio_set => by_kind((a as i32).wrapping_sub(1)),
            libc::SYS_clone => Self::Fork,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_fork | libc::SYS_vfork => Self::Fork,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utime => {
                Self::Times { subject: path(here, a, 0), times: b, clock: Clock::Seconds }
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utimes => {
                Self::Times { subject: path(here, a, 0), times: b, clock: Clock::Microseconds }
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_futimesat => {
                Self::Times { subject: path_or_fd(0), times: c, clock: Clock::Microseconds }
            }
            _ => return None,
        })
    }
}
