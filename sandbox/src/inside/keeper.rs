//! The first process of a cell. It creates the namespaces, starts init in them, and does all
//! later mounting, which a process under Landlock cannot.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use nix::unistd::{getegid, geteuid, setsid};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::cgroup;
use crate::error::{During, SetupError, Step};
use crate::inside::init::Materials;
use crate::inside::view::home::Claim;
use crate::inside::view::mounts::HostTrees;
use crate::inside::view::own_dir::OwnDir;
use crate::inside::view::stand_ins::StandIns;
use crate::inside::{LANDLOCK_ONLY_ARG, helpers, init, privileges};
use crate::judge::Plugins;
use crate::message::{Opened, Order};
use crate::recorder::Archive;
use crate::spec::{Isolation, Spec};
use crate::sys;
use crate::wire::Channel;

pub(crate) fn run(plugins: Plugins) -> ! {
    // The host's socket arrives as standard input; nothing else that we inherited is wanted.
    let socket =
        sys::close_all_except(&[]).and_then(|()| std::io::stdin().as_fd().try_clone_to_owned());
    let Ok(socket) = socket else { sys::exit(1) };
    let mut host = Channel::new(socket);
    if let Err(error) = keep(&mut host, plugins) {
        // If the host is gone too, there is nobody left to tell.
        let _ = host.send(&Opened::Err(error), &[]);
        sys::exit(1)
    }
    sys::exit(0)
}

fn keep(host: &mut Channel, plugins: Plugins) -> Result<(), SetupError> {
    leave_the_callers_session()?;
    let isolation = match std::env::args_os().nth(1) {
        Some(argument) if argument == LANDLOCK_ONLY_ARG => Isolation::LandlockOnly,
        _ => Isolation::Namespaces,
    };
    let mut trees = HostTrees::default();
    if isolation == Isolation::Namespaces {
        // Only the real root can hide its own files by ID mapping, and only before it gives that up.
        trees = HostTrees::take_as_root();
        enter_namespaces()?;
    }
    // Read only now, so that the host can work it out meanwhile.
    let Orders { spec, inotify, cgroup, cgroup_place, archive, has_router, disk_cap } =
        receive_orders(host, isolation)?;
    let claim = Claim::take(&spec.home_contents)?;
    let _own_dir = spec.shared.as_ref().map(|own| OwnDir::create(&own.dir)).transpose()?;
    match isolation {
        Isolation::Namespaces => trees.take_the_rest(&spec)?,
        Isolation::LandlockOnly => nix::sys::prctl::set_child_subreaper(true)
            .and_then(|()| nix::unistd::chdir("/"))
            .during(Step::Launch, "adopt orphans")?,
    }
    trees.cache_slot.clone_from(&claim.slot);

    const START: &str = "start the cell's init";
    let (requests, theirs) = UnixStream::pair().during(Step::Launch, START)?;
    let (inquiries, answers) = UnixStream::pair().during(Step::Launch, START)?;
    let mut keep = trees.raw_fds();
    keep.extend([host.as_fd().as_raw_fd(), theirs.as_raw_fd(), answers.as_raw_fd()]);
    keep.extend(cgroup.iter().flat_map(cgroup::Inside::raw_fds));
    keep.extend(archive.iter().flat_map(|it| [it.tree.as_raw_fd(), it.store.as_raw_fd()]));
    let init = sys::fork(&keep, || {
        init::run(
            host,
            Channel::new(theirs),
            Channel::new(answers),
            &spec,
            Materials { trees, cgroup, archive, has_router, disk_cap },
            plugins,
        );
    })
    .during(Step::Launch, START)?;
    // The host must see its socket close when init is gone.
    *host = Channel::new(UnixStream::pair().during(Step::Launch, START)?.0);
    if let Some((covers, inotify)) = spec.covers.as_ref().zip(inotify) {
        let ended = keep_hidden(
            [requests, inquiries].map(Channel::new),
            init,
            &spec,
            (plugins.covers)(covers),
            inotify,
        );
        let has_hung_up = ended.is_err_and(|error| {
            matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
        });
        if !has_hung_up {
            // A cell whose stand-ins cannot be kept must not run on.
            let _ = nix::sys::signal::kill(init, nix::sys::signal::Signal::SIGKILL);
        }
    }
    let waited = nix::sys::wait::waitpid(init, None);
    if isolation == Isolation::LandlockOnly {
        helpers::kill_descendants();
    }
    if let Some((parent, name)) = cgroup_place {
        cgroup::remove(parent.as_fd(), &name);
    }
    waited.map(drop).during(Step::Launch, "wait for the cell's init")
}

/// The host's [`Order`], with the descriptors that came with it.
struct Orders {
    spec: Spec,
    inotify: Option<OwnedFd>,
    cgroup: Option<cgroup::Inside>,
    /// The folder that holds the cgroup, and its name there.
    cgroup_place: Option<(OwnedFd, PathBuf)>,
    archive: Option<Archive>,
    has_router: bool,
    disk_cap: Option<u64>,
}

fn receive_orders(host: &mut Channel, isolation: Isolation) -> Result<Orders, SetupError> {
    const READ: &str = "read the cell's description";
    let mut frame = host.receive().during(Step::Launch, READ)?;
    let Order::<Spec> { spec, usual_open_files, cgroup_name, archive, has_router, disk_cap } =
        frame.decode().during(Step::Launch, READ)?;
    let wants_archive = archive.is_some();
    let archive = archive.filter(|_| spec.brokers_writes).and_then(|(path, settings)| {
        let (store, tree) = (frame.fds.pop()?, frame.fds.pop()?);
        Some(Archive::new(tree, store, path.into(), settings))
    });
    let inotify = spec.covers.as_ref().and_then(|_| frame.fds.pop());
    let (cgroup, cgroup_parent) = cgroup::Inside::from_fds(frame.fds).unzip();
    if isolation != spec.isolation()
        || !(spec.has_namespaces() || spec.brokers_writes)
        || inotify.is_some() != spec.covers.is_some()
        || cgroup.is_some() != cgroup_name.is_some()
        || archive.is_some() != wants_archive
        || (disk_cap.is_some() && !spec.brokers_writes)
    {
        return Err("it does not fit this keeper").during(Step::Launch, READ);
    }
    privileges::remember_open_files(usual_open_files);
    Ok(Orders {
        spec,
        inotify,
        cgroup,
        cgroup_place: cgroup_parent.zip(cgroup_name),
        archive,
        has_router,
        disk_cap,
    })
}

/// Init makes the first request, when the mounts are built, and then hands the socket to the host.
fn keep_hidden(
    [mut requests, inquiries]: [Channel; 2],
    init: nix::unistd::Pid,
    spec: &Spec,
    covers: Option<Box<dyn crate::Covers>>,
    inotify: OwnedFd,
) -> io::Result<()> {
    requests.receive()?;
    let covers = covers.ok_or("they are malformed").during(Step::Covers, "read the rules");
    let started = covers.and_then(|covers| StandIns::start(spec, covers, inotify));
    requests.send(&started.as_ref().map(drop), &[])?;
    let Ok(mut stand_ins) = started else {
        // Init must get to report the error.
        return requests.receive().map(drop);
    };
    stand_ins.ask_from_now_on(inquiries);
    let init = Pid::from_raw(init.as_raw()).ok_or(io::ErrorKind::InvalidInput)?;
    let init = pidfd_open(init, PidfdFlags::empty())?;
    loop {
        // The host may hold the socket for long after init has died.
        let mut ready = [PollFd::new(&init, PollFlags::IN), PollFd::new(&requests, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        if !ready[0].revents().is_empty() {
            return Ok(());
        }
        let notices = requests.receive()?.decode()?;
        // If the host has gone, init is closing the cell in good order.
        let _ = requests.send(&stand_ins.catch_up(notices)?, &[]);
    }
}

fn leave_the_callers_session() -> Result<(), SetupError> {
    let threads = fs::read_dir("/proc/self/task").during(Step::Launch, "list /proc/self/task")?;
    if threads.count() != 1 {
        return Err("call become_cell_if_asked before any thread starts")
            .during(Step::Launch, "check for a single thread");
    }
    setsid().during(Step::Launch, "leave the host's terminal")?;
    // Standard output is /dev/null.
    rustix::stdio::dup2_stdin(std::io::stdout()).during(Step::Launch, "replace standard input")?;
    // Inherited by every process of ours, so that a stray `pkill` in the cell ends none of them.
    SigSet::all().thread_block().during(Step::Launch, "block signals")?;
    sys::set_auto_reap(false).during(Step::Launch, "reset SIGCHLD")?;
    // A hint only: under memory pressure the host should lose a cell before it loses the agent.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    Ok(())
}

fn enter_namespaces() -> Result<(), SetupError> {
    let (uid, gid) = (geteuid(), getegid());
    let namespaces = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    unshare(namespaces).during(Step::Namespaces, "create the namespaces")?;
    for (file, content) in [
        ("/proc/self/setgroups", "deny".to_owned()),
        ("/proc/self/uid_map", format!("{uid} {uid} 1")),
        ("/proc/self/gid_map", format!("{gid} {gid} 1")),
    ] {
        fs::write(file, content).during(Step::Namespaces, format_args!("write {file}"))?;
    }
    Ok(())
}
