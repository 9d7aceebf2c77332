//! The system calls that commands may not make.

mod bpf;
mod shared;
mod trapped;

use libc::c_long;
use seccompiler::{BackendError, SeccompAction, SeccompCmpOp, SeccompRule};

use self::bpf::{Rules, always, argument, compile, equals, errno, has_bit, replace_action};
pub(crate) use self::trapped::install_for_broker;
use crate::error::{During, SetupError, Step};
use crate::spec::Spec;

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

/// `setxattrat`, `removexattrat` and `file_setattr`, which would change metadata behind the broker's back.
const NEW_METADATA_CALLS: [c_long; 3] = [463, 466, 469];

/// Installs a view's filter. With `pin_cpus`, a request for other CPUs succeeds and does nothing.
pub(crate) fn install(spec: &Spec, pin_cpus: bool) -> Result<(), SetupError> {
    let compiled = || {
        let mut forbidden = always(FORBIDDEN);
        forbidden.extend(forbidden_arguments()?);
        // With a broker, each helper needs one listener, and forbids more itself.
        forbidden.extend((!spec.needs_broker()).then(new_listeners).transpose()?);
        let mut absent = always(ABSENT);
        absent.extend(always(&NEW_METADATA_CALLS));
        let mut ignored = always(if pin_cpus { &[libc::SYS_sched_setaffinity] } else { &[] });
        if spec.shared.is_some() {
            ignored.extend(shared::extend(&mut absent, &mut forbidden)?);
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
