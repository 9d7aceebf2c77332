//! Where things are in a cell: the working directory, the private folders and the system's.

use std::path::{Component, Path, PathBuf};

use toolcell_policy::{Access, Mode, PathGrant};
use toolcell_sandbox::{Grant, Limits, SYSTEM_DIRS, Spec, View};

use crate::model::Error;

/// The home folder of a cell that cannot have one at the user's own path.
pub(crate) const SPARE_HOME: &str = "/run/toolcell/home";
/// The cell has its own of these, so the host's cannot be granted.
const RESERVED_DIRS: [&str; 4] = ["/proc", "/sys", "/dev/pts", "/run/toolcell"];

/// The file system as one cell sees it.
pub(crate) struct Layout {
    /// Free of symbolic links.
    pub workdir: PathBuf,
    pub spec: Spec,
    pub warnings: Vec<String>,
    /// The root of the repository that `with_repository` would show.
    pub unseen_repository: Option<PathBuf>,
    /// Without namespaces: a lock that keeps other cells from the path of the private folders.
    pub claim_on_name: Option<std::fs::File>,
}

pub(crate) fn view_of(mode: Mode) -> View {
    if mode == Mode::Plan { View::ReadOnly } else { View::Writable }
}

impl Layout {
    pub fn new(
        given_workdir: &Path,
        workdir: PathBuf,
        wanted: &[PathGrant],
        limits: Limits,
        mode: Mode,
    ) -> Self {
        let spec = Spec::new(SPARE_HOME.into(), limits, view_of(mode));
        let mut layout = Self {
            warnings: warnings_about(&workdir),
            spec,
            workdir,
            unseen_repository: None,
            claim_on_name: None,
        };
        layout.show(given_workdir, layout.workdir.clone(), true);
        // Writable ones first and outer ones first, so that each finds what already covers it.
        let mut wanted: Vec<&PathGrant> = wanted.iter().collect();
        wanted.sort_by_key(|grant| (!grant.writable, &grant.path));
        for grant in wanted {
            if let Err(why) = layout.grant(grant)
                && grant.is_explicit
            {
                let path = grant.path.display();
                layout.warnings.push(format!("the cell does not see {path}: {why}"));
            }
        }
        layout.spec.home = private_home(&layout.spec.grants);
        layout
    }

    fn grant(&mut self, PathGrant { path, writable, .. }: &PathGrant) -> Result<(), String> {
        // Never resolved: a command could have put a link there, to widen the next cell.
        if self.spec.grant_of(path).is_some_and(|outer| outer.writable) {
            return Ok(());
        }
        let real = path.canonicalize().map_err(|error| error.to_string())?;
        let is_seen = match self.spec.grant_of(&real) {
            Some(outer) => outer.writable || !writable,
            None => is_system(&real) && !writable,
        };
        let hides_scratch =
            !writable && self.spec.private_dirs().iter().any(|dir| dir.starts_with(&real));
        if is_reserved(&real)
            || real.starts_with("/dev")
            || real.to_str().is_none()
            || hides_scratch
        {
            return Err("the cell has its own there".into());
        }
        if !is_seen {
            self.show(path, real, *writable);
        }
        Ok(())
    }

    fn show(&mut self, name: &Path, real: PathBuf, writable: bool) {
        if name != real && !name.components().any(|part| part == Component::ParentDir) {
            self.spec.links.push((name.components().collect(), real.clone()));
        }
        self.spec.grants.push(Grant { path: real, writable });
    }

    /// A cell that sees `path`, or for writing the nearest existing folder above it, since a file is
    /// replaced by a rename. The error is for the model.
    pub fn spec_for_one_path(
        &self,
        path: &Path,
        access: Access,
        view: View,
    ) -> Result<Spec, String> {
        let writable = access == Access::Write;
        let shown = if writable {
            path.ancestors().skip(1).find(|dir| dir.exists())
        } else {
            Some(path).filter(|path| path.exists())
        };
        let shown =
            shown.ok_or_else(|| format!("{} does not exist. Check the path.", path.display()))?;
        if is_reserved(shown) {
            let shown = shown.display();
            return Err(format!("{shown} cannot be shown to a cell. Name a narrower path."));
        }
        let grants = vec![Grant { path: shown.into(), writable }];
        let mut spec = Spec {
            grants,
            rules: self.spec.rules.clone(),
            ..Spec::new(SPARE_HOME.into(), self.spec.limits, view)
        };
        if let Some(user_dir) = self.spec.shared.as_ref().and_then(|own| own.dir.parent()) {
            super::landlock_only::move_into(&mut spec, user_dir);
        }
        Ok(spec)
    }

    /// Whether a shell that ends in `dir` stays there for the next call.
    pub fn keeps_shell_in(&self, dir: &Path) -> bool {
        self.spec.grant_of(dir).is_some()
            || self.spec.is_private(dir)
            || self.spec.links.iter().any(|(link, _)| dir.starts_with(link))
    }
}

fn warnings_about(workdir: &Path) -> Vec<String> {
    // A cell's root has no capabilities, so it gets no further than the owner's bits allow.
    let is_foreign = rustix::process::geteuid().is_root()
        && rustix::fs::stat(workdir).is_ok_and(|stat| stat.st_uid != 0);
    let mut warnings = Vec::new();
    let mut warn = |doubt| warnings.push(format!("{} {doubt}", workdir.display()));
    if host_home().is_some_and(|home| home.starts_with(workdir)) {
        warn("holds your home folder, so the cell can read and change all of it");
    }
    if is_foreign {
        warn(
            "belongs to another user, and root has no special rights in a cell: run toolcell as that user",
        );
    }
    if rustix::fs::access(workdir, rustix::fs::Access::WRITE_OK).is_err() {
        warn("is not writable for this user");
    }
    warnings
}

pub(crate) fn is_system(path: &Path) -> bool {
    SYSTEM_DIRS.iter().any(|dir| path.starts_with(dir))
}

pub(crate) fn host_home() -> Option<PathBuf> {
    std::env::home_dir()
        .filter(|home| home.is_absolute())
        .map(|home| home.canonicalize().unwrap_or(home))
}

/// At the user's own path where possible, since programs also find it in `/etc/passwd`.
fn private_home(grants: &[Grant]) -> PathBuf {
    let is_free = |home: &PathBuf| {
        home.parent().is_some()
            && home.to_str().is_some()
            && !home.components().any(|part| part == Component::ParentDir)
            && !is_system(home)
            && !is_reserved(home)
            && !home.starts_with("/dev")
            && !grants.iter().any(|grant| home.starts_with(&grant.path))
    };
    host_home().filter(is_free).unwrap_or_else(|| SPARE_HOME.into())
}

pub(crate) fn is_reserved(path: &Path) -> bool {
    RESERVED_DIRS.iter().any(|dir| path.starts_with(dir) || Path::new(dir).starts_with(path))
}

pub(crate) fn real_workdir(given: &Path) -> Result<PathBuf, Error> {
    let refuse = |cause: &str| Error::Workdir { path: given.into(), cause: cause.into() };
    if !given.is_absolute() {
        return Err(refuse("the path must be absolute"));
    }
    let real = given.canonicalize().map_err(|error| refuse(&error.to_string()))?;
    if !real.is_dir() {
        Err(refuse("it is not a folder"))
    } else if rustix::fs::access(&real, rustix::fs::Access::EXEC_OK).is_err() {
        Err(refuse("this user may not enter it"))
    } else if real.to_str().is_none() || given.to_str().is_none() {
        Err(refuse("its path is not valid UTF-8"))
    } else if is_reserved(&real) {
        Err(refuse(
            "it overlaps /proc, /sys, /dev or /run/toolcell, which a cell keeps to itself; choose a project's folder",
        ))
    } else {
        Ok(real)
    }
}
