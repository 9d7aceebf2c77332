//! The system calls that go to the broker.

use std::os::fd::OwnedFd;

use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCmpOp, SeccompRule};

use super::bpf::{
    Rules, argument, compile, equals, errno, has_bit, is_other_id, lacks_bits, replace_action,
    returning,
};
use super::new_listeners;
use crate::error::{During, SetupError, Step};
use crate::inside::arguments::Syscall;
use crate::inside::broker::{ATTACH_REQUESTS, LARGE_FILE, Traps, WRITE_FLAGS};
use crate::inside::syscalls::{self, Treatment, When};
use crate::message::Role;
use crate::sys::notify;

/// Sends a helper's write-like calls and program starts to the listener that this returns.
pub(crate) fn install_for_broker(traps: Traps<'_>, role: Role) -> Result<OwnedFd, SetupError> {
    let program = filter(traps, role).during(Step::Broker, "compile the filter")?;
    notify::install_filter(&program).during(Step::Broker, "create a seccomp listener")
}

/// Fails if this process can have no listener.
pub(crate) fn try_listener() -> std::io::Result<OwnedFd> {
    notify::install_filter(&[returning(libc::SECCOMP_RET_ALLOW)])
}

fn filter(traps: Traps<'_>, role: Role) -> Result<BpfProgram, BackendError> {
    // seccompiler has no action for notification, so another takes its place.
    const NOTIFY: SeccompAction = SeccompAction::Trace(0);
    let mut trapped = in_every_cell(traps, role)?;
    if !traps.spec.has_namespaces() {
        trapped.extend(without_namespaces()?);
    }
    for (number, conditions, _) in syscalls::FOR_RECORDER.iter().filter(|_| traps.unseen_changes) {
        // With no rule at all, a call is always trapped. The tables agree on which those are.
        trapped.entry(*number).or_default().extend(rule_for(conditions)?);
    }
    if traps.connects {
        let (number, when) = syscalls::FOR_ROUTER;
        trapped.insert(number, Vec::from_iter(rule_for(&[when])?));
    }
    // The commonest by far comes first.
    let opens = trapped.remove_entry(&libc::SYS_openat);
    let mut tables = Vec::from_iter(opens.map(|opens| ([opens].into(), NOTIFY)));
    tables.extend([(trapped, NOTIFY), ([new_listeners()?].into(), errno(libc::EPERM))]);
    let mut program = compile(tables)?;
    replace_action(&mut program, libc::SECCOMP_RET_TRACE, libc::SECCOMP_RET_USER_NOTIF);
    Ok(program)
}

fn in_every_cell(traps: Traps<'_>, role: Role) -> Result<Rules, BackendError> {
    let spec = traps.spec;
    let mut trapped = Rules::new();
    for (number, treatment) in syscalls::all() {
        let Treatment::Broker(decode) = treatment else { continue };
        // Each argument is given its own index, to learn which one holds an open's flags.
        let conditions = match decode([0, 1, 2, 3, 4, 5]) {
            Syscall::Exec { .. } => vec![],
            Syscall::Ptrace { .. } => ATTACH_REQUESTS
                .iter()
                .map(|&request| equals(0, request.into()))
                .collect::<Result<_, _>>()?,
            Syscall::Open { flags: index @ 1..=2, .. } => match opens(traps, index as u8)? {
                conditions if conditions.is_empty() => continue,
                conditions => conditions,
            },
            _ if !spec.brokers_writes => continue,
            // A worker only reads with it, and does so for each file of a search.
            Syscall::Open2 { .. } if role == Role::Worker => continue,
            // The mounts hold the rest. These would fail there, but with another error than outside.
            Syscall::Chown { user, group, .. } if spec.has_namespaces() => vec![
                is_other_id(user as u8, rustix::process::geteuid().as_raw())?,
                is_other_id(group as u8, rustix::process::getegid().as_raw())?,
            ],
            _ => vec![],
        };
        trapped.insert(number, conditions);
    }
    Ok(trapped)
}

/// The opens to trap, by their flags in the argument `index`.
fn opens(traps: Traps<'_>, index: u8) -> Result<Vec<SeccompRule>, BackendError> {
    let writes = WRITE_FLAGS.iter().filter(|_| traps.spec.brokers_writes);
    // With either of these flags, no file's content can be read.
    let no_content = libc::O_DIRECTORY | libc::O_PATH;
    let reads = [(traps.spec.brokers_reads(), no_content), (traps.plain_reads, !LARGE_FILE)];
    let reads = reads.into_iter().filter(|(is_trapped, _)| *is_trapped);
    writes
        .map(|&flag| has_bit(index, flag as u64))
        .chain(reads.map(|(_, flags)| lacks_bits(index, (flags as u32).into())))
        .collect()
}

fn without_namespaces() -> Result<Rules, BackendError> {
    let mut trapped = Rules::new();
    for (number, treatment) in syscalls::all() {
        let Treatment::BrokerWithoutNamespaces(when, _) = treatment else { continue };
        trapped.insert(number, Vec::from_iter(rule_for(&[when])?));
    }
    Ok(trapped)
}

/// `None` if the conditions always hold.
fn rule_for(conditions: &[When]) -> Result<Option<SeccompRule>, BackendError> {
    let checks = conditions.iter().filter_map(|&when| match when {
        When::Always => None,
        When::IsNotZero(index) => Some(argument(index, SeccompCmpOp::Ne, 0)),
        When::Equals(index, value) => Some(argument(index, SeccompCmpOp::Eq, value)),
        When::Differs(index, value) => Some(argument(index, SeccompCmpOp::Ne, value)),
        When::LacksBit(index, bit) => Some(argument(index, SeccompCmpOp::MaskedEq(bit), 0)),
    });
    let checks = checks.collect::<Result<Vec<_>, _>>()?;
    (!checks.is_empty()).then(|| SeccompRule::new(checks)).transpose()
}
