//! The code of toolcell's own that runs inside a cell.
//!
//! The sandbox builds the walls and knows nothing of rules. It calls into this crate, through
//! [`PLUGINS`], for four things: to judge a write or a program's start, to save what a write destroys, to
//! choose the paths that get a stand-in, and to run a file tool. None of it is asynchronous.
//!
//! This crate is a part of `toolcell-executor`, which re-exports what embedders need.
//!
//! ```no_run
//! // First thing in `main`: the copy of the program that becomes a cell never returns from this.
//! toolcell_sandbox::become_cell_if_asked(toolcell_guest::PLUGINS);
//! ```

#![forbid(unsafe_code)]

mod fs;
mod generated;
mod git;
pub mod history;
mod judge;
mod result;
mod tool;
mod worker;

pub use fs::{open_exactly, open_regular, read_small_file};
pub use generated::generated_dir_of;
pub use git::repository::{common_dir_of, follow_pointer, git_dir_of};
pub use judge::{Effect, Note, Scope, StandInRules, USER_EXCLUDES};
pub use result::{Action, Change, ChangeKind, Content, Denial, ImageSource, ToolResult};
pub use tool::{Editor, Tool, ToolEffect, ToolInfo, parse_input};
pub use worker::{
    FILE_TOOLS, Failure, FileCall, FileDetails, FileEntry, FileInfo, FileKind, FileToolRow,
    Fingerprint, MAX_READ_BYTES, Outcome, RawCall, RawOp, Reply, Request, is_expendable,
    update_text_file, with_real_search_path,
};

/// What the sandbox calls inside a cell.
pub const PLUGINS: toolcell_sandbox::Plugins = toolcell_sandbox::Plugins {
    worker: worker::serve,
    judge: judge::new,
    covers: StandInRules::decode,
};

/// Our locks guard plain data that is whole between statements, so a panic elsewhere is no reason
/// to stop serving.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Unlikely to repeat, but no secret.
pub fn random_id() -> String {
    format!("{:016x}", random_number())
}

fn random_number() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}
