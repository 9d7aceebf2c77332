//! Exchanges requests and replies with a cell's init.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio::sync::{mpsc, oneshot, watch};

use super::link::{self, Link};
use super::lock;
use super::stand_ins::StandInFeed;
use super::work::Work;
use crate::cgroup::CellGroup;
use crate::error::Error;
use crate::inside::AWAKE_FOR;
use crate::message::{
    CallId, DiskLimit, Exit, FromInit, Limit, Outgoing, Record, Refusal, Reply, Request, Role,
    ToInit,
};
use crate::recorder::Author;
use crate::spec::View;
use crate::wire::encode;

/// Longer than init's own grace, after which the keeper is killed.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);
/// Most calls are over by then, and so never wake init's watcher.
const UNWATCHED_FOR: Duration = Duration::from_millis(10);
/// Idle helpers to keep of each kind and view.
const IDLE_HELPERS: usize = 2;
/// For this many helpers that are no longer in use, it is still known whose processes they may hold.
const REMEMBERED_WORK: usize = 256;

/// Shared by all cells, so that a rebuilt cell never repeats the id of a call in the old one.
static NEXT_CALL: AtomicU64 = AtomicU64::new(0);

/// Answers the notes of [`crate::Ruling::Ask`] for one call. True lets the waiting process go on.
pub type Asker = Arc<dyn Fn(Vec<u8>) -> Pin<Box<dyn Future<Output = bool> + Send>> + Send + Sync>;

/// Rules on a connection. If it agrees, the connection arrives at the listener that it was given. Its
/// error is the errno with which `connect` fails.
pub type Router = Arc<
    dyn Fn(Outgoing, std::net::TcpListener) -> Pin<Box<dyn Future<Output = Result<(), i32>> + Send>>
        + Send
        + Sync,
>;

enum Order {
    Send(ToInit, Option<OwnedFd>),
    Close,
}

/// A reaper or a worker, and the socket to it.
pub(super) struct Helper {
    pub call: CallId,
    pub view: View,
    pub role: Role,
    pub link: Link,
}

struct Use {
    asker: Option<Asker>,
    since: Instant,
}

#[derive(Default)]
struct State {
    dead: bool,
    router: Option<Router>,
    waiting: HashMap<u64, oneshot::Sender<Reply>>,
    limits_hit: HashMap<CallId, Limit>,
    disk_limits_hit: HashMap<CallId, DiskLimit>,
    /// Calls that have a handle, which will ask for their limit itself.
    in_use: HashMap<CallId, Use>,
    /// What each helper was last used for.
    work: BTreeMap<CallId, Arc<Work>>,
    /// A call that only waits for the host, of which init has yet to be told.
    resting: Option<CallId>,
    idle: Vec<Helper>,
    /// Whether a task will wake init's watcher if anything is in use by then.
    has_alarm: bool,
    /// Whether any call has left processes behind. When those end, nobody says so.
    may_have_leftovers: bool,
}

impl State {
    fn assign(&mut self, call: CallId, work: Option<Arc<Work>>) {
        let Some(work) = work else { return drop(self.work.remove(&call)) };
        self.work.insert(call, work);
        if self.work.len() > self.in_use.len() + REMEMBERED_WORK {
            self.work.extract_if(.., |call, _| !self.in_use.contains_key(call)).next();
        }
    }
}

pub(super) struct Control {
    orders: mpsc::UnboundedSender<Order>,
    state: Arc<Mutex<State>>,
    next_id: AtomicU64,
    cgroup: Option<Weak<CellGroup>>,
    has_disk_cap: bool,
    pub stand_ins: OnceLock<Weak<StandInFeed>>,
    /// Closes when every process of the cell is gone.
    gone: watch::Receiver<()>,
}

impl Control {
    pub fn start(init: Link, keeper: Child, cgroup: Option<CellGroup>, has_disk_cap: bool) -> Self {
        let cgroup = cgroup.map(Arc::new);
        let weak_cgroup = cgroup.as_ref().map(Arc::downgrade);
        let (orders, queue) = mpsc::unbounded_channel();
        let (alive, gone) = watch::channel(());
        let state = Arc::<Mutex<State>>::default();
        let (shared, answers) = (Arc::clone(&state), orders.downgrade());
        tokio::spawn(async move {
            converse(init, keeper, queue, answers, &shared).await;
            if let Some(cgroup) = cgroup {
                cgroup.remove_once_empty().await;
            }
            drop(alive);
        });
        Self {
            orders,
            state,
            next_id: AtomicU64::new(0),
            cgroup: weak_cgroup,
            has_disk_cap,
            stand_ins: OnceLock::new(),
            gone,
        }
    }

    pub fn set_router(&self, router: Router) {
        lock(&self.state).router = Some(router);
    }

    pub fn has_cgroup(&self) -> bool {
        self.cgroup.is_some()
    }

    /// How many processes the cell's cgroup has lost for want of memory.
    pub fn memory_kills(&self) -> u64 {
        self.cgroup.as_ref().and_then(Weak::upgrade).map_or(0, |cgroup| cgroup.memory_kills())
    }

    pub fn is_alive(&self) -> bool {
        !lock(&self.state).dead
    }

    /// Sends a message that has no answer, so there is nothing to do if the cell is gone.
    pub fn tell(&self, message: ToInit) {
        let _ = self.orders.send(Order::Send(message, None));
    }

    /// Sends the request at once; the future only waits for the answer.
    pub fn ask(
        &self,
        request: Request,
        fd: Option<OwnedFd>,
    ) -> impl Future<Output = Result<Reply, Error>> + use<> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        let mut state = lock(&self.state);
        if !state.dead && self.orders.send(Order::Send(ToInit::Request { id, request }, fd)).is_ok()
        {
            state.waiting.insert(id, sender);
        }
        async move {
            match answer.await.map_err(|_| Error::Gone)? {
                Reply::Failed(error) => Err(error.into()),
                reply => Ok(reply),
            }
        }
    }

    /// An idle helper, or else a new one. The flag tells whether it is new.
    pub async fn helper(&self, view: View, role: Role) -> Result<(Helper, bool), Error> {
        if let Some(idle) = self.take_idle(view, role) {
            return Ok((idle, false));
        }
        let call = CallId(NEXT_CALL.fetch_add(1, Ordering::Relaxed));
        let (link, theirs) = Link::pair()?;
        self.ask(Request::StartHelper { call, view, role }, Some(theirs)).await?;
        Ok((Helper { call, view, role, link }, true))
    }

    fn take_idle(&self, view: View, role: Role) -> Option<Helper> {
        let mut state = lock(&self.state);
        let position =
            state.idle.iter().rposition(|idle| idle.view == view && idle.role == role)?;
        Some(state.idle.remove(position))
    }

    pub fn keep_for_reuse(&self, helper: Helper) {
        let mut state = lock(&self.state);
        let alike =
            state.idle.iter().filter(|idle| idle.view == helper.view && idle.role == helper.role);
        if alike.count() < IDLE_HELPERS {
            state.idle.push(helper);
        }
    }

    /// The limit for which init ended `call`, if it did.
    pub async fn limit_that_ended(&self, call: CallId) -> Option<Limit> {
        // Init reports before it kills, but on another socket than the one that told of the end.
        let _ = self.ask(Request::Sync, None).await;
        lock(&self.state).limits_hit.remove(&call)
    }

    pub async fn add_disk_limit(&self, call: CallId, exit: &mut Exit) {
        let was_killed = exit.status.shell_code() == 128 + libc::SIGKILL;
        // With a cap always, since a short call can pass it between two looks.
        if self.has_disk_cap || was_killed || exit.has_record {
            let check = Request::CheckDisk { call, has_left_processes: exit.left_processes };
            if let Ok(Reply::NoRoom(limit)) = self.ask(check, None).await {
                exit.disk_limit = limit;
            }
        }
        if let Some(limit) = lock(&self.state).disk_limits_hit.remove(&call) {
            (exit.disk_limit, exit.has_passed_disk_limit) = (Some(limit), true);
        }
    }

    pub fn begin_use(&self, call: CallId, asker: Option<&Asker>) {
        let mut state = lock(&self.state);
        state.in_use.insert(call, Use { asker: asker.cloned(), since: Instant::now() });
        state.assign(call, Work::current());
        state.resting.take_if(|resting| *resting == call);
        if !std::mem::replace(&mut state.has_alarm, true) {
            tokio::spawn(keep_watcher_awake(Arc::clone(&self.state), self.orders.downgrade()));
        }
    }

    pub fn asker_of(&self, call: CallId) -> Option<Asker> {
        lock(&self.state).in_use.get(&call)?.asker.clone()
    }

    pub fn is_in_use(&self, call: CallId) -> bool {
        lock(&self.state).in_use.contains_key(&call)
    }

    pub fn end_use(&self, call: CallId) {
        lock(&self.state).in_use.remove(&call);
    }

    /// Ends the use of a call whose command lives on, and does nothing until its next use.
    pub fn rest(&self, call: CallId) {
        let mut state = lock(&self.state);
        state.in_use.remove(&call);
        state.resting = Some(call);
    }

    pub fn note_leftovers(&self, call: CallId) {
        let mut state = lock(&self.state);
        state.may_have_leftovers = true;
        state.work.get(&call).inspect(|work| work.note_left_processes());
        self.tell(ToInit::Wake);
    }

    pub fn is_idle(&self) -> bool {
        let state = lock(&self.state);
        !state.dead && state.in_use.is_empty() && !state.may_have_leftovers
    }

    /// A cell that has died cannot tell what was changed.
    pub fn collect(&self, call: CallId, reset: bool) -> impl Future<Output = Record> + use<> {
        let answer = self.ask(Request::Collect { call, reset }, None);
        async move {
            if let Ok(Reply::Collected(record)) = answer.await {
                record
            } else {
                Record { is_truncated: true, ..Record::default() }
            }
        }
    }

    /// Adds to `record` the blanks that were read while `call` was in use.
    pub fn with_blanks<R: Future<Output = Record>>(
        &self,
        call: CallId,
        record: R,
    ) -> impl Future<Output = Record> + use<R> {
        let start = lock(&self.state).in_use.get(&call).map(|call| call.since);
        let stand_ins = self.stand_ins.get().and_then(Weak::upgrade);
        async move {
            let mut record = record.await;
            if let Some((stand_ins, start)) = stand_ins.zip(start) {
                let notes = stand_ins.blanks_read_since(start).await;
                record.refusals.extend(notes.into_iter().map(Refusal::Ruled));
            }
            record
        }
    }

    pub fn take_unclaimed_limits(&self) -> Vec<Limit> {
        let State { limits_hit, in_use, .. } = &mut *lock(&self.state);
        limits_hit
            .extract_if(|call, _| !in_use.contains_key(call))
            .map(|(_, limit)| limit)
            .collect()
    }

    pub fn take_unclaimed_disk_limits(&self) -> Vec<DiskLimit> {
        let State { disk_limits_hit, in_use, .. } = &mut *lock(&self.state);
        disk_limits_hit.extract_if(|call, _| !in_use.contains_key(call)).map(|(_, it)| it).collect()
    }

    pub async fn close(&self) {
        let _ = self.orders.send(Order::Close);
        let _ = self.gone.clone().changed().await;
    }
}

/// Runs for as long as any call is in use. The host does this, since a command could stop anything
/// inside that tried to.
async fn keep_watcher_awake(state: Arc<Mutex<State>>, orders: mpsc::WeakUnboundedSender<Order>) {
    let mut pause = UNWATCHED_FOR;
    loop {
        tokio::time::sleep(pause).await;
        let mut state = lock(&state);
        let longest_use = state.in_use.values().map(|call| call.since.elapsed()).max();
        match longest_use {
            Some(time) if time < UNWATCHED_FOR => pause = UNWATCHED_FOR - time,
            Some(_) => {
                tell_if_open(&orders, ToInit::Wake);
                pause = AWAKE_FOR / 2;
            }
            None => {
                if let Some(call) = state.resting.take() {
                    tell_if_open(&orders, ToInit::Rest(call));
                }
                state.has_alarm = false;
                return;
            }
        }
    }
}

fn tell_if_open(orders: &mpsc::WeakUnboundedSender<Order>, message: ToInit) {
    if let Some(orders) = orders.upgrade() {
        let _ = orders.send(Order::Send(message, None));
    }
}

/// Carries messages both ways until either side is done, then sees the cell out.
async fn converse(
    init: Link,
    mut keeper: Child,
    mut orders: mpsc::UnboundedReceiver<Order>,
    answers: mpsc::WeakUnboundedSender<Order>,
    state: &Mutex<State>,
) {
    let Link { mut socket, mut inbox } = init;
    let write = async {
        while let Some(Order::Send(message, fd)) = orders.recv().await {
            link::send(&socket, &encode(&message)?, fd.as_ref().map(AsFd::as_fd).as_slice())
                .await?;
        }
        Ok(())
    };
    let read = async {
        loop {
            let mut frame = link::receive(&socket, &mut inbox).await?;
            let message = frame.decode()?;
            let mut state = lock(state);
            match message {
                FromInit::Reply { id, mut reply } => {
                    if let Reply::Socket(socket) = &mut reply {
                        *socket = frame.fds.pop();
                    }
                    drop(state.waiting.remove(&id).map(|asker| asker.send(reply)));
                }
                FromInit::Question { call, note } => {
                    let asker = state.in_use.get(&call).and_then(|call| call.asker.as_ref());
                    let answer = asker.map(|ask| ask(note.clone()));
                    let answers = answers.clone();
                    tokio::spawn(async move {
                        let allowed = if let Some(answer) = answer { answer.await } else { false };
                        tell_if_open(&answers, ToInit::Answer { call, note, allowed });
                    });
                }
                FromInit::Connecting(ticket, outgoing) => {
                    let way = state.router.clone().zip(frame.fds.pop());
                    let answers = answers.clone();
                    tokio::spawn(async move {
                        let verdict = match way {
                            Some((route, listener)) => route(outgoing, listener.into()).await,
                            None => Err(libc::ENETUNREACH),
                        };
                        tell_if_open(&answers, ToInit::Verdict(ticket, verdict));
                    });
                }
                FromInit::WhoseWork(call) => {
                    let send = |author| tell_if_open(&answers, ToInit::Author(call, author));
                    match state.work.get(&call) {
                        Some(work) => work.introduce(send),
                        None => send(Author::default()),
                    }
                }
                FromInit::Numbered(call, number) => {
                    state.work.get(&call).inspect(|work| work.set_number(number));
                }
                FromInit::OutOfDisk(call, limit) => drop(state.disk_limits_hit.insert(call, limit)),
                FromInit::LimitHit { call, limit } => drop(state.limits_hit.insert(call, limit)),
            }
        }
    };
    let _: std::io::Result<()> = tokio::select! { done = write => done, done = read => done };

    *lock(state) = State { dead: true, ..State::default() };
    let _ = socket.shutdown().await;
    if tokio::time::timeout(CLOSE_PATIENCE, keeper.wait()).await.is_err() {
        let _ = keeper.kill().await;
    }
}
