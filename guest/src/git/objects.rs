//! A repository's commits, tags and trees. Each is checked against its id, since a command can write
//! to the files that hold them.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::id::id_of;
use super::pack::{Pack, inflate};
use crate::fs::{open_regular, read_small_file};

/// Each takes two of the broker's descriptors.
const MAX_PACKS: usize = 100;
const KINDS: [&str; 4] = ["commit", "tree", "blob", "tag"];

pub(super) struct Objects {
    dirs: Vec<PathBuf>,
    packs: Vec<Pack>,
}

impl Objects {
    pub fn open(common_dir: &Path) -> Self {
        let own = common_dir.join("objects");
        let borrowed = read_small_file(&own.join("info/alternates")).unwrap_or_default();
        let borrowed = String::from_utf8_lossy(&borrowed);
        let dirs =
            [own.clone()].into_iter().chain(borrowed.lines().take(8).map(|dir| own.join(dir)));
        let dirs: Vec<PathBuf> = dirs.filter_map(|dir| dir.canonicalize().ok()).collect();
        let files = dirs.iter().flat_map(|dir| dir.join("pack").read_dir()).flatten().flatten();
        let indexes = files
            .map(|file| file.path())
            .filter(|file| file.extension().is_some_and(|end| end == "idx"));
        let open = |index: PathBuf| {
            let data = index.with_extension("pack");
            Some(Pack::new(open_regular(&index).ok()?, open_regular(&data).ok()?))
        };
        Self { packs: indexes.filter_map(open).take(MAX_PACKS).collect(), dirs }
    }

    /// Its kind and its content.
    pub fn read(&mut self, id: &[u8]) -> Option<(&'static str, Rc<Vec<u8>>)> {
        let packed = self.packs.iter_mut().find_map(|pack| pack.read(id));
        let packed = packed.and_then(|(kind, content)| {
            Some((*KINDS.get(usize::from(kind).checked_sub(1)?)?, content))
        });
        packed
            .or_else(|| self.read_loose(id))
            .filter(|(kind, content)| id_of(kind, content, id.len()) == id)
    }

    fn read_loose(&self, id: &[u8]) -> Option<(&'static str, Rc<Vec<u8>>)> {
        let name = hex::encode(id);
        let (dir, name) = name.split_at_checked(2)?;
        let mut paths = self.dirs.iter().map(|objects| objects.join(dir).join(name));
        let file = paths.find_map(|path| open_regular(&path).ok())?;
        let mut bytes = inflate(BufReader::new(file))?;
        let kind = KINDS.into_iter().find(|kind| bytes.starts_with(kind.as_bytes()))?;
        Some((kind, Rc::new(bytes.split_off(memchr::memchr(0, &bytes)? + 1))))
    }
}
