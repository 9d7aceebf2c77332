//! Limits and freezing by cgroup v2, where one has been delegated.
//!
//! ```text
//! the delegated cgroup
//! ├ toolcell-server     this process, its janitor, and each cell's keeper and init
//! └ toolcell-cell-N     the limits
//!   ├ running           helpers and commands
//!   └ frozen            always frozen; commands are moved here and back
//! ```

mod delegation;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use rustix::fs::AtFlags;

use self::delegation::DELEGATED;
pub use self::delegation::Delegation;
pub(crate) use self::delegation::{JANITOR_ARG0, become_janitor};
use crate::spec::{Limits, PROCESS_HEADROOM};

const CELL_PREFIX: &str = "toolcell-cell-";
const LEAVES: [&str; 2] = ["running", "frozen"];
/// Longer than a cell takes to close.
const EMPTYING_PATIENCE: Duration = Duration::from_secs(10);
const CPU_PERIOD_MICROSECONDS: usize = 100_000;

/// The host's side of one cell's cgroup, which is removed when this is dropped.
pub(crate) struct CellGroup {
    dir: PathBuf,
}

impl CellGroup {
    /// `None` without a delegation. The descriptors are for [`Inside::from_fds`].
    pub fn create(limits: &Limits) -> io::Result<Option<(Self, [OwnedFd; 4])>> {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let Some(parent) = DELEGATED.get() else { return Ok(None) };
        let group = Self {
            dir: parent.join(format!("{CELL_PREFIX}{}", CREATED.fetch_add(1, Ordering::Relaxed))),
        };
        LEAVES.iter().try_for_each(|leaf| fs::create_dir_all(group.dir.join(leaf)))?;
        let quota = format!(
            "{} {CPU_PERIOD_MICROSECONDS}",
            limits.cpus.min(1 << 20) * CPU_PERIOD_MICROSECONDS
        );
        for (file, value, is_needed) in [
            ("memory.max", limits.memory_bytes.to_string(), true),
            ("pids.max", (limits.processes + PROCESS_HEADROOM).min(1 << 22).to_string(), true),
            ("frozen/cgroup.freeze", "1".into(), true),
            // The kernel may have no swap, and the delegation no CPU controller.
            ("memory.swap.max", "0".into(), false),
            ("cpu.max", quota, false),
        ] {
            fs::write(group.dir.join(file), value)
                .or_else(|error| if is_needed { Err(error) } else { Ok(()) })?;
        }
        // Opened here, since the kernel judges a move by whoever opened the file.
        let [running, frozen] = LEAVES.map(|leaf| {
            File::options().write(true).open(group.dir.join(leaf).join("cgroup.procs"))
        });
        let fds = [
            running?,
            frozen?,
            File::open(group.dir.join("frozen/cgroup.events"))?,
            File::open(parent)?,
        ];
        Ok(Some((group, fds.map(OwnedFd::from))))
    }

    pub fn name(&self) -> &Path {
        self.dir.file_name().unwrap_or_default().as_ref()
    }

    /// When its keeper was killed, a cell's processes take a moment longer to go.
    pub async fn remove_once_empty(&self) {
        let deadline = Instant::now() + EMPTYING_PATIENCE;
        loop {
            remove(rustix::fs::CWD, &self.dir);
            if !self.dir.exists() || Instant::now() > deadline {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// How many of its processes the kernel has killed for want of memory.
    pub fn memory_kills(&self) -> u64 {
        let events = fs::read_to_string(self.dir.join("memory.events")).unwrap_or_default();
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }
}

impl Drop for CellGroup {
    fn drop(&mut self) {
        remove(rustix::fs::CWD, &self.dir);
    }
}

/// Both the keeper and the host try, since either may have been killed.
pub(crate) fn remove(parent: BorrowedFd<'_>, group: &Path) {
    for dir in LEAVES.map(|leaf| group.join(leaf)).into_iter().chain([group.into()]) {
        let _ = rustix::fs::unlinkat(parent, dir, AtFlags::REMOVEDIR);
    }
}

/// Init's side of its cell's cgroup.
pub(crate) struct Inside {
    running: File,
    frozen: File,
    events: File,
}

impl Inside {
    /// With the parent's folder, for the keeper alone.
    pub fn from_fds(fds: Vec<OwnedFd>) -> Option<(Self, OwnedFd)> {
        let [running, frozen, events, parent] = <[OwnedFd; 4]>::try_from(fds).ok()?;
        Some((
            Self { running: running.into(), frozen: frozen.into(), events: events.into() },
            parent,
        ))
    }

    pub fn raw_fds(&self) -> [RawFd; 3] {
        [&self.running, &self.frozen, &self.events].map(|file| file.as_fd().as_raw_fd())
    }

    /// Puts a process under the limits, or thaws it.
    pub fn admit(&self, process: Pid) -> io::Result<()> {
        self.running.write_all_at(process.to_string().as_bytes(), 0)
    }

    pub fn freeze(&self, process: Pid) -> io::Result<()> {
        self.frozen.write_all_at(process.to_string().as_bytes(), 0)
    }

    /// Whether every process that was given to [`Inside::freeze`] has stopped.
    pub fn is_frozen(&self) -> bool {
        let mut events = [0; 128];
        self.events
            .read_at(&mut events, 0)
            .is_ok_and(|length| String::from_utf8_lossy(&events[..length]).contains("frozen 1"))
    }
}
