//! Keeps stand-ins mounted over the paths that commands may not read. Runs in the keeper.
//!
//! One walk finds them when the cell opens, and inotify tells of what the host adds later. The mounts
//! of both views are peers, so a stand-in appears in both at once.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use nix::errno::Errno;
use rustix::fs::inotify::{self, WatchFlags};
use rustix::fs::{Mode, OFlags};

use super::entries::{
    close, holds_more_than, if_permitted, in_dir, is_closed_dir, is_the_hosts, metadata_of,
    unless_gone,
};
use super::trees::{mount_over, private_clone};
use crate::error::{During, SetupError, Step};
use crate::judge::{Blank, Cover, Covers, Look};
use crate::long_path;
use crate::message::{Notice, Round};
use crate::spec::{HIDDEN_LIST, RECORD_LIST, STAND_IN_DIR, SYSTEM_DIRS, Spec};
use crate::wire::Channel;

/// A hidden folder with more entries than this gets one stand-in as a whole.
const MAX_STAND_INS_IN_FOLDER: usize = 2000;

/// How far a folder is hidden.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hidden {
    No,
    /// With all that is in it.
    Wholly,
    /// Its name is denied, but the cell has made it. So only what the host puts in it is hidden.
    ButForOwnFiles,
}

pub(crate) struct StandIns {
    rules: Box<dyn Covers>,
    roots: Vec<PathBuf>,
    /// Each root without its stand-ins, to see the size of a file that the host has changed.
    real_roots: Vec<(PathBuf, OwnedFd)>,
    /// The host's, which reads it.
    inotify: OwnedFd,
    /// The watches that the host has yet to hear of.
    new_watches: Vec<i32>,
    watched: HashMap<i32, (PathBuf, Hidden)>,
    /// The note of each blank, by the watch on its stand-in.
    blanks: HashMap<i32, Vec<u8>>,
    /// To ask init whether a file is the cell's own. Nothing is while the cell opens.
    init: Option<Channel>,
    /// By inode.
    stand_ins: HashMap<u64, PathBuf>,
    stand_in_device: u64,
    /// For each of [`Covers::record_of`], the hidden paths that it may speak of, with their stand-ins.
    records: HashMap<PathBuf, HashMap<PathBuf, PathBuf>>,
    /// The records whose stand-ins may look wrong.
    stale_records: HashSet<PathBuf>,
    list: File,
    record_list: File,
    listed: HashSet<PathBuf>,
    /// Only what exists at the start is sealed: later files may be a command's own, such as lock files.
    seals: bool,
    /// Without mounts the broker hides the files, and only their list is kept here.
    has_mounts: bool,
}

impl StandIns {
    /// Hides all that matches now.
    pub fn start(
        spec: &Spec,
        rules: Box<dyn Covers>,
        inotify: OwnedFd,
    ) -> Result<Self, SetupError> {
        let system =
            SYSTEM_DIRS.iter().map(PathBuf::from).filter(|dir| dir.is_dir() && !dir.is_symlink());
        let roots: Vec<PathBuf> =
            spec.grants.iter().map(|grant| grant.path.clone()).chain(system).collect();
        let create = || {
            let roots: Vec<PathBuf> = roots
                .into_iter()
                .filter(|root| {
                    rules.may_cover_inside(root)
                        || root.ancestors().any(|path| rules.cover_for(path, true).is_some())
                })
                .collect();
            io::Result::Ok(Self {
                has_mounts: spec.has_namespaces(),
                real_roots: roots
                    .iter()
                    .filter(|_| spec.has_namespaces())
                    .map(|root| Ok((root.clone(), private_clone(root)?)))
                    .collect::<io::Result<_>>()?,
                inotify,
                new_watches: Vec::new(),
                stand_in_device: fs::metadata(spec.place(STAND_IN_DIR))?.dev(),
                list: File::options().append(true).open(spec.place(HIDDEN_LIST))?,
                record_list: File::create_new(spec.place(RECORD_LIST))?,
                watched: HashMap::new(),
                blanks: HashMap::new(),
                init: None,
                stand_ins: HashMap::new(),
                records: HashMap::new(),
                stale_records: HashSet::new(),
                listed: HashSet::new(),
                seals: true,
                rules,
                roots,
            })
        };
        let mut stand_ins = create().during(Step::Covers, "prepare to hide files")?;
        stand_ins
            .list
            .write_all(&stand_ins.rules.list_start())
            .during(Step::Covers, "start the list of hidden files")?;
        stand_ins
            .scan_all()
            .and_then(|()| stand_ins.follow_records())
            .during(Step::Covers, "hide the files that rules deny")?;
        stand_ins.seals = false;
        Ok(stand_ins)
    }

    pub fn ask_from_now_on(&mut self, init: Channel) {
        self.init = Some(init);
    }

    pub fn catch_up(&mut self, notices: Vec<Notice>) -> io::Result<Round> {
        let mut read = HashSet::new();
        for notice in notices {
            match notice {
                Notice::Read(watch) => drop(read.insert(watch)),
                Notice::Overflow => self.scan_all()?,
                // The folder is gone, or else the last other cell to watch it has closed just as we began to.
                Notice::Unwatched(watch) => {
                    if let Some((dir, hidden)) = self.watched.remove(&watch) {
                        self.stale_records.extend(
                            self.records
                                .keys()
                                .filter(|record| record.parent() == Some(&dir))
                                .cloned(),
                        );
                        self.scan_below(vec![(dir, hidden)])?;
                    }
                }
                Notice::Entry { watch, name, is_dir } => {
                    let Some((dir, hidden)) = self.watched.get(&watch) else { continue };
                    let path = dir.join(OsStr::from_bytes(&name));
                    let hidden = *hidden;
                    self.stale_records
                        .extend(self.records.contains_key(&path).then(|| path.clone()));
                    self.scan(path, is_dir, hidden)?;
                }
            }
        }
        self.follow_records()?;
        Ok(Round {
            new_watches: std::mem::take(&mut self.new_watches),
            has_blanks: !self.blanks.is_empty(),
            blanks_read: read.iter().filter_map(|watch| self.blanks.get(watch).cloned()).collect(),
        })
    }

    fn is_own(&mut self, path: &Path) -> bool {
        let ask = |init: &mut Channel| {
            init.send(&path.as_os_str(), &[]).and_then(|()| init.receive()?.decode())
        };
        self.init.as_mut().is_some_and(|init| ask(init).unwrap_or(false))
    }

    fn follow_records(&mut self) -> io::Result<()> {
        for record in std::mem::take(&mut self.stale_records) {
            if let Some(dir) = record.parent() {
                let watched = self.watch(dir).map(|watch| {
                    self.watched.entry(watch).or_insert((dir.into(), Hidden::No));
                });
                unless_gone(watched)?;
            }
            let stand_ins = &self.records[&record];
            let paths: Vec<&Path> = stand_ins.keys().map(PathBuf::as_path).collect();
            let mut looks = self.rules.recorded_looks(&record, &paths).into_iter();
            for path in paths {
                let look = looks.next().flatten().map_or_else(|| self.real_look(path), Ok);
                unless_gone(look.and_then(|look| imitate(&stand_ins[path], look)))?;
            }
        }
        Ok(())
    }

    fn watch(&mut self, dir: &Path) -> io::Result<i32> {
        let events = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE;
        let flags = events | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        let watch =
            if_permitted(in_dir(dir, |dir| Ok(inotify::add_watch(&self.inotify, dir, flags)?)))?;
        self.new_watches.push(watch);
        Ok(watch)
    }

    fn scan_all(&mut self) -> io::Result<()> {
        self.stale_records.extend(self.records.keys().cloned());
        for root in self.roots.clone() {
            let in_hidden = root
                .ancestors()
                .skip(1)
                .any(|dir| self.rules.cover_for(dir, true) == Some(Cover::Hide));
            self.scan(
                root.clone(),
                root.is_dir(),
                if in_hidden { Hidden::Wholly } else { Hidden::No },
            )?;
        }
        Ok(())
    }

    fn scan(&mut self, start: PathBuf, is_dir: bool, around: Hidden) -> io::Result<()> {
        let mut pending = Vec::new();
        let visited = self.visit(&start, is_dir, around, &mut pending);
        self.or_close(visited, &start)?;
        self.scan_below(pending)
    }

    fn scan_below(&mut self, mut pending: Vec<(PathBuf, Hidden)>) -> io::Result<()> {
        while let Some((dir, hidden)) = pending.pop() {
            let scanned = self.scan_dir(&dir, hidden, &mut pending);
            self.or_close(scanned, &dir)?;
        }
        Ok(())
    }

    /// An entry that cannot be looked into may hold anything. It is closed, and the cell lives on.
    fn or_close(&self, looked: io::Result<()>, path: &Path) -> io::Result<()> {
        match unless_gone(looked) {
            Err(error) if is_the_hosts(&error) || self.roots.iter().any(|root| root == path) => {
                Err(error)
            }
            Err(_) if self.has_mounts => unless_gone(close(path)),
            _ => Ok(()),
        }
    }

    fn scan_dir(
        &mut self,
        dir: &Path,
        hidden: Hidden,
        pending: &mut Vec<(PathBuf, Hidden)>,
    ) -> io::Result<()> {
        // Watched before it is listed, so that nothing falls in between.
        let watch = self.watch(dir)?;
        self.watched.insert(watch, (dir.into(), hidden));
        let mut path = dir.to_owned();
        for entry in if_permitted(in_dir(dir, |dir| fs::read_dir(dir)))? {
            let entry = entry?;
            path.push(entry.file_name());
            let visited = entry
                .file_type()
                .and_then(|kind| self.visit(&path, kind.is_dir(), hidden, pending));
            self.or_close(visited, &path)?;
            path.pop();
        }
        Ok(())
    }

    fn visit(
        &mut self,
        path: &Path,
        is_dir: bool,
        around: Hidden,
        pending: &mut Vec<(PathBuf, Hidden)>,
    ) -> io::Result<()> {
        let in_hidden = around == Hidden::Wholly;
        let cover = if around == Hidden::No {
            self.rules.cover_for(path, is_dir)
        } else {
            Some(Cover::Hide)
        };
        let hidden = cover == Some(Cover::Hide);
        if hidden && !in_hidden && self.is_own(path) {
            pending.extend(is_dir.then(|| (path.into(), Hidden::ButForOwnFiles)));
            return Ok(());
        }
        if hidden && !in_hidden {
            self.add_to_list(path)?;
        }
        match cover {
            Some(_) if !self.has_mounts => {
                return self
                    .rules
                    .record_of(path)
                    .map_or(Ok(()), |record| self.announce(record, path).map(drop));
            }
            Some(Cover::Hide) if !is_dir => return self.hide_file(path),
            Some(Cover::Hide) if is_closed_dir(path) => return Ok(()),
            Some(Cover::Hide)
                if !in_hidden
                    && (self.rules.hides_names_in(path)
                        || holds_more_than(path, MAX_STAND_INS_IN_FOLDER)) =>
            {
                return close(path);
            }
            Some(Cover::Seal) if self.seals && !path.is_symlink() => mount_over(path, path)?,
            _ => {}
        }
        if is_dir && (hidden || self.rules.may_cover_inside(path)) {
            pending.push((path.into(), if hidden { Hidden::Wholly } else { Hidden::No }));
        }
        Ok(())
    }

    fn add_to_list(&mut self, path: &Path) -> io::Result<()> {
        if self.listed.insert(path.into()) {
            self.list.write_all(&self.rules.list_entry(path))?;
        }
        Ok(())
    }

    fn hide_file(&mut self, name: &Path) -> io::Result<()> {
        // A link is left as it is, for git's sake, and what it leads to is hidden.
        let mut seen = if_permitted(metadata_of(name))?;
        let mut path = name.to_owned();
        if seen.is_symlink() {
            path = if_permitted(name.canonicalize())?;
            seen = if_permitted(metadata_of(&path))?;
        }
        if seen.is_dir() || !self.roots.iter().any(|root| path.starts_with(root)) {
            return Ok(());
        }
        if path != name {
            self.add_to_list(&path)?;
        }
        let known = self.stand_ins.get(&seen.ino()).filter(|_| seen.dev() == self.stand_in_device);
        let (stand_in, is_new) = match known {
            Some(stand_in) => (stand_in.clone(), false),
            None => (self.create_stand_in(self.rules.blank_for(name))?, true),
        };
        let record = self.rules.record_of(&path);
        if is_new {
            imitate(&stand_in, look_of(&seen))?;
            mount_over(&stand_in, &path)?;
        } else if record.is_none() {
            imitate(&stand_in, self.real_look(&path)?)?;
        }
        if let Some(record) = record {
            self.announce(record.clone(), &path)?.insert(path, stand_in);
            self.stale_records.insert(record);
        }
        Ok(())
    }

    /// Tells the host of a record the first time that it is met. Returns its stand-ins.
    fn announce(
        &mut self,
        record: PathBuf,
        path: &Path,
    ) -> io::Result<&mut HashMap<PathBuf, PathBuf>> {
        if !self.records.contains_key(&record) {
            let [record, path] = [&record, path].map(|path| path.as_os_str().as_encoded_bytes());
            self.record_list.write_all(&[record, b"\0", path, b"\0"].concat())?;
        }
        Ok(self.records.entry(record).or_default())
    }

    fn create_stand_in(&mut self, blank: Option<Blank>) -> io::Result<PathBuf> {
        let stand_in = Path::new(STAND_IN_DIR).join(self.stand_ins.len().to_string());
        let mut file = File::options().write(true).create_new(true).mode(0o000).open(&stand_in)?;
        if let Some(Blank { text, note }) = blank {
            file.write_all(&text)?;
            // The mount is read-only. A copy takes this mode, and should be an ordinary file.
            rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
            if !note.is_empty() {
                let watch = inotify::add_watch(&self.inotify, &stand_in, WatchFlags::ACCESS)?;
                self.new_watches.push(watch);
                self.blanks.insert(watch, note);
            }
        }
        self.stand_ins.insert(file.metadata()?.ino(), stand_in.clone());
        Ok(stand_in)
    }

    fn real_look(&self, path: &Path) -> io::Result<Look> {
        let (root, relative) = self
            .real_roots
            .iter()
            .find_map(|(root, fd)| Some((fd, path.strip_prefix(root).ok()?)))
            .ok_or(Errno::ENOENT)?;
        let file = long_path::open_at(root.as_fd(), relative, OFlags::NOFOLLOW)?;
        Ok(look_of(&File::from(file).metadata()?))
    }
}

fn look_of(file: &Metadata) -> Look {
    let modified = file.modified().unwrap_or(UNIX_EPOCH);
    Look { size: file.len(), modified, is_executable: file.mode() & 0o100 != 0 }
}

/// A stand-in that looks right is left alone, or its change time would move under a program that has noted it.
fn imitate(stand_in: &Path, look: Look) -> io::Result<()> {
    let now = fs::metadata(stand_in)?;
    // Only a blank can be read, and it keeps its own length.
    let readable = Mode::from_raw_mode(now.mode()) & (Mode::RUSR | Mode::WUSR);
    let look = if readable.is_empty() { look } else { Look { size: now.len(), ..look } };
    if look_of(&now) == look {
        return Ok(());
    }
    let stand_in = File::options().write(true).open(stand_in)?;
    // Above a limit on the size of files, it hides as well with another size.
    stand_in.set_len(look.size).or_else(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => Ok(()),
        _ => Err(error),
    })?;
    rustix::fs::fchmod(
        &stand_in,
        if look.is_executable { readable | Mode::XUSR } else { readable },
    )?;
    stand_in.set_modified(look.modified)
}
