//! The messages that the host and a cell's own processes exchange.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{SetupError, SpawnError};
use crate::recorder::Author;
use crate::spec::View;

/// Names one reaper or worker of a cell, and so every process that its call started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId(pub(crate) u64);

/// A program to run in a cell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments. A program without a slash is looked up in `env`'s `PATH`.
    pub argv: Vec<OsString>,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// The folder to start in.
    pub cwd: OsString,
    /// Start on a new terminal of this many rows and columns.
    pub terminal: Option<(u16, u16)>,
    /// Text to offer on descriptor 3, as a sealed file.
    pub script: Option<String>,
    /// Asks for [`Exit::report`]: what the program writes to the descriptor after the script's, or
    /// failing that to this file, which is slower since it passes the broker.
    pub report: Option<PathBuf>,
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// It exited with this code.
    Code(i32),
    /// This signal ended it.
    Signal(i32),
}

impl Status {
    /// The status as a shell reports it.
    pub fn shell_code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// A limit of the cell that was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    /// [`crate::Limits::memory_bytes`].
    Memory,
    /// [`crate::Limits::processes`].
    Processes,
    /// [`crate::Limits::file_bytes`].
    File,
    /// [`crate::Limits::tmp_bytes`].
    Tmp,
}

/// A limit on what a cell writes to disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DiskLimit {
    /// [`crate::Launch::with_disk_cap`]. A write that it refuses fails with `EDQUOT`.
    Cap,
    /// The room that every cell leaves free. A write that it refuses fails with `ENOSPC`.
    Reserve,
}

/// The end of a command's first process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exit {
    /// How it ended.
    pub status: Status,
    /// The limit that it ran into.
    pub limit: Option<Limit>,
    /// The limit on disk space that refused it a write, or that it passed.
    pub disk_limit: Option<DiskLimit>,
    /// Whether it passed that limit. It was then ended, unless it had ended by itself.
    pub has_passed_disk_limit: bool,
    /// What it used, unless it was lost track of.
    pub usage: Option<Usage>,
    /// Whether processes that it started are still running.
    pub left_processes: bool,
    /// The content of [`Command::report`], if the command wrote it.
    pub report: Option<Vec<u8>>,
    /// False if the broker is known to have nothing on record.
    pub(crate) has_record: bool,
}

/// What a process used, with the processes that it waited for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    /// Their CPU time together.
    pub cpu: std::time::Duration,
    /// The most that any one of them held.
    pub peak_memory_bytes: u64,
}

/// A protection that this host cannot give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unenforced {
    /// Landlock is older than ABI 9, so a host's Unix socket inside a grant accepts connections.
    UnixSocketsInGrants,
    /// The cell runs as root on a file system without ID-mapped mounts, so root's private files
    /// in system folders are hidden only under `/etc` and `/usr/local/etc`.
    PrivateSystemFiles,
}

/// What became of the running processes of [`View::Writable`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Freeze {
    /// Calls whose processes are frozen.
    pub paused: Vec<StoppedCall>,
    /// Calls that could not be frozen, and were ended.
    pub ended: Vec<StoppedCall>,
}

/// The processes of one call, as a freeze found them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoppedCall {
    /// The call.
    pub call: CallId,
    /// The names of its processes.
    pub programs: Vec<String>,
}

/// How many refusals of each sort a [`Record`] holds.
pub const MAX_REFUSALS: usize = 100;

/// What the broker saw of a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// The first [`MAX_REFUSALS`] of each sort, without repeats.
    pub refusals: Vec<Refusal>,
    /// The net change to each path, for up to a thousand.
    pub changes: Vec<(OsString, Change)>,
    /// Whether there were more changes, or may have been, since the cell died with its record.
    pub is_truncated: bool,
}

/// The programs that a call has started, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Programs {
    /// The start of each one's arguments, as its parent gave them. A program can lie about them.
    pub listed: Vec<Vec<OsString>>,
    /// How many more there were.
    pub unlisted: u64,
}

/// Something that a call could not do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The judge refused it with this note, or the host did when asked.
    Ruled(Vec<u8>),
    /// A write to a grant in [`View::ReadOnly`].
    ReadOnlyView(OsString),
    /// A write to a path that no view can change.
    Outside(OsString),
    /// A write in a folder that the cell does not have.
    Missing(OsString),
    /// In a cell without namespaces, a connection to an address that is not its own.
    Connection(SocketAddr, View),
}

/// What happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// It is new.
    Created,
    /// Its content or mode is different.
    Modified,
    /// It is gone.
    Deleted,
}

/// A TCP connection that a process wants to make to another machine.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outgoing {
    /// The call that the process belongs to.
    pub call: CallId,
    /// The address that it has asked for.
    pub to: SocketAddr,
    /// Whether it expects to wait for the outcome. It waits for the router in either case.
    pub is_blocking: bool,
}

/// What a helper process is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Reaper,
    Worker,
}

/// The cell's first answer, sent with handles on the output folder and the root, and a socket to the keeper.
pub(crate) type Opened = Result<Shortfalls, SetupError>;

/// Something that has happened to a folder that a keeper watches. The keeper answers a list of these
/// with a [`Round`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Notice {
    Entry {
        watch: i32,
        name: Vec<u8>,
        is_dir: bool,
    },
    /// A blank has been read. The watch is on that file itself.
    Read(i32),
    Unwatched(i32),
    /// Some were lost.
    Overflow,
}

/// What a keeper has done and learnt since it was last asked.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Round {
    pub new_watches: Vec<i32>,
    pub has_blanks: bool,
    /// The note of each blank that has been read.
    pub blanks_read: Vec<Vec<u8>>,
}

/// What the keeper builds a cell from. With it come the descriptors of its cgroup, of inotify, and of
/// the archive.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order<S> {
    pub spec: S,
    /// The soft limit on descriptors that the host had before it raised its own.
    pub usual_open_files: Option<u64>,
    pub cgroup_name: Option<PathBuf>,
    /// The store's path and the settings of a [`crate::Archive`].
    pub archive: Option<(OsString, Vec<u8>)>,
    pub disk_cap: Option<u64>,
    pub has_router: bool,
}

/// Where a cell falls short of its description.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Shortfalls {
    pub unenforced: Vec<Unenforced>,
    pub warnings: Vec<String>,
    pub lacks_second_look: bool,
    pub lacks_substitutes: bool,
    pub has_router: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToInit {
    /// Something has run for a while, or was left running: keep the watcher awake.
    Wake,
    /// This call only waits for the host, until the next `Wake`.
    Rest(CallId),
    /// The answer to [`FromInit::Question`].
    Answer {
        call: CallId,
        note: Vec<u8>,
        allowed: bool,
    },
    /// The answer to [`FromInit::WhoseWork`].
    Author(CallId, Author),
    /// The answer to [`FromInit::Connecting`]: go on, or fail with this errno.
    Verdict(u64, Result<(), i32>),
    /// Send a signal to a process group.
    Signal {
        group: i32,
        signal: i32,
    },
    Request {
        id: u64,
        request: Request,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Sent with the socket that the helper serves.
    StartHelper {
        call: CallId,
        view: View,
        role: Role,
    },
    /// Answered when every process of the call is gone.
    End(CallId),
    /// The call's first process has ended. Answered once its staged writes have been dealt with.
    Settle(CallId),
    /// The same. Answered, after any [`FromInit::OutOfDisk`], with the limit that refused it a write.
    CheckDisk {
        call: CallId,
        has_left_processes: bool,
    },
    Collect {
        call: CallId,
        reset: bool,
    },
    /// Answered with what the call has started since this was last asked. No call's programs are listed
    /// before the first such request.
    TakePrograms(Option<CallId>),
    /// Answered with what the recorder says.
    FinishWork {
        author: u64,
        has_left_processes: bool,
    },
    /// Answered with a socket of the cell's network.
    Socket {
        is_ipv6: bool,
        protocol: Protocol,
    },
    /// Asks whether a server at this address would be the cell's own.
    IsOwnAddress(SocketAddr),
    /// Asks which call has the connection with these local and remote ports.
    CallAt(Protocol, (u16, u16)),
    /// Adds the host's own refusal to a call's record.
    Refuse {
        call: CallId,
        note: Vec<u8>,
    },
    Freeze,
    Thaw,
    /// Answered after every event that came before it.
    Sync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    Failed(SetupError),
    Frozen(Freeze),
    Collected(Record),
    Recorded(Vec<u8>),
    Programs(Programs),
    Is(bool),
    NoRoom(Option<DiskLimit>),
    Call(Option<CallId>),
    /// The host fills in the descriptor that came with the reply.
    Socket(#[serde(skip)] Option<OwnedFd>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromInit {
    Reply {
        id: u64,
        reply: Reply,
    },
    LimitHit {
        call: CallId,
        limit: Limit,
    },
    OutOfDisk(CallId, DiskLimit),
    Question {
        call: CallId,
        note: Vec<u8>,
    },
    /// With a ticket, and sent with the listener at which the connection will arrive.
    Connecting(u64, Outgoing),
    WhoseWork(CallId),
    Numbered(CallId, u64),
}

/// Where a standard stream of a command leads. Each `Passed` one comes with a descriptor.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum StreamKind {
    Null,
    Terminal,
    Passed,
}

/// A reaper's first answer: the process id, sent with the terminal's master if there is one.
pub(crate) type Started = Result<i32, SpawnError>;
