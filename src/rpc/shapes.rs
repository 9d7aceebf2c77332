//! The params and results of the methods, where the executor has no type for them. The comments are
//! what `toolcell schema` shows.

use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_executor::{
    Cell, CellOptions, FileEntry, Isolation, JobStatus, LimitOptions, Mode, Reversal, Step,
    ToolDefinition, Writes,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Serialize, JsonSchema)]
pub struct ServerInfo {
    /// toolcell's version.
    pub version: &'static str,
    /// The version of this protocol.
    pub protocol: u32,
}

/// Limits on a cell as a whole. Each one that is absent has a default.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Memory in use, in MiB. Default: half of the host's.
    memory_mb: Option<u64>,
    /// Processes and threads. Default: 4,096.
    processes: Option<u64>,
    /// CPUs to run on, rounded up. Default: all of up to four, otherwise all but one.
    cpus: Option<f64>,
    /// The size of one file, in MiB. Default: 16,384.
    file_mb: Option<u64>,
    /// `/tmp`, `/dev/shm` and the home folder together, in MiB. Default: a quarter of the host's memory.
    tmp_mb: Option<u64>,
    /// What the cell may add to its writable folders on disk, in MiB. Default: no cap.
    disk_mb: Option<u64>,
}

/// The part of `cell/open`'s params that [`CellOptions`] has in two fields.
#[derive(Deserialize, JsonSchema)]
pub struct LimitParams {
    /// Resource limits.
    #[serde(default)]
    limits: Limits,
}

impl Limits {
    pub fn of(cell: &Cell) -> Self {
        let LimitOptions { memory_mb, processes, cpus, file_mb, tmp_mb } = cell.limits();
        Self { memory_mb, processes, cpus, file_mb, tmp_mb, disk_mb: cell.disk_mb() }
    }
}

impl LimitParams {
    pub fn put_into(self, options: &mut CellOptions) {
        let Limits { memory_mb, processes, cpus, file_mb, tmp_mb, disk_mb } = self.limits;
        options.limits = LimitOptions { memory_mb, processes, cpus, file_mb, tmp_mb };
        options.disk_mb = disk_mb;
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Opened {
    /// Names the cell in later requests.
    pub cell_id: String,
    /// With symbolic links resolved.
    pub workdir: PathBuf,
    pub mode: Mode,
    pub isolation: Isolation,
    pub writes: Writes,
    /// Whether its calls can be undone.
    pub history: bool,
    pub limits: Limits,
    /// `cgroup` or `watcher`.
    pub limits_by: &'static str,
    /// The names of the protections that this cell lacks.
    pub unenforced: Vec<&'static str>,
    /// What was skipped or looks wrong.
    pub warnings: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct CellParams {
    pub cell_id: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct ListParams {
    /// Leaves out the tools that this cell denies.
    pub cell_id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Tools {
    pub tools: Vec<ToolDefinition>,
}

#[derive(Deserialize, JsonSchema)]
pub struct SetModeParams {
    pub cell_id: String,
    pub mode: Mode,
}

#[derive(Deserialize, JsonSchema)]
pub struct CheckParams {
    pub cell_id: String,
    /// Any tool's name.
    pub name: String,
    #[serde(default)]
    pub input: Value,
}

#[derive(Deserialize, JsonSchema)]
pub struct CallParams {
    pub cell_id: String,
    /// The tool, as the model named it.
    pub name: String,
    /// Its input, as the model gave it.
    #[serde(default)]
    pub input: Value,
    /// Send `tool/output` while a command runs.
    pub stream: Option<bool>,
    /// The id that hooks, questions and the audit log give the call.
    pub tool_use_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct JobParams {
    pub cell_id: String,
    pub job_id: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Jobs {
    pub jobs: Vec<JobStatus>,
}

#[derive(Deserialize, JsonSchema)]
pub struct JobOutputParams {
    pub cell_id: String,
    pub job_id: String,
    /// The first byte wanted. Default 0.
    pub offset: Option<u64>,
    /// How long to wait if there is nothing yet.
    pub wait_ms: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct JobInputParams {
    pub cell_id: String,
    pub job_id: String,
    #[serde(default)]
    pub text: String,
    /// End the input after the text.
    pub close: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct JobResizeParams {
    pub cell_id: String,
    pub job_id: String,
    pub rows: NonZeroU16,
    pub cols: NonZeroU16,
}

#[derive(Deserialize, JsonSchema)]
pub struct PathParams {
    /// A relative one starts at the working directory.
    pub path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TreeParams {
    /// A relative one starts at the working directory.
    pub path: String,
    /// As `mkdir -p`, or `rm -r`.
    #[serde(default)]
    pub recursive: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Written {
    /// Of the whole file.
    pub size: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Entries {
    /// By name.
    pub entries: Vec<FileEntry>,
}

#[derive(Serialize, JsonSchema)]
pub struct Steps {
    /// Oldest first.
    pub steps: Vec<Step>,
}

#[derive(Deserialize, JsonSchema)]
pub struct DiffParams {
    pub cell_id: String,
    pub step: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Diff {
    /// A patch that `git apply` takes. Binary files are only named.
    pub diff: String,
}

/// An unknown param is an error, since a misspelt one would take back other steps than were meant.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UndoParams {
    pub cell_id: String,
    /// This step and all after it. By default, only the last.
    pub to: Option<u64>,
    /// Overwrite what has changed since. It is saved first.
    pub force: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedoParams {
    pub cell_id: String,
    /// Overwrite what has changed since. It is saved first.
    pub force: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Undone {
    /// The steps that were taken back, the last first.
    pub undone: Vec<u64>,
    #[serde(flatten)]
    pub rest: Reversal,
}

#[derive(Serialize, JsonSchema)]
pub struct Redone {
    /// The steps that were done again, in order.
    pub redone: Vec<u64>,
    #[serde(flatten)]
    pub rest: Reversal,
}

#[derive(Serialize, JsonSchema)]
pub struct OfRequest<T> {
    /// The id of the request.
    pub id: Value,
    #[serde(flatten)]
    pub rest: T,
}

#[derive(Serialize, JsonSchema)]
pub struct OfCell<T> {
    pub cell_id: String,
    #[serde(flatten)]
    pub rest: T,
}
