//! Whether git ignores a path, by the ignore files as they were before the cell changed any.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;

use crate::fs::read_small_file;

/// Beyond this many changed files, nothing counts as ignored.
const MAX_KEPT: usize = 2000;
const MAX_KEPT_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct IgnoreFiles {
    former: HashMap<PathBuf, Vec<u8>>,
}

impl IgnoreFiles {
    /// Call it before the cell creates, changes, moves or removes `path`.
    pub fn keep(&mut self, path: &Path) {
        let ends = ["/.gitignore", "/info/exclude", "/git/ignore"];
        let is_one =
            ends.iter().any(|end| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes()));
        if is_one && self.former.len() <= MAX_KEPT {
            let read = || read_small_file(path).ok().filter(|bytes| bytes.len() <= MAX_KEPT_BYTES);
            self.former.entry(path.into()).or_insert_with(|| read().unwrap_or_default());
        }
    }

    /// `path` lies in the work tree `root`. `excludes` are the files outside it, the strongest first.
    pub fn ignore(&self, root: &Path, excludes: &[PathBuf], path: &Path, is_dir: bool) -> bool {
        let dirs = path.ancestors().skip(1).take_while(|dir| dir.starts_with(root));
        let files = dirs.map(|dir| (dir, dir.join(".gitignore")));
        let mut files = files.chain(excludes.iter().map(|file| (root, file.clone())));
        let verdict = |(dir, file): (&Path, PathBuf)| {
            let bytes = self.former.get(&file).cloned().or_else(|| read_small_file(&file).ok())?;
            let mut patterns = GitignoreBuilder::new(dir);
            for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
                // As git does, this passes over a line that is no pattern.
                let _ = patterns.add_line(None, line);
            }
            let patterns = patterns.build().ok()?;
            let found = patterns.matched_path_or_any_parents(path, is_dir);
            (!found.is_none()).then(|| found.is_ignore())
        };
        self.former.len() <= MAX_KEPT && files.find_map(verdict) == Some(true)
    }
}
