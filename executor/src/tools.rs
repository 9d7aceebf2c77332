//! The tools, with Claude Code's names and inputs. Field comments are what a model reads.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A tool, ready to hand to a model.
#[derive(Clone, Debug, Serialize)]
pub struct ToolDefinition {
    /// What a call names.
    pub name: &'static str,
    /// What the tool does, for the model.
    pub description: &'static str,
    /// A JSON Schema of its input.
    pub input_schema: Value,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct BashInput {
    /// The command to run.
    pub command: String,
    /// Milliseconds until the command is ended. Default 120000, at most 600000.
    pub timeout: Option<f64>,
    /// A few words on what the command does.
    #[expect(dead_code, reason = "it is for the people who watch the agent")]
    pub description: Option<String>,
    /// Return at once with a job id, and let the command run on.
    pub run_in_background: Option<bool>,
    /// Run it in the background on a terminal, for a REPL or a debugger.
    pub pty: Option<bool>,
    /// The terminal's height. Default 24.
    pub rows: Option<NonZeroU16>,
    /// The terminal's width. Default 80.
    pub cols: Option<NonZeroU16>,
}

impl BashInput {
    pub fn starts_job(&self) -> bool {
        self.run_in_background == Some(true) || self.pty == Some(true)
    }

    pub fn terminal(&self) -> Option<(u16, u16)> {
        (self.pty == Some(true))
            .then(|| (self.rows.map_or(24, NonZeroU16::get), self.cols.map_or(80, NonZeroU16::get)))
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ReadInput {
    /// The file to read.
    pub file_path: String,
    /// The number of the first line to show, from 1.
    pub offset: Option<u64>,
    /// How many lines to show. Default 2000.
    pub limit: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WriteInput {
    /// The file to create or replace.
    pub file_path: String,
    /// Its whole content.
    pub content: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Replacement {
    /// The exact text to replace, without the line numbers that Read shows.
    pub old_string: String,
    /// The text to put in its place.
    pub new_string: String,
    /// Replace every occurrence. Otherwise there must be exactly one.
    pub replace_all: Option<bool>,
}

#[derive(Debug, Deserialize, JsonSchema)]
struct EditInput {
    /// The file to change.
    file_path: String,
    /// The exact text to replace, without the line numbers that Read shows.
    old_string: String,
    /// The text to put in its place.
    new_string: String,
    /// Replace every occurrence. Otherwise there must be exactly one.
    replace_all: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct MultiEditInput {
    /// The file to change.
    pub file_path: String,
    /// The replacements, each applied to the result of the one before.
    pub edits: Vec<Replacement>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GlobInput {
    /// A pattern such as `**/*.rs`. Without a slash it matches names at any depth.
    pub pattern: String,
    /// The folder to search. Default: the current one.
    pub path: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GrepMode {
    #[default]
    FilesWithMatches,
    Content,
    Count,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GrepInput {
    /// A regular expression, in ripgrep's syntax.
    pub pattern: String,
    /// The file or folder to search. Default: the current folder.
    pub path: Option<String>,
    /// Search only files that match, such as `*.{ts,tsx}`.
    pub glob: Option<String>,
    /// Search only files of this ripgrep type, such as `rust` or `py`.
    #[serde(rename = "type")]
    pub file_type: Option<String>,
    /// What to show. Default: files_with_matches.
    pub output_mode: Option<GrepMode>,
    /// Lines to show after each match, in content mode.
    #[serde(rename = "-A")]
    pub after: Option<usize>,
    /// Lines to show before each match, in content mode.
    #[serde(rename = "-B")]
    pub before: Option<usize>,
    /// Lines to show around each match, in content mode.
    #[serde(rename = "-C")]
    pub around: Option<usize>,
    /// The same as -C.
    pub context: Option<usize>,
    /// Show line numbers, in content mode. Default true.
    #[serde(rename = "-n")]
    pub line_numbers: Option<bool>,
    /// Ignore case.
    #[serde(rename = "-i")]
    pub ignore_case: Option<bool>,
    /// Show only the part of a line that matches, in content mode.
    #[serde(rename = "-o")]
    pub only_matching: Option<bool>,
    /// The most lines or files to show. Default 250; 0 for as many as fit.
    pub head_limit: Option<usize>,
    /// Lines or files to skip first.
    pub offset: Option<usize>,
    /// Let a match span lines, and `.` match a newline.
    pub multiline: Option<bool>,
}

/// A call of a tool that works on one path.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FileTool {
    Read(ReadInput),
    Write(WriteInput),
    Edit(MultiEditInput),
    Glob(GlobInput),
    Grep(GrepInput),
}

/// A call whose input has the right shape.
pub(crate) enum Tool {
    Bash(BashInput),
    File(FileTool),
}

impl FileTool {
    /// The path as the model wrote it.
    pub fn path(&self) -> &str {
        match self {
            Self::Read(ReadInput { file_path, .. })
            | Self::Write(WriteInput { file_path, .. })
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
            _ => Box::new(std::iter::empty()),
        }
    }

    pub fn writes(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Edit(_))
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
                if bash.command.contains('\0') {
                    return Err("The command contains a NUL character, which bash cannot take. Write it as $'\\0' or with printf.".into());
                }
                if bash.timeout.is_some_and(|timeout| timeout <= 0.0) {
                    return Err("timeout must be a number of milliseconds above 0.".into());
                }
                return Ok(Self::Bash(bash));
            }
            "Read" => FileTool::Read(typed(name, input)?),
            "Write" => FileTool::Write(typed(name, input)?),
            "Edit" => {
                let EditInput { file_path, old_string, new_string, replace_all } =
                    typed(name, input)?;
                FileTool::Edit(MultiEditInput {
                    file_path,
                    edits: vec![Replacement { old_string, new_string, replace_all }],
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

fn typed<T: DeserializeOwned>(name: &str, input: &Value) -> Result<T, String> {
    if !input.is_object() {
        return Err(format!("The input of {name} must be a JSON object."));
    }
    serde_path_to_error::deserialize(input)
        .map_err(|error| format!("Invalid input for {name}: {error}. Correct it and call again."))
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

/// Every tool that a cell runs.
pub fn tool_definitions() -> Vec<ToolDefinition> {
    vec![
        define::<BashInput>(
            "Bash",
            "Runs a command with bash in a sandbox. The current folder and exported variables carry over \
             to the next call. Only the working directories, /tmp and the home folder are writable, and \
             the last two are private to the sandbox. Standard input is empty. Long output is cut in the \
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
    ]
}
