//! Starts a call's command and adopts its orphans, so that all it started stays in one tree.
//!
//! A reaper whose tree has emptied serves the next call. One that still has children lives only
//! to hold them.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use rustix::fs::{Access, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::net::RecvFlags;
use rustix::process::WaitOptions;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use crate::message::{Command, Exit, Limit, SpawnError, Started, Status, StreamKind, Usage};
use crate::spec::Spec;
use crate::sys::{self, Source};
use crate::wire::Channel;

const MAX_REPORT: u64 = 1 << 20;

/// Waits for children of every kind, also those that signal nothing when they end.
pub(super) const ALL_CHILDREN: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

pub(super) fn serve(mut host: Channel, lifeline: BorrowedFd<'_>, spec: &Spec) -> io::Result<()> {
    sys::set_auto_reap(false)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let served = serve_calls(&mut host, lifeline, spec);
    drop(host);
    while rustix::process::wait(ALL_CHILDREN).is_ok() {}
    served
}

fn serve_calls(host: &mut Channel, lifeline: BorrowedFd<'_>, spec: &Spec) -> io::Result<()> {
    while !is_dismissed(host, lifeline)? {
        let frame = host.receive()?;
        let (command, streams): (Command, [StreamKind; 3]) = frame.decode()?;
        let report =
            command.report.as_ref().map(|_| memory_file(MemfdFlags::empty())).transpose()?;
        if spec.shared.is_some() && spec.gates_exec {
            // It fails, and tells the gate that the next program is a call's first, which was judged with the call.
            let _ = nix::unistd::execv(c"", &[c""]);
        }
        let (pid, terminal) = match start(&command, streams, frame.fds, report.as_ref()) {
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
                .filter(|&limit| limit != Limit::Tmp || spec.shared.is_none()),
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

fn start(
    command: &Command,
    streams: [StreamKind; 3],
    passed: Vec<OwnedFd>,
    report: Option<&File>,
) -> Result<(Pid, Option<OwnedFd>), SpawnError> {
    let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EINVAL);
    std::env::set_current_dir(&command.cwd).map_err(|error| SpawnError::Cwd(errno(error)))?;
    let started = start_here(command, streams, &passed, report);
    // Otherwise this process would show as a user of the folder.
    let _ = std::env::set_current_dir("/");
    started.map_err(|error| SpawnError::Exec(errno(error)))
}

fn start_here(
    command: &Command,
    streams: [StreamKind; 3],
    passed: &[OwnedFd],
    report: Option<&File>,
) -> io::Result<(Pid, Option<OwnedFd>)> {
    let terminal = command.terminal.map(open_terminal).transpose()?;
    let script = command.script.as_deref().map(sealed_file).transpose()?;
    let null = terminal
        .as_ref()
        .map(|_| File::options().read(true).write(true).open("/dev/null"))
        .transpose()?;
    let mut passed = passed.iter();
    let mut fds = Vec::new();
    for stream in streams {
        fds.push(match stream {
            StreamKind::Null => null.as_ref().map(AsFd::as_fd),
            StreamKind::Terminal => {
                Some(terminal.as_ref().ok_or(io::ErrorKind::InvalidInput)?.1.as_fd())
            }
            StreamKind::Passed => Some(passed.next().ok_or(io::ErrorKind::InvalidInput)?.as_fd()),
        });
    }
    fds.extend(script.iter().chain(report).map(|file| Some(file.as_fd())));

    let program = CString::new(find_program(command)?.as_os_str().as_bytes())?;
    let argv: Vec<_> =
        command.argv.iter().map(|arg| CString::new(arg.as_bytes())).collect::<Result<_, _>>()?;
    let env = command
        .env
        .iter()
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let env: Vec<_> = env.collect::<Result<_, _>>()?;
    let pid = match &terminal {
        Some((_, own_end)) => {
            let fds: Vec<_> = fds.into_iter().flatten().collect();
            sys::terminal::spawn_on_terminal(&program, &argv, &env, &fds, own_end.as_fd())?
        }
        None => {
            let null = |number| {
                Source::Path(
                    c"/dev/null",
                    if number == 0 { libc::O_RDONLY } else { libc::O_WRONLY },
                )
            };
            let sources: Vec<_> =
                (0..).zip(fds).map(|(number, fd)| fd.map_or(null(number), Source::Fd)).collect();
            sys::spawn(&program, &argv, &env, &sources)?
        }
    };
    Ok((pid, terminal.map(|(master, _)| master)))
}

fn find_program(command: &Command) -> io::Result<PathBuf> {
    let name = command.argv.first().ok_or(io::ErrorKind::InvalidInput)?;
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let path = command.env.iter().find(|(key, _)| key == "PATH");
    std::env::split_paths(path.map_or(OsStr::new(""), |(_, value)| value))
        .map(|dir| dir.join(name))
        .find(|file| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok())
        .ok_or_else(|| io::Error::from_raw_os_error(libc::ENOENT))
}

/// The master side, and the command's.
fn open_terminal((rows, columns): (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let master =
        rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    rustix::pty::unlockpt(&master)?;
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::termios::tcsetwinsize(&master, size)?;
    let name = rustix::pty::ptsname(&master, Vec::new())?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok((master, rustix::fs::open(name, flags, Mode::empty())?))
}

/// Numbered above the descriptors that a new program is given, so that none of those replaces it.
fn memory_file(flags: MemfdFlags) -> io::Result<File> {
    let file = rustix::fs::memfd_create("toolcell", MemfdFlags::CLOEXEC | flags)?;
    Ok(rustix::io::fcntl_dupfd_cloexec(file, 5)?.into())
}

/// Sealed, so that no other process of the cell can change a script before it is read.
fn sealed_file(text: &str) -> io::Result<File> {
    let mut file = memory_file(MemfdFlags::ALLOW_SEALING)?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    Ok(file)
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
