//! The further system calls that commands may not make when a cell has no namespaces.

use libc::c_long;
use seccompiler::{BackendError, SeccompCmpOp, SeccompRule};

use super::bpf::{Rules, always, argument, equals, has_bit};

/// Refused with ENOSYS.
const ABSENT: &[c_long] = &[
    // Their objects are the host's too, and no path names them.
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    // Its target could be swapped after the broker's look.
    libc::SYS_pidfd_send_signal,
];

/// Refused with EPERM. Nothing else keeps commands from using these on the cell's own processes.
const FORBIDDEN: &[c_long] = &[libc::SYS_process_vm_writev, libc::SYS_pidfd_getfd];

/// They change a file through a descriptor that was opened only to read it.
const METADATA_IOCTLS: [u64; 7] = [
    0x4008_6602, // FS_IOC_SETFLAGS
    0x4004_6602, // FS_IOC32_SETFLAGS
    0x4008_7602, // FS_IOC_SETVERSION
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x401c_5820, // FS_IOC_FSSETXATTR
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800c_6613, // FS_IOC_SET_ENCRYPTION_POLICY
];
/// Btrfs makes and removes subvolumes by ioctls of this type. Of them all, only reflinks are let through.
const BTRFS_IOCTL_TYPE: u64 = 0x94;
const REFLINK_IOCTLS: [u64; 2] = [0x4004_9409, 0x4020_940d];
/// FIOSETOWN and SIOCSPGRP, which like F_SETOWN_EX name in memory whom to signal.
const OWNER_IOCTLS: [u64; 2] = [0x8901, 0x8902];
const F_SETOWN_EX: u64 = 15;

/// Adds to the calls that are absent and forbidden, and returns those that succeed and do nothing.
pub(super) fn extend(absent: &mut Rules, forbidden: &mut Rules) -> Result<Rules, BackendError> {
    let others = REFLINK_IOCTLS.map(|request| argument(1, SeccompCmpOp::Ne, request));
    let btrfs = others.into_iter().chain([argument(
        1,
        SeccompCmpOp::MaskedEq(0xff00),
        BTRFS_IOCTL_TYPE << 8,
    )]);
    let ioctls = METADATA_IOCTLS.into_iter().chain(OWNER_IOCTLS).map(|request| equals(1, request));
    // A datagram socket can send to any address, even as one of a pair. SOCK_RAW means the same.
    let of_kind =
        |kind| SeccompRule::new(vec![argument(1, SeccompCmpOp::MaskedEq(0xf), kind as u64)?]);
    // With this flag a send connects.
    let fast_open = |index| has_bit(index, libc::MSG_FASTOPEN as u64).map(|rule| vec![rule]);
    absent.extend(always(ABSENT));
    forbidden.extend(always(FORBIDDEN));
    for (call, conditions) in [
        (
            libc::SYS_ioctl,
            ioctls
                .chain([SeccompRule::new(btrfs.collect::<Result<_, _>>()?)])
                .collect::<Result<_, _>>()?,
        ),
        (libc::SYS_fcntl, vec![equals(1, F_SETOWN_EX)?]),
        (libc::SYS_socketpair, vec![of_kind(libc::SOCK_DGRAM)?, of_kind(libc::SOCK_RAW)?]),
        (libc::SYS_sendto, fast_open(3)?),
        (libc::SYS_sendmsg, fast_open(2)?),
        (libc::SYS_sendmmsg, fast_open(3)?),
    ] {
        forbidden.entry(call).or_default().extend::<Vec<_>>(conditions);
    }
    // The broker could not read the memory of a process that is not dumpable, so this does nothing.
    let not_dumpable = [(0, libc::PR_SET_DUMPABLE as u64), (1, 0)]
        .map(|(index, value)| argument(index, SeccompCmpOp::Eq, value));
    Ok([(
        libc::SYS_prctl,
        vec![SeccompRule::new(not_dumpable.into_iter().collect::<Result<_, _>>()?)?],
    )]
    .into())
}
