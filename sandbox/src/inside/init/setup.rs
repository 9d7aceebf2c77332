//! Init's first steps, in order: each wall of the cell as a whole goes up before anything can run.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::{probes, route};
use crate::cgroup;
use crate::error::{During, SetupError, Step};
use crate::inside::broker::{Broker, Recording, Traps};
use crate::inside::disk::Disk;
use crate::inside::helpers::Helpers;
use crate::inside::spawner::Blueprint;
use crate::inside::tracer::Tracer;
use crate::inside::view::mounts::{self, HostTrees};
use crate::inside::view::own_dir;
use crate::inside::{landlock, privileges, seccomp};
use crate::judge::Plugins;
use crate::message::{Shortfalls, Unenforced};
use crate::recorder::Archive;
use crate::spec::{Spec, View};
use crate::sys;
use crate::wire::Channel;

/// What the keeper has made ready for init.
pub(crate) struct Materials {
    pub trees: HostTrees,
    pub cgroup: Option<cgroup::Inside>,
    pub archive: Option<Archive>,
    pub has_router: bool,
    pub disk_cap: Option<u64>,
}

pub(super) struct Parts<'a> {
    pub helpers: Helpers<'a>,
    pub tracer: Tracer<'a>,
    pub broker: Broker<'a>,
    pub child_events: SignalFd,
    pub shortfalls: Shortfalls,
}

pub(super) fn set_up<'a>(
    spec: &'a Spec,
    keeper: &mut Channel,
    Materials { trees, cgroup, archive, has_router, disk_cap }: Materials,
    plugins: Plugins,
) -> Result<Parts<'a>, SetupError> {
    let has_namespaces = spec.has_namespaces();
    // Without a PID namespace, init's death would not take the cell along, so it must get to do that itself.
    let death_signal = if has_namespaces { Signal::SIGKILL } else { Signal::SIGTERM };
    nix::sys::prctl::set_pdeathsig(death_signal)
        .and_then(|()| nix::sys::prctl::set_child_subreaper(true))
        .during(Step::Launch, "tie init to the keeper")?;
    // Until the root changes, /proc is the host's, where this process has an id of its own.
    let host_pid = std::fs::read_link("/proc/self").ok().and_then(|pid| pid.to_str()?.parse().ok());
    let cpus = privileges::choose_cpus(spec.limits.cpus, host_pid.unwrap_or(0))?;
    let mut views = if has_namespaces {
        let views = mounts::build(spec, trees)?;
        UnixDatagram::unbound()
            .and_then(|socket| sys::bring_up_loopback(socket.as_fd()))
            .during(Step::Loopback, "bring up lo")?;
        if has_router {
            route::add_for_names().during(Step::Loopback, "route the addresses of names")?;
        }
        views
    } else {
        own_dir::fill(spec, trees.cache_slot.as_deref())?
    };
    if spec.covers.is_some() {
        keeper.send(&(), &[]).during(Step::Covers, "ask the keeper")?;
        keeper.receive_outcome("hear from the keeper")?;
    }
    sys::ask_for_prompt_wakeups();
    // Before init refuses tracers, which a child of it would then do too.
    let lacks_second_look = spec.gates_exec && !probes::can_trace();
    privileges::keep_what_init_needs(has_namespaces)?;
    let governed =
        landlock::restrict_cell(spec, &views, archive.as_ref().map(|it| it.store.as_fd()))?;
    seccomp::install_for_cell()?;
    let child_events = SignalFd::with_flags(
        &SigSet::from_iter([Signal::SIGCHLD, death_signal]),
        SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
    )
    .during(Step::Launch, "watch for SIGCHLD")?;

    let gaps = [
        (has_namespaces && !governed.unix_sockets).then_some(Unenforced::UnixSocketsInGrants),
        (!views.hides_private_files).then_some(Unenforced::PrivateSystemFiles),
    ];
    let judge =
        (plugins.judge)(spec).ok_or("they are malformed").during(Step::Broker, "read the rules")?;
    let (plain_reads, connects) = (judge.has_substitutes(), has_router && has_namespaces);
    let lacks_listener = (plain_reads || connects) && !spec.needs_broker() && !probes::can_listen();
    let traps = Traps {
        spec,
        plain_reads: plain_reads && !lacks_listener,
        unseen_changes: archive.is_some(),
        connects: connects && !lacks_listener,
    };
    let start_recording = |archive: Archive| {
        let store_path = archive.store_path.clone();
        let recorder = judge.recorder(archive).during(Step::Launch, "open the history")?;
        Ok(Recording { recorder, store_path, messages: Vec::new(), can_ask: true })
    };
    let recording = archive.map(start_recording).transpose()?;
    let roots = || {
        io::Result::Ok([
            (View::Writable, views.root.try_clone()?),
            (View::ReadOnly, views.read_only_root.try_clone()?),
        ])
    };
    let disk = Disk::new(spec, &views.cache_dirs, disk_cap);
    let broker = roots()
        .and_then(|roots| Broker::new(traps, roots.into(), judge, governed, recording, disk))
        .during(Step::Broker, "open the views")?;
    let shortfalls = Shortfalls {
        unenforced: gaps.into_iter().flatten().collect(),
        warnings: std::mem::take(&mut views.warnings),
        lacks_second_look,
        lacks_substitutes: plain_reads && lacks_listener,
        has_router: traps.connects,
    };
    let helpers =
        Helpers::new(Blueprint { spec, traps, views, cpus, cgroup, worker: plugins.worker })?;
    Ok(Parts { helpers, tracer: Tracer::new(traps), broker, child_events, shortfalls })
}
