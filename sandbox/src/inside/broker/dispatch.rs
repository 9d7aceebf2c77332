//! Takes one notification to the code that serves it, and the outcome back to the kernel.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use rustix::io::Errno;

use super::caller::Caller;
use super::landlock_only;
use super::resolve::Resolver;
use super::traps::is_plain_read;
use super::{Answer, Broker, Halt, Listener, Outcome, Parked, Progress, Recipient, Trap, Wait};
use crate::inside::arguments::{At, Syscall};
use crate::inside::syscalls;
use crate::inside::tracer::{ERESTARTNOINTR, ERESTARTSYS, Tracer};
use crate::message::CallId;
use crate::sys::notify::{self, Notification, Response};

/// Each holds up to three descriptors.
const MAX_KEPT_CALLERS: usize = 32;
const ROUNDS_AT_ONCE: usize = 8;

impl Broker<'_> {
    pub(super) fn handle(&mut self, call: CallId, notification: Notification, tracer: &mut Tracer) {
        let thread = notification.thread;
        self.finish_staged_writes(|_| Progress::Running);
        // What comes after a write must not overtake it.
        let mut outcome = if self.awaits_answer(call) {
            Err(Halt::Wait(Wait::Uninterruptible))
        } else {
            self.perform(call, &notification, tracer)
        };
        // Each round has replaced one link of the path. Other calls get their turn in a deep one.
        for _ in 0..ROUNDS_AT_ONCE {
            if matches!(outcome, Err(Halt::Wait(Wait::Again))) {
                outcome = self.perform(call, &notification, tracer);
            }
        }
        if let Some(recording) = &mut self.state.recording {
            recording.recorder.after(matches!(outcome, Ok(_) | Err(Halt::PassOn)));
        }
        self.hold_back_readers();
        self.state.shared_memory.settle(outcome.is_ok());
        self.announce(call);
        let Some(listener) = self.listeners.get(&call).map(|listener| listener.fd.as_fd()) else {
            return;
        };
        let response = match outcome {
            Ok(Answer::Done) => Response::Value(0),
            Ok(Answer::Value(value)) => Response::Value(value),
            Err(Halt::Fail(errno)) => Response::Error(errno),
            Err(Halt::PassOn) => Response::PassOn,
            // Until we answer, a traced thread cannot take a signal, not even one that would end it.
            Err(Halt::Wait(wait))
                if self.callers.get(&thread).is_some_and(Caller::has_signal_pending) =>
            {
                // Waiting for a FIFO can be interrupted anywhere; a question must not show as EINTR.
                if wait == Wait::Retry {
                    tracer.let_signal_interrupt(thread);
                }
                Response::Error(ERESTARTSYS)
            }
            Err(Halt::Wait(wait)) => {
                let pause = Duration::from_millis(if wait == Wait::Retry { 1 } else { 25 });
                return self.parked.push(Parked {
                    call,
                    notification,
                    due: Instant::now() + pause,
                });
            }
        };
        self.state.waiting_readers.remove(&thread);
        // This fails only if the caller was killed meanwhile.
        let _ = notify::respond(listener, &notification, response);
    }

    fn perform(
        &mut self,
        call: CallId,
        notification: &Notification,
        tracer: &mut Tracer,
    ) -> Outcome {
        let Notification { thread, number, arguments, .. } = *notification;
        match syscalls::decode(number, arguments) {
            Some(Syscall::Ptrace { request, thread: target }) => {
                let is_own = request == u64::from(libc::PTRACE_TRACEME);
                let target = if is_own { thread } else { Pid::from_raw(target) };
                if !self.spec.has_namespaces() && !is_own {
                    landlock_only::may_debug(target)?;
                }
                self.state.has_debugger = true;
                Err(make_room_for_debugger(thread, target, tracer))
            }
            Some(Syscall::Exec { at, argv, flags }) => {
                let outcome = self.exec(call, notification, (at, argv, flags), tracer);
                // It may go on under its process's id, and nobody would tell of the end of this one.
                if matches!(outcome, Err(Halt::PassOn)) {
                    self.callers.remove(&thread);
                }
                outcome
            }
            // Its flags lie in memory, so one that was passed on could turn into any open.
            Some(Syscall::Open2 { .. })
                if self.spec.brokers_reads() || !self.governed.truncation =>
            {
                Err(Errno::NOSYS.into())
            }
            Some(open @ Syscall::Open { at, flags, .. }) if is_plain_read(flags) => {
                self.plain_read(call, notification, at, open)
            }
            Some(write) => self.trap(call, notification)?.perform_file_call(write),
            None if self.traps.connects && syscalls::may_lead_out(number, arguments) => {
                let [socket, address, length, ..] = arguments;
                self.trap(call, notification)?.lead_out(socket as i32, address, length as u32)
            }
            None => {
                let unseen = syscalls::decode_unseen(number, arguments);
                let unseen = unseen.filter(|_| self.traps.unseen_changes);
                let own = syscalls::decode_landlock_only(number, arguments);
                let mut trap = self.trap(call, notification)?;
                match (own.filter(|_| !trap.spec.has_namespaces()), unseen) {
                    (Some(own), _) => trap.in_place_of_namespaces(own),
                    (None, Some(unseen)) => trap.record_unseen(unseen).and(Err(Halt::PassOn)),
                    (None, None) => Err(Errno::NOSYS.into()),
                }
            }
        }
    }

    /// Nearly all of these are of no interest, so that is found out with the least work.
    fn plain_read(
        &mut self,
        call: CallId,
        notification: &Notification,
        at: At,
        open: Syscall,
    ) -> Outcome {
        let path = self.traps.plain_reads.then(|| Caller::new(notification.thread).path(at.path));
        if let Some(Ok(path)) = path
            && path
                .rsplit(|&byte| byte == b'/')
                .next()
                .is_some_and(|name| self.judge.may_substitute(name))
            && let Some(outcome) = self.trap(call, notification)?.substitute(at, &path)
        {
            return outcome;
        }
        if self.spec.brokers_reads() {
            self.trap(call, notification)?.perform_file_call(open)
        } else {
            Err(Halt::PassOn)
        }
    }

    fn exec(
        &mut self,
        call: CallId,
        notification: &Notification,
        (at, argv, flags): (At, u64, i32),
        tracer: &Tracer,
    ) -> Outcome {
        let thread = notification.thread;
        // A helper never starts a program itself. This is its sign that its child is about to.
        if self.listeners.get(&call).is_some_and(|listener| listener.helper == thread) {
            self.state.starting.insert(call);
            return Err(Errno::NOENT.into());
        }
        // It fails if the thread is traced already, by us or by a debugger.
        if let Some((listener, ())) = self.listeners.get_mut(&call).zip(tracer.attach(thread).ok())
        {
            listener.is_traced = true;
        }
        if self.spec.brokers_reads() {
            self.trap(call, notification)?.refuse_hidden_program(at, flags)?;
        }
        // A call's first program was judged, and logged, with the call.
        if self.state.starting.remove(&call) {
            self.expected.remove(&thread);
            return Err(Halt::PassOn);
        }
        let mut outcome = Err(Halt::PassOn);
        if self.spec.gates_exec {
            let mut expected = None;
            outcome = self.trap(call, notification)?.first_look(at, argv, flags, &mut expected);
            self.expected.remove(&thread);
            self.expected.extend(expected.map(|expected| (thread, expected)));
        }
        if self.state.lists_programs && matches!(outcome, Err(Halt::PassOn)) {
            self.trap(call, notification)?.list_program(at, argv, flags);
        }
        outcome
    }

    fn trap<'a>(&'a mut self, call: CallId, notification: &'a Notification) -> Outcome<Trap<'a>> {
        let thread = notification.thread;
        let Listener { view, ref fd, helper, is_traced } =
            *self.listeners.get(&call).ok_or(Errno::NOSYS)?;
        // A thread that init does not trace ends unseen, so its entry may be another's by now.
        let is_current = |caller: &Caller| {
            (caller.is_followed && !self.state.has_debugger) || !caller.is_stale()
        };
        if !self.callers.get(&thread).is_some_and(is_current) {
            if self.callers.len() >= MAX_KEPT_CALLERS {
                self.callers.clear();
            }
            let caller = self.callers.entry(thread).insert_entry(Caller::new(thread)).into_mut();
            caller.is_followed = is_traced && thread != helper;
        }
        Ok(Trap {
            call,
            view,
            spec: self.spec,
            resolver: Resolver {
                caller: &self.callers[&thread],
                root: self.roots[&view].as_fd(),
                own_fds: self.own_fds.as_fd(),
                file_names: &mut self.file_names,
                links_followed: 0,
                borrower: Some(self.spec).filter(|spec| !spec.has_namespaces()),
                borrowed_link: None,
            },
            recipient: Recipient { listener: fd.as_fd(), notification },
            judge: &mut *self.judge,
            ledger: self.ledgers.entry(call).or_default(),
            state: &mut self.state,
            disk: &mut self.disk,
            questions: &mut self.questions,
        })
    }
}

fn make_room_for_debugger(caller: Pid, target: Pid, tracer: &mut Tracer) -> Halt {
    if tracer.is_frozen(target) {
        Errno::PERM.into()
    } else if !tracer.step_aside(target) {
        Halt::PassOn
    } else if target == caller {
        // It cannot stop while it waits for us, so it is sent round again.
        Halt::Fail(ERESTARTNOINTR)
    } else {
        Halt::Wait(Wait::Retry)
    }
}
