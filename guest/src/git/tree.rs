//! git's trees.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::id::{Id, id_of};

/// An entry of a tree.
#[derive(Clone)]
pub(crate) struct Version {
    pub is_link: bool,
    pub id: Id,
}

impl Version {
    pub fn is(&self, content: &[u8], is_link: bool) -> bool {
        self.is_link == is_link && self.id == id_of("blob", content, self.id.len())
    }
}

/// The entry `name` of a tree whose ids have this length.
pub(crate) fn tree_entry(mut tree: &[u8], name: &OsStr, id_length: usize) -> Option<Version> {
    loop {
        let head = tree.split_off(..memchr::memchr(0, tree)?)?;
        let id = &tree.split_off(..=id_length)?[1..];
        let (mode, own_name) = head.split_at(memchr::memchr(b' ', head)?);
        if own_name[1..] == *name.as_bytes() {
            return Some(Version { is_link: mode == b"120000", id: id.into() });
        }
    }
}
