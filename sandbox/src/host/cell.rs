//! Opening a cell, and what can be done to it as a whole.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustix::fs::{OFlags, ResolveFlags};
use tokio::net::TcpSocket;
use tokio::process::Child;

use super::control::{Asker, Control};
use super::link::Link;
use super::{Process, Streams, Worker};
use crate::cgroup::CellGroup;
use crate::error::{During, Error, Step};
use crate::inside::{CELL_ARG0, SHARED_ARG};
use crate::message::{
    CallId, Command, Freeze, Limit, Opened, Order, Record, Reply, Request, Role, Shortfalls,
    Unenforced,
};
use crate::spec::{RECORD_LIST, Spec, View};
use crate::wire::encode;

/// A running cell. It ends when it is closed or dropped, or when this process dies in any way.
pub struct Cell {
    control: Arc<Control>,
    output_dir: OwnedFd,
    root: OwnedFd,
    /// Present if the cell has covers, with the number of requests that it has yet to answer.
    keeper: Option<tokio::sync::Mutex<(Link, usize)>>,
    /// The keeper has nothing left to cover if each of these, in turn, has nothing to read.
    keepers_signs: Vec<OwnedFd>,
    record_list: Option<File>,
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

/// A cell whose building has begun, although its description is not known yet.
pub struct Launch {
    init: Link,
    keeper: Child,
}

impl Launch {
    /// Starts the cell's first process. Use it at once: it holds a copy of the host's mount table.
    /// `is_shared` must agree with [`Spec::shared`].
    pub fn begin(is_shared: bool) -> Result<Self, Error> {
        let (init, theirs) = Link::pair()?;
        let keeper = tokio::process::Command::new("/proc/self/exe")
            .arg0(CELL_ARG0)
            .args(is_shared.then_some(SHARED_ARG))
            .env_clear()
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .during(Step::Launch, "start the keeper")?;
        Ok(Self { init, keeper })
    }
}

impl Cell {
    /// Builds a cell. Every layer is in place when this returns, or else nothing is left of it.
    pub async fn open(spec: &Spec) -> Result<Self, Error> {
        Self::finish(Launch::begin(spec.shared.is_some())?, spec).await
    }

    /// As [`Cell::open`].
    pub async fn finish(Launch { mut init, keeper }: Launch, spec: &Spec) -> Result<Self, Error> {
        let (cgroup, cgroup_fds) =
            CellGroup::create(&spec.limits).during(Step::Limits, "create a cgroup")?.unzip();
        let order = Order {
            spec,
            usual_open_files: USUAL_OPEN_FILES.get().copied(),
            cgroup_name: cgroup.as_ref().map(|group| group.name().into()),
        };
        let exchange = async {
            let fds: Vec<BorrowedFd<'_>> = cgroup_fds.iter().flatten().map(AsFd::as_fd).collect();
            // A keeper that has failed already has left its reason to be read.
            let sent = init.send(&encode(&order)?, &fds).await;
            let frame = init.receive().await.or_else(|error| sent.and(Err(error)))?;
            io::Result::Ok((frame.decode::<Opened>()?, frame.fds))
        };
        let (opened, mut fds) = exchange.await.during(Step::Launch, "hear from the keeper")?;
        let shortfalls = opened?;
        let keepers_signs = fds.split_off(fds.len().min(3));
        let [output_dir, root, requests] = fds.try_into().map_err(|_| Error::Gone)?;
        let control = Arc::new(Control::start(init, keeper, cgroup));
        // A host that offers no listener must fail the open, and not the first call.
        control.keep_for_reuse(control.helper(spec.first_view, Role::Reaper).await?.0);
        let keeper = spec.covers.as_ref().map(|_| Link::new(requests.into())).transpose()?;
        let open_list = |_| {
            rustix::fs::openat2(
                &root,
                spec.place(RECORD_LIST),
                OFlags::CLOEXEC,
                rustix::fs::Mode::empty(),
                ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
            )
        };
        Ok(Self {
            record_list: spec
                .covers
                .as_ref()
                .map(open_list)
                .transpose()
                .map_err(io::Error::from)?
                .map(File::from),
            control,
            output_dir,
            root,
            keeper: keeper.map(|link| (link, 0).into()),
            keepers_signs,
            shortfalls,
        })
    }

    /// Waits until all that the host has created so far is covered.
    async fn catch_up_on_covers(&self) -> Result<(), Error> {
        let has_work =
            || self.keepers_signs.iter().any(|sign| rustix::io::ioctl_fionread(sign) != Ok(0));
        let Some(keeper) = self.keeper.as_ref().filter(|_| has_work()) else { return Ok(()) };
        let (link, unanswered) = &mut *keeper.lock().await;
        let exchange = async {
            link.send(&[], &[]).await?;
            // An earlier caller may have been cancelled before its answer came.
            *unanswered += 1;
            while *unanswered > 0 {
                link.receive().await?;
                *unanswered -= 1;
            }
            io::Result::Ok(())
        };
        if exchange.await.is_err() {
            self.close().await;
            return Err(Error::Gone);
        }
        Ok(())
    }

    /// Each [`crate::Covers::record_of`] that is in use, with one of the paths that it is for.
    pub async fn records(&self) -> Vec<(PathBuf, PathBuf)> {
        let Some(list) = &self.record_list else { return Vec::new() };
        // If this fails, so will the command that comes next.
        let _ = self.catch_up_on_covers().await;
        let mut bytes = vec![0; list.metadata().map_or(0, |list| list.len() as usize)];
        if list.read_exact_at(&mut bytes, 0).is_err() {
            return Vec::new();
        }
        let mut paths = bytes
            .split_inclusive(|&byte| byte == 0)
            .filter_map(|path| Some(OsStr::from_bytes(path.strip_suffix(b"\0")?).into()));
        std::iter::from_fn(|| paths.next().zip(paths.next())).collect()
    }

    /// What the broker has seen of a call so far.
    pub fn record(&self, call: CallId) -> impl Future<Output = Record> + use<> {
        self.control.collect(call, false)
    }

    /// The protections that this host cannot give.
    pub fn unenforced(&self) -> &[Unenforced] {
        &self.shortfalls.unenforced
    }

    /// The conveniences that could not be set up.
    pub fn warnings(&self) -> &[String] {
        &self.shortfalls.warnings
    }

    /// A socket of the cell's own network, with which the host can listen or connect there.
    pub async fn tcp_socket(&self, is_ipv6: bool) -> Result<TcpSocket, Error> {
        match self.control.ask(Request::Socket { is_ipv6 }, None).await? {
            Reply::Socket(Some(socket)) => Ok(TcpSocket::from_std_stream(socket.into())),
            _ => Err(io::Error::other("the cell cannot create such a socket").into()),
        }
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
        match self.control.ask(Request::CallAt((from, to)), None).await {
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
        self.catch_up_on_covers().await?;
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

    /// Ends the cell, and waits until all of its processes are gone.
    pub async fn close(&self) {
        self.control.close().await;
    }
}
