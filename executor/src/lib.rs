//! Runs an agent's Bash and file tool calls in cells that the Linux kernel enforces.
//!
//! ```no_run
//! use serde_json::json;
//! use toolcell_executor::{Call, Cell, CellOptions, NoClient};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // Before any thread starts: a cell is built by a fresh copy of this program.
//!     toolcell_executor::become_cell_if_asked();
//!
//!     tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//!         let cell = Cell::open(CellOptions::new("/srv/repo"), NoClient).await?;
//!         let result = cell.call(Call::new("Bash", json!({"command": "git status"}))).await?;
//!         println!("{}", result.text());
//!         cell.close().await;
//!         Ok(())
//!     })
//! }
//! ```

#![forbid(unsafe_code)]

// The layers. Each uses only those above it, which `ci/layers` checks.
mod lane;

mod model;

mod secrets;

mod plan;

mod leftovers;

mod runtime;

mod report;

mod admit;

mod network;

mod history;

mod jobs;

mod audit;

mod tools;

mod cell;

pub use cell::{Cell, Finished, Program, Running};
pub use history::History;
pub use lane::Lane;
pub use leftovers::remove_leftovers;
pub use model::{
    AUDIT_VERSION, Action, Approval, AuditApproval, AuditEntry, AuditLog, AuditStatus, Caches,
    Call, Ceiling, CellOptions, Change, ChangeCounts, ChangeKind, Client, Content, Denial, Error,
    FileEntry, FileInfo, FileKind, FilePiece, FileRead, FileWrite, HistoryError, ImageSource,
    Isolation, JobOutput, JobStatus, LimitHit, LimitName, LimitOptions, MAX_PIECE_BYTES,
    ModeChange, Network, NoClient, OutputChunk, PendingApproval, PermissionRequest, ProcessOutput,
    ProcessRequest, Remember, Reversal, Secrets, Settled, Step, ToolResult, UndoOptions,
    UndoProgress, Writes,
};
/// Only for the fuzz target.
#[doc(hidden)]
pub use network::head as proxy_head;
pub use plan::{
    Rulebook, Store, StoredProject, check_project_tools, locations, settings_for_credentials,
    state_dir_of,
};
pub use report::Report;
pub use runtime::quote;
pub use secrets::{RedactingStream, Redactor};
pub use toolcell_guest::{ToolEffect, generated_dir_of};
pub use toolcell_policy::{
    Binding, Decision, Exemption, Given, Mode, Problem, SettingSource, Verdict, check_file,
    path_field_of,
};
pub use toolcell_sandbox::{
    Delegation, Exit, Process, SpawnError, Status, Stream, Streams, descriptor_limit,
    raise_descriptor_limit,
};
pub use tools::{ToolDefinition, effect_of, is_tool, tool_definitions};

/// Becomes a cell, and never returns, if this process was started to be one.
///
/// Call it first in `main`, before any thread starts.
pub fn become_cell_if_asked() {
    toolcell_sandbox::become_cell_if_asked(toolcell_guest::PLUGINS);
}
