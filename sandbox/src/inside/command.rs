//! Starts one command in a reaper: finds its program, and makes its descriptors.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::unistd::Pid;
use rustix::fs::{Access, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use crate::error::SpawnError;
use crate::message::{Command, StreamKind};
use crate::sys::spawn::{Program, Starter};

/// The standard streams, the script and the report.
const MAX_GIVEN_FDS: i32 = 5;

/// A command that has started.
pub(crate) struct Running {
    pub pid: Pid,
    /// The master side of its terminal.
    pub terminal: Option<OwnedFd>,
    /// Where it can write [`Command::report`].
    pub report: Option<File>,
}

/// `passed` has a descriptor for each [`StreamKind::Passed`].
pub(crate) fn start(
    starter: &mut Starter,
    command: &Command,
    streams: [StreamKind; 3],
    passed: Vec<OwnedFd>,
) -> Result<Running, SpawnError> {
    let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EINVAL);
    std::env::set_current_dir(&command.cwd).map_err(|error| SpawnError::Cwd(errno(error)))?;
    let started = start_here(starter, command, streams, passed);
    // Otherwise this process would show as a user of the folder.
    let _ = std::env::set_current_dir("/");
    started.map_err(|error| SpawnError::Exec(errno(error)))
}

fn start_here(
    starter: &mut Starter,
    command: &Command,
    streams: [StreamKind; 3],
    passed: Vec<OwnedFd>,
) -> io::Result<Running> {
    let (master, terminal) = command.terminal.map(open_terminal).transpose()?.unzip();
    let mut passed = passed.into_iter();
    let mut standard = Vec::new();
    for (number, stream) in streams.into_iter().enumerate() {
        standard.push(match stream {
            StreamKind::Null => {
                File::options().read(number == 0).write(number != 0).open("/dev/null")?.into()
            }
            StreamKind::Terminal => {
                terminal.as_ref().ok_or(io::ErrorKind::InvalidInput)?.try_clone()?
            }
            StreamKind::Passed => passed.next().ok_or(io::ErrorKind::InvalidInput)?,
        });
    }
    let script = command.script.as_deref().map(sealed_file).transpose()?;
    let report = command.report.as_ref().map(|_| memory_file(MemfdFlags::empty())).transpose()?;
    let files = script.iter().chain(&report).map(AsFd::as_fd);
    let fds: Vec<_> = standard.iter().map(AsFd::as_fd).chain(files).collect();

    let argv = command.argv.iter().map(|argument| CString::new(argument.as_bytes()));
    let env = command
        .env
        .iter()
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let pid = starter.start(&Program {
        path: &CString::new(find_program(command)?.as_os_str().as_bytes())?,
        argv: &argv.collect::<Result<Vec<_>, _>>()?,
        env: &env.collect::<Result<Vec<_>, _>>()?,
        fds: &fds,
        terminal: terminal.as_ref().map(AsFd::as_fd),
    })?;
    Ok(Running { pid, terminal: master, report })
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
    Ok(rustix::io::fcntl_dupfd_cloexec(file, MAX_GIVEN_FDS)?.into())
}

/// Sealed, so that no other process of the cell can change a script before it is read.
fn sealed_file(text: &str) -> io::Result<File> {
    let mut file = memory_file(MemfdFlags::ALLOW_SEALING)?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    Ok(file)
}
