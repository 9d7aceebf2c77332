//! Lets git check out a guarded file, or one under an ask rule, in a version that the repository held
//! when the cell opened. The cell cannot have written that.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{File, Permissions};
use std::io::{self, Write as _};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toolcell_sandbox::{Kind, Write};

use super::long_paths;
use crate::git::history::History;
use crate::git::repository::{common_dir_of, git_dir_of, work_tree_of};

/// Of the files that git has removed.
const MAX_KEPT_BYTES: usize = 32 << 20;

struct OwnRepository {
    git_dir: PathBuf,
    common_dir: PathBuf,
    /// Read just before the cell could first change a ref, which most cells never do.
    history: OnceCell<RefCell<History>>,
}

/// A file as it was before git removed it.
#[derive(PartialEq)]
struct Former {
    content: Vec<u8>,
    permissions: Permissions,
}

pub(super) struct Checkouts {
    /// Those of the working directories.
    repositories: Vec<OwnRepository>,
    /// The newest comes last.
    former: HashMap<PathBuf, Vec<Former>>,
    /// The files that the checkout under way has removed, and not yet replaced.
    missing: HashSet<PathBuf>,
    /// The work tree whose `.git` was removed last. Its files may follow.
    detached: Option<PathBuf>,
    /// The files that a checkout was not allowed to remove.
    pub left_behind: RefCell<BTreeSet<PathBuf>>,
}

impl OwnRepository {
    fn history(&self) -> &RefCell<History> {
        self.history.get_or_init(|| History::as_it_is_now(&self.git_dir, &self.common_dir).into())
    }
}

impl Checkouts {
    pub fn new(roots: &[PathBuf]) -> Self {
        let repository = |root: &PathBuf| {
            let git_dir = root.ancestors().find_map(git_dir_of)?;
            let common_dir = common_dir_of(&git_dir);
            Some(OwnRepository { common_dir, git_dir, history: OnceCell::new() })
        };
        Self {
            repositories: roots.iter().filter_map(repository).collect(),
            former: HashMap::new(),
            missing: HashSet::new(),
            detached: None,
            left_behind: RefCell::default(),
        }
    }

    /// Whether `dir` is where a working directory keeps its repository.
    pub fn is_own_git_dir(&self, dir: &Path) -> bool {
        self.repositories.iter().any(|own| own.git_dir == dir || own.common_dir == dir)
    }

    /// Call it before the cell changes `path` in any way.
    pub fn before_change(&self, path: &Path) {
        let may_be_ref = !path.ends_with("index.lock") && !path.ends_with("index");
        let holds_it = |own: &&OwnRepository| {
            path.starts_with(&own.common_dir) || path.starts_with(&own.git_dir)
        };
        for own in self.repositories.iter().filter(|_| may_be_ref).filter(holds_it) {
            own.history();
        }
    }

    /// Whether the repository held this content at `path`, or without a `content`, anything.
    pub fn has_held(&self, path: &Path, content: Option<&[u8]>, is_link: bool) -> bool {
        let roots = work_tree_of(path).into_iter().chain(self.detached.as_deref());
        let inside = roots.filter_map(|root| path.strip_prefix(root).ok());
        let Some(inside) = inside.min_by_key(|inside| inside.as_os_str().len()) else {
            return false;
        };
        let in_history = |own: &OwnRepository| {
            own.history()
                .borrow_mut()
                .has(inside, |version| content.is_none_or(|content| version.is(content, is_link)))
        };
        // The user's own change, which a stash has put aside.
        let was_there =
            |former: &Former| !is_link && content.is_none_or(|content| former.content == content);
        self.former.get(path).is_some_and(|all| all.iter().any(was_there))
            || self.repositories.iter().any(in_history)
    }

    /// Call it before git removes such a file, so that it can be put back.
    pub fn keep(&mut self, path: &Path) -> io::Result<()> {
        let file = long_paths::metadata(path)?;
        if file.is_file() {
            let former =
                Former { content: long_paths::content(path)?, permissions: file.permissions() };
            let kept: usize =
                self.former.values().flatten().map(|former| former.content.len()).sum();
            if kept + former.content.len() > MAX_KEPT_BYTES {
                return Err(rustix::io::Errno::NOSPC.into());
            }
            let all = self.former.entry(path.into()).or_default();
            all.retain(|other| *other != former);
            all.push(former);
            self.missing.insert(path.into());
        }
        Ok(())
    }

    /// Returns whether the file is there again.
    pub fn put_back(&mut self, path: &Path) -> bool {
        let (Some(former), Some(dir), Some(name)) =
            (self.former.get(path).and_then(|all| all.last()), path.parent(), path.file_name())
        else {
            return false;
        };
        let write = |dir: &Path| {
            let mut file = File::create_new(dir.join(name))?;
            file.set_permissions(former.permissions.clone())?;
            file.write_all(&former.content)
        };
        self.missing.remove(path) && long_paths::with_short_path(dir, write).is_ok()
    }

    /// Call it after each change that the cell has made.
    pub fn after_change(&mut self, write: Write<'_>) {
        match write {
            Write::Remove(link, Kind::File) if link.ends_with(".git") => {
                self.detached = link.parent().map(Path::to_owned);
            }
            _ if self.missing.is_empty() => {}
            // The checkout is over, so what it has removed is meant to be gone.
            Write::Rename(lock, ..) | Write::Remove(lock, _) if lock.ends_with("index.lock") => {
                self.missing.clear();
            }
            Write::Create(path, _) => drop(self.missing.remove(path)),
            _ => {}
        }
    }
}

/// What git would hash of the file or link at `path`, and whether it is a link.
pub(super) fn blob_at(path: &Path) -> io::Result<(Vec<u8>, bool)> {
    match path.read_link() {
        Ok(target) => Ok((target.as_os_str().as_bytes().into(), true)),
        Err(_) => long_paths::content(path).map(|content| (content, false)),
    }
}
