//! Concludes from a command's output which reads were refused, since most do not pass the broker.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use toolcell_guest::git_dir_of;
use toolcell_policy::{Access, Files, Obstacle, Place};
use toolcell_sandbox::HIDDEN_LIST;

use super::Reporter;
use super::clues::Clues;
use crate::plan::{Locator, Plan, host_home};

const MAX_LIST_BYTES: u64 = 256 << 10;

/// Works out which refused read could explain one command's output.
pub(super) struct Inference<'a> {
    pub reporter: &'a Reporter<'a>,
    pub plan: &'a Plan,
    pub files: &'a Locator<'a>,
    pub clues: &'a Clues<'a>,
}

impl Inference<'_> {
    /// What stands before the files that errors name, and before a repository that git misses.
    pub fn plain_causes(&self) -> Vec<Obstacle> {
        let named = self.clues.named_in_errors();
        let named = named.iter().flat_map(|name| self.places_of(name));
        named.filter_map(|path| self.obstacle_at(&path)).chain(self.before_repository()).collect()
    }

    /// The same from weaker clues, for a failure that nothing else explains.
    pub fn likely_causes(&self) -> Vec<Obstacle> {
        let hidden = self.unreadable_files();
        let names = [self.clues.named_in_errors(), self.clues.named_in_passing()].concat();
        let meanings = names.iter().flat_map(|name| {
            // The program may have been in any folder.
            let in_any_folder = hidden.iter().find(|path| path.ends_with(name)).cloned();
            self.places_of(name).into_iter().chain(in_any_folder).chain(self.as_hoisted(name))
        });
        // A short one, such as `/home`, is more often a part of a URL.
        let is_telling = |path: &PathBuf| {
            let path = toolcell_policy::normalize(path);
            path.components().count() > 2
                && !self.plan.layout.workdir.starts_with(&path)
                && !self.reads_as_blank(&path)
        };
        meanings.filter(is_telling).filter_map(|path| self.obstacle_at(&path)).collect()
    }

    /// The hidden paths on which a program can fail unseen. Without namespaces the broker sees it.
    pub fn unreadable_files(&self) -> Vec<PathBuf> {
        let spec = &self.plan.layout.spec;
        let Some(root) = self.files.cell_root.filter(|_| spec.has_namespaces()) else {
            return Vec::new();
        };
        let exactly = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let mut bytes = Vec::new();
        if let Ok(list) =
            rustix::fs::openat2(root, HIDDEN_LIST, OFlags::CLOEXEC, Mode::empty(), exactly)
        {
            // What could be read is enough for advice.
            let _ = File::from(list).take(MAX_LIST_BYTES).read_to_end(&mut bytes);
        }
        let entries = bytes.split_inclusive(|&byte| byte == 0);
        let paths = entries.filter_map(|entry| entry.strip_suffix(b"\0"));
        paths
            .map(|path| PathBuf::from(OsStr::from_bytes(path)))
            .filter(|path| spec.grant_of(path).is_some() && !self.reads_as_blank(path))
            .collect()
    }

    /// Such a read is reported when it happens.
    fn reads_as_blank(&self, path: &Path) -> bool {
        let walls = &self.plan.walls;
        self.plan.layout.spec.brokers_writes
            && self.plan.layout.spec.grant_of(path).is_some()
            && (walls.blank_for(path).is_some() || walls.masked_copy(path).is_some())
    }

    /// The paths that a program may mean by `name`.
    fn places_of(&self, name: &Path) -> Vec<PathBuf> {
        let own_home = &self.plan.layout.spec.home;
        let in_home = name.strip_prefix("~").or_else(|_| name.strip_prefix(own_home));
        // Without namespaces, the cell's home has a path of its own.
        let lacked = in_home.ok().filter(|rest| !own_home.join(rest).exists());
        let hosts = lacked.zip(host_home()).map(|(rest, home)| home.join(rest));
        self.clues.cwds.iter().map(|cwd| cwd.join(name)).chain(hosts).collect()
    }

    /// Where Node would have found a package or a program, in the part of the repository that is cut off.
    fn as_hoisted(&self, name: &Path) -> Option<PathBuf> {
        let layout = &self.plan.layout;
        let root = layout.unseen_repository.as_ref()?;
        matches!(name.components().next()?, Component::Normal(_)).then_some(())?;
        let dirs = layout.workdir.ancestors().take_while(|dir| dir.starts_with(root));
        dirs.flat_map(|dir| ["node_modules", "node_modules/.bin"].map(|inner| dir.join(inner)))
            .map(|dir| dir.join(name))
            .find(|path| path.exists())
    }

    fn obstacle_at(&self, path: &Path) -> Option<Obstacle> {
        let file = self.files.resolve(path, Access::Read);
        let outside = || self.reporter.outside_cell(&file.path, Access::Read);
        let obstacle = self.plan.walls.deny_on_read(&file.path, file.is_dir);
        obstacle
            .or_else(|| (file.place == Place::Outside).then(outside))
            .filter(|_| file.path.exists())
    }

    /// git says the same of a repository that it cannot read as of none.
    fn before_repository(&self) -> Option<Obstacle> {
        let cwd = self.clues.cwds.last().filter(|_| self.clues.misses_repository())?;
        self.plan.layout.spec.grant_of(cwd)?;
        let (root, git_dir) = cwd.ancestors().find_map(|dir| Some((dir, git_dir_of(dir)?)))?;
        let dot_git = root.join(".git");
        if self.plan.layout.spec.grant_of(&dot_git).is_none() {
            return Some(self.reporter.outside_cell(&dot_git, Access::Read));
        }
        let pointer = dot_git.is_file().then_some(dot_git);
        let mut needed = pointer.into_iter().chain(["HEAD", "objects"].map(|it| git_dir.join(it)));
        needed.find_map(|path| self.obstacle_at(&path))
    }
}
