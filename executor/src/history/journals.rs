//! Lists and reads the journals of one working directory.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::OFlags;
use toolcell_guest::history::{
    Cover, Ending, Folder, Header, Net, Op, Reader, Record, Store, Tally, Trailer, Tree, is_damage,
};
use toolcell_policy::path_to_text;

use crate::model::{Change, ChangeCounts, ChangeKind, HistoryError, Step};
use crate::plan::HistoryPlace;

/// Its number, and what is wrong with it.
type DamagedStep = (u64, HistoryError);

/// A store that exists, and its tree.
pub(super) struct Journals {
    pub place: HistoryPlace,
    pub store: Rc<Store>,
    pub tree: Rc<Tree>,
}

/// A step that has ended, by the two ends of its journal.
#[derive(Clone)]
pub(super) struct Sealed {
    pub header: Header,
    pub trailer: Trailer,
    /// With its saved files.
    pub bytes: u64,
}

impl Sealed {
    pub fn number(&self) -> u64 {
        self.header.step
    }

    pub fn is_undone(&self) -> bool {
        self.header.undone_at.is_some()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.header.began <= other.trailer.ended && other.header.began <= self.trailer.ended
    }
}

/// Whether somebody else holds a lock on `file`. If not, this process has it from now on.
pub(super) fn is_taken(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Journals {
    pub fn open(place: &HistoryPlace) -> io::Result<Self> {
        let [tree, store] = place.open()?;
        Ok(Self {
            place: place.clone(),
            store: Rc::new(Store::new(store)),
            tree: Rc::new(Tree::new(tree)),
        })
    }

    pub fn cover(&self) -> Cover {
        Cover::new(Rc::clone(&self.tree), Rc::clone(&self.store))
    }

    /// Each call holds this shared, and an undo alone.
    pub fn open_lock(&self) -> io::Result<File> {
        self.store.open("lock", OFlags::RDWR | OFlags::CREATE)
    }

    pub fn names_in(&self, folder: Folder) -> io::Result<impl Iterator<Item = String> + use<>> {
        let entries = self.place.folder.join(folder.name()).read_dir()?;
        Ok(entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()))
    }

    /// In order.
    pub fn numbers_in(&self, folder: Folder) -> io::Result<Vec<u64>> {
        let mut numbers: Vec<u64> =
            self.names_in(folder)?.filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Names the store's file at `path`, if the error is about its content.
    pub fn blame(&self, path: &str, error: io::Error) -> HistoryError {
        if is_damage(&error) || error.kind() == io::ErrorKind::NotFound {
            let cause = if is_damage(&error) { error.to_string() } else { "it is missing".into() };
            HistoryError::Damaged { path: self.place.folder.join(path), cause }
        } else {
            error.into()
        }
    }

    fn reader(&self, step: u64) -> io::Result<Reader> {
        Reader::new(self.store.open(&Store::path(Folder::Steps, step), OFlags::RDONLY)?)
    }

    fn blame_step(&self, step: u64) -> impl Fn(io::Error) -> HistoryError {
        move |error| self.blame(&Store::path(Folder::Steps, step), error)
    }

    /// With its list of changes.
    pub fn sealed(&self, step: u64) -> Result<Sealed, HistoryError> {
        let read = || {
            let mut reader = self.reader(step)?;
            let ((header, _), trailer) = (reader.header()?, reader.trailer()?);
            if header.step != step {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "it is another step's"));
            }
            Ok(Sealed {
                bytes: reader.end().next_multiple_of(4096) + trailer.saved_bytes,
                header,
                trailer,
            })
        };
        read().map_err(self.blame_step(step))
    }

    /// All steps in order, without their lists of changes, and the error about the newest that is damaged.
    pub fn all_sealed(&self) -> io::Result<(Vec<Sealed>, Option<DamagedStep>)> {
        let (mut all, mut damage) = (Vec::new(), None);
        for step in self.numbers_in(Folder::Steps)? {
            match self.sealed(step) {
                Ok(mut sealed) => {
                    sealed.trailer.tally.listed = Vec::new();
                    all.push(sealed);
                }
                Err(error) => damage = Some((step, error)),
            }
        }
        Ok((all, damage))
    }

    /// From the last to the first.
    pub fn ops_of<'a>(
        &'a self,
        step: &Sealed,
    ) -> Result<impl Iterator<Item = Result<Op, HistoryError>> + use<'a>, HistoryError> {
        Ok(self.all_ops_of(step)?.take(step.trailer.ops as usize))
    }

    /// The same, and then those that no longer count.
    pub fn all_ops_of<'a>(
        &'a self,
        step: &Sealed,
    ) -> Result<impl Iterator<Item = Result<Op, HistoryError>> + use<'a>, HistoryError> {
        let blame = self.blame_step(step.number());
        let (mut reader, mut position) =
            (self.reader(step.number()).map_err(&blame)?, step.trailer.ops_end);
        Ok(std::iter::from_fn(move || {
            reader.previous_op(&mut position).map_err(&blame).transpose()
        }))
    }

    pub fn endings_of<'a>(
        &'a self,
        step: &Sealed,
    ) -> Result<impl Iterator<Item = Result<(PathBuf, Ending), HistoryError>> + use<'a>, HistoryError>
    {
        let blame = self.blame_step(step.number());
        let (mut reader, mut position) =
            (self.reader(step.number()).map_err(&blame)?, step.trailer.ops_end);
        Ok(std::iter::from_fn(move || match reader.next(&mut position) {
            Ok(Record::End(path, ending)) => Some(Ok((path, ending))),
            Ok(_) => None,
            Err(error) => Some(Err(blame(error))),
        }))
    }

    /// A path of the tree, as clients see it.
    pub fn text_of(&self, path: &Path) -> String {
        path_to_text(&self.place.workdir.iter().chain(path).collect::<PathBuf>())
    }

    pub fn describe(&self, header: &Header, tally: &Tally) -> Step {
        let text_of = |path: &[u8]| self.text_of(OsStr::from_bytes(path).as_ref());
        let change = |(path, net): &(Vec<u8>, Net)| Change {
            path: text_of(path),
            kind: match net {
                Net::Created => ChangeKind::Created,
                Net::Modified => ChangeKind::Modified,
                Net::Deleted => ChangeKind::Deleted,
            },
        };
        let time = UNIX_EPOCH + Duration::from_nanos(header.time.try_into().unwrap_or(0));
        let [created, modified, deleted] = tally.files;
        Step {
            step: header.step,
            time: humantime::format_rfc3339_millis(time).to_string(),
            name: header.label.name.clone(),
            summary: header.label.summary.clone(),
            changes: tally.listed.iter().map(change).collect(),
            changes_truncated: tally.files.iter().sum::<u64>() > tally.listed.len() as u64,
            counts: ChangeCounts {
                created,
                modified,
                deleted,
                folders: tally.folders,
                git: tally.changes_git,
            },
            undone: header.undone_at.is_some(),
            complete: tally.problem.is_none(),
            problem: tally.problem.clone(),
            skipped: tally.skipped.iter().map(|path| text_of(path)).collect(),
            running: false,
            damaged: false,
        }
    }

    fn describe_unsealed(&self, step: u64) -> io::Result<Option<Step>> {
        let mut reader =
            Reader::new(self.store.open(&Store::path(Folder::Running, step), OFlags::RDONLY)?)?;
        let (header, _) = reader.header()?;
        let running = is_taken(reader.file())?;
        let problem =
            (!running).then(|| "its record cannot be finished; is the history's disk full?".into());
        let described = self.describe(&header, &Tally { problem, ..Tally::default() });
        Ok(header.reverses.is_none().then_some(Step { running, ..described }))
    }

    pub fn describe_all(&self) -> Result<Vec<Step>, HistoryError> {
        // In this order, so that a step that ends meanwhile is found in one of the two.
        let unsealed = self.numbers_in(Folder::Running)?.into_iter();
        let unsealed =
            unsealed.filter_map(|step| Some((step, self.describe_unsealed(step).ok()??)));
        let mut steps = std::collections::BTreeMap::from_iter(unsealed);
        for step in self.numbers_in(Folder::Steps)? {
            let described = match self.sealed(step) {
                Ok(Sealed { header, trailer, .. }) => self.describe(&header, &trailer.tally),
                // It has just made room for a newer one.
                Err(HistoryError::Damaged { path, .. }) if !path.exists() => continue,
                Err(HistoryError::Damaged { path, cause }) => {
                    let problem = Some(format!("{} is damaged: {cause}", path.display()));
                    Step { step, problem, damaged: true, ..Step::default() }
                }
                Err(error) => return Err(error),
            };
            steps.insert(step, described);
        }
        Ok(steps.into_values().collect())
    }
}
