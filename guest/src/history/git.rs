//! The two things in a git folder that undo treats apart: objects, and the index.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::OFlags;
use sha2::{Digest, Sha256};

use super::format::Content;
use super::store::Store;
use super::tree::Entry;
use crate::git::index::Index;

fn is_git_dir_name(name: &OsStr) -> bool {
    name.as_bytes().ends_with(b".git")
}

/// Whether `path` is a `.git`, or lies in one.
pub fn is_in_git_dir(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}

/// The `objects` folder of git or git-lfs that `path` is or lies in.
pub fn objects_dir_of(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|dir| dir.ends_with("objects")).find(|dir| {
        // A branch can be named `objects` too.
        dir.iter().rev().take_while(|name| *name != "refs").any(is_git_dir_name)
    })
}

/// Whether `path` names a loose object, a pack, or a folder of those.
pub fn is_git_object(path: &Path) -> bool {
    let Some(rest) = objects_dir_of(path).and_then(|dir| path.strip_prefix(dir).ok()) else {
        return false;
    };
    let is_hex = |name: &&[u8]| name.iter().all(u8::is_ascii_hexdigit);
    match &rest.iter().map(OsStr::as_bytes).collect::<Vec<_>>()[..] {
        [] => false,
        [b"pack"] => true,
        [b"pack", name] => {
            (name.starts_with(b"pack-") || name.starts_with(b"loose-")) && !name.ends_with(b".keep")
        }
        names => names.iter().all(is_hex),
    }
}

/// Whether `path` is git's index.
pub fn is_index(path: &Path) -> bool {
    path.ends_with("index") && path.iter().any(is_git_dir_name)
}

/// A digest of what an index stages, which `git status` leaves as it is. `None` for any other file.
pub fn index_digest(entry: &Entry) -> Option<[u8; 32]> {
    let file = is_index(&entry.path).then(|| entry.open(OFlags::RDONLY).ok())??;
    Index::read(&file).map(|index| digest_of(&index))
}

/// As [`index_digest`], for a file that `step` has saved.
pub fn digest_of_index(store: &Store, step: u64, content: &Content) -> Option<[u8; 32]> {
    let index = match (content, content.file_to_read()) {
        (Content::Inline(bytes), _) => Index::parse(bytes.clone()),
        (_, saved) => {
            Index::read(&store.open(&Store::path_of_saved(step, saved?), OFlags::RDONLY).ok()?)
        }
    };
    index.as_ref().map(digest_of)
}

fn digest_of(index: &Index) -> [u8; 32] {
    let mut digest = Sha256::new();
    index.entries(|name, entry| {
        let (mode, object_and_flags) = index.staged(entry);
        for part in [name.as_os_str().as_bytes(), b"\0", &mode.to_be_bytes(), object_and_flags] {
            digest.update(part);
        }
    });
    digest.finalize().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_told_from_their_neighbours() {
        for path in ".git/objects/ab .git/objects/ab/cdef a/.git/modules/b/objects/pack/pack-1.idx
            x.git/objects/pack .git/lfs/objects/ab/cd/abcd"
            .split_whitespace()
        {
            assert!(is_git_object(path.as_ref()), "{path}");
        }
        for path in ".git/objects .git/objects/info/packs .git/objects/ab/tmp_obj_1 src/objects/ab
            .git/refs/heads/objects/ab .git/objects/pack/pack-1.keep .git/objects/pack/tmp_pack_1"
            .split_whitespace()
        {
            assert!(!is_git_object(path.as_ref()), "{path}");
        }
    }
}
