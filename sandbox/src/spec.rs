//! The description of a cell: what it sees and how much it may use.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Host folders that every cell sees, read-only, where they exist.
pub const SYSTEM_DIRS: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store",
    "/sys/devices/system/cpu",
];

/// A folder that the host fills through [`crate::Cell::output_dir`] and the cell can only read.
pub const OUTPUT_DIR: &str = "/run/toolcell/output";

/// The capacity of [`OUTPUT_DIR`].
pub const OUTPUT_DIR_BYTES: u64 = 128 << 20;

/// A small folder in which a command can leave a report; see [`crate::Command::report`].
pub const REPORT_DIR: &str = "/run/toolcell/report";

/// Everything needed to build a cell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// Host paths to show, each at its real path.
    pub grants: Vec<Grant>,
    /// Symbolic links to add, as (link, target), so that a linked folder keeps its other name.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Where the cell's private, empty home folder goes.
    pub home: PathBuf,
    /// Resource limits.
    pub limits: Limits,
    /// The view that is proved to work before the cell counts as open.
    pub first_view: View,
}

/// A host file or folder that the cell sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Absolute, and free of symbolic links.
    pub path: PathBuf,
    /// Whether [`View::Writable`] may change it.
    pub writable: bool,
}

/// The two mount tables of a cell. They share `/tmp`, the loopback and the process list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum View {
    /// Writable grants can be changed.
    Writable,
    /// No grant can be changed, in content or in metadata.
    ReadOnly,
}

/// Limits on a cell as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Anonymous and shared memory in use, summed over all processes.
    pub memory_bytes: u64,
    /// Processes and threads.
    pub processes: u64,
    /// How many CPUs commands may run on.
    pub cpus: usize,
    /// The size of any one file.
    pub file_bytes: u64,
    /// `/tmp`, `/var/tmp`, `/dev/shm` and the home folder together.
    pub tmp_bytes: u64,
}

impl Spec {
    /// The writable folders that belong to the cell and vanish with it.
    pub fn private_dirs(&self) -> Vec<PathBuf> {
        let fixed = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
        fixed.into_iter().chain([self.home.clone()]).collect()
    }
}
