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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_by_its_whole_name_and_never_in_a_torn_tree() {
        let [file, link] = [&b"text"[..], b"target"].map(|content| id_of("blob", content, 20));
        let tree = [&b"100644 a file\0"[..], &file, b"120000 link\0", &link].concat();
        let find = |tree, name| tree_entry(tree, OsStr::new(name), 20);
        assert!(find(&tree, "a file").unwrap().is(b"text", false));
        assert!(find(&tree, "link").unwrap().is(b"target", true));
        assert!(!find(&tree, "link").unwrap().is(b"target", false));
        assert!(find(&tree, "file").is_none());
        assert!((0..tree.len()).all(|length| find(&tree[..length], "link").is_none()));
    }
}
