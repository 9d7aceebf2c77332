//! The history's store, and the recorder that fills it from inside a cell. The executor reads it and undoes steps.
//!
//! A step is a journal: the changes in the order in which they were made, each with what it destroyed, and
//! then how the step left each path. Undo replays a journal backwards, and writes a new one as it goes.
//! Redo does the same to that one. `docs/history-format.md` has the format.

mod cover;
mod format;
mod frames;
mod git;
mod journal;
mod known;
mod moves;
mod recorder;
mod seal;
mod store;
mod tree;

pub use self::cover::Cover;
pub use self::format::{
    Content, Ending, Header, Label, Meta, Net, Op, Outcome, Record, Saved, Settings, Tally, Time,
    Trailer, What,
};
pub use self::frames::{Reader, is_damage};
pub use self::git::{
    digest_of_index, index_digest, is_git_object, is_in_git_dir, is_index, objects_dir_of,
};
pub use self::journal::{INCOMPLETE_MODE, Journal};
pub(crate) use self::recorder::StepRecorder;
pub use self::seal::{Trust, seal};
pub use self::store::{Counters, Folder, Locked, RESERVE, Store, free_bytes};
pub use self::tree::{Entry, Tree};
