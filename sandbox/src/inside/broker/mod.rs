//! The broker: init's side of seccomp notification.
//!
//! It serves one call at a time, so while it looks at a path no process of the cell can move
//! anything. A call that has to wait is parked, and later judged again from the start.

mod caller;
mod calls;
mod gate;
mod ledger;
mod rename;
mod resolve;
mod shared;
mod writes;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use rustix::io::Errno;

use self::caller::Caller;
pub(super) use self::calls::{ATTACH_REQUESTS, Call, LAST_NUMBER, WRITE_FLAGS};
use self::gate::Expected;
use self::ledger::Ledger;
use self::resolve::Resolver;
use self::shared::{Belongings, SharedCall};
pub(super) use self::shared::{TRAPPED, TRAPPED_LEGACY, When};
#[cfg(target_arch = "x86_64")]
pub(super) use self::{caller::status_field, calls::is_trapped};
use super::census::Task;
use super::helpers::Started;
use super::landlock::Governed;
use super::restart::{ERESTARTNOINTR, ERESTARTSYS};
use super::tracer::Tracer;
use crate::error::{During, SetupError, Step};
use crate::judge::{Judge, Ruling};
use crate::message::{CallId, Record, Refusal};
use crate::spec::{Spec, View};
use crate::sys::notify::{self, Notification, Response};

/// How many ledgers of calls that are gone wait to be collected.
const MAX_UNCOLLECTED: usize = 256;

enum Answer {
    Done,
    /// To be installed in the caller, with or without close-on-exec.
    File(OwnedFd, bool),
}

/// Why a call was not performed.
enum Halt {
    Fail(i32),
    /// The kernel runs it as the caller, under the caller's Landlock.
    PassOn,
    Wait(Wait),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    /// For the host's answer.
    Answer,
    /// For something that only trying again can tell of.
    Retry,
}

impl From<Errno> for Halt {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno.raw_os_error())
    }
}

/// One trapped call, and all that is needed to serve it.
struct Trap<'a> {
    call: CallId,
    view: View,
    spec: &'a Spec,
    resolver: Resolver<'a>,
    judge: &'a mut dyn Judge,
    ledger: &'a mut Ledger,
    belongings: &'a mut Belongings,
    questions: &'a mut Vec<(CallId, Vec<u8>)>,
}

impl Trap<'_> {
    /// Returns the bytes to install, if the ruling has any.
    fn obey(&mut self, ruling: Ruling) -> Result<Option<Vec<u8>>, Halt> {
        let note = match ruling {
            Ruling::Allow => return Ok(None),
            Ruling::Install(bytes) => return Ok(Some(bytes)),
            Ruling::Refuse(note) => note,
            Ruling::Ask(note) => match self.ledger.answers.get(&note) {
                Some(Some(true)) => return Ok(None),
                Some(Some(false)) => note,
                Some(None) => return Err(Halt::Wait(Wait::Answer)),
                None if self.ledger.answers.len() >= 10_000 => note,
                None => {
                    self.ledger.answers.insert(note.clone(), None);
                    self.questions.push((self.call, note));
                    return Err(Halt::Wait(Wait::Answer));
                }
            },
        };
        self.ledger.refuse(Refusal::Ruled(note));
        Err(Errno::ACCESS.into())
    }
}

pub(super) struct Broker<'a> {
    spec: &'a Spec,
    roots: HashMap<View, OwnedFd>,
    own_fds: OwnedFd,
    judge: Box<dyn Judge>,
    governed: Governed,
    belongings: Belongings,
    /// Each with its view, and the helper that made it.
    listeners: BTreeMap<CallId, (OwnedFd, (View, Pid))>,
    /// A reaper's lifeline. A byte on it says that its call has a record, which spares most calls the asking.
    announcements: HashMap<CallId, OwnedFd>,
    ledgers: BTreeMap<CallId, Ledger>,
    parked: Vec<(CallId, Notification, Instant)>,
    callers: HashMap<Pid, Caller>,
    expected: HashMap<Pid, Expected>,
    /// For init to pass to the host.
    pub questions: Vec<(CallId, Vec<u8>)>,
}

impl<'a> Broker<'a> {
    pub fn new(
        spec: &'a Spec,
        roots: HashMap<View, OwnedFd>,
        judge: Box<dyn Judge>,
        governed: Governed,
    ) -> io::Result<Self> {
        Ok(Self {
            spec,
            roots,
            own_fds: rustix::fs::open(
                "/proc/self/fd",
                rustix::fs::OFlags::PATH,
                rustix::fs::Mode::empty(),
            )?,
            judge,
            governed,
            belongings: Belongings::default(),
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
        if self.spec.shared.is_some() {
            // Without a capability this is the host's to allow. The helper is a copy of us, so it has this address.
            let reads = Caller::new(pid).bytes(std::ptr::from_ref(self.spec).addr() as u64, 1);
            reads.during(Step::Broker, "read a command's memory")?;
        }
        self.announcements.extend(lifeline.map(|lifeline| (call, lifeline)));
        if let Some(listener) = listener {
            notify::prefer_callers_cpu(listener.as_fd());
            self.listeners.insert(call, (listener, (view, pid)));
        }
        Ok(())
    }

    /// Every trapped call of these fails from now on, and without namespaces that includes `fork`.
    pub fn cut_off(&mut self, is_doomed: impl Fn(CallId) -> bool) {
        self.listeners.retain(|&call, _| !is_doomed(call));
    }

    /// Grows whenever a process of a cell without namespaces is about to fork.
    pub fn forks(&self) -> u64 {
        self.belongings.forks
    }

    pub fn is_own_address(&self, address: SocketAddr) -> bool {
        self.spec.shared.is_none() || self.belongings.sockets.listens_at(address)
    }

    pub fn tidy(&mut self) {
        self.belongings.sockets.tidy_now_and_then();
    }

    /// A thread that a cgroup is freezing stops only on its way out of the kernel. It calls again when it thaws.
    pub fn send_round_again(&mut self, thread: Pid) {
        self.belongings.waiting_readers.remove(&thread);
        for (call, notification, _) in
            self.parked.extract_if(.., |(_, notification, _)| notification.thread == thread)
        {
            if let Some((listener, _)) = self.listeners.get(&call) {
                let _ = notify::respond(
                    listener.as_fd(),
                    &notification,
                    Response::Error(ERESTARTNOINTR),
                );
            }
        }
    }

    pub fn note_refusal(&mut self, call: CallId, note: Vec<u8>) {
        self.ledgers.entry(call).or_default().refuse(Refusal::Ruled(note));
        self.announce(call);
    }

    /// Whatever is left of the call gets ENOSYS from now on.
    pub fn forget(&mut self, call: CallId) {
        self.listeners.remove(&call);
        self.announcements.remove(&call);
        self.belongings.starting.remove(&call);
        self.parked.retain(|(owner, ..)| *owner != call);
        // A program that is being loaded still gets its second look, or killing the reaper would spare it.
        self.expected
            .retain(|&thread, expected| expected.call != call || Task::read(thread).is_some());
        let gone: Vec<CallId> = self
            .ledgers
            .keys()
            .copied()
            .filter(|call| !self.listeners.contains_key(call))
            .collect();
        gone.iter().rev().skip(MAX_UNCOLLECTED).for_each(|call| drop(self.ledgers.remove(call)));
    }

    pub fn listeners(&self) -> impl Iterator<Item = (CallId, BorrowedFd<'_>)> {
        self.listeners.iter().map(|(&call, (listener, _))| (call, listener.as_fd()))
    }

    /// With `reset`, the call's next record starts afresh, and so do its approvals.
    pub fn collect(&mut self, call: CallId, reset: bool) -> Record {
        let record = self.ledgers.get(&call).map(Ledger::record).unwrap_or_default();
        if reset {
            self.ledgers.remove(&call);
        }
        record
    }

    /// Serves the call that waits at a listener that polled readable.
    pub fn serve(&mut self, call: CallId, tracer: &mut Tracer) {
        // The caller may have been interrupted or killed since.
        if let Some(Ok(notification)) =
            self.listeners.get(&call).map(|(listener, _)| notify::receive(listener.as_fd()))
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
        self.retry(tracer, true);
    }

    pub fn is_parked(&self, thread: Pid) -> bool {
        self.parked.iter().any(|(_, notification, _)| notification.thread == thread)
    }

    /// How soon a parked call is due to be looked at again.
    pub fn next_retry(&self, tracer: &Tracer) -> Option<Duration> {
        let awake = self
            .parked
            .iter()
            .filter(|(_, notification, _)| !tracer.is_frozen(notification.thread));
        awake.map(|(.., due)| due.saturating_duration_since(Instant::now())).min()
    }

    /// Judges the parked calls that are due again; with `all`, the others too.
    pub fn retry(&mut self, tracer: &mut Tracer, all: bool) {
        let is_due = |(_, notification, due): &mut (CallId, Notification, Instant)| {
            (all || *due <= Instant::now()) && !tracer.is_frozen(notification.thread)
        };
        for (call, notification, _) in self.parked.extract_if(.., is_due).collect::<Vec<_>>() {
            if self
                .listeners
                .get(&call)
                .is_some_and(|(listener, _)| notify::is_waiting(listener.as_fd(), &notification))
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
        if self.ledgers.get_mut(&call).is_some_and(Ledger::needs_announcing)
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
        self.belongings.waiting_readers.remove(&thread);
        self.callers.remove(&thread);
        self.expected.remove(&thread);
    }

    fn handle(&mut self, call: CallId, notification: Notification, tracer: &mut Tracer) {
        let outcome = self.perform(call, &notification, tracer);
        self.belongings.shared_memory.settle(outcome.is_ok());
        self.announce(call);
        let Some(listener) = self.listeners.get(&call).map(|(listener, _)| listener.as_fd()) else {
            return;
        };
        let response = match outcome {
            Ok(Answer::Done) => Response::Value(0),
            Ok(Answer::File(file, close_on_exec)) => {
                // Ours is closed before the caller runs on, or it could find the file busy or locked.
                let installed = notify::install_fd(listener, &notification, file, close_on_exec);
                installed.map_or_else(
                    |error| Response::Error(error.raw_os_error().unwrap_or(libc::EMFILE)),
                    Response::Value,
                )
            }
            Err(Halt::Fail(errno)) => Response::Error(errno),
            Err(Halt::PassOn) => Response::PassOn,
            // Until we answer, a traced thread cannot take a signal, not even one that would end it.
            Err(Halt::Wait(wait))
                if self
                    .callers
                    .get(&notification.thread)
                    .is_some_and(Caller::has_signal_pending) =>
            {
                // Waiting for a FIFO can be interrupted anywhere; a question must not show as EINTR.
                if wait == Wait::Retry {
                    tracer.let_signal_interrupt(notification.thread);
                }
                Response::Error(ERESTARTSYS)
            }
            Err(Halt::Wait(wait)) => {
                let pause = Duration::from_millis(if wait == Wait::Retry { 1 } else { 25 });
                return self.parked.push((call, notification, Instant::now() + pause));
            }
        };
        self.belongings.waiting_readers.remove(&notification.thread);
        // This fails only if the caller was killed meanwhile.
        let _ = notify::respond(listener, &notification, response);
    }

    fn perform(
        &mut self,
        call: CallId,
        notification: &Notification,
        tracer: &mut Tracer,
    ) -> Result<Answer, Halt> {
        let thread = notification.thread;
        let (view, helper) = self.listeners.get(&call).ok_or(Errno::NOSYS)?.1;
        let decoded = Call::decode(notification.number, notification.arguments);
        let shared = SharedCall::decode(notification.number, notification.arguments);
        match decoded {
            Some(Call::Ptrace { request, thread: target }) => {
                let is_own = request == u64::from(libc::PTRACE_TRACEME);
                let target = if is_own { thread } else { Pid::from_raw(target) };
                if self.spec.shared.is_some() && !is_own {
                    shared::may_debug(target)?;
                }
                return Err(match tracer.is_frozen(target) {
                    true => Errno::PERM.into(),
                    false if !tracer.step_aside(target) => Halt::PassOn,
                    // It cannot stop while it waits for us, so it is sent round again.
                    false if target == thread => Halt::Fail(ERESTARTNOINTR),
                    false => Halt::Wait(Wait::Retry),
                });
            }
            Some(Call::Exec { .. }) if thread == helper => {
                self.belongings.starting.insert(call);
                return Err(Errno::NOENT.into());
            }
            Some(Call::Exec { .. }) => {
                // It fails if the thread is traced already, by us or by a debugger.
                let _ = tracer.attach(thread);
                if !self.spec.gates_exec && !self.spec.brokers_reads() {
                    return Err(Halt::PassOn);
                }
            }
            // Its flags lie in memory, so one that was passed on could turn into any open.
            Some(Call::Open2 { .. }) if self.spec.brokers_reads() || !self.governed.truncation => {
                return Err(Errno::NOSYS.into());
            }
            None if matches!(shared, Some(SharedCall::Fork)) => {
                self.belongings.forks += 1;
                return Err(Halt::PassOn);
            }
            _ => {}
        }
        // A thread under a debugger ends unseen, so its entry may be another's by now.
        if self.callers.get(&thread).is_none_or(Caller::is_stale) {
            if self.callers.len() >= 32 {
                self.callers.clear();
            }
            self.callers.insert(thread, Caller::new(thread));
        }
        let mut trap = Trap {
            call,
            view,
            spec: self.spec,
            resolver: Resolver {
                caller: &self.callers[&thread],
                root: self.roots[&view].as_fd(),
                own_fds: self.own_fds.as_fd(),
                links_followed: 0,
            },
            judge: &mut *self.judge,
            ledger: self.ledgers.entry(call).or_default(),
            belongings: &mut self.belongings,
            questions: &mut self.questions,
        };
        let (at, argv, flags) = match decoded {
            Some(Call::Exec { at, argv, flags }) => (at, argv, flags),
            Some(write) => return trap.write(write),
            None => return trap.shared(shared.ok_or(Errno::NOSYS)?),
        };
        if self.spec.brokers_reads() {
            trap.refuse_hidden_program(at, flags)?;
        }
        if !self.spec.gates_exec {
            return Err(Halt::PassOn);
        }
        let mut expected = None;
        let outcome = trap.first_look(at, argv, flags, &mut expected);
        self.expected.remove(&thread);
        self.expected.extend(expected.map(|expected| (thread, expected)));
        outcome
    }
}
