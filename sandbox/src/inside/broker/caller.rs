//! The thread that made a trapped call: its memory, its descriptors and its state.

use std::ffi::OsString;
use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{PidfdFlags, PidfdGetfdFlags};

/// No page is smaller, so a read that ends at a multiple of this cannot run into an unmapped one.
const PAGE: u64 = 4096;
const MAX_PATH: usize = libc::PATH_MAX as usize;
/// The kernel's bounds on one argument, and on all of them.
const MAX_ARGUMENT: usize = 128 << 10;
const MAX_ARGUMENTS: usize = 6 << 20;

/// Kept between calls, since a thread that makes one usually makes many.
pub(super) struct Caller {
    pub thread: Pid,
    pub process: Pid,
    proc_dir: OwnedFd,
    status: File,
    pidfd: Option<OwnedFd>,
}

pub(crate) fn status_field(status: &str, name: &str, radix: u32) -> Option<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    u64::from_str_radix(value.trim(), radix).ok()
}

impl Caller {
    pub fn new(thread: Pid) -> Result<Self> {
        let proc_dir = rustix::fs::open(
            format!("/proc/{thread}"),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let status =
            rustix::fs::openat(&proc_dir, "status", OFlags::CLOEXEC, Mode::empty())?.into();
        let mut caller = Self { thread, process: thread, proc_dir, status, pidfd: None };
        caller.process = Pid::from_raw(caller.status(["Tgid"], 10)?[0] as i32);
        caller.pidfd = rustix::process::Pid::from_raw(caller.process.as_raw())
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        Ok(caller)
    }

    fn status<const N: usize>(&self, names: [&str; N], radix: u32) -> Result<[u64; N]> {
        let mut buffer = [0; 8192];
        let length = self.status.read_at(&mut buffer, 0).map_err(|_| Errno::SRCH)?;
        let text = String::from_utf8_lossy(&buffer[..length]);
        let values: Option<Vec<u64>> =
            names.iter().map(|name| status_field(&text, name, radix)).collect();
        values.and_then(|values| values.try_into().ok()).ok_or(Errno::SRCH)
    }

    pub fn is_alive(&self) -> bool {
        rustix::fs::statat(&self.proc_dir, "status", rustix::fs::AtFlags::empty()).is_ok()
    }

    /// Makes the broker's umask the caller's, so that default ACLs work as they would for it.
    pub fn adopt_umask(&self) -> Result<()> {
        rustix::process::umask(Mode::from_raw_mode(self.status(["Umask"], 8)?[0] as u32));
        Ok(())
    }

    /// Whether this is a reaper starting a call's first program. Only our own processes hold a capability.
    pub fn is_our_own(&self) -> bool {
        self.status(["CapPrm"], 16).is_ok_and(|[permitted]| permitted != 0)
    }

    /// A signal for the process as a whole counts only if no other thread could take it.
    pub fn has_signal_pending(&self) -> bool {
        let signals = self.status(["SigPnd", "ShdPnd", "SigBlk", "Threads"], 16);
        signals.is_ok_and(|[own, shared, blocked, threads]| {
            (own | if threads == 1 { shared } else { 0 }) & !blocked != 0
        })
    }

    /// An entry of its `/proc` folder, such as `cwd`, as a handle on what that leads to.
    pub fn proc_link(&self, name: &str) -> Result<OwnedFd> {
        rustix::fs::openat(&self.proc_dir, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
    }

    /// A copy of one of its descriptors.
    pub fn fd(&self, number: i32) -> Result<OwnedFd> {
        match self
            .pidfd
            .as_ref()
            .map(|pidfd| rustix::process::pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty()))
        {
            Some(Ok(fd)) => Ok(fd),
            // The process's first thread may have exited.
            _ => self.proc_link(&format!("fd/{number}")).map_err(|_| Errno::BADF),
        }
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        match process_vm_readv(self.thread, &mut [IoSliceMut::new(&mut bytes)], &remote) {
            Ok(read) if read == length => Ok(bytes),
            // Older Docker profiles withhold that call, and not this file.
            Err(nix::errno::Errno::EPERM | nix::errno::Errno::ENOSYS) => {
                let memory = File::from(rustix::fs::openat(
                    &self.proc_dir,
                    "mem",
                    OFlags::CLOEXEC,
                    Mode::empty(),
                )?);
                memory.read_exact_at(&mut bytes, address).map(|()| bytes).map_err(|_| Errno::FAULT)
            }
            _ => Err(Errno::FAULT),
        }
    }

    fn string(&self, mut address: u64, limit: usize) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        while string.len() < limit {
            let wanted = if string.is_empty() { 256 } else { PAGE };
            let chunk = self.bytes(address, wanted.min(PAGE - address % PAGE) as usize)?;
            let end = chunk.iter().position(|&byte| byte == 0);
            string.extend(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() && string.len() < limit {
                return Ok(string);
            }
            address = address.wrapping_add(chunk.len() as u64);
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn path(&self, address: u64) -> Result<Vec<u8>> {
        self.string(address, MAX_PATH)
    }

    pub fn argv(&self, address: u64) -> Result<Vec<OsString>> {
        let (mut argv, mut total) = (Vec::new(), 0);
        while address != 0 && total <= MAX_ARGUMENTS {
            let pointer = self.bytes(address.wrapping_add(8 * argv.len() as u64), 8)?;
            let pointer = u64::from_ne_bytes(pointer.try_into().map_err(|_| Errno::FAULT)?);
            if pointer == 0 {
                break;
            }
            let argument = self
                .string(pointer, MAX_ARGUMENT)
                .map_err(|error| if error == Errno::NAMETOOLONG { Errno::TOOBIG } else { error })?;
            total += argument.len() + 9;
            argv.push(OsString::from_vec(argument));
        }
        if total > MAX_ARGUMENTS { Err(Errno::TOOBIG) } else { Ok(argv) }
    }
}
