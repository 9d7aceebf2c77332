//! The tools as a model is told of them.

use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde_json::Value;

use super::inputs::*;

/// A tool, ready to hand to a model.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ToolDefinition {
    /// What a call names.
    pub name: &'static str,
    /// What the tool does, for the model.
    pub description: &'static str,
    /// A JSON Schema of its input.
    pub input_schema: Value,
}

fn define<T: JsonSchema>(name: &'static str, description: &'static str) -> ToolDefinition {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    ToolDefinition { name, description, input_schema: schema.to_value() }
}

static TOOLS: LazyLock<Vec<ToolDefinition>> = LazyLock::new(tool_definitions);

/// Inputs that are understood, although no schema offers them.
const UNLISTED_INPUTS: [&str; 4] =
    ["dangerouslyDisableSandbox", "description", "insert_line", "as_tree"];

/// A model that is not told would take the result for one that obeyed them.
pub(crate) fn note_on_unknown_inputs(name: &str, input: &Value) -> Option<String> {
    let known = &TOOLS.iter().find(|tool| tool.name == name)?.input_schema["properties"];
    let unknown = input.as_object()?.iter().filter(|(field, value)| {
        !value.is_null() && known.get(field).is_none() && !UNLISTED_INPUTS.contains(&field.as_str())
    });
    let fields: Vec<String> = unknown.take(10).map(|(field, _)| format!("{field:.40}")).collect();
    (!fields.is_empty())
        .then(|| format!("Ignored, since {name} has no such input: {}.", fields.join(", ")))
}

/// Whether a cell runs a tool of this name, older names and the Anthropic API's own included.
pub fn is_tool(name: &str) -> bool {
    TOOLS.iter().any(|tool| tool.name == name)
        || crate::tools::dialects::translate(name, &Value::Null, |_| false).is_some()
}

/// Every tool that a cell runs, under Claude Code's name for it.
pub fn tool_definitions() -> Vec<ToolDefinition> {
    vec![
        define::<BashInput>(
            "Bash",
            "Runs a command with bash in a sandbox. The current folder and exported variables carry over \
             to the next call. Only the working directories, ${TMPDIR:-/tmp} and the home folder are \
             writable, and the last two are private to the sandbox. Standard input is empty. Long output is cut in the \
             middle and saved to a file that Read can open. Start servers with run_in_background.",
        ),
        define::<ReadInput>(
            "Read",
            "Shows a text file with numbered lines, or a PNG, JPEG, GIF or WebP picture. Use offset and \
             limit for a part of a long file. Lines are cut at 2000 characters.",
        ),
        define::<WriteInput>(
            "Write",
            "Creates a file and any missing folders, or replaces a file that you have read. Prefer Edit for changes.",
        ),
        define::<EditInput>(
            "Edit",
            "Replaces exact text in a file that you have read, and returns a diff. old_string must occur \
             exactly once unless replace_all is set.",
        ),
        define::<MultiEditInput>(
            "MultiEdit",
            "Makes several replacements in one file that you have read. Either all of them happen or none.",
        ),
        define::<GlobInput>(
            "Glob",
            "Lists up to 100 files whose path matches a pattern, newest first, hidden and ignored files included.",
        ),
        define::<GrepInput>(
            "Grep",
            "Searches the content of files with a regular expression, as ripgrep does. Obeys .gitignore.",
        ),
        define::<NotebookInput>(
            "NotebookEdit",
            "Replaces, inserts or deletes one cell of a Jupyter notebook that you have read.",
        ),
        define::<TaskOutputInput>(
            "TaskOutput",
            "Shows what a background job has written since you last looked, and whether it has ended.",
        ),
        define::<TaskStopInput>("TaskStop", "Ends a background job and all that it started."),
    ]
}
