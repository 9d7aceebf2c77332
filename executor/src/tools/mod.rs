//! From a tool's name and its JSON to a checked input.

mod definitions;
pub(crate) mod dialects;
mod inputs;
mod tuning;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_policy::MAX_COMMAND_BYTES;

pub(crate) use self::definitions::note_on_unknown_inputs;
pub use self::definitions::{ToolDefinition, is_tool, tool_definitions};
pub(crate) use self::inputs::*;
pub(crate) use self::tuning::{MAX_READ_BYTES, Tuning};

/// A call of a tool that works on one path.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FileTool {
    Read(ReadInput),
    Write(WriteInput),
    Edit(MultiEditInput),
    Notebook(NotebookInput),
    Glob(GlobInput),
    Grep(GrepInput),
}

/// A call whose input has the right shape.
pub(crate) enum Tool {
    Bash(BashInput),
    File(FileTool),
    TaskOutput(TaskOutputInput),
    TaskStop(TaskStopInput),
}

impl FileTool {
    /// The path as the model wrote it.
    pub fn path(&self) -> &str {
        match self {
            Self::Read(ReadInput { file_path, .. })
            | Self::Write(WriteInput { file_path, .. })
            | Self::Notebook(NotebookInput { notebook_path: file_path, .. })
            | Self::Edit(MultiEditInput { file_path, .. }) => file_path,
            Self::Glob(GlobInput { path, .. }) | Self::Grep(GrepInput { path, .. }) => {
                path.as_deref().filter(|path| !path.is_empty()).unwrap_or(".")
            }
        }
    }

    /// What it would put into its file.
    pub fn new_texts(&self) -> Box<dyn Iterator<Item = &str> + Send + '_> {
        match self {
            Self::Write(input) => Box::new([input.content.as_str()].into_iter()),
            Self::Edit(input) => Box::new(input.edits.iter().map(|edit| edit.new_string.as_str())),
            Self::Notebook(input) => Box::new([input.new_source.as_str()].into_iter()),
            _ => Box::new(std::iter::empty()),
        }
    }

    pub fn writes(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Edit(_) | Self::Notebook(_))
    }
}

/// Moves the fixed start of a Glob pattern that leaves `path` into `path`, so that the folder that is
/// really searched is the one that gets judged.
pub(crate) fn with_real_search_path(tool: &str, input: &Value) -> Option<Value> {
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

impl Tool {
    /// The error is written for the model.
    pub fn parse(name: &str, input: &Value) -> Result<Self, String> {
        let tool = match name {
            "Bash" => {
                let bash: BashInput = typed(name, input)?;
                if bash.command.len() > MAX_COMMAND_BYTES {
                    return Err(format!(
                        "A command may have at most {} MiB, so nothing was run. Put the long text into a file with Write, and name that file.",
                        MAX_COMMAND_BYTES >> 20
                    ));
                }
                if bash.command.contains('\0') {
                    return Err("The command contains a NUL character, which bash cannot take. Write it as $'\\0' or with printf.".into());
                }
                if bash.timeout.is_some_and(|timeout| timeout <= 0.0) {
                    return Err("timeout must be a number of milliseconds above 0.".into());
                }
                return Ok(Self::Bash(bash));
            }
            "TaskOutput" => return typed(name, input).map(Self::TaskOutput),
            "TaskStop" => return typed(name, input).map(Self::TaskStop),
            "NotebookEdit" => FileTool::Notebook(typed(name, input)?),
            "Read" => FileTool::Read(typed(name, input)?),
            "Write" => FileTool::Write(typed(name, input)?),
            "Edit" => {
                let EditInput { file_path, old_string, new_string, replace_all, insert_line } =
                    typed(name, input)?;
                FileTool::Edit(MultiEditInput {
                    file_path,
                    edits: vec![Replacement { old_string, new_string, replace_all, insert_line }],
                })
            }
            "MultiEdit" => FileTool::Edit(typed(name, input)?),
            "Glob" => FileTool::Glob(typed(
                name,
                with_real_search_path(name, input).as_ref().unwrap_or(input),
            )?),
            "Grep" => FileTool::Grep(typed(name, input)?),
            _ => {
                let names: Vec<_> = tool_definitions().iter().map(|tool| tool.name).collect();
                return Err(format!(
                    "There is no tool {name:?}. The tools are: {}.",
                    names.join(", ")
                ));
            }
        };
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
            _ => Ok(Self::File(tool)),
        }
    }
}

pub(crate) fn typed<T: DeserializeOwned>(name: &str, input: &Value) -> Result<T, String> {
    if !input.is_object() {
        return Err(format!("The input of {name} must be a JSON object."));
    }
    serde_path_to_error::deserialize(input)
        .map_err(|error| format!("Invalid input for {name}: {error}. Correct it and call again."))
}
