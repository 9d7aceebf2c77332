//! A command that runs in a cell.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::control::{Asker, Control, Helper};
use super::link::was_never_read;
use crate::error::{Error, SpawnError};
use crate::message::{
    CallId, Command, Exit, Limit, Record, Request, Role, Started, Status, StreamKind, ToInit,
};
use crate::spec::View;
use crate::wire::encode;

/// Where one standard stream of a command leads.
#[derive(Clone, Copy, Debug, Default)]
pub enum Stream<'a> {
    /// The cell's `/dev/null`.
    #[default]
    Null,
    /// The terminal that [`Command::terminal`] asks for.
    Terminal,
    /// This descriptor. Pass pipes only: a file or folder of the host would be a hole in the cell.
    Pipe(BorrowedFd<'a>),
}

/// Standard input, output and error.
pub type Streams<'a> = [Stream<'a>; 3];

/// A started command. Dropping it before it has exited ends it, with all that it started.
pub struct Process {
    control: Arc<Control>,
    call: CallId,
    /// Its id inside the cell, which is also its process group's.
    pid: Option<i32>,
    terminal: Option<OwnedFd>,
    reaper: Option<Helper>,
    exit: Option<Exit>,
    has_checked_disk: bool,
    memory_kills_before: u64,
}

impl Process {
    pub(super) async fn spawn(
        control: &Arc<Control>,
        view: View,
        command: &Command,
        streams: &Streams<'_>,
        asker: Option<&Asker>,
    ) -> Result<Self, Error> {
        let mut fds = Vec::new();
        let kinds = streams.map(|stream| match stream {
            Stream::Null => StreamKind::Null,
            Stream::Terminal => StreamKind::Terminal,
            Stream::Pipe(fd) => {
                fds.push(fd);
                StreamKind::Passed
            }
        });
        let request = encode(&(command, kinds))?;
        loop {
            let (mut reaper, is_new) = control.helper(view, Role::Reaper).await?;
            control.begin_use(reaper.call, asker);
            let mut process = Self {
                control: Arc::clone(control),
                call: reaper.call,
                pid: None,
                terminal: None,
                reaper: None,
                exit: None,
                has_checked_disk: false,
                memory_kills_before: control.memory_kills(),
            };
            let answer = async {
                reaper.link.send(&request, &fds).await?;
                reaper.link.receive().await
            };
            match answer.await {
                Ok(mut frame) => {
                    let started = frame.decode::<Started>()?;
                    // That is how a call fails that no broker hears, so the cell may be on its way out.
                    if matches!(started, Err(SpawnError::Exec(libc::ENOSYS))) {
                        control.ask(Request::Sync, None).await?;
                    }
                    process.pid = Some(started?);
                    process.terminal = frame.fds.pop();
                    process.reaper = Some(reaper);
                }
                Err(error) if was_never_read(&error) && !is_new => continue,
                Err(error) if was_never_read(&error) => return Err(Error::Gone),
                // The command started, and killed its reaper before that could say so.
                Err(_) => {}
            }
            return Ok(process);
        }
    }

    /// Names this command and all that it starts, for [`crate::Cell::end`].
    pub fn call(&self) -> CallId {
        self.call
    }

    /// Says that the command will do nothing until [`Process::wake`], so that the cell counts as idle.
    pub fn rest(&self) {
        self.control.rest(self.call);
    }

    /// Call it before a command that rests is given its work.
    pub fn wake(&mut self, asker: &Asker) {
        self.control.begin_use(self.call, Some(asker));
        self.memory_kills_before = self.control.memory_kills();
    }

    /// The master side of the command's terminal.
    pub fn take_terminal(&mut self) -> Option<OwnedFd> {
        self.terminal.take()
    }

    /// Sends a signal to the command's process group.
    pub fn signal(&self, signal: i32) {
        if let Some(group) = self.pid.filter(|_| self.exit.is_none()) {
            self.control.tell(ToInit::Signal { group, signal });
        }
    }

    /// Waits for the command's first process to end. Safe to cancel and to call again.
    pub async fn wait(&mut self) -> Exit {
        let exit = match &mut self.exit {
            Some(exit) => exit,
            None => {
                let reported = match &mut self.reaper {
                    Some(reaper) => {
                        reaper.link.receive().await.and_then(|frame| frame.decode::<Exit>()).ok()
                    }
                    None => None,
                };
                if reported.as_ref().is_none_or(|exit| exit.left_processes) {
                    self.control.note_leftovers(self.call);
                }
                // Init kills the tree of a reaper that has died.
                let killed = Status::Signal(libc::SIGKILL);
                self.exit.insert(reported.unwrap_or(Exit {
                    status: killed,
                    limit: None,
                    disk_limit: None,
                    has_passed_disk_limit: false,
                    usage: None,
                    left_processes: true,
                    report: None,
                    has_record: true,
                }))
            }
        };
        // A shell may outlive its killed child by an instant, and report 137.
        if exit.status.shell_code() == 128 + libc::SIGKILL {
            self.reaper = None;
            exit.limit = self.control.limit_that_ended(self.call).await.or(exit.limit);
        }
        if !self.has_checked_disk {
            self.control.add_disk_limit(self.call, exit).await;
            self.has_checked_disk = true;
            // Init may have dismissed it.
            self.reaper.take_if(|_| exit.has_passed_disk_limit);
        }
        // The kernel kills only the largest process, and does not say whose that was.
        if exit.status != Status::Code(0) && self.control.memory_kills() > self.memory_kills_before
        {
            exit.limit = Some(Limit::Memory);
        }
        exit.clone()
    }

    /// Ends the command and all that it started, as [`crate::Cell::end`] does, and waits for that.
    pub async fn end(&mut self) -> Exit {
        let all_gone = self.control.ask(Request::End(self.call), None);
        let exit = self.wait().await;
        self.reaper = None;
        // A cell that cannot answer has no processes left.
        let _ = all_gone.await;
        exit
    }

    /// What the broker has seen of the command. Take it before [`Process::recycle`].
    pub async fn take_record(&self) -> Record {
        self.last_record(true).await
    }

    /// The same, but [`crate::Cell::record`] goes on from there, for what the command has left running.
    pub async fn record(&self) -> Record {
        self.last_record(false).await
    }

    async fn last_record(&self, reset: bool) -> Record {
        let record = async {
            match &self.exit {
                Some(exit) if !exit.has_record && !exit.left_processes => return Record::default(),
                // A cell that cannot answer says so in the record.
                Some(_) => drop(self.control.ask(Request::Settle(self.call), None).await),
                None => {}
            }
            self.control.collect(self.call, reset).await
        };
        self.control.with_blanks(self.call, record).await
    }

    /// Lets the reaper serve another call, which then has the same [`Process::call`]. Skip this if
    /// the call was ever passed to [`crate::Cell::end`].
    pub fn recycle(mut self) {
        let is_clean = self.exit.as_ref().is_some_and(|exit| !exit.left_processes);
        let control = Arc::clone(&self.control);
        let reaper = self.reaper.take().filter(|_| is_clean);
        drop(self);
        if let Some(reaper) = reaper {
            control.keep_for_reuse(reaper);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.control.end_use(self.call);
        if self.exit.is_none() {
            drop(self.control.ask(Request::End(self.call), None));
        }
    }
}
