//! Takes over a delegated cgroup, and gives it back as it was, however this process ends.
//!
//! While its controllers are handed down, the kernel lets no process into the cgroup, so a killed
//! server could not even be started there again. A janitor therefore waits for the server's end.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;

use super::{CELL_PREFIX, EMPTYING_PATIENCE};
use crate::sys;

const MOUNT: &str = "/sys/fs/cgroup";
const SERVER_LEAF: &str = "toolcell-server";
/// Without the last, limits on CPU time are held by affinity alone.
const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];

/// The `argv[0]` that tells a copy of the program to become the janitor.
pub(crate) const JANITOR_ARG0: &str = "toolcell-janitor";

pub(super) static DELEGATED: OnceLock<PathBuf> = OnceLock::new();

/// This process's hold on its cgroup. Drop it after every cell is closed, to leave the cgroup as it was.
pub struct Delegation {
    dir: PathBuf,
    janitor: Option<Child>,
}

impl Delegation {
    /// If this process is alone in a cgroup that it may manage, moves it into a leaf there, and has cells
    /// that open from now on limited by cgroups. Call it before any other process is started, in a program
    /// that calls [`crate::become_cell_if_asked`].
    pub fn adopt() -> Option<Self> {
        let own = own_cgroup().filter(|own| is_alone_in(own))?;
        // A server and its janitor that were killed together leave no other place to start in.
        let dir = if own.ends_with(SERVER_LEAF) { own.parent()? } else { &own };
        // The root of the tree has no type, and is nobody's to manage.
        if read(dir, "cgroup.type").trim() != "domain"
            || !offered_controllers(dir).starts_with(&CONTROLLERS[..2])
        {
            return None;
        }
        let leaf = dir.join(SERVER_LEAF);
        fs::create_dir_all(&leaf).ok()?;
        remove_cells(dir);
        let mut delegation = Self { dir: dir.into(), janitor: None };
        enter(&leaf).ok()?;
        delegation.janitor = Some(start_janitor().ok()?);
        switch_controllers(dir, '+').ok()?;
        DELEGATED.set(dir.into()).ok()?;
        Some(delegation)
    }
}

impl Drop for Delegation {
    fn drop(&mut self) {
        if let Some(mut janitor) = self.janitor.take() {
            let _ = janitor.kill().and_then(|()| janitor.wait());
        }
        give_back(&self.dir);
    }
}

/// Its input ends when this process does.
fn start_janitor() -> io::Result<Child> {
    Command::new("/proc/self/exe")
        .arg0(JANITOR_ARG0)
        .env_clear()
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

pub(crate) fn become_janitor() -> ! {
    // It must outlast a signal to all of the server's processes, and keep no client's pipe open.
    let _ = SigSet::all().thread_block();
    let _ = sys::close_all_except(&[]);
    let leaf = own_cgroup().filter(|own| own.ends_with(SERVER_LEAF));
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    let Some((leaf, dir)) = leaf.as_deref().zip(leaf.as_deref().and_then(Path::parent)) else {
        sys::exit(1)
    };
    let deadline = Instant::now() + EMPTYING_PATIENCE;
    while !is_alone_in(leaf) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    give_back(dir);
    sys::exit(0)
}

/// What stays is removed by the next server there.
fn give_back(dir: &Path) {
    // A cell that still runs must keep its limits.
    if remove_cells(dir) {
        let _ = switch_controllers(dir, '-').and_then(|()| enter(dir));
        let _ = fs::remove_dir(dir.join(SERVER_LEAF));
    }
}

/// Removes the cells' cgroups that are empty, and returns whether that was all of them.
fn remove_cells(dir: &Path) -> bool {
    let cells = || {
        let entries = dir.read_dir().into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(CELL_PREFIX))
    };
    for cell in cells() {
        super::remove(rustix::fs::CWD, &cell.path());
    }
    cells().next().is_none()
}

fn own_cgroup() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(Path::new(MOUNT).join(memberships.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

fn read(dir: &Path, name: &str) -> String {
    fs::read_to_string(dir.join(name)).unwrap_or_default()
}

fn is_alone_in(dir: &Path) -> bool {
    read(dir, "cgroup.procs").trim() == std::process::id().to_string()
}

fn enter(dir: &Path) -> io::Result<()> {
    fs::write(dir.join("cgroup.procs"), "0")
}

fn offered_controllers(dir: &Path) -> Vec<&'static str> {
    let offered = read(dir, "cgroup.controllers");
    let is_offered = |name: &&str| offered.split_whitespace().any(|own| own == *name);
    CONTROLLERS.into_iter().filter(is_offered).collect()
}

fn switch_controllers(dir: &Path, sign: char) -> io::Result<()> {
    let words: Vec<String> =
        offered_controllers(dir).iter().map(|name| format!("{sign}{name}")).collect();
    fs::write(dir.join("cgroup.subtree_control"), words.join(" "))
}
