//! The audit log: one line of JSON for each call.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_policy::{Mode, Verdict};

use crate::error::Error;
use crate::lock;
use crate::result::{Action, Change, Denial};

/// The `version` of the lines that this writes.
pub const AUDIT_VERSION: u32 = 1;
/// For a call's outcome, beside its input.
const RESERVED_BYTES: u64 = 64 << 10;

/// One line of the log. Fields may be added without a new version.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AuditEntry {
    /// [`AUDIT_VERSION`].
    pub version: u32,
    /// When the call began, in RFC 3339.
    pub time: String,
    /// Names the cell.
    pub session_id: String,
    /// Its working directory.
    pub workdir: String,
    /// Its mode when the call began.
    pub mode: Mode,
    /// The id of the call.
    pub tool_use_id: String,
    /// The tool; or `job/input`; or `job/exited`, for the end of a background job.
    pub name: String,
    /// The input, as it came.
    pub input: Value,
    /// The input that was judged, if a hook or a translation made it another.
    pub judged_input: Option<Value>,
    /// What the policy said, unless the input was too wrong to ask it.
    pub decision: Option<Verdict>,
    /// The rule that decided.
    pub rule: Option<String>,
    /// Where that rule comes from.
    pub source: Option<String>,
    /// Each question that the call raised.
    pub approvals: Vec<AuditApproval>,
    /// What was refused.
    pub denials: Vec<Denial>,
    /// The files that were changed.
    pub changes: Vec<Change>,
    /// Whether there were more changes.
    pub changes_truncated: bool,
    /// How it ended.
    pub status: AuditStatus,
    /// A command's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// The limit that it ran into.
    pub limit: Option<String>,
    /// The job that it started, or is about.
    pub job_id: Option<String>,
    /// From the call to its result.
    pub duration_ms: f64,
    /// The CPU time of a command, and of the processes that it waited for.
    pub cpu_ms: Option<f64>,
    /// The most memory that one of those held.
    pub peak_memory_bytes: Option<u64>,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditStatus {
    /// It ran and succeeded.
    Ok,
    /// It did not run.
    Refused,
    /// The client cancelled it.
    Cancelled,
    /// It failed.
    #[default]
    #[serde(other)]
    Error,
}

/// A question to the user, and its outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditApproval {
    /// What was asked about.
    pub action: Action,
    /// On what.
    pub target: String,
    /// The rule that asked.
    pub rule: String,
    /// Whether the answer was yes.
    pub allowed: bool,
}

/// A log file, which any number of cells can share.
#[derive(Debug)]
pub struct AuditLog {
    path: PathBuf,
    /// The file, and what has yet to be written to it.
    state: Mutex<(File, Vec<u8>)>,
}

fn open_to_append(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let (metadata, mut last) = (file.metadata()?, [b'\n']);
    if !metadata.is_file() {
        return Err(io::Error::other("it must be a regular file"));
    }
    metadata.len().checked_sub(1).map(|at| file.read_exact_at(&mut last, at)).transpose()?;
    // A line that a crash has torn must not take the next one with it.
    Ok((file, if last == [b'\n'] { Vec::new() } else { b"\n".into() }))
}

impl AuditLog {
    /// Opens it for appending, or creates it, readable by its owner alone.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            io::Result::Ok(Self { state: open_to_append(path)?.into(), path: path.canonicalize()? })
        };
        open().map_err(|cause| Error::Audit { path: path.into(), has_run: false, cause })
    }

    /// Free of links.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes sure that the line of a call with this much input can be written.
    pub(crate) fn reserve(&self, input_bytes: usize) -> Result<(), Error> {
        let (file, unwritten) = &mut *lock(&self.state);
        let mut reserve = || {
            // It may have been rotated or removed.
            if std::fs::metadata(&self.path).ok().map(|now| now.ino())
                != Some(file.metadata()?.ino())
            {
                let (reopened, separator) = open_to_append(&self.path)?;
                (*file, _) = (reopened, unwritten.splice(..0, separator));
            }
            flush(file, unwritten)?;
            let (end, wanted) = (file.metadata()?.len(), 2 * input_bytes as u64 + RESERVED_BYTES);
            if rustix::process::getrlimit(rustix::process::Resource::Fsize)
                .current
                .is_some_and(|limit| end + wanted > limit)
            {
                return Err(Errno::FBIG.into());
            }
            match rustix::fs::fallocate(&*file, FallocateFlags::KEEP_SIZE, end, wanted) {
                Err(Errno::OPNOTSUPP)
                    if rustix::fs::fstatvfs(&*file)
                        .is_ok_and(|disk| disk.f_bavail * disk.f_frsize > wanted) =>
                {
                    Ok(())
                }
                Err(Errno::OPNOTSUPP) => Err(Errno::NOSPC.into()),
                reserved => io::Result::Ok(reserved?),
            }
        };
        reserve().map_err(|cause| Error::Audit { path: self.path.clone(), has_run: false, cause })
    }

    /// What cannot be written is kept, and no call runs until it has been.
    pub(crate) fn append(&self, line: &Value) -> Result<(), Error> {
        let (file, unwritten) = &mut *lock(&self.state);
        unwritten.extend(format!("{line}\n").bytes());
        flush(file, unwritten).map_err(|cause| Error::Audit {
            path: self.path.clone(),
            has_run: true,
            cause,
        })
    }
}

fn flush(mut file: &File, unwritten: &mut Vec<u8>) -> io::Result<()> {
    while !unwritten.is_empty() {
        let written = file.write(unwritten)?;
        unwritten.drain(..written);
    }
    unwritten.shrink_to(4096);
    Ok(())
}
