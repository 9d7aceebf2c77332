//! Remembers which files and folders this cell has created, since some exemptions cover only those.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::long_paths;

/// Beyond this, nothing more is recorded, and so nothing counts as the cell's.
const MAX_ENTRIES: usize = 200_000;
const TRUST_FOR: Duration = Duration::from_millis(1);

/// With its time of birth, since a new file often gets the inode of one that was just removed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FileId(u64, u64, Option<SystemTime>);

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        let file = long_paths::metadata(path).ok()?;
        Some(Self(file.dev(), file.ino(), file.created().ok()))
    }
}

#[derive(Clone, Copy)]
enum Origin {
    /// With all that is in it. The id shows whether the host has replaced it since.
    Created(FileId),
    /// The host's, which the cell has moved here.
    Moved,
}

/// Only the outermost entry of each tree is kept, so the nearest one above a path speaks for it.
#[derive(Default)]
pub(super) struct Created {
    origins: BTreeMap<PathBuf, Origin>,
    is_full: bool,
    /// The folder of the last new entry, if it was the cell's. Should the host have replaced it since, an
    /// entry in it merely fails to count as the cell's.
    last_own_dir: Option<(OsString, Instant)>,
}

/// What must be known from before a rename.
#[derive(Clone, Copy)]
pub(super) struct Move {
    /// As when an editor saves a file, it is no longer the cell's if it replaces one of the host's.
    stays_made: bool,
}

impl Created {
    fn nearest<'a>(&self, path: &'a Path) -> Option<(&'a Path, Origin)> {
        path.ancestors().find_map(|above| Some((above, *self.origins.get(above)?)))
    }

    fn below(&self, dir: &Path) -> impl Iterator<Item = (&PathBuf, &Origin)> {
        self.origins.range(dir.to_owned()..).take_while(move |(path, _)| path.starts_with(dir))
    }

    /// Whether the cell has made `path`, or a folder that holds it.
    pub fn has(&self, path: &Path) -> bool {
        let is_made =
            |(top, origin)| matches!(origin, Origin::Created(id) if FileId::of(top) == Some(id));
        !self.is_full && self.nearest(path).is_some_and(is_made)
    }

    /// Whether `path` is, holds or lies in something of the host's that the cell has moved.
    pub fn has_moved_in(&self, path: &Path) -> bool {
        self.is_full
            || matches!(self.nearest(path), Some((_, Origin::Moved)))
            || self.below(path).any(|(_, origin)| matches!(origin, Origin::Moved))
    }

    fn insert(&mut self, path: PathBuf, origin: Origin) {
        self.is_full |= self.origins.len() >= MAX_ENTRIES;
        self.origins.extend((!self.is_full).then_some((path, origin)));
    }

    pub fn created(&mut self, path: &Path) {
        self.origins.remove(path);
        let Some(dir) = path.parent() else { return };
        let is_fresh = |(known, time): &(OsString, Instant)| {
            known == dir.as_os_str() && time.elapsed() < TRUST_FOR
        };
        if self.last_own_dir.as_ref().is_some_and(is_fresh) {
            return;
        }
        self.last_own_dir = self.has(dir).then(|| (dir.into(), Instant::now()));
        if let Some(id) = self.last_own_dir.is_none().then(|| FileId::of(path)).flatten() {
            self.insert(path.into(), Origin::Created(id));
        }
    }

    pub fn removed(&mut self, path: &Path) {
        self.last_own_dir = None;
        self.origins.remove(path);
    }

    pub fn before_move(&self, from: &Path, to: &Path) -> Move {
        Move { stays_made: self.has(from) && (self.has(to) || !long_paths::exists(to)) }
    }

    pub fn moved(&mut self, from: &Path, to: &Path, Move { stays_made }: Move) {
        self.last_own_dir = None;
        let inside = self.below(from).map(|(path, origin)| (path.clone(), *origin));
        // After an exchange, the other half finds them still there, which errs on the safe side.
        let is_exchange = long_paths::exists(from);
        for (path, origin) in inside.collect::<Vec<_>>() {
            if !is_exchange {
                self.origins.remove(&path);
            }
            let moved = to.join(path.strip_prefix(from).unwrap_or(&path)).components().collect();
            self.insert(moved, origin);
        }
        if stays_made { self.created(to) } else { self.insert(to.into(), Origin::Moved) }
    }
}
