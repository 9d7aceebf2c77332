//! The params and results of the raw methods, which run a program by its arguments and move bytes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Change, Denial, LimitHit, LimitName};

/// The most bytes that one request reads, or keeps of one stream.
pub const MAX_PIECE_BYTES: u64 = 32 << 20;

/// What [`crate::Cell::run_process`] runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ProcessRequest {
    /// The program and its arguments. No shell reads them.
    pub argv: Vec<String>,
    /// Where it starts. By default, and for a relative path, the working directory.
    pub cwd: Option<String>,
    /// Variables to set, over those that the cell began with.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Its input, in Base64.
    #[serde(default, deserialize_with = "base64::deserialize", skip_serializing)]
    #[schemars(with = "String")]
    pub stdin: Vec<u8>,
    /// When to end it, with all that it started. By default, never.
    pub timeout_ms: Option<u64>,
    /// How much to keep of the start of each stream. Default 16 MiB, at most 32 MiB.
    pub max_output_bytes: Option<u64>,
    /// Ends it, with its output so far.
    #[serde(skip)]
    pub cancel: CancellationToken,
}

impl ProcessRequest {
    /// With no input and no timeout.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// How a program ended.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ProcessOutput {
    /// In Base64.
    #[serde(serialize_with = "base64::serialize")]
    #[schemars(with = "String")]
    pub stdout: Vec<u8>,
    /// In Base64.
    #[serde(serialize_with = "base64::serialize")]
    #[schemars(with = "String")]
    pub stderr: Vec<u8>,
    /// Null if a signal ended it.
    pub exit_code: Option<i32>,
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// The limit that it ran into, its timeout included.
    #[serde(rename = "limit")]
    pub limit_hit: Option<LimitHit>,
    /// The same, unless that is the disk's.
    #[serde(skip)]
    pub limit: Option<LimitName>,
    /// Whether either stream was longer than `max_output_bytes`.
    pub truncated: bool,
    /// What it was refused while it ran.
    pub denials: Vec<Denial>,
    /// The files that it changed.
    pub changes: Vec<Change>,
    /// Whether there were more changes.
    pub changes_truncated: bool,
    /// Its step in the history.
    pub step: Option<u64>,
    /// What a Bash result would tell the model beside the output, such as each refusal.
    pub notes: Vec<String>,
}

/// What [`crate::Cell::read_file`] reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileRead {
    /// A relative one starts at the working directory.
    pub path: String,
    /// The first byte wanted. The next piece starts at `offset` + `length`.
    #[serde(default)]
    pub offset: u64,
    /// At most 32 MiB. Without it, the rest of the file must not be longer than that.
    pub length: Option<u64>,
}

impl FileRead {
    /// The whole file.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

/// A piece of a file.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct FilePiece {
    /// In Base64. Secrets are redacted, which can change its length.
    #[serde(serialize_with = "base64::serialize")]
    #[schemars(with = "String")]
    pub data: Vec<u8>,
    /// Of the whole file.
    pub size: u64,
}

/// What [`crate::Cell::write_file`] writes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileWrite {
    /// A relative one starts at the working directory.
    pub path: String,
    /// In Base64.
    #[serde(deserialize_with = "base64::deserialize", skip_serializing)]
    #[schemars(with = "String")]
    pub data: Vec<u8>,
    /// Adds to the file. Otherwise the file is replaced, in one step.
    #[serde(default)]
    pub append: bool,
    /// Permission bits for the file. By default it keeps those that it has.
    pub mode: Option<u32>,
    /// Makes any missing folders above it.
    #[serde(default)]
    pub parents: bool,
}

impl FileWrite {
    /// Creates or replaces the file.
    pub fn new(path: impl Into<String>, data: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), data: data.into(), ..Self::default() }
    }
}

/// The raw method that a [`super::Call`] stands for. Rules and hooks see only the call.
#[derive(Clone, Debug)]
pub(crate) struct RawMethod {
    pub name: &'static str,
    /// For the audit log, without the bytes.
    pub params: Value,
    /// False if a link at the end of the path is itself the subject.
    pub follows_link: bool,
    /// Left here by the tool. A hook that replaces the result takes it away.
    pub output: Arc<Mutex<Option<ProcessOutput>>>,
}

mod base64 {
    use ::base64::Engine;
    use ::base64::engine::general_purpose::STANDARD;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(deserializer)?;
        STANDARD.decode(text).map_err(|error| D::Error::custom(format!("not Base64: {error}")))
    }
}
