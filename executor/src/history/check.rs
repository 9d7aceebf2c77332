//! Looks before an undo changes anything: for the person's later work, for damage, and for room.

use std::collections::hash_map::Entry::Vacant;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, OFlags};
use toolcell_guest::history::{
    Content, Cover, Ending, Meta, Op, RESERVE, Saved, Store, Time, What, digest_of_index,
    free_bytes, index_digest, is_git_object,
};

use super::choice::{Exceptions, PathSet, paths_of, touched_by};
use super::journals::{Journals, Sealed};
use super::past::{Past, Source, Version};
use super::timeline::{Event, Timeline};
use crate::model::HistoryError;

/// Compares how a step left a path with what is there.
pub(super) struct Comparison<'a> {
    journals: &'a Journals,
    cover: Cover,
    quiet_since: Time,
}

impl<'a> Comparison<'a> {
    pub fn new(journals: &'a Journals) -> io::Result<Self> {
        let quiet_since = journals.store.lock_counters()?.read()?.quiet_since;
        Ok(Self { journals, cover: journals.cover(), quiet_since })
    }

    pub fn is_as_left(&mut self, past: &Past, path: &Path, ending: &Ending) -> io::Result<bool> {
        if matches!(ending, Ending::Unreachable | Ending::NewFolder) || is_git_object(path) {
            return Ok(true);
        }
        Ok(match (ending, past.at(path)?) {
            (Ending::Absent, _) => self.holds_nothing(past, path)?,
            (Ending::Folder, Some(found)) => found.meta.kind().is_dir(),
            (Ending::Entry { meta, is_open, staged, .. }, Some(found)) => {
                // A program can set a file's time back, but not its change time.
                let is_retouched = !meta.kind().is_dir()
                    && matches!(*found.source, Source::Live(_))
                    && found.meta.changed > self.quiet_since.max(meta.changed);
                (meta.looks_like(&found.meta) && !is_retouched)
                    || (*is_open && meta.inode == found.meta.inode)
                    || (staged.is_some() && *staged == self.staged_in(&found))
            }
            _ => false,
        })
    }

    fn staged_in(&self, index: &Version) -> Option<[u8; 32]> {
        match &*index.source {
            Source::Live(path) => index_digest(&self.journals.tree.entry(path).ok()??),
            Source::Saved(step, content) => digest_of_index(&self.journals.store, *step, content),
            _ => None,
        }
    }

    /// Whether there is nothing at `path` but what undo leaves behind: git's objects, folders that can
    /// be made again, and the folders that lead to those.
    fn holds_nothing(&mut self, past: &Past, path: &Path) -> io::Result<bool> {
        let (mut pending, mut is_left_behind) = (vec![path.to_owned()], None);
        while let Some(path) = pending.pop() {
            let Some(found) = past.at(&path)? else { continue };
            let is_dir = found.meta.kind().is_dir();
            let is_skipped = matches!(&*found.source, Source::Live(live) if self.cover.skipped_root(live, is_dir).is_some());
            if is_skipped || is_git_object(&path) {
                is_left_behind = Some(true);
            } else if is_dir {
                is_left_behind.get_or_insert(false);
                for name in past.names_in(&path)? {
                    pending.push(path.join(name?));
                }
            } else {
                return Ok(false);
            }
        }
        Ok(is_left_behind != Some(false))
    }
}

/// The paths at which reversing `steps` would overwrite somebody's later work.
pub(super) fn conflicts(
    journals: &Journals,
    steps: &[Sealed],
    exceptions: &[Exceptions],
) -> Result<BTreeSet<PathBuf>, HistoryError> {
    let (mut comparison, mut conflicts) = (Comparison::new(journals)?, BTreeSet::new());
    let (mut past, mut timeline) =
        (Past::new(Rc::clone(&journals.tree), false), Timeline::new(journals, steps));
    let mut touched = HashMap::<usize, PathSet>::new();
    while let Some(event) = timeline.next()? {
        let index = match event {
            Event::End(index) => index,
            Event::Op(index, op) if !exceptions[index].include(&op) => {
                // What cannot be looked at is a conflict already.
                let _ = past.reverse(steps[index].number(), op);
                continue;
            }
            Event::Op(..) | Event::Begin(_) => continue,
        };
        // A step that was still running may have written on, with no new op. Its own endings tell.
        let beside: Vec<usize> = timeline.running().filter(|&other| other != index).collect();
        touched.retain(|other, _| beside.contains(other));
        for &other in &beside {
            if let Vacant(place) = touched.entry(other) {
                place.insert(touched_by(journals, &steps[other])?);
            }
        }
        let overlapping = Vec::from_iter(steps.iter().filter(|it| it.overlaps(&steps[index])));
        let mut made_by_any = MovedNames::new(journals, &overlapping, overlapping.clone());
        let beside = beside.iter().map(|&other| &steps[other]).collect();
        let mut still_written = MovedNames::new(journals, &overlapping, beside);
        let mut own_entries = None;
        for ending in journals.endings_of(&steps[index])? {
            let (path, ending) = ending?;
            if let Ending::NewFolder = ending {
                let own = match own_entries.take() {
                    Some(own) => own,
                    None => entries_left_by(journals, overlapping.iter().copied())?,
                };
                for name in past.names_in(&path).into_iter().flatten() {
                    let inside = path.join(name?);
                    if !own.contains(&inside)
                        && !comparison.holds_nothing(&past, &inside).unwrap_or(false)
                        && !made_by_any.contains(&inside)?
                    {
                        conflicts.insert(inside);
                    }
                }
                own_entries = Some(own);
            } else if !touched.values().any(|paths| paths.contains(&path))
                && !comparison.is_as_left(&past, &path, &ending).unwrap_or(false)
                && !still_written.contains(&path)?
            {
                conflicts.insert(path);
            }
        }
        if index + 1 == steps.len() {
            break;
        }
    }
    Ok(conflicts)
}

/// Where one of several overlapping steps has moved a folder, the others know what is in it by its old
/// path. Their files can then be told only by their last names.
struct MovedNames<'a> {
    journals: &'a Journals,
    overlapping: &'a [&'a Sealed],
    authors: Vec<&'a Sealed>,
    /// Read only when a path would otherwise be a conflict.
    names: Option<PathSet>,
}

impl<'a> MovedNames<'a> {
    fn new(
        journals: &'a Journals,
        overlapping: &'a [&'a Sealed],
        authors: Vec<&'a Sealed>,
    ) -> Self {
        Self { journals, overlapping, authors, names: None }
    }

    /// Whether one of the authors has touched a file of that name, and a folder has moved meanwhile.
    fn contains(&mut self, path: &Path) -> Result<bool, HistoryError> {
        let last_name = |path: &Path| PathBuf::from(path.file_name().unwrap_or_default());
        if self.names.is_none() && self.overlapping.len() > 1 {
            let mut names = PathSet::default();
            let has_moved = self.has_a_folder_moved()?;
            for step in self.authors.iter().filter(|_| has_moved) {
                for op in self.journals.ops_of(step)? {
                    paths_of(&op?).for_each(|path| names.insert(&last_name(path)));
                }
            }
            self.names = Some(names);
        }
        Ok(self.names.as_ref().is_some_and(|names| names.contains(&last_name(path))))
    }

    fn has_a_folder_moved(&self) -> Result<bool, HistoryError> {
        for step in self.overlapping {
            for op in self.journals.ops_of(step)? {
                if let What::Renamed { meta, other, .. } = op?.what
                    && [Some(meta), other].iter().flatten().any(|it| it.kind().is_dir())
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

fn entries_left_by<'a>(
    journals: &Journals,
    steps: impl Iterator<Item = &'a Sealed>,
) -> Result<PathSet, HistoryError> {
    let mut paths = PathSet::default();
    for step in steps {
        for ending in journals.endings_of(step)? {
            paths.insert(&ending?.0);
        }
    }
    Ok(paths)
}

/// Whether a saved file is as it was saved. `None` if it is missing.
pub(super) fn is_intact(store: &Store, step: u64, saved: &Saved) -> Option<(bool, Meta)> {
    let path = Store::path_of_saved(step, saved);
    let found = Meta::from(rustix::fs::statat(store.top(), path, AtFlags::SYMLINK_NOFOLLOW).ok()?);
    Some(((found.size, found.modified) == (saved.size, saved.modified), found))
}

/// Reads every op, so that no undo stops halfway for a cause that could be seen beforehand. With `force`,
/// a saved file is taken as it is.
pub(super) fn store_and_room(
    journals: &Journals,
    steps: &[Sealed],
    force: bool,
) -> Result<(), HistoryError> {
    let Journals { store, tree, place } = journals;
    let top = tree.folder("".as_ref())?.ok_or(io::Error::from(io::ErrorKind::NotFound))?;
    let device = |dir| rustix::fs::fstat(dir).map(|dir| dir.st_dev).map_err(io::Error::from);
    let can_link = device(top.as_fd())? == device(store.top())?;
    let (mut to_save, mut to_restore) = (0, 0);
    for step in steps {
        for op in journals.ops_of(step)? {
            let Op { path, what, .. } = op?;
            let size_now = || tree.meta(&path).ok().flatten().map_or(0, |now| now.allocated);
            let (meta, offset, content) = match &what {
                What::Created { is_dir: false } if !can_link => {
                    to_save += size_now();
                    continue;
                }
                What::Removed(meta, content) => (meta, 0, content),
                What::Overwritten(meta, offset, content) if *content != Content::Lost => {
                    to_save += size_now().saturating_sub(*offset);
                    (meta, *offset, content)
                }
                _ => continue,
            };
            let Some(saved) = content.file_to_read() else { continue };
            let is_link = matches!(content, Content::Link(_, None));
            to_restore += if is_link { 0 } else { meta.allocated.saturating_sub(offset) };
            let cause = match is_intact(store, step.number(), saved) {
                // A process that had the file open may have written on.
                Some((is_same, found))
                    if is_same
                        || force
                        || (is_link && (found.size > saved.size || found.links > 1)) =>
                {
                    continue;
                }
                None if force => continue,
                Some(_) => "has been changed; when forced, undo takes it as it is",
                None => "is missing; when forced, undo does without it",
            };
            return Err(HistoryError::Damaged {
                path: place.folder.join(Store::path_of_saved(step.number(), saved)),
                cause: format!("this copy of {} {cause}", path.display()),
            });
        }
    }
    let journals_bytes: u64 = steps.iter().map(|step| step.bytes - step.trailer.saved_bytes).sum();
    // A copy is made only while as much again is free.
    let needs = [
        (store.top(), &place.folder, 2 * to_save + journals_bytes),
        (top.as_fd(), &place.workdir, to_restore),
    ];
    for (disk, path, needed) in needs {
        let reserve = store.open(RESERVE, OFlags::PATH).and_then(|it| it.metadata());
        let free = free_bytes(disk)?.saturating_add(reserve.map_or(0, |it| it.len()));
        if free < needed {
            return Err(HistoryError::Full { path: path.clone(), bytes: needed - free });
        }
    }
    Ok(())
}
