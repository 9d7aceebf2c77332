//! Classifies a path in a repository, such as a hook or a config, and says which content is harmless there.

use std::path::Path;

use toolcell_policy::{
    is_harmless_git_change, is_harmless_git_strategy, is_harmless_sequencer_options, normalize,
    rebase_todo_for_host,
};
use toolcell_sandbox::Spec;

use super::long_paths;

pub(super) const CONFIGS: [&str; 2] = ["config", "config.worktree"];
pub(super) const USUAL_COMMONDIR: &[u8] = b"../..\n";
/// The files that say how a rebase or a cherry-pick goes on, each with its folder.
pub(super) const STEP_FILES: [(&str, &str, Role); 3] = [
    ("rebase-merge", "git-rebase-todo", Role::Todo),
    ("rebase-merge", "strategy", Role::Strategy),
    ("sequencer", "opts", Role::SequencerOptions),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// `.git` itself, as a folder or as a pointer to one.
    DotGit,
    HooksDir,
    Hook,
    Config,
    /// `commondir`, which says where a linked worktree's config and hooks are.
    CommonDir,
    /// `gitdir`, which says where a linked worktree is.
    Pointer,
    /// A folder of [`STEP_FILES`].
    StepsDir,
    Todo,
    Strategy,
    SequencerOptions,
}

impl Role {
    /// Whether it lasts only for one operation, so that removing it takes nothing from the repository.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::StepsDir | Self::Todo | Self::Strategy | Self::SequencerOptions)
    }
}

pub(super) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn holds_text(path: &Path, text: &[u8]) -> bool {
    path.as_os_str()
        .as_encoded_bytes()
        .windows(text.len())
        .any(|part| part[1] == text[1] && part == text)
}

/// Whether git would read hooks or settings from `dir`, if it also held `added`.
pub(super) fn is_git_dir(dir: &Path, added: &str) -> bool {
    let has = |name: &str| name == added || long_paths::exists(&dir.join(name));
    name_of(dir).eq_ignore_ascii_case(".git")
        // A linked worktree has the `HEAD`, and takes all else from the folder that holds its `worktrees`.
        || ((has("HEAD") || has("worktrees")) && has("objects") && has("refs"))
        || (has("commondir") && has("HEAD"))
}

/// Whether this content of the `commondir` in `git_dir` leads to a folder that is guarded, and stays so.
pub(super) fn is_usual_commondir(git_dir: &Path, content: &[u8]) -> bool {
    content == USUAL_COMMONDIR && git_dir.parent().is_some_and(|dir| name_of(dir) == "worktrees")
}

/// What a path is to git, and of which repository.
pub(super) fn role_of(path: &Path) -> Option<(Role, &Path)> {
    let name = name_of(path);
    let has_hooks = holds_text(path, b"/hooks");
    let hooks_dirs =
        path.ancestors().take_while(|_| has_hooks).filter(|dir| name_of(dir) == "hooks");
    if let Some(hooks) =
        hooks_dirs.filter(|hooks| hooks.parent().is_some_and(|dir| is_git_dir(dir, ""))).last()
    {
        let role = if hooks == path { Role::HooksDir } else { Role::Hook };
        return Some((role, hooks.parent()?)).filter(|_| !name.ends_with(".sample"));
    }
    let dir = path.parent()?;
    let (role, git_dir) = match name {
        _ if name.eq_ignore_ascii_case(".git") => return Some((Role::DotGit, path)),
        _ if CONFIGS.contains(&name) => (Role::Config, dir),
        "commondir" => (Role::CommonDir, dir),
        "gitdir" => (Role::Pointer, dir),
        _ if STEP_FILES.iter().any(|(folder, ..)| *folder == name) => (Role::StepsDir, dir),
        _ => {
            let is_it =
                |(folder, file, _): &&(&str, &str, Role)| *file == name && *folder == name_of(dir);
            (STEP_FILES.iter().find(is_it)?.2, dir.parent()?)
        }
    };
    is_git_dir(git_dir, if role == Role::CommonDir { name } else { "" }).then_some((role, git_dir))
}

/// Whether some content can be harmless at `path`, although the path is guarded.
pub(super) fn depends_on_content(path: &Path) -> bool {
    role_of(path).is_some_and(|(role, _)| {
        matches!(
            role,
            Role::Config | Role::CommonDir | Role::Todo | Role::Strategy | Role::SequencerOptions
        )
    })
}

/// What to write at such a path for `new` in place of `old`, or `None` if that is not harmless.
pub(super) fn harmless_content(
    path: &Path,
    old: &[u8],
    new: &[u8],
    spec: &Spec,
) -> Option<Vec<u8>> {
    let (role, git_dir) = role_of(path)?;
    let is_harmless = match role {
        Role::Todo => return Some(rebase_todo_for_host(old, new)),
        Role::CommonDir => is_usual_commondir(git_dir, new),
        Role::Strategy => is_harmless_git_strategy(new),
        Role::SequencerOptions => is_harmless_sequencer_options(new),
        Role::Config => {
            is_harmless_git_change(old, new, |value| may_be_work_tree(value, git_dir, spec))
        }
        _ => false,
    };
    is_harmless.then(|| new.into())
}

/// A submodule needs `core.worktree`. Outside the grants, it would have the host's git write there.
pub(super) fn may_be_work_tree(value: &str, git_dir: &Path, spec: &Spec) -> bool {
    let path = git_dir.join(value);
    let real = path.canonicalize().unwrap_or_else(|_| normalize(&path));
    // Any other folder could be swapped for a link afterwards, and a `.git` has no need of one.
    let is_its_own = name_of(git_dir) != ".git" || git_dir.parent() == Some(&normalize(&path));
    is_its_own
        && real == normalize(&path)
        && spec.grant_of(&real).is_some_and(|grant| grant.writable)
}
