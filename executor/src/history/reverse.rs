//! Reverses one op in the tree. Each change is first written to a journal, with what it destroys.
//!
//! What an op expects may not be there, after `force` or a kill. Then whatever is in the way is saved
//! and removed, and what is missing is done without.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use toolcell_guest::history::{
    Content, Cover, Entry, Journal, Meta, Op, Store, Time, What, is_git_object,
};

use super::check::is_intact;
use super::journals::Journals;

pub(super) struct Reverser<'a> {
    pub journals: &'a Journals,
    pub cover: &'a mut Cover,
    pub journal: &'a mut Journal,
    /// The paths that hold somebody's later work.
    pub conflicts: &'a BTreeSet<PathBuf>,
}

fn is_dir(meta: Option<Meta>) -> bool {
    meta.is_some_and(|meta| meta.kind().is_dir())
}

impl Reverser<'_> {
    pub fn reverse(&mut self, Op { time, path, what }: &Op) -> io::Result<()> {
        match what {
            What::Entered(meta) => self.restore_folder_times(path, meta),
            What::Created { .. } => self.remove_all(path, true),
            What::Removed(meta, content) => self.restore(path, meta, content),
            What::Overwritten(meta, offset, content) => {
                self.write_back(path, (meta, *time), *offset, content)
            }
            What::Attributes(meta) => self.restore_attributes(path, meta),
            What::Renamed { to, other, .. } => self.move_back(path, to, other.is_some()),
        }
    }

    fn announce(&mut self, entry: &Entry, what: What) -> io::Result<()> {
        if matches!(what, What::Created { .. } | What::Removed(..) | What::Renamed { .. }) {
            self.journal.enter(entry)?;
        }
        self.journal.push(&entry.path, what)?;
        self.journal.flush()
    }

    fn existing(&self, path: &Path) -> io::Result<Option<(Entry, Meta)>> {
        Ok(self.journals.tree.entry(path)?.and_then(|entry| entry.meta.map(|meta| (entry, meta))))
    }

    /// The entry at `path`, with folders in place of whatever else is above it.
    fn entry_in_folder(&mut self, path: &Path) -> io::Result<Entry> {
        let tree = &self.journals.tree;
        if let Some(entry) = tree.entry(path)? {
            return Ok(entry);
        }
        for dir in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
            if !is_dir(tree.meta(dir)?) {
                self.remove_all(dir, false)?;
                let entry = tree.entry(dir)?.ok_or(io::ErrorKind::NotFound)?;
                self.announce(&entry, What::Created { is_dir: true })?;
                rustix::fs::mkdirat(&entry.dir, entry.name(), Mode::from_raw_mode(0o777))?;
            }
        }
        tree.entry(path)?.ok_or(io::ErrorKind::NotFound.into())
    }

    fn free_entry(&mut self, path: &Path) -> io::Result<Entry> {
        let entry = self.entry_in_folder(path)?;
        if entry.meta.is_some() {
            self.remove_all(path, false)?;
        }
        Ok(Entry { meta: None, ..entry })
    }

    /// With `spares_skipped`, a folder that can be made again stays, and so do those above it.
    fn remove_all(&mut self, top: &Path, spares_skipped: bool) -> io::Result<()> {
        let mut pending = vec![(top.to_owned(), false)];
        while let Some((path, has_been_emptied)) = pending.pop() {
            let Some((entry, meta)) = self.existing(&path)? else { continue };
            let is_dir = meta.kind().is_dir();
            if spares_skipped && self.cover.skipped_root(&path, is_dir).is_some() {
                continue;
            }
            let names = is_dir.then(|| self.journals.tree.names_in(&path)).transpose()?;
            let mut names = names.into_iter().flatten().peekable();
            if names.peek().is_none() {
                let content = self.journal.save_whole(&entry, &meta)?;
                self.announce(&entry, What::Removed(meta, content))?;
                let flags = if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                rustix::fs::unlinkat(&entry.dir, entry.name(), flags)?;
                self.cover.forget(&path);
            } else if !has_been_emptied {
                self.restore_attributes(&path, &Meta { mode: meta.mode | 0o700, ..meta })?;
                pending.push((path.clone(), true));
                for name in names {
                    pending.push((path.join(name?), false));
                }
            }
        }
        Ok(())
    }

    fn restore_folder_times(&mut self, path: &Path, old: &Meta) -> io::Result<()> {
        let Some((entry, now)) = self.existing(path)?.filter(|(_, now)| now.kind().is_dir()) else {
            return Ok(());
        };
        self.journal.enter_folder(path, now)?;
        self.journal.flush()?;
        entry.set_attributes(&Meta { mode: now.mode, ..*old })
    }

    fn restore_attributes(&mut self, path: &Path, old: &Meta) -> io::Result<()> {
        let differs = |now: &Meta| (now.mode, now.modified) != (old.mode, old.modified);
        let Some((entry, now)) = self.existing(path)?.filter(|(_, now)| differs(now)) else {
            return Ok(());
        };
        self.announce(&entry, What::Attributes(now))?;
        entry.set_attributes(old)
    }

    /// What was covered must stay so, although it comes back with a new inode.
    fn keep_covered(&mut self, path: &Path) -> io::Result<()> {
        if Cover::has_regenerable_name(path) {
            self.cover.keep(path)?;
        }
        path.parent().filter(|_| Cover::is_mark(path)).map_or(Ok(()), |dir| self.cover.keep(dir))
    }

    fn is_missing(&self, content: &Content) -> bool {
        let (store, step) = (&self.journals.store, self.journal.header.step);
        content.file_to_read().is_some_and(|saved| is_intact(store, step, saved).is_none())
    }

    fn restore(&mut self, path: &Path, old: &Meta, content: &Content) -> io::Result<()> {
        let mut entry = self.entry_in_folder(path)?;
        if let Some(now) = entry.meta {
            if old.kind().is_dir() && now.kind().is_dir() {
                // An earlier undo has left it, for a folder in it that can be made again, or as one.
                self.cover.keep(path)?;
                return self.restore_attributes(path, old);
            }
            let is_same = now.inode == old.inode && now.looks_like(old);
            if is_same || self.is_missing(content) || (is_git_object(path) && now.size == old.size)
            {
                return Ok(());
            }
            entry = self.free_entry(path)?;
        } else if self.is_missing(content) {
            return Ok(());
        }
        self.announce(&entry, What::Created { is_dir: old.kind().is_dir() })?;
        let (dir, name, private) = (&entry.dir, entry.name(), Mode::RUSR | Mode::WUSR);
        match (old.kind(), content) {
            (FileType::Directory, _) => rustix::fs::mkdirat(dir, name, Mode::RWXU)?,
            (FileType::Symlink, Content::Inline(target)) => {
                rustix::fs::symlinkat(&target[..], dir, name)?;
            }
            (FileType::RegularFile, _) if self.link_back(&entry, content) => {}
            (FileType::RegularFile, _) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                self.fill(&rustix::fs::openat(dir, name, flags, private)?.into(), 0, content)?;
            }
            (kind @ (FileType::Fifo | FileType::Socket), _) => {
                rustix::fs::mknodat(dir, name, kind, private, 0)?;
            }
            // Only root could make a device again, and the journal does not say which it was.
            _ => return Ok(()),
        }
        self.keep_covered(path)?;
        entry.set_attributes(old)
    }

    /// Gives the saved file itself its name back. Returns whether that was possible.
    fn link_back(&self, entry: &Entry, content: &Content) -> bool {
        let (store, step) = (&self.journals.store, self.journal.header.step);
        let Content::Link(link, copy) = content else { return false };
        let path = Store::path_of_saved(step, link);
        (copy.is_none() || is_intact(store, step, link).is_some_and(|(is_same, _)| is_same))
            && rustix::fs::linkat(store.top(), path, &entry.dir, entry.name(), AtFlags::empty())
                .is_ok()
    }

    /// Replaces all of `file` from `offset` on.
    fn fill(&self, file: &File, offset: u64, content: &Content) -> io::Result<()> {
        if let Content::Inline(bytes) = content {
            return file.set_len(offset).and_then(|()| file.write_all_at(bytes, offset));
        }
        let Some(saved) = content.file_to_read() else { return Ok(()) };
        let path = Store::path_of_saved(self.journal.header.step, saved);
        let saved = self.journals.store.open(&path, OFlags::RDONLY)?;
        file.set_len(offset)?;
        if offset == 0 && rustix::fs::ioctl_ficlone(file, &saved).is_ok() {
            return Ok(());
        }
        Journal::copy_bytes(&saved, 0, file, offset)
    }

    /// In place, as the step wrote it, so that the file's other names get their content back too.
    fn write_back(
        &mut self,
        path: &Path,
        (old, time): (&Meta, Time),
        offset: u64,
        content: &Content,
    ) -> io::Result<()> {
        // The person may have put a link to a file elsewhere in its place.
        let is_foreign =
            |now: &Meta| self.conflicts.contains(path) && now.inode != old.inode && now.links > 1;
        let found = self
            .existing(path)?
            .filter(|(_, now)| now.kind().is_file() && now.size >= offset && !is_foreign(now));
        if self.is_missing(content)
            || found.as_ref().is_some_and(|(_, now)| old.is_untouched(time, now))
        {
            return Ok(());
        }
        match found.map(|(entry, now)| (entry.open(OFlags::WRONLY), entry, now)) {
            Some((Ok(file), entry, now)) => {
                let newer = self.journal.save_from(&entry, &now, offset)?;
                self.announce(&entry, What::Overwritten(now, offset, newer))?;
                self.fill(&file, offset, content)?;
                entry.set_attributes(old)
            }
            // A program that is running cannot be written, but it can be replaced.
            _ if offset == 0 => {
                // To write a file does not change its folder's time, so neither may this.
                let dir = rustix::fs::fstat(self.entry_in_folder(path)?.dir)?.into();
                self.free_entry(path).and_then(|_| self.restore(path, old, content))?;
                self.restore_folder_times(path.parent().unwrap_or(path), &dir)
            }
            Some((Err(error), ..)) => Err(error),
            // The start of it was never saved.
            None => Ok(()),
        }
    }

    fn move_back(&mut self, from: &Path, to: &Path, is_exchange: bool) -> io::Result<()> {
        if [from, to].iter().all(|path| self.cover.skipped_root(path, false).is_some()) {
            return Ok(());
        }
        let other = if is_exchange { self.existing(from)? } else { None };
        let ((source, meta), target, other) = match (self.existing(to)?, other) {
            (Some(source), Some((target, other))) => (source, target, Some(other)),
            (Some(source), None) => (source, self.free_entry(from)?, None),
            (None, Some(source)) => (source, self.free_entry(to)?, None),
            (None, None) => return Ok(()),
        };
        self.journal.enter(&target)?;
        self.announce(&source, What::Renamed { meta, to: target.path.clone(), other })?;
        let flags = if other.is_some() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        rustix::fs::renameat_with(&source.dir, source.name(), &target.dir, target.name(), flags)?;
        if is_dir(Some(meta)) || is_dir(other) {
            [from, to].iter().for_each(|path| self.cover.forget_all_below(path));
        }
        Ok(())
    }
}
