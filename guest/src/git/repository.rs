//! Finds a repository's folders and its index.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::index::Index;
use crate::fs::{open_regular, read_small_file};

/// The folder or file that the text of `file` names, after `prefix`.
pub fn follow_pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_small_file(&file.canonicalize().ok()?).ok()?;
    let mut path = text.strip_prefix(prefix.as_bytes())?;
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    file.parent()?.join(OsStr::from_bytes(path)).canonicalize().ok()
}

/// The root of the innermost work tree that holds `path`.
pub(crate) fn work_tree_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|dir| dir.join(".git").exists())
}

/// Where the work tree at `root` keeps its index, if its `.git` is to be believed. Free of links.
pub fn git_dir_of(root: &Path) -> Option<PathBuf> {
    let dot_git = root.join(".git");
    match dot_git.symlink_metadata().ok()? {
        entry if entry.is_dir() => Some(dot_git),
        _ if dot_git.is_dir() => dot_git.canonicalize().ok(),
        _ => follow_pointer(&dot_git, "gitdir: "),
    }
}

/// Where a git folder has its config and hooks, which linked worktrees share.
pub fn common_dir_of(git_dir: &Path) -> PathBuf {
    follow_pointer(&git_dir.join("commondir"), "").unwrap_or_else(|| git_dir.into())
}

pub(crate) fn read_index(path: &Path) -> Option<Index> {
    Index::read(&open_regular(path).ok()?)
}
