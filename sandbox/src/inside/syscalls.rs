//! The one table of system calls. The seccomp filters and the broker are both built from it.
//!
//! A call that has no row fails with ENOSYS, which makes a program fall back to an older one. So a call
//! that a later kernel adds is closed until it has been judged. `seccomp/` narrows a few by their arguments.
//!
//! Left out on purpose:
//!
//! | Calls | Why |
//! |---|---|
//! | `clone3` | Its flags lie in memory, where a filter cannot see them |
//! | `io_uring_*` | They perform operations that no filter sees |
//! | `keyctl`, `add_key`, `request_key` | Keyrings are shared with the host |
//! | `userfaultfd` | It lets a process stall the kernel at a chosen moment, which exploits rely on |
//! | `setxattrat`, `removexattrat`, `file_setattr` | They would change metadata behind the broker's back |
//! | `memfd_secret` | No limit counts its memory |

use libc::*;

use self::Treatment::*;
use self::When::*;
use super::arguments::LandlockOnlySyscall::*;
use super::arguments::Subject::{Fd, Path};
use super::arguments::Syscall::*;
use super::arguments::UnseenChange::Content;
use super::arguments::*;

/// What becomes of a system call. The functions name its six arguments.
#[derive(Clone, Copy)]
pub(crate) enum Treatment {
    Allow,
    /// Fails with EPERM, as for any process without privilege.
    Forbid,
    /// Goes to the broker, in a cell whose rules need that.
    Broker(fn([u64; 6]) -> Syscall),
    /// Allowed with namespaces. Without, it goes to the broker.
    BrokerWithoutNamespaces(When, fn([u64; 6]) -> LandlockOnlySyscall),
    /// Allowed with namespaces. Without, it fails with this error.
    FailWithoutNamespaces(c_int),
}

/// When a call is trapped. An argument is given by its index.
#[derive(Clone, Copy)]
pub(crate) enum When {
    Always,
    IsNotZero(u8),
    Equals(u8, u64),
    Differs(u8, u64),
    LacksBit(u8, u64),
}

impl When {
    fn holds_for(self, arguments: [u64; 6]) -> bool {
        let argument = |index: u8| u64::from(arguments[usize::from(index)] as u32);
        match self {
            Always => true,
            IsNotZero(index) => argument(index) != 0,
            Equals(index, value) => argument(index) == value,
            Differs(index, value) => argument(index) != value,
            LacksBit(index, bit) => argument(index) & bit == 0,
        }
    }
}

type Row = (&'static [c_long], Treatment);

const SYS_FCHMODAT2: c_long = 452;

/// The calls that x86-64 and aarch64 both have. The broker's come first, since it looks them up.
#[rustfmt::skip]
const COMMON: &[Row] = &[
    (&[SYS_openat], Broker(|[a, b, c, d, ..]| Open { at: at(a, b), flags: c as i32, mode: d as u32 })),
    (&[SYS_openat2], Broker(|[_, _, c, ..]| Open2 { how: c })),
    (&[SYS_mkdirat], Broker(|[a, b, c, ..]| Mkdir { at: at(a, b), mode: c as u32 })),
    (&[SYS_mknodat], Broker(|[a, b, c, d, ..]| Mknod { at: at(a, b), mode: c as u32, device: d })),
    (&[SYS_symlinkat], Broker(|[a, b, c, ..]| Symlink { target: a, at: at(b, c) })),
    (&[SYS_linkat], Broker(|[a, b, c, d, e, ..]| Link { from: at(a, b), to: at(c, d), flags: e as i32 })),
    (&[SYS_renameat], Broker(|[a, b, c, d, ..]| Rename { from: at(a, b), to: at(c, d), flags: 0 })),
    (&[SYS_renameat2], Broker(|[a, b, c, d, e, ..]| Rename { from: at(a, b), to: at(c, d), flags: e as u32 })),
    (&[SYS_unlinkat], Broker(|[a, b, c, ..]| Unlink { at: at(a, b), flags: c as i32 })),
    (&[SYS_truncate], Broker(|[a, b, ..]| Truncate { at: here(a), length: b as i64 })),
    (&[SYS_fallocate], Broker(|[a, b, c, d, ..]| Allocate { fd: a as i32, mode: b as u32, range: (c as i64, d as i64) })),
    (&[SYS_fchmod], Broker(|[a, b, ..]| Chmod { subject: Fd(a as i32), mode: b as u32 })),
    (&[SYS_fchmodat], Broker(|[a, b, c, ..]| Chmod { subject: Path(at(a, b), 0), mode: c as u32 })),
    (&[SYS_FCHMODAT2], Broker(|[a, b, c, d, ..]| Chmod { subject: Path(at(a, b), d as i32), mode: c as u32 })),
    (&[SYS_fchown], Broker(|[a, b, c, ..]| change_owner(Fd(a as i32), b, c))),
    (&[SYS_fchownat], Broker(|[a, b, c, d, e, ..]| change_owner(Path(at(a, b), e as i32), c, d))),
    (&[SYS_setxattr], Broker(|[a, b, c, d, e, ..]| set_xattr(Path(here(a), 0), [b, c, d, e]))),
    (&[SYS_lsetxattr], Broker(|[a, b, c, d, e, ..]| set_xattr(link_itself(a), [b, c, d, e]))),
    (&[SYS_fsetxattr], Broker(|[a, b, c, d, e, ..]| set_xattr(Fd(a as i32), [b, c, d, e]))),
    (&[SYS_removexattr], Broker(|[a, b, ..]| RemoveXattr { subject: Path(here(a), 0), name: b })),
    (&[SYS_lremovexattr], Broker(|[a, b, ..]| RemoveXattr { subject: link_itself(a), name: b })),
    (&[SYS_fremovexattr], Broker(|[a, b, ..]| RemoveXattr { subject: Fd(a as i32), name: b })),
    (&[SYS_bind], Broker(|[a, b, c, ..]| Bind { socket: a as i32, address: b, length: c as u32 })),
    (&[SYS_execve], Broker(|[a, b, ..]| Exec { at: here(a), argv: b, flags: 0 })),
    (&[SYS_execveat], Broker(|[a, b, c, _, e, ..]| Exec { at: at(a, b), argv: c, flags: e as i32 })),
    (&[SYS_ptrace], Broker(|[a, b, ..]| Ptrace { request: a, thread: b as i32 })),

    (&[SYS_utimensat],
        BrokerWithoutNamespaces(Always, |[a, b, c, d, ..]| Times { subject: path_or_fd(a, b, d), times: c, clock: Clock::Nanoseconds })),
    (&[SYS_socket],
        BrokerWithoutNamespaces(Always, |[a, b, c, ..]| Socket { family: a as i32, kind: b as i32, protocol: c as i32 })),
    (&[SYS_listen], BrokerWithoutNamespaces(Always, |[a, b, ..]| Listen { socket: a as i32, backlog: b as i32 })),
    (&[SYS_connect],
        BrokerWithoutNamespaces(Always, |[a, b, c, ..]| Connect { socket: a as i32, address: b, length: c as u32 })),
    (&[SYS_kill],
        BrokerWithoutNamespaces(Always, |[a, b, ..]| if a as i32 == -1 { SignalAll { signal: b as i32 } } else { Reach { target: a as i32 } })),
    (&[SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo],
        BrokerWithoutNamespaces(Always, |[a, ..]| Reach { target: a as i32 })),
    (&[SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setattr, SYS_sched_setparam, SYS_sched_setscheduler],
        BrokerWithoutNamespaces(IsNotZero(0), |[a, ..]| Reach { target: a as i32 })),
    (&[SYS_fcntl], BrokerWithoutNamespaces(Equals(1, F_SETOWN as u64), |[_, _, c, ..]| Reach { target: c as i32 })),
    (&[SYS_setpriority], BrokerWithoutNamespaces(Always, |[a, b, ..]| reach_by_kind(a as i32, b))),
    (&[SYS_ioprio_set], BrokerWithoutNamespaces(Always, |[a, b, ..]| reach_by_kind((a as i32).wrapping_sub(1), b))),
    // So that nothing can multiply once the broker has stopped answering.
    (&[SYS_clone], BrokerWithoutNamespaces(LacksBit(0, CLONE_THREAD as u64), |_| Fork)),

    // Their objects are the host's too, and no path names them.
    (&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgget,
       SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink], FailWithoutNamespaces(ENOSYS)),
    // Its target could be swapped after the broker's look.
    (&[SYS_pidfd_send_signal], FailWithoutNamespaces(ENOSYS)),
    // Nothing else keeps commands from using these on the cell's helpers.
    (&[SYS_process_vm_writev, SYS_pidfd_getfd], FailWithoutNamespaces(EPERM)),

    // Changing the file view, or stepping out of it.
    (&[SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsconfig,
       SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_chroot, SYS_open_by_handle_at], Forbid),
    // Loading code into the kernel, or watching the host through it.
    (&[SYS_bpf, SYS_perf_event_open, SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load,
       SYS_kexec_file_load, SYS_syslog, SYS_fanotify_init], Forbid),
    // Administering the machine.
    (&[SYS_reboot, SYS_swapon, SYS_swapoff, SYS_acct, SYS_quotactl, SYS_quotactl_fd, SYS_settimeofday,
       SYS_clock_settime, SYS_sethostname, SYS_setdomainname, SYS_vhangup], Forbid),

    // Reading and writing through descriptors.
    (&[SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
       SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_sendfile, SYS_splice, SYS_tee, SYS_vmsplice,
       SYS_copy_file_range, SYS_ftruncate, SYS_fadvise64, SYS_readahead, SYS_fsync,
       SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_sync_file_range, SYS_flock, SYS_ioctl, SYS_io_setup,
       SYS_io_destroy, SYS_io_submit, SYS_io_cancel, SYS_io_getevents], Allow),
    // Making and closing them.
    (&[SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2, SYS_eventfd2, SYS_memfd_create], Allow),
    // Waiting for them.
    (&[SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
       SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch], Allow),
    // Looking at files.
    (&[SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2,
       SYS_getdents64, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_name_to_handle_at, SYS_getxattr,
       SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr], Allow),
    // The mode of new files.
    (&[SYS_umask], Allow),
    // Memory.
    (&[SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_mlock,
       SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_remap_file_pages, SYS_membarrier,
       SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect, SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy,
       SYS_set_mempolicy_home_node, SYS_migrate_pages, SYS_move_pages], Allow),
    // Processes and threads.
    (&[SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_unshare, SYS_set_tid_address, SYS_futex,
       SYS_futex_waitv, SYS_set_robust_list, SYS_get_robust_list, SYS_rseq, SYS_getpid, SYS_getppid, SYS_gettid,
       SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid, SYS_prctl, SYS_personality, SYS_getrlimit,
       SYS_setrlimit, SYS_getrusage, SYS_times], Allow),
    // Other processes, as far as the kernel's own check for tracing allows.
    (&[SYS_process_vm_readv, SYS_process_madvise, SYS_process_mrelease, SYS_kcmp, SYS_pidfd_open], Allow),
    // Scheduling.
    (&[SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_getattr, SYS_sched_getparam, SYS_sched_getscheduler,
       SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_sched_rr_get_interval, SYS_getpriority,
       SYS_ioprio_get, SYS_getcpu], Allow),
    // Identity.
    (&[SYS_getuid, SYS_geteuid, SYS_getresuid, SYS_getgid, SYS_getegid, SYS_getresgid, SYS_getgroups,
       SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setfsuid, SYS_setgid, SYS_setregid, SYS_setresgid,
       SYS_setfsgid, SYS_setgroups, SYS_capget, SYS_capset], Allow),
    // Signals.
    (&[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend,
       SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_signalfd4, SYS_restart_syscall], Allow),
    // Time. Without a capability the last two only read.
    (&[SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_nanosleep, SYS_clock_nanosleep, SYS_getitimer,
       SYS_setitimer, SYS_timer_create, SYS_timer_delete, SYS_timer_gettime, SYS_timer_settime,
       SYS_timer_getoverrun, SYS_timerfd_create, SYS_timerfd_gettime, SYS_timerfd_settime, SYS_adjtimex,
       SYS_clock_adjtime], Allow),
    // Sockets.
    (&[SYS_socketpair, SYS_accept, SYS_accept4, SYS_shutdown, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
       SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_getsockname, SYS_getpeername, SYS_getsockopt,
       SYS_setsockopt], Allow),
    // System V's objects, and message queues.
    (&[SYS_shmdt, SYS_mq_timedsend, SYS_mq_timedreceive, SYS_mq_notify, SYS_mq_getsetattr], Allow),
    // A program's own sandbox.
    (&[SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self], Allow),
    // About the machine.
    (&[SYS_uname, SYS_sysinfo, SYS_getrandom], Allow),
    // Only a new spawner needs it, to enter its view. The view's own filter then forbids it.
    (&[SYS_setns], Allow),
    // Newer than the C library's list: cachestat, map_shadow_stack, futex_wake, futex_wait, futex_requeue,
    // mseal, getxattrat, listxattrat, file_getattr.
    (&[451, 453, 454, 455, 456, 462, 464, 465, 468], Allow),
];

/// Older forms of the calls above, and those for the processor's own state.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OF_THIS_ARCHITECTURE: &[Row] = &[
    (&[SYS_open], Broker(|[a, b, c, ..]| Open { at: here(a), flags: b as i32, mode: c as u32 })),
    (&[SYS_creat], Broker(|[a, b, ..]| Open { at: here(a), flags: O_CREAT | O_WRONLY | O_TRUNC, mode: b as u32 })),
    (&[SYS_mkdir], Broker(|[a, b, ..]| Mkdir { at: here(a), mode: b as u32 })),
    (&[SYS_mknod], Broker(|[a, b, c, ..]| Mknod { at: here(a), mode: b as u32, device: c })),
    (&[SYS_symlink], Broker(|[a, b, ..]| Symlink { target: a, at: here(b) })),
    (&[SYS_link], Broker(|[a, b, ..]| Link { from: here(a), to: here(b), flags: 0 })),
    (&[SYS_rename], Broker(|[a, b, ..]| Rename { from: here(a), to: here(b), flags: 0 })),
    (&[SYS_unlink], Broker(|[a, ..]| Unlink { at: here(a), flags: 0 })),
    (&[SYS_rmdir], Broker(|[a, ..]| Unlink { at: here(a), flags: AT_REMOVEDIR })),
    (&[SYS_chmod], Broker(|[a, b, ..]| Chmod { subject: Path(here(a), 0), mode: b as u32 })),
    (&[SYS_chown], Broker(|[a, b, c, ..]| change_owner(Path(here(a), 0), b, c))),
    (&[SYS_lchown], Broker(|[a, b, c, ..]| change_owner(link_itself(a), b, c))),
    (&[SYS_fork, SYS_vfork], BrokerWithoutNamespaces(Always, |_| Fork)),
    (&[SYS_utime],
        BrokerWithoutNamespaces(Always, |[a, b, ..]| Times { subject: Path(here(a), 0), times: b, clock: Clock::Seconds })),
    (&[SYS_utimes],
        BrokerWithoutNamespaces(Always, |[a, b, ..]| Times { subject: Path(here(a), 0), times: b, clock: Clock::Microseconds })),
    (&[SYS_futimesat],
        BrokerWithoutNamespaces(Always, |[a, b, c, ..]| Times { subject: path_or_fd(a, b, 0), times: c, clock: Clock::Microseconds })),
    (&[SYS_dup2, SYS_pipe, SYS_eventfd, SYS_poll, SYS_select, SYS_epoll_create, SYS_epoll_wait,
       SYS_inotify_init, SYS_stat, SYS_lstat, SYS_access, SYS_getdents, SYS_readlink, SYS_getpgrp, SYS_pause,
       SYS_signalfd, SYS_alarm, SYS_time, SYS_arch_prctl], Allow),
    (&[333], Allow), // io_pgetevents
];

#[cfg(not(target_arch = "x86_64"))]
const OF_THIS_ARCHITECTURE: &[Row] = &[
    (&[292], Allow), // io_pgetevents
];

/// What a cell with a recorder traps besides, when all the conditions hold. Each call has a row above too.
#[rustfmt::skip]
pub(crate) const FOR_RECORDER: &[(c_long, &[When], DecodeUnseen)] = &[
    (SYS_utimensat, &[], |[a, b, _, d, ..]| UnseenChange::Times(path_or_fd(a, b, d))),
    #[cfg(target_arch = "x86_64")]
    (SYS_utime, &[], |[a, ..]| UnseenChange::Times(Path(here(a), 0))),
    #[cfg(target_arch = "x86_64")]
    (SYS_utimes, &[], |[a, ..]| UnseenChange::Times(Path(here(a), 0))),
    #[cfg(target_arch = "x86_64")]
    (SYS_futimesat, &[], |[a, b, ..]| UnseenChange::Times(path_or_fd(a, b, 0))),
    (SYS_ftruncate, &[], |[a, ..]| Content(a as i32)),
    (SYS_fcntl, &[Equals(1, F_SETFL as u64), LacksBit(2, O_APPEND as u64)], |[a, ..]| Content(a as i32)),
    // For RWF_NOAPPEND.
    (SYS_pwritev2, &[IsNotZero(5)], |[a, ..]| Content(a as i32)),
];

type DecodeUnseen = fn([u64; 6]) -> UnseenChange;

/// `None` unless [`FOR_RECORDER`] traps the call with these arguments.
pub(crate) fn decode_unseen(number: c_long, arguments: [u64; 6]) -> Option<UnseenChange> {
    let (_, conditions, decode) = FOR_RECORDER.iter().find(|(other, ..)| *other == number)?;
    conditions.iter().all(|when| when.holds_for(arguments)).then(|| decode(arguments))
}

/// What a cell with a router traps besides. The C library tries a Unix socket for each user that it looks up.
pub(crate) const FOR_ROUTER: (c_long, When) =
    (SYS_connect, Differs(2, size_of::<sockaddr_un>() as u64));

pub(crate) fn may_lead_out(number: c_long, arguments: [u64; 6]) -> bool {
    number == FOR_ROUTER.0 && FOR_ROUTER.1.holds_for(arguments)
}

/// Every call that has a row.
pub(crate) fn all() -> impl Iterator<Item = (c_long, Treatment)> {
    let rows = COMMON.iter().chain(OF_THIS_ARCHITECTURE);
    rows.flat_map(|&(numbers, treatment)| numbers.iter().map(move |&number| (number, treatment)))
}

pub(crate) fn treatment_of(number: c_long) -> Option<Treatment> {
    all().find(|(other, _)| *other == number).map(|(_, treatment)| treatment)
}

/// `None` unless the call is one that the broker serves in every isolation.
pub(crate) fn decode(number: c_long, arguments: [u64; 6]) -> Option<Syscall> {
    let Broker(decode) = treatment_of(number)? else { return None };
    Some(decode(arguments))
}

/// `None` unless the call, with these arguments, goes to the broker only in a cell without namespaces.
pub(crate) fn decode_landlock_only(
    number: c_long,
    arguments: [u64; 6],
) -> Option<LandlockOnlySyscall> {
    let BrokerWithoutNamespaces(when, decode) = treatment_of(number)? else { return None };
    // An argument that selects the operation also gives the others their meaning.
    let is_other_operation = matches!(when, Equals(..)) && !when.holds_for(arguments);
    (!is_other_operation).then(|| decode(arguments))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_call_has_two_rows() {
        let mut seen = std::collections::HashSet::new();
        assert_eq!(all().map(|(number, _)| number).find(|&number| !seen.insert(number)), None);
    }

    #[test]
    fn only_the_fcntl_that_names_a_process_is_the_brokers() {
        let fcntl =
            |command: c_int| decode_landlock_only(SYS_fcntl, [3, command as u64, 7, 0, 0, 0]);
        assert!(matches!(fcntl(F_SETOWN), Some(Reach { target: 7 })));
        assert!(fcntl(F_DUPFD).is_none());
    }
}
