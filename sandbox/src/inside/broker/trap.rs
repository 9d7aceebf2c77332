//! One trapped call, and how it can end.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;

use super::ledger::Ledger;
use super::resolve::Resolver;
use super::shared::Belongings;
use crate::judge::{Judge, Ruling};
use crate::message::{CallId, Refusal};
use crate::spec::{Spec, View};
use crate::sys::notify::{self, Notification};

/// For one call. Further ones are refusals.
const MAX_QUESTIONS: usize = 10_000;

pub(super) type Outcome<T = Answer> = Result<T, Halt>;

pub(super) enum Answer {
    Done,
    /// The call's result, such as the number of a descriptor.
    Value(i64),
}

/// Why a call was not performed.
pub(super) enum Halt {
    Fail(i32),
    /// The kernel runs it as the caller, under the caller's Landlock.
    PassOn,
    Wait(Wait),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    /// For the host's answer, or another delay of our own, which a signal must not show as `EINTR`.
    Unseen,
    /// As the kernel would, for something that only trying again can tell of.
    Retry,
}

impl From<Errno> for Halt {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno.raw_os_error())
    }
}

/// The way to give the caller a descriptor.
pub(super) struct Recipient<'a> {
    pub listener: BorrowedFd<'a>,
    pub notification: &'a Notification,
}

impl Recipient<'_> {
    /// Returns its number in the caller.
    pub fn install(&self, file: BorrowedFd<'_>, close_on_exec: bool) -> Outcome<i64> {
        notify::install_fd(self.listener, self.notification, file, close_on_exec)
            .map_err(|error| Halt::Fail(error.raw_os_error().unwrap_or(libc::EMFILE)))
    }
}

/// All that is needed to serve it.
pub(super) struct Trap<'a> {
    pub call: CallId,
    pub view: View,
    pub spec: &'a Spec,
    pub resolver: Resolver<'a>,
    pub recipient: Recipient<'a>,
    pub judge: &'a mut dyn Judge,
    pub ledger: &'a mut Ledger,
    pub belongings: &'a mut Belongings,
    pub questions: &'a mut Vec<(CallId, Vec<u8>)>,
}

impl Trap<'_> {
    /// Returns the bytes to install, if the ruling has any.
    pub fn obey(&mut self, ruling: Ruling) -> Result<Option<Vec<u8>>, Halt> {
        let note = match ruling {
            Ruling::Allow => return Ok(None),
            Ruling::Install(bytes) => return Ok(Some(bytes)),
            Ruling::Refuse(note) => note,
            Ruling::Ask(notes) => match self.ledger.first_unapproved(notes) {
                None => return Ok(None),
                Some(note) => match self.ledger.answers.get(&note) {
                    Some(Some(_refused)) => note,
                    Some(None) => return Err(Halt::Wait(Wait::Unseen)),
                    None if self.ledger.answers.len() >= MAX_QUESTIONS => note,
                    None => {
                        self.ledger.answers.insert(note.clone(), None);
                        self.questions.push((self.call, note));
                        return Err(Halt::Wait(Wait::Unseen));
                    }
                },
            },
        };
        self.ledger.refuse(Refusal::Ruled(note));
        Err(Errno::ACCESS.into())
    }
}
