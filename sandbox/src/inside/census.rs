//! Reads `/proc`: which processes the cell has, whose they are and what they use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::message::CallId;

/// One line of `/proc/PID/stat`.
#[derive(Debug)]
pub(crate) struct Task {
    pub pid: Pid,
    pub name: String,
    pub state: char,
    pub parent: Pid,
    /// The device of its controlling terminal.
    pub terminal: u64,
    pub threads: u64,
    pub resident_bytes: u64,
    /// A thread through which the process's memory can be read.
    pub live_thread: Pid,
}

impl Task {
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        Self::parse(pid, &String::from_utf8_lossy(&stat))
    }

    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        // The process chooses its name, brackets and spaces included.
        let (head, tail) = stat.rsplit_once(") ")?;
        let fields: Vec<&str> = tail.split(' ').take(22).collect();
        let pages: u64 = fields.get(21)?.parse().ok()?;
        Some(Self {
            pid,
            name: head.split_once('(')?.1.to_owned(),
            state: fields[0].chars().next()?,
            parent: Pid::from_raw(fields[1].parse().ok()?),
            terminal: fields[4].parse().unwrap_or(0),
            threads: fields[17].parse().ok()?,
            resident_bytes: pages * rustix::param::page_size() as u64,
            live_thread: pid,
        })
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    /// Whether it has a handler for `signal`.
    pub fn catches(&self, signal: Signal) -> bool {
        let status = fs::read(format!("/proc/{}/status", self.live_thread)).unwrap_or_default();
        status_field(&String::from_utf8_lossy(&status), "SigCgt", 16)
            .is_some_and(|signals| signals >> (signal as u32 - 1) & 1 == 1)
    }

    /// Memory that cannot be paged back to a file, with shared pages counted once across the cell.
    /// Slow for a large process, so ask only when resident sizes give cause.
    pub fn memory_bytes(&self) -> u64 {
        let Ok(rollup) = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.live_thread))
        else {
            return self.resident_bytes;
        };
        let kilobytes = |line: &str| {
            let (key, value) = line.split_once(':')?;
            let counted = matches!(key, "Pss_Anon" | "Pss_Shmem" | "SwapPss");
            counted.then(|| value.trim().trim_end_matches(" kB").parse::<u64>().ok())?
        };
        rollup.lines().filter_map(kilobytes).sum::<u64>() * 1024
    }

    /// A process whose first thread has exited reads as an empty zombie while the others run on.
    fn with_live_thread(mut self) -> Self {
        if self.is_dead()
            && self.threads > 1
            && let Some(live) =
                threads_of(self.pid).filter_map(Self::read).find(|thread| !thread.is_dead())
        {
            self.state = live.state;
            self.resident_bytes = live.resident_bytes;
            self.live_thread = live.pid;
        }
        self
    }
}

/// A number in `/proc/PID/status`, or in another file of its form.
pub(crate) fn status_field(status: &str, name: &str, radix: u32) -> Option<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    u64::from_str_radix(value.trim(), radix).ok()
}

fn ids_in(dir: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
}

pub(crate) fn threads_of(pid: Pid) -> impl Iterator<Item = Pid> {
    ids_in(&format!("/proc/{pid}/task"))
}

/// Whether this process is the init of a PID namespace.
pub(crate) fn is_pid_one() -> bool {
    std::process::id() == 1
}

/// Every process of the cell but this one, which must be PID 1 or adopt its descendants' orphans.
pub(crate) fn members() -> Vec<Pid> {
    let this = Pid::this();
    if is_pid_one() {
        return ids_in("/proc").filter(|&pid| pid != this).collect();
    }
    // A kernel that lists no children makes us look at all of the host's processes.
    let lists_children = fs::exists("/proc/thread-self/children").unwrap_or(false);
    let everyone: Vec<Task> =
        if lists_children { Vec::new() } else { ids_in("/proc").filter_map(Task::read).collect() };
    let (mut found, mut pending) = (BTreeSet::new(), vec![this]);
    while let Some(parent) = pending.pop() {
        let lists = threads_of(parent).filter_map(|thread| {
            fs::read_to_string(format!("/proc/{parent}/task/{thread}/children")).ok()
        });
        let listed: Vec<Pid> = lists
            .collect::<String>()
            .split_whitespace()
            .filter_map(|id| id.parse().ok().map(Pid::from_raw))
            .collect();
        let children =
            everyone.iter().filter(|task| task.parent == parent).map(|task| task.pid).chain(listed);
        pending.extend(children.filter(|&child| found.insert(child)));
    }
    found.into_iter().collect()
}

/// Each link in a process's `fd` folder, with its text.
pub(crate) fn open_files(pid: Pid) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links.filter_map(|link| Some((link.path(), link.path().read_link().ok()?)))
}

/// The last process or thread id that the cell gave out. While it stands still, nothing has forked.
pub(crate) fn newest_id() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok()
}

/// One of the cell's own processes.
#[derive(Clone, Copy)]
pub(crate) enum Own {
    Spawner,
    Helper(CallId),
}

/// Every process of the cell but init, sorted by owner.
#[derive(Default)]
pub(crate) struct Census {
    pub calls: BTreeMap<CallId, Vec<Task>>,
    pub own: Vec<(Own, Task)>,
    /// Processes whose reaper was killed. Nothing could end or freeze them with their call.
    pub strays: Vec<Task>,
}

impl Census {
    pub fn take(own: &HashMap<Pid, Own>) -> Self {
        let init = Pid::this();
        let tasks: Vec<Task> =
            members().into_iter().filter_map(Task::read).map(Task::with_live_thread).collect();
        let parents: HashMap<Pid, Pid> = tasks.iter().map(|task| (task.pid, task.parent)).collect();

        let mut census = Self::default();
        for task in tasks {
            if let Some(&kind) = own.get(&task.pid) {
                census.own.push((kind, task));
                continue;
            }
            // Bounded, since ids that were reused during the scan could form a loop.
            let root = std::iter::successors(Some(task.parent), |pid| parents.get(pid).copied())
                .take(parents.len() + 1)
                .find(|pid| *pid == init || own.contains_key(pid));
            match root.map(|pid| own.get(&pid)) {
                Some(Some(Own::Helper(call))) => census.calls.entry(*call).or_default().push(task),
                Some(None) => census.strays.push(task),
                // A helper on its way out, or an ancestor that ended meanwhile: the next scan tells.
                Some(Some(Own::Spawner)) | None => {}
            }
        }
        census
    }

    /// Each process of a command, with its call.
    pub fn commands(&self) -> impl Iterator<Item = (CallId, &Task)> {
        self.calls.iter().flat_map(|(&call, tasks)| tasks.iter().map(move |task| (call, task)))
    }

    pub fn of(&self, call: CallId) -> &[Task] {
        self.calls.get(&call).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let stat = "7 (x) Z 1 (y) S 5 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 99 1000 2 0";
        let task = Task::parse(Pid::from_raw(7), stat).unwrap();
        assert_eq!((task.name.as_str(), task.state, task.parent.as_raw()), ("x) Z 1 (y", 'S', 5));
        assert_eq!((task.threads, task.resident_bytes), (3, 2 * rustix::param::page_size() as u64));
    }
}
