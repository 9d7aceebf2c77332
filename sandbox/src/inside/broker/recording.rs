//! Tells the recorder of each change before the broker makes it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FileType, Stat};
use rustix::io::Errno;

use super::resolve::Object;
use super::{Broker, Halt, Outcome, Trap, Wait};
use crate::inside::arguments::{Subject, UnseenChange};
use crate::inside::tracer::Tracer;
use crate::message::{CallId, FromInit};
use crate::recorder::{Author, Intent, Recorder};

pub(in crate::inside) struct Recording {
    pub recorder: Box<dyn Recorder>,
    pub store_path: PathBuf,
    /// For init to pass to the host.
    pub messages: Vec<FromInit>,
    /// False once the cell is closing.
    pub can_ask: bool,
}

/// Whose work a call does.
#[derive(Default)]
pub(super) enum Authorship {
    #[default]
    Unknown,
    Asked,
    Known(Author),
}

impl Trap<'_> {
    /// Call it when a change to `path` has been allowed, and nothing of it has been done.
    pub(super) fn record(&mut self, path: &Path, intent: Intent<'_>) -> Outcome<()> {
        let is_in_grant = || self.spec.grant_of(path).is_some_and(|grant| grant.writable);
        let Some(recording) = self.state.recording.as_mut().filter(|_| is_in_grant()) else {
            return Ok(());
        };
        let author = match &self.ledger.authorship {
            Authorship::Known(author) => author,
            _ if !recording.can_ask => &Author::default(),
            Authorship::Asked => return Err(Halt::Wait(Wait::Uninterruptible)),
            Authorship::Unknown => {
                self.ledger.authorship = Authorship::Asked;
                recording.messages.push(FromInit::WhoseWork(self.call));
                return Err(Halt::Wait(Wait::Uninterruptible));
            }
        };
        let number = (recording.recorder.before(author, intent))
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        recording.messages.extend(number.map(|number| FromInit::Numbered(self.call, number)));
        Ok(())
    }

    /// A removed file lives on in the store, by a hard link. A process that has kept it open must neither
    /// open it for writing nor give it a new name.
    pub(super) fn may_be_saved_copy(&self, path: &Path, file: &Stat) -> bool {
        let is_this_file = |it: Stat| (it.st_dev, it.st_ino) == (file.st_dev, file.st_ino);
        self.state.recording.is_some()
            && file.st_nlink > 0
            && path.as_os_str().as_bytes().ends_with(b" (deleted)")
            && self.spec.grant_of(path).is_some()
            && !rustix::fs::lstat(path).is_ok_and(is_this_file)
    }

    /// As [`Trap::record`], unless the file has lost its last name.
    pub(super) fn record_on(
        &mut self,
        file: &Object,
        intent: fn(&Path) -> Intent<'_>,
    ) -> Outcome<()> {
        if file.stat.st_nlink > 0 { self.record(&file.path, intent(&file.path)) } else { Ok(()) }
    }

    /// The kernel makes such a change afterwards, and gives any error.
    pub(super) fn record_unseen(&mut self, change: UnseenChange) -> Outcome<()> {
        let (file, intent): (_, fn(&Path) -> Intent<'_>) = match change {
            UnseenChange::Times(subject) => {
                (self.find_subject(subject), |it| Intent::Attributes(it))
            }
            // Any other descriptor was announced as an overwrite when it was opened.
            UnseenChange::Content(fd) if self.resolver.caller.appends_with(fd) => {
                let file = self.find_subject(Subject::Fd(fd));
                if file.as_ref().is_ok_and(|it| !FileType::from_raw_mode(it.stat.st_mode).is_file())
                {
                    return Ok(());
                }
                (file, |it| Intent::Overwrite(it))
            }
            UnseenChange::Content(_) => return Ok(()),
        };
        match file {
            Ok(file) if self.is_changeable(&file.path) => self.record_on(&file, intent),
            _ => Ok(()),
        }
    }

    /// Init may read the store, and must not lend that right.
    pub(super) fn is_in_store(&self, path: &Path) -> bool {
        self.state.recording.as_ref().is_some_and(|it| path.starts_with(&it.store_path))
    }
}

impl Broker<'_> {
    pub fn take_author(&mut self, call: CallId, author: Author, tracer: &mut Tracer) {
        // If the call has been collected since, the helper may be doing other work by now.
        if let Some(authorship @ Authorship::Asked) =
            self.ledgers.get_mut(&call).map(|ledger| &mut ledger.authorship)
        {
            *authorship = Authorship::Known(author);
        }
        self.retry(tracer, true);
    }

    pub fn finish_work(&mut self, id: u64, has_left_processes: bool) -> Vec<u8> {
        for ledger in self.ledgers.values_mut() {
            if let Authorship::Known(author) = &mut ledger.authorship {
                author.is_awaited &= author.id != id;
            }
        }
        let recording = self.state.recording.as_mut();
        recording.map_or_else(Vec::new, |it| it.recorder.finish(id, has_left_processes))
    }

    pub fn recording(&mut self) -> Option<&mut Recording> {
        self.state.recording.as_mut()
    }

    /// Returns how soon this is due again.
    pub fn tick_recorder(&mut self) -> Option<Duration> {
        self.recording()?.recorder.tick()
    }
}
