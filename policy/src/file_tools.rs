//! The tools that name one file or folder, to which `Read` and `Edit` rules apply.

use crate::files::Access;

/// Each tool's name, what it does to its path, and the input that holds the path.
const FILE_TOOLS: &[(&str, Access, &str)] = &[
    ("Read", Access::Read, "file_path"),
    ("Grep", Access::Read, SEARCH_FIELD),
    ("Glob", Access::Read, SEARCH_FIELD),
    ("LSP", Access::Read, "filePath"),
    ("Edit", Access::Write, "file_path"),
    ("Write", Access::Write, "file_path"),
    ("MultiEdit", Access::Write, "file_path"),
    ("NotebookEdit", Access::Write, "notebook_path"),
];

/// A tool with this input searches a folder, by default the current one.
const SEARCH_FIELD: &str = "path";

/// The input that holds a tool's path, such as `file_path`. `None` if the tool names no file.
pub fn path_field_of(tool: &str) -> Option<&'static str> {
    FILE_TOOLS.iter().find(|(name, ..)| *name == tool).map(|&(_, _, field)| field)
}

/// Whether a tool reads or writes its path. `None` if it names no file.
pub fn access_of(tool: &str) -> Option<Access> {
    FILE_TOOLS.iter().find(|(name, ..)| *name == tool).map(|&(_, access, _)| access)
}

/// Whether a tool searches a folder.
pub fn is_search(tool: &str) -> bool {
    path_field_of(tool) == Some(SEARCH_FIELD)
}

pub(crate) fn tools_that(access: Access) -> impl Iterator<Item = &'static str> {
    FILE_TOOLS.iter().filter(move |(_, other, _)| *other == access).map(|&(name, ..)| name)
}
