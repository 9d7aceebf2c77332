//! Counts a cell's memory: what its processes have mapped, and what they hold without a mapping.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use crate::inside::census::{self, Task};
use crate::inside::holdings::{self, space_of};
use crate::message::CallId;
use crate::sys;

/// Memory that lasts whether or not it is mapped.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Object {
    /// By inode.
    Memfd(u64),
    /// System V's, by id, which its mappings show as their inode.
    Segment(u64),
}

struct Charge {
    call: CallId,
    bytes: u64,
}

/// A line of `/proc/sysvipc/shm`.
#[derive(Debug, PartialEq, Eq)]
struct Segment {
    id: u64,
    creator: u64,
    bytes: u64,
}

fn parse_segment(line: &str) -> Option<Segment> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    Some(Segment { id: number(1)?, creator: number(4)?, bytes: number(14)? + number(15)? })
}

/// Without namespaces the list is the host's, and commands can make none.
fn segments() -> Vec<Segment> {
    let list = census::is_pid_one().then(|| fs::read_to_string("/proc/sysvipc/shm").ok());
    list.flatten().unwrap_or_default().lines().filter_map(parse_segment).collect()
}

fn is_memfd(name: &str) -> bool {
    name.starts_with("/memfd:")
}

fn objects(tasks: &[(CallId, &Task)]) -> HashMap<Object, Charge> {
    let mut objects = HashMap::new();
    for &(call, task) in tasks {
        for file in holdings::files(task.live_thread, is_memfd) {
            let charge = Charge { call, bytes: space_of(&file.stat) };
            objects.entry(Object::Memfd(file.stat.st_ino)).or_insert(charge);
        }
    }
    // A segment outlives its creator. It then goes to the newest process, which is likeliest to make more.
    let newest = tasks.iter().max_by_key(|(_, task)| task.pid);
    for Segment { id, creator, bytes } in segments() {
        let owner = tasks.iter().find(|(_, task)| task.pid.as_raw() as u64 == creator).or(newest);
        objects.extend(owner.map(|&(call, _)| (Object::Segment(id), Charge { call, bytes })));
    }
    objects
}

/// The part of a process's memory that lies in `objects`.
fn mapped_from(objects: &HashMap<Object, Charge>, task: &Task) -> u64 {
    let is_counted = |mapping: &holdings::Mapping| {
        let is_segment = mapping.name.starts_with("/SYSV");
        (is_memfd(&mapping.name) && objects.contains_key(&Object::Memfd(mapping.inode)))
            || (is_segment && objects.contains_key(&Object::Segment(mapping.inode)))
    };
    let mappings = holdings::measured_mappings(task.live_thread).into_iter();
    mappings.filter(is_counted).map(|mapping| mapping.shared_bytes).sum()
}

/// If the cell is over `limit`: the call that uses the most, whose segments are then marked for removal.
/// Each step is slower and more exact than the one before it.
pub(super) fn condemn_largest(tasks: &[(CallId, &Task)], limit: u64) -> Option<CallId> {
    let resident: u64 = tasks.iter().map(|(_, task)| task.resident_bytes).sum();
    let host = rustix::system::sysinfo();
    let shared_or_swapped = host.sharedram + host.totalswap - host.freeswap;
    if resident + shared_or_swapped * u64::from(host.mem_unit) <= limit {
        return None;
    }
    let objects = objects(tasks);
    if resident + objects.values().map(|charge| charge.bytes).sum::<u64>() <= limit {
        return None;
    }
    let mut use_by_call = BTreeMap::<CallId, u64>::new();
    for &(call, task) in tasks {
        let counted_twice = if objects.is_empty() { 0 } else { mapped_from(&objects, task) };
        *use_by_call.entry(call).or_default() += task.memory_bytes().saturating_sub(counted_twice);
    }
    for charge in objects.values() {
        *use_by_call.entry(charge.call).or_default() += charge.bytes;
    }
    let is_over = use_by_call.values().sum::<u64>() > limit;
    let (call, _) = use_by_call.into_iter().max_by_key(|&(_, used)| used).filter(|_| is_over)?;
    for (object, charge) in objects {
        if let (Object::Segment(id), true) = (object, charge.call == call) {
            sys::remove_segment(id as i32);
        }
    }
    Some(call)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_counts_its_pages_in_memory_and_in_swap_and_not_its_size() {
        let line = " -5  3  600  99999  41  0  0  0  0  0  0  0  0  17  8192  4096";
        assert_eq!(parse_segment(line), Some(Segment { id: 3, creator: 41, bytes: 12288 }));
        assert_eq!(parse_segment("key shmid perms size cpid"), None);
    }
}
