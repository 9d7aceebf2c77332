//! Lets git work, while no hook or setting that the host's git would run can be planted.
//!
//! Every folder that git could take for a repository is guarded, whatever its name. So a new `.git`
//! file can point only at something that is guarded already, and may be written freely.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use toolcell_policy::is_harmless_git_change;
use toolcell_sandbox::{Kind, Spec, Write};

use super::git_roles::{
    CONFIGS, Role, STEP_FILES, USUAL_COMMONDIR, is_git_dir, is_usual_commondir, may_be_work_tree,
    name_of, role_of,
};
use super::long_paths::{self, content, entries, with_short_path};

#[derive(Default)]
pub(super) struct Repositories {
    /// The repositories and pointers that the cell has made.
    made: BTreeSet<PathBuf>,
    /// The folder that the change being judged turns into a repository.
    pending: RefCell<Option<NewRepository>>,
}

struct NewRepository {
    dir: PathBuf,
    /// The name of each config that it has, and of its `commondir`, with the content that was checked.
    configs: Vec<(&'static str, Vec<u8>)>,
}

impl NewRepository {
    /// `None` unless `dir` holds nothing that git would run.
    fn check(dir: &Path, spec: &Spec) -> Option<Self> {
        let is_absent_or = |name: &str, is_fine: &dyn Fn(&Path) -> bool| {
            let inner = dir.join(name);
            !long_paths::exists(&inner)
                || entries(&inner)
                    .is_ok_and(|entries| entries.iter().all(|(path, _)| is_fine(path)))
        };
        let is_clean = is_absent_or("hooks", &|hook| name_of(hook).ends_with(".sample"))
            && STEP_FILES
                .iter()
                .all(|(inner, name, _)| is_absent_or(inner, &|file| name_of(file) != *name));
        let checked = |name: &'static str| {
            let bytes = content(&dir.join(name)).ok()?;
            let is_harmless = match name {
                "commondir" => is_usual_commondir(dir, &bytes),
                _ => {
                    is_harmless_git_change(b"", &bytes, |value| may_be_work_tree(value, dir, spec))
                }
            };
            is_harmless.then_some((name, bytes))
        };
        let present = CONFIGS
            .into_iter()
            .chain(["commondir"])
            .filter(|name| long_paths::exists(&dir.join(name)));
        let configs = present.map(checked).collect::<Option<_>>().filter(|_| is_clean)?;
        Some(Self { dir: dir.into(), configs })
    }

    /// Gives each config a new inode, since a process may still hold the old one open. Each is replaced
    /// in one step by the same content, so nothing is lost if this stops halfway.
    fn detach_configs(&self) -> io::Result<()> {
        with_short_path(&self.dir, |dir| {
            for (name, bytes) in &self.configs {
                let (config, copy) =
                    (dir.join(name), dir.join(format!(".toolcell-{}", crate::random_id())));
                let replace = || {
                    let (old, mut file) = (config.symlink_metadata()?, File::create_new(&copy)?);
                    file.write_all(bytes)?;
                    file.set_permissions(old.permissions())?;
                    file.set_modified(old.modified()?)?;
                    fs::rename(&copy, &config)
                };
                replace().inspect_err(|_| drop(fs::remove_file(&copy)))?;
            }
            Ok(())
        })
    }
}

impl Repositories {
    fn is_made(&self, role: Option<(Role, &Path)>, roles: &[Role]) -> bool {
        role.is_none_or(|(role, repository)| {
            roles.contains(&role) && self.made.contains(repository)
        })
    }

    pub fn may_create(&self, path: &Path, kind: Kind, spec: &Spec) -> bool {
        match (role_of(path), path.parent()) {
            (Some((role, _)), _) => matches!(
                (role, kind),
                (Role::DotGit, Kind::Dir | Kind::File)
                    | (Role::HooksDir | Role::StepsDir, Kind::Dir)
            ),
            (None, Some(dir))
                if ["objects", "refs", "HEAD", "worktrees"].contains(&name_of(path))
                    && !is_git_dir(dir, "")
                    && is_git_dir(dir, name_of(path)) =>
            {
                self.may_become_repository(dir, spec)
            }
            (None, _) => true,
        }
    }

    fn may_become_repository(&self, dir: &Path, spec: &Spec) -> bool {
        self.pending.replace(NewRepository::check(dir, spec));
        self.pending.borrow().is_some()
    }

    /// Whether some content could be harmless at `path`, which is judged by its content, as far as the
    /// rest of its folder goes.
    pub fn may_receive(&self, path: &Path, spec: &Spec) -> bool {
        let dir = path.parent().filter(|_| name_of(path) == "commondir");
        dir.is_none_or(|dir| {
            is_usual_commondir(dir, USUAL_COMMONDIR)
                && (is_git_dir(dir, "") || self.may_become_repository(dir, spec))
        })
    }

    /// For what lies at `inside` of the moved folder `from`; an empty `inside` is the moved entry itself.
    pub fn may_arrive(
        &self,
        from: &Path,
        to: &Path,
        inside: &Path,
        kind: Kind,
        spec: &Spec,
    ) -> bool {
        let arriving: PathBuf = to.join(inside).components().collect();
        let leaving = from.join(inside);
        if role_of(&leaving).is_some_and(|(role, _)| role == Role::CommonDir)
            && name_of(&arriving) == "commondir"
        {
            return arriving.parent().is_some_and(|dir| {
                dir.starts_with(to) && is_usual_commondir(dir, USUAL_COMMONDIR)
            });
        }
        let was_ours = |repository: &Path| {
            repository.strip_prefix(to).is_ok_and(|rest| self.made.contains(&from.join(rest)))
        };
        // Only a folder that was a repository before has had its content checked.
        role_of(&arriving).is_some_and(|(_, repository)| was_ours(repository))
            || self.may_create(&arriving, kind, spec)
    }

    pub fn may_modify(&self, path: &Path) -> bool {
        self.is_made(role_of(path), &[Role::DotGit, Role::Pointer])
    }

    /// `git init` tries a chmod on the config, to learn whether modes work.
    pub fn may_change_mode(&self, path: &Path) -> bool {
        let role = role_of(path);
        role.is_some_and(|(role, _)| role.is_passing())
            || self.is_made(
                role,
                &[Role::DotGit, Role::HooksDir, Role::Config, Role::CommonDir, Role::Pointer],
            )
    }

    /// `is_kept` tells which of the host's repositories must stay whole.
    pub fn may_remove(&self, path: &Path, is_kept: impl Fn(&Path) -> bool) -> bool {
        role_of(path).is_none_or(|(role, repository)| {
            role.is_passing() || self.made.contains(repository) || !is_kept(repository)
        })
    }

    pub fn forget_pending(&self) {
        self.pending.take();
    }

    /// Call it once the change that was judged last is sure to be tried.
    pub fn prepare(&self) -> io::Result<()> {
        self.pending.borrow().as_ref().map_or(Ok(()), NewRepository::detach_configs)
    }

    pub fn note(&mut self, write: Write<'_>) {
        self.made.extend(self.pending.take().map(|repository| repository.dir));
        match write {
            Write::Create(path, _) if name_of(path) == ".git" => {
                self.made.insert(path.into());
            }
            // It is staged, and git reads it back at once. No other content can pass.
            Write::Create(path, Kind::File)
                if role_of(path).is_some_and(|(role, dir)| {
                    role == Role::CommonDir && is_usual_commondir(dir, USUAL_COMMONDIR)
                }) =>
            {
                let _ = with_short_path(path, |file| fs::write(file, USUAL_COMMONDIR));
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
