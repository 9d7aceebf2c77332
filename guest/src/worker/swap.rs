//! Puts a new file in an old one's place, unless somebody else has changed the old one.
//!
//! The kernel has no rename that compares first. So the two files are exchanged, the displaced one
//! is compared afterwards, and the exchange is undone if a change has slipped in. toolcell's own
//! writers also take turns by `flock`, so that among them it never comes to that.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, RenameFlags};
use rustix::io::Errno;
use toolcell_sandbox::is_open_for_writing;

use super::Fingerprint;
use crate::fs::open_regular;

/// How long another program's lock, or its save, is waited for.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    #[error("it has been modified since it was read")]
    Modified,
    #[error("another process has it open for writing, and what that writes would be lost")]
    InUse,
    #[error("another program saved it twice during this change; the earlier save is kept as {}", .0.display())]
    SavedTwice(PathBuf),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Errno> for WriteError {
    fn from(error: Errno) -> Self {
        Self::Io(error.into())
    }
}

/// Two names in one folder.
pub(super) struct Swap<'a> {
    pub dir: &'a File,
    pub dir_path: &'a Path,
    pub name: &'a OsStr,
    /// Holds the new content.
    pub staged: &'a str,
    pub old: Fingerprint,
    pub new: Fingerprint,
}

/// The name to stage new content under. It says which two contents may be removed from under it,
/// for whoever finds it after a kill.
pub(super) fn staged_name(start: &str, old: Fingerprint, new: Fingerprint) -> String {
    format!("{start}-{old}-{new}")
}

/// Whether the file at a temporary name holds nothing that anyone would miss.
pub fn is_expendable(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    settled_content(path).is_some_and(|content| name.contains(&content.to_string()))
}

/// `None` while somebody may still write to it, and for anything but a regular file.
fn settled_content(path: &Path) -> Option<Fingerprint> {
    let file = open_regular(path).ok().filter(|file| !has_writer(file))?;
    Fingerprint::across_renames(&file).ok()
}

/// Where the kernel cannot tell, only the content is compared.
fn has_writer(file: &File) -> bool {
    is_open_for_writing(file).unwrap_or(false)
}

impl Swap<'_> {
    /// The staged name is gone afterwards, unless the error is [`WriteError::SavedTwice`].
    pub fn run(&self) -> Result<(), WriteError> {
        let outcome = self.replace();
        if !matches!(outcome, Err(WriteError::SavedTwice(_))) {
            let _ = rustix::fs::unlinkat(self.dir, self.staged, AtFlags::empty());
        }
        outcome
    }

    fn replace(&self) -> Result<(), WriteError> {
        // The next writer will find this one under the file's name, and must wait for it too.
        let new = open_regular(&self.dir_path.join(self.staged))?;
        let _ = new.try_lock();
        let old = self.wait_for_turn()?;
        if Fingerprint::across_renames(&old)? != self.old {
            return Err(WriteError::Modified);
        }
        match self.exchange() {
            Ok(()) => {}
            Err(Errno::NOENT) => return Err(WriteError::Modified),
            // The file system cannot exchange, so the comparison above was the last.
            Err(Errno::INVAL) => {
                rustix::fs::renameat(self.dir, self.staged, self.dir, self.name)?;
                return Ok(self.dir.sync_all()?);
            }
            Err(error) => return Err(error.into()),
        }
        if self.staged_holds(self.old) {
            let synced = self.dir.sync_all();
            // An `open` that had found the old file just before the exchange has had time to finish.
            if self.staged_holds(self.old) {
                return Ok(synced?);
            }
        }
        Err(self.undo())
    }

    /// The file that now has the name, locked, once nobody is in the middle of saving it.
    fn wait_for_turn(&self) -> Result<File, WriteError> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let file = match open_regular(&self.dir_path.join(self.name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Err(WriteError::Modified);
                }
                file => file?,
            };
            let is_locked_by_other = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            let named = rustix::fs::statat(self.dir, self.name, AtFlags::SYMLINK_NOFOLLOW);
            let inode = file.metadata()?.ino();
            let is_our_turn = !is_locked_by_other && named.is_ok_and(|named| named.st_ino == inode);
            // A lock that lasts is some program's own, such as that of a script that locks itself.
            match (has_writer(&file), Instant::now() >= deadline) {
                (false, is_late) if is_our_turn || is_late => return Ok(file),
                (true, true) => return Err(WriteError::InUse),
                _ => drop(file),
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// In this order, inotify's last event for the file's name is an arrival, as after an editor's save.
    fn exchange(&self) -> Result<(), Errno> {
        rustix::fs::renameat_with(self.dir, self.name, self.dir, self.staged, RenameFlags::EXCHANGE)
    }

    fn staged_holds(&self, content: Fingerprint) -> bool {
        settled_content(&self.dir_path.join(self.staged)) == Some(content)
    }

    /// Gives the name back to the file that was displaced.
    fn undo(&self) -> WriteError {
        if self.exchange().is_ok() {
            if self.staged_holds(self.new) {
                return WriteError::Modified;
            }
            // What came back is a still later save, which deserves the name.
            let _ = self.exchange();
        }
        WriteError::SavedTwice(self.dir_path.join(self.staged))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Runs `act` on a folder in which `file` and `staged` hold these texts.
    fn with_swap(file: &str, staged: &str, act: impl FnOnce(&Swap<'_>)) {
        let scratch = tempfile::tempdir().unwrap();
        let dir_path = &scratch.path().canonicalize().unwrap();
        fs::write(dir_path.join("file"), file).unwrap();
        fs::write(dir_path.join("staged"), staged).unwrap();
        let [old, new] = [b"old", b"new"].map(|text| Fingerprint::of_bytes(text));
        let dir = &File::open(dir_path).unwrap();
        act(&Swap { dir, dir_path, name: "file".as_ref(), staged: "staged", old, new });
    }

    fn contents(swap: &Swap<'_>) -> [String; 2] {
        ["file", "staged"]
            .map(|name| fs::read_to_string(swap.dir_path.join(name)).unwrap_or_default())
    }

    #[test]
    fn a_change_before_the_exchange_stays() {
        with_swap("theirs", "new", |swap| {
            assert!(matches!(swap.run(), Err(WriteError::Modified)));
            assert_eq!(contents(swap), ["theirs", ""]);
        });
    }

    #[test]
    fn a_save_that_the_exchange_displaced_gets_its_name_back() {
        with_swap("new", "theirs", |swap| {
            assert!(matches!(swap.undo(), WriteError::Modified));
            assert_eq!(contents(swap), ["theirs", "new"]);
        });
    }

    #[test]
    fn of_two_saves_the_later_has_the_name_and_the_earlier_is_kept() {
        with_swap("later", "earlier", |swap| {
            assert!(matches!(swap.undo(), WriteError::SavedTwice(_)));
            assert_eq!(contents(swap), ["later", "earlier"]);
        });
    }

    #[test]
    fn only_the_old_and_the_new_content_are_expendable() {
        with_swap("", "", |swap| {
            let path = swap.dir_path.join(staged_name(".start", swap.old, swap.new));
            for (content, expected) in [("old", true), ("new", true), ("theirs", false)] {
                fs::write(&path, content).unwrap();
                assert_eq!(is_expendable(&path), expected, "{content}");
            }
        });
    }
}
