//! Reads a working directory's repository when the cell opens: where its history is, and which paths to guard.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toolcell_guest::{follow_pointer, git_dir_of};
use toolcell_policy::PathGrant;

use super::config::{Config, Everything};
use super::guarded::Guarded;

#[derive(Default)]
pub(crate) struct Repository {
    /// For a linked worktree or a submodule: where its history is.
    elsewhere: Option<PathBuf>,
    /// The hooks, scripts and settings that the host's git loads from outside its usual places.
    pub guarded: Vec<PathBuf>,
    /// Those of them that are folders of hooks.
    pub hook_dirs: Vec<PathBuf>,
    /// The root of a repository that the folder is only a part of.
    pub above: Option<PathBuf>,
    /// The config files that cannot be read, so that what they name is not among `guarded`.
    unread_configs: Vec<PathBuf>,
}

impl Repository {
    pub fn history_grant(&self) -> Option<PathGrant> {
        Some(PathGrant { path: self.elsewhere.clone()?, writable: true, is_explicit: false })
    }

    pub fn warning_about_config(&self) -> Option<String> {
        let config = self.unread_configs.first()?.display();
        Some(format!(
            "cannot read {config} as git would, so a hook, script or include that it names is not \
             guarded; add an Edit deny rule for those"
        ))
    }

    pub fn at(workdir: &Path) -> Self {
        let found = workdir.ancestors().find_map(|root| {
            let git_dir = git_dir_of(root)?;
            (root == workdir || git_dir.join("HEAD").exists()).then_some((root, git_dir))
        });
        // The user's settings will hold for a repository that is yet to be made.
        let (root, git_dir) = found.unwrap_or_else(|| (workdir, workdir.join(".git")));
        let mut search = Guarded::new(workdir);
        search.add_repository(root, &git_dir);
        let hook_dirs = std::mem::take(&mut search.hook_dirs);
        let (guarded, unread_configs) = search.finish();
        let is_pointer = root == workdir && workdir.join(".git").is_file();
        Self {
            elsewhere: is_pointer
                .then(|| history_if_it_lists_work_tree(&git_dir, workdir))
                .flatten(),
            guarded,
            hook_dirs,
            above: (root != workdir).then(|| root.into()),
            unread_configs,
        }
    }
}

/// The folder with the whole history of the work tree at `root`. A link in place of `.git` is not followed.
pub(crate) fn history_of(root: &Path) -> Option<PathBuf> {
    let dot_git = root.join(".git");
    match dot_git.symlink_metadata().ok()? {
        entry if entry.is_dir() => Some(dot_git),
        entry if entry.is_file() => history_if_it_lists_work_tree(&git_dir_of(root)?, root),
        _ => None,
    }
}

/// Anyone can write a `.git` file, so it counts only if the repository agrees that this is its work tree.
fn history_if_it_lists_work_tree(git_dir: &Path, workdir: &Path) -> Option<PathBuf> {
    if let Some(common) = follow_pointer(&git_dir.join("commondir"), "") {
        let is_its_own = git_dir.parent() == Some(&common.join("worktrees"));
        return (is_its_own
            && follow_pointer(&git_dir.join("gitdir"), "")? == workdir.join(".git"))
        .then_some(common);
    }
    let mut config = Config::default();
    config.add(&git_dir.join("config"), &Everything);
    let work_tree = OsStr::from_bytes(config.values("core.worktree").next_back()?);
    (git_dir.join(work_tree).canonicalize().ok()? == workdir && git_dir.join("objects").is_dir())
        .then(|| git_dir.into())
}
