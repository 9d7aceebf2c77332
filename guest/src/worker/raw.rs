//! The raw file methods: bytes and `errno`, for programs where the tools have text for a model.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolcell_policy::path_to_text;

use super::atomic::{self, Original, open_or_create_dir};
use super::change::open_original;
use super::swap::WriteError;
use super::{Failure, FileCall, Fingerprint, Outcome, Reply, Request};
use crate::fs::{open_exactly, open_regular};
use crate::result::ToolResult;

/// A longer listing would not fit into a message.
const MAX_ENTRIES: usize = 200_000;

/// What to do with the request's path.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the params of the method of that name")]
pub enum RawOp {
    /// Answers with the bytes, and the file's size.
    Read { offset: u64, length: u64 },
    /// Answers with the file's size.
    Write { append: bool, mode: Option<u32>, parents: bool },
    /// Answers with a [`FileInfo`].
    Stat,
    /// Answers with a list of [`FileEntry`].
    List,
    /// With `recursive`, as `mkdir -p`.
    Mkdir { recursive: bool },
    /// With `recursive`, as `rm -r`.
    Remove { recursive: bool },
}

/// An op, with the bytes that it writes.
pub struct RawCall(pub RawOp, pub Arc<Vec<u8>>);

impl FileCall for RawCall {
    fn new_texts(&self) -> Vec<&[u8]> {
        vec![&self.1]
    }

    fn encode(&self, request: Request) -> serde_json::Result<Vec<u8>> {
        let header = serde_json::to_vec(&Request { raw: Some(self.0), ..request })?;
        Ok([&header[..], b"\n", &self.1].concat())
    }
}

/// What is known of a file without opening it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileInfo {
    /// What it is. Only an entry of a listing can be a link.
    pub kind: FileKind,
    /// In bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// When its content last changed, in seconds since 1970.
    pub modified: f64,
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileEntry {
    /// A byte that is not UTF-8 is written as `\xE9`, which paths take too.
    pub name: String,
    /// The entry itself, even if it is a link.
    #[serde(flatten)]
    pub info: FileInfo,
}

/// The kinds of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A device, FIFO or socket.
    Other,
}

impl From<Metadata> for FileInfo {
    fn from(metadata: Metadata) -> Self {
        let kind = match metadata.file_type() {
            kind if kind.is_file() => FileKind::File,
            kind if kind.is_dir() => FileKind::Directory,
            kind if kind.is_symlink() => FileKind::Symlink,
            _ => FileKind::Other,
        };
        let modified = metadata.mtime() as f64 + metadata.mtime_nsec() as f64 / 1e9;
        Self { kind, size: metadata.len(), mode: metadata.mode() & 0o7777, modified }
    }
}

pub(super) fn run(op: RawOp, input: &[u8], path: &Path, request: &Request) -> Reply {
    let mut bytes = Vec::new();
    let (verb, answer) = match op {
        RawOp::Read { offset, length } => {
            ("read", read(path, offset, length, &mut bytes).map(Value::from))
        }
        RawOp::Write { append, mode, parents } => {
            let prepared = if parents { make_parents(path) } else { parent_of(path).map(drop) };
            let written = prepared.and_then(|()| write(path, input, append, mode, request));
            ("write", written.map(Value::from))
        }
        RawOp::Stat => ("look at", stat(path).map(|info| json!(info))),
        RawOp::List => ("list", list(path).map(|entries| json!(entries))),
        RawOp::Mkdir { recursive } => ("make", make_dir(path, recursive).map(|()| Value::Null)),
        RawOp::Remove { recursive } => ("remove", remove(path, recursive).map(|()| Value::Null)),
    };
    let answer = answer.map_err(|error| Failure::System {
        errno: error.raw_os_error().unwrap_or(libc::EINVAL),
        message: format!("cannot {verb} {}: {error}", path_to_text(path)),
    })?;
    let data = json!({ "file_path": path_to_text(path), "answer": answer });
    Ok(Outcome { result: ToolResult::success("", data), seen: None, bytes })
}

fn stat(path: &Path) -> io::Result<FileInfo> {
    Ok(open_exactly(path, OFlags::PATH)?.metadata()?.into())
}

fn refuse_folder(path: &Path) -> io::Result<()> {
    match stat(path) {
        Ok(FileInfo { kind: FileKind::Directory, .. }) => Err(Errno::ISDIR.into()),
        _ => Ok(()),
    }
}

fn read(path: &Path, offset: u64, length: u64, bytes: &mut Vec<u8>) -> io::Result<u64> {
    refuse_folder(path)?;
    let mut file = open_regular(path)?;
    let size = file.metadata()?.len();
    bytes.reserve(length.min(size.saturating_sub(offset)) as usize);
    file.seek(SeekFrom::Start(offset))?;
    // A file of /proc has content, and a size of 0.
    Ok(match file.take(length).read_to_end(bytes)? as u64 {
        0 => size,
        count => size.max(offset + count),
    })
}

fn parent_of(path: &Path) -> io::Result<(File, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
    Ok((open_exactly(parent, OFlags::PATH | OFlags::DIRECTORY)?, name))
}

fn make_parents(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| open_or_create_dir(parent).map(drop))
}

fn write(
    path: &Path,
    bytes: &[u8],
    append: bool,
    mode: Option<u32>,
    request: &Request,
) -> io::Result<u64> {
    refuse_folder(path)?;
    if append {
        return append_to(path, bytes, mode);
    }
    let with_content =
        |file| io::Result::Ok(Original { content: Fingerprint::across_renames(&file)?, file });
    let original = open_original(path)?.map(with_content).transpose()?;
    match atomic::write(path, &request.temporary, (bytes, mode), original.as_ref()) {
        Ok(()) => Ok(bytes.len() as u64),
        Err(WriteError::Io(error)) => Err(error),
        Err(WriteError::InUse) => Err(Errno::TXTBSY.into()),
        Err(race) => Err(io::Error::other(race)),
    }
}

fn append_to(path: &Path, bytes: &[u8], mode: Option<u32>) -> io::Result<u64> {
    if stat(path).is_ok_and(|info| info.kind != FileKind::File) {
        return Err(Errno::INVAL.into());
    }
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::NONBLOCK;
    let (flags, (parent, name)) = (flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, parent_of(path)?);
    let first_mode = Mode::from_raw_mode(mode.unwrap_or(0o666));
    let mut file = File::from(rustix::fs::openat(parent, name, flags, first_mode)?);
    mode.map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode)))?;
    file.write_all(bytes)?;
    Ok(file.metadata()?.len())
}

/// A path by which the standard library reaches this very folder.
fn path_through(dir: &File) -> PathBuf {
    format!("/proc/self/fd/{}", dir.as_raw_fd()).into()
}

fn list(path: &Path) -> io::Result<Vec<FileEntry>> {
    let dir = open_exactly(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
    let mut entries = Vec::new();
    for entry in rustix::fs::Dir::read_from(&dir)? {
        let name = entry?.file_name().to_owned();
        if name.as_c_str() == c"." || name.as_c_str() == c".." {
            continue;
        }
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let info = match rustix::fs::openat(&dir, &name, flags, Mode::empty()) {
            Err(Errno::NOENT) => continue,
            handle => File::from(handle?).metadata()?.into(),
        };
        if entries.len() == MAX_ENTRIES {
            return Err(Errno::OVERFLOW.into());
        }
        let name = OsStr::from_bytes(name.to_bytes());
        entries.push(FileEntry { name: path_to_text(name.as_ref()), info });
    }
    entries.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(entries)
}

fn make_dir(path: &Path, recursive: bool) -> io::Result<()> {
    if recursive {
        if stat(path).is_ok_and(|info| info.kind == FileKind::Directory) {
            return Ok(());
        }
        make_parents(path)?;
    }
    let (parent, name) = parent_of(path)?;
    match rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
        Err(Errno::EXIST) if recursive && stat(path)?.kind == FileKind::Directory => Ok(()),
        made => Ok(made?),
    }
}

fn remove(path: &Path, recursive: bool) -> io::Result<()> {
    let (parent, name) = parent_of(path)?;
    let found = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    match (rustix::fs::FileType::from_raw_mode(found.st_mode).is_dir(), recursive) {
        (true, true) => std::fs::remove_dir_all(path_through(&parent).join(name)),
        (true, false) => Ok(rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?),
        (false, _) => Ok(rustix::fs::unlinkat(parent, name, AtFlags::empty())?),
    }
}
