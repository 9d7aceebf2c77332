//! Performs an `open` for writing, and passes the descriptor to the command.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::inside::arguments::At;
use crate::inside::broker::resolve::{Found, kind_of, own_link};
use crate::inside::broker::traps::may_write;
use crate::inside::broker::{Answer, Halt, Outcome, Trap, Wait};
use crate::inside::disk::ENTRY_BYTES;
use crate::inside::holdings::space_of;
use crate::judge::{Detail, Stage, Write};
use crate::kind::Kind;
use crate::message::Change;
use crate::recorder::Intent;

/// `open` passes over any other flag, but `openat2` refuses it.
const KNOWN_FLAGS: i32 = libc::O_ACCMODE
    | libc::O_APPEND
    | libc::O_ASYNC
    | libc::O_CLOEXEC
    | libc::O_CREAT
    | libc::O_DIRECT
    | libc::O_EXCL
    | libc::O_NOATIME
    | libc::O_NOCTTY
    | libc::O_NOFOLLOW
    | libc::O_NONBLOCK
    | libc::O_PATH
    | libc::O_SYNC
    | libc::O_TMPFILE
    | libc::O_TRUNC;

/// What an open that can succeed would do.
enum Effect {
    /// It has `O_CREAT`, but only reads a file that is there.
    Read,
    Modify(Stat),
    Create,
    /// `O_TMPFILE`. Such a file is judged when it gets a name.
    CreateNameless,
}

impl Trap<'_> {
    pub(super) fn open(&mut self, at: At, raw_flags: i32, mode: Mode) -> Outcome {
        let flags = OFlags::from_bits_retain((raw_flags & KNOWN_FLAGS) as u32);
        let access = raw_flags & libc::O_ACCMODE;
        if flags.contains(OFlags::PATH) {
            return Err(Halt::PassOn);
        }
        let outcome = if may_write(raw_flags) {
            self.open_to_write(at, flags, mode)
        } else {
            Err(Halt::PassOn)
        };
        if !matches!(outcome, Err(Halt::PassOn)) {
            return outcome;
        }
        // This mode asks for neither right, so Landlock would let it open any device for its ioctls.
        let has_no_access = access == libc::O_ACCMODE;
        let reads_a_file = access == libc::O_RDONLY
            && !flags.contains(OFlags::DIRECTORY)
            && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        // Before ABI 3, Landlock would not see the truncation of a file that is not opened to write.
        let truncates_unseen = flags.contains(OFlags::TRUNC) && (has_no_access || reads_a_file);
        if truncates_unseen || (has_no_access && !self.spec.has_namespaces()) {
            Err(Errno::ACCESS.into())
        } else if reads_a_file && self.spec.brokers_reads() {
            self.open_to_read(at, flags)
        } else {
            outcome
        }
    }

    fn open_to_write(&mut self, at: At, flags: OFlags, mode: Mode) -> Outcome {
        check_combination(flags)?;
        let found = self.find_to_open(at, flags)?;
        let path = found.path();
        match effect_of(&found, flags)? {
            // The file could be gone by the time that the kernel looked, and Landlock forbids creating it.
            Effect::Read if self.is_changeable(path) => self.open_to_read(at, flags),
            Effect::Read => Err(Halt::PassOn),
            Effect::CreateNameless if self.check_writable(path)? => {
                self.make_room(path, found.near(), 0)?;
                self.resolver.caller.adopt_umask()?;
                let file = found.open(flags, mode)?;
                self.follow_growth(path, found.near(), file.as_fd())?;
                self.resolver.note_opened(&file, path);
                self.hand_over(file.as_fd(), flags)
            }
            Effect::CreateNameless => Err(Halt::PassOn),
            Effect::Create => self.create_and_open(&found, flags, mode),
            Effect::Modify(stat) => self.open_existing(&found, &stat, flags),
        }
    }

    fn find_to_open(&mut self, at: At, flags: OFlags) -> Outcome<Found> {
        let entry = self.entry(at)?;
        let has_slash = entry.has_final_slash();
        let stops_at_link = flags.contains(OFlags::CREATE | OFlags::EXCL)
            || flags.contains(if has_slash { OFlags::CREATE } else { OFlags::NOFOLLOW });
        if stops_at_link {
            return Ok(Found::Entry(entry));
        }
        let link = entry.path.clone().into_os_string().into_encoded_bytes();
        self.resolver.follow(entry).map_err(|error| self.unresolved(error, libc::AT_FDCWD, &link))
    }

    fn create_and_open(&mut self, found: &Found, flags: OFlags, mode: Mode) -> Outcome {
        let Found::Entry(entry) = found else { return Err(Errno::NOENT.into()) };
        let write = Write::Create(&entry.path, Kind::File);
        let stage = self.permit_or_stage(&entry.path, write, flags)?;
        self.make_room(&entry.path, found.near(), ENTRY_BYTES)?;
        self.record(&entry.path, Intent::Create(&entry.path, Kind::File))?;
        self.resolver.caller.adopt_umask()?;
        if stage == Some(Stage::AsNewFile) {
            return self.hand_over_nameless(entry, flags, mode);
        }
        // Exclusive in any case, so that what is removed below is surely ours.
        let file = match found.open(flags | OFlags::EXCL, mode) {
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => return Err(raced_by_the_host()),
            file => file?,
        };
        let handed = self.follow_growth(&entry.path, found.near(), file.as_fd()).and_then(|()| {
            if stage.is_some() {
                self.hand_over_copy(found, flags, Some(&file))
            } else {
                self.hand_over(file.as_fd(), flags)
            }
        });
        // A caller that is out of descriptors must find nothing made.
        let answer = handed.inspect_err(|_| {
            let _ = rustix::fs::unlinkat(&entry.dir, &entry.name[..], AtFlags::empty());
        })?;
        self.resolver.note_opened(&file, &entry.path);
        self.count(&entry.path, found.near(), ENTRY_BYTES);
        self.judge.done(write);
        self.list(&entry.path, Change::Created);
        if flags.contains(OFlags::EXCL) && self.judge.is_lock(&entry.path) {
            self.ledger.locks.note(&entry.path, &file);
        }
        Ok(answer)
    }

    fn open_existing(&mut self, found: &Found, stat: &Stat, flags: OFlags) -> Outcome {
        let (path, kind) = (found.path(), FileType::from_raw_mode(stat.st_mode));
        let write = Write::Modify(path);
        let stage = if kind == FileType::RegularFile {
            self.permit_or_stage(path, write, flags)?
        } else {
            self.permit(path, write, Detail::None).map(|_| None)?
        };
        if self.spec.brokers_reads() {
            self.permit_read(path)?;
        }
        let truncates = flags.contains(OFlags::TRUNC) && kind == FileType::RegularFile;
        if kind == FileType::RegularFile {
            self.make_room(
                path,
                found.near(),
                if truncates { -(space_of(stat) as i64) } else { 0 },
            )?;
        }
        if kind == FileType::RegularFile && stat.st_nlink > 0 {
            if self.may_be_saved_copy(path, stat) {
                return Err(Errno::ACCESS.into());
            }
            // A descriptor that can also read can be mapped, and so change any byte.
            let telling = OFlags::ACCMODE | OFlags::APPEND | OFlags::TRUNC;
            let appends = stage.is_none() && flags & telling == OFlags::WRONLY | OFlags::APPEND;
            self.record(
                path,
                if appends { Intent::Append(path) } else { Intent::Overwrite(path) },
            )?;
        }
        if stage.is_some() {
            return self.hand_over_copy(found, flags, None);
        }
        let file = open_without_waiting(found, flags - OFlags::TRUNC, kind)?;
        if kind == FileType::RegularFile {
            self.follow_growth(path, found.near(), file.as_fd())?;
        }
        let emptier = truncates.then(|| writer_of(&file, flags)).transpose()?;
        // Emptied only once the caller is known to have room for the descriptor.
        let answer = self.hand_over(file.as_fd(), flags)?;
        if let Some(other) = &emptier {
            rustix::fs::ftruncate(other.as_ref().unwrap_or(&file), 0)?;
        }
        self.resolver.note_opened(&file, path);
        self.judge.done(write);
        if kind != FileType::Fifo && stat.st_nlink > 0 {
            self.list_opened(path, stat, truncates);
        }
        Ok(answer)
    }

    fn list_opened(&mut self, path: &Path, before: &Stat, is_emptied: bool) {
        if is_emptied {
            self.list(path, Change::Modified);
        } else if self.is_listed(path) {
            self.ledger.changes.opened(path, before, &*self.judge);
        }
    }

    /// Puts a copy of `file` into the caller. Drop `file` before the caller is answered, or it could
    /// find the file busy or locked.
    pub(in crate::inside::broker) fn hand_over(
        &self,
        file: std::os::fd::BorrowedFd<'_>,
        flags: OFlags,
    ) -> Outcome {
        self.recipient.install(file, flags.contains(OFlags::CLOEXEC)).map(Answer::Value)
    }
}

/// The kernel refuses some mixtures of flags before it looks at the path, and which depends on its version.
fn check_combination(flags: OFlags) -> Result<(), Errno> {
    let is_suspect = flags.intersects(OFlags::TMPFILE);
    match is_suspect.then(|| rustix::fs::open("", flags, Mode::empty())) {
        Some(Err(Errno::INVAL)) => Err(Errno::INVAL),
        _ => Ok(()),
    }
}

/// The errors are the kernel's, in its order. It cannot be left to give them: by the time that it
/// looked, the open might be one that succeeds, and Landlock would then refuse it.
fn effect_of(found: &Found, flags: OFlags) -> Result<Effect, Errno> {
    let (stat, has_slash) = match found {
        Found::Entry(entry) => (entry.stat, entry.has_final_slash() && !entry.is_dot_or_dot_dot()),
        Found::Object(object) => (Ok(object.stat), false),
    };
    let creates = flags.contains(OFlags::CREATE);
    let stat = match stat {
        _ if creates && has_slash => return Err(Errno::ISDIR),
        Err(Errno::NOENT) if creates => return Ok(Effect::Create),
        stat => stat?,
    };
    let only_reads = !flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
    match kind_of(&stat) {
        _ if creates && flags.contains(OFlags::EXCL) => Err(Errno::EXIST),
        Kind::Dir if flags.contains(OFlags::TMPFILE) => Ok(Effect::CreateNameless),
        Kind::Dir => Err(Errno::ISDIR),
        _ if has_slash || flags.contains(OFlags::DIRECTORY) => Err(Errno::NOTDIR),
        Kind::Link => Err(Errno::LOOP),
        Kind::File if only_reads => Ok(Effect::Read),
        Kind::File => Ok(Effect::Modify(stat)),
    }
}

/// The host has changed the entry since the broker looked, so the call is judged afresh.
fn raced_by_the_host() -> Halt {
    Halt::Wait(Wait::Uninterruptible)
}

/// The broker must not wait, be it for a FIFO's reader or for a lease to be broken.
pub(super) fn open_without_waiting(
    found: &Found,
    flags: OFlags,
    kind: FileType,
) -> Outcome<OwnedFd> {
    let may_wait = !flags.contains(OFlags::NONBLOCK);
    let file = match found.open((flags - OFlags::CREATE) | OFlags::NONBLOCK, Mode::empty()) {
        Err(Errno::AGAIN) if may_wait => return Err(Halt::Wait(Wait::Retry)),
        Err(Errno::NXIO) if may_wait && kind == FileType::Fifo => {
            return Err(Halt::Wait(Wait::Retry));
        }
        Err(Errno::NOENT | Errno::LOOP) if matches!(found, Found::Entry(_)) => {
            return Err(raced_by_the_host());
        }
        file => file?,
    };
    if may_wait {
        rustix::fs::fcntl_setfl(&file, flags)?;
    }
    Ok(file)
}

/// `O_TRUNC` also empties a file that is not opened for writing, which then takes a second descriptor.
fn writer_of(file: &OwnedFd, flags: OFlags) -> Result<Option<OwnedFd>, Errno> {
    let can_write = flags.contains(OFlags::WRONLY) != flags.contains(OFlags::RDWR);
    let for_writing = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    (!can_write).then(|| rustix::fs::open(own_link(file), for_writing, Mode::empty())).transpose()
}
