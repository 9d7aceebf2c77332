//! The system calls that go to the broker.

use std::os::fd::OwnedFd;

use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCmpOp, SeccompRule};

use super::bpf::{
    Rules, always, argument, compile, equals, errno, has_bit, lacks_bits, replace_action,
};
use super::new_listeners;
use crate::error::{During, SetupError, Step};
use crate::inside::broker::{
    ATTACH_REQUESTS, Call, LAST_NUMBER, TRAPPED, TRAPPED_LEGACY, WRITE_FLAGS, When,
};
use crate::message::Role;
use crate::spec::Spec;
use crate::sys::notify;

/// Sends a helper's write-like calls and program starts to the listener that this returns.
pub(crate) fn install_for_broker(spec: &Spec, role: Role) -> Result<OwnedFd, SetupError> {
    let program = filter(spec, role).during(Step::Broker, "compile the filter")?;
    notify::install_filter(&program).during(Step::Broker, "create a seccomp listener")
}

fn filter(spec: &Spec, role: Role) -> Result<BpfProgram, BackendError> {
    // seccompiler has no action for notification, so another stands in for it.
    const NOTIFY: SeccompAction = SeccompAction::Trace(0);
    let mut trapped = in_every_cell(spec, role)?;
    if spec.shared.is_some() {
        trapped.extend(without_namespaces()?);
    }
    // The commonest by far comes first.
    let opens = trapped.remove_entry(&libc::SYS_openat);
    let mut tables = Vec::from_iter(opens.map(|opens| ([opens].into(), NOTIFY)));
    tables.extend([(trapped, NOTIFY), ([new_listeners()?].into(), errno(libc::EPERM))]);
    let mut program = compile(tables)?;
    replace_action(&mut program, libc::SECCOMP_RET_TRACE, libc::SECCOMP_RET_USER_NOTIF);
    Ok(program)
}

fn in_every_cell(spec: &Spec, role: Role) -> Result<Rules, BackendError> {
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
                let no_content = (libc::O_DIRECTORY | libc::O_PATH) as u64;
                let reads = spec.brokers_reads().then(|| lacks_bits(index as u8, no_content));
                writes.chain(reads).collect::<Result<_, _>>()?
            }
            Some(_) => vec![],
        };
        trapped.insert(number, conditions);
    }
    Ok(trapped)
}

fn without_namespaces() -> Result<Rules, BackendError> {
    let mut trapped = always(TRAPPED_LEGACY);
    for (number, when) in TRAPPED {
        let conditions = match *when {
            When::Always => vec![],
            When::IsNotZero(index) => {
                vec![SeccompRule::new(vec![argument(index, SeccompCmpOp::Ne, 0)?])?]
            }
            When::Equals(index, value) => vec![equals(index, value)?],
            When::LacksBit(index, bit) => vec![lacks_bits(index, bit)?],
        };
        trapped.insert(*number, conditions);
    }
    Ok(trapped)
}
