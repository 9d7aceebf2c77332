//! Finds the hooks, scripts and includes that git's config names outside `.git`, so that they can be guarded.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toolcell_guest::{common_dir_of, follow_pointer};

use super::config::{self, Config, Everything};
use crate::plan::locate::links_and_target;

/// For a folder of hooks that cannot be guarded as a whole, since it holds the working directory.
const HOOK_NAMES: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive
    update proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc
    post-rewrite sendemail-validate fsmonitor-watchman p4-changelist p4-prepare-changelist
    p4-post-changelist p4-pre-submit post-index-change";
/// How many folders are searched for submodules.
const MAX_MODULE_DIRS: usize = 4096;

/// The search, for the work trees of one working directory.
pub(super) struct Guarded<'a> {
    workdir: &'a Path,
    /// The system's and the user's settings, which every repository starts from.
    outer: Config,
    paths: Vec<PathBuf>,
    pub hook_dirs: Vec<PathBuf>,
    unread: Vec<PathBuf>,
    module_dirs_left: usize,
}

fn entries_of(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

impl<'a> Guarded<'a> {
    pub fn new(workdir: &'a Path) -> Self {
        let mut guarded = Self {
            workdir,
            outer: Config::default(),
            paths: Vec::new(),
            hook_dirs: Vec::new(),
            unread: Vec::new(),
            module_dirs_left: MAX_MODULE_DIRS,
        };
        for file in config::system_files().into_iter().chain(config::user_files()) {
            guarded.outer.add(&file, &Everything);
            // People link it into a repository of their dotfiles.
            if file.is_symlink() {
                guarded.add(&file);
            }
        }
        guarded
    }

    /// The paths, and the config files that could not be read, so that what they name is not among them.
    pub fn finish(mut self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        for list in [&mut self.paths, &mut self.unread] {
            list.sort();
            list.dedup();
        }
        (self.paths, self.unread)
    }

    /// Adds a work tree, with the linked worktrees and the submodules of its repository.
    pub fn add_repository(&mut self, root: &Path, git_dir: &Path) {
        self.add_work_tree(Some(root), git_dir);
        let common_dir = common_dir_of(git_dir);
        for linked in entries_of(&common_dir.join("worktrees")).filter(|linked| linked != git_dir) {
            let dot_git = follow_pointer(&linked.join("gitdir"), "");
            // One elsewhere names the same files as the main one, or else files beside itself.
            if let Some(dot_git) = dot_git.filter(|dot_git| dot_git.starts_with(self.workdir)) {
                self.add_work_tree(dot_git.parent(), &linked);
            }
        }
        self.add_submodules(git_dir.join("modules"));
    }

    fn add_submodules(&mut self, modules: PathBuf) {
        let mut pending = vec![modules];
        while let Some(dir) = pending.pop().filter(|_| self.module_dirs_left > 0) {
            self.module_dirs_left -= 1;
            // A submodule's name can have any number of parts.
            for entry in entries_of(&dir).filter(|entry| entry.is_dir()) {
                if entry.join("HEAD").is_file() {
                    self.add_work_tree(None, &entry);
                    pending.push(entry.join("modules"));
                } else {
                    pending.push(entry);
                }
            }
        }
    }

    /// Without a `root`, the config names it.
    fn add_work_tree(&mut self, root: Option<&Path>, git_dir: &Path) {
        let common_dir = common_dir_of(git_dir);
        let mut config = self.outer.clone();
        // These are guarded by their names, and harmless changes pass. That does not hold for a link's target.
        for file in [common_dir.join("config"), git_dir.join("config.worktree")] {
            config.add(&file, &Everything);
            if file.is_symlink() {
                self.add(&file);
            }
        }
        self.add_links_among(&common_dir.join("hooks"));
        let named_root = config.values("core.worktree").next_back();
        let named_root = named_root.map(|root| git_dir.join(OsStr::from_bytes(root)));
        // Most hooks start in the work tree, and those that receive a push in the repository.
        let starts: Vec<&Path> =
            root.into_iter().chain(named_root.as_deref()).chain([git_dir]).collect();
        for start in &starts {
            for dir in config.values("core.hookspath init.templatedir").filter_map(config::expand) {
                self.add_hooks(&start.join(dir));
            }
            let scripts = config.entries.iter().flat_map(|entry| entry.scripts());
            for script in scripts.filter_map(|script| config::expand(script.as_bytes())) {
                self.add(&start.join(script));
            }
        }
        config.included.iter().for_each(|file| self.add(file));
        self.unread.append(&mut config.unread);
    }

    fn add_hooks(&mut self, dir: &Path) {
        self.add(dir);
        let real = links_and_target(dir).pop();
        self.hook_dirs.extend(real.filter(|real| !self.workdir.starts_with(real)));
        self.add_links_among(dir);
        if dir.canonicalize().is_ok_and(|dir| self.workdir.starts_with(dir)) {
            HOOK_NAMES.split_whitespace().for_each(|name| self.add(&dir.join(name)));
        }
    }

    fn add_links_among(&mut self, hooks: &Path) {
        for link in entries_of(hooks).chain([hooks.into()]).filter(|path| path.is_symlink()) {
            self.add(&link);
        }
    }

    /// Each link on the way is guarded too, or a command could point it elsewhere.
    fn add(&mut self, path: &Path) {
        let names = links_and_target(path).into_iter();
        self.paths.extend(names.filter(|name| !self.workdir.starts_with(name)));
    }
}
