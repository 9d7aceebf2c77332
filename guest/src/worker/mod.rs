//! The file worker: a process in the cell that runs the file tools, behind the same walls as Bash.

mod atomic;
mod change;
mod encoding;
mod fingerprint;
mod for_hooks;
mod image;
mod patterns;
mod raw;
mod replace;
mod rewrite;
mod swap;
mod tools;
mod walk;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolcell_policy::{Walls, path_to_text};

pub use self::atomic::update_text_file;
pub use self::fingerprint::Fingerprint;
pub use self::for_hooks::FileDetails;
pub use self::raw::{FileEntry, FileInfo, FileKind, RawCall, RawOp};
pub use self::swap::is_expendable;
pub use self::tools::{FILE_TOOLS, FileCall, FileToolRow, MAX_READ_BYTES, with_real_search_path};
use crate::result::ToolResult;
use crate::tool::Editor;

/// The largest file that Edit changes, and that is compared by content.
const MAX_EDIT_BYTES: u64 = 64 << 20;

/// What the server tells the worker of a call, besides the tool's input.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The name of a row of [`FILE_TOOLS`].
    pub tool: String,
    /// Absolute and free of symbolic links. It replaces the path in the input.
    pub path: Vec<u8>,
    /// The file as the model last saw it.
    pub seen: Option<Fingerprint>,
    /// Whose words to use in advice.
    pub editor: Editor,
    /// For a write: the server chooses how temporary names start, so that it can clean up after a kill.
    pub temporary: String,
    /// For a search: the rules that hide files from it.
    pub walls: Option<Walls>,
    /// For Read: the most text to show.
    pub read_bytes: usize,
    /// Whether hooks want [`FileDetails`].
    pub has_hooks: bool,
    /// Set for a raw method, which `tool` is judged as. Its input is the bytes to write.
    pub raw: Option<RawOp>,
}

/// The worker's answer.
pub type Reply = Result<Outcome, Failure>;

/// What a tool that succeeded has to say.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// For the model.
    pub result: ToolResult,
    /// The file as the model now knows it.
    pub seen: Option<Fingerprint>,
    /// What a raw method has read. It follows the JSON, on a line of its own.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl Outcome {
    fn new(result: ToolResult, seen: Option<Fingerprint>) -> Self {
        Self { result, seen, bytes: Vec::new() }
    }

    /// Reads the worker's answer.
    pub fn decode(mut message: Vec<u8>) -> Option<Reply> {
        let end = memchr::memchr(b'\n', &message)?;
        let reply: Reply = serde_json::from_slice(&message[..end]).ok()?;
        message.drain(..=end);
        Some(reply.map(|outcome| Self { bytes: message, ..outcome }))
    }
}

/// Why a tool failed. Each holds a message for the model.
#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    /// The file would be over the cell's limit.
    TooLarge(String),
    /// The disk is full.
    Full(String),
    /// The worker did not answer, and may have left temporary files.
    CutShort(String),
    /// A system call of a raw method has failed.
    System {
        /// What the kernel answered.
        errno: i32,
        /// What was tried.
        message: String,
    },
    /// Anything else.
    Other(String),
}

impl Failure {
    fn from_io(error: &io::Error, verb: &str, path: &Path) -> Self {
        let name = path_to_text(path);
        let message = format!("Cannot {verb} {name}: {error}.");
        match error.kind() {
            _ if error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error()) => {
                Self::Other(format!(
                    "Cannot {verb} {name}: its symbolic links form a loop, or lead through /proc/self. Use Bash."
                ))
            }
            io::ErrorKind::PermissionDenied => {
                Self::Other(format!("{message} Check its mode and owner with ls -l."))
            }
            io::ErrorKind::FileTooLarge => {
                Self::TooLarge(format!("{message} The file is unchanged."))
            }
            io::ErrorKind::QuotaExceeded => Self::System {
                errno: libc::EDQUOT,
                message: format!("{message} The file is unchanged."),
            },
            io::ErrorKind::StorageFull => Self::Full(format!(
                "{message} The file is unchanged. Free some space and try again."
            )),
            io::ErrorKind::NotFound => {
                Self::Other(format!("{name} does not exist. Check the path, or find it with Glob."))
            }
            _ => Self::Other(message),
        }
    }
}

/// Answers one message of [`FileCall::encode`].
pub(crate) fn serve(message: &[u8]) -> Vec<u8> {
    let reply = run(message);
    let mut answer = serde_json::to_vec(&reply).unwrap_or_default();
    answer.push(b'\n');
    answer.extend(reply.map(|outcome| outcome.bytes).unwrap_or_default());
    answer
}

fn run(message: &[u8]) -> Reply {
    let (header, input) = message.split_at(memchr::memchr(b'\n', message).unwrap_or_default());
    let request: Request =
        serde_json::from_slice(header).map_err(|error| Failure::Other(error.to_string()))?;
    let row = FILE_TOOLS.iter().find(|row| row.info.name == request.tool);
    let row = row.ok_or_else(|| Failure::Other(format!("{} is no file tool.", request.tool)))?;
    let (path, has_hooks) = (PathBuf::from(OsStr::from_bytes(&request.path)), request.has_hooks);
    let work = || match request.raw {
        Some(op) => raw::run(op, input.get(1..).unwrap_or_default(), &path, &request),
        None => (row.run)(input, &path, request),
    };
    if has_hooks { for_hooks::with_details(&path, row.info.name, work) } else { work() }
}
