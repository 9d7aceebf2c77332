//! The Write tool.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolcell_policy::path_to_text;

use super::FileTool;
use crate::result::ToolResult;
use crate::tool::{Tool, ToolEffect};
use crate::worker::atomic::Original;
use crate::worker::change::{check_unchanged, open_original, store};
use crate::worker::encoding::{SAMPLE_BYTES, read_start};
use crate::worker::{Failure, Fingerprint, Reply, Request, rewrite};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct WriteInput {
    /// The file to create or replace.
    file_path: String,
    /// Its whole content.
    content: String,
}

impl Tool for WriteInput {
    const NAME: &str = "Write";
    const DESCRIPTION: &str = "Creates a file and any missing folders, or replaces a file that you have read. Prefer Edit for changes.";
    const EFFECT: ToolEffect = ToolEffect::REPLACES;
}

impl FileTool for WriteInput {
    fn path(&self) -> &str {
        &self.file_path
    }

    fn new_texts(&self) -> Vec<&str> {
        vec![&self.content]
    }

    fn run(self, path: &Path, request: Request) -> Reply {
        let failed = |error| Failure::from_io(&error, "write", path);
        let with_content =
            |file| Ok(Original { content: Fingerprint::across_renames(&file)?, file });
        let original = open_original(path).and_then(|file| file.map(with_content).transpose());
        let original = original.map_err(failed)?;
        let mut start = Vec::new();
        if let Some(Original { file, .. }) = &original {
            check_unchanged(path, &request, Fingerprint::of_file(file).map_err(failed)?)?;
            read_start(file, &mut start, SAMPLE_BYTES).map_err(failed)?;
        }
        let (bytes, note) = rewrite::in_style_of(&start, &self.content);
        let verb = if original.is_some() { "Replaced" } else { "Created" };
        let mut result = ToolResult::success(
            format!("{verb} {} ({} bytes).", path_to_text(path), bytes.len()),
            json!({ "bytes": bytes.len() }),
        );
        note.inspect(|note| result.add_note(note));
        store(path, &request, &bytes, original.as_ref(), result)
    }
}
