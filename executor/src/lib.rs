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

mod aside;
mod audit;
mod bash;
mod call;
mod cell;
mod error;
mod files;
mod git;
mod hooks;
mod jobs;
mod judge;
mod leftovers;
mod network;
mod project_tools;
mod rulebook;
mod secrets;
mod tools;
mod view;

pub use aside::Lane;
pub use audit::{AUDIT_VERSION, AuditApproval, AuditEntry, AuditLog, AuditStatus};
pub use call::report::Report;
pub use call::result::{Action, Change, ChangeKind, Content, Denial, ImageSource, ToolResult};
pub use call::{Call, OutputChunk};
pub use cell::ceiling::Ceiling;
pub use cell::client::{Approval, Client, NoClient, PendingApproval, PermissionRequest, Remember};
pub use cell::limits::{LimitName, LimitOptions};
pub use cell::options::{Caches, CellOptions, Isolation, Network, Secrets, Writes};
pub use cell::{Cell, ModeChange};
pub use error::Error;
pub use jobs::{JobOutput, JobStatus};
pub use leftovers::remove_leftovers;
/// Only for the fuzz target.
#[doc(hidden)]
pub use network::head as proxy_head;
pub use project_tools::check_project_tools;
pub use rulebook::{Rulebook, locations};
pub use secrets::{RedactingStream, Redactor};
pub use toolcell_policy::{
    Binding, Decision, Exemption, Given, Mode, Problem, SettingSource, Verdict, check_file,
};
pub use toolcell_sandbox::{
    Delegation, Exit, Process, SpawnError, Status, Stream, Streams, descriptor_limit,
    raise_descriptor_limit,
};
pub use tools::{ToolDefinition, is_tool, tool_definitions};
pub use view::store::{Store, StoredProject};

/// Becomes a cell, and never returns, if this process was started to be one.
///
/// Call it first in `main`, before any thread starts.
pub fn become_cell_if_asked() {
    let plugins = toolcell_sandbox::Plugins {
        worker: files::serve,
        judge: judge::new,
        covers: judge::CoverRules::decode,
    };
    toolcell_sandbox::become_cell_if_asked(plugins);
}

/// Our locks guard plain data that is whole between statements, so a panic elsewhere is no reason
/// to stop serving.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Unlikely to repeat, but no secret.
fn random_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(()))
}
