//! Opening a cell, and what can be done to it as a whole.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpSocket, UdpSocket};
use tokio::process::Child;

use super::control::{Asker, Control, Router};
use super::link::Link;
use super::notices::Subscription;
use super::stand_ins::StandInFeed;
use super::{Process, Streams, Work, Worker};
use crate::cgroup::CellGroup;
use crate::error::{During, Error, Step};
use crate::inside::{CELL_ARG0, LANDLOCK_ONLY_ARG};
use crate::message::{
    CallId, Command, DiskLimit, Freeze, Limit, Opened, Order, Protocol, Record, Reply, Request,
    Role, Shortfalls, Unenforced,
};
use crate::recorder::Archive;
use crate::spec::{Isolation, Spec, View};
use crate::wire::encode;

/// A running cell. It ends when it is closed or dropped, or when this process dies in any way.
pub struct Cell {
    control: Arc<Control>,
    output_dir: OwnedFd,
    root: OwnedFd,
    stand_ins: Option<Arc<StandInFeed>>,
    shortfalls: Shortfalls,
}

static USUAL_OPEN_FILES: OnceLock<u64> = OnceLock::new();

/// Lets this process open as many descriptors as it may. Commands keep the limit that it had before.
pub fn raise_descriptor_limit() {
    // If this is refused, the old limit stands.
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        USUAL_OPEN_FILES.get_or_init(|| soft);
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// How many descriptors this process may open, unless the kernel refuses to say.
pub fn descriptor_limit() -> Option<u64> {
    getrlimit(Resource::RLIMIT_NOFILE).ok().map(|(soft, _hard)| soft)
}

/// A cell whose building has begun, although its description is not known yet.
pub struct Launch {
    init: Link,
    keeper: Child,
    archive: Option<Archive>,
    has_router: bool,
    disk_cap: Option<u64>,
}

impl Launch {
    /// As [`Launch::start`], with `true` for [`Isolation::LandlockOnly`].
    pub fn begin(is_shared: bool) -> Result<Self, Error> {
        Self::start(if is_shared { Isolation::LandlockOnly } else { Isolation::Namespaces })
    }

    /// Starts the cell's first process. Use it at once: it holds a copy of the host's mount table.
    /// `is_shared` must agree with [`Spec::shared`].
    pub fn start(isolation: Isolation) -> Result<Self, Error> {
        let (init, theirs) = Link::pair()?;
        let keeper = tokio::process::Command::new("/proc/self/exe")
            .arg0(CELL_ARG0)
            .args((isolation == Isolation::LandlockOnly).then_some(LANDLOCK_ONLY_ARG))
            .env_clear()
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .during(Step::Launch, "start the keeper")?;
        Ok(Self { init, keeper, archive: None, has_router: false, disk_cap: None })
    }

    /// Has every change put to a [`crate::Recorder`] first. That needs [`Spec::brokers_writes`].
    pub fn with_archive(self, archive: Archive) -> Self {
        Self { archive: Some(archive), ..self }
    }

    /// Has each TCP connection to another machine put to what [`Cell::set_router`] is given. That
    /// needs namespaces and a seccomp listener; see [`Cell::has_router`].
    pub fn with_router(self) -> Self {
        Self { has_router: true, ..self }
    }

    /// Caps how many bytes the cell may add to the folders that it can write on disk, over all its
    /// calls. That needs [`Spec::brokers_writes`].
    pub fn with_disk_cap(self, bytes: u64) -> Self {
        Self { disk_cap: Some(bytes), ..self }
    }
}

impl Cell {
    /// Builds a cell. Every layer is in place when this returns, or else nothing is left of it.
    pub async fn open(spec: &Spec) -> Result<Self, Error> {
        Self::finish(Launch::start(spec.isolation())?, spec).await
    }

    /// As [`Cell::open`].
    pub async fn finish(launch: Launch, spec: &Spec) -> Result<Self, Error> {
        let Launch { mut init, keeper, archive, has_router, disk_cap } = launch;
        let (cgroup, cgroup_fds) =
            CellGroup::create(&spec.limits).during(Step::Limits, "create a cgroup")?.unzip();
        let order = Order {
            spec,
            has_router,
            disk_cap,
            usual_open_files: USUAL_OPEN_FILES.get().copied(),
            cgroup_name: cgroup.as_ref().map(|group| group.name().into()),
            archive: archive.as_ref().map(|it| (it.store_path.clone().into(), it.settings.clone())),
        };
        let subscription = spec
            .covers
            .as_ref()
            .map(|_| Subscription::new())
            .transpose()
            .during(Step::Covers, "start inotify")?;
        let exchange = async {
            let fds: Vec<BorrowedFd<'_>> = cgroup_fds
                .iter()
                .flatten()
                .map(AsFd::as_fd)
                .chain(subscription.as_ref().map(Subscription::inotify))
                .chain(archive.iter().flat_map(|it| [it.tree.as_fd(), it.store.as_fd()]))
                .collect();
            // A keeper that has failed already has left its reason to be read.
            let sent = init.send(&encode(&order)?, &fds).await;
            let frame = init.receive().await.or_else(|error| sent.and(Err(error)))?;
            io::Result::Ok((frame.decode::<Opened>()?, frame.fds))
        };
        let (opened, fds) = exchange.await.during(Step::Launch, "hear from the keeper")?;
        let shortfalls = opened?;
        let [output_dir, root, requests] = fds.try_into().map_err(|_| Error::Gone)?;
        let control = Arc::new(Control::start(init, keeper, cgroup, disk_cap.is_some()));
        let stand_ins = subscription
            .map(|subscription| {
                StandInFeed::follow(subscription, requests, &control, root.as_fd(), spec)
            })
            .transpose()?
            .map(Arc::new);
        control
            .stand_ins
            .get_or_init(|| stand_ins.as_ref().map(Arc::downgrade).unwrap_or_default());
        // A host that offers no listener must fail the open, and not the first call.
        control.keep_for_reuse(control.helper(spec.first_view, Role::Reaper).await?.0);
        Ok(Self { control, output_dir, root, stand_ins, shortfalls })
    }

    /// Waits until all that the host has created so far has its stand-in. [`Cell::spawn`] does so by itself.
    pub async fn catch_up(&self) -> Result<(), Error> {
        match &self.stand_ins {
            Some(stand_ins) => stand_ins.catch_up().await,
            None => Ok(()),
        }
    }

    /// Each [`crate::Covers::record_of`] that is in use, with one of the paths that it is for.
    pub async fn records(&self) -> Vec<(PathBuf, PathBuf)> {
        // If this fails, so will the command that comes next.
        let _ = self.catch_up().await;
        self.stand_ins.as_deref().map_or_else(Vec::new, StandInFeed::records)
    }

    /// Whether it is known that no command runs in the cell.
    pub fn is_idle(&self) -> bool {
        self.control.is_idle()
    }

    /// What the broker has seen of a call so far.
    pub fn record(&self, call: CallId) -> impl Future<Output = Record> + use<> {
        self.control.with_blanks(call, self.control.collect(call, false))
    }

    /// What `call` has started since this was last asked. A cell lists programs only once this has been
    /// called, so call it with `None` first.
    pub async fn take_programs(&self, call: Option<CallId>) -> crate::Programs {
        match self.control.ask(Request::TakePrograms(call), None).await {
            Ok(Reply::Programs(programs)) => programs,
            _ => crate::Programs::default(),
        }
    }

    /// Call it after [`Work::end`]. Returns what [`crate::Recorder::finish`] does.
    pub async fn finish_work(&self, work: &Work) -> Result<Vec<u8>, Error> {
        match self.control.ask(work.request_to_finish(), None).await? {
            Reply::Recorded(outcome) => Ok(outcome),
            _ => Err(Error::Gone),
        }
    }

    /// The protections that this host cannot give.
    pub fn unenforced(&self) -> &[Unenforced] {
        &self.shortfalls.unenforced
    }

    /// Whether the host forbids ptrace, so that the exec gate cannot look at a program again once it is
    /// loaded. A second thread could then change the arguments after they were judged.
    pub fn lacks_second_look(&self) -> bool {
        self.shortfalls.lacks_second_look
    }

    /// Whether the judge has [substitutes](crate::Judge::substitute), but the host no seccomp listener.
    pub fn lacks_substitutes(&self) -> bool {
        self.shortfalls.lacks_substitutes
    }

    /// The conveniences that could not be set up.
    pub fn warnings(&self) -> &[String] {
        &self.shortfalls.warnings
    }

    /// A socket of the cell's own network, with which the host can listen or connect there.
    pub async fn tcp_socket(&self, is_ipv6: bool) -> Result<TcpSocket, Error> {
        Ok(TcpSocket::from_std_stream(self.socket(is_ipv6, Protocol::Tcp).await?.into()))
    }

    /// A UDP socket at an address of the cell's own network.
    pub async fn bind_udp(&self, address: std::net::SocketAddr) -> Result<UdpSocket, Error> {
        let socket = self.socket(address.is_ipv6(), Protocol::Udp).await?;
        rustix::net::bind(&socket, &address).map_err(io::Error::from)?;
        Ok(UdpSocket::from_std(socket.into())?)
    }

    async fn socket(&self, is_ipv6: bool, protocol: Protocol) -> Result<OwnedFd, Error> {
        match self.control.ask(Request::Socket { is_ipv6, protocol }, None).await? {
            Reply::Socket(Some(socket)) => Ok(socket),
            _ => Err(io::Error::other("the cell cannot create such a socket").into()),
        }
    }

    /// Whether the cell was launched [with a router](Launch::with_router), and the host allows one.
    pub fn has_router(&self) -> bool {
        self.shortfalls.has_router
    }

    /// Until this is called, each connection that is meant for the router fails.
    pub fn set_router(&self, router: Router) {
        self.control.set_router(router);
    }

    /// Whether a server at this address of the cell's loopback would be the cell's own.
    pub async fn is_own_address(&self, address: std::net::SocketAddr) -> bool {
        matches!(self.control.ask(Request::IsOwnAddress(address), None).await, Ok(Reply::Is(true)))
    }

    /// Whether a cgroup holds the limits, and not only the watcher.
    pub fn has_cgroup(&self) -> bool {
        self.control.has_cgroup()
    }

    /// The call that has connected from one port to another on the cell's loopback.
    pub async fn call_connected(&self, from: u16, to: u16) -> Option<CallId> {
        self.call_at(Protocol::Tcp, (from, to)).await
    }

    /// The call that has sent a datagram from this port.
    pub async fn call_sending_from(&self, port: u16) -> Option<CallId> {
        self.call_at(Protocol::Udp, (port, 0)).await
    }

    async fn call_at(&self, protocol: Protocol, ports: (u16, u16)) -> Option<CallId> {
        match self.control.ask(Request::CallAt(protocol, ports), None).await {
            Ok(Reply::Call(call)) => call,
            _ => None,
        }
    }

    /// What a running call was started with, to put a question of the host's own to.
    pub fn asker_of(&self, call: CallId) -> Option<Asker> {
        self.control.asker_of(call)
    }

    /// Whether anyone still waits for a call, and so will read its record.
    pub fn is_awaited(&self, call: CallId) -> bool {
        self.control.is_in_use(call)
    }

    /// Adds a [`crate::Refusal::Ruled`] to a call's record.
    pub async fn record_refusal(&self, call: CallId, note: Vec<u8>) {
        // A cell that has died keeps no records.
        let _ = self.control.ask(Request::Refuse { call, note }, None).await;
    }

    /// False once the cell has been closed or killed.
    pub fn is_alive(&self) -> bool {
        self.control.is_alive()
    }

    /// A writable handle on the folder that the cell sees as [`crate::OUTPUT_DIR`].
    pub fn output_dir(&self) -> BorrowedFd<'_> {
        self.output_dir.as_fd()
    }

    /// The cell's root, for looking at names. Commands control what lies there, so resolve with
    /// `RESOLVE_IN_ROOT` and open nothing but `O_PATH` handles.
    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// Starts a command. When this returns, a [`Cell::freeze`] will find it.
    pub async fn spawn(
        &self,
        view: View,
        command: &Command,
        streams: &Streams<'_>,
        asker: Option<&Asker>,
    ) -> Result<Process, Error> {
        self.catch_up().await?;
        Process::spawn(&self.control, view, command, streams, asker).await
    }

    /// A way to run the function given to [`crate::become_cell_if_asked`] inside the cell.
    pub fn worker(&self, view: View, asker: Option<Asker>) -> Worker {
        Worker::new(Arc::clone(&self.control), view, asker)
    }

    /// Ends every process of a call, with SIGTERM and a second later SIGKILL. That starts at once;
    /// the future completes when they are gone.
    pub fn end(&self, call: CallId) -> impl Future<Output = ()> + use<> {
        let answer = self.control.ask(Request::End(call), None);
        // A cell that cannot answer has no processes left.
        async move { drop(answer.await) }
    }

    /// Stops every command of [`View::Writable`] until [`Cell::thaw`]. The caller must start no
    /// command or worker request in that view meanwhile.
    pub async fn freeze(&self) -> Result<Freeze, Error> {
        match self.control.ask(Request::Freeze, None).await? {
            Reply::Frozen(freeze) => Ok(freeze),
            _ => Err(Error::Gone),
        }
    }

    /// Lets frozen commands run again.
    pub async fn thaw(&self) -> Result<(), Error> {
        self.control.ask(Request::Thaw, None).await.map(drop)
    }

    /// The limits for which processes of finished calls were ended since this was last asked.
    pub fn take_unclaimed_limits(&self) -> Vec<Limit> {
        self.control.take_unclaimed_limits()
    }

    /// The same for the limits on disk space.
    pub fn take_unclaimed_disk_limits(&self) -> Vec<DiskLimit> {
        self.control.take_unclaimed_disk_limits()
    }

    /// Ends the cell, and waits until all of its processes are gone.
    pub async fn close(&self) {
        self.control.close().await;
    }
}
