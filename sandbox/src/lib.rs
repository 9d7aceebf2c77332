//! Long-lived Linux cells: namespaces, Landlock, seccomp and resource limits.
//!
//! A [`Cell`] is set up once, by a fresh single-threaded copy of the calling program, and then
//! starts commands for little more than the cost of `exec`. This crate knows nothing of agents or
//! of rule syntax.
//!
//! ```no_run
//! use toolcell_sandbox::{Cell, Command, Plugins, Spec, View};
//!
//! # async fn demo(plugins: Plugins, spec: Spec, command: Command) -> Result<(), toolcell_sandbox::Error> {
//! // First thing in `main`: the copy that builds a cell never returns from this call.
//! toolcell_sandbox::become_cell_if_asked(plugins);
//!
//! let cell = Cell::open(&spec).await?;
//! let mut process = cell.spawn(View::Writable, &command, &Default::default(), None).await?;
//! println!("{:?}", process.wait().await.status);
//! # Ok(()) }
//! ```

mod cgroup;
mod error;
mod host;
mod inside;
mod judge;
mod kind;
mod long_path;
mod message;
mod recorder;
mod spec;
#[allow(unsafe_code)]
mod sys;
mod wire;

pub use cgroup::Delegation;
pub use error::{Error, SetupError, SpawnError, Step};
pub use host::{
    Asker, Cell, Launch, Process, Router, Stream, Streams, Work, Worker, descriptor_limit,
    raise_descriptor_limit,
};
pub use inside::{become_cell_if_asked, check_private, remove_tree, sweep_abandoned};
pub use judge::{
    Actor, Blank, Cover, Covers, Detail, Judge, Look, Plugins, Reading, Ruling, Stage, Staged,
    Substitute, Write,
};
pub use kind::Kind;
pub use long_path::{open_long_path, open_long_path_at};
pub use message::{
    CallId, Change, Command, DiskLimit, Exit, Freeze, Limit, MAX_REFUSALS, Outgoing, Programs,
    Record, Refusal, Status, StoppedCall, Unenforced, Usage,
};
pub use recorder::{Archive, Author, Intent, Recorder};
/// An earlier name.
pub use spec::LandlockOnly as Shared;
pub use spec::{
    Cache, Grant, HIDDEN_LIST, Home, Isolation, LandlockOnly, Limits, NAME_ADDRESSES, OUTPUT_DIR,
    OUTPUT_DIR_BYTES, OWN_DIR, REPORT_DIR, SHARE_DIR, SYSTEM_DIRS, Spec, View,
};
pub use sys::lease::is_open_for_writing;
