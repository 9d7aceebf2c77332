//! Reads a log's entries, and can wait for more.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use toolcell_executor::{AUDIT_VERSION, AuditEntry, Change, ChangeKind};

use super::entry::PROGRESS;
use crate::output::warn;

const FOLLOW_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    follows: bool,
    line_number: u64,
    /// The files that each program which still runs has created, by its id.
    created: HashMap<String, BTreeSet<String>>,
    pub is_damaged: bool,
}

fn unreadable(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
}

impl Reader {
    pub fn open(path: &Path, follows: bool) -> io::Result<Self> {
        let file = BufReader::new(File::open(path).map_err(|error| unreadable(path, &error))?);
        Ok(Self {
            path: path.into(),
            file,
            follows,
            line_number: 0,
            created: HashMap::new(),
            is_damaged: false,
        })
    }

    /// Warns of each line that it skips.
    pub fn next_entry(&mut self) -> io::Result<Option<AuditEntry>> {
        while let Some(line) = self.next_line().map_err(|error| unreadable(&self.path, &error))? {
            self.line_number += 1;
            let place = format!("{}:{}", self.path.display(), self.line_number);
            let is_last = self.line_number > 1 && self.file.fill_buf()?.is_empty();
            let why = match serde_json::from_slice::<AuditEntry>(&line) {
                Ok(entry) if entry.version == AUDIT_VERSION => {
                    return Ok(Some(self.settled(entry)));
                }
                Ok(AuditEntry { version, .. }) => {
                    format!("its version is {version}, and this toolcell reads {AUDIT_VERSION}")
                }
                Err(error) if error.is_eof() || is_last => {
                    warn(&format!("{place}: skipped a line that was cut short"));
                    continue;
                }
                Err(error) => error.to_string(),
            };
            warn(&format!("{place}: skipped: {why}"));
            self.is_damaged = true;
        }
        Ok(None)
    }

    /// A program's last line has its net changes, which leave out a file that came and went. Lines of
    /// progress have shown it come, so here it goes.
    fn settled(&mut self, mut entry: AuditEntry) -> AuditEntry {
        let created = entry.changes.iter().filter(|change| change.kind == ChangeKind::Created);
        let created = BTreeSet::from_iter(created.map(|change| change.path.clone()));
        if entry.name == PROGRESS {
            self.created.entry(entry.tool_use_id.clone()).or_default().extend(created);
        } else if let Some(earlier) = self.created.remove(&entry.tool_use_id) {
            let gone = earlier.difference(&created).filter(|_| !entry.changes_truncated);
            entry
                .changes
                .extend(gone.map(|path| Change { path: path.clone(), kind: ChangeKind::Deleted }));
        }
        entry
    }

    /// Without its newline.
    fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        loop {
            self.file.read_until(b'\n', &mut line)?;
            if line.pop_if(|last| *last == b'\n').is_some() {
                return Ok(Some(line));
            }
            if !self.follows {
                return Ok(Some(line).filter(|line| !line.is_empty()));
            }
            if self.is_rotated()? {
                *self = Self { is_damaged: self.is_damaged, ..Self::open(&self.path, true)? };
                line.clear();
            }
            // The wait ends early if whoever reads our output has left.
            if poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], Some(&FOLLOW_PAUSE))
                == Ok(1)
            {
                return Ok(None);
            }
        }
    }

    /// Whether all of the open file has been read, and its name has another or a shorter one now.
    fn is_rotated(&mut self) -> io::Result<bool> {
        let Some(named) = self.path.metadata().ok().filter(|named| named.is_file()) else {
            return Ok(false);
        };
        let (open, position) = (self.file.get_ref().metadata()?, self.file.stream_position()?);
        Ok(open.len() < position || (open.len() == position && named.ino() != open.ino()))
    }
}
