//! What one step has changed. Its files may have changed again, so later steps are first reversed on paper.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{FileType, OFlags};
use toolcell_guest::history::{Content, Ending, Store, What, is_in_git_dir};

use super::check::Comparison;
use super::choice::{last_done, paths_of};
use super::journals::{Journals, Sealed};
use super::past::{Past, Source, Version};
use super::patch::{self, Blob, quoted};
use super::timeline::{self, Event, Timeline};
use crate::model::HistoryError;

type Paths = BTreeSet<PathBuf>;

const MAX_FILE_BYTES: u64 = 8 << 20;
/// A reply is held in memory whole.
const MAX_BYTES_FOR_CLIENT: u64 = 16 << 20;

pub(crate) enum Audience<'a> {
    Person,
    /// It gets only UTF-8, and no content of a path for which this is true.
    Client(&'a dyn Fn(&Path) -> bool),
}

/// Why a file is only named.
type Reason = &'static str;
const BINARY: Reason = "binary";
const UNKNOWN: Reason = "its content at that time is not kept";

pub(super) fn write(
    journals: &Journals,
    audience: &Audience<'_>,
    step: Option<u64>,
    output: &mut dyn Write,
) -> Result<(), HistoryError> {
    let (all, damage) = journals.all_sealed()?;
    let chosen =
        step.map_or(last_done(&all), |number| all.iter().find(|it| it.number() == number)).cloned();
    if let Some((_, error)) =
        damage.filter(|(damaged, _)| chosen.as_ref().is_none_or(|it| it.number() < *damaged))
    {
        return Err(error);
    }
    let Some(chosen) = chosen else {
        return step.map_or(Ok(()), |it| Err(HistoryError::UnknownStep(it)));
    };
    let (mut sides, paths, unknown) = both_ends(journals, all, &chosen)?;
    if chosen.is_undone() {
        sides.reverse();
    }
    let mut room = if let Audience::Person = audience { u64::MAX } else { MAX_BYTES_FOR_CLIENT };
    let read = |path: &PathBuf, room: &mut u64| {
        let [old, new] =
            sides.each_ref().map(|side| side.at(path).map(|it| it.filter(is_known_to_git)));
        let (old, new) = (old.map_err(|_| UNKNOWN)?, new.map_err(|_| UNKNOWN)?);
        if unknown.contains(path) {
            return Err(UNKNOWN);
        } else if matches!(audience, Audience::Client(is_hidden) if is_hidden(&journals.place.workdir.join(path)))
        {
            return Err("a rule hides it");
        }
        let size: u64 = old.iter().chain(&new).map(|it| it.meta.size).sum();
        let blob = |version: Option<Version>| {
            version.map(|it| blob_of(journals, audience, &it)).transpose()
        };
        let left = room.checked_sub(size).ok_or("the diff is too long")?;
        let blobs = (blob(old)?, blob(new)?);
        *room = left;
        Ok(blobs)
    };
    // First, since `git apply` would take such a line for part of the entry before it.
    let (mut shown, mut first_room) = (Vec::new(), room);
    for path in paths {
        match read(&path, &mut first_room) {
            Ok((old, new)) => shown.extend((old != new).then_some(path)),
            Err(BINARY) => writeln!(
                output,
                "Binary files {} and {} differ",
                quoted("a/", &path),
                quoted("b/", &path)
            )?,
            Err(why) => writeln!(output, "Not shown: {} ({why})", quoted("", &path))?,
        }
    }
    for path in shown {
        if let Ok((old, new)) = read(&path, &mut room) {
            patch::write(output, &path, old.as_ref(), new.as_ref())?;
        }
    }
    Ok(())
}

fn is_known_to_git(version: &Version) -> bool {
    matches!(version.meta.kind(), FileType::RegularFile | FileType::Symlink)
}

/// The tree at the start and at the end of a journal, the paths that may differ, and those that have
/// changed since in ways that no step has recorded.
fn both_ends(
    journals: &Journals,
    mut later: Vec<Sealed>,
    step: &Sealed,
) -> Result<([Past; 2], Paths, Paths), HistoryError> {
    // A later step and its undo cancel out.
    later.retain(|it| {
        it.trailer.ended > step.trailer.ended
            && (!it.is_undone() || (step.is_undone() && it.header.time < step.header.began))
    });
    timeline::sort(&mut later);
    let (mut end, mut timeline) =
        (Past::new(Rc::clone(&journals.tree), true), Timeline::new(journals, &later));
    while let Some(event) = timeline.next()? {
        if let Event::Op(index, op) = event
            && op.time > step.trailer.ended
            && !matches!(op.what, What::Removed(_, Content::Unneeded))
        {
            // What cannot be looked at is named as unknown below.
            let _ = end.reverse(later[index].number(), op);
        }
    }
    let (mut comparison, mut paths, mut unknown) =
        (Comparison::new(journals)?, BTreeSet::new(), BTreeSet::new());
    for ending in journals.endings_of(step)? {
        let (path, ending) = ending?;
        match ending {
            Ending::Absent => end.remove(&path),
            Ending::Entry { meta, content: Some(bytes), .. } => {
                end.set(&path, meta, Rc::new(Source::Saved(step.number(), Content::Inline(bytes))));
            }
            Ending::Entry { meta, .. } if meta.kind().is_dir() => {}
            Ending::Entry { .. } | Ending::ChangedSince
                if !comparison.is_as_left(&end, &path, &ending).unwrap_or(false) =>
            {
                unknown.insert(path.clone());
            }
            _ => {}
        }
        paths.insert(path);
    }
    let (mut start, mut moved) = (end.clone(), Vec::new());
    for op in journals.ops_of(step)? {
        let op = op?;
        paths.extend(paths_of(&op).map(Path::to_owned));
        if let What::Renamed { .. } = op.what {
            moved.extend(paths_of(&op).map(Path::to_owned));
        }
        if !matches!(op.what, What::Removed(_, Content::Unneeded)) {
            let _ = start.reverse(step.number(), op);
        }
    }
    // A moved folder may have moved again with one above it, so each of its files is looked for on both sides.
    while let Some(dir) = moved.pop() {
        let names =
            [&start, &end].into_iter().flat_map(|side| side.names_in(&dir).into_iter().flatten());
        let inside: BTreeSet<PathBuf> =
            names.flatten().map(|name| dir.join(name)).filter(|it| !is_in_git_dir(it)).collect();
        paths.extend(inside.iter().cloned());
        moved.extend(inside);
    }
    let is_same = |path: &PathBuf| match (start.at(path), end.at(path)) {
        (Ok(Some(old)), Ok(Some(new))) => {
            old.source == new.source && old.meta.mode == new.meta.mode
        }
        (old, new) => matches!((old, new), (Ok(None), Ok(None))) && !unknown.contains(path),
    };
    paths.retain(|path| !is_in_git_dir(path) && !is_same(path));
    Ok(([start, end], paths, unknown))
}

fn blob_of(
    journals: &Journals,
    audience: &Audience<'_>,
    Version { meta, source }: &Version,
) -> Result<Blob, Reason> {
    if meta.size > MAX_FILE_BYTES {
        return Err("larger than 8 MiB");
    }
    let bytes = bytes_of(journals, source, meta.size).map_err(|_| UNKNOWN)?;
    if bytes.contains(&0)
        || (matches!(audience, Audience::Client(_)) && str::from_utf8(&bytes).is_err())
    {
        return Err(BINARY);
    }
    let mode = match meta.kind() {
        FileType::Symlink => 0o120_000,
        _ if meta.mode & 0o100 == 0 => 0o100_644,
        _ => 0o100_755,
    };
    Ok(Blob { mode, bytes })
}

/// No more than the first `count`.
fn bytes_of(journals: &Journals, source: &Source, count: u64) -> io::Result<Vec<u8>> {
    let file = match source {
        Source::Live(path) => match journals.tree.entry(path)?.ok_or(io::ErrorKind::NotFound)? {
            entry if entry.meta.is_some_and(|it| it.kind() == FileType::Symlink) => {
                return entry.target();
            }
            entry => entry.open(OFlags::RDONLY)?,
        },
        Source::Saved(_, Content::Inline(bytes)) => {
            return Ok(bytes.iter().take(count as usize).copied().collect());
        }
        Source::Saved(step, content) => {
            let saved = content.file_to_read().ok_or(io::ErrorKind::NotFound)?;
            journals.store.open(&Store::path_of_saved(*step, saved), OFlags::RDONLY)?
        }
        Source::Joined(start, offset, rest) => {
            let start = bytes_of(journals, start, count.min(*offset))?;
            return Ok([start, bytes_of(journals, rest, count.saturating_sub(*offset))?].concat());
        }
        Source::Nothing => return Err(io::ErrorKind::NotFound.into()),
    };
    let mut bytes = Vec::new();
    file.take(count).read_to_end(&mut bytes).map(|_| bytes)
}
