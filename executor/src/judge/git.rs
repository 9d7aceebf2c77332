//! Lets git work, while no hook or setting that the host's git would run can be planted.
//!
//! Every folder that git could take for a repository is guarded, whatever its name. So a new `.git`
//! file can point only at something that is guarded already, and may be written freely.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write as _};
use std::path::{Path, PathBuf};

use toolcell_policy::{is_harmless_git_change, normalize};
use toolcell_sandbox::{Kind, Spec, Write};

const MAX_CONFIG_BYTES: u64 = 1 << 20;
const CONFIGS: [&str; 2] = ["config", "config.worktree"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// `.git` itself, as a folder or as a pointer to one.
    DotGit,
    HooksDir,
    Hook,
    Config,
    Pointer,
}

#[derive(Default)]
pub(super) struct Repositories {
    /// The repositories and pointers that the cell has made, and so may move and remove.
    made: BTreeSet<PathBuf>,
    /// The folder that the change being judged turns into a repository.
    pending: RefCell<Option<PathBuf>>,
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether git would read hooks or settings from `dir`, if it also held `added`.
fn is_git_dir(dir: &Path, added: &str) -> bool {
    let has = |name: &str| name == added || dir.join(name).symlink_metadata().is_ok();
    name_of(dir).eq_ignore_ascii_case(".git")
        || (has("objects") && has("refs"))
        || (has("commondir") && has("HEAD"))
}

/// What a path is to git, and of which repository.
fn role_of(path: &Path) -> Option<(Role, &Path)> {
    let name = name_of(path);
    let has_hooks = path.to_string_lossy().contains("/hooks");
    let hooks_dirs =
        path.ancestors().take_while(|_| has_hooks).filter(|dir| name_of(dir) == "hooks");
    if let Some(hooks) =
        hooks_dirs.filter(|hooks| hooks.parent().is_some_and(|dir| is_git_dir(dir, ""))).last()
    {
        let role = if hooks == path { Role::HooksDir } else { Role::Hook };
        return Some((role, hooks.parent()?)).filter(|_| !name.ends_with(".sample"));
    }
    let role = match name {
        _ if name.eq_ignore_ascii_case(".git") => return Some((Role::DotGit, path)),
        _ if CONFIGS.contains(&name) => Role::Config,
        "commondir" | "gitdir" => Role::Pointer,
        _ => return None,
    };
    path.parent().filter(|dir| is_git_dir(dir, "")).map(|dir| (role, dir))
}

/// A missing file is empty. Anything but a small regular file is an error.
fn read_config(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Ok(metadata) if metadata.is_file() && metadata.len() < MAX_CONFIG_BYTES => {
            File::open(path)?.take(MAX_CONFIG_BYTES).read_to_end(&mut bytes)?;
        }
        _ => return Err(io::ErrorKind::InvalidData.into()),
    }
    Ok(bytes)
}

/// The content of `from`, if `to` is a repository's config and may be replaced by it.
pub(super) fn checked_config(from: &Path, to: &Path, spec: &Spec) -> Option<Vec<u8>> {
    let (_, git_dir) = role_of(to).filter(|(role, _)| *role == Role::Config)?;
    let (old, new) = (read_config(to).ok()?, read_config(from).ok()?);
    // A submodule needs `core.worktree`. Outside the grants, it would have the host's git write there.
    let is_granted = |value: &str| {
        let path = git_dir.join(value);
        !value.starts_with('~')
            && spec
                .grant_of(&path.canonicalize().unwrap_or_else(|_| normalize(&path)))
                .is_some_and(|grant| grant.writable)
    };
    is_harmless_git_change(&old, &new, is_granted).then_some(new)
}

/// Whether `dir` holds nothing that git would run. Its configs get new inodes on the way, since
/// someone may still hold the old ones open.
fn can_become_repository(dir: &Path) -> io::Result<bool> {
    let hooks = dir.join("hooks");
    let has_hooks = match hooks.symlink_metadata() {
        Ok(metadata) => {
            !metadata.is_dir()
                || fs::read_dir(hooks)?
                    .any(|hook| !hook.is_ok_and(|hook| name_of(&hook.path()).ends_with(".sample")))
        }
        Err(_) => false,
    };
    for config in CONFIGS
        .map(|name| dir.join(name))
        .iter()
        .filter(|config| !has_hooks && config.symlink_metadata().is_ok())
    {
        let bytes = read_config(config)?;
        if !is_harmless_git_change(b"", &bytes, |_| false) {
            return Ok(false);
        }
        let permissions = fs::metadata(config)?.permissions();
        fs::remove_file(config)?;
        let mut copy = File::create_new(config)?;
        copy.set_permissions(permissions).and_then(|()| copy.write_all(&bytes))?;
    }
    Ok(!has_hooks)
}

impl Repositories {
    fn is_made(&self, role: Option<(Role, &Path)>, roles: &[Role]) -> bool {
        role.is_none_or(|(role, repository)| {
            roles.contains(&role) && self.made.contains(repository)
        })
    }

    pub fn may_create(&self, path: &Path, kind: Kind) -> bool {
        match (role_of(path), path.parent()) {
            (Some((role, _)), _) => matches!(
                (role, kind),
                (Role::DotGit, Kind::Dir | Kind::File) | (Role::HooksDir, Kind::Dir)
            ),
            (None, Some(dir))
                if ["objects", "refs", "HEAD", "commondir"].contains(&name_of(path))
                    && !is_git_dir(dir, "")
                    && is_git_dir(dir, name_of(path)) =>
            {
                let is_clean = can_become_repository(dir).unwrap_or(false);
                self.pending.replace(is_clean.then(|| dir.into()));
                is_clean
            }
            (None, _) => true,
        }
    }

    /// For what lies at `inside` of the moved folder `from`; an empty `inside` is the moved entry itself.
    pub fn may_arrive(&self, from: &Path, to: &Path, inside: &Path, kind: Kind) -> bool {
        let arriving: PathBuf = to.join(inside).components().collect();
        let was_ours = |repository: &Path| {
            repository.strip_prefix(to).is_ok_and(|rest| self.made.contains(&from.join(rest)))
        };
        // Only a folder that was a repository before has had its content checked.
        role_of(&arriving).is_some_and(|(_, repository)| was_ours(repository))
            || self.may_create(&arriving, kind)
    }

    pub fn may_modify(&self, path: &Path) -> bool {
        let role = role_of(path);
        self.is_made(role, &[Role::DotGit, Role::Pointer])
            && (role.is_none() || name_of(path) != "commondir")
    }

    /// `git init` tries a chmod on the config, to learn whether modes work.
    pub fn may_change_mode(&self, path: &Path) -> bool {
        self.is_made(role_of(path), &[Role::DotGit, Role::HooksDir, Role::Config, Role::Pointer])
    }

    pub fn may_remove(&self, path: &Path) -> bool {
        self.is_made(
            role_of(path),
            &[Role::DotGit, Role::HooksDir, Role::Hook, Role::Config, Role::Pointer],
        )
    }

    pub fn forget_pending(&self) {
        self.pending.take();
    }

    pub fn note(&mut self, write: Write<'_>) {
        self.made.extend(self.pending.take());
        match write {
            Write::Create(path, _) if name_of(path) == ".git" => {
                self.made.insert(path.into());
            }
            Write::Remove(path, _) => {
                self.made.remove(path);
            }
            Write::Rename(from, to, _) => {
                let moved: Vec<PathBuf> =
                    self.made.extract_if(.., |path| path.starts_with(from)).collect();
                self.made.extend(moved.iter().filter_map(|path| {
                    Some(to.join(path.strip_prefix(from).ok()?).components().collect())
                }));
            }
            _ => {}
        }
    }
}
