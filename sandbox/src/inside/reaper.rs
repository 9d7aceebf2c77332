//! Starts a call's command and adopts its orphans, so that all it started stays in one tree.
//!
//! A reaper whose tree has emptied serves the next call. One that still has children lives only
//! to hold them.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use rustix::net::RecvFlags;
use rustix::process::WaitOptions;

use crate::inside::command::{self, Running};
use crate::message::{Command, Exit, Limit, Started, Status, StreamKind, Usage};
use crate::spec::Spec;
use crate::sys::{self, spawn::Starter};
use crate::wire::Channel;

const MAX_REPORT: u64 = 1 << 20;

/// Waits for children of every kind, also those that signal nothing when they end.
pub(crate) const ALL_CHILDREN: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

pub(crate) fn serve(mut host: Channel, lifeline: BorrowedFd<'_>, spec: &Spec) -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let served = serve_calls(&mut host, lifeline, spec);
    drop(host);
    while rustix::process::wait(ALL_CHILDREN).is_ok() {}
    served
}

fn serve_calls(host: &mut Channel, lifeline: BorrowedFd<'_>, spec: &Spec) -> io::Result<()> {
    let mut starter = Starter::new();
    while !is_dismissed(host, lifeline)? {
        let frame = host.receive()?;
        let (command, streams): (Command, [StreamKind; 3]) = frame.decode()?;
        if !spec.has_namespaces() && spec.gates_exec {
            // It fails, and tells the gate that the next program is a call's first, which was judged with the call.
            let _ = nix::unistd::execv(c"", &[c""]);
        }
        let started = command::start(&mut starter, &command, streams, frame.fds);
        let Running { pid, terminal, report } = match started {
            Ok(started) => started,
            Err(error) => {
                host.send(&Started::Err(error), &[])?;
                continue;
            }
        };
        host.send(&Started::Ok(pid.as_raw()), terminal.as_ref().map(AsFd::as_fd).as_slice())?;
        drop(terminal);

        let (status, usage) = wait_for(pid)?;
        let mut announcements = [0; 8];
        let exit = Exit {
            status,
            limit: limit_behind(status)
                .filter(|&limit| limit != Limit::Tmp || spec.has_namespaces()),
            disk_limit: None,
            has_passed_disk_limit: false,
            usage: Some(usage),
            left_processes: has_children(),
            report: report
                .and_then(read_report)
                .or_else(|| collect_report(command.report.as_ref()?)),
            has_record: rustix::net::recv(lifeline, &mut announcements, RecvFlags::DONTWAIT)
                .is_ok(),
        };
        host.send(&exit, &[])?;
        if exit.left_processes {
            break;
        }
    }
    Ok(())
}

/// Blocks until there is a request, or init says through the lifeline that this reaper is done.
fn is_dismissed(host: &Channel, lifeline: BorrowedFd<'_>) -> io::Result<bool> {
    let mut fds = [lifeline, host.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    poll(&mut fds, PollTimeout::NONE)?;
    Ok(fds[0].any() != Some(false))
}

fn wait_for(command: Pid) -> io::Result<(Status, Usage)> {
    loop {
        let (pid, status, usage) = sys::wait_with_usage()?;
        // A child that asked to be traced by its parent reports stops too, which are not an end.
        if let Some(status) = status
            .code()
            .map(Status::Code)
            .or(status.signal().map(Status::Signal))
            .filter(|_| pid == command)
        {
            return Ok((status, usage));
        }
    }
}

fn has_children() -> bool {
    loop {
        match rustix::process::wait(ALL_CHILDREN | WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// The kernel holds these two limits and tells nobody, so they are read from what is left.
fn limit_behind(status: Status) -> Option<Limit> {
    let tmp_is_full =
        || rustix::fs::statvfs("/tmp").is_ok_and(|tmp| tmp.f_bavail == 0 || tmp.f_favail == 0);
    match status.shell_code() {
        0 => None,
        code if code == 128 + libc::SIGXFSZ => Some(Limit::File),
        _ => tmp_is_full().then_some(Limit::Tmp),
    }
}

fn collect_report(path: &Path) -> Option<Vec<u8>> {
    // The command chose what lies there, so it may be a FIFO or a link.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    let _ = fs::remove_file(path);
    read_report(file)
}

fn read_report(mut file: File) -> Option<Vec<u8>> {
    let mut report = Vec::with_capacity(4096);
    file.rewind().and_then(|()| file.take(MAX_REPORT + 1).read_to_end(&mut report)).ok()?;
    (1..=MAX_REPORT).contains(&(report.len() as u64)).then_some(report)
}
