//! The versions of a file that a repository held at one moment: those in the commits that its refs led to.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::id::{Id, leading_id};
use super::objects::Objects;
use super::tree::{Version, tree_entry};
use crate::fs::{open_regular, read_small_file};

/// The broker waits meanwhile. What is not found by then counts as never held.
const SEARCH_TIME: Duration = Duration::from_secs(3);
const MAX_COMMITS: usize = 100_000;
const MAX_REF_FILES: usize = 20_000;
const MAX_PACKED_REFS_BYTES: u64 = 16 << 20;
const MAX_REMEMBERED_ENTRIES: usize = 200_000;

pub(crate) struct History {
    common_dir: PathBuf,
    /// The commits and tags that have not been read yet, nearest first.
    unread: VecDeque<Id>,
    met: HashSet<Id>,
    /// The trees of those that have.
    roots: Vec<Id>,
    /// What a tree has under a name.
    entries: HashMap<(Id, OsString), Option<Version>>,
}

fn ids_in_refs(git_dir: &Path, common_dir: &Path) -> VecDeque<Id> {
    let id_in = |file: &Path| leading_id(&read_small_file(file).ok()?);
    let mut ids = VecDeque::from_iter(id_in(&git_dir.join("HEAD")));
    let mut pending = VecDeque::from([common_dir.join("refs")]);
    let mut room = MAX_REF_FILES;
    while let Some(dir) = pending.pop_front() {
        for entry in dir.read_dir().into_iter().flatten().flatten().take(room) {
            room -= 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push_back(entry.path());
            } else {
                ids.extend(id_in(&entry.path()));
            }
        }
    }
    if let Ok(packed) = open_regular(&common_dir.join("packed-refs")) {
        let lines = BufReader::new(packed.take(MAX_PACKED_REFS_BYTES)).split(b'\n');
        let packed_ids = lines.map_while(Result::ok).filter_map(|line| leading_id(&line));
        ids.extend(packed_ids.take(MAX_COMMITS));
    }
    ids
}

impl History {
    /// Reads the refs, and nothing else yet.
    pub fn as_it_is_now(git_dir: &Path, common_dir: &Path) -> Self {
        Self {
            common_dir: common_dir.into(),
            unread: ids_in_refs(git_dir, common_dir),
            met: HashSet::new(),
            roots: Vec::new(),
            entries: HashMap::new(),
        }
    }

    /// Whether some commit has a version at `path`, which is relative to the work tree, that is wanted.
    pub fn has(&mut self, path: &Path, is_wanted: impl Fn(&Version) -> bool) -> bool {
        let (mut objects, start) = (Objects::open(&self.common_dir), Instant::now());
        let (has_time, mut tried) = (|| start.elapsed() < SEARCH_TIME, HashSet::new());
        for position in (0..MAX_COMMITS).take_while(|_| has_time()) {
            while position == self.roots.len() {
                let Some(id) = self.unread.pop_front_if(|_| has_time()) else { return false };
                self.read_commit(&mut objects, id);
            }
            let root = Version { is_link: false, id: self.roots[position].clone() };
            let found =
                path.iter().try_fold(root, |tree, name| self.entry(&mut objects, tree.id, name));
            if found.is_some_and(|version| {
                tried.insert((version.is_link, version.id.clone())) && is_wanted(&version)
            }) {
                return true;
            }
        }
        false
    }

    fn read_commit(&mut self, objects: &mut Objects, id: Id) {
        let object = self.met.insert(id.clone()).then(|| objects.read(&id)).flatten();
        let Some(("commit" | "tag", text)) = object else { return };
        for line in text.split(|&byte| byte == b'\n').take_while(|line| !line.is_empty()) {
            let id_after = |word: &[u8]| leading_id(line.strip_prefix(word)?);
            self.roots.extend(id_after(b"tree "));
            self.unread.extend(id_after(b"parent ").or_else(|| id_after(b"object ")));
        }
    }

    fn entry(&mut self, objects: &mut Objects, tree: Id, name: &OsStr) -> Option<Version> {
        if self.entries.len() >= MAX_REMEMBERED_ENTRIES {
            self.entries.clear();
        }
        let read = |(tree, _): &(Id, OsString)| match objects.read(tree)? {
            ("tree", content) => tree_entry(&content, name, tree.len()),
            _ => None,
        };
        self.entries.entry((tree, name.into())).or_insert_with_key(read).clone()
    }
}
