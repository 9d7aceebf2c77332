//! What init does for the host.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::inside::broker::Progress;
use crate::inside::helpers::GRACE;
use crate::message::{CallId, FromInit, Protocol, Reply, Request, ToInit};
use crate::wire::Frame;

use super::{Init, peers};

impl Init<'_> {
    pub(super) fn handle(&mut self, frame: &Frame) -> io::Result<()> {
        match frame.decode()? {
            ToInit::Wake => self.watcher.wake(),
            ToInit::Rest(call) => self.watcher.overlook(call),
            ToInit::Answer { call, note, allowed } => {
                self.broker.take_answer(call, note, allowed, &mut self.tracer);
            }
            ToInit::Author(call, author) => self.broker.take_author(call, author, &mut self.tracer),
            ToInit::Verdict(ticket, verdict) => {
                self.broker.take_verdict(ticket, verdict, &mut self.tracer);
            }
            ToInit::Signal { group, signal } => {
                // The group may have ended meanwhile.
                let _ = killpg(Pid::from_raw(group), Signal::try_from(signal)?);
            }
            ToInit::Request { id, request } => return self.answer(id, request, &frame.fds),
        }
        Ok(())
    }

    pub(super) fn answer_settled(&mut self) -> io::Result<()> {
        let is_settled = |&mut (_, call): &mut (u64, CallId)| !self.broker.awaits_answer(call);
        let settled: Vec<_> = self.settling.extract_if(.., is_settled).collect();
        settled.into_iter().try_for_each(|(id, _)| self.reply(id, Reply::Done))
    }

    pub(super) fn answer_keeper(&mut self) {
        let Some(keeper) = &mut self.inquiries else { return };
        let path = keeper.receive().and_then(|frame| frame.decode::<OsString>());
        let is_own = path.map(|path| self.broker.is_own_file(path.as_ref()));
        if is_own.and_then(|is_own| keeper.send(&is_own, &[])).is_err() {
            self.inquiries = None;
        }
    }

    fn answer(&mut self, id: u64, request: Request, fds: &[OwnedFd]) -> io::Result<()> {
        let reply = match request {
            Request::StartHelper { call, view, role } => {
                let socket = fds.first().ok_or(io::ErrorKind::InvalidData)?;
                let started = self.helpers.start(call, view, role, socket.as_fd());
                started
                    .and_then(|helper| self.broker.listen(call, helper, view))
                    .map_or_else(Reply::Failed, |()| Reply::Done)
            }
            Request::IsOwnAddress(address) => Reply::Is(self.broker.is_own_address(address)),
            Request::Settle(call) => {
                let progress_of =
                    |other| if other == call { Progress::Ended } else { Progress::Running };
                self.broker.finish_staged_writes(progress_of);
                self.settling.push((id, call));
                return Ok(());
            }
            Request::Collect { call, reset } => Reply::Collected(self.broker.collect(call, reset)),
            Request::CheckDisk { call, has_left_processes } => {
                self.watch_disk()?;
                Reply::NoRoom(self.broker.settle_disk(call, has_left_processes))
            }
            Request::TakePrograms(call) => Reply::Programs(self.broker.take_programs(call)),
            Request::FinishWork { author, has_left_processes } => {
                Reply::Recorded(self.broker.finish_work(author, has_left_processes))
            }
            Request::End(call) if self.helpers.notify_when_gone(call, id) => {
                self.helpers.end(call, &self.helpers.census(), GRACE);
                self.watcher.look_soon();
                return Ok(());
            }
            Request::End(_) | Request::Sync => Reply::Done,
            Request::Socket { is_ipv6, protocol } => {
                let kind =
                    if protocol == Protocol::Tcp { SocketType::STREAM } else { SocketType::DGRAM };
                let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                let socket =
                    rustix::net::socket_with(family, kind, SocketFlags::NONBLOCK, None).ok();
                let reply = FromInit::Reply { id, reply: Reply::Socket(None) };
                return self.host.send(&reply, socket.as_ref().map(AsFd::as_fd).as_slice());
            }
            Request::CallAt(protocol, ports) => {
                Reply::Call(peers::call_at(&self.helpers.census(), protocol, ports))
            }
            Request::Refuse { call, note } => {
                self.broker.note_refusal(call, note);
                Reply::Done
            }
            Request::Freeze => {
                self.watcher.look_soon();
                Reply::Frozen(self.freeze()?)
            }
            Request::Thaw => {
                self.thaw();
                Reply::Done
            }
        };
        self.reply(id, reply)
    }
}
