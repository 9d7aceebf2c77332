//! Resource limits, and how to tell a model that it hit one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolcell_sandbox::{DiskLimit, Exit, Limit, Limits};

pub(crate) const MIB: u64 = 1 << 20;

/// Limits on a cell as a whole. Each one that is absent has a default.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitOptions {
    /// Memory in use, in MiB. Default: half of the host's.
    pub memory_mb: Option<u64>,
    /// Processes and threads. Default: 4,096.
    pub processes: Option<u64>,
    /// CPUs to run on, rounded up. Default: all of up to four, otherwise all but one.
    pub cpus: Option<f64>,
    /// The size of one file, in MiB. Default: 16,384.
    pub file_mb: Option<u64>,
    /// `/tmp`, `/dev/shm` and the home folder together, in MiB. Default: a quarter of the host's memory.
    pub tmp_mb: Option<u64>,
}

impl From<Limits> for LimitOptions {
    fn from(limits: Limits) -> Self {
        Self {
            memory_mb: Some(limits.memory_bytes / MIB),
            processes: Some(limits.processes),
            cpus: Some(limits.cpus as f64),
            file_mb: Some(limits.file_bytes / MIB),
            tmp_mb: Some(limits.tmp_bytes / MIB),
        }
    }
}

/// The limits that [`LimitHit`] has too. It cannot name the disk's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitName {
    /// The call's own timeout.
    Timeout,
    /// `memory_mb`.
    Memory,
    /// `processes`.
    Processes,
    /// `file_mb`.
    File,
    /// `tmp_mb`.
    Tmp,
}

impl From<Limit> for LimitName {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Memory => Self::Memory,
            Limit::Processes => Self::Processes,
            Limit::File => Self::File,
            Limit::Tmp => Self::Tmp,
        }
    }
}

/// A limit as results name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LimitHit {
    /// The call's own timeout.
    Timeout,
    /// `memory_mb`.
    Memory,
    /// `processes`.
    Processes,
    /// `file_mb`.
    File,
    /// `tmp_mb`.
    Tmp,
    /// `disk_mb`, or the room that every cell leaves free.
    Disk,
}

impl LimitHit {
    pub(crate) fn name(self) -> Option<LimitName> {
        match self {
            Self::Timeout => Some(LimitName::Timeout),
            Self::Memory => Some(LimitName::Memory),
            Self::Processes => Some(LimitName::Processes),
            Self::File => Some(LimitName::File),
            Self::Tmp => Some(LimitName::Tmp),
            Self::Disk => None,
        }
    }
}

/// Any limit that the sandbox holds.
#[derive(Clone, Copy)]
pub(crate) enum Reached {
    Limit(Limit),
    Disk(DiskLimit),
}

impl Reached {
    pub fn by(exit: &Exit) -> Option<Self> {
        exit.disk_limit.map(Self::Disk).or(exit.limit.map(Self::Limit))
    }
}

impl From<Reached> for LimitHit {
    fn from(reached: Reached) -> Self {
        match reached {
            Reached::Limit(Limit::Memory) => Self::Memory,
            Reached::Limit(Limit::Processes) => Self::Processes,
            Reached::Limit(Limit::File) => Self::File,
            Reached::Limit(Limit::Tmp) => Self::Tmp,
            Reached::Disk(_) => Self::Disk,
        }
    }
}

/// What happened, and what to do about it.
pub(crate) fn explain_limit(reached: Reached, limits: &Limits, disk_mb: Option<u64>) -> String {
    let limit = match (reached, disk_mb) {
        (Reached::Limit(limit), _) => limit,
        (Reached::Disk(DiskLimit::Cap), Some(cap)) => {
            return format!(
                "The cell has reached its disk limit: it may add {cap} MiB to its folders in all (disk_mb). Remove files that it has made, and it can write again; or the user can raise the limit."
            );
        }
        (Reached::Disk(_), _) => {
            return "The cell may write no more, since the disk is nearly full, in bytes or in inodes, and a cell leaves the last of it free. Remove files that are not needed. The history may keep those, until the user runs `toolcell history clear`.".into();
        }
    };
    match limit {
        Limit::Memory => format!(
            "Ended by the cell's memory limit of {} MiB (memory_mb). Work on less at a time, or with fewer parallel jobs.",
            limits.memory_bytes / MIB
        ),
        Limit::Processes => format!(
            "Ended by the cell's limit of {} processes and threads (processes). Use fewer parallel jobs.",
            limits.processes
        ),
        Limit::File => format!(
            "This looks like the cell's limit on the size of one file, {} MiB (file_mb). Write smaller files.",
            limits.file_bytes / MIB
        ),
        Limit::Tmp => format!(
            "/tmp, /dev/shm and the home folder are full, which may be the cause: together they hold {} MiB (tmp_mb). Remove files from them.",
            limits.tmp_bytes / MIB
        ),
    }
}
