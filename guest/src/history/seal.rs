//! Ends a journal: notes how its step left each path, and works out what the step did all in all.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::OFlags;
use toolcell_sandbox::is_open_for_writing;

use super::cover::Cover;
use super::format::{Content, Ending, Meta, Net, Op, Record, Tally, Time, Trailer, What};
use super::git::{
    digest_of_index, index_digest, is_git_object, is_in_git_dir, is_index, objects_dir_of,
};
use super::journal::{INLINE_BYTES, Journal};
use super::moves::LaterMoves;
use super::tree::{Entry, Tree};

/// A longer journal is read several times, each time for a share of its paths, so that memory is bounded.
const OPS_IN_A_PASS: u64 = 50_000;
const MAX_LISTED: usize = 1000;
const MAX_LISTED_PATH: usize = 4096;
const MAX_KEPT_CONTENTS: usize = 8;
const BUILD_OUTPUT: [&str; 7] = ["o", "a", "so", "d", "pyc", "class", "log"];

/// How far the tree, as it is now, is the step's work.
#[derive(Clone, Copy)]
pub enum Trust {
    /// The step has just ended.
    Whole,
    /// The same, but processes that it left running may still write to files.
    WithLeftovers,
    /// The step was killed. What has changed after this time is not its work.
    Until(Time),
}

/// How a path was before the step, by its earliest op.
#[derive(Default)]
struct Before {
    meta: Option<Meta>,
    /// False if the step only changed entries in it.
    has_op: bool,
    /// When it was first opened for writing.
    opened: Option<Time>,
    is_moved: bool,
    /// Whether its content was removed or overwritten, and not just moved.
    is_destroyed: bool,
    has_new_times: bool,
    former_index: Option<Box<Content>>,
}

struct Sealing<'a> {
    journal: &'a mut Journal,
    tree: &'a Tree,
    cover: Cover,
    trust: Trust,
    tally: Tally,
    kept_contents: usize,
    has_new_pack: bool,
    has_lost_objects: bool,
}

/// Writes the endings and the trailer. `describe` gets the step's tally, and says what to store, or `None`
/// if the step is not worth keeping.
pub fn seal(
    journal: &mut Journal,
    tree: &Rc<Tree>,
    trust: Trust,
    describe: impl FnOnce(Tally) -> Option<Tally>,
) -> io::Result<Option<Trailer>> {
    journal.flush()?;
    let (ops_end, ops) = (journal.extent.length, journal.extent.ops);
    let ended = match trust {
        Trust::Until(time) => {
            time.clamp(journal.header.began, journal.now().max(journal.header.began))
        }
        _ => journal.now(),
    };
    let cover = Cover::new(Rc::clone(tree), Rc::clone(&journal.store));
    let mut sealing = Sealing {
        journal,
        tree,
        cover,
        trust,
        tally: Tally::default(),
        kept_contents: 0,
        has_new_pack: false,
        has_lost_objects: false,
    };
    let (passes, hasher) = (ops / OPS_IN_A_PASS + 1, RandomState::new());
    for pass in 0..passes {
        let is_due =
            |path: &Path| passes == 1 || hasher.hash_one(path.as_os_str()) % passes == pass;
        let mut paths = Vec::from_iter(sealing.gather(ops_end, is_due)?);
        paths.sort_unstable_by(|(one, _), (other, _)| one.as_os_str().cmp(other.as_os_str()));
        let mut last = None;
        for (path, before) in paths {
            last = sealing.end(path, &before, last)?;
        }
    }
    let Sealing { mut tally, has_lost_objects, has_new_pack, .. } = sealing;
    tally.destroys_git |= has_lost_objects && !has_new_pack;
    tally.listed.sort_by(|(one, _), (other, _)| one.cmp(other));
    let Some(tally) = describe(tally) else { return Ok(None) };
    let (saved_bytes, inherits) = (journal.extent.saved_bytes, journal.inherits.clone());
    let interrupted_ops = journal.interrupted_ops;
    let trailer = Trailer { ops_end, ops, interrupted_ops, ended, saved_bytes, inherits, tally };
    journal.push_record(&Record::Trailer(trailer.clone()))?;
    journal.flush().map(|()| Some(trailer))
}

impl Tally {
    /// Whether the step has changed nothing in the end, as far as anyone knows.
    pub fn is_empty(&self) -> bool {
        self.files == [0; 3]
            && self.folders == 0
            && !self.changes_git
            && self.skipped.is_empty()
            && self.problem.is_none()
    }
}

impl Sealing<'_> {
    /// The paths that are due, as they are named at the end of the step.
    fn gather(
        &mut self,
        mut position: u64,
        is_due: impl Fn(&Path) -> bool,
    ) -> io::Result<HashMap<PathBuf, Before>> {
        let (mut reader, mut moves) = (self.journal.reader()?, LaterMoves::default());
        let mut paths = HashMap::<PathBuf, Before>::new();
        while let Some(Op { time, path, what }) = reader.previous_op(&mut position)? {
            let mut note = |path: PathBuf, meta, add: &mut dyn FnMut(&mut Before)| {
                let path = moves.place_of(path);
                if is_due(&path) {
                    let before = paths.entry(path).or_default();
                    (before.meta, before.has_op) = (meta, true);
                    add(before);
                }
            };
            let former_index = |content| is_index(&path).then(|| Box::new(content));
            match what {
                What::Entered(_) => {
                    let dir = moves.place_below(&path);
                    if is_due(&dir) {
                        paths.entry(dir.into_owned()).or_default();
                    }
                }
                What::Created { is_dir } => {
                    let dir = is_dir.then(|| moves.place_below(&path)).filter(|dir| is_due(dir));
                    if let Some(dir) = dir {
                        self.journal
                            .push_record(&Record::End(dir.into_owned(), Ending::NewFolder))?;
                    }
                    note(path, None, &mut |before| before.is_destroyed = false);
                }
                What::Removed(meta, content) => {
                    let mut index = former_index(content);
                    note(path, Some(meta), &mut |before| {
                        (before.is_destroyed, before.former_index) = (true, index.take());
                    });
                }
                What::Overwritten(meta, ..) => note(path, Some(meta), &mut |before| {
                    (before.opened, before.is_destroyed) = (Some(time), true);
                    before.former_index = None;
                }),
                What::Attributes(meta) => note(path, Some(meta), &mut |it| it.has_new_times = true),
                What::Renamed { meta, to, other } => {
                    for (path, meta) in [(&path, Some(meta)), (&to, other)] {
                        note(path.clone(), meta, &mut |before| {
                            (before.is_moved, before.is_destroyed) = (true, false);
                            before.former_index = None;
                        });
                    }
                    if [Some(meta), other].iter().flatten().any(|meta| meta.kind().is_dir()) {
                        moves.add_earlier(&path, &to);
                    }
                }
            }
        }
        Ok(paths)
    }

    /// `last` is the entry before, whose folder is most likely the same. Returns this one.
    fn end(
        &mut self,
        path: PathBuf,
        before: &Before,
        last: Option<Entry>,
    ) -> io::Result<Option<Entry>> {
        let found = match last.filter(|last| last.path.parent() == path.parent()) {
            Some(last) => Entry::in_folder(last.dir, &path).map(Some),
            None => self.tree.entry(&path),
        };
        let entry = match found {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.count(&path, before, Net::Modified, None);
                return self
                    .journal
                    .push_record(&Record::End(path, Ending::Unreachable))
                    .map(|()| None);
            }
            entry => entry?,
        };
        let now = entry.as_ref().and_then(|entry| entry.meta);
        let is_dir = now.is_some_and(|now| now.kind().is_dir());
        // It was made before its folder got a mark, and undo will leave it there.
        let is_skipped = now.is_some()
            && before.meta.is_none()
            && !before.is_moved
            && self.cover.skipped_root(&path, is_dir).is_some();
        if is_skipped || (!before.has_op && !is_dir) {
            return Ok(entry);
        }
        let staged = entry.as_ref().and_then(index_digest);
        let net = before.has_op.then(|| self.net_change(before, now, staged)).flatten();
        if let Some(net) = net {
            self.count(&path, before, net, now);
        }
        let ending = match (entry.as_ref().zip(now), self.trust) {
            (None, _) => Ending::Absent,
            _ if !before.has_op => Ending::Folder,
            (Some((_, meta)), Trust::Until(time))
                if meta.changed > time && !is_dir && staged.is_none() =>
            {
                Ending::ChangedSince
            }
            (Some((entry, meta)), trust) => Ending::Entry {
                meta,
                is_open: matches!(trust, Trust::WithLeftovers)
                    && entry.open(OFlags::RDONLY).and_then(is_open_for_writing).unwrap_or(false),
                staged,
                content: net.and_then(|_| self.content_to_keep(entry, &meta)),
            },
        };
        self.journal.push_record(&Record::End(path, ending)).map(|()| entry)
    }

    fn net_change(
        &self,
        before: &Before,
        now: Option<Meta>,
        staged: Option<[u8; 32]>,
    ) -> Option<Net> {
        let (old, new) = match (before.meta, now) {
            (None, None) => return None,
            (None, Some(_)) => return Some(Net::Created),
            (Some(_), None) => return Some(Net::Deleted),
            (Some(old), Some(new)) => (old, new),
        };
        let is_same = match before.opened {
            Some(time) => old.is_untouched(time, &new),
            None => {
                old.looks_like(&new)
                    && old.inode == new.inode
                    && (old.modified == new.modified || !before.has_new_times)
                    // A new file can get the inode that an old one has just given up.
                    && (!before.is_destroyed || new.kind().is_dir())
            }
        };
        let former = || {
            digest_of_index(
                &self.journal.store,
                self.journal.header.step,
                before.former_index.as_deref()?,
            )
        };
        (!is_same && (staged.is_none() || staged != former())).then_some(Net::Modified)
    }

    fn content_to_keep(&mut self, entry: &Entry, meta: &Meta) -> Option<Vec<u8>> {
        let is_wanted = self.kept_contents < MAX_KEPT_CONTENTS
            && meta.kind().is_file()
            && meta.size <= INLINE_BYTES
            && !is_in_git_dir(&entry.path);
        let file = is_wanted.then(|| entry.open(OFlags::RDONLY).ok())??;
        self.kept_contents += 1;
        let mut content = Vec::with_capacity(meta.size as usize);
        file.take(meta.size).read_to_end(&mut content).ok().map(|_| content)
    }

    fn count(&mut self, path: &Path, before: &Before, net: Net, now: Option<Meta>) {
        let tally = &mut self.tally;
        let is_file = [before.meta, now].iter().flatten().any(|meta| !meta.kind().is_dir());
        if is_in_git_dir(path) {
            tally.changes_git = true;
            let is_gone = net == Net::Deleted && before.is_destroyed;
            tally.destroys_git |=
                is_gone && (objects_dir_of(path) == Some(path) || path.ends_with(".git/refs"));
            self.has_lost_objects |= is_gone && is_git_object(path);
            self.has_new_pack |=
                net != Net::Deleted && path.extension().is_some_and(|it| it == "pack");
            return;
        }
        if !is_file && !before.is_moved {
            tally.folders += 1;
            return;
        }
        tally.files[net as usize] += 1;
        let bytes = path.as_os_str().as_bytes();
        if tally.listed.len() < MAX_LISTED && bytes.len() <= MAX_LISTED_PATH {
            tally.listed.push((bytes.into(), net));
        }
        let had_content = before.meta.is_some_and(|old| old.size > 0);
        let is_gone = net == Net::Deleted || (had_content && now.is_some_and(|now| now.size == 0));
        if is_gone && before.is_destroyed && is_file && !is_build_output(path) {
            tally.destroyed += 1;
        }
    }
}

fn is_build_output(path: &Path) -> bool {
    path.extension().is_some_and(|end| BUILD_OUTPUT.iter().any(|it| end == *it))
        || crate::generated::is_in_generated_dir(path)
}
