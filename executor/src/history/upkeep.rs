//! Keeps a store within its cap, and rid of files that no step names.

use std::collections::HashMap;
use std::io;

use rustix::fs::{FallocateFlags, OFlags};
use toolcell_guest::history::{Counters, Folder, RESERVE, Store};

use super::journals::Journals;
use super::undo::lock_out_calls;
use crate::model::HistoryError;
use crate::plan::HistoryPlace;

/// Listing and undoing read every step's ends.
const MAX_STEPS: u64 = 10_000;
const RESERVE_BYTES: u64 = 64 << 10;

pub(super) fn is_over(counters: &Counters, cap_bytes: u64) -> bool {
    counters.bytes > cap_bytes || counters.steps > MAX_STEPS
}

/// Drops the oldest steps, but never the newest. It makes a tenth more room, so that it is seldom due.
pub(super) fn trim(journals: &Journals, cap_bytes: u64) -> io::Result<()> {
    let size_of = |step| journals.sealed(step).map_or(0, |sealed| sealed.bytes);
    let (mut bytes, mut steps) = (0, 0);
    for step in journals.numbers_in(Folder::Steps)?.into_iter().rev() {
        (bytes, steps) = (bytes + size_of(step), steps + 1);
        if steps > 1 && (bytes > cap_bytes - cap_bytes / 10 || steps > MAX_STEPS - MAX_STEPS / 10) {
            // Another cell may be doing the same.
            let _ = journals.store.remove(&Store::path(Folder::Steps, step));
        }
    }
    recount(journals)
}

/// Removes the saved files that no journal names, and works the counters out afresh.
pub(super) fn recount(journals: &Journals) -> io::Result<()> {
    remove_orphans(journals)?;
    let (all, damage) = journals.all_sealed()?;
    let locked = journals.store.lock_counters()?;
    let mut counters = locked.read().unwrap_or_default();
    let numbers = all.iter().map(|step| step.number()).chain(damage.map(|(step, _)| step));
    counters.last_step =
        numbers.chain(journals.numbers_in(Folder::Running)?).fold(counters.last_step, u64::max);
    counters.quiet_since =
        all.iter().map(|step| step.trailer.ended).fold(counters.quiet_since, Ord::max);
    (counters.steps, counters.bytes) = (all.len() as u64, all.iter().map(|step| step.bytes).sum());
    locked.write(&counters)?;
    drop(locked);
    // Removing a saved name has changed the change time of any file that it shared.
    journals.store.count(|_| {}).map(drop)
}

fn remove_orphans(journals: &Journals) -> io::Result<()> {
    let exists =
        |folder, step| journals.store.open(&Store::path(folder, step), OFlags::PATH).is_ok();
    // In this order, since a journal moves from the first to the second.
    let is_wanted = |step: u64, id: u64| {
        exists(Folder::Running, step)
            || match journals.sealed(step) {
                Ok(sealed) => sealed.header.id == id || sealed.trailer.inherits.contains(&id),
                Err(_) => exists(Folder::Steps, step),
            }
    };
    let mut verdicts = HashMap::new();
    for name in journals.names_in(Folder::Saved)? {
        let mut parts = name.split('.');
        let step = parts.next().and_then(|step| step.parse().ok());
        let owner = step.zip(parts.next().and_then(|id| u64::from_str_radix(id, 16).ok()));
        if !owner.is_some_and(|owner| {
            *verdicts.entry(owner).or_insert_with(|| is_wanted(owner.0, owner.1))
        }) {
            let _ = journals.store.remove(&Store::path(Folder::Saved, name));
        }
    }
    Ok(())
}

/// On a full disk there is none until there is room again.
pub(super) fn keep_reserve(store: &Store) {
    if let Ok(file) = store.open(RESERVE, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
        && rustix::fs::fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES).is_err()
    {
        let _ = store.remove(RESERVE);
    }
}

/// The folders stay, since open cells hold them. Steps go on being numbered upward.
pub(super) fn clear(place: &HistoryPlace) -> Result<usize, HistoryError> {
    let journals = Journals::open(place)?;
    // This needs no room, so it works on a full disk.
    let _ =
        rustix::fs::mkdirat(journals.store.top(), Folder::Running.name(), rustix::fs::Mode::RWXU);
    let _lock = lock_out_calls(&journals)?;
    let count = journals.names_in(Folder::Steps).map_or(0, Iterator::count);
    for folder in [Folder::Steps, Folder::Running, Folder::Saved] {
        for name in journals.names_in(folder).into_iter().flatten() {
            journals.store.remove(&Store::path(folder, name))?;
        }
    }
    place.create().and_then(|()| recount(&journals))?;
    Ok(count)
}
