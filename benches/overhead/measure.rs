//! Timing by interleaved medians, and memory from `/proc`.

use std::fs;
use std::time::{Duration, Instant};

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// The medians of both, run in turns so that a busy machine slows them alike.
pub fn compare(
    rounds: usize,
    mut subject: impl FnMut() -> Duration,
    mut baseline: impl FnMut() -> Duration,
) -> [Duration; 2] {
    let (subjects, baselines): (Vec<_>, Vec<_>) =
        (0..rounds).map(|_| (subject(), baseline())).unzip();
    [subjects, baselines].map(|mut times| {
        times.sort();
        times[rounds / 2]
    })
}

pub fn report(name: &str, [subject, baseline]: [Duration; 2], target: Option<f64>) {
    let ratio = subject.as_secs_f64() / baseline.as_secs_f64();
    let verdict = target
        .map(|target| format!("target {target}x{}", if ratio > target { ", MISSED" } else { "" }));
    println!(
        "{name:<44}{ratio:>7.3}x    {:<22}({subject:.2?} / {baseline:.2?})",
        verdict.unwrap_or_default()
    );
}

pub fn memory_kb(pid: u32, file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))
        .expect("a cell's memory can be read only by root");
    let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

fn descendants(pid: u32) -> Vec<u32> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let children = children.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// The proportional set size of all that descends from `pid`, without `pid` itself.
pub fn tree_pss_kb(pid: u32) -> u64 {
    descendants(pid).into_iter().map(|pid| memory_kb(pid, "smaps_rollup", "Pss")).sum()
}

/// The most that `pid`, or any one of its living descendants, has had resident.
pub fn tree_peak_kb(pid: u32) -> u64 {
    let all = descendants(pid).into_iter().chain([pid]);
    all.map(|pid| memory_kb(pid, "status", "VmHWM")).max().unwrap()
}
