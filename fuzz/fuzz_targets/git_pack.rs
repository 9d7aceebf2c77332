//! Any bytes as a pack of git's with its index, as a delta and as a tree: reading them never panics,
//! and what comes out is bounded.

#![no_main]
#![expect(dead_code, reason = "these modules have other users too")]

#[path = "../../guest/src/git/id.rs"]
mod id;
#[path = "../../guest/src/git/index.rs"]
mod index;
#[path = "../../guest/src/git/pack.rs"]
mod pack;
#[path = "../../guest/src/git/tree.rs"]
mod tree;

use std::fs::File;
use std::io::Write;

use libfuzzer_sys::fuzz_target;
use pack::{MAX_OBJECT_BYTES, Pack};

/// Where an index's first id lies.
const IDS_START: usize = 8 + 256 * 4;

fn file_of(bytes: &[u8]) -> File {
    let file = rustix::fs::memfd_create("fuzz", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    let mut file = File::from(file);
    file.write_all(bytes).unwrap();
    file
}

// An input is an index and then its pack, as `cat` joins them.
fuzz_target!(|bytes: &[u8]| {
    let middle = memchr::memmem::find(bytes, b"PACK").unwrap_or(bytes.len() / 2);
    let (index, data) = bytes.split_at(middle);
    let mut pack = Pack::new(file_of(index), file_of(data));
    for length in [20, 32] {
        tree::tree_entry(bytes, "a".as_ref(), length);
        for id in index.get(IDS_START..).unwrap_or_default().chunks_exact(length).take(16) {
            if let Some((_, content)) = pack.read(id) {
                assert!(content.len() as u64 <= MAX_OBJECT_BYTES);
                tree::tree_entry(&content, "a".as_ref(), length);
            }
        }
    }
    let patched = pack::apply_delta(index, data);
    assert!(patched.is_none_or(|content| content.len() as u64 <= MAX_OBJECT_BYTES));
});
