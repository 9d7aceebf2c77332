//! Files that the host runs or trusts later.
//!
//! A *guarded* path asks in every mode. A *protected* one is Claude Code's longer list, which asks
//! in every mode but `bypassPermissions`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::rule::PathPattern;

/// Guarded at the root of each working directory.
const GUARDED_AT_ROOT: [&str; 6] = [".claude", ".codex", ".mcp.json", ".envrc", ".vscode", ".idea"];
const PROTECTED_DIRS: [&str; 8] =
    [".git", ".vscode", ".idea", ".husky", ".cargo", ".devcontainer", ".yarn", ".mvn"];
const PROTECTED_FILES: &str = ".gitconfig .gitmodules .bashrc .bash_profile .bash_login .bash_aliases .bash_logout \
    .zshrc .zprofile .zshenv .zlogin .zlogout .profile .envrc .npmrc .yarnrc .yarnrc.yml .pnp.cjs .pnp.loader.mjs \
    .pnpmfile.cjs bunfig.toml .bunfig.toml .bazelrc .bazelversion .bazeliskrc .pre-commit-config.yaml lefthook.yml \
    lefthook.yaml .lefthook.yml .lefthook.yaml gradle-wrapper.properties maven-wrapper.properties .devcontainer.json \
    .ripgreprc pyrightconfig.json .mcp.json .claude.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Guard {
    /// The working directories.
    pub roots: Vec<PathBuf>,
    /// The settings files and hook scripts in use.
    pub in_use: Vec<PathBuf>,
    /// The folders that git's config names for hooks. They are among `in_use` too.
    pub hook_dirs: Vec<PathBuf>,
    /// What trusted settings have lifted.
    pub lifted: Vec<PathPattern>,
}

fn names(path: &Path) -> Vec<&str> {
    path.iter().map(|name| name.to_str().unwrap_or("?")).collect()
}

/// What follows `dir` in `path`, as far as it is text. Both are normal, so bytes can be compared.
fn below<'a>(path: &'a Path, dir: &Path) -> Option<&'a str> {
    let rest =
        path.as_os_str().as_encoded_bytes().strip_prefix(dir.as_os_str().as_encoded_bytes())?;
    let rest = if rest.is_empty() { rest } else { rest.strip_prefix(b"/")? };
    Some(rest.utf8_chunks().next().map_or("", |chunk| chunk.valid()))
}

impl Guard {
    /// Why `path` is guarded, git's own files apart.
    pub fn reason(&self, path: &Path) -> Option<&'static str> {
        let is_at_root = |root: &PathBuf| {
            let Some(rest) = below(path, root) else { return false };
            match rest.split('/').take(2).collect::<Vec<_>>()[..] {
                [".claude", "plans" | "worktrees"] | [] => false,
                [first, ..] => GUARDED_AT_ROOT.contains(&first),
            }
        };
        if self.in_use.iter().any(|file| below(path, file).is_some()) {
            Some("toolcell or git takes settings or a hook from it")
        } else {
            let is_guarded = self.roots.iter().any(is_at_root);
            is_guarded.then_some("programs on the host run or trust what it holds")
        }
    }

    /// Whether an older version of `path` could be a weaker one, or run on the host as soon as it is there.
    pub fn is_too_sensitive_to_check_out(&self, path: &Path) -> bool {
        let is_settings = |root: &PathBuf| {
            let rest = below(path, root).unwrap_or_default();
            let file = rest.strip_prefix(".claude/settings").is_some_and(|end| !end.contains('/'));
            file || matches!(rest.split('/').next(), Some(".mcp.json" | ".envrc"))
        };
        let mut in_use = self.in_use.iter().filter(|file| !self.hook_dirs.contains(file));
        self.roots.iter().any(is_settings) || in_use.any(|file| below(path, file).is_some())
    }

    /// Whether a folder at `path` only leads to plans and worktrees, as long as it is empty.
    pub fn is_harmless_folder(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| below(path, root) == Some(".claude"))
            && !self.in_use.iter().any(|file| below(path, file).is_some())
    }

    /// The guarded paths that can be named without a walk.
    pub fn paths(&self) -> Vec<PathBuf> {
        let names = || GUARDED_AT_ROOT.into_iter().chain([".git/hooks", ".git/config"]);
        let at_roots = self.roots.iter().flat_map(|root| names().map(|name| root.join(name)));
        at_roots.chain(self.in_use.iter().cloned()).filter(|path| !self.is_lifted(path)).collect()
    }

    pub fn is_lifted(&self, path: &Path) -> bool {
        self.lifted.iter().any(|pattern| pattern.matches(path, true))
    }

    pub fn is_protected(&self, path: &Path) -> bool {
        // A project that itself lies in such a folder is not protected from top to bottom.
        let below_roots = self.roots.iter().filter_map(|root| path.strip_prefix(root).ok());
        let below_root = below_roots.min_by_key(|rest| rest.as_os_str().len());
        let lower = below_root.unwrap_or(path).to_string_lossy().to_lowercase();
        let names: Vec<&str> = lower.split('/').collect();
        let is_protected_dir = |at: usize| match names[at..] {
            [".claude", "worktrees" | "plans" | "memory" | "agent-memory", ..] => false,
            [".claude", ..] | [".config", "git", ..] => true,
            _ => PROTECTED_DIRS.contains(&names[at]),
        };
        ((0..names.len()).any(is_protected_dir)
            || PROTECTED_FILES.split(' ').any(|file| names.last() == Some(&file)))
            && !self.is_lifted(path)
    }
}

/// A repository's hooks, its config, and the files that point git at other ones.
pub(crate) fn is_git_control_file(path: &Path) -> bool {
    let names = names(path);
    let Some(at) = names.iter().rposition(|name| name.eq_ignore_ascii_case(".git")) else {
        return false;
    };
    let is_control = |rest: &[&str]| match rest {
        ["hooks", .., last] => !last.ends_with(".sample"),
        ["hooks" | "config" | "config.worktree" | "commondir"]
        | ["worktrees", _, "config.worktree" | "commondir" | "gitdir"] => true,
        _ => false,
    };
    match &names[at + 1..] {
        [] => true,
        // A submodule's name can have any number of parts.
        ["modules", rest @ ..] => (1..rest.len()).any(|start| is_control(&rest[start..])),
        rest => is_control(rest),
    }
}
