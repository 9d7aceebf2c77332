//! Long-lived Linux cells: namespaces, Landlock, seccomp and resource limits.
//!
//! A [`Cell`] is set up once, by a fresh single-threaded copy of the calling program, and then
//! starts commands for little more than the cost of `exec`. This crate knows nothing of agents or
//! of rule syntax.
//!
//! ```no_run
//! use toolcell_sandbox::{Cell, Command, Spec, View};
//!
//! # async fn demo(spec: Spec, command: Command) -> Result<(), toolcell_sandbox::Error> {
//! // First thing in `main`: the copy that builds a cell never returns from this call.
//! toolcell_sandbox::become_cell_if_asked(|request| request.to_vec());
//!
//! let cell = Cell::open(&spec).await?;
//! let mut process = cell.spawn(View::Writable, &command, &Default::default()).await?;
//! println!("{:?}", process.wait().await.status);
//! # Ok(()) }
//! ```

mod error;
mod host;
mod inside;
mod message;
mod spec;
#[allow(unsafe_code)]
mod sys;
mod wire;

pub use error::{Error, SetupError, Step};
pub use host::{Cell, Process, Stream, Streams, Worker};
pub use inside::{WorkerFn, become_cell_if_asked};
pub use message::{
    CallId, Command, Exit, Freeze, Limit, SpawnError, Status, StoppedCall, Unenforced,
};
pub use spec::{Grant, Limits, OUTPUT_DIR, OUTPUT_DIR_BYTES, REPORT_DIR, SYSTEM_DIRS, Spec, View};
