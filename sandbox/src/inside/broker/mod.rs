//! The broker: init's side of seccomp notification.
//!
//! It serves one system call at a time, so while it looks at a path no process of the cell can
//! move anything. One that has to wait is parked, and later judged again from the start.

mod actor;
mod caller;
mod changes;
mod connecting;
mod dispatch;
mod gate;
mod landlock_only;
mod ledger;
mod locks;
mod outbound;
mod programs;
mod recording;
mod resolve;
mod state;
mod substitutes;
mod trap;
mod traps;
mod writes;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use self::caller::Caller;
use self::gate::Expected;
use self::ledger::Ledger;
pub(super) use self::recording::Recording;
use self::resolve::FileNames;
use self::state::BrokerState;
use self::trap::{Answer, Halt, Outcome, Recipient, Trap, Wait};
pub(super) use self::traps::{ATTACH_REQUESTS, LARGE_FILE, Traps, WRITE_FLAGS, may_wait_for_fifo};
pub(super) use self::writes::Progress;
use super::census::Task;
use super::disk::Disk;
use super::helpers::Started;
use super::landlock::Governed;
use super::tracer::{ERESTARTNOINTR, Tracer};
use crate::error::{During, SetupError, Step};
use crate::judge::Judge;
use crate::message::{CallId, DiskLimit, Record, Refusal};
use crate::spec::{Spec, View};
use crate::sys::notify::{self, Notification, Response};

/// How many ledgers of calls that are gone wait to be collected.
const MAX_UNCOLLECTED: usize = 256;

struct Listener {
    fd: OwnedFd,
    view: View,
    /// The reaper or worker that made it.
    helper: Pid,
    /// Whether init has attached to a command that it has started.
    is_traced: bool,
}

/// A trapped call that waits.
struct Parked {
    call: CallId,
    notification: Notification,
    due: Instant,
}

pub(super) struct Broker<'a> {
    spec: &'a Spec,
    traps: Traps<'a>,
    roots: HashMap<View, OwnedFd>,
    own_fds: OwnedFd,
    file_names: FileNames,
    judge: Box<dyn Judge>,
    governed: Governed,
    state: BrokerState,
    disk: Disk,
    listeners: BTreeMap<CallId, Listener>,
    /// A reaper's lifeline. A byte on it says that its call has a record, which spares most calls the asking.
    announcements: HashMap<CallId, OwnedFd>,
    ledgers: BTreeMap<CallId, Ledger>,
    parked: Vec<Parked>,
    callers: HashMap<Pid, Caller>,
    expected: HashMap<Pid, Expected>,
    /// For init to pass to the host.
    pub questions: Vec<(CallId, Vec<u8>)>,
}

impl<'a> Broker<'a> {
    pub fn new(
        traps: Traps<'a>,
        roots: HashMap<View, OwnedFd>,
        judge: Box<dyn Judge>,
        governed: Governed,
        recording: Option<Recording>,
        disk: Disk,
    ) -> io::Result<Self> {
        Ok(Self {
            spec: traps.spec,
            traps,
            roots,
            file_names: FileNames::default(),
            own_fds: rustix::fs::open(
                "/proc/self/fd",
                rustix::fs::OFlags::PATH,
                rustix::fs::Mode::empty(),
            )?,
            judge,
            governed,
            state: BrokerState { recording, ..BrokerState::default() },
            disk,
            listeners: BTreeMap::new(),
            announcements: HashMap::new(),
            ledgers: BTreeMap::new(),
            parked: Vec::new(),
            callers: HashMap::new(),
            expected: HashMap::new(),
            questions: Vec::new(),
        })
    }

    pub fn listen(
        &mut self,
        call: CallId,
        Started { pid, listener, lifeline }: Started,
        view: View,
    ) -> Result<(), SetupError> {
        if !self.spec.has_namespaces() {
            // Without a capability this is the host's to allow. The helper is a copy of us, so it has this address.
            let reads = Caller::new(pid).bytes(std::ptr::from_ref(self.spec).addr() as u64, 1);
            reads.during(Step::Broker, "read a command's memory")?;
        }
        self.announcements.extend(lifeline.map(|lifeline| (call, lifeline)));
        if let Some(listener) = listener {
            notify::prefer_callers_cpu(listener.as_fd());
            self.listeners
                .insert(call, Listener { fd: listener, view, helper: pid, is_traced: false });
        }
        Ok(())
    }

    /// Every trapped call of these fails from now on, and without namespaces that includes `fork`.
    pub fn cut_off(&mut self, is_doomed: impl Fn(CallId) -> bool) {
        self.listeners.retain(|&call, _| !is_doomed(call));
    }

    /// Grows whenever a process of a cell without namespaces is about to fork.
    pub fn forks(&self) -> u64 {
        self.state.forks
    }

    pub fn is_own_address(&self, address: SocketAddr) -> bool {
        self.spec.has_namespaces() || self.state.sockets.listens_at(address)
    }

    pub fn disk(&mut self) -> &mut Disk {
        &mut self.disk
    }

    /// Call it when a call's first process has ended. Returns the limit for which it was refused a write.
    pub fn settle_disk(&mut self, call: CallId, has_left_processes: bool) -> Option<DiskLimit> {
        self.disk.settle(call, has_left_processes);
        self.ledgers.get_mut(&call)?.no_room.take()
    }

    pub fn tidy(&mut self) {
        self.state.sockets.tidy_now_and_then();
    }

    /// A thread that a cgroup is freezing stops only on its way out of the kernel. It calls again when it thaws.
    pub fn send_round_again(&mut self, thread: Pid) {
        self.state.waiting_readers.remove(&thread);
        for parked in self.parked.extract_if(.., |parked| parked.notification.thread == thread) {
            if let Some(listener) = self.listeners.get(&parked.call) {
                let again = Response::Error(ERESTARTNOINTR);
                let _ = notify::respond(listener.fd.as_fd(), &parked.notification, again);
            }
        }
    }

    pub fn note_refusal(&mut self, call: CallId, note: Vec<u8>) {
        self.ledgers.entry(call).or_default().refuse(Refusal::Ruled(note));
        self.announce(call);
    }

    /// From now on the call can change nothing, except by removing what it has made.
    pub fn wind_up(&mut self, call: CallId) {
        self.state.winding_up.insert(call);
    }

    /// Removes the lock files of calls that were ended. Every process of theirs must be gone.
    pub fn remove_locks(&mut self, is_gone: impl Fn(CallId) -> bool) {
        for (_, ledger) in self.ledgers.iter_mut().filter(|(call, _)| is_gone(**call)) {
            ledger.locks.remove_all();
        }
    }

    pub fn holds_locks(&self) -> bool {
        self.ledgers.values().any(|ledger| !ledger.locks.is_empty())
    }

    pub fn is_own_file(&self, path: &Path) -> bool {
        self.judge.is_own(path)
    }

    /// Whatever is left of the call gets ENOSYS from now on.
    pub fn forget(&mut self, call: CallId) {
        self.finish_staged_writes(
            |other| if other == call { Progress::Gone } else { Progress::Running },
        );
        if let Some(ledger) = self.ledgers.get_mut(&call) {
            ledger.locks = Default::default();
        }
        self.listeners.remove(&call);
        self.announcements.remove(&call);
        self.state.starting.remove(&call);
        self.parked.retain(|parked| parked.call != call);
        // A program that is being loaded still gets its second look, or killing the reaper would spare it.
        self.expected
            .retain(|&thread, expected| expected.call != call || Task::read(thread).is_some());
        let gone: Vec<CallId> = self
            .ledgers
            .keys()
            .copied()
            .filter(|call| !self.listeners.contains_key(call))
            .collect();
        for call in gone.iter().rev().skip(MAX_UNCOLLECTED) {
            self.ledgers.remove(call);
        }
    }

    pub fn listeners(&self) -> impl Iterator<Item = (CallId, BorrowedFd<'_>)> {
        self.listeners.iter().map(|(&call, listener)| (call, listener.fd.as_fd()))
    }

    /// With `reset`, the call's next record starts afresh, and so do its approvals.
    pub fn collect(&mut self, call: CallId, reset: bool) -> Record {
        self.finish_staged_writes(|_| Progress::Running);
        let record =
            self.ledgers.get(&call).map(|ledger| ledger.record(&*self.judge)).unwrap_or_default();
        if reset {
            self.ledgers.remove(&call);
        }
        record
    }

    /// Serves the call that waits at a listener that polled readable.
    pub fn serve(&mut self, call: CallId, tracer: &mut Tracer) {
        // The caller may have been interrupted or killed since.
        if let Some(Ok(notification)) =
            self.listeners.get(&call).map(|listener| notify::receive(listener.fd.as_fd()))
        {
            self.handle(call, notification, tracer);
        }
    }

    pub fn take_answer(&mut self, call: CallId, note: Vec<u8>, allowed: bool, tracer: &mut Tracer) {
        self.ledgers
            .entry(call)
            .or_default()
            .answers
            .entry(note)
            .and_modify(|answer| *answer = Some(allowed));
        self.finish_staged_writes(|_| Progress::Running);
        self.retry(tracer, true);
    }

    pub fn is_parked(&self, thread: Pid) -> bool {
        self.parked.iter().any(|parked| parked.notification.thread == thread)
    }

    /// How soon a parked call is due to be looked at again.
    pub fn next_retry(&self, tracer: &Tracer) -> Option<Duration> {
        let awake =
            self.parked.iter().filter(|parked| !tracer.is_frozen(parked.notification.thread));
        awake.map(|parked| parked.due.saturating_duration_since(Instant::now())).min()
    }

    /// Judges the parked calls that are due again; with `all`, the others too.
    pub fn retry(&mut self, tracer: &mut Tracer, all: bool) {
        let is_due = |parked: &mut Parked| {
            (all || parked.due <= Instant::now()) && !tracer.is_frozen(parked.notification.thread)
        };
        let due: Vec<Parked> = self.parked.extract_if(.., is_due).collect();
        for Parked { call, notification, .. } in due {
            let listener = self.listeners.get(&call);
            if listener
                .is_some_and(|listener| notify::is_waiting(listener.fd.as_fd(), &notification))
            {
                self.handle(call, notification, tracer);
            }
        }
    }

    /// Call it when `process`, which had the thread id `former`, has loaded a program and not yet run it.
    pub fn may_run(&mut self, process: Pid, former: Pid) -> bool {
        self.callers.remove(&former);
        self.callers.remove(&process);
        let Some(expected) = self.expected.remove(&former) else { return true };
        let may_run = expected.second_look(
            process,
            &*self.judge,
            self.ledgers.entry(expected.call).or_default(),
        );
        self.announce(expected.call);
        may_run
    }

    fn announce(&mut self, call: CallId) {
        let has_staged = self.state.staged.iter().any(|write| write.call == call);
        if self.ledgers.get_mut(&call).is_some_and(|ledger| ledger.needs_announcing(has_staged))
            && let Some(lifeline) = self.announcements.get(&call)
        {
            // If the call is being ended, the closed lifeline says as much.
            let _ = rustix::net::send(
                lifeline,
                &[0],
                rustix::net::SendFlags::DONTWAIT | rustix::net::SendFlags::NOSIGNAL,
            );
        }
    }

    /// Call it when a thread has ended, before its id can be used again.
    pub fn note_exit(&mut self, thread: Pid) {
        self.state.waiting_readers.remove(&thread);
        self.state.outbound.forget(thread);
        self.callers.remove(&thread);
        self.expected.remove(&thread);
    }
}
