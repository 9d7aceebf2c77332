//! The seccomp filters: one for the whole cell, one for each view, and one for each helper's broker.

mod bpf;
mod landlock_only;
mod trapped;

use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCmpOp, SeccompRule};

use self::bpf::{
    Rules, always, argument, compile, equals, errno, has_bit, is_other_id, only_known,
    replace_action,
};
pub(crate) use self::trapped::{install_for_broker, try_listener};
use crate::error::{During, SetupError, Step};
use crate::inside::broker::Traps;
use crate::inside::syscalls::{self, Treatment};

/// All other families are either kernel surface that no build needs or, like vsock, a way out
/// of the network namespace.
const SOCKET_FAMILIES: [libc::c_int; 4] =
    [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// The kernel skips the filters for a call that all of them always allow. The broker's looks at each
/// `openat`, so the others are run too, and should be done with it at once.
fn allowing_opens_first(
    mut tables: Vec<(Rules, SeccompAction)>,
) -> Result<BpfProgram, BackendError> {
    tables.retain(|(rules, _)| !rules.is_empty());
    tables.insert(0, (always(&[libc::SYS_openat]), SeccompAction::Trace(0)));
    let mut program = compile(tables)?;
    replace_action(&mut program, libc::SECCOMP_RET_TRACE, libc::SECCOMP_RET_ALLOW);
    Ok(program)
}

/// Installs init's filter, which every other process of the cell inherits.
pub(crate) fn install_for_cell() -> Result<(), SetupError> {
    let compiled = || {
        let forbidden =
            syscalls::all().filter(|(_, treatment)| matches!(treatment, Treatment::Forbid));
        let mut forbidden: Rules = forbidden.map(|(number, _)| (number, vec![])).collect();
        forbidden.extend(forbidden_arguments()?);
        let known = syscalls::all().map(|(number, _)| number);
        let rest = allowing_opens_first(vec![(forbidden, errno(libc::EPERM))])?;
        Ok([only_known(known), rest].concat())
    };
    install(compiled())
}

/// Installs what a view adds. With `pin_cpus`, a request for other CPUs succeeds and does nothing.
pub(crate) fn install_for_view(traps: Traps<'_>, pin_cpus: bool) -> Result<(), SetupError> {
    let compiled = || {
        // Only a new spawner needs it, to enter its view.
        let mut forbidden = always(&[libc::SYS_setns]);
        // With a broker, each helper needs one listener, and forbids more itself.
        forbidden.extend((!traps.any()).then(new_listeners).transpose()?);
        let mut absent = Rules::new();
        let mut ignored = always(if pin_cpus { &[libc::SYS_sched_setaffinity] } else { &[] });
        if !traps.spec.has_namespaces() {
            ignored.extend(landlock_only::extend(&mut absent, &mut forbidden)?);
        } else {
            forbidden.extend(other_identities()?);
        }
        allowing_opens_first(vec![
            (absent, errno(libc::ENOSYS)),
            (forbidden, errno(libc::EPERM)),
            (ignored, errno(0)),
        ])
    };
    install(compiled())
}

fn install(program: Result<BpfProgram, BackendError>) -> Result<(), SetupError> {
    let program = program.during(Step::Seccomp, "compile the filter")?;
    seccompiler::apply_filter(&program).during(Step::Seccomp, "install the filter")
}

/// A user namespace refuses an id that it lacks with EINVAL. Programs expect what any user would get.
fn other_identities() -> Result<Rules, BackendError> {
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    [
        (libc::SYS_setuid, 1, user),
        (libc::SYS_setreuid, 2, user),
        (libc::SYS_setresuid, 3, user),
        (libc::SYS_setgid, 1, group),
        (libc::SYS_setregid, 2, group),
        (libc::SYS_setresgid, 3, group),
    ]
    .into_iter()
    .map(|(call, ids, own)| {
        Ok((call, (0..ids).map(|index| is_other_id(index, own)).collect::<Result<_, _>>()?))
    })
    .collect()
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
