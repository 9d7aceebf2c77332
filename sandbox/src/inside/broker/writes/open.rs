//! Opens a file that may be changed by that, and hands it to the command.

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::inside::broker::calls::{At, may_write};
use crate::inside::broker::resolve::{Found, kind_of, own_link};
use crate::inside::broker::{Answer, Halt, Outcome, Trap, Wait};
use crate::judge::{Kind, Write};
use crate::message::Change;

impl Trap<'_> {
    pub(super) fn open(&mut self, at: At, raw_flags: i32, mode: Mode) -> Outcome {
        let flags = OFlags::from_bits_retain(raw_flags as u32);
        let access = raw_flags & libc::O_ACCMODE;
        if flags.contains(OFlags::PATH) {
            return Err(Halt::PassOn);
        }
        // This mode asks for neither right, so Landlock would let it open any device for its ioctls.
        if access == libc::O_ACCMODE
            && (self.spec.shared.is_some() || flags.contains(OFlags::TRUNC))
        {
            return Err(Errno::ACCESS.into());
        }
        let outcome = if may_write(raw_flags) {
            self.open_to_write(at, flags, mode)
        } else {
            Err(Halt::PassOn)
        };
        let reads_a_file = access == libc::O_RDONLY
            && !flags.contains(OFlags::DIRECTORY)
            && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        match outcome {
            // Before ABI 3, Landlock would take it for a plain read.
            Err(Halt::PassOn) if reads_a_file && flags.contains(OFlags::TRUNC) => {
                Err(Errno::ACCESS.into())
            }
            Err(Halt::PassOn) if reads_a_file && self.spec.brokers_reads() => {
                self.open_to_read(at, flags)
            }
            outcome => outcome,
        }
    }

    fn open_to_write(&mut self, at: At, flags: OFlags, mode: Mode) -> Outcome {
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let entry = self.entry(at)?;
        let found =
            if is_exclusive || (flags.contains(OFlags::NOFOLLOW) && !entry.name.ends_with(b"/")) {
                Found::Entry(entry)
            } else {
                let link = entry.path.clone().into_os_string().into_encoded_bytes();
                self.resolver
                    .follow(entry)
                    .map_err(|error| self.unresolved(error, libc::AT_FDCWD, &link))?
            };
        let (path, stat) = match &found {
            Found::Entry(entry) => (&entry.path, entry.stat),
            Found::Object(object) => (&object.path, Some(object.stat)),
        };
        let only_reads = !flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let write = match stat.as_ref().map(kind_of) {
            // A nameless file is judged when it gets a name.
            Some(Kind::Dir) if flags.contains(OFlags::TMPFILE) && self.is_ours(path)? => None,
            Some(Kind::File) if !is_exclusive && !only_reads => Some(Write::Modify(path)),
            None if flags.contains(OFlags::CREATE) => Some(Write::Create(path, Kind::File)),
            // This cannot change anything.
            _ => return Err(Halt::PassOn),
        };
        if let Some(write) = write {
            self.permit(path, write)?;
        }

        let creates = stat.is_none() || write.is_none();
        if !creates && self.spec.brokers_reads() {
            self.permit_read(path)?;
        }
        if creates {
            self.resolver.caller.adopt_umask()?;
        }
        // The broker must not wait, be it for a FIFO's reader or for a lease to be broken.
        let own_flags = flags
            | OFlags::CLOEXEC
            | OFlags::NOCTTY
            | if creates { OFlags::empty() } else { OFlags::NONBLOCK };
        let opened = match &found {
            Found::Entry(entry) if entry.name.ends_with(b"/") && write.is_some() => {
                return Err(Halt::PassOn);
            }
            Found::Entry(entry) => {
                rustix::fs::openat(&entry.dir, &entry.name[..], own_flags | OFlags::NOFOLLOW, mode)
            }
            Found::Object(object) => rustix::fs::open(own_link(&object.fd), own_flags, mode),
        };
        let is_fifo =
            stat.is_some_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo);
        let file = match opened {
            Err(error)
                if !flags.contains(OFlags::NONBLOCK)
                    && (error == Errno::AGAIN || (error == Errno::NXIO && is_fifo)) =>
            {
                return Err(Halt::Wait(Wait::Retry));
            }
            file => file?,
        };
        if !creates && !flags.contains(OFlags::NONBLOCK) {
            rustix::fs::fcntl_setfl(&file, flags)?;
        }

        if let Some(write) = write {
            self.judge.done(write);
        }
        match stat {
            None => self.list(path, Change::Created),
            Some(stat) if creates || is_fifo || stat.st_nlink == 0 || !self.is_listed(path) => {}
            Some(_) if flags.contains(OFlags::TRUNC) => self.list(path, Change::Modified),
            Some(stat) => self.ledger.opened(path, &stat),
        }
        Ok(Answer::File(file, flags.contains(OFlags::CLOEXEC)))
    }
}
