//! The file tools. All but `server` runs in a worker, behind the same walls as Bash.

mod atomic;
mod edit;
mod encoding;
mod glob;
mod grep;
mod notebook;
mod read;
mod replace;
mod server;
mod walk;

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use serde::{Deserialize, Serialize};
use toolcell_policy::Walls;

pub(crate) use self::server::FileMemory;
use crate::call::result::ToolResult;
use crate::leftovers::Staging;
use crate::tools::FileTool;
use crate::tools::dialects::Editor;

/// The largest file that Edit changes, and that is compared by content.
const MAX_EDIT_BYTES: u64 = 64 << 20;
/// The most text that one result shows: about 25,000 tokens.
const MAX_SHOWN_BYTES: usize = 100_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    /// Absolute and free of symbolic links. It replaces the path in `tool`.
    pub path: Vec<u8>,
    /// The file as the model last saw it.
    pub seen: Option<Fingerprint>,
    pub editor: Editor,
    /// For a write: the server chooses this name, so that it can clean up after a kill.
    pub temporary: String,
    /// For a search: the rules that hide files from it.
    pub walls: Option<Walls>,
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
    Other(String),
}

/// Tells whether a file is still what it was. It guards against accidents, not attackers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    fn of_bytes(bytes: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        Self(hasher.finish())
    }

    /// Reads from the current position, in bounded memory.
    fn of_file(file: &File) -> io::Result<Self> {
        let mut hasher = DefaultHasher::new();
        let metadata = file.metadata()?;
        if metadata.len() > MAX_EDIT_BYTES {
            std::hash::Hash::hash(
                &(metadata.len(), metadata.ctime(), metadata.ctime_nsec()),
                &mut hasher,
            );
            return Ok(Self(hasher.finish()));
        }
        let mut rest = file.take(MAX_EDIT_BYTES);
        let mut buffer = vec![0; 64 << 10];
        loop {
            match rest.read(&mut buffer)? {
                0 => return Ok(Self(hasher.finish())),
                length => hasher.write(&buffer[..length]),
            }
        }
    }
}

impl Failure {
    fn from_io(error: &io::Error, verb: &str, path: &Path) -> Self {
        let message = format!("Cannot {verb} {}: {error}.", path.display());
        match error.kind() {
            _ if error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error()) => {
                Self::Other(format!(
                    "Cannot {verb} {}: its symbolic links form a loop, or lead through /proc/self. Use Bash.",
                    path.display()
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
                path.display()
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

fn run(Request { path, seen, editor, temporary, walls, tool }: Request) -> Reply {
    let terms = edit::Terms { seen, editor, temporary: &temporary };
    let path = Path::new(OsStr::from_bytes(&path));
    if tool.writes() && tool.path().ends_with('/') {
        return Err(Failure::Other(format!("{} names a folder. Name a file.", tool.path())));
    }
    match &tool {
        FileTool::Read(input) => read::run(path, input),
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
    }
}

/// Adds an allow rule to a settings file. This one runs in the server, in a folder that commands
/// can write, so it follows no link.
pub(crate) fn save_allow_rule(path: &Path, rule: &str, staging: &Staging) -> Result<(), String> {
    let original = match open_regular(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        file => Some(file.map_err(|error| error.to_string())?),
    };
    let text = original
        .as_ref()
        .map(|file| io::read_to_string(file.take(MAX_EDIT_BYTES)))
        .transpose()
        .map_err(|error| error.to_string())?;
    let text = text.unwrap_or_else(|| "{\n}\n".into());
    let updated = toolcell_policy::with_allow_rule(&path.display().to_string(), &text, rule)
        .map_err(|problem| problem.message)?;
    atomic::write(path, staging.name(), updated.as_bytes(), original.as_ref())
        .map_err(|error| error.to_string())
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
