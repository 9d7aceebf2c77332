//! The system calls that reach the broker, and their arguments.

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_long};

use super::shared::SharedCall;
use crate::spec::Spec;

/// An open with any of these may change something.
pub(crate) const WRITE_FLAGS: [i32; 4] =
    [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC];
/// What some C libraries add to every open.
#[cfg(target_arch = "x86_64")]
pub(crate) const LARGE_FILE: i32 = 0o100_000;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) const LARGE_FILE: i32 = 0o400_000;
pub(crate) const ATTACH_REQUESTS: [u32; 3] =
    [libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE];
const SYS_FCHMODAT2: c_long = 452;
/// No architecture has a call above this that the broker knows.
pub(crate) const LAST_NUMBER: c_long = SYS_FCHMODAT2;

/// A path in the caller's memory, and the descriptor that it starts from.
#[derive(Clone, Copy)]
pub(crate) struct At {
    pub dir: i32,
    pub path: u64,
}

/// What a change of metadata applies to.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Fd(i32),
    /// With `AT_*` flags.
    Path(At, i32),
}

#[derive(Clone, Copy)]
pub(crate) enum Call {
    Open { at: At, flags: i32, mode: u32 },
    Open2 { how: u64 },
    Mkdir { at: At, mode: u32 },
    Mknod { at: At, mode: u32, device: u64 },
    Symlink { target: u64, at: At },
    Link { from: At, to: At, flags: i32 },
    Rename { from: At, to: At, flags: u32 },
    Unlink { at: At, flags: i32 },
    Truncate { at: At, length: i64 },
    Chmod { subject: Subject, mode: u32 },
    Chown { subject: Subject, user: u32, group: u32 },
    SetXattr { subject: Subject, name: u64, value: u64, size: u64, flags: u32 },
    RemoveXattr { subject: Subject, name: u64 },
    Bind { socket: i32, address: u64, length: u32 },
    Exec { at: At, argv: u64, flags: i32 },
    Ptrace { request: u64, thread: i32 },
}

impl Call {
    /// The one list of trapped calls: the filter is built by asking this about each number.
    pub fn decode(number: c_long, [a, b, c, d, e, _]: [u64; 6]) -> Option<Self> {
        let at = |dir: u64, path| At { dir: dir as i32, path };
        let here = |path| At { dir: AT_FDCWD, path };
        let set_xattr =
            |subject| Self::SetXattr { subject, name: b, value: c, size: d, flags: e as u32 };
        Some(match number {
            libc::SYS_openat => Self::Open { at: at(a, b), flags: c as i32, mode: d as u32 },
            libc::SYS_openat2 => Self::Open2 { how: c },
            libc::SYS_mkdirat => Self::Mkdir { at: at(a, b), mode: c as u32 },
            libc::SYS_mknodat => Self::Mknod { at: at(a, b), mode: c as u32, device: d },
            libc::SYS_symlinkat => Self::Symlink { target: a, at: at(b, c) },
            libc::SYS_linkat => Self::Link { from: at(a, b), to: at(c, d), flags: e as i32 },
            libc::SYS_renameat => Self::Rename { from: at(a, b), to: at(c, d), flags: 0 },
            libc::SYS_renameat2 => Self::Rename { from: at(a, b), to: at(c, d), flags: e as u32 },
            libc::SYS_unlinkat => Self::Unlink { at: at(a, b), flags: c as i32 },
            libc::SYS_truncate => Self::Truncate { at: here(a), length: b as i64 },
            libc::SYS_fchmod => Self::Chmod { subject: Subject::Fd(a as i32), mode: b as u32 },
            libc::SYS_fchmodat => {
                Self::Chmod { subject: Subject::Path(at(a, b), 0), mode: c as u32 }
            }
            SYS_FCHMODAT2 => {
                Self::Chmod { subject: Subject::Path(at(a, b), d as i32), mode: c as u32 }
            }
            libc::SYS_fchown => Self::chown(Subject::Fd(a as i32), b, c),
            libc::SYS_fchownat => Self::chown(Subject::Path(at(a, b), e as i32), c, d),
            libc::SYS_setxattr => set_xattr(Subject::Path(here(a), 0)),
            libc::SYS_lsetxattr => set_xattr(Subject::Path(here(a), AT_SYMLINK_NOFOLLOW)),
            libc::SYS_fsetxattr => set_xattr(Subject::Fd(a as i32)),
            libc::SYS_removexattr => {
                Self::RemoveXattr { subject: Subject::Path(here(a), 0), name: b }
            }
            libc::SYS_lremovexattr => {
                Self::RemoveXattr { subject: Subject::Path(here(a), AT_SYMLINK_NOFOLLOW), name: b }
            }
            libc::SYS_fremovexattr => Self::RemoveXattr { subject: Subject::Fd(a as i32), name: b },
            libc::SYS_bind => Self::Bind { socket: a as i32, address: b, length: c as u32 },
            libc::SYS_execve => Self::Exec { at: here(a), argv: b, flags: 0 },
            libc::SYS_execveat => Self::Exec { at: at(a, b), argv: c, flags: e as i32 },
            libc::SYS_ptrace => Self::Ptrace { request: a, thread: b as i32 },
            _ => return Self::decode_legacy(number, [a, b, c]),
        })
    }

    fn chown(subject: Subject, user: u64, group: u64) -> Self {
        Self::Chown { subject, user: user as u32, group: group as u32 }
    }

    #[cfg(target_arch = "x86_64")]
    fn decode_legacy(number: c_long, [a, b, c]: [u64; 3]) -> Option<Self> {
        let here = |path| At { dir: AT_FDCWD, path };
        Some(match number {
            libc::SYS_open => Self::Open { at: here(a), flags: b as i32, mode: c as u32 },
            libc::SYS_creat => Self::Open {
                at: here(a),
                flags: libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC,
                mode: b as u32,
            },
            libc::SYS_mkdir => Self::Mkdir { at: here(a), mode: b as u32 },
            libc::SYS_mknod => Self::Mknod { at: here(a), mode: b as u32, device: c },
            libc::SYS_symlink => Self::Symlink { target: a, at: here(b) },
            libc::SYS_link => Self::Link { from: here(a), to: here(b), flags: 0 },
            libc::SYS_rename => Self::Rename { from: here(a), to: here(b), flags: 0 },
            libc::SYS_unlink => Self::Unlink { at: here(a), flags: 0 },
            libc::SYS_rmdir => Self::Unlink { at: here(a), flags: libc::AT_REMOVEDIR },
            libc::SYS_chmod => Self::Chmod { subject: Subject::Path(here(a), 0), mode: b as u32 },
            libc::SYS_chown => Self::chown(Subject::Path(here(a), 0), b, c),
            libc::SYS_lchown => Self::chown(Subject::Path(here(a), AT_SYMLINK_NOFOLLOW), b, c),
            _ => return None,
        })
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn decode_legacy(_: c_long, _: [u64; 3]) -> Option<Self> {
        None
    }
}

pub(crate) fn may_write(open_flags: i32) -> bool {
    WRITE_FLAGS.iter().any(|flag| open_flags & flag != 0)
}

/// `O_RDONLY` and nothing else. Most programs add `O_CLOEXEC` or `O_NOCTTY`, so these are few enough to trap.
pub(crate) fn is_plain_read(open_flags: i32) -> bool {
    open_flags & !LARGE_FILE == libc::O_RDONLY
}

/// Which calls a cell traps.
#[derive(Clone, Copy)]
pub(crate) struct Traps<'a> {
    pub spec: &'a Spec,
    /// For [`crate::Judge::substitute`].
    pub plain_reads: bool,
}

impl Traps<'_> {
    pub fn any(self) -> bool {
        self.spec.needs_broker() || self.plain_reads
    }

    /// Whether a call with these arguments waits for the broker before it does anything.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub fn include(self, number: c_long, arguments: [u64; 6]) -> bool {
        let Self { spec, plain_reads } = self;
        match Call::decode(number, arguments) {
            Some(Call::Open { flags, .. }) if is_plain_read(flags) && plain_reads => true,
            Some(Call::Open { flags, .. }) if may_write(flags) => spec.brokers_writes,
            Some(Call::Open { .. }) => spec.brokers_reads(),
            Some(_) => true,
            None => spec.shared.is_some() && SharedCall::decode(number, arguments).is_some(),
        }
    }
}

/// Whether a call is an open that was passed on to the kernel, and may be waiting there for a FIFO's writer.
#[cfg(target_arch = "x86_64")]
pub(crate) fn may_wait_for_fifo(
    thread: nix::unistd::Pid,
    number: c_long,
    arguments: [u64; 6],
) -> bool {
    let Some(Call::Open { at, flags, .. }) = Call::decode(number, arguments) else { return false };
    let caller = super::caller::Caller::new(thread);
    let look = || {
        let dir = if at.dir == AT_FDCWD { caller.proc_link("cwd") } else { caller.fd(at.dir) }?;
        rustix::fs::statat(dir, &caller.path(at.path)?[..], rustix::fs::AtFlags::empty())
    };
    is_plain_read(flags) && look().is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFIFO)
}
