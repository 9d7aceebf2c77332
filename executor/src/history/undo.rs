//! An undo or a redo, from top to bottom: lock, choose, check, reverse.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant, SystemTime};

use toolcell_guest::history::{Header, Journal, Store, Time, Trust, seal};

use super::choice::{self, Exceptions};
use super::journals::{Journals, Sealed, is_taken};
use super::reverse::Reverser;
use super::timeline::{self, Event, Timeline};
use super::{check, recovery, upkeep};
use crate::model::{Change, ChangeKind, HistoryError, Reversal, UndoOptions, UndoProgress};

/// How long the cell of a killed server may take to end its steps.
const DYING_FOR: Duration = Duration::from_secs(3);
const MAX_LISTED: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Undo,
    Redo,
}

/// Waits until no step is being written, and keeps calls from starting while the result is held.
pub(super) fn lock_out_calls(journals: &Journals) -> Result<File, HistoryError> {
    let lock = journals.open_lock()?;
    if is_taken(&lock)? {
        return Err(HistoryError::Busy("a call, a job or another undo"));
    }
    let deadline = Instant::now() + DYING_FOR;
    while recovery::has_live_journal(journals)? {
        if Instant::now() > deadline {
            return Err(HistoryError::Busy("a process that a call has left behind"));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(lock)
}

pub(super) fn run(
    journals: &Journals,
    direction: Direction,
    options: UndoOptions,
    watch: &mut dyn FnMut(UndoProgress<'_>),
) -> Result<Reversal, HistoryError> {
    let lock = lock_out_calls(journals)?;
    recovery::recover(journals)?;

    let (all, damage) = journals.all_sealed()?;
    let chosen = match direction {
        Direction::Undo => choice::to_undo(journals, all, options.to),
        Direction::Redo => Ok(choice::to_redo(all)),
    };
    let oldest = chosen.iter().flatten().map(Sealed::number).min();
    if let Some((_, error)) = damage.filter(|(damaged, _)| Some(*damaged) > oldest) {
        return Err(error);
    }
    let mut steps =
        chosen?.iter().map(|step| journals.sealed(step.number())).collect::<Result<Vec<_>, _>>()?;
    timeline::sort(&mut steps);

    let mut lost = BTreeSet::new();
    let exceptions = steps.iter().map(|step| Exceptions::of(journals, step, &mut lost));
    let exceptions = exceptions.collect::<Result<Vec<_>, _>>()?;
    check::store_and_room(journals, &steps, options.force)?;
    let conflicts = check::conflicts(journals, &steps, &exceptions)?;

    let texts = |paths: &BTreeSet<PathBuf>| {
        paths.iter().take(MAX_LISTED).map(|it| journals.text_of(it)).collect()
    };
    let described = steps.iter().map(|step| journals.describe(&step.header, &step.trailer.tally));
    let mut reversal = Reversal { steps: described.collect(), ..Reversal::default() };
    if !conflicts.is_empty() && !options.force {
        return Ok(Reversal { conflicts: texts(&conflicts), ..reversal });
    }
    (reversal.overwritten, reversal.not_restored) = (texts(&conflicts), texts(&lost));
    list_changes(&mut reversal, direction);
    if options.dry_run || steps.is_empty() {
        return Ok(reversal);
    }
    watch(UndoProgress::Planned(&reversal));
    let work =
        Work { journals, steps: &steps, exceptions: &exceptions, conflicts: &conflicts, direction };
    let reversed = showing_life(&lock, || work.reverse_all(watch));
    let tidied = recovery::recover(journals).and_then(|()| upkeep::recount(journals));
    reversed.and(tidied.map_err(HistoryError::from)).map(|()| reversal)
}

/// What reversing the steps, in their order, does to each file all in all.
fn list_changes(reversal: &mut Reversal, direction: Direction) {
    use ChangeKind::{Created, Deleted, Modified};
    let mut net = BTreeMap::new();
    for Change { path, kind } in reversal.steps.iter().flat_map(|step| &step.changes) {
        let kind = match (direction, kind) {
            (Direction::Undo, Created) => Deleted,
            (Direction::Undo, Deleted) => Created,
            _ => *kind,
        };
        let kind = match (net.remove(path), kind) {
            (Some(Created), Deleted) => continue,
            (Some(Created), _) => Created,
            (Some(Deleted), Created) => Modified,
            _ => kind,
        };
        net.insert(path, kind);
    }
    for path in &reversal.not_restored {
        net.remove(path);
    }
    reversal.changes_truncated =
        net.len() > MAX_LISTED || reversal.steps.iter().any(|it| it.changes_truncated);
    reversal.changes = net
        .into_iter()
        .take(MAX_LISTED)
        .map(|(path, kind)| Change { path: path.clone(), kind })
        .collect();
}

/// Keeps the lock's time fresh, so that after a kill this work can be told from the person's.
fn showing_life<T>(lock: &File, work: impl FnOnce() -> T) -> T {
    let (is_working, working) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while working.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout)
            {
                let _ = lock.set_modified(SystemTime::now());
            }
        });
        let _is_working = is_working;
        work()
    })
}

struct Work<'a> {
    journals: &'a Journals,
    steps: &'a [Sealed],
    exceptions: &'a [Exceptions],
    conflicts: &'a BTreeSet<PathBuf>,
    direction: Direction,
}

impl Work<'_> {
    /// Each step's new journal begins at its end and is sealed at its start, so they overlap as the old ones did.
    fn reverse_all(&self, watch: &mut dyn FnMut(UndoProgress<'_>)) -> Result<(), HistoryError> {
        let Self { journals, steps, conflicts, .. } = *self;
        let (mut timeline, mut cover) = (Timeline::new(journals, steps), journals.cover());
        let (mut written, mut undone_at) = (HashMap::<usize, (Journal, u64)>::new(), None);
        let (mut done, total) = (0, steps.iter().map(|step| step.trailer.ops).sum());
        let stopped = |path: PathBuf| move |cause| HistoryError::Stopped { path, cause };
        let in_store = || stopped(journals.place.folder.clone());
        while let Some(event) = timeline.next()? {
            match event {
                Event::End(index) => {
                    let journal =
                        self.begin(&steps[index].header, &mut undone_at).map_err(in_store())?;
                    written.insert(index, (journal, 0));
                }
                Event::Op(index, op) => {
                    let Some((journal, count)) = written.get_mut(&index) else { continue };
                    if !self.exceptions[index].include(&op) {
                        let mut reverser =
                            Reverser { journals, cover: &mut cover, journal, conflicts };
                        let path = || journals.place.workdir.join(&op.path);
                        reverser.reverse(&op).map_err(|cause| stopped(path())(cause))?;
                    }
                    *count += 1;
                    // The tree is as the step left it, and that is where a redo should lead. But only
                    // the ops so far may hold the person's later work.
                    if *count == steps[index].trailer.interrupted_ops && conflicts.is_empty() {
                        journal.start_afresh();
                    }
                    done += 1;
                    watch(UndoProgress::Reversed(done, total));
                }
                Event::Begin(index) => {
                    if let Some((journal, _)) = written.get_mut(&index) {
                        let tally = steps[index].trailer.tally.clone();
                        let sealed = seal(journal, &journals.tree, Trust::Whole, |_| Some(tally));
                        let ended = sealed.map_err(in_store())?.map_or(0, |trailer| trailer.ended);
                        journals.store.count(|it| it.quiet_since = it.quiet_since.max(ended))?;
                    }
                    // Steps that ran together change sides together.
                    if timeline.running().next().is_none() {
                        self.commit(written.keys().map(|&index| &steps[index]))?;
                        written.clear();
                    }
                }
            }
        }
        Ok(())
    }

    fn begin(&self, old: &Header, undone_at: &mut Option<Time>) -> io::Result<Journal> {
        let store = &self.journals.store;
        let locked = store.lock_counters()?;
        let quiet_since = locked.read()?.quiet_since;
        let undone_at =
            (self.direction == Direction::Undo).then(|| *undone_at.get_or_insert(quiet_since + 1));
        let header = Header { reverses: Some(old.id), undone_at, began: 0, ..old.clone() };
        let mut journal = Journal::create(Rc::clone(store), old.step, header, quiet_since)?;
        journal.flush().map(|()| journal)
    }

    fn commit<'a>(&self, steps: impl Iterator<Item = &'a Sealed>) -> Result<(), HistoryError> {
        let Journals { store, .. } = self.journals;
        let mut replaced = Vec::new();
        for step in steps {
            let old_ops = self.journals.all_ops_of(step)?;
            store.commit(step.number(), step.number())?;
            let new = self.journals.sealed(step.number())?;
            let obsolete =
                (step.trailer.interrupted_ops > 0).then(|| self.journals.all_ops_of(&new));
            let obsolete = obsolete.transpose()?.map(|ops| ops.skip(new.trailer.ops as usize));
            replaced.push((step.number(), old_ops.chain(obsolete.into_iter().flatten())));
        }
        // Restored files lose their second name now, which the next step would take for a hard link.
        for (step, ops) in replaced {
            for saved in ops.map_while(Result::ok).flat_map(|op| op.what.saved_files()) {
                let _ = store.remove(&Store::path_of_saved(step, &saved));
            }
        }
        Ok(store.count(|_| {}).map(drop)?)
    }
}
