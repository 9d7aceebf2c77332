//! The thread that made a trapped call: its memory, its descriptors and its state.

use std::cell::OnceCell;
use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::inside::census::status_field;

/// No page is smaller, so a read that ends at a multiple of this cannot run into an unmapped one.
const PAGE: u64 = 4096;
const MAX_PATH: usize = libc::PATH_MAX as usize;
/// Enough of `/proc/PID/status` for its first four lines, with the longest name.
const STATUS_START: usize = 192;
/// The kernel's bounds on one argument, and on all of them.
const MAX_ARGUMENT: usize = 128 << 10;
const MAX_ARGUMENTS: usize = 6 << 20;

/// Kept between calls, since a thread that makes one usually makes many. Each handle is opened when
/// it is first needed, since `/proc` is slow and many calls need none.
pub(super) struct Caller {
    pub thread: Pid,
    /// Whether init is the thread's tracer, and so hears when it ends.
    pub is_followed: bool,
    proc_dir: OnceCell<OwnedFd>,
    status: OnceCell<File>,
    /// With whether it is the thread's own, and not that of its process's first thread.
    pidfd: OnceCell<(OwnedFd, bool)>,
}

fn get_or_try<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

fn to_rustix(id: Pid) -> Result<rustix::process::Pid> {
    rustix::process::Pid::from_raw(id.as_raw()).ok_or(Errno::SRCH)
}

impl Caller {
    pub fn new(thread: Pid) -> Self {
        Self {
            thread,
            is_followed: false,
            proc_dir: OnceCell::new(),
            status: OnceCell::new(),
            pidfd: OnceCell::new(),
        }
    }

    /// Never remembered: a handle on a thread that has ended only fails, but a number would be another's.
    pub fn process(&self) -> Result<Pid> {
        Ok(Pid::from_raw(self.status::<1, STATUS_START>(["Tgid"], 10)?[0] as i32))
    }

    fn open_in_proc(&self, name: &str, flags: OFlags) -> Result<OwnedFd> {
        let dir = get_or_try(&self.proc_dir, || {
            let path = format!("/proc/{}", self.thread);
            rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        })?;
        rustix::fs::openat(dir, name, flags | OFlags::CLOEXEC, Mode::empty())
    }

    fn status<const N: usize, const BYTES: usize>(
        &self,
        names: [&str; N],
        radix: u32,
    ) -> Result<[u64; N]> {
        let open = || self.open_in_proc("status", OFlags::RDONLY).map(File::from);
        let mut buffer = [0; BYTES];
        let length =
            get_or_try(&self.status, open)?.read_at(&mut buffer, 0).map_err(|_| Errno::SRCH)?;
        let text = String::from_utf8_lossy(&buffer[..length]);
        let values: Option<Vec<u64>> =
            names.iter().map(|name| status_field(&text, name, radix)).collect();
        values.and_then(|values| values.try_into().ok()).ok_or(Errno::SRCH)
    }

    /// Whether its handles are of a thread that has ended, and whose id may be another's by now.
    pub fn is_stale(&self) -> bool {
        let has_ended = |dir| rustix::fs::statat(dir, "status", AtFlags::empty()).is_err();
        self.proc_dir.get().is_some_and(has_ended)
    }

    /// Makes the broker's umask the caller's, so that default ACLs work as they would for it.
    pub fn adopt_umask(&self) -> Result<()> {
        let [mask] = self.status::<1, STATUS_START>(["Umask"], 8)?;
        rustix::process::umask(Mode::from_raw_mode(mask as u32));
        Ok(())
    }

    /// Whether this is a reaper starting a call's first program. Only our own processes hold a capability.
    pub fn is_our_own(&self) -> bool {
        to_rustix(self.thread)
            .and_then(|thread| rustix::thread::capabilities(Some(thread)))
            .is_ok_and(|sets| !sets.permitted.is_empty())
    }

    /// A signal for the process as a whole counts only if no other thread could take it.
    pub fn has_signal_pending(&self) -> bool {
        let signals = self.status::<4, 8192>(["SigPnd", "ShdPnd", "SigBlk", "Threads"], 16);
        signals.is_ok_and(|[own, shared, blocked, threads]| {
            (own | if threads == 1 { shared } else { 0 }) & !blocked != 0
        })
    }

    /// An entry of its `/proc` folder, such as `cwd`, as a handle on what that leads to.
    pub fn proc_link(&self, name: &str) -> Result<OwnedFd> {
        self.open_in_proc(name, OFlags::PATH)
    }

    /// A copy of one of its descriptors, or failing that an `O_PATH` handle on the same file.
    pub fn fd(&self, number: i32) -> Result<OwnedFd> {
        self.copy_of_fd(number).or_else(|_| self.handle_on_fd(number))
    }

    /// As [`Caller::fd`], for a call that refuses an `O_PATH` descriptor.
    pub fn opened_fd(&self, number: i32) -> Result<OwnedFd> {
        let (fd, flags) = self.fd_with_flags(number)?;
        if flags & libc::O_PATH as u64 == 0 { Ok(fd) } else { Err(Errno::BADF) }
    }

    /// Whether one of its descriptors has `O_APPEND`.
    pub fn appends_with(&self, number: i32) -> bool {
        self.fd_with_flags(number).is_ok_and(|(_, flags)| flags & libc::O_APPEND as u64 != 0)
    }

    fn fd_with_flags(&self, number: i32) -> Result<(OwnedFd, u64)> {
        match self.copy_of_fd(number) {
            Ok(copy) => rustix::fs::fcntl_getfl(&copy).map(|flags| (copy, flags.bits().into())),
            Err(_) => {
                Ok((self.handle_on_fd(number)?, self.flags_of_fd(number).ok_or(Errno::BADF)?))
            }
        }
    }

    fn copy_of_fd(&self, number: i32) -> Result<OwnedFd> {
        const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
        if number < 0 {
            return Err(Errno::BADF);
        }
        let open = || match pidfd_open(to_rustix(self.thread)?, PIDFD_THREAD) {
            Ok(pidfd) => Ok((pidfd, true)),
            // Before Linux 6.9, only a process's first thread has one.
            Err(_) => {
                let process = self.process()?;
                Ok((pidfd_open(to_rustix(process)?, PidfdFlags::empty())?, process == self.thread))
            }
        };
        let (pidfd, is_its_own) = get_or_try(&self.pidfd, open)?;
        let copy = pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty())?;
        // A thread can have a table of descriptors to itself.
        let id = |fd: &OwnedFd| rustix::fs::fstat(fd).map(|file| (file.st_dev, file.st_ino));
        if *is_its_own || id(&copy)? == id(&self.handle_on_fd(number)?)? {
            Ok(copy)
        } else {
            Err(Errno::BADF)
        }
    }

    fn handle_on_fd(&self, number: i32) -> Result<OwnedFd> {
        self.proc_link(&format!("fd/{number}")).map_err(|_| Errno::BADF)
    }

    fn flags_of_fd(&self, number: i32) -> Option<u64> {
        let info = self.open_in_proc(&format!("fdinfo/{number}"), OFlags::RDONLY).ok()?;
        status_field(&std::io::read_to_string(File::from(info)).ok()?, "flags", 8)
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        match process_vm_readv(self.thread, &mut [IoSliceMut::new(&mut bytes)], &remote) {
            Ok(read) if read == length => Ok(bytes),
            // Older Docker profiles withhold that call, and not this file.
            Err(nix::errno::Errno::EPERM | nix::errno::Errno::ENOSYS) => {
                let memory = File::from(self.open_in_proc("mem", OFlags::RDONLY)?);
                memory.read_exact_at(&mut bytes, address).map(|()| bytes).map_err(|_| Errno::FAULT)
            }
            _ => Err(Errno::FAULT),
        }
    }

    pub fn path(&self, address: u64) -> Result<Vec<u8>> {
        // Most are short, and little of their page is worth copying.
        let start = self.bytes(address, (PAGE - address % PAGE).min(256) as usize)?;
        match CStr::from_bytes_until_nul(&start) {
            Ok(path) => Ok(path.to_bytes().into()),
            Err(_) => Pages::of(self).string(address, MAX_PATH),
        }
    }

    pub fn argv(&self, address: u64) -> Result<Vec<OsString>> {
        let (mut pointers, mut strings) = (Pages::of(self), Pages::of(self));
        let (mut argv, mut total) = (Vec::new(), 0);
        while address != 0 && total <= MAX_ARGUMENTS {
            let pointer = pointers.word(address.wrapping_add(8 * argv.len() as u64))?;
            if pointer == 0 {
                break;
            }
            let argument = strings
                .string(pointer, MAX_ARGUMENT)
                .map_err(|error| if error == Errno::NAMETOOLONG { Errno::TOOBIG } else { error })?;
            total += argument.len() + 9;
            argv.push(OsString::from_vec(argument));
        }
        if total > MAX_ARGUMENTS { Err(Errno::TOOBIG) } else { Ok(argv) }
    }
}

/// Reads a caller's memory a page at a time, and keeps the last, since arguments lie close together.
struct Pages<'a> {
    caller: &'a Caller,
    last: Option<(u64, Vec<u8>)>,
}

impl<'a> Pages<'a> {
    fn of(caller: &'a Caller) -> Self {
        Self { caller, last: None }
    }

    /// From `address` to the end of its page.
    fn rest_at(&mut self, address: u64) -> Result<&[u8]> {
        let start = address - address % PAGE;
        let page = match self.last.take().filter(|(known, _)| *known == start) {
            Some((_, page)) => page,
            None => self.caller.bytes(start, PAGE as usize)?,
        };
        Ok(&self.last.insert((start, page)).1[(address - start) as usize..])
    }

    fn word(&mut self, address: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        for (offset, byte) in (0..).zip(&mut bytes) {
            *byte = self.rest_at(address.wrapping_add(offset))?[0];
        }
        Ok(u64::from_ne_bytes(bytes))
    }

    fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        while string.len() < limit {
            let rest = self.rest_at(address.wrapping_add(string.len() as u64))?;
            let end = CStr::from_bytes_until_nul(rest).ok();
            string.extend_from_slice(end.map_or(rest, CStr::to_bytes));
            if end.is_some() && string.len() < limit {
                return Ok(string);
            }
        }
        Err(Errno::NAMETOOLONG)
    }
}
