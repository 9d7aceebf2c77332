//! Keeps the store's caches within a cap, by dropping those of the projects that were used longest ago.
//!
//! Each project's size is noted in its folder as its cells close, so that no close measures the whole store.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Store, WORKDIR_FILE};
use crate::model::{Error, MIB};

const CAP_VARIABLE: &str = "TOOLCELL_CACHE_MB";
const USUAL_CAP_MB: u64 = 20 << 10;
/// The file in a project's folder that holds a [`Note`].
const NOTE_FILE: &str = "size";
/// Caches with no more entries than this are measured at every close.
const FEW_ENTRIES: u32 = 1000;
/// Larger ones wait this long for each, which is a thousand times what measuring it takes.
const PAUSE_FOR_AN_ENTRY: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Usage {
    pub bytes: u64,
    entries: u32,
}

impl Usage {
    pub fn of(top: &Path) -> Self {
        let (mut usage, mut pending) = (Self::default(), vec![top.to_owned()]);
        while let Some(dir) = pending.pop() {
            for entry in dir.read_dir().into_iter().flatten().flatten() {
                usage.entries = usage.entries.saturating_add(1);
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(entry.path());
                } else {
                    usage.bytes += entry.metadata().map_or(0, |file| file.blocks() * 512);
                }
            }
        }
        usage
    }
}

/// A project's caches as they were last measured.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Note {
    usage: Usage,
    /// The cap at that time.
    cap_bytes: u64,
}

impl Note {
    fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(NOTE_FILE)).ok()?).ok()
    }

    fn take(folder: &Path, cap_bytes: u64) -> Self {
        Self { usage: Usage::of(&folder.join("caches")), cap_bytes }
    }

    /// One that is lost or torn is taken again.
    fn write(self, folder: &Path) -> Self {
        let _ = fs::write(folder.join(NOTE_FILE), serde_json::to_vec(&self).unwrap_or_default());
        self
    }
}

impl Store {
    /// The most that the caches of all projects may take: `TOOLCELL_CACHE_MB`, or 20 GiB. Kept homes do not count.
    pub fn cap_bytes() -> Result<u64, Error> {
        let given = std::env::var_os(CAP_VARIABLE).filter(|value| !value.is_empty());
        let megabytes = given.map_or(Some(USUAL_CAP_MB), |it| it.to_str()?.trim().parse().ok());
        megabytes.map(|it| it.saturating_mul(MIB)).ok_or_else(|| Error::InvalidOption {
            name: CAP_VARIABLE,
            cause: "it must be a whole number of MiB".into(),
        })
    }

    /// Call it as a cell of this project closes. Returns whether [`Store::trim`] is due.
    pub(crate) fn measure(folder: &Path, cap_bytes: u64) -> bool {
        let last = Note::read(folder).filter(|note| note.cap_bytes == cap_bytes);
        let many = last.map(|note| note.usage.entries).filter(|&entries| entries > FEW_ENTRIES);
        let age = || folder.join(NOTE_FILE).metadata().ok()?.modified().ok()?.elapsed().ok();
        if many.is_some_and(|entries| age().is_some_and(|age| age < PAUSE_FOR_AN_ENTRY * entries)) {
            return false;
        }
        let note = Note::take(folder, cap_bytes);
        if many.is_some() || last != Some(note) {
            note.write(folder);
        }
        last.is_none_or(|last| note.usage.bytes > last.usage.bytes)
    }

    /// Caches that a cell is using stay, and so does every kept home.
    pub(crate) fn trim(&self, cap_bytes: u64) {
        let measured = self.folders().into_iter().map(|(workdir, folder)| {
            let note = Note::read(&folder)
                .unwrap_or_else(|| Note::take(&folder, cap_bytes).write(&folder));
            let last_use = folder.join(WORKDIR_FILE).metadata().and_then(|it| it.modified()).ok();
            (last_use, workdir, note.usage.bytes)
        });
        let mut projects: Vec<_> = measured.filter(|&(.., bytes)| bytes > 0).collect();
        projects.sort();
        let mut total: u64 = projects.iter().map(|(.., bytes)| bytes).sum();
        for (_, workdir, bytes) in projects {
            if total > cap_bytes && self.clear(&workdir, false).is_ok() {
                total -= bytes;
            }
        }
    }

    pub(super) fn forget_size(folder: &Path) {
        let _ = fs::remove_file(folder.join(NOTE_FILE));
    }
}
