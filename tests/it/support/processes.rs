//! Looks at the host's process list.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

fn all_pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// A name for `exec -a` that no other process has.
pub fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("toolcell-test-{}-{}-", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Whether a process's `argv[0]` starts with `name`.
pub fn is_running(name: &str) -> bool {
    all_pids().any(|pid| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(name.as_bytes()))
    })
}

/// Parents come before their children.
pub fn descendants(ancestor: u32) -> Vec<u32> {
    let children: Vec<u32> =
        all_pids().filter(|&pid| field(pid, "status", "PPid") == Some(ancestor.into())).collect();
    children.iter().copied().chain(children.iter().flat_map(|&child| descendants(child))).collect()
}

/// A figure of `/proc/PID/status`, such as `VmHWM`.
pub fn memory_kb(pid: u32, name: &str) -> u64 {
    field(pid, "status", name).unwrap()
}

fn field(pid: u32, file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.lines().find_map(|line| {
        line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok()
    })
}

/// Only for a process that the test started.
pub fn kill(pid: u32, signal: Signal) {
    nix::sys::signal::kill(Pid::from_raw(pid as i32), signal).unwrap();
}
