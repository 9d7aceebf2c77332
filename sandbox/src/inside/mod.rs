//! The cell's own processes, each started by the one before it:
//!
//! ```text
//! keeper       creates the namespaces, and keeps denied files hidden
//! └ init       PID 1: builds the mounts, then brokers, watches, freezes and ends calls
//!   └ spawner  one a view: drops all capabilities but a marker, adds Landlock and seccomp
//!     ├ reaper one a running call: starts the command, adopts what it leaves behind
//!     └ worker runs a function of the host program under the same walls
//! ```
//!
//! Without namespaces the tree is the same. Init then adopts every orphan instead of being PID 1, and the
//! keeper kills what init leaves behind.

mod arguments;
mod broker;
mod census;
mod command;
mod disk;
mod helpers;
mod holdings;
mod init;
mod keeper;
mod landlock;
mod privileges;
mod reaper;
mod seccomp;
mod spawner;
mod syscalls;
mod tracer;
mod view;

pub(crate) use self::init::AWAKE_FOR;
pub use self::view::own_dir::{check_private, remove_tree, sweep_abandoned};
use crate::cgroup::{JANITOR_ARG0, become_janitor};
use crate::judge::Plugins;

/// The `argv[0]` that tells a copy of the program to become a cell.
pub(crate) const CELL_ARG0: &str = "toolcell-cell";

/// The argument that tells it to do without namespaces.
pub(crate) const LANDLOCK_ONLY_ARG: &str = "--landlock-only";

/// Becomes a cell, and never returns, if this process was started by [`crate::Cell::open`].
/// The same goes for the helper that [`crate::Delegation::adopt`] starts.
///
/// Call it first in `main`, before any thread starts.
pub fn become_cell_if_asked(plugins: Plugins) {
    match std::env::args_os().next().unwrap_or_default().to_str() {
        Some(CELL_ARG0) => keeper::run(plugins),
        Some(JANITOR_ARG0) => become_janitor(),
        _ => {}
    }
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    crate::sys::use_built_in_name_services();
}
