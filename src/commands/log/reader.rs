//! Reads a log's entries, and can wait for more.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use toolcell_executor::{AUDIT_VERSION, AuditEntry};

use crate::output::warn;

const FOLLOW_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    follows: bool,
    line_number: u64,
    pub is_damaged: bool,
}

fn unreadable(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
}

impl Reader {
    pub fn open(path: &Path, follows: bool) -> io::Result<Self> {
        let file = BufReader::new(File::open(path).map_err(|error| unreadable(path, &error))?);
        Ok(Self { path: path.into(), file, follows, line_number: 0, is_damaged: false })
    }

    /// Warns of each line that it skips.
    pub fn next_entry(&mut self) -> io::Result<Option<AuditEntry>> {
        while let Some(line) = self.next_line().map_err(|error| unreadable(&self.path, &error))? {
            self.line_number += 1;
            let place = format!("{}:{}", self.path.display(), self.line_number);
            let is_last = self.line_number > 1 && self.file.fill_buf()?.is_empty();
            let why = match serde_json::from_slice::<AuditEntry>(&line) {
                Ok(entry) if entry.version == AUDIT_VERSION => return Ok(Some(entry)),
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
