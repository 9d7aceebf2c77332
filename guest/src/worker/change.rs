//! What the tools that change a file share: checking that the model has seen it, and replacing it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Access, StatVfsMountFlags};
use toolcell_policy::path_to_text;

use super::atomic::Original;
use super::swap::WriteError;
use super::{Failure, Fingerprint, MAX_EDIT_BYTES, Outcome, Reply, Request, atomic};
use crate::fs::open_regular;
use crate::result::{Change, ChangeKind, ToolResult};
use crate::tool::Editor;

pub(super) fn load(
    path: &Path,
    file: File,
    request: &Request,
) -> Result<(Original, Vec<u8>), Failure> {
    let failed = |error| Failure::from_io(&error, "edit", path);
    let mut bytes = Vec::new();
    if file.metadata().map_err(failed)?.len() > MAX_EDIT_BYTES {
        return Err(Failure::Other(
            "The file is larger than 64 MiB. Use sed or a script in Bash.".into(),
        ));
    }
    (&file).take(MAX_EDIT_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    let content = Fingerprint::of_bytes(&bytes);
    check_unchanged(path, request, content)?;
    Ok((Original { file, content }, bytes))
}

/// The file that is about to be replaced, if there is one.
pub(super) fn open_original(path: &Path) -> io::Result<Option<File>> {
    let file = match open_regular(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    // Said first, since no amount of reading the file would help.
    if rustix::fs::fstatvfs(&file)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Err(rustix::io::Errno::ROFS.into());
    }
    // A rename would replace a write-protected file without noticing.
    rustix::fs::access(path, Access::WRITE_OK)?;
    Ok(Some(file))
}

pub(super) fn check_unchanged(
    path: &Path,
    request: &Request,
    now: Fingerprint,
) -> Result<(), Failure> {
    match request.seen {
        None if request.editor == Editor::Api => Ok(()),
        Some(seen) if seen == now => Ok(()),
        Some(_) => Err(explain(WriteError::Modified, path, request)),
        None => Err(Failure::Other(format!(
            "{} has not been read yet. Read it first, then change it.",
            path_to_text(path)
        ))),
    }
}

fn explain(error: WriteError, path: &Path, request: &Request) -> Failure {
    let (name, read) = (path_to_text(path), request.editor.words().read);
    Failure::Other(match error {
        WriteError::Io(error) => return Failure::from_io(&error, "write", path),
        WriteError::Modified => format!(
            "{name} has been modified since it was read. {read} it again, then redo the change."
        ),
        WriteError::InUse => format!(
            "Cannot replace {name}: {error}. The file is unchanged. Try again when that process has closed it."
        ),
        WriteError::SavedTwice(_) => {
            format!("Cannot replace {name}: {error}. {read} both, and tell the user.")
        }
    })
}

pub(super) fn store(
    path: &Path,
    request: &Request,
    bytes: &[u8],
    original: Option<&Original>,
    mut result: ToolResult,
) -> Reply {
    atomic::write(path, &request.temporary, (bytes, None), original)
        .map_err(|error| explain(error, path, request))?;
    let path = path_to_text(path);
    result.data["file_path"] = path.as_str().into();
    let kind = if original.is_some() { ChangeKind::Modified } else { ChangeKind::Created };
    result.changes.push(Change { path, kind });
    Ok(Outcome::new(result, Some(Fingerprint::of_bytes(bytes))))
}
