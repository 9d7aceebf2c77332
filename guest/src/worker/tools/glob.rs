//! The Glob tool.

use std::path::Path;

use globset::GlobBuilder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolcell_policy::{Walls, path_to_text};

use super::FileTool;
use super::grep::invalid;
use crate::result::ToolResult;
use crate::tool::{Tool, ToolEffect, parse_input};
use crate::worker::patterns::with_wildcards_for_bytes;
use crate::worker::walk::{FirstLines, for_each_file, newest_first, walker};
use crate::worker::{Failure, Outcome, Reply, Request};

const MAX_FILES: usize = 100;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct GlobInput {
    /// A pattern such as `**/*.rs`. Without a slash it matches names at any depth.
    pattern: String,
    /// The folder to search. Default: the current one.
    path: Option<String>,
    /// For the API's editor: list two levels, folders too.
    #[schemars(skip)]
    #[serde(default)]
    as_tree: bool,
}

impl Tool for GlobInput {
    const NAME: &str = "Glob";
    const DESCRIPTION: &str = "Lists up to 100 files whose path matches a pattern, newest first, hidden and ignored files included.";
    const EFFECT: ToolEffect = ToolEffect::READS;

    fn parse(input: &Value) -> Result<Self, String> {
        parse_input(Self::NAME, with_real_search_path(Self::NAME, input).as_ref().unwrap_or(input))
    }
}

impl FileTool for GlobInput {
    fn path(&self) -> &str {
        self.path.as_deref().filter(|path| !path.is_empty()).unwrap_or(".")
    }

    fn run(self, path: &Path, request: Request) -> Reply {
        let walls = request.walls.unwrap_or_default();
        let result = if self.as_tree { tree(path, walls) } else { find(path, &self, walls) }?;
        Ok(Outcome::new(result, None))
    }
}

/// Moves the fixed start of a Glob pattern that leaves `path` into `path`, so that the folder that is
/// really searched is the one that gets judged.
pub fn with_real_search_path(tool: &str, input: &Value) -> Option<Value> {
    let leaves =
        |pattern: &&str| ["/", "~/", "../", "./"].iter().any(|start| pattern.starts_with(start));
    let pattern = input["pattern"].as_str().filter(|_| tool == "Glob").filter(leaves)?;
    let slash =
        pattern[..pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len())].rfind('/')?;
    let base = &pattern[..=slash];
    let path = match input["path"].as_str() {
        Some(path) if base.starts_with('.') && !path.is_empty() => format!("{path}/{base}"),
        _ => base.to_owned(),
    };
    Some(serde_json::json!({ "pattern": &pattern[slash..], "path": path }))
}

fn find(root: &Path, input: &GlobInput, walls: Walls) -> Result<ToolResult, Failure> {
    // As in ripgrep, a pattern without a slash matches a name at any depth.
    let pattern = if input.pattern.contains('/') {
        input.pattern.trim_start_matches('/').to_owned()
    } else {
        format!("**/{}", input.pattern)
    };
    let pattern = with_wildcards_for_bytes(&pattern);
    let glob = GlobBuilder::new(&pattern).literal_separator(true).empty_alternates(true).build();
    let matcher = glob.map_err(|error| invalid("pattern", error.kind()))?.compile_matcher();

    let mut walker = walker(root, walls, |_, _| false)?;
    if !root.is_dir() {
        let why = format!("{} is a file. Give a folder as path.", path_to_text(root));
        return Err(Failure::Other(why));
    }
    walker
        .standard_filters(false)
        .max_depth((!pattern.contains("**")).then(|| pattern.matches('/').count() + 1));
    let found = FirstLines::new(MAX_FILES);
    for_each_file(&walker, || {
        |entry| {
            if entry.path().strip_prefix(root).is_ok_and(|relative| matcher.is_match(relative)) {
                let order = (newest_first(entry), entry.path().to_owned());
                found.add(order, vec![path_to_text(entry.path())]);
            }
        }
    });

    let (files, total) = found.finish();
    let text = if files.is_empty() { "No files found.".into() } else { files.join("\n") };
    let truncated = total > files.len();
    let data = json!({ "files": files, "total_files": total, "truncated": truncated });
    let mut result = ToolResult::success(text, data);
    if truncated {
        result.add_note(&format!(
            "These are the newest {MAX_FILES} of {total} files. Use a narrower pattern or path."
        ));
    }
    Ok(result)
}

/// Two levels of a folder, without hidden entries, as the API's editor shows one.
fn tree(root: &Path, walls: Walls) -> Result<ToolResult, Failure> {
    const MAX_ENTRIES: usize = 1000;
    let mut walker =
        walker(root, walls, |entry, _| entry.file_name().as_encoded_bytes().starts_with(b"."))?;
    walker.standard_filters(false).max_depth(Some(2)).sort_by_file_name(Ord::cmp);
    let entries = walker.build().flatten().skip(1);
    let named = |entry: ignore::DirEntry| {
        let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
        path_to_text(entry.path()) + if is_dir { "/" } else { "" }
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
