//! One system call that seccomp has sent to the broker, and the ways to answer it.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;

use super::ledger::{Ledger, Resolution};
use super::resolve::Resolver;
use super::state::BrokerState;
use crate::inside::disk::Disk;
use crate::judge::{Detail, Judge, Ruling, Write};
use crate::message::CallId;
use crate::spec::{Spec, View};
use crate::sys::notify::{self, Notification};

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
    Uninterruptible,
    /// As the kernel would, for something that only trying again can tell of.
    Retry,
    /// Not at all: the broker has changed what the path leads to.
    Again,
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
    pub state: &'a mut BrokerState,
    pub disk: &'a mut Disk,
    pub questions: &'a mut Vec<(CallId, Vec<u8>)>,
}

impl Trap<'_> {
    /// Returns content that the judge has checked, if that is to be written in place of the caller's.
    pub fn obey(&mut self, ruling: Ruling) -> Result<Option<Vec<u8>>, Halt> {
        match self.ledger.resolve(ruling) {
            Resolution::Allowed(bytes) => Ok(bytes),
            Resolution::Refused => Err(Errno::ACCESS.into()),
            Resolution::Undecided(question) => {
                self.questions.extend(question.map(|note| (self.call, note)));
                Err(Halt::Wait(Wait::Uninterruptible))
            }
        }
    }

    /// Puts a write to the judge, and obeys.
    pub fn judge_write(
        &mut self,
        write: Write<'_>,
        detail: Detail<'_>,
    ) -> Outcome<Option<Vec<u8>>> {
        let ruling = self.judge.write_by(&mut self.resolver, write, detail);
        self.obey(ruling)
    }
}
