//! What a client is told of a working directory's history.

use std::io;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use super::Change;

/// One call, job or `toolcell run` that changed something.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Step {
    /// Its number.
    pub step: u64,
    /// When it first changed something, in RFC 3339.
    pub time: String,
    /// The tool.
    pub name: String,
    /// The start of its command, or its file.
    pub summary: String,
    /// The files that it changed, without those in `.git`.
    pub changes: Vec<Change>,
    /// Whether there were more changes than are listed.
    pub changes_truncated: bool,
    /// How many there were.
    pub counts: ChangeCounts,
    /// Whether it has been taken back.
    pub undone: bool,
    /// Whether all that it destroyed was saved, apart from `skipped`.
    pub complete: bool,
    /// Why not.
    pub problem: Option<String>,
    /// The folders in which its changes cannot be undone.
    pub skipped: Vec<String>,
    /// Whether it is still going on. Its changes are listed once it has ended.
    pub running: bool,
    /// Whether its record cannot be read.
    pub damaged: bool,
}

/// How much has changed. A moved folder counts as one file.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ChangeCounts {
    /// New files.
    pub created: u64,
    /// Files with other content, mode or times.
    pub modified: u64,
    /// Files that are gone.
    pub deleted: u64,
    /// Folders that were made, changed or removed.
    pub folders: u64,
    /// Whether anything in a `.git` changed too.
    pub git: bool,
}

/// What to undo or redo.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct UndoOptions {
    /// For an undo: this step and all after it, and not only the last.
    pub to: Option<u64>,
    /// Overwrites what has changed since. That is saved first.
    pub force: bool,
    /// Only says what would happen.
    pub dry_run: bool,
}

/// The outcome of an undo or a redo.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Reversal {
    /// The steps that it is about, in the order in which they are reversed.
    #[serde(skip)]
    pub steps: Vec<Step>,
    /// What it does to the files.
    pub changes: Vec<Change>,
    /// Whether there are more changes than are listed.
    pub changes_truncated: bool,
    /// The paths that have changed since their step ended. If there are any, nothing was done.
    pub conflicts: Vec<String>,
    /// With `force`, those same paths. The next redo or undo brings back what was there.
    pub overwritten: Vec<String>,
    /// The files that stay as they are, since an incomplete step could not save them.
    pub not_restored: Vec<String>,
}

impl Reversal {
    /// The numbers of the steps that were reversed.
    pub fn reversed(&self) -> Vec<u64> {
        self.steps.iter().filter(|_| self.conflicts.is_empty()).map(|step| step.step).collect()
    }
}

/// How far an undo or a redo has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum UndoProgress<'a> {
    /// It has found no obstacle, and is about to begin.
    Planned(&'a Reversal),
    /// This many recorded changes of that many have been reversed.
    Reversed(u64, u64),
}

/// Why the history cannot do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HistoryError {
    /// The cell was opened without it.
    #[error("this cell keeps no history; open it with the option `history`")]
    Off,
    /// There is nowhere to keep it.
    #[error("cannot keep a history: {0}; set TOOLCELL_STATE_DIR to another folder")]
    NoPlace(String),
    /// A later release has written it.
    #[error("the history in {} has format {found}, which only a newer toolcell reads; upgrade, or drop it with `toolcell history clear`", path.display())]
    NewerFormat {
        /// The working directory's store.
        path: PathBuf,
        /// Its version.
        found: u32,
    },
    /// A file of the store is not as it was written.
    #[error("the history is damaged, and nothing was changed: {}: {cause}; `toolcell history clear` drops it", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The tree could change meanwhile.
    #[error("{0} is running in this folder, so nothing was changed; try again when it has ended")]
    Busy(&'static str),
    /// It has no such step.
    #[error("there is no step {0} in this folder's history; `toolcell history` lists them")]
    UnknownStep(u64),
    /// An undo would not fit.
    #[error("the disk of {} is too full, so nothing was changed; free {} MiB there", path.display(), bytes.div_ceil(1 << 20))]
    Full {
        /// The store or the working directory.
        path: PathBuf,
        /// How much is lacking.
        bytes: u64,
    },
    /// An undo or a redo has stopped halfway.
    #[error("stopped at {}: {cause}; nothing is lost, and the same command finishes the work", path.display())]
    Stopped {
        /// Where.
        path: PathBuf,
        /// What the kernel answered.
        cause: io::Error,
    },
    /// The store cannot be read or written.
    #[error("cannot use the history: {0}")]
    Io(#[from] io::Error),
}

impl HistoryError {
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Off => "no_history",
            Self::Busy(_) => "history_busy",
            Self::UnknownStep(_) => "unknown_step",
            Self::NewerFormat { .. } | Self::Damaged { .. } => "history_unreadable",
            Self::NoPlace(_) | Self::Full { .. } | Self::Stopped { .. } | Self::Io(_) => {
                "history_failed"
            }
        }
    }
}
