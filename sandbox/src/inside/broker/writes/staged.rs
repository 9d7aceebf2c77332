//! A staged write, from when its copy is closed until it has reached the real file or is dropped.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, SealFlags};

use super::mode_of;
use super::rename::write_new;
use crate::inside::broker::Broker;
use crate::inside::broker::ledger::Resolution;
use crate::inside::broker::resolve::{Entry, own_link};
use crate::judge::{Judge, Ruling, Stage, Staged, Write};
use crate::kind::Kind;
use crate::message::{CallId, Change, Refusal};
use crate::{long_path, sys};

/// A larger file is not staged, and a larger copy is dropped.
const MAX_BYTES: u64 = 16 << 20;

/// The copy that a process writes to.
pub(super) struct Draft {
    pub copy: File,
    /// What the copy started with.
    pub mode: Mode,
    /// `None` for [`Stage::AsNewFile`].
    pub real: Option<File>,
    pub is_new: bool,
}

/// A draft as it was when the judge read it.
#[derive(Default)]
struct Judged {
    content: Vec<u8>,
    /// Whether nobody can change the copy any more, so that it can become the file.
    is_final: bool,
    mode: Option<Mode>,
    questions: Vec<Vec<u8>>,
}

pub(in crate::inside::broker) struct StagedWrite {
    pub call: CallId,
    entry: Entry,
    /// `None` for a removal that was put off.
    draft: Option<Draft>,
    /// Set while the host is asked.
    asked: Option<Judged>,
}

/// How far a call has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::inside) enum Progress {
    Running,
    /// What it still has open is judged as it is.
    Ended,
    /// Nobody can be asked any more.
    Gone,
}

pub(super) fn content_of(mut file: &File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file.rewind()?;
    if file.take(MAX_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}

impl StagedWrite {
    pub(super) fn new(call: CallId, entry: Entry, draft: Option<Draft>) -> Self {
        Self { call, entry, draft, asked: None }
    }

    pub(super) fn is_removal_of(&self, call: CallId, path: &Path) -> bool {
        self.draft.is_none() && self.asked.is_none() && self.call == call && self.entry.path == path
    }

    fn real(&self) -> Option<&File> {
        self.draft.as_ref()?.real.as_ref()
    }

    fn is_due(&self, progress: Progress) -> bool {
        progress != Progress::Running
            || self.asked.is_some()
            || self.draft.as_ref().is_some_and(|draft| draft.copy.try_lock().is_ok())
    }

    fn put_to(&mut self, judge: &dyn Judge) -> io::Result<(Judged, Ruling)> {
        if let Some(judged) = self.asked.take() {
            let ruling = Ruling::Ask(judged.questions.clone());
            return Ok((Judged { is_final: false, ..judged }, ruling));
        }
        let mut judged = Judged::default();
        if let Some(Draft { copy, mode, .. }) = &self.draft {
            // So that a writer who is still there gets an error. Only a copy in memory can be sealed.
            let _ = rustix::fs::fcntl_add_seals(copy, SealFlags::FUTURE_WRITE | SealFlags::GROW);
            let now = copy.metadata()?;
            judged.is_final =
                now.nlink() == 0 && sys::lease::is_open_for_writing(copy).is_ok_and(|is| !is);
            judged.mode = Some(mode_of(now.mode())).filter(|now| now != mode);
            judged.content = content_of(copy)?;
        }
        let former = match &self.draft {
            Some(Draft { real: Some(real), is_new: false, .. }) => content_of(real)?,
            _ => Vec::new(),
        };
        let is_nameless = self.draft.as_ref().is_some_and(|draft| draft.real.is_none());
        let ruling = judge.rule_on_staged(&Staged {
            path: &self.entry.path,
            stage: if is_nameless { Stage::AsNewFile } else { Stage::InPlace },
            is_new: self.draft.as_ref().is_some_and(|draft| draft.is_new),
            former: &former,
            content: self.draft.as_ref().map(|_| &judged.content[..]),
            changes_mode: judged.mode.is_some(),
        });
        if let Ruling::Ask(notes) = &ruling {
            judged.questions.clone_from(notes);
        }
        Ok((judged, ruling))
    }

    /// The judge goes by path, and the folder could have been moved since the file was opened.
    fn check_place(&self) -> io::Result<()> {
        let id = |dir| rustix::fs::fstat(dir).map(|dir| (dir.st_dev, dir.st_ino));
        let path = self.entry.path.parent().ok_or(io::ErrorKind::NotFound)?;
        let there = long_path::open(path, rustix::fs::OFlags::DIRECTORY)?;
        (id(&there)? == id(&self.entry.dir)?).then_some(()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn remove_name(&self) -> io::Result<()> {
        self.check_place()?;
        Ok(rustix::fs::unlinkat(&self.entry.dir, &self.entry.name[..], AtFlags::empty())?)
    }

    /// Returns what that has changed, besides making the file.
    fn apply(&self, judged: &Judged) -> io::Result<Option<Change>> {
        let Some(Draft { copy, mode, real, is_new }) = &self.draft else {
            return self.remove_name().map(|()| Some(Change::Deleted));
        };
        let Entry { dir, name, .. } = &self.entry;
        let Some(real) = real else {
            self.check_place()?;
            let follow = AtFlags::SYMLINK_FOLLOW;
            if !judged.is_final
                || rustix::fs::linkat(CWD, own_link(copy), dir, &name[..], follow).is_err()
            {
                rustix::fs::fchmod(write_new(&self.entry, &judged.content, Mode::empty())?, *mode)?;
            }
            return Ok(Some(Change::Created));
        };
        let differs = judged.content != if *is_new { Vec::new() } else { content_of(real)? };
        if differs {
            // Emptied first, so that no mixture of two contents is ever there to be read.
            real.set_len(0).and_then(|()| real.write_all_at(&judged.content, 0))?;
        }
        judged.mode.map_or(Ok(()), |mode| rustix::fs::fchmod(real, mode))?;
        // Only its owner may choose a file's time.
        let _ = real.set_modified(copy.metadata()?.modified()?);
        Ok((differs || judged.mode.is_some()).then_some(Change::Modified))
    }

    /// Takes away the empty file that stood in for a new one. Returns whether there was one.
    fn withdraw(&self) -> bool {
        let Some(Draft { real: Some(real), is_new: true, .. }) = &self.draft else { return false };
        let id = |file: rustix::fs::Stat| (file.st_dev, file.st_ino, file.st_size);
        let Entry { dir, name, .. } = &self.entry;
        let there = rustix::fs::statat(dir, &name[..], AtFlags::SYMLINK_NOFOLLOW).map(id);
        there == rustix::fs::fstat(real).map(id)
            && there.is_ok_and(|(.., size)| size == 0)
            && self.remove_name().is_ok()
    }
}

impl Broker<'_> {
    pub fn has_staged_writes(&self) -> bool {
        !self.state.staged.is_empty()
    }

    /// Whether the host has yet to answer about a staged write of this call.
    pub fn awaits_answer(&self, call: CallId) -> bool {
        self.state.staged.iter().any(|write| write.call == call && write.asked.is_some())
    }

    /// So that whoever opens a file after its copy is closed finds the new content. Without a lease, that
    /// holds only once the cell has made another trapped call, or a process has ended.
    pub(in crate::inside::broker) fn hold_back_readers(&self) {
        for real in self
            .state
            .staged
            .iter()
            .filter(|write| write.asked.is_none())
            .filter_map(StagedWrite::real)
        {
            let _ = sys::lease::hold_back_opens(real);
        }
    }

    /// Judges the staged writes that are due.
    pub fn finish_staged_writes(&mut self, progress_of: impl Fn(CallId) -> Progress) {
        for mut write in std::mem::take(&mut self.state.staged) {
            let progress = progress_of(write.call);
            if !write.is_due(progress) || !self.finish(&mut write, progress) {
                // Whoever has come too early to read the new content gets the old.
                write.real().inspect(|real| sys::lease::let_in(real));
                self.state.staged.push(write);
            }
        }
    }

    /// Returns whether it is done with.
    fn finish(&mut self, write: &mut StagedWrite, progress: Progress) -> bool {
        let ledger = self.ledgers.entry(write.call).or_default();
        let applied = match write.put_to(&*self.judge) {
            Ok((mut judged, mut ruling)) => {
                if let (Ruling::Ask(notes), Progress::Gone) = (&mut ruling, progress) {
                    ruling = ledger
                        .first_unapproved(std::mem::take(notes))
                        .map_or(Ruling::Allow, Ruling::Refuse);
                }
                match ledger.resolve(ruling) {
                    Resolution::Undecided(question) => {
                        self.questions.extend(question.map(|note| (write.call, note)));
                        write.asked = Some(judged);
                        return false;
                    }
                    Resolution::Refused => None,
                    Resolution::Allowed(other) => {
                        if let Some(content) = other {
                            judged = Judged { content, is_final: false, ..judged };
                        }
                        Some(write.apply(&judged))
                    }
                }
            }
            Err(error) => Some(Err(error)),
        };
        let path = &write.entry.path;
        let change = match applied {
            Some(Ok(change)) => {
                self.note_applied(write);
                change
            }
            failed => {
                if let Some(Err(error)) = failed {
                    ledger.refuse(Refusal::Ruled(self.judge.note_on_dropped(path, &error)));
                }
                let was_there = write.withdraw();
                let is_back = self.judge.dropped(path);
                is_back.then_some(Change::Created).or(was_there.then_some(Change::Deleted))
            }
        };
        if let Some(change) = change.filter(|_| self.judge.is_worth_listing(path)) {
            self.ledgers.entry(write.call).or_default().changes.changed(path, change, &*self.judge);
        }
        true
    }

    fn note_applied(&mut self, StagedWrite { entry, draft, .. }: &StagedWrite) {
        match draft {
            None => self.judge.done(Write::Remove(&entry.path, Kind::File)),
            Some(Draft { real: Some(_), .. }) => self.judge.done(Write::Modify(&entry.path)),
            Some(Draft { copy, .. }) => {
                self.file_names.note_named(copy, &entry.path);
                self.judge.done(Write::Create(&entry.path, Kind::File));
            }
        }
    }
}
