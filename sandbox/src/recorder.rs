//! The trait through which the embedding program saves what a change is about to destroy.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::kind::Kind;

/// What a [`Recorder`] is made from. The two folders are opened on the host, since a file cannot be
/// linked from a cell's mount to another. Only init holds them.
#[derive(Debug)]
#[non_exhaustive]
pub struct Archive {
    /// The folder whose changes are saved. It must be a writable grant.
    pub tree: OwnedFd,
    /// Where they are saved. Init may create, read, write and remove files below it.
    pub store: OwnedFd,
    /// The store's path, free of links. The broker opens nothing there for a command.
    pub store_path: PathBuf,
    /// For [`crate::Judge::recorder`].
    pub settings: Vec<u8>,
}

impl Archive {
    /// With these fields.
    pub fn new(tree: OwnedFd, store: OwnedFd, store_path: PathBuf, settings: Vec<u8>) -> Self {
        Self { tree, store, store_path, settings }
    }
}

/// A change that the broker is about to make in a writable grant. Paths are as in [`crate::Write`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Intent<'a> {
    /// A new entry.
    Create(&'a Path, Kind),
    /// The file at the first path gets the second as another name.
    Link(&'a Path, &'a Path),
    /// An entry is removed.
    Remove(&'a Path),
    /// Any byte of a regular file may change from now on.
    Overwrite(&'a Path),
    /// A regular file may grow. If its descriptor is used for more, an `Overwrite` comes first.
    Append(&'a Path),
    /// Its mode or its times change.
    Attributes(&'a Path),
    /// An entry moves from the first path to the second, and replaces what is there.
    Rename(&'a Path, &'a Path),
    /// Two entries swap their paths.
    Exchange(&'a Path, &'a Path),
}

/// The [`crate::Work`] that a process belongs to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Author {
    /// The same for all its processes. 0 if the host cannot tell.
    pub id: u64,
    /// The host's description. Empty if the host cannot tell.
    pub label: Vec<u8>,
    /// Whether the host may still call [`crate::Cell::finish_work`] for it. If not, the process was left running.
    pub is_awaited: bool,
}

/// Runs in the cell's init. No process of the cell can add, move or remove an entry meanwhile.
pub trait Recorder {
    /// Runs after a change has been allowed. An error fails the change. Returns a number for
    /// [`crate::Work::number`], if this is its author's first change.
    fn before(&mut self, author: &Author, intent: Intent<'_>) -> io::Result<Option<u64>>;

    /// Hears what became of the last intent. It also runs when there was none.
    fn after(&mut self, has_happened: bool);

    /// The host's answer from [`crate::Cell::finish_work`].
    fn finish(&mut self, author: u64, has_left_processes: bool) -> Vec<u8>;

    /// Runs whenever init wakes. Returns how soon it must run again, or `None` if no work is unfinished.
    fn tick(&mut self) -> Option<Duration>;

    /// The cell is closing, and nothing more will change.
    fn close(&mut self);
}
