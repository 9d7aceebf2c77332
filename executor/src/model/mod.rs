//! The data that passes between the layers and to the embedder: calls, results, options and errors.

mod audit;
mod call;
mod client;
pub(crate) mod dialects;
mod error;
mod history;
mod job;
mod limits;
mod notes;
mod options;
mod raw;

use std::pin::Pin;
pub use toolcell_guest::{
    Action, Change, ChangeKind, Content, Denial, FileEntry, FileInfo, FileKind, ImageSource,
    ToolResult,
};

pub(crate) use self::audit::AuditDraft;
pub use self::audit::{AUDIT_VERSION, AuditApproval, AuditEntry, AuditLog, AuditStatus};
pub use self::call::{Call, OutputChunk, Settled};
pub use self::client::{Approval, Client, NoClient, PendingApproval, PermissionRequest, Remember};
pub use self::error::Error;
pub use self::history::{ChangeCounts, HistoryError, Reversal, Step, UndoOptions, UndoProgress};
pub(crate) use self::job::code_and_signal;
pub use self::job::{JobOutput, JobStatus, ModeChange};
pub use self::limits::{LimitHit, LimitName, LimitOptions};
pub(crate) use self::limits::{MIB, Reached, explain_limit};
pub(crate) use self::notes::Notes;
pub(crate) use self::options::{ALL_SOURCES, NEED_NAMESPACES};
pub use self::options::{Caches, Ceiling, CellOptions, Isolation, Network, Secrets, Writes};
pub(crate) use self::raw::RawMethod;
pub use self::raw::{
    FilePiece, FileRead, FileWrite, MAX_PIECE_BYTES, ProcessOutput, ProcessRequest,
};

/// A future in a trait object.
pub(crate) type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
