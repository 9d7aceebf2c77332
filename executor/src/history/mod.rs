//! Undo: reads the journals that cells have written, and reverses them. `toolcell_guest::history` writes them.

mod check;
mod choice;
mod diff;
mod journals;
mod notice;
mod past;
mod patch;
mod recording;
mod recovery;
mod reverse;
mod timeline;
mod undo;
mod upkeep;

use std::io::Write;
use std::path::Path;

use self::diff::Audience;
use self::journals::Journals;
pub(crate) use self::recording::{Historian, Recorded, Recording};
use self::undo::Direction;
use crate::model::{Error, HistoryError, Reversal, Step, UndoOptions, UndoProgress};
use crate::plan::{HistoryPlace, real_workdir};

/// The history of one working directory, which all its cells share. The methods block, and need no cell.
#[derive(Clone, Debug)]
pub struct History(HistoryPlace);

impl History {
    /// For an absolute path. Nothing is read or created yet.
    pub fn of(workdir: &Path) -> Result<Self, Error> {
        Ok(Self(HistoryPlace::of(&real_workdir(workdir)?)?))
    }

    /// The working directory, with symbolic links resolved.
    pub fn workdir(&self) -> &Path {
        &self.0.workdir
    }

    /// Whether any cell has kept a history here.
    pub fn exists(&self) -> bool {
        self.0.folder.exists()
    }

    fn open(&self) -> Result<Option<Journals>, HistoryError> {
        let journals = self.0.exists()?.then(|| Journals::open(&self.0)).transpose()?;
        // What cannot be sealed now is listed as incomplete.
        let _ = journals.as_ref().map(recovery::recover);
        Ok(journals)
    }

    /// Oldest first.
    pub fn steps(&self) -> Result<Vec<Step>, Error> {
        Ok(self.open()?.map_or(Ok(Vec::new()), |journals| journals.describe_all())?)
    }

    /// Writes what a step has changed as a patch that `git apply` takes. Without `step`, it is the one
    /// that [`History::undo`] would take back.
    pub fn diff(&self, step: Option<u64>, output: &mut dyn Write) -> Result<(), Error> {
        Ok(self.diff_for(&Audience::Person, step, output)?)
    }

    fn diff_for(
        &self,
        audience: &Audience<'_>,
        step: Option<u64>,
        output: &mut dyn Write,
    ) -> Result<(), HistoryError> {
        match self.open()? {
            Some(journals) => diff::write(&journals, audience, step, output),
            None => step.map_or(Ok(()), |step| Err(HistoryError::UnknownStep(step))),
        }
    }

    /// Takes back the last step, or the steps that `options` name.
    pub fn undo(
        &self,
        options: UndoOptions,
        watch: impl FnMut(UndoProgress<'_>),
    ) -> Result<Reversal, Error> {
        self.reverse(Direction::Undo, options, watch)
    }

    /// Reverses the last undo.
    pub fn redo(
        &self,
        options: UndoOptions,
        watch: impl FnMut(UndoProgress<'_>),
    ) -> Result<Reversal, Error> {
        self.reverse(Direction::Redo, options, watch)
    }

    fn reverse(
        &self,
        direction: Direction,
        options: UndoOptions,
        mut watch: impl FnMut(UndoProgress<'_>),
    ) -> Result<Reversal, Error> {
        Ok(match self.open()? {
            Some(journals) => undo::run(&journals, direction, options, &mut watch),
            None => {
                options.to.map_or(Ok(Reversal::default()), |to| Err(HistoryError::UnknownStep(to)))
            }
        }?)
    }

    /// Drops every step, also from a damaged store. The working directory stays as it is. Returns how many there were.
    pub fn clear(&self) -> Result<usize, Error> {
        Ok(if self.exists() { upkeep::clear(&self.0)? } else { 0 })
    }
}
