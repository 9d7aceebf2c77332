//! What a bridge sends as its one line. The launcher answers with one or more lines of JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The plugin has loaded.
    Hello {},
    /// Answered with a `notice` for each job that ends.
    Watch {},
    /// The model has made a call. Answered with its `route`, or `deny`.
    Begin(ToolCall),
    /// Answered with the cell's `decision`, before Claude Code asks the user.
    Check(ToolCall),
    /// Answered with any `question`s, and then in the shape of a `tool.run` hook's result.
    Run(ToolCall),
    /// The user's answer to a `question`, or none if nobody could be asked.
    Answer { id: u64, is_allowed: Option<bool> },
    /// Claude Code has refused a call that the cell was to run.
    Refused { call: ToolCall, why: String },
    /// Answered with whether Claude Code may give each of these instruction files to the model.
    Instructions { paths: Vec<String> },
    /// From the gate. This and the next two are answered with [`Ended`].
    Gate(HookInput),
    /// A hook of the settings.
    Hook { argv: Vec<String>, env: BTreeMap<String, String>, stdin: String },
    /// A command that no tool call has made, such as a skill's.
    Shell { script: String },
}

#[derive(Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub tool: String,
    pub input: Value,
    /// Set in a subagent.
    pub agent: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct HookInput {
    pub hook_event_name: String,
    pub permission_mode: String,
    pub tool_use_id: Option<String>,
    pub agent_id: Option<String>,
}

/// How a bridge is to end.
#[derive(Default, Serialize, Deserialize)]
pub struct Ended {
    pub stdout: String,
    pub stderr: String,
    pub status: u8,
}
