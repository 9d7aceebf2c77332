//! Gives up capabilities, and lowers resource limits.

use std::sync::OnceLock;

use caps::{CapSet, Capability, CapsHashSet};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use rustix::process::DumpableBehavior;
use rustix::thread::CapabilitySet;

use crate::error::{During, SetupError, Step};
use crate::spec::{PROCESS_HEADROOM, Spec};

/// What `setns` needs to enter a view.
const ENTER_VIEW: [Capability; 2] = [Capability::CAP_SYS_ADMIN, Capability::CAP_SYS_CHROOT];

/// Means nothing inside a user namespace. Our helpers hold it until they `exec`, because nobody may
/// trace or inspect a process that has a capability they lack. Not being dumpable would do the
/// same, but would shut out the broker too.
const MARKER: Capability = Capability::CAP_WAKE_ALARM;

/// The soft limit on descriptors that the host had before it raised its own.
static USUAL_OPEN_FILES: OnceLock<Option<u64>> = OnceLock::new();

pub(crate) fn remember_open_files(usual: Option<u64>) {
    USUAL_OPEN_FILES.get_or_init(|| usual);
}

/// Leaves init able to trace and, in a child only, to enter a view. No `exec` regains anything.
/// Without a user namespace a capability would be the host's, so it keeps none.
pub(crate) fn keep_what_init_needs(has_namespaces: bool) -> Result<(), SetupError> {
    // By number, so that capabilities newer than any list of names go too.
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) if bit > 0 => break,
            // That takes a capability itself, and `no_new_privs` does the same work.
            Err(rustix::io::Errno::PERM) if !has_namespaces => break,
            result => result.during(Step::Capabilities, "empty the bounding set")?,
        }
    }
    let (effective, permitted) = if has_namespaces {
        (
            [Capability::CAP_SYS_PTRACE].into(),
            ENTER_VIEW.into_iter().chain([Capability::CAP_SYS_PTRACE, MARKER]).collect(),
        )
    } else {
        (CapsHashSet::new(), CapsHashSet::new())
    };
    caps::set(None, CapSet::Effective, &effective)
        .and_then(|()| caps::clear(None, CapSet::Inheritable))
        .and_then(|()| caps::set(None, CapSet::Permitted, &permitted))
        .during(Step::Capabilities, "reduce init's capabilities")?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .during(Step::Capabilities, "refuse tracers")
}

/// Runs `enter` with the capabilities for `setns`, then drops all but the marker for good.
pub(crate) fn enter_view_then_drop_all(
    enter: impl FnOnce() -> Result<(), SetupError>,
) -> Result<(), SetupError> {
    caps::set(None, CapSet::Effective, &ENTER_VIEW.into())
        .during(Step::Capabilities, "prepare to enter a view")?;
    enter()?;
    caps::clear(None, CapSet::Effective)
        .and_then(|()| caps::set(None, CapSet::Permitted, &CapsHashSet::from([MARKER])))
        .during(Step::Capabilities, "drop all capabilities")
}

pub(crate) fn admit_broker() -> Result<(), SetupError> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
        .during(Step::Capabilities, "admit the broker")
}

/// Sets the limits that the kernel holds by itself. RLIMIT_AS is left alone on purpose: Node, Go
/// and Java reserve far more address space than they use.
pub(crate) fn apply_rlimits(spec: &Spec) -> Result<(), SetupError> {
    let limits = &spec.limits;
    // Without a user namespace, all of the user's processes on the host would count.
    let processes = if spec.has_namespaces() {
        limits.processes.saturating_add(PROCESS_HEADROOM)
    } else {
        u64::MAX
    };
    for (resource, wanted) in [
        (Resource::RLIMIT_FSIZE, limits.file_bytes),
        (Resource::RLIMIT_NPROC, processes),
        (Resource::RLIMIT_CORE, 0),
    ] {
        getrlimit(resource)
            .and_then(|(soft, hard)| setrlimit(resource, soft.min(wanted), hard.min(wanted)))
            .during(Step::Limits, format_args!("set {resource:?}"))?;
    }
    // Programs that use `select`, or close every possible descriptor, do badly with a high one.
    if let Some(&Some(usual)) = USUAL_OPEN_FILES.get() {
        getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, usual.min(hard), hard))
            .during(Step::Limits, "restore the limit on descriptors")?;
    }
    Ok(())
}

/// Picks `count` of the CPUs on offer, or none if the cell may use them all. The choice starts at
/// `seed`, so that many small cells spread over the machine.
pub(crate) fn choose_cpus(count: usize, seed: usize) -> Result<Option<CpuSet>, SetupError> {
    let offered = sched_getaffinity(Pid::from_raw(0)).during(Step::Limits, "read the CPU set")?;
    let offered: Vec<usize> =
        (0..CpuSet::count()).filter(|&cpu| offered.is_set(cpu) == Ok(true)).collect();
    if count >= offered.len() {
        return Ok(None);
    }
    let mut chosen = CpuSet::new();
    for &cpu in offered.iter().cycle().skip(seed % offered.len()).take(count) {
        chosen.set(cpu).during(Step::Limits, "choose CPUs")?;
    }
    Ok(Some(chosen))
}

pub(crate) fn pin_to(cpus: &CpuSet) -> Result<(), SetupError> {
    sched_setaffinity(Pid::from_raw(0), cpus).during(Step::Limits, "pin to the cell's CPUs")
}
