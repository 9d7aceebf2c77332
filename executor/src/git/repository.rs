//! What the git repository of a working directory needs from a cell, read from its files when the
//! cell opens.

use std::path::{Path, PathBuf};

use toolcell_policy::{GitSetting, PathGrant, normalize, parse_git_config, read_settings_file};
use toolcell_sandbox::Spec;

#[derive(Default)]
pub(crate) struct Repository {
    /// For a linked worktree or a submodule: where its history is.
    elsewhere: Option<PathBuf>,
    /// The hooks and settings that the host's git loads from outside its usual places.
    pub guarded: Vec<PathBuf>,
    /// The root of a repository that the folder is only a part of.
    above: Option<PathBuf>,
    /// Its config, if that cannot be read, so that what it names is not among `guarded`.
    unread_config: Option<PathBuf>,
}

fn read(path: &Path) -> Option<String> {
    read_settings_file(path).ok().flatten()
}

/// The folder or file that the text of `file` names, after `prefix`.
fn follow_pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    file.parent()?
        .join(read(file)?.strip_prefix(prefix)?.trim_end_matches(['\n', '\r']))
        .canonicalize()
        .ok()
}

fn settings_of(git_dir: &Path) -> Option<Vec<GitSetting>> {
    parse_git_config(
        read_settings_file(&git_dir.join("config")).ok()?.unwrap_or_default().as_bytes(),
    )
}

/// The root of the innermost work tree that holds `path`.
pub(crate) fn work_tree_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|dir| dir.join(".git").exists())
}

impl Repository {
    /// Where the index of the work tree at `root` would be, if its `.git` is to be believed.
    pub fn index_of(root: &Path) -> Option<PathBuf> {
        let dot_git = root.join(".git");
        let is_dir = dot_git.symlink_metadata().ok()?.is_dir();
        Some(if is_dir { dot_git } else { follow_pointer(&dot_git, "gitdir: ")? }.join("index"))
    }

    pub fn history_grant(&self) -> Option<PathGrant> {
        Some(PathGrant { path: self.elsewhere.clone()?, writable: true, is_explicit: false })
    }

    pub fn warning_if_cut_off(&self, spec: &Spec) -> Option<String> {
        let root = self.above.as_ref().filter(|root| spec.grant_of(root).is_none())?.display();
        Some(format!(
            "git will not find the repository at {root}, which is outside the cell; add it to \
             additionalDirectories"
        ))
    }

    pub fn warning_about_config(&self) -> Option<String> {
        let config = self.unread_config.as_ref()?.display();
        Some(format!(
            "cannot read {config} as git would, so a core.hooksPath or include that it names is not \
             guarded; add an Edit deny rule for those"
        ))
    }

    pub fn at(workdir: &Path) -> Self {
        let dot_git = workdir.join(".git");
        let elsewhere = follow_pointer(&dot_git, "gitdir: ")
            .and_then(|git_dir| history_if_it_points_back(&git_dir, workdir));
        let git_dir = elsewhere.clone().unwrap_or(dot_git);
        if !git_dir.exists() {
            let above = workdir.ancestors().find(|dir| dir.join(".git/HEAD").exists());
            return Self { above: above.map(PathBuf::from), ..Self::default() };
        }

        let settings = settings_of(&git_dir);
        let unread_config = settings.is_none().then(|| git_dir.join("config"));
        let named = settings.into_iter().flatten().filter_map(|setting| {
            match (setting.section.as_str(), setting.key.as_str()) {
                ("core", "hookspath") => Some(workdir.join(setting.value)),
                ("include" | "includeif", "path") => Some(git_dir.join(setting.value)),
                _ => None,
            }
        });
        let hooks = git_dir.join("hooks");
        let links = hooks
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|hook| hook.path())
            .chain([hooks, git_dir.join("config")]);
        let paths = named.chain(links.filter(|path| path.is_symlink()));
        let guarded =
            paths.flat_map(|path| path.canonicalize().into_iter().chain([normalize(&path)]));
        Self {
            guarded: guarded.filter(|path| !workdir.starts_with(path)).collect(),
            elsewhere,
            above: None,
            unread_config,
        }
    }
}

/// Anyone can write a `.git` file, so it counts only if the repository agrees that this is its work tree.
fn history_if_it_points_back(git_dir: &Path, workdir: &Path) -> Option<PathBuf> {
    if let Some(common) = follow_pointer(&git_dir.join("commondir"), "") {
        let is_its_own = git_dir.parent() == Some(&common.join("worktrees"));
        return (is_its_own
            && follow_pointer(&git_dir.join("gitdir"), "")? == workdir.join(".git"))
        .then_some(common);
    }
    let work_tree = settings_of(git_dir)?
        .into_iter()
        .rfind(|setting| setting.section == "core" && setting.key == "worktree")?;
    (git_dir.join(work_tree.value).canonicalize().ok()? == workdir
        && git_dir.join("objects").is_dir())
    .then(|| git_dir.into())
}
