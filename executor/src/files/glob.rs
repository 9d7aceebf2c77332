//! The Glob tool.

use std::path::Path;

use globset::GlobBuilder;
use serde_json::json;
use toolcell_policy::Walls;

use super::Failure;
use super::walk::{FirstLines, for_each_file, newest_first, walker};
use crate::result::ToolResult;
use crate::tools::GlobInput;

const MAX_FILES: usize = 100;

pub(super) fn run(root: &Path, input: &GlobInput, walls: Walls) -> Result<ToolResult, Failure> {
    // As in ripgrep, a pattern without a slash matches a name at any depth.
    let pattern = match input.pattern.contains('/') {
        true => input.pattern.trim_start_matches('/').to_owned(),
        false => format!("**/{}", input.pattern),
    };
    let glob = GlobBuilder::new(&pattern).literal_separator(true).empty_alternates(true).build();
    let matcher = glob
        .map_err(|error| {
            Failure::Other(format!("Invalid pattern: {}. Correct it and call again.", error.kind()))
        })?
        .compile_matcher();

    let mut walker = walker(root, walls, |_, _| false)?;
    if !root.is_dir() {
        return Err(Failure::Other(format!(
            "{} is a file. Give a folder as path.",
            root.display()
        )));
    }
    walker
        .standard_filters(false)
        .max_depth((!pattern.contains("**")).then(|| pattern.matches('/').count() + 1));
    let found = FirstLines::new(MAX_FILES);
    for_each_file(&walker, || {
        |entry| {
            if entry.path().strip_prefix(root).is_ok_and(|relative| matcher.is_match(relative)) {
                found.add(
                    (newest_first(entry), entry.path().to_owned()),
                    vec![entry.path().display().to_string()],
                );
            }
        }
    });

    let (files, total) = found.finish();
    let text = if files.is_empty() { "No files found.".into() } else { files.join("\n") };
    let truncated = total > files.len();
    let mut result = ToolResult::success(
        text,
        json!({ "files": files, "total_files": total, "truncated": truncated }),
    );
    if truncated {
        result.add_note(&format!(
            "These are the newest {MAX_FILES} of {total} files. Use a narrower pattern or path."
        ));
    }
    Ok(result)
}
