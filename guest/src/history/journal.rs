//! Writes a journal, and saves the files that its ops name.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use super::format::{Content, Header, Meta, Op, Record, Saved, Time, What, now};
use super::frames::{self, Reader};
use super::known::Known;
use super::store::{Folder, RESERVE, Store, free_bytes};
use super::tree::Entry;

/// A journal gets this mode when it has missed a change, which takes no room on a full disk.
pub const INCOMPLETE_MODE: u32 = 0o700;
/// Less than this goes into the journal itself, which is quicker than a new file.
pub(super) const INLINE_BYTES: u64 = 16 << 10;
const BLOCK: u64 = 4096;

/// How far a journal has got.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub length: u64,
    pub ops: u64,
    saved_files: u64,
    pub saved_bytes: u64,
}

/// A journal in [`Folder::Running`], locked for as long as this lives.
pub struct Journal {
    /// What it starts with.
    pub header: Header,
    /// It saves nothing that would take it past this many bytes.
    pub cap_bytes: u64,
    /// For [`super::Trailer::interrupted_ops`].
    pub interrupted_ops: u64,
    /// For [`super::Trailer::inherits`].
    pub(super) inherits: Vec<u64>,
    pub(super) store: Rc<Store>,
    pub(super) extent: Extent,
    file: File,
    /// Frames that have not been written yet.
    buffer: Vec<u8>,
    /// How far [`Header::began`] is ahead of the host's clock, which may have been set back.
    clock_offset: Time,
    entered: Known<()>,
}

impl Journal {
    /// Creates the file, under `name`. It sets the header's id and `began`, and an unset `time`.
    ///
    /// Hold the counters meanwhile, or the file could be taken for abandoned before it is locked.
    pub fn create(
        store: Rc<Store>,
        name: impl std::fmt::Display,
        mut header: Header,
        not_before: Time,
    ) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let file =
            with_reserve(&store, || store.open(&Store::path(Folder::Running, &name), flags))?;
        file.lock()?;
        let start = now();
        header.id = crate::random_number();
        header.time = if header.time == 0 { start } else { header.time };
        header.began = if header.began == 0 { start.max(not_before + 1) } else { header.began };
        let mut journal = Self::resume(store, file, header.clone());
        journal.clock_offset = (not_before + 1 - start).max(0);
        journal.push_record(&Record::Header(header)).map(|()| journal)
    }

    /// Goes on with a locked file that a killed writer has left.
    pub fn resume(store: Rc<Store>, file: File, header: Header) -> Self {
        Self {
            header,
            cap_bytes: u64::MAX,
            interrupted_ops: 0,
            inherits: Vec::new(),
            store,
            extent: Extent::default(),
            file,
            buffer: Vec::new(),
            clock_offset: 0,
            entered: Known::default(),
        }
    }

    /// Adds an op of another journal of the same step.
    pub fn adopt(&mut self, op: Op) -> io::Result<()> {
        self.count_saved(&op);
        self.push_record(&Record::Op(op))
    }

    /// Counts an op that was in the file when it was resumed.
    pub fn count_earlier(&mut self, op: &Op) {
        self.extent.ops += 1;
        self.count_saved(op);
    }

    /// The ops so far no longer count once this is sealed.
    pub fn start_afresh(&mut self) {
        (self.extent.ops, self.entered) = (0, Known::default());
    }

    /// Drops what follows the last whole op of a resumed file.
    pub fn cut_at(&mut self, length: u64) -> io::Result<()> {
        self.extent.length = length;
        self.file.set_len(length)
    }

    fn count_saved(&mut self, op: &Op) {
        for saved in op.what.saved_files() {
            self.extent.saved_bytes += saved.size.next_multiple_of(BLOCK);
            if saved.journal != self.header.id && !self.inherits.contains(&saved.journal) {
                self.inherits.push(saved.journal);
            }
        }
    }

    /// The time, on the clock of [`Header::began`].
    pub fn now(&self) -> Time {
        now() + self.clock_offset
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn reader(&self) -> io::Result<Reader> {
        Reader::new(self.file.try_clone()?)
    }

    /// Its own size with that of its saved files.
    pub fn bytes(&self) -> u64 {
        (self.extent.length + self.buffer.len() as u64).next_multiple_of(BLOCK)
            + self.extent.saved_bytes
    }

    /// It reaches the file with the next [`Journal::flush`], or earlier.
    pub fn push_record(&mut self, record: &Record) -> io::Result<()> {
        self.extent.ops += u64::from(matches!(record, Record::Op(_)));
        frames::append(&mut self.buffer, record)?;
        if self.buffer.len() > 256 << 10 { self.flush() } else { Ok(()) }
    }

    /// Adds an op.
    pub fn push(&mut self, path: &Path, what: What) -> io::Result<()> {
        self.push_record(&Record::Op(Op { time: self.now(), path: path.into(), what }))
    }

    /// Call it before `entry` is added to its folder or taken from it.
    pub fn enter(&mut self, entry: &Entry) -> io::Result<()> {
        let meta = rustix::fs::fstat(&entry.dir)?.into();
        self.enter_folder(entry.path.parent().unwrap_or(&entry.path), meta)
    }

    /// Call it before the time of the folder `path` changes.
    pub fn enter_folder(&mut self, path: &Path, meta: Meta) -> io::Result<()> {
        let key = (path.as_os_str(), meta.inode);
        if self.entered.get(key).is_some() {
            return Ok(());
        }
        self.entered.insert(key, ());
        self.push(path, What::Entered(meta))
    }

    /// After this, the change may be made. If it fails, the file is as it was.
    pub fn flush(&mut self) -> io::Result<()> {
        let written =
            with_reserve(&self.store, || self.file.write_all_at(&self.buffer, self.extent.length));
        match written {
            Ok(()) => self.extent.length += self.buffer.len() as u64,
            Err(_) => drop(self.file.set_len(self.extent.length)),
        }
        self.buffer.clear();
        written
    }

    /// Takes back what was added since `extent`, for a change that has not been made.
    pub(super) fn roll_back(&mut self, extent: Extent) -> io::Result<()> {
        for index in extent.saved_files..self.extent.saved_files {
            let saved = Saved { journal: self.header.id, index, size: 0, modified: 0 };
            // One that stays is removed with its step.
            let _ = self.store.remove(&Store::path_of_saved(self.header.step, &saved));
        }
        self.buffer.clear();
        self.entered = Known::default();
        self.extent = Extent { saved_files: self.extent.saved_files, ..extent };
        self.file.set_len(extent.length)
    }

    pub(super) fn mark_incomplete(&self) {
        let _ = rustix::fs::fchmod(&self.file, Mode::from_raw_mode(INCOMPLETE_MODE));
    }

    fn make_room(&self, bytes: u64) -> io::Result<()> {
        if self.bytes().saturating_add(bytes) > self.cap_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(())
    }

    fn next_saved(&mut self) -> (Saved, String) {
        let index = self.extent.saved_files;
        self.extent.saved_files += 1;
        let saved = Saved { journal: self.header.id, index, size: 0, modified: 0 };
        (saved, Store::path_of_saved(self.header.step, &saved))
    }

    /// Saves an entry that is about to be removed.
    pub fn save_whole(&mut self, entry: &Entry, meta: &Meta) -> io::Result<Content> {
        match meta.kind() {
            FileType::RegularFile => {}
            FileType::Symlink => return entry.target().map(Content::Inline),
            _ => return Ok(Content::Inline(Vec::new())),
        }
        let bytes = meta.allocated.min(meta.size).next_multiple_of(BLOCK);
        self.make_room(bytes)?;
        let (link, path) = self.next_saved();
        let (store, flags) = (self.store.top(), AtFlags::empty());
        // It fails across file systems, and for another user's file.
        if rustix::fs::linkat(&entry.dir, entry.name(), store, &path, flags).is_err() {
            return self.save_from(entry, meta, 0);
        }
        let copy = (meta.links > 1).then(|| self.copy(entry, meta, 0)).transpose();
        let copy = copy.inspect_err(|_| drop(self.store.remove(&path)))?;
        self.extent.saved_bytes += bytes;
        Ok(Content::Link(Saved { size: meta.size, modified: meta.modified, ..link }, copy))
    }

    /// Saves a regular file's bytes from `offset` on.
    pub fn save_from(&mut self, entry: &Entry, meta: &Meta, offset: u64) -> io::Result<Content> {
        let count = meta.size.saturating_sub(offset);
        if count > INLINE_BYTES {
            return self.copy(entry, meta, offset).map(Content::Copy);
        }
        self.make_room(count)?;
        let mut bytes = Vec::with_capacity(count as usize);
        if count > 0 {
            let mut file = entry.open(OFlags::RDONLY)?;
            file.seek(io::SeekFrom::Start(offset))?;
            file.take(count).read_to_end(&mut bytes)?;
        }
        Ok(Content::Inline(bytes))
    }

    fn copy(&mut self, entry: &Entry, meta: &Meta, offset: u64) -> io::Result<Saved> {
        let bytes = meta.allocated.min(meta.size.saturating_sub(offset)).next_multiple_of(BLOCK);
        self.make_room(bytes)?;
        let from = entry.open(OFlags::RDONLY)?;
        let (saved, path) = self.next_saved();
        let to = self.store.open(&path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let copy = || {
            if offset > 0 || rustix::fs::ioctl_ficlone(&to, &from).is_err() {
                // The change itself may need as much again, on the same disk.
                if free_bytes(self.store.top())? / 2 < bytes {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                Self::copy_bytes(&from, offset, &to, 0)?;
            }
            io::Result::Ok(Meta::from(rustix::fs::fstat(&to)?))
        };
        let Meta { size, modified, .. } = copy().inspect_err(|_| drop(self.store.remove(&path)))?;
        self.extent.saved_bytes += bytes;
        Ok(Saved { size, modified, ..saved })
    }

    /// Copies all of `from` after `from_offset` to `to`, which ends at `to_offset`. Holes stay holes.
    pub fn copy_bytes(
        mut from: &File,
        from_offset: u64,
        mut to: &File,
        to_offset: u64,
    ) -> io::Result<()> {
        let end = from.metadata()?.len().max(from_offset);
        let mut position = from_offset;
        while position < end {
            let start = match rustix::fs::seek(from, SeekFrom::Data(position)) {
                Err(Errno::NXIO) => break,
                start => start?,
            };
            position = rustix::fs::seek(from, SeekFrom::Hole(start))?;
            from.seek(io::SeekFrom::Start(start))?;
            to.seek(io::SeekFrom::Start(start - from_offset + to_offset))?;
            io::copy(&mut from.take(position - start), &mut to)?;
        }
        to.set_len(end - from_offset + to_offset)
    }
}

fn with_reserve<T>(store: &Store, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    attempt().or_else(|error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            if store.remove(RESERVE).is_ok() =>
        {
            attempt()
        }
        _ => Err(error),
    })
}
