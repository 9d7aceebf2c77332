//! Any bytes as git's index: reading and patching them never panics, and changes no name.

#![no_main]

#[path = "../../guest/src/git/id.rs"]
#[expect(dead_code, reason = "the index needs only a part of it")]
mod id;
#[path = "../../guest/src/git/index.rs"]
#[expect(dead_code, reason = "the fuzzer gives bytes, not a file")]
mod index;

use std::path::PathBuf;
use std::sync::LazyLock;

use index::{Entry, Index};
use libfuzzer_sys::fuzz_target;

static FILE: LazyLock<std::fs::Metadata> = LazyLock::new(|| std::fs::metadata("/").unwrap());

fn entries_of(index: &Index) -> Vec<(PathBuf, Entry)> {
    let mut entries = Vec::new();
    index.entries(|name, entry| entries.push((name.into(), entry)));
    entries
}

fuzz_target!(|bytes: &[u8]| {
    let Some(mut index) = Index::parse(bytes.into()) else { return };
    let entries = entries_of(&index);
    for &(_, entry) in &entries {
        let mode = index.is_executable(entry);
        index.size(entry);
        index.set_modified(entry, index.modified(entry).wrapping_sub(2));
        index.describe(entry, &FILE);
        assert!(index.describes(entry, &FILE) && !index.describe(entry, &FILE));
        assert_eq!(index.is_executable(entry), mode);
    }
    index.seal();
    let names = |entries: Vec<(PathBuf, Entry)>| entries.into_iter().map(|(name, _)| name);
    assert!(names(entries_of(&index)).eq(names(entries)));
    assert_eq!(index.into_bytes().len(), bytes.len());
});
