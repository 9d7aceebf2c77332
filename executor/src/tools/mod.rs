//! The tools. A new one is a file here and a row in [`HOST_TOOLS`]. One that works on a file goes into
//! the `guest` crate instead, so that it runs behind the cell's walls.

mod bash;
mod files;
mod raw;
mod tasks;

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use toolcell_guest::{FILE_TOOLS, Tool, ToolEffect, ToolInfo};
use toolcell_policy::Resolved;
use toolcell_sandbox::Asker;

pub(crate) use self::bash::restart_shell;
pub(crate) use self::raw::{RawFile, RawProcess};
use crate::history::Recording;
use crate::jobs::Jobs;
use crate::model::{Call, Error, Pending, ToolResult, dialects};
use crate::plan::Plan;
use crate::report::SaidBefore;
use crate::runtime::Runtime;

/// The tools that the server carries out itself.
const HOST_TOOLS: &[Row] =
    &[row::<bash::BashInput>(), row::<tasks::TaskOutputInput>(), row::<tasks::TaskStopInput>()];

/// Inputs that are understood, although no schema offers them.
const UNLISTED_INPUTS: [&str; 4] =
    ["dangerouslyDisableSandbox", "description", "insert_line", "as_tree"];

/// A call whose input has been checked.
pub(crate) trait Run: Send + Sync {
    /// Whether its processes outlive the call, and may go on asking the user.
    fn starts_job(&self) -> bool {
        false
    }

    /// The tool's own failure is an `Ok` result with `is_error`.
    fn run<'a>(self: Box<Self>, context: Context<'a>) -> Pending<'a, Result<ToolResult, Error>>;
}

/// What a tool may use.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub runtime: &'a Runtime,
    pub jobs: &'a Jobs,
    pub memory: &'a ToolMemory,
    pub call: &'a Call,
    /// For a file tool, the file that the policy judged.
    pub file: Option<&'a Resolved>,
    /// Answers the questions that the call's processes raise.
    pub asker: &'a Asker,
    /// For a job, which ends its step itself.
    pub recording: &'a Recording,
}

/// What the model has been shown by earlier calls.
#[derive(Default)]
pub(crate) struct ToolMemory {
    files: files::FileMemory,
    said: SaidBefore,
}

struct Row {
    info: ToolInfo,
    parse: fn(&Value) -> Result<Box<dyn Run>, String>,
}

const fn row<T: Tool + Run>() -> Row {
    Row { info: ToolInfo::of::<T>(), parse: |input| Ok(Box::new(T::parse(input)?)) }
}

/// In the order in which a model is told of them: Bash, the file tools, the rest.
fn all_tools() -> impl Iterator<Item = ToolInfo> {
    let host_tools = || HOST_TOOLS.iter().map(|row| row.info);
    host_tools().take(1).chain(FILE_TOOLS.iter().map(|row| row.info)).chain(host_tools().skip(1))
}

/// The error is written for the model.
pub(crate) fn parse(name: &str, input: &Value) -> Result<Box<dyn Run>, String> {
    if let Some(row) = HOST_TOOLS.iter().find(|row| row.info.name == name) {
        return (row.parse)(input);
    }
    if let Some(row) = FILE_TOOLS.iter().find(|row| row.info.name == name) {
        let input = (row.parse)(input)?;
        return Ok(Box::new(files::FileToolCall { name: row.info.name, input }));
    }
    let names: Vec<_> = all_tools().map(|tool| tool.name).collect();
    Err(format!("There is no tool {name:?}. The tools are: {}.", names.join(", ")))
}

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

/// Every tool that a cell runs, under Claude Code's name for it.
pub fn tool_definitions() -> Vec<ToolDefinition> {
    let define = |ToolInfo { name, description, schema, .. }| ToolDefinition {
        name,
        description,
        input_schema: schema(),
    };
    all_tools().map(define).collect()
}

/// The tools of one cell, without those that a deny rule refuses altogether.
pub(crate) fn definitions_for(plan: &Plan) -> Vec<ToolDefinition> {
    let mut tools = tool_definitions();
    tools.retain(|tool| !plan.policy.denies_tool(tool.name));
    if let Some(bash) = tools.iter_mut().find(|tool| tool.name == bash::BashInput::NAME) {
        bash::describe_timeouts(&mut bash.input_schema, &plan.commands.tuning);
    }
    tools
}

/// What a call of this tool can do. An unknown tool counts as one that changes things.
pub fn effect_of(tool: &str) -> ToolEffect {
    all_tools().find(|info| info.name == tool).map_or(ToolEffect::CHANGES, |info| info.effect)
}

/// Whether a cell runs a tool of this name, older names and the Anthropic API's own included.
pub fn is_tool(name: &str) -> bool {
    all_tools().any(|tool| tool.name == name)
        || dialects::translate(name, &Value::Null, |_| false).is_some()
}

/// A model that is not told would take the result for one that obeyed them.
pub(crate) fn note_on_unknown_inputs(name: &str, input: &Value) -> Option<String> {
    static TOOLS: LazyLock<Vec<ToolDefinition>> = LazyLock::new(tool_definitions);
    let known = &TOOLS.iter().find(|tool| tool.name == name)?.input_schema["properties"];
    let unknown = input.as_object()?.iter().filter(|(field, value)| {
        !value.is_null() && known.get(field).is_none() && !UNLISTED_INPUTS.contains(&field.as_str())
    });
    let fields: Vec<String> = unknown.take(10).map(|(field, _)| format!("{field:.40}")).collect();
    (!fields.is_empty())
        .then(|| format!("Ignored, since {name} has no such input: {}.", fields.join(", ")))
}
