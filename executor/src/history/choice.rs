//! Chooses the steps that an undo or a redo reverses, and the ops of those that it leaves out.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use toolcell_guest::history::{Content, Op, What, is_git_object, objects_dir_of};

use super::journals::{Journals, Sealed};
use crate::model::HistoryError;

/// Paths by their hashes, which is a tenth of the memory.
#[derive(Default)]
pub(super) struct PathSet(HashSet<u64>, RandomState);

impl PathSet {
    pub fn insert(&mut self, path: &Path) {
        self.0.insert(self.1.hash_one(path.as_os_str()));
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains(&self.1.hash_one(path.as_os_str()))
    }
}

/// The paths that an op changes, not counting the folders that hold them.
pub(super) fn paths_of(op: &Op) -> impl Iterator<Item = &Path> {
    let (first, second) = match &op.what {
        What::Entered(_) => (None, None),
        What::Renamed { to, .. } => (Some(&op.path), Some(to)),
        _ => (Some(&op.path), None),
    };
    first.into_iter().chain(second).map(PathBuf::as_path)
}

pub(super) fn touched_by(journals: &Journals, step: &Sealed) -> Result<PathSet, HistoryError> {
    let mut touched = PathSet::default();
    for op in journals.ops_of(step)? {
        paths_of(&op?).for_each(|path| touched.insert(path));
    }
    Ok(touched)
}

/// Whether `step` changes one of `paths`, or something below one.
fn reaches(journals: &Journals, step: &Sealed, paths: &PathSet) -> Result<bool, HistoryError> {
    for op in journals.ops_of(step)? {
        if paths_of(&op?).flat_map(Path::ancestors).any(|path| paths.contains(path)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The step that was done or redone last.
pub(super) fn last_done(all: &[Sealed]) -> Option<&Sealed> {
    all.iter()
        .filter(|step| !step.is_undone())
        .max_by_key(|step| (step.header.began, step.number()))
}

/// With the steps that ran beside them and touched the same paths, since those changes cannot be told apart.
pub(super) fn to_undo(
    journals: &Journals,
    all: Vec<Sealed>,
    to: Option<u64>,
) -> Result<Vec<Sealed>, HistoryError> {
    if let Some(to) = to.filter(|&to| !all.iter().any(|step| step.number() == to)) {
        return Err(HistoryError::UnknownStep(to));
    }
    let last = last_done(&all).map(Sealed::number);
    let (mut chosen, mut others): (Vec<_>, Vec<_>) =
        (all.into_iter().filter(|step| !step.is_undone()))
            .partition(|step| to.map_or(Some(step.number()) == last, |to| step.number() >= to));
    let mut next = 0;
    while let Some(step) = chosen.get(next).cloned() {
        let beside: Vec<Sealed> = others.extract_if(.., |other| other.overlaps(&step)).collect();
        let touched =
            if beside.is_empty() { PathSet::default() } else { touched_by(journals, &step)? };
        for other in beside {
            let shares = reaches(journals, &other, &touched)?
                || reaches(journals, &step, &touched_by(journals, &other)?)?;
            if shares { &mut chosen } else { &mut others }.push(other);
        }
        next += 1;
    }
    Ok(chosen)
}

/// All that the last undo took back.
pub(super) fn to_redo(mut all: Vec<Sealed>) -> Vec<Sealed> {
    let last = all.iter().filter_map(|step| step.header.undone_at).max();
    all.retain(|step| step.is_undone() && step.header.undone_at == last);
    all
}

/// Says which ops of a step are not reversed.
#[derive(Default)]
pub(super) struct Exceptions {
    /// Files that could not be saved. What the step put in their place is better than nothing.
    lost: PathSet,
    created: PathSet,
}

impl Exceptions {
    /// The first of the lost paths are added to `named`.
    pub fn of(
        journals: &Journals,
        step: &Sealed,
        named: &mut BTreeSet<PathBuf>,
    ) -> Result<Self, HistoryError> {
        const MAX_NAMED: usize = 1000;
        let mut exceptions = Self::default();
        for op in journals.ops_of(step)?.take_while(|_| step.trailer.tally.problem.is_some()) {
            let Op { path, what, .. } = op?;
            match what {
                What::Removed(_, Content::Lost) | What::Overwritten(_, _, Content::Lost) => {
                    exceptions.lost.insert(&path);
                    named.extend((named.len() < MAX_NAMED).then_some(path));
                }
                What::Created { .. } => exceptions.created.insert(&path),
                _ => {}
            }
        }
        Ok(exceptions)
    }

    pub fn include(&self, Op { path, what, .. }: &Op) -> bool {
        match what {
            // A later commit of the person's may need the object.
            What::Created { .. } => is_git_object(path) || self.lost.contains(path),
            What::Renamed { to, .. } => {
                (is_git_object(to) && objects_dir_of(path) == objects_dir_of(to))
                    || (self.lost.contains(to) && self.created.contains(path))
            }
            What::Removed(_, content) | What::Overwritten(_, _, content) => {
                matches!(content, Content::Lost | Content::Unneeded)
            }
            What::Entered(_) | What::Attributes(_) => false,
        }
    }
}
