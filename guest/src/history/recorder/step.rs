//! One running step: chooses what to record of each change, and what to save before it.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use toolcell_sandbox::{Intent, Kind};

use super::Place;
use crate::history::cover::Cover;
use crate::history::format::{Content, Header, Label, Meta, Outcome, Tally, What};
use crate::history::journal::{Extent, Journal};
use crate::history::known::Known;
use crate::history::seal::{Trust, seal};
use crate::history::store::{Folder, Store};
use crate::history::tree::Entry;

const MAX_SKIPPED: usize = 20;

/// Why a file's bytes need not be saved again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The step has made it.
    New,
    Saved,
    /// Its length is saved, which is enough for more appends.
    Measured,
}

/// What to remember once a change has been made.
enum Lesson {
    Made(Entry),
    Knows(PathBuf, u64, State),
    FolderGone(PathBuf),
    FolderMoved(PathBuf),
    Skipped(PathBuf),
}

pub(super) struct Step {
    place: Rc<Place>,
    label: Label,
    journal: Option<Journal>,
    cover: Cover,
    /// By path and inode, since another step can put another file at a path.
    files: Known<State>,
    /// By inode: the folders that hold nothing from before the step.
    new_dirs: Known<()>,
    skipped: BTreeSet<PathBuf>,
    problem: Option<String>,
    /// Set when the journal cannot take any more.
    has_stopped: bool,
    /// The journal before the change that is being made.
    checkpoint: Option<Extent>,
    lessons: Vec<Lesson>,
}

impl Step {
    pub fn new(place: Rc<Place>, label: Label) -> Self {
        Self {
            cover: Cover::new(Rc::clone(&place.tree), Rc::clone(&place.store)),
            place,
            label,
            journal: None,
            files: Known::default(),
            new_dirs: Known::default(),
            skipped: BTreeSet::new(),
            problem: None,
            has_stopped: false,
            checkpoint: None,
            lessons: Vec::new(),
        }
    }

    pub fn number(&self) -> Option<u64> {
        self.journal.as_ref().map(|journal| journal.header.step)
    }

    pub fn show_life(&self) {
        // Without it, a killed step's last changes count as conflicts.
        let _ = self.journal.as_ref().map(|journal| journal.file().set_modified(SystemTime::now()));
    }

    /// A change that cannot be recorded still goes ahead.
    pub fn before(&mut self, intent: Intent<'_>) {
        if self.has_stopped {
            return;
        }
        self.checkpoint = self.journal.as_ref().map(|journal| journal.extent);
        if let Err(error) = self.record(intent).and_then(|()| self.flush()) {
            self.lessons.clear();
            self.give_up(&error);
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        // Past the cap it still takes as much again, so that undo knows which paths to leave alone.
        if journal.extent.length > journal.cap_bytes.saturating_mul(2) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        journal.flush()
    }

    fn give_up(&mut self, error: &io::Error) {
        self.has_stopped = true;
        self.note_problem(error);
        if let Some((journal, extent)) = self.journal.as_mut().zip(self.checkpoint.take()) {
            let _ = journal.roll_back(extent);
        }
    }

    fn note_problem(&mut self, error: &io::Error) {
        self.journal.as_ref().inspect(|journal| journal.mark_incomplete());
        let cap = self.place.settings.cap_bytes >> 20;
        self.problem.get_or_insert_with(|| match (error.kind(), error.raw_os_error()) {
            (io::ErrorKind::FileTooLarge, None) => {
                format!("it needs more than the history's cap of {cap} MiB")
            }
            (io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded, _) => {
                "the history's disk is full".into()
            }
            (io::ErrorKind::InvalidData, _) => "the history's store is damaged".into(),
            _ => format!("a file could not be saved: {error}"),
        });
    }

    /// Whether the change that was announced last has been recorded as a new entry.
    pub fn is_making_an_entry(&self) -> bool {
        self.lessons.iter().any(|lesson| matches!(lesson, Lesson::Made(_)))
    }

    pub fn after(&mut self, has_happened: bool) {
        let checkpoint = self.checkpoint.take();
        if !has_happened {
            self.lessons.clear();
            let rolled_back = match self.journal.as_mut().zip(checkpoint) {
                Some((journal, extent)) if journal.extent.ops > extent.ops => {
                    journal.roll_back(extent)
                }
                _ => Ok(()),
            };
            return rolled_back.unwrap_or_else(|error| self.give_up(&error));
        }
        for lesson in std::mem::take(&mut self.lessons) {
            match lesson {
                Lesson::Made(mut entry) => match entry.look_again().ok().and(entry.meta) {
                    Some(meta) if meta.kind().is_dir() => self.new_dirs.insert(meta.inode, ()),
                    Some(meta) => {
                        self.files.insert((entry.path.as_os_str(), meta.inode), State::New);
                    }
                    None => {}
                },
                Lesson::Knows(path, inode, state) => {
                    self.files.insert((path.as_os_str(), inode), state);
                }
                Lesson::FolderGone(path) => self.cover.forget(&path),
                Lesson::FolderMoved(path) => self.cover.forget_all_below(&path),
                Lesson::Skipped(path) if self.skipped.len() < MAX_SKIPPED => {
                    self.skipped.insert(path);
                }
                Lesson::Skipped(_) => {}
            }
        }
    }

    fn journal(&mut self) -> io::Result<&mut Journal> {
        let journal = match self.journal.take() {
            Some(journal) => journal,
            None => {
                let locked = self.place.store.lock_counters()?;
                let mut counters = locked.read()?;
                counters.last_step += 1;
                locked.write(&counters)?;
                let (step, store) = (counters.last_step, Rc::clone(&self.place.store));
                let header = Header { step, label: self.label.clone(), ..Header::default() };
                let mut journal = Journal::create(store, step, header, counters.quiet_since)?;
                journal.cap_bytes = self.place.settings.cap_bytes;
                if let Err(error) = journal.flush() {
                    let _ = self.place.store.remove(&Store::path(Folder::Running, step));
                    return Err(error);
                }
                self.checkpoint = Some(journal.extent);
                journal
            }
        };
        Ok(self.journal.insert(journal))
    }

    fn skip(&mut self, root: &Path) -> io::Result<()> {
        if !self.skipped.contains(root) {
            self.lessons.push(Lesson::Skipped(root.into()));
        }
        self.journal().map(drop)
    }

    /// `None` for a path in another grant.
    fn inside<'a>(&mut self, path: &'a Path) -> io::Result<Option<&'a Path>> {
        if let Ok(inside) = path.strip_prefix(&self.place.settings.workdir) {
            return Ok(Some(inside));
        }
        let place = Rc::clone(&self.place);
        let root = place.other_roots.iter().find(|root| path.starts_with(root));
        // A linked worktree has its index there, and `git status` rewrites that.
        match root.filter(|_| !path.ends_with("index.lock") && !path.ends_with("index")) {
            Some(root) => self.skip(root).map(|()| None),
            None => Ok(None),
        }
    }

    /// `None` if the change is not to be recorded, or will fail.
    fn covered_entry(&mut self, path: &Path, is_new_dir: bool) -> io::Result<Option<Entry>> {
        let Some(path) = self.inside(path)? else { return Ok(None) };
        if let Some(root) = self.cover.skipped_root(path, false) {
            return self.skip(root).map(|()| None);
        }
        let Some(entry) = self.entry(path)? else { return Ok(None) };
        let is_dir = is_new_dir || entry.meta.is_some_and(|meta| meta.kind().is_dir());
        if is_dir && self.cover.skipped_root(path, true).is_some() {
            self.lessons.push(Lesson::FolderGone(path.into()));
            return self.skip(path).map(|()| None);
        }
        Ok(Some(entry))
    }

    /// A process can work below a folder that it has closed to itself, and so to us.
    fn entry(&mut self, path: &Path) -> io::Result<Option<Entry>> {
        self.place.tree.entry(path).or_else(|error| {
            self.journal()?;
            self.note_problem(&error);
            Ok(None)
        })
    }

    fn record(&mut self, intent: Intent<'_>) -> io::Result<()> {
        let (path, is_new_dir) = match intent {
            Intent::Rename(from, to) => return self.rename(from, to, false),
            Intent::Exchange(from, to) => return self.rename(from, to, true),
            Intent::Link(from, to) => return self.link(from, to),
            Intent::Create(path, kind) => (path, kind == Kind::Dir),
            Intent::Remove(path)
            | Intent::Overwrite(path)
            | Intent::Append(path)
            | Intent::Attributes(path) => (path, false),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        let Some(entry) = self.covered_entry(path, is_new_dir)? else { return Ok(()) };
        let Some(meta) = entry.meta else {
            return if let Intent::Create(..) = intent {
                self.create(entry, is_new_dir, true)
            } else {
                Ok(())
            };
        };
        let state = self.state_of(&entry);
        let is_saved = matches!(state, Some(State::New | State::Saved));
        let (what, state) = match intent {
            Intent::Remove(_) => return self.remove(&entry, meta),
            Intent::Overwrite(_) if !is_saved => {
                let content = self.journal()?.save_from(&entry, &meta, 0);
                (What::Overwritten(meta, 0, self.or_lost(content)), Some(State::Saved))
            }
            Intent::Append(_) if state.is_none() => (
                What::Overwritten(meta, meta.size, Content::Inline(Vec::new())),
                Some(State::Measured),
            ),
            Intent::Attributes(_) if state.is_none() => (What::Attributes(meta), None),
            _ => return Ok(()),
        };
        self.journal()?.push(&entry.path, what)?;
        self.lessons.extend(state.map(|state| Lesson::Knows(entry.path, meta.inode, state)));
        Ok(())
    }

    fn state_of(&self, entry: &Entry) -> Option<State> {
        self.files.get((entry.path.as_os_str(), entry.meta?.inode))
    }

    /// Whether nothing from before the step is in it.
    fn is_new(&self, entry: &Entry) -> bool {
        match entry.meta {
            Some(meta) if meta.kind().is_dir() => self.new_dirs.get(meta.inode).is_some(),
            _ => self.state_of(entry) == Some(State::New),
        }
    }

    fn or_lost(&mut self, content: io::Result<Content>) -> Content {
        content.unwrap_or_else(|error| {
            self.note_problem(&error);
            Content::Lost
        })
    }

    fn create(&mut self, entry: Entry, is_dir: bool, is_new: bool) -> io::Result<()> {
        if !is_dir && self.is_skipped_by_mark(&entry, is_new)? {
            return Ok(());
        }
        let journal = self.journal()?;
        journal.enter(&entry)?;
        journal.push(&entry.path, What::Created { is_dir })?;
        self.lessons.extend(is_new.then_some(Lesson::Made(entry)));
        Ok(())
    }

    /// A mark counts only in a folder that holds nothing from before the step.
    fn is_skipped_by_mark(&mut self, entry: &Entry, is_new: bool) -> io::Result<bool> {
        let dir = entry.path.parent().filter(|dir| dir.parent().is_some());
        let Some(dir) = dir.filter(|_| Cover::is_mark(&entry.path)) else { return Ok(false) };
        if is_new && self.new_dirs.get(rustix::fs::fstat(&entry.dir)?.st_ino).is_some() {
            self.cover.mark(dir);
            self.skip(dir).map(|()| true)
        } else {
            self.cover.keep(dir).map(|()| false)
        }
    }

    fn remove(&mut self, entry: &Entry, meta: Meta) -> io::Result<()> {
        let content = match self.files.remove((entry.path.as_os_str(), meta.inode)) {
            Some(State::New) => Ok(Content::Unneeded),
            // With other names, the earlier bytes must go back into this very file.
            Some(State::Saved) if meta.links == 1 => Ok(Content::Unneeded),
            _ => self.journal()?.save_whole(entry, &meta),
        };
        let content = self.or_lost(content);
        if meta.kind().is_dir() {
            self.new_dirs.remove(meta.inode);
            self.lessons.push(Lesson::FolderGone(entry.path.clone()));
        }
        let journal = self.journal()?;
        journal.enter(entry)?;
        journal.push(&entry.path, What::Removed(meta, content))
    }

    /// Something from before the step is about to get the name `path`, so the folders above stay covered.
    fn cover_all_above(&mut self, path: &Path) -> io::Result<()> {
        while let Some(root) = self.cover.skipped_root(path, false) {
            self.cover.keep(root)?;
        }
        for dir in path.ancestors().skip(1) {
            self.place.tree.meta(dir)?.map(|dir| self.new_dirs.remove(dir.inode));
        }
        Ok(())
    }

    fn link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let workdir = &self.place.settings.workdir;
        let inside = from.strip_prefix(workdir).ok().zip(to.strip_prefix(workdir).ok());
        let mut is_new = false;
        if let Some((from, to)) =
            inside.filter(|(from, _)| self.cover.skipped_root(from, false).is_none())
        {
            // A file that has no name yet is new too.
            is_new = self.entry(from)?.is_none_or(|from| from.meta.is_none() || self.is_new(&from));
            if !is_new {
                self.cover_all_above(to)?;
            }
        }
        self.covered_entry(to, false)?.map_or(Ok(()), |entry| self.create(entry, false, is_new))
    }

    fn rename(&mut self, from: &Path, to: &Path, is_exchange: bool) -> io::Result<()> {
        let Some((from, to)) = self.inside(from)?.zip(self.inside(to)?) else { return Ok(()) };
        if let [Some(one), Some(other)] =
            [from, to].map(|path| self.cover.skipped_root(path, false))
        {
            return self.skip(one).and(self.skip(other));
        }
        let Some((from, to)) = self.entry(from)?.zip(self.entry(to)?) else { return Ok(()) };
        // Between two names of one file, a rename does nothing.
        let Some(meta) = from.meta.filter(|it| to.meta.is_none_or(|to| to.inode != it.inode))
        else {
            return Ok(());
        };
        let other = to.meta.filter(|_| is_exchange);
        let is_dir = meta.kind().is_dir();
        if is_dir || other.is_some_and(|other| other.kind().is_dir()) {
            self.lessons.extend([&from, &to].map(|entry| Lesson::FolderMoved(entry.path.clone())));
        }
        if other.is_none() && self.moves_out_of_cover(&from, &to, meta)? {
            return Ok(());
        }
        for (from, to) in [(&from, &to)].into_iter().chain(other.map(|_| (&to, &from))) {
            self.prepare_arrival(from, to)?;
        }
        if let Some(replaced) = to.meta.filter(|_| other.is_none()) {
            self.remove(&to, replaced)?;
        }
        for (from, to, meta) in
            [(&from, &to, meta)].into_iter().chain(other.map(|it| (&to, &from, it)))
        {
            let state = self.files.remove((from.path.as_os_str(), meta.inode));
            self.lessons
                .extend(state.map(|state| Lesson::Knows(to.path.clone(), meta.inode, state)));
        }
        let journal = self.journal()?;
        journal.enter(&from).and_then(|()| journal.enter(&to))?;
        journal.push(&from.path, What::Renamed { meta, to: to.path, other })
    }

    /// Whether what moves can be made again and stays so, or is new and goes into a folder that can.
    fn moves_out_of_cover(&mut self, from: &Entry, to: &Entry, meta: Meta) -> io::Result<bool> {
        let is_dir = meta.kind().is_dir();
        let old_root = self.cover.skipped_root(&from.path, is_dir);
        let takes_its_mark_along =
            old_root == Some(&from.path) && !Cover::has_regenerable_name(&from.path);
        let is_root = takes_its_mark_along || (is_dir && Cover::has_regenerable_name(&to.path));
        let new_root = self.cover.skipped_root(&to.path, false).or(is_root.then_some(&to.path));
        let Some(new_root) = new_root.filter(|_| old_root.is_some() || self.is_new(from)) else {
            return Ok(false);
        };
        if let Some(old_root) = old_root {
            // A new folder may have got its mark under a temporary name, as cargo's `target` does.
            if self.is_new(from) {
                self.skipped.remove(&from.path);
            } else {
                self.skip(old_root)?;
            }
        } else {
            let journal = self.journal()?;
            journal.enter(from)?;
            journal.push(&from.path, What::Removed(meta, Content::Unneeded))?;
        }
        self.skip(new_root).map(|()| true)
    }

    /// Sees to it that what moves is still covered where it arrives.
    fn prepare_arrival(&mut self, from: &Entry, to: &Entry) -> io::Result<()> {
        if !self.is_new(from) || self.cover.skipped_root(&to.path, false).is_some() {
            self.cover_all_above(&to.path)?;
        }
        if Cover::has_regenerable_name(&to.path) {
            self.cover.keep(&from.path)?;
        }
        self.is_skipped_by_mark(to, false).map(drop)
    }

    pub fn finish(mut self, trust: Trust) -> Outcome {
        let Some(mut journal) = self.journal.take() else {
            return Outcome {
                tally: Tally { problem: self.problem, ..Tally::default() },
                ..Outcome::default()
            };
        };
        let (step, Place { tree, store, .. }) = (journal.header.step, &*Rc::clone(&self.place));
        let ops_end = journal.extent;
        let skipped = self.skipped.iter().map(|dir| dir.as_os_str().as_bytes().into()).collect();
        let describe = |tally| {
            Some(Tally { skipped, problem: self.problem.clone(), ..tally })
                .filter(|it| !it.is_empty())
        };
        let stored = seal(&mut journal, tree, trust, describe).and_then(|trailer| match trailer {
            Some(trailer) => {
                store.count(|counters| {
                    (counters.steps, counters.bytes) =
                        (counters.steps + 1, counters.bytes + journal.bytes());
                    counters.quiet_since = counters.quiet_since.max(trailer.ended);
                })?;
                store.commit(step, step).map(|()| Some(trailer.tally))
            }
            None => {
                store.remove(&Store::path(Folder::Running, step))?;
                journal.roll_back(Extent::default())?;
                store.count(|counters| {
                    counters.last_step -= u64::from(counters.last_step == step);
                })?;
                Ok(None)
            }
        });
        let mut tally = match stored {
            Ok(None) => return Outcome::default(),
            Ok(Some(tally)) => tally,
            // The next look at the history seals it.
            Err(error) => {
                let _ = journal.roll_back(ops_end);
                journal.mark_incomplete();
                self.note_problem(&error);
                Tally { problem: self.problem, ..Tally::default() }
            }
        };
        tally.listed.clear();
        let is_hidden = |name: io::Result<std::ffi::OsString>| {
            name.is_ok_and(|it| it.as_bytes().starts_with(b"."))
        };
        let leaves_nothing = tally.destroyed > 0
            && tree.names_in("".as_ref()).is_ok_and(|mut names| names.all(is_hidden));
        Outcome { step: Some(step), tally, leaves_nothing }
    }
}
