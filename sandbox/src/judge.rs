//! The traits that the embedding program implements: `Judge` above all. They run in the cell's own processes.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::kind::Kind;

/// The embedding program's parts of a cell. See [`crate::become_cell_if_asked`].
#[derive(Clone, Copy)]
pub struct Plugins {
    /// Turns one request into one reply. See [`crate::Worker`].
    pub worker: fn(&[u8]) -> Vec<u8>,
    /// Makes the judge from [`crate::Spec::rules`].
    pub judge: fn(&crate::Spec) -> Option<Box<dyn Judge>>,
    /// Makes the stand-ins from [`crate::Spec::covers`].
    pub covers: fn(&[u8]) -> Option<Box<dyn Covers>>,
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

/// What is known of a [`Write`] besides its paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail<'a> {
    /// Nothing.
    None,
    /// It is an open, which adds to the file's end or else may replace its content.
    Open {
        /// Whether it has `O_APPEND`.
        appends: bool,
    },
    /// It makes a symbolic link with this text.
    SymbolicLink(&'a [u8]),
    /// It is either half of giving this file a second name.
    HardLink(&'a Path),
    /// It is the second half of an exchange, whose first has just been allowed.
    OtherHalf,
    /// It is a change of mode to the one that the file has.
    SameMode,
}

/// The process that a judge is asked about. Each answer costs a look into `/proc`.
pub trait Actor {
    /// The file that it was loaded from.
    fn program(&mut self) -> Option<PathBuf>;
    /// Its name and arguments, which it is able to change.
    fn argv(&mut self) -> Vec<OsString>;
    /// What `path` names for this process, with every link before the last name resolved, and with
    /// `follow` that one too. `None` if there is no such entry.
    fn locate(&mut self, path: &Path, follow: bool) -> io::Result<Option<PathBuf>>;
}

/// How a file is opened that is judged by what is written to it. The process gets a private copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The copy's content goes into the file. A new file is there, empty, in the meantime.
    InPlace,
    /// For a new file: the copy itself gets the name, so what `fstat` said of it stays true.
    AsNewFile,
    /// The process waits a moment, and then the judge is asked again.
    NotYet,
}

/// A staged write whose copy has been closed.
#[non_exhaustive]
pub struct Staged<'a> {
    /// The real file.
    pub path: &'a Path,
    /// What the judge chose for it.
    pub stage: Stage,
    /// Whether the open made the file.
    pub is_new: bool,
    /// What the real file holds.
    pub former: &'a [u8],
    /// What the copy holds, or `None` for a removal that was [put off](Judge::puts_off_removal).
    pub content: Option<&'a [u8]>,
    /// Whether the process has changed the copy's mode.
    pub changes_mode: bool,
}

/// What a process reads in place of a hidden file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Blank {
    /// The content.
    pub text: Vec<u8>,
    /// The note for the record of a call that reads it. An empty one is not recorded.
    pub note: Vec<u8>,
}

impl Blank {
    /// With these fields.
    pub fn new(text: Vec<u8>, note: Vec<u8>) -> Self {
        Self { text, note }
    }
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
    /// For a rename, a hard link or a staged write: install these bytes, which were checked, since the file could still change.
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
    /// The open fails, and this note is reported.
    Refusal(Vec<u8>),
}

/// Rules on what processes do. No process of the cell can add, move or remove an entry while one of
/// these methods runs.
pub trait Judge {
    /// Rules on a change in a writable grant or a private folder.
    fn write(&self, write: Write<'_>) -> Ruling;
    /// The same, for a judge that goes by more than paths. The broker asks this wherever it knows the process.
    fn write_by(&self, _actor: &mut dyn Actor, write: Write<'_>, _detail: Detail<'_>) -> Ruling {
        self.write(write)
    }

    /// The note to report for a change in a read-only grant, in place of the usual refusal.
    fn note_on_read_only(&self, _actor: &mut dyn Actor, _write: Write<'_>) -> Option<Vec<u8>> {
        None
    }

    /// The note to report when a command of a cell without namespaces asks for a UDP or other datagram socket.
    fn note_on_udp(&self) -> Option<Vec<u8>> {
        None
    }

    /// Rules on reading a file. It is asked only in a cell that has stand-ins and no mounts for them.
    fn read(&self, _path: &Path) -> Ruling {
        Ruling::Refuse(Vec::new())
    }

    /// What `actor` gets in place of a refusal by [`Judge::read`].
    fn blank_for(&self, _actor: &mut dyn Actor, _path: &Path) -> Option<Blank> {
        None
    }

    /// Whether an entry that [`Covers::cover_for`] would hide is the cell's own work, and stays in view.
    fn is_own(&self, _path: &Path) -> bool {
        false
    }

    /// Runs after a change has been allowed, just before it is made. An error fails the change.
    fn prepare(&mut self, _write: Write<'_>) -> io::Result<()> {
        Ok(())
    }

    /// Hears of a change that has been made.
    fn done(&mut self, write: Write<'_>);

    /// Whether a file that is opened for this write is judged by what is written, in place of
    /// [`Judge::write_by`].
    fn stage(&self, _actor: &mut dyn Actor, _write: Write<'_>, _: Detail<'_>) -> Option<Stage> {
        None
    }

    /// Whether removing this file only seems to succeed. Unless its call writes the file again, the
    /// removal is judged when the call ends.
    fn puts_off_removal(&self, _path: &Path) -> bool {
        false
    }

    /// Rules on a staged write. While the host is asked, the rest of its call waits.
    fn rule_on_staged(&self, _staged: &Staged<'_>) -> Ruling {
        Ruling::Refuse(Vec::new())
    }

    /// Hears that a new entry was refused, or that a staged write has not reached its file. Returns whether
    /// the judge has put back what was removed to make room for it.
    fn dropped(&mut self, _path: &Path) -> bool {
        false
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

    /// Makes the recorder of a cell that was launched [with an archive](crate::Launch::with_archive).
    fn recorder(&self, _archive: crate::Archive) -> io::Result<Box<dyn crate::Recorder>> {
        Err(io::ErrorKind::Unsupported.into())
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
    /// The same, while the process that starts the program is still what it was before.
    fn exec_by(
        &self,
        _actor: &mut dyn Actor,
        names: &[OsString],
        arguments: &[OsString],
    ) -> Ruling {
        self.exec(names, arguments)
    }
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

/// Which paths get a stand-in, or are made read-only.
pub trait Covers {
    /// What to mount over a path whose folder has none.
    fn cover_for(&self, path: &Path, is_dir: bool) -> Option<Cover>;
    /// Whether anything inside this folder could need a stand-in.
    fn may_cover_inside(&self, dir: &Path) -> bool;
    /// An entry about a hidden path, or the target of a hidden link, for the file [`crate::HIDDEN_LIST`].
    fn list_entry(&self, path: &Path) -> Vec<u8>;

    /// Whether a hidden folder gets one stand-in as a whole, so that not even the names in it show.
    fn hides_names_in(&self, _dir: &Path) -> bool {
        false
    }

    /// What the stand-in for a hidden file lets commands read. Without this, they cannot open it.
    fn blank_for(&self, _path: &Path) -> Option<Blank> {
        None
    }

    /// What the file [`crate::HIDDEN_LIST`] starts with.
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
