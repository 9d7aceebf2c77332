//! The system calls that commands may not make, and those that go to the broker.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use libc::c_long;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use super::broker::{
    ATTACH_REQUESTS, Call, LAST_NUMBER, TRAPPED, TRAPPED_LEGACY, WRITE_FLAGS, When,
};
use super::seccomp_shared;
use crate::error::{During, SetupError, Step};
use crate::message::Role;
use crate::spec::Spec;
use crate::sys::notify;

/// Refused with ENOSYS, which makes programs fall back to an older call.
const ABSENT: &[c_long] = &[
    // Its flags lie in memory, where a filter cannot see them.
    libc::SYS_clone3,
    // Performs operations that no filter sees.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Keyrings are shared with the host.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // Lets a process stall the kernel at a chosen moment, which exploits rely on.
    libc::SYS_userfaultfd,
];

/// Refused with EPERM.
const FORBIDDEN: &[c_long] = &[
    // Changing the file view, or stepping out of it.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
    // Loading code into the kernel, or watching the host through it.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    libc::SYS_syslog,
    libc::SYS_fanotify_init,
    // Administering the machine.
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_quotactl,
];

/// All other families are either kernel surface that no build needs or, like vsock, a way out
/// of the network namespace.
const SOCKET_FAMILIES: [libc::c_int; 4] =
    [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

pub(super) type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// `setxattrat`, `removexattrat` and `file_setattr`, which would change metadata behind the broker's back.
const NEW_METADATA_CALLS: [c_long; 3] = [463, 466, 469];

pub(super) fn always(calls: &[c_long]) -> Rules {
    calls.iter().map(|&call| (call, vec![])).collect()
}

fn errno(code: i32) -> SeccompAction {
    SeccompAction::Errno(code as u32)
}

/// Installs a view's filter. With `pin_cpus`, a request for other CPUs succeeds and does nothing.
pub(super) fn install(spec: &Spec, pin_cpus: bool) -> Result<(), SetupError> {
    let compiled = || {
        let mut forbidden = always(FORBIDDEN);
        forbidden.extend(forbidden_arguments()?);
        // With a broker, each helper needs one listener, and forbids more itself.
        forbidden.extend((!spec.needs_broker()).then(new_listeners).transpose()?);
        let mut absent = always(ABSENT);
        absent.extend(always(&NEW_METADATA_CALLS));
        let mut ignored = always(if pin_cpus { &[libc::SYS_sched_setaffinity] } else { &[] });
        if spec.shared.is_some() {
            ignored.extend(seccomp_shared::extend(&mut absent, &mut forbidden)?);
        }
        // The kernel skips the filters for a call that all of them always allow. The broker's looks at
        // each `openat`, so this one is run too, and should be done with it at once.
        let mut tables = vec![
            (always(&[libc::SYS_openat]), SeccompAction::Trace(0)),
            (absent, errno(libc::ENOSYS)),
            (forbidden, errno(libc::EPERM)),
        ];
        tables.extend((!ignored.is_empty()).then(|| (ignored, errno(0))));
        compile(tables)
    };
    let mut program = compiled().during(Step::Seccomp, "compile the filter")?;
    replace_action(&mut program, libc::SECCOMP_RET_TRACE, libc::SECCOMP_RET_ALLOW);
    seccompiler::apply_filter(&program).during(Step::Seccomp, "install the filter")
}

/// Sends a helper's write-like calls and program starts to the listener that this returns.
pub(super) fn install_for_broker(spec: &Spec, role: Role) -> Result<OwnedFd, SetupError> {
    let compiled = || {
        let mut trapped = Rules::new();
        for number in 0..=LAST_NUMBER {
            // Each argument is given its own index, to learn which one holds an open's flags.
            let conditions = match Call::decode(number, [0, 1, 2, 3, 4, 5]) {
                Some(Call::Exec { .. }) => vec![],
                Some(Call::Ptrace { .. }) => ATTACH_REQUESTS
                    .iter()
                    .map(|&request| equals(0, request.into()))
                    .collect::<Result<_, _>>()?,
                None => continue,
                _ if !spec.brokers_writes => continue,
                // A worker only reads with it, and does so for each file of a search.
                Some(Call::Open2 { .. }) if role == Role::Worker => continue,
                Some(Call::Open { flags: index @ 1..=2, .. }) => {
                    let writes = WRITE_FLAGS.iter().map(|&flag| has_bit(index as u8, flag as u64));
                    // With either of these flags, no file's content can be read.
                    let reads = spec.brokers_reads().then(|| {
                        lacks_bits(index as u8, (libc::O_DIRECTORY | libc::O_PATH) as u64)
                    });
                    writes.chain(reads).collect::<Result<_, _>>()?
                }
                Some(_) => vec![],
            };
            trapped.insert(number, conditions);
        }
        for (number, when) in TRAPPED.iter().filter(|_| spec.shared.is_some()) {
            let condition = match *when {
                When::Always => None,
                When::IsNotZero(index) => {
                    Some(SeccompRule::new(vec![argument(index, SeccompCmpOp::Ne, 0)?])?)
                }
                When::Equals(index, value) => Some(equals(index, value)?),
                When::LacksBit(index, bit) => Some(lacks_bits(index, bit)?),
            };
            trapped.insert(*number, condition.into_iter().collect());
        }
        trapped.extend(always(if spec.shared.is_some() { TRAPPED_LEGACY } else { &[] }));
        let opens = trapped
            .remove_entry(&libc::SYS_openat)
            .map(|opens| ([opens].into(), SeccompAction::Trace(0)));
        compile(
            opens
                .into_iter()
                .chain([
                    (trapped, SeccompAction::Trace(0)),
                    ([new_listeners()?].into(), errno(libc::EPERM)),
                ])
                .collect(),
        )
    };
    let mut program = compiled().during(Step::Broker, "compile the filter")?;
    // seccompiler has no action for notification, so another stands in for it.
    replace_action(&mut program, libc::SECCOMP_RET_TRACE, libc::SECCOMP_RET_USER_NOTIF);
    notify::install_filter(&program).during(Step::Broker, "create a seccomp listener")
}

fn replace_action(program: &mut BpfProgram, stand_in: u32, action: u32) {
    let returns = program.iter_mut().filter(|op| u32::from(op.code) == libc::BPF_RET | libc::BPF_K);
    returns.filter(|op| op.k == stand_in).for_each(|op| op.k = action);
}

fn compile(tables: Vec<(Rules, SeccompAction)>) -> Result<BpfProgram, BackendError> {
    // The kernel charges for each filter, and seccompiler gives a filter one action. No call is in
    // two tables, so they can be chained by dropping the final "allow" of all but the last.
    let mut program = x32_guard();
    let mut allow = None;
    for (rules, action) in tables {
        let filter = SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            action,
            std::env::consts::ARCH.try_into()?,
        )?;
        let mut part = BpfProgram::try_from(filter)?;
        allow = part.pop();
        program.extend(part);
    }
    program.extend(allow);
    Ok(program)
}

/// Only the low half of an argument is compared, since the kernel ignores the high half.
pub(super) fn argument(
    index: u8,
    op: SeccompCmpOp,
    value: u64,
) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value)
}

pub(super) fn has_bit(index: u8, bit: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![argument(index, SeccompCmpOp::MaskedEq(bit), bit)?])
}

fn lacks_bits(index: u8, bits: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![argument(index, SeccompCmpOp::MaskedEq(bits), 0)?])
}

pub(super) fn equals(index: u8, value: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![argument(index, SeccompCmpOp::Eq, value)?])
}

/// A newer listener is asked before older filters are.
fn new_listeners() -> Result<(i64, Vec<SeccompRule>), BackendError> {
    Ok((libc::SYS_seccomp, vec![has_bit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?]))
}

fn forbidden_arguments() -> Result<Rules, BackendError> {
    let other_family = SOCKET_FAMILIES.map(|family| argument(0, SeccompCmpOp::Ne, family as u64));
    let other_family = SeccompRule::new(other_family.into_iter().collect::<Result<_, _>>()?)?;
    // A new user namespace would hand back every capability.
    let new_user_namespace = has_bit(0, libc::CLONE_NEWUSER as u64)?;

    Ok(Rules::from([
        (libc::SYS_clone, vec![new_user_namespace.clone()]),
        (libc::SYS_unshare, vec![new_user_namespace]),
        // Typing into a terminal on somebody else's behalf.
        (libc::SYS_ioctl, vec![equals(1, libc::TIOCSTI)?, equals(1, libc::TIOCLINUX)?]),
        (libc::SYS_socket, vec![other_family.clone()]),
        (libc::SYS_socketpair, vec![other_family]),
    ]))
}

/// seccompiler ends a process that uses a foreign ABI, but x32 passes its check as x86-64 and
/// would then miss every rule.
fn x32_guard() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let op = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        op(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1),
        op(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
    ]
}
