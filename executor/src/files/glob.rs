//! The Glob tool.

use std::path::Path;

use globset::GlobBuilder;
use serde_json::json;
use toolcell_policy::{Walls, path_to_text};

use super::Failure;
use super::patterns::with_wildcards_for_bytes;
use super::walk::{FirstLines, for_each_file, newest_first, walker};
use crate::call::result::ToolResult;
use crate::tools::GlobInput;

const MAX_FILES: usize = 100;

pub(super) fn run(root: &Path, input: &GlobInput, walls: Walls) -> Result<ToolResult, Failure> {
    // As in ripgrep, a pattern without a slash matches a name at any depth.
    let pattern = if input.pattern.contains('/') {
        input.pattern.trim_start_matches('/').to_owned()
    } else {
        format!("**/{}", input.pattern)
    };
    let pattern = with_wildcards_for_bytes(&pattern);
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
            path_to_text(root)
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
                    vec![path_to_text(entry.path())],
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

/// Two levels of a folder, without hidden entries, as the API's editor shows one.
pub(super) fn tree(root: &Path, walls: Walls) -> Result<ToolResult, Failure> {
    const MAX_ENTRIES: usize = 1000;
    let mut walker =
        walker(root, walls, |entry, _| entry.file_name().as_encoded_bytes().starts_with(b"."))?;
    let entries = walker
        .standard_filters(false)
        .max_depth(Some(2))
        .sort_by_file_name(Ord::cmp)
        .build()
        .flatten()
        .skip(1);
    let named = |entry: ignore::DirEntry| {
        format!(
            "{}{}",
            path_to_text(entry.path()),
            if entry.file_type().is_some_and(|kind| kind.is_dir()) { "/" } else { "" }
        )
    };
    let mut files: Vec<String> = entries.take(MAX_ENTRIES + 1).map(named).collect();
    let truncated = files.drain(MAX_ENTRIES.min(files.len())..).count() > 0;
    let text = if files.is_empty() {
        "The folder is empty, but for any hidden entries.".into()
    } else {
        files.join("\n")
    };
    let mut result = ToolResult::success(text, json!({ "files": files, "truncated": truncated }));
    if truncated {
        result.add_note("There is more. View a folder further down.");
    }
    Ok(result)
}
