//! Where the launchers keep their files about a working directory. No cell can reach them.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use toolcell_executor::{Error, state_dir_of};

const KEPT_LOGS: usize = 100;

pub struct Sessions(pub PathBuf);

impl Sessions {
    /// Makes the folder if it is missing.
    pub fn of(workdir: &Path) -> Result<Self, Error> {
        let unusable =
            |error: io::Error| Error::Workdir { path: workdir.into(), cause: error.to_string() };
        let dir = state_dir_of(&workdir.canonicalize().map_err(unusable)?)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(|error| {
            io::Error::other(format!(
                "cannot make {}: {error}; set TOOLCELL_STATE_DIR",
                dir.display()
            ))
        })?;
        Ok(Self(dir))
    }

    /// A name for a new audit log. The oldest logs make room for it.
    pub fn new_log(&self) -> PathBuf {
        for old in logs_in(&self.0).iter().rev().skip(KEPT_LOGS - 1) {
            // One that stays is tried again next time.
            let _ = std::fs::remove_file(old);
        }
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        self.0.join(format!("{time}-{}.jsonl", std::process::id()))
    }

    /// The newest log of `dir`, or of the nearest folder above it that has one.
    pub fn latest_log(dir: &Path) -> Option<PathBuf> {
        dir.ancestors().find_map(|dir| logs_in(&state_dir_of(dir).ok()?).pop())
    }
}

/// Oldest first.
fn logs_in(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut logs =
        Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "jsonl")));
    logs.sort();
    logs
}
