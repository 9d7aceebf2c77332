//! What a cell asks of the program that embeds it. These run inside the cell's own processes.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The embedding program's parts of a cell. See [`crate::become_cell_if_asked`].
#[derive(Clone, Copy)]
pub struct Plugins {
    /// Turns one request into one reply. See [`crate::Worker`].
    pub worker: fn(&[u8]) -> Vec<u8>,
    /// Makes the judge from [`crate::Spec::rules`].
    pub judge: fn(&crate::Spec) -> Option<Box<dyn Judge>>,
    /// Makes the covers from [`crate::Spec::covers`].
    pub covers: fn(&[u8]) -> Option<Box<dyn Covers>>,
}

/// The sort of a folder's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A folder.
    Dir,
    /// A symbolic link.
    Link,
    /// Anything else.
    File,
}

/// A change to the file system. Paths are absolute, with every link before the last name resolved.
#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    /// A new entry.
    Create(&'a Path, Kind),
    /// Opening a file for writing, or giving it a second name.
    Modify(&'a Path),
    /// A change of mode or extended attributes.
    Metadata(&'a Path, Kind),
    /// Removing an entry.
    Remove(&'a Path, Kind),
    /// Moving an entry from the first path to the second, with all that is inside it.
    Rename(&'a Path, &'a Path, Kind),
}

/// A judge's answer. A note is the judge's own explanation, which reaches the host unchanged.
#[derive(Debug)]
pub enum Ruling {
    /// Go ahead.
    Allow,
    /// Refuse, and report this note.
    Refuse(Vec<u8>),
    /// Make the process wait while the host is asked each note in turn, and go ahead if it approves
    /// them all. A note is asked once for each call.
    Ask(Vec<Vec<u8>>),
    /// For a rename: install these bytes, which were checked, since the file could still change.
    Install(Vec<u8>),
}

/// A regular file that a program is opening with `O_RDONLY` and no other flag.
#[non_exhaustive]
pub struct Reading<'a> {
    /// Its path, with every link before the last name resolved.
    pub path: &'a Path,
    /// The file itself.
    pub file: &'a File,
    /// The program's own file.
    pub program: &'a Path,
    /// The program's current folder.
    pub cwd: &'a Path,
}

/// What a program gets in place of a file.
#[non_exhaustive]
pub enum Substitute {
    /// A file in memory.
    Content {
        /// What it holds.
        bytes: Vec<u8>,
        /// Its modification time.
        modified: SystemTime,
    },
    /// The program waits a moment, and then the judge is asked again.
    NotYet,
}

/// Rules on what processes do. No process of the cell can add, move or remove an entry while one of
/// these methods runs.
pub trait Judge {
    /// Rules on a change in a writable grant or a private folder.
    fn write(&self, write: Write<'_>) -> Ruling;
    /// Rules on reading a file. It is asked only in a cell that has covers and no mounts for them.
    fn read(&self, _path: &Path) -> Ruling {
        Ruling::Refuse(Vec::new())
    }

    /// Runs after a change has been allowed, just before it is made. An error fails the change.
    fn prepare(&mut self, _write: Write<'_>) -> io::Result<()> {
        Ok(())
    }

    /// Hears of a change that has been made.
    fn done(&mut self, write: Write<'_>);

    /// Whether a file that is opened for this write is judged by what is written, in place of
    /// [`Judge::write`]. The process gets a private copy; a new file is created empty meanwhile.
    fn stages(&self, _write: Write<'_>) -> bool {
        false
    }

    /// Rules on such a copy, once it is closed. Nobody can be asked any more, so a question is a refusal.
    fn staged_content(&self, _path: &Path, _content: &[u8]) -> Ruling {
        Ruling::Refuse(Vec::new())
    }

    /// The note that tells the host of a staged write that was lost to an error.
    fn note_on_dropped(&self, _path: &Path, _error: &io::Error) -> Vec<u8> {
        Vec::new()
    }

    /// Whether [`Judge::substitute`] can ever give anything. If so, each such open passes the broker.
    fn has_substitutes(&self) -> bool {
        false
    }

    /// A quick look at the last name of a path, before [`Judge::substitute`] is asked.
    fn may_substitute(&self, _name: &[u8]) -> bool {
        false
    }

    /// What a program reads in place of a file in a grant or a private folder; `None` for the file itself.
    fn substitute(&mut self, _reading: Reading<'_>) -> Option<Substitute> {
        None
    }

    /// Whether a file that is created with `O_EXCL` is a lock, to be removed if its call is ended.
    fn is_lock(&self, _path: &Path) -> bool {
        false
    }

    /// Whether a change to this path is among the first to be left out of a list that is too long.
    fn is_generated(&self, _path: &Path) -> bool {
        false
    }
    /// Whether a change to this path belongs in [`crate::Record::changes`].
    fn is_worth_listing(&self, path: &Path) -> bool;
    /// Rules on a program that is known by any of `names`.
    fn exec(&self, names: &[OsString], arguments: &[OsString]) -> Ruling;
}

/// What to mount over a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cover {
    /// An unreadable stand-in with the same size and modification time; for a folder, over each file in it.
    Hide,
    /// The path itself, read-only.
    Seal,
}

/// What a stand-in shows of the file that it hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Look {
    /// Its length.
    pub size: u64,
    /// When it was last changed.
    pub modified: SystemTime,
    /// Whether its owner may run it.
    pub is_executable: bool,
}

/// Which paths are covered.
pub trait Covers {
    /// The cover for a path whose folder has none.
    fn cover_for(&self, path: &Path, is_dir: bool) -> Option<Cover>;
    /// Whether anything inside this folder could need a cover.
    fn may_cover_inside(&self, dir: &Path) -> bool;
    /// An entry about a hidden path, or the target of a hidden link, for the file [`crate::HIDDEN_LIST`].
    fn list_entry(&self, path: &Path) -> Vec<u8>;

    /// What that file starts with.
    fn list_start(&self) -> Vec<u8> {
        Vec::new()
    }

    /// A file that may say how the stand-in for `path` should look. It is watched for changes.
    fn record_of(&self, _path: &Path) -> Option<PathBuf> {
        None
    }

    /// What `record` says of each of `paths`, in order. Without an answer, a stand-in looks like its file.
    fn recorded_looks(&self, _record: &Path, _paths: &[&Path]) -> Vec<Option<Look>> {
        Vec::new()
    }
}
