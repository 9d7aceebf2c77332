//! What every tool has, wherever it runs: a name, a description and a typed input.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A tool's input. The comments on its fields are what the model reads.
pub trait Tool: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// What a call names.
    const NAME: &str;
    /// What the tool does, for the model.
    const DESCRIPTION: &str;
    /// What a client may assume of a call.
    const EFFECT: ToolEffect;

    /// Checks the input before any rule or hook sees it. The error is for the model.
    fn parse(input: &Value) -> Result<Self, String> {
        parse_input(Self::NAME, input)
    }
}

/// What a call of a tool can do. MCP clients get these as hints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolEffect {
    /// It changes nothing.
    pub only_reads: bool,
    /// A second call with the same input does the same as the first.
    pub is_idempotent: bool,
    /// It may open connections.
    pub reaches_network: bool,
}

impl ToolEffect {
    /// As Edit.
    pub const CHANGES: Self =
        Self { only_reads: false, is_idempotent: false, reaches_network: false };
    /// As Write.
    pub const REPLACES: Self = Self { is_idempotent: true, ..Self::CHANGES };
    /// As Read.
    pub const READS: Self = Self { only_reads: true, ..Self::REPLACES };
    /// As TaskOutput: it changes nothing, but a second call gives new output.
    pub const READS_ON: Self = Self { only_reads: true, ..Self::CHANGES };
    /// As Bash.
    pub const RUNS: Self = Self { reaches_network: true, ..Self::CHANGES };
}

/// The constants of a [`Tool`] as a value, for a table of tools.
#[derive(Clone, Copy)]
pub struct ToolInfo {
    /// [`Tool::NAME`].
    pub name: &'static str,
    /// [`Tool::DESCRIPTION`].
    pub description: &'static str,
    /// [`Tool::EFFECT`].
    pub effect: ToolEffect,
    /// Makes the JSON Schema of the input.
    pub schema: fn() -> Value,
}

impl ToolInfo {
    /// That of `T`.
    pub const fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            description: T::DESCRIPTION,
            effect: T::EFFECT,
            schema: schema_of::<T>,
        }
    }
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// Reads the input of the tool `name`. The error is for the model.
pub fn parse_input<T: DeserializeOwned>(name: &str, input: &Value) -> Result<T, String> {
    if !input.is_object() {
        return Err(format!("The input of {name} must be a JSON object."));
    }
    serde_path_to_error::deserialize(input)
        .map_err(|error| format!("Invalid input for {name}: {error}. Correct it and call again."))
}

/// Which editing tool a model was given. It knows only that one's words and habits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Editor {
    /// Claude Code's Read, Edit and Write.
    ClaudeCode,
    /// The Anthropic API's. Its model has never been told to read a file before it changes it.
    Api,
}

/// An editor's names for things, for advice.
pub(crate) struct Words {
    pub old: &'static str,
    pub new: &'static str,
    pub read: &'static str,
    pub write: &'static str,
    pub or_replace_all: &'static str,
}

impl Editor {
    pub(crate) fn words(self) -> Words {
        match self {
            Self::ClaudeCode => Words {
                old: "old_string",
                new: "new_string",
                read: "Read",
                write: "Write",
                or_replace_all: ", or set replace_all",
            },
            Self::Api => Words {
                old: "old_str",
                new: "new_str",
                read: "View",
                write: "create",
                or_replace_all: "",
            },
        }
    }
}
