//! What a tool call answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The outcome of a tool call, refusals and failures included.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolResult {
    /// What the model should read.
    pub content: Vec<Content>,
    /// Whether the call was refused or failed.
    pub is_error: bool,
    /// The same for programs; its fields depend on the tool.
    pub data: Value,
    /// What was refused.
    pub denials: Vec<Denial>,
    /// The files that the call changed.
    pub changes: Vec<Change>,
    /// Whether there were more changes than are listed.
    pub changes_truncated: bool,
    /// Its step in the history, or null if it changed nothing or the cell keeps no history.
    #[serde(default)]
    pub step: Option<u64>,
}

/// A block of a result, in the shape that Anthropic's API takes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Content {
    /// Text.
    Text {
        /// The text.
        text: String,
    },
    /// A picture.
    Image {
        /// Its bytes.
        source: ImageSource,
    },
}

/// The bytes of a picture.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "base64")]
pub struct ImageSource {
    /// Such as `image/png`.
    pub media_type: String,
    /// The file, in Base64.
    pub data: String,
}

/// Something that a call was not allowed to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Denial {
    /// What was tried.
    pub action: Action,
    /// On what.
    pub target: String,
    /// The rule that refused it.
    pub rule: String,
    /// Where the rule comes from.
    pub source: String,
    /// Why the rule applies.
    pub reason: String,
    /// The narrowest way to allow it.
    pub hint: String,
    /// Whether it was concluded from the command's output, and not seen.
    pub inferred: bool,
}

/// The kinds of thing that can be refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The tool call as a whole.
    Call,
    /// Reading a file.
    Read,
    /// Creating, changing or removing a file.
    Write,
    /// Starting a program.
    Exec,
    /// Opening a connection.
    Connect,
}

/// A file that a call changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Its absolute path.
    pub path: String,
    /// What happened to it.
    pub kind: ChangeKind,
}

/// What happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// It is new.
    Created,
    /// It has other content.
    Modified,
    /// It is gone.
    Deleted,
}

impl ToolResult {
    /// A success with one block.
    pub fn new(content: Content, data: Value) -> Self {
        Self {
            content: vec![content],
            is_error: false,
            data,
            denials: Vec::new(),
            changes: Vec::new(),
            changes_truncated: false,
            step: None,
        }
    }

    /// A success with one text.
    pub fn success(text: impl Into<String>, data: Value) -> Self {
        Self::new(Content::Text { text: text.into() }, data)
    }

    /// An error, with a text that tells the model what to do.
    pub fn failure(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::success(text, json!({})) }
    }

    /// An error that says what was refused.
    pub fn refusal(denial: Denial) -> Self {
        Self { denials: vec![denial.clone()], ..Self::failure(denial.to_string()) }
    }

    /// Adds a line from toolcell itself after what the tool said.
    pub fn add_note(&mut self, note: &str) {
        match self.content.last_mut() {
            Some(Content::Text { text }) => {
                if !text.is_empty() && !text.ends_with('\n') {
                    text.push('\n');
                }
                text.push_str(&format!("[toolcell] {note}"));
            }
            _ => self.content.push(Content::Text { text: format!("[toolcell] {note}") }),
        }
    }

    /// The text blocks, joined.
    pub fn text(&self) -> String {
        let texts = self.content.iter().filter_map(|block| match block {
            Content::Text { text } => Some(text.as_str()),
            Content::Image { .. } => None,
        });
        texts.collect::<Vec<_>>().join("\n")
    }
}

impl Denial {
    /// The denial of a call, before anything has run.
    pub fn of_decision(
        action: Action,
        target: String,
        decision: toolcell_policy::Decision,
    ) -> Self {
        let toolcell_policy::Decision { rule, source, reason, hint, .. } = decision;
        Self { action, target, rule, source, reason, hint, inferred: false }
    }

    /// The denial of `action` by the rule that `obstacle` names.
    pub fn new(action: Action, obstacle: toolcell_policy::Obstacle) -> Self {
        let toolcell_policy::Obstacle { subject: target, rule, source, reason, hint, .. } =
            obstacle;
        Self { action, target, rule, source, reason, hint, inferred: false }
    }
}

impl std::fmt::Display for Denial {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = match self.action {
            Action::Call => "call",
            Action::Read => "read",
            Action::Write => "write",
            Action::Exec => "run",
            Action::Connect => "connect to",
        };
        let start = if self.inferred { "Probably refused" } else { "Refused" };
        let Self { target, rule, source, reason, hint, .. } = self;
        write!(formatter, "{start} to {verb} {target}: {reason}. Rule: {rule} ({source}). {hint}")
    }
}
