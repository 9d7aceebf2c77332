//! What commands may not do when a cell has no namespaces.

use seccompiler::{BackendError, SeccompCmpOp, SeccompRule};

use super::bpf::{Rules, argument, equals, has_bit};
use crate::inside::syscalls::{self, Treatment};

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
    for (number, treatment) in syscalls::all() {
        match treatment {
            Treatment::FailWithoutNamespaces(libc::ENOSYS) => absent.insert(number, vec![]),
            Treatment::FailWithoutNamespaces(_) => forbidden.insert(number, vec![]),
            _ => None,
        };
    }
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
