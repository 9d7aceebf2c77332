//! The file tools. All but `server` and `allow_rule` runs in a worker, behind the same walls as Bash.

mod allow_rule;
mod atomic;
mod edit;
mod encoding;
mod fingerprint;
mod for_hooks;
mod glob;
mod grep;
mod image;
mod notebook;
mod patterns;
mod read;
mod replace;
mod rewrite;
mod server;
mod swap;
mod walk;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use serde::{Deserialize, Serialize};
use toolcell_policy::{Walls, path_to_text};

pub(crate) use self::allow_rule::save_allow_rule;
use self::fingerprint::Fingerprint;
pub(crate) use self::for_hooks::FileDetails;
pub(crate) use self::server::FileMemory;
pub(crate) use self::swap::is_expendable;
use crate::call::result::ToolResult;
use crate::tools::FileTool;
use crate::tools::dialects::Editor;

/// The largest file that Edit changes, and that is compared by content.
const MAX_EDIT_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    /// Absolute and free of symbolic links. It replaces the path in `tool`.
    pub path: Vec<u8>,
    /// The file as the model last saw it.
    pub seen: Option<Fingerprint>,
    pub editor: Editor,
    /// For a write: the server chooses how temporary names start, so that it can clean up after a kill.
    pub temporary: String,
    /// For a search: the rules that hide files from it.
    pub walls: Option<Walls>,
    /// For Read: the most text to show.
    pub read_bytes: usize,
    /// Whether hooks want [`FileDetails`].
    pub has_hooks: bool,
    pub tool: FileTool,
}

pub(crate) type Reply = Result<Outcome, Failure>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub result: ToolResult,
    /// The file as the model now knows it.
    pub seen: Option<Fingerprint>,
}

/// Each holds a message for the model.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Failure {
    TooLarge(String),
    Full(String),
    /// The worker did not answer, and may have left temporary files.
    CutShort(String),
    Other(String),
}

impl Failure {
    fn from_io(error: &io::Error, verb: &str, path: &Path) -> Self {
        let message = format!("Cannot {verb} {}: {error}.", path_to_text(path));
        match error.kind() {
            _ if error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error()) => {
                Self::Other(format!(
                    "Cannot {verb} {}: its symbolic links form a loop, or lead through /proc/self. Use Bash.",
                    path_to_text(path)
                ))
            }
            io::ErrorKind::PermissionDenied => {
                Self::Other(format!("{message} Check its mode and owner with ls -l."))
            }
            io::ErrorKind::FileTooLarge => {
                Self::TooLarge(format!("{message} The file is unchanged."))
            }
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full(format!(
                "{message} The file is unchanged. Free some space and try again."
            )),
            io::ErrorKind::NotFound => Self::Other(format!(
                "{} does not exist. Check the path, or find it with Glob.",
                path_to_text(path)
            )),
            _ => Self::Other(message),
        }
    }
}

/// Answers one request.
pub(crate) fn serve(request: &[u8]) -> Vec<u8> {
    let reply = serde_json::from_slice(request)
        .map_err(|error| Failure::Other(error.to_string()))
        .and_then(run);
    serde_json::to_vec(&reply).unwrap_or_default()
}

fn run(
    Request { path, seen, editor, temporary, walls, read_bytes, has_hooks, tool }: Request,
) -> Reply {
    let terms = edit::Terms { seen, editor, temporary: &temporary };
    let path = Path::new(OsStr::from_bytes(&path));
    if tool.writes() && tool.path().ends_with('/') {
        return Err(Failure::Other(format!("{} names a folder. Name a file.", tool.path())));
    }
    let work = || match &tool {
        FileTool::Read(input) => read::run(path, input, read_bytes),
        FileTool::Write(input) => edit::write(path, &input.content, terms),
        FileTool::Edit(input) => edit::edit(path, &input.edits, terms),
        FileTool::Notebook(input) => edit::edit_notebook(path, input, terms),
        FileTool::Glob(input) if input.as_tree => {
            glob::tree(path, walls.unwrap_or_default()).map(|result| Outcome { result, seen: None })
        }
        FileTool::Glob(input) => glob::run(path, input, walls.unwrap_or_default())
            .map(|result| Outcome { result, seen: None }),
        FileTool::Grep(input) => grep::run(path, input, walls.unwrap_or_default())
            .map(|result| Outcome { result, seen: None }),
    };
    if has_hooks { for_hooks::with_details(path, &tool, work) } else { work() }
}

/// Refuses symbolic links: the server has resolved them, so one that is met now was swapped in.
pub(crate) fn open_exactly(path: &Path, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::openat2(
        CWD,
        path,
        flags | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?
    .into())
}

/// Opens a regular file for reading. A FIFO or a device is refused without being opened, since
/// opening one can block or disturb whoever is at its other end.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    let check = |file: File| match file.metadata()? {
        metadata if metadata.is_file() => Ok(file),
        metadata if metadata.is_dir() => {
            Err(io::Error::other("it is a folder; list it with Glob or with ls in Bash"))
        }
        _ => Err(io::Error::other(
            "it is a device, FIFO or socket; use Bash with a timeout for those",
        )),
    };
    check(open_exactly(path, OFlags::PATH)?)?;
    check(open_exactly(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?)
}
