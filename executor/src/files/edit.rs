//! The Write, Edit, MultiEdit and NotebookEdit tools.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Access, StatVfsMountFlags};
use serde_json::json;
use toolcell_policy::path_to_text;

use super::atomic::Original;
use super::encoding::{Codec, SAMPLE_BYTES, looks_binary, read_start};
use super::swap::WriteError;
use super::{
    Failure, Fingerprint, MAX_EDIT_BYTES, Outcome, Reply, atomic, notebook, open_regular, replace,
    rewrite,
};
use crate::call::result::{Change, ChangeKind, ToolResult};
use crate::tools::dialects::Editor;
use crate::tools::{NotebookInput, Replacement};

const MAX_DIFF_BYTES: usize = 20_000;

/// What the server says of a change, besides the tool's input.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub seen: Option<Fingerprint>,
    pub editor: Editor,
    pub temporary: &'a str,
}

pub(super) fn write(path: &Path, content: &str, terms: Terms<'_>) -> Reply {
    let failed = |error| Failure::from_io(&error, "write", path);
    let with_content = |file| Ok(Original { content: Fingerprint::across_renames(&file)?, file });
    let original = open_original(path).and_then(|file| file.map(with_content).transpose());
    let original = original.map_err(failed)?;
    let mut start = Vec::new();
    if let Some(Original { file, .. }) = &original {
        check_unchanged(path, terms, Fingerprint::of_file(file).map_err(failed)?)?;
        read_start(file, &mut start, SAMPLE_BYTES).map_err(failed)?;
    }
    let (bytes, note) = rewrite::in_style_of(&start, content);
    let verb = if original.is_some() { "Replaced" } else { "Created" };
    let mut result = ToolResult::success(
        format!("{verb} {} ({} bytes).", path_to_text(path), bytes.len()),
        json!({ "bytes": bytes.len() }),
    );
    note.inspect(|note| result.add_note(note));
    store(path, terms, &bytes, original.as_ref(), result)
}

pub(super) fn edit(path: &Path, edits: &[Replacement], terms: Terms<'_>) -> Reply {
    let failed = |error| Failure::from_io(&error, "edit", path);
    let first =
        edits.first().ok_or_else(|| Failure::Other("edits is empty. Give at least one.".into()))?;
    let (original, before) = match open_original(path).map_err(failed)? {
        Some(file) => load(path, file, terms).map(|(original, bytes)| (Some(original), bytes))?,
        // An empty old_string creates the file, as it does in Claude Code.
        None if first.old_string.is_empty() && first.insert_line.is_none() => (None, Vec::new()),
        None => return Err(failed(io::ErrorKind::NotFound.into())),
    };
    if looks_binary(&before) {
        return Err(Failure::Other(format!(
            "{} is a binary file. Change it with a program in Bash.",
            path_to_text(path)
        )));
    }

    let codec = Codec::detect(&before);
    let (after, replacements) = replace::apply_all(codec, &before, edits, &terms.editor.words())?;
    let diff = diff(path, &codec.text(&before), &codec.text(&after));
    let mut result = ToolResult::success(
        format!("Edited {}.\n{diff}", path_to_text(path)),
        json!({ "diff": diff, "replacements": replacements }),
    );
    codec.note_on_guess().inspect(|note| result.add_note(note));
    store(path, terms, &after, original.as_ref(), result)
}

pub(super) fn edit_notebook(path: &Path, input: &NotebookInput, terms: Terms<'_>) -> Reply {
    let file = open_original(path).and_then(|file| Ok(file.ok_or(io::ErrorKind::NotFound)?));
    let file = file.map_err(|error| Failure::from_io(&error, "edit", path))?;
    let (original, before) = load(path, file, terms)?;
    let text = String::from_utf8(before)
        .map_err(|_| "The file is not UTF-8, and so no notebook.".to_owned());
    let (after, done) =
        text.and_then(|text| notebook::edit(&text, input)).map_err(Failure::Other)?;
    store(
        path,
        terms,
        after.as_bytes(),
        Some(&original),
        ToolResult::success(format!("{done} in {}.", path_to_text(path)), json!({})),
    )
}

fn load(path: &Path, file: File, terms: Terms<'_>) -> Result<(Original, Vec<u8>), Failure> {
    let failed = |error| Failure::from_io(&error, "edit", path);
    let mut bytes = Vec::new();
    if file.metadata().map_err(failed)?.len() > MAX_EDIT_BYTES {
        return Err(Failure::Other(
            "The file is larger than 64 MiB. Use sed or a script in Bash.".into(),
        ));
    }
    (&file).take(MAX_EDIT_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    let content = Fingerprint::of_bytes(&bytes);
    check_unchanged(path, terms, content)?;
    Ok((Original { file, content }, bytes))
}

/// The file that is about to be replaced, if there is one.
fn open_original(path: &Path) -> io::Result<Option<File>> {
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

fn check_unchanged(path: &Path, terms: Terms<'_>, now: Fingerprint) -> Result<(), Failure> {
    match terms.seen {
        None if terms.editor == Editor::Api => Ok(()),
        Some(seen) if seen == now => Ok(()),
        Some(_) => Err(explain(WriteError::Modified, path, terms)),
        None => Err(Failure::Other(format!(
            "{} has not been read yet. Read it first, then change it.",
            path_to_text(path)
        ))),
    }
}

fn explain(error: WriteError, path: &Path, terms: Terms<'_>) -> Failure {
    let (name, read) = (path_to_text(path), terms.editor.words().read);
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

fn store(
    path: &Path,
    terms: Terms<'_>,
    bytes: &[u8],
    original: Option<&Original>,
    mut result: ToolResult,
) -> Reply {
    atomic::write(path, terms.temporary, bytes, original)
        .map_err(|error| explain(error, path, terms))?;
    let path = path_to_text(path);
    result.data["file_path"] = path.as_str().into();
    result.changes.push(Change {
        path,
        kind: if original.is_some() { ChangeKind::Modified } else { ChangeKind::Created },
    });
    Ok(Outcome { result, seen: Some(Fingerprint::of_bytes(bytes)) })
}

fn diff(path: &Path, before: &str, after: &str) -> String {
    let name = path_to_text(path);
    let diff =
        similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(before, after);
    let mut text = diff.unified_diff().header(&name, &name).to_string();
    if text.len() > MAX_DIFF_BYTES {
        text.truncate(text.floor_char_boundary(MAX_DIFF_BYTES));
        text.push_str("\n[... the rest of the diff is not shown]\n");
    }
    text
}
