//! Finishes the journals that a kill has cut short.
//!
//! A step is sealed as far as it got. An undo or a redo becomes more ops of the step that it was
//! reversing, so the next one first takes back what it had done, and then starts over.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use rustix::fs::OFlags;
use toolcell_guest::history::{
    Folder, Header, INCOMPLETE_MODE, Journal, Meta, Op, Reader, Record, Store, Tally, Time, Trust,
    What, is_damage, seal,
};

use super::journals::{Journals, is_taken};
use super::upkeep;

/// A writer shows life every tenth of a second.
const SINCE_LAST_SIGN_OF_LIFE: Time = 300_000_000;

struct Abandoned {
    reader: Reader,
    header: Header,
    ops_start: u64,
    is_sealed: bool,
}

/// Each file in `running`, locked, and whether there is another whose writer lives.
fn take_unlocked(journals: &Journals) -> io::Result<(Vec<(String, File)>, bool)> {
    // A writer holds these from creating its file until it has locked it.
    let _counters = journals.store.lock_counters()?;
    let (mut unlocked, mut has_live) = (Vec::new(), false);
    for name in journals.names_in(Folder::Running)? {
        let file = match journals.store.open(&Store::path(Folder::Running, &name), OFlags::RDWR) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        let is_live = is_taken(&file)?;
        has_live |= is_live;
        // Its writer may have committed it just before letting go.
        let is_still_there =
            || journals.store.open(&Store::path(Folder::Running, &name), OFlags::PATH).is_ok();
        unlocked.extend((!is_live && is_still_there()).then_some((name, file)));
    }
    Ok((unlocked, has_live))
}

pub(super) fn has_live_journal(journals: &Journals) -> io::Result<bool> {
    take_unlocked(journals).map(|(_, has_live)| has_live)
}

pub(super) fn recover(journals: &Journals) -> io::Result<()> {
    let has_running = journals.names_in(Folder::Running)?.next().is_some();
    if journals.store.lock_counters()?.read().is_err() {
        upkeep::recount(journals)?;
    }
    if !has_running {
        return Ok(());
    }
    let turn = journals.store.open(Folder::Running.name(), OFlags::DIRECTORY)?;
    turn.lock()?;
    let (unlocked, _) = take_unlocked(journals)?;
    if unlocked.is_empty() {
        return Ok(());
    }
    let mut reversals = Vec::new();
    for (name, file) in unlocked {
        let mut reader = Reader::new(file)?;
        let is_current = |(header, _): &(Header, u64)| {
            let current = || journals.sealed(header.step).ok().map(|step| step.header.id);
            name == header.step.to_string()
                && (header.reverses.is_none() || header.reverses == current())
        };
        let Some((header, ops_start)) = reader.header().ok().filter(is_current) else {
            journals.store.remove(&Store::path(Folder::Running, &name))?;
            continue;
        };
        let journal = Abandoned { is_sealed: reader.trailer().is_ok(), reader, header, ops_start };
        match journal {
            Abandoned { header: Header { reverses: Some(_), .. }, .. } => reversals.push(journal),
            Abandoned { is_sealed: true, .. } => {
                journals.store.commit(&name, journal.header.step)?;
            }
            _ => seal_step(journals, journal)?,
        }
    }
    // An unsealed one goes last, so that it still tells what the others are if this is killed too.
    reversals.sort_by_key(|journal| !journal.is_sealed);
    let are_done = reversals.iter().all(|journal| journal.is_sealed);
    let lock = Meta::from(rustix::fs::fstat(journals.open_lock()?)?);
    let last_life =
        reversals.iter().filter_map(|it| last_write(it).ok()).fold(lock.modified, Time::max);
    for journal in reversals {
        let step = journal.header.step;
        if are_done {
            journals.store.commit(step, step)
        } else {
            merge(journals, journal, last_life)
        }?;
    }
    upkeep::recount(journals)
}

fn last_write(journal: &Abandoned) -> io::Result<Time> {
    Ok(Meta::from(rustix::fs::fstat(journal.reader.file())?).modified)
}

/// Visits the ops that were carried out, and returns where they end.
fn visit_ops(
    journals: &Journals,
    journal: &mut Abandoned,
    mut visit: impl FnMut(Op) -> io::Result<()>,
) -> io::Result<u64> {
    let (mut position, mut end, mut last) = (journal.ops_start, journal.ops_start, None);
    loop {
        let op = match journal.reader.next(&mut position) {
            Ok(Record::Op(op)) => op,
            Err(error) if !is_damage(&error) => return Err(error),
            _ => break,
        };
        if let Some((earlier, its_end)) = last.replace((op, position)) {
            visit(earlier)?;
            end = its_end;
        }
    }
    // The last may have been announced and no more. Only a move does harm if it is reversed all the same.
    let has_happened = |(op, _): &(Op, u64)| match &op.what {
        What::Renamed { meta, .. } => !journals
            .tree
            .meta(&op.path)
            .is_ok_and(|now| now.is_some_and(|it| it.inode == meta.inode)),
        _ => true,
    };
    last.filter(has_happened).map_or(Ok(end), |(op, end)| visit(op).map(|()| end))
}

fn seal_step(journals: &Journals, mut abandoned: Abandoned) -> io::Result<()> {
    let (step, file) = (abandoned.header.step, abandoned.reader.file().try_clone()?);
    let (metadata, last_life) = (file.metadata()?, last_write(&abandoned)?);
    let is_complete = metadata.mode() & 0o777 != INCOMPLETE_MODE;
    let mut journal =
        Journal::resume(Rc::clone(&journals.store), file.try_clone()?, abandoned.header.clone());
    let end = visit_ops(journals, &mut abandoned, |op| {
        journal.count_earlier(&op);
        Ok(())
    })?;
    let describe = |tally| {
        let problem = (!is_complete).then(|| "not all of it could be saved".into());
        Some(Tally { problem, ..tally }).filter(|tally| !tally.is_empty())
    };
    let trust = Trust::Until(last_life + SINCE_LAST_SIGN_OF_LIFE);
    match journal.cut_at(end).and_then(|()| seal(&mut journal, &journals.tree, trust, describe)) {
        Ok(Some(_)) => journals.store.commit(step, step),
        Ok(None) => journals.store.remove(&Store::path(Folder::Running, step)),
        // The next attempt must not take this one for a sign of life.
        Err(error) => metadata.modified().and_then(|time| file.set_modified(time)).and(Err(error)),
    }
}

fn merge(journals: &Journals, mut reversal: Abandoned, last_life: Time) -> io::Result<()> {
    let step = reversal.header.step;
    let old = journals.sealed(step).map_err(io::Error::other)?;
    let mut reader =
        Reader::new(journals.store.open(&Store::path(Folder::Steps, step), OFlags::RDONLY)?)?;
    let name = format!("{step}.merged");
    let mut journal = Journal::create(Rc::clone(&journals.store), &name, old.header.clone(), 0)?;
    let (_, mut position) = reader.header()?;
    let mut obsolete =
        journals.all_ops_of(&old).map_err(io::Error::other)?.skip(old.trailer.ops as usize);
    while let Record::Op(op) = reader.next(&mut position)? {
        if obsolete.next().is_none() {
            journal.adopt(op)?;
        }
    }
    journal.interrupted_ops = old.trailer.interrupted_ops;
    visit_ops(journals, &mut reversal, |op| {
        journal.interrupted_ops += 1;
        journal.adopt(op)
    })?;
    let trust = Trust::Until(last_life + SINCE_LAST_SIGN_OF_LIFE);
    seal(&mut journal, &journals.tree, trust, |_| Some(old.trailer.tally))?;
    journals.store.commit(&name, step)?;
    journals.store.remove(&Store::path(Folder::Running, step))
}
