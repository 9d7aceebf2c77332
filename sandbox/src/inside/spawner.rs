//! The parent of every command in one view. It applies the view's Landlock rules, seccomp filter and
//! limits to itself once, and its children inherit them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sched::{CloneFlags, CpuSet, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cgroup;
use crate::error::{During, SetupError, Step};
use crate::inside::broker::Traps;
use crate::inside::view::mounts::Views;
use crate::inside::{landlock, privileges, reaper, seccomp};
use crate::message::Role;
use crate::spec::{Spec, View};
use crate::sys;
use crate::wire::Channel;

/// Init must not wait for ever on a process that a command is able to stop.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

type WorkerFn = fn(&[u8]) -> Vec<u8>;

/// What every spawner of a cell is made from.
pub(crate) struct Blueprint<'a> {
    pub spec: &'a Spec,
    pub traps: Traps<'a>,
    pub views: Views,
    pub cpus: Option<CpuSet>,
    pub cgroup: Option<cgroup::Inside>,
    pub worker: WorkerFn,
}

/// Init's handle on a spawner.
pub(crate) struct Spawner {
    pub pid: Pid,
    channel: Channel,
}

impl Spawner {
    /// Returns once every wall is up.
    pub fn start(blueprint: &Blueprint<'_>, view: View) -> Result<Self, SetupError> {
        const ACTION: &str = "start the spawner";
        let (ours, theirs) = UnixStream::pair().during(Step::Launch, ACTION)?;
        ours.set_read_timeout(Some(PATIENCE)).during(Step::Launch, ACTION)?;
        ours.set_write_timeout(Some(PATIENCE)).during(Step::Launch, ACTION)?;
        let keep: Vec<_> = blueprint
            .views
            .namespace(view)
            .map(AsRawFd::as_raw_fd)
            .into_iter()
            .chain([theirs.as_raw_fd()])
            .collect();
        let pid = sys::fork(&keep, || run(Channel::new(theirs), blueprint, view))
            .during(Step::Launch, ACTION)?;

        let mut channel = Channel::new(ours);
        channel.receive_outcome(ACTION)?;
        if let Some(cgroup) = &blueprint.cgroup {
            cgroup.admit(pid).during(Step::Limits, "enter the cgroup")?;
        }
        Ok(Self { pid, channel })
    }

    /// Starts a helper that serves `host`, and holds `lifeline` open for as long as it lives.
    pub fn start_helper(
        &mut self,
        role: Role,
        host: BorrowedFd<'_>,
        lifeline: BorrowedFd<'_>,
    ) -> io::Result<Pid> {
        kill(self.pid, Signal::SIGCONT)?;
        self.channel.send(&role, &[host, lifeline])?;
        let started: Result<i32, i32> = self.channel.receive()?.decode()?;
        started.map(Pid::from_raw).map_err(io::Error::from_raw_os_error)
    }
}

fn run(mut init: Channel, blueprint: &Blueprint<'_>, view: View) {
    let confined = confine(blueprint, view);
    if init.send(&confined, &[]).is_ok() && confined.is_ok() {
        // An error here means that init has hung up.
        while start_next_helper(&mut init, blueprint).is_ok() {}
    }
}

fn confine(blueprint: &Blueprint<'_>, view: View) -> Result<(), SetupError> {
    let spec = blueprint.spec;
    if let Some(namespace) = blueprint.views.namespace(view) {
        privileges::enter_view_then_drop_all(|| {
            setns(namespace, CloneFlags::CLONE_NEWNS).during(Step::Mounts, "enter the view")
        })?;
    }
    privileges::admit_broker()?;
    privileges::apply_rlimits(spec)?;
    if let Some(cpus) = &blueprint.cpus {
        privileges::pin_to(cpus)?;
    }
    landlock::restrict_view(spec, &blueprint.views, view)?;
    seccomp::install_for_view(blueprint.traps, blueprint.cpus.is_some())?;
    sys::set_auto_reap(true).during(Step::Launch, "ignore SIGCHLD")
}

fn start_next_helper(init: &mut Channel, blueprint: &Blueprint<'_>) -> io::Result<()> {
    let frame = init.receive()?;
    let role: Role = frame.decode()?;
    let [host, lifeline]: [OwnedFd; 2] =
        frame.fds.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    let started = sys::fork(&[host.as_raw_fd(), lifeline.as_raw_fd()], || {
        // An error ends the helper, which the host sees as a closed socket.
        let _ = become_helper(role, Channel::new(host), &Channel::new(lifeline), blueprint);
    });
    let started =
        started.map(Pid::as_raw).map_err(|error| error.raw_os_error().unwrap_or(libc::EIO));
    init.send(&started, &[])
}

fn become_helper(
    role: Role,
    host: Channel,
    lifeline: &Channel,
    Blueprint { spec, traps, worker, .. }: &Blueprint<'_>,
) -> io::Result<()> {
    // The listener goes to init, and no copy may stay here.
    match traps.any().then(|| seccomp::install_for_broker(*traps, role)).transpose() {
        Ok(listener) => lifeline
            .send(&Ok::<(), SetupError>(()), listener.as_ref().map(AsFd::as_fd).as_slice())?,
        Err(error) => return lifeline.send(&Err::<(), _>(error), &[]),
    }
    match role {
        Role::Reaper => reaper::serve(host, lifeline.as_fd(), spec),
        Role::Worker => serve_requests(host, *worker),
    }
}

fn serve_requests(mut host: Channel, worker: WorkerFn) -> io::Result<()> {
    loop {
        let reply = worker(&host.receive()?.bytes);
        host.send_bytes(&reply, &[])?;
    }
}
