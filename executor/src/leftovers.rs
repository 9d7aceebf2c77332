//! Clears away what a killed process leaves on disk: a cell's private folders, and half-done writes.
//!
//! Both are recorded in a folder of this user's, under a `flock` that dies with its holder.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Dir, OFlags};
use toolcell_guest::{is_expendable, open_exactly, open_regular, random_id};
use toolcell_sandbox::{check_private, is_open_for_writing, sweep_abandoned};

use crate::plan::user_dirs;

const TEMPORARY_PREFIX: &str = ".toolcell-";
/// How long a killed writer may take to close its files.
const DYING_FOR: Duration = Duration::from_secs(2);

/// Removes what killed servers and cells have left. Only its first call in a process does anything.
pub fn remove_leftovers() {
    static SWEEP: Once = Once::new();
    SWEEP.call_once(|| {
        for dir in user_dirs().filter(|dir| check_private(dir).is_ok()) {
            for entry in dir.read_dir().into_iter().flatten().flatten() {
                if entry.file_name().as_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()) {
                    drop(TempFiles::of_abandoned_note(entry.path()));
                }
            }
            sweep_abandoned(&dir);
        }
    });
}

/// How the names start that new and old content have for a moment, beside their file. Unless the write
/// finishes, they are removed when this is dropped, or by the next start if this process is killed first.
pub(crate) struct TempFiles {
    dir: PathBuf,
    name: String,
    /// A locked file of the same name in the user's folder, which holds `dir`.
    note: Option<(PathBuf, File)>,
    is_finished: bool,
}

impl TempFiles {
    /// A write goes ahead without a note, if none can be left in `user_dir`.
    pub fn beside(file: &Path, user_dir: Option<&Path>) -> Self {
        let dir = file.parent().unwrap_or(file).to_owned();
        let name = format!("{TEMPORARY_PREFIX}{}", random_id());
        let note = user_dir.and_then(|user_dir| leave_note(user_dir, &name, &dir).ok());
        Self { dir, name, note, is_finished: false }
    }

    fn of_abandoned_note(path: PathBuf) -> Option<Self> {
        let mut note = File::open(&path).ok()?;
        note.try_lock().ok()?;
        let mut dir = Vec::new();
        note.read_to_end(&mut dir).ok()?;
        let name = path.file_name()?.to_str()?.to_owned();
        let dir = OsString::from_vec(dir).into();
        Some(Self { dir, name, note: Some((path, note)), is_finished: false })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The writer ran to its end, and has tidied up itself.
    pub fn finish(mut self) {
        self.is_finished = true;
    }

    /// The writer was killed, or has lost its broker, and may not have gone yet.
    pub async fn abandon(self) {
        let deadline = Instant::now() + DYING_FOR;
        while self.remove_files().is_ok_and(|is_done| !is_done) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Spares another program's save, which the writer had displaced and not yet put back. Returns false
    /// if a file is still open for writing, so that it is too early to tell.
    fn remove_files(&self) -> io::Result<bool> {
        let mut is_done = true;
        // Commands can put links on the way.
        let dir = open_exactly(&self.dir, OFlags::RDONLY | OFlags::DIRECTORY)?;
        for entry in Dir::read_from(&dir)?.flatten() {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if !name.as_bytes().starts_with(self.name.as_bytes()) {
                continue;
            }
            let (path, is_draft) = (self.dir.join(name), *name == *self.name);
            if !is_draft && open_regular(&path).and_then(is_open_for_writing).unwrap_or(false) {
                is_done = false;
            } else if is_draft || is_expendable(&path) {
                rustix::fs::unlinkat(&dir, name, AtFlags::empty())?;
            }
        }
        Ok(is_done)
    }
}

fn leave_note(user_dir: &Path, name: &str, dir: &Path) -> io::Result<(PathBuf, File)> {
    DirBuilder::new().recursive(true).mode(0o700).create(user_dir)?;
    check_private(user_dir)?;
    let path = user_dir.join(name);
    let mut note = File::create_new(&path)?;
    note.lock()?;
    note.write_all(dir.as_os_str().as_bytes())?;
    Ok((path, note))
}

impl Drop for TempFiles {
    fn drop(&mut self) {
        // Otherwise the note stays, and the next start tries again.
        let is_done = self.is_finished || self.remove_files().unwrap_or(true);
        if let Some((path, _lock)) = self.note.as_ref().filter(|_| is_done) {
            let _ = fs::remove_file(path);
        }
    }
}
