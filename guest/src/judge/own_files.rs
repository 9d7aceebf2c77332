//! The files with a denied name that the cell has made in folders of its own, and so may use.
//!
//! Such a file holds nothing that the cell did not know. That ends when the host replaces it or writes to it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};
use toolcell_sandbox::is_open_for_writing;

use super::created::FileId;
use super::long_paths;

/// Beyond this, a new one is hidden like the host's.
const MAX_FILES: usize = 100_000;
/// Of a longer file, only this much and its length are compared.
const COMPARED_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Content {
    length: u64,
    digest: [u8; 32],
}

/// By identity, with what the cell left in each. That is `None` while it may still be writing.
#[derive(Default)]
pub(super) struct OwnFiles(RefCell<HashMap<FileId, Option<Content>>>);

fn content_of(file: &File) -> Option<Content> {
    let mut start = Vec::new();
    file.take(COMPARED_BYTES).read_to_end(&mut start).ok()?;
    Some(Content { length: file.metadata().ok()?.len(), digest: Sha256::digest(start).into() })
}

impl OwnFiles {
    /// Call it when the cell has made this entry, or opened it for writing.
    pub fn written(&mut self, path: &Path) {
        let files = self.0.get_mut();
        let has_room = files.len() < MAX_FILES;
        files.extend(
            FileId::of(path).filter(|id| has_room || files.contains_key(id)).map(|id| (id, None)),
        );
    }

    pub fn forget(&mut self, path: &Path) {
        if let Some(id) = FileId::of(path) {
            self.0.get_mut().remove(&id);
        }
    }

    /// The keeper asks this whenever a file is closed, which is when the cell's content is noted.
    pub fn has(&self, path: &Path) -> bool {
        let mut files = self.0.borrow_mut();
        let Some(id) = (!files.is_empty()).then(|| FileId::of(path)).flatten() else {
            return false;
        };
        let Some(left) = files.get_mut(&id) else { return false };
        // What the broker cannot read now, no command can.
        let is_file = long_paths::metadata(path).is_ok_and(|entry| entry.is_file());
        let Some(file) = is_file.then(|| long_paths::open(path).ok()).flatten() else {
            return true;
        };
        if left.is_none() {
            let is_closed = !is_open_for_writing(&file).unwrap_or(false);
            *left = is_closed.then(|| content_of(&file)).flatten();
        } else if *left != content_of(&file) {
            files.remove(&id);
            return false;
        }
        true
    }
}
