//! Decides which call to end when the cell as a whole is over a limit.

use std::collections::BTreeMap;

use super::census::{Census, Own, Task};
use crate::message::{CallId, Limit};
use crate::spec::Limits;

/// The limit that is exceeded, and the call that uses the most of it.
///
/// Calls that are being ended are left out, so that one offence costs one call.
pub(super) fn find_offender(
    census: &Census,
    limits: &Limits,
    is_ending: impl Fn(CallId) -> bool,
) -> Option<(CallId, Limit)> {
    let commands = || {
        census.calls.iter().flat_map(|(&call, tasks)| tasks.iter().map(move |task| (call, task)))
    };
    let helpers = || {
        census.own.iter().filter_map(|(own, task)| match own {
            Own::Helper(call) => Some((*call, task)),
            Own::Spawner => None,
        })
    };
    let counted = |(call, _): &(CallId, &Task)| !is_ending(*call);
    let everything = || commands().chain(helpers()).filter(counted);

    if let Some(call) =
        largest_if_over(commands().filter(counted), limits.processes, |task| task.threads)
    {
        return Some((call, Limit::Processes));
    }
    largest_if_over(everything(), limits.memory_bytes, |task| task.resident_bytes)?;
    largest_if_over(everything(), limits.memory_bytes, Task::memory_bytes)
        .map(|call| (call, Limit::Memory))
}

fn largest_if_over<'a>(
    tasks: impl Iterator<Item = (CallId, &'a Task)>,
    limit: u64,
    measure: impl Fn(&Task) -> u64,
) -> Option<CallId> {
    let mut use_by_call = BTreeMap::<CallId, u64>::new();
    for (call, task) in tasks {
        *use_by_call.entry(call).or_default() += measure(task);
    }
    let over = use_by_call.values().sum::<u64>() > limit;
    use_by_call.into_iter().max_by_key(|&(_, used)| used).filter(|_| over).map(|(call, _)| call)
}

/// Whether processes multiply faster than they can be ended one by one.
pub(super) fn is_overrun(census: &Census, limits: &Limits) -> bool {
    let processes = census.calls.values().map(Vec::len).sum::<usize>() + census.strays.len();
    processes as u64 > limits.processes.saturating_mul(2).saturating_add(512)
}
