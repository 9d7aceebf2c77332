//! The file tools. A new one is a file here and a row in [`FILE_TOOLS`]. The policy's own table, in
//! `policy/src/file_tools.rs`, says whether it reads or writes.

mod edit;
mod glob;
mod grep;
mod notebook;
mod read;
mod write;

use std::path::Path;

use serde::Serialize;
use serde_json::Value;
use toolcell_policy::{Access, access_of};

pub use self::glob::with_real_search_path;
pub use self::read::MAX_READ_BYTES;
use crate::tool::{Tool, ToolInfo};
use crate::worker::{Failure, Reply, Request};

/// Every tool that runs in the file worker.
pub const FILE_TOOLS: &[FileToolRow] = &[
    row::<read::ReadInput>(),
    row::<write::WriteInput>(),
    row::<edit::EditInput>(),
    row::<edit::MultiEditInput>(),
    row::<glob::GlobInput>(),
    row::<grep::GrepInput>(),
    row::<notebook::NotebookInput>(),
];

/// A tool that works on one file or folder.
trait FileTool: Tool + Serialize {
    /// The path as the model wrote it.
    fn path(&self) -> &str;

    /// What it would put into its file. The server refuses a text that holds a redaction marker.
    fn new_texts(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Does the work, inside the cell. `path` is the one that the policy judged, and is free of links.
    fn run(self, path: &Path, request: Request) -> Reply;
}

/// A call of a file tool, as the server holds it.
pub trait FileCall: Send + Sync {
    /// What it would put into its file.
    fn new_texts(&self) -> Vec<&[u8]>;

    /// The message for the worker: `request` on one line, and then the tool's input.
    fn encode(&self, request: Request) -> serde_json::Result<Vec<u8>>;
}

impl<T: FileTool> FileCall for T {
    fn new_texts(&self) -> Vec<&[u8]> {
        FileTool::new_texts(self).into_iter().map(str::as_bytes).collect()
    }

    fn encode(&self, request: Request) -> serde_json::Result<Vec<u8>> {
        let mut message = serde_json::to_vec(&request)?;
        message.push(b'\n');
        serde_json::to_writer(&mut message, self).map(|()| message)
    }
}

/// A file tool, with its type erased.
pub struct FileToolRow {
    /// Its name and description.
    pub info: ToolInfo,
    /// Checks an input, in the server. The error is for the model.
    pub parse: fn(&Value) -> Result<Box<dyn FileCall>, String>,
    pub(super) run: fn(&[u8], &Path, Request) -> Reply,
}

const fn row<T: FileTool>() -> FileToolRow {
    FileToolRow { info: ToolInfo::of::<T>(), parse: parse::<T>, run: run::<T> }
}

fn parse<T: FileTool>(input: &Value) -> Result<Box<dyn FileCall>, String> {
    let tool = T::parse(input)?;
    // serde takes these shapes too, and no rule or hook would recognise them.
    if input["edits"].as_array().is_some_and(|edits| edits.iter().any(Value::is_array)) {
        return Err("Each of edits must be a JSON object.".into());
    }
    let mut choices = ["output_mode", "cell_type", "edit_mode"].into_iter();
    if let Some(field) = choices.find(|field| input[field].is_object()) {
        return Err(format!("{field} must be a string."));
    }
    match tool.path() {
        "" => Err("The path is empty. Name a file.".into()),
        path if path.contains('\0') => {
            Err("The path contains a NUL character, which no file name can.".into())
        }
        path if path.len() >= 4096 => {
            Err("The path is longer than the system's limit of 4095 bytes.".into())
        }
        _ => Ok(Box::new(tool)),
    }
}

fn run<T: FileTool>(input: &[u8], path: &Path, request: Request) -> Reply {
    let tool: T =
        serde_json::from_slice(input).map_err(|error| Failure::Other(error.to_string()))?;
    if access_of(T::NAME) == Some(Access::Write) && tool.path().ends_with('/') {
        return Err(Failure::Other(format!("{} names a folder. Name a file.", tool.path())));
    }
    tool.run(path, request)
}
