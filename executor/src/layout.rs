//! Where things are in a cell: the working directory, the private folders and the system's.

use std::path::{Component, Path, PathBuf};

use rustix::fs::Access;
use toolcell_policy::Mode;
use toolcell_sandbox::{Grant, Limits, SYSTEM_DIRS, Spec, View};

use crate::error::Error;

/// The home folder of a cell that cannot have one at the user's own path.
const SPARE_HOME: &str = "/run/toolcell/home";
/// The cell has its own of these, so the host's cannot be granted.
const RESERVED_DIRS: [&str; 4] = ["/proc", "/sys", "/dev/pts", "/run/toolcell"];

/// The file system as one cell sees it.
pub(crate) struct Layout {
    /// Free of symbolic links.
    pub workdir: PathBuf,
    pub spec: Spec,
}

pub(crate) fn view_of(mode: Mode) -> View {
    if mode == Mode::Plan { View::ReadOnly } else { View::Writable }
}

impl Layout {
    pub fn new(given_workdir: &Path, limits: Limits, mode: Mode) -> Result<Self, Error> {
        let workdir = real_workdir(given_workdir)?;
        let is_alias = given_workdir != workdir
            && !given_workdir.components().any(|part| part == Component::ParentDir);
        let links = is_alias.then(|| (given_workdir.components().collect(), workdir.clone()));
        let grants = vec![Grant { path: workdir.clone(), writable: true }];
        let spec = Spec {
            home: private_home(&grants),
            grants,
            links: links.into_iter().collect(),
            limits,
            first_view: view_of(mode),
        };
        Ok(Self { workdir, spec })
    }

    /// What the user should know about the choice of working directory.
    pub fn warnings(&self) -> Vec<String> {
        let workdir = self.workdir.display();
        let mut warnings = Vec::new();
        if host_home().is_some_and(|home| home.starts_with(&self.workdir)) {
            warnings.push(format!(
                "{workdir} holds your home folder, so the cell can read and change all of it"
            ));
        }
        // A cell's root has no capabilities, so it gets no further than the owner's bits allow.
        let is_foreign = rustix::process::geteuid().is_root()
            && rustix::fs::stat(&self.workdir).is_ok_and(|stat| stat.st_uid != 0);
        if is_foreign {
            warnings.push(format!("{workdir} belongs to another user, and root has no special rights in a cell: run toolcell as that user"));
        } else if rustix::fs::access(&self.workdir, Access::WRITE_OK).is_err() {
            warnings.push(format!("{workdir} is not writable for this user"));
        }
        warnings
    }

    /// The innermost grant that holds `path`.
    pub fn grant_of(&self, path: &Path) -> Option<&Grant> {
        self.spec
            .grants
            .iter()
            .filter(|grant| path.starts_with(&grant.path))
            .max_by_key(|grant| grant.path.as_os_str().len())
    }

    /// Whether `path` lies in the cell's `/tmp` or another folder that vanishes with it.
    pub fn is_private(&self, path: &Path) -> bool {
        let private_dirs = self.spec.private_dirs();
        let holder = private_dirs.iter().filter(|dir| path.starts_with(dir)).max();
        holder
            .is_some_and(|dir| self.grant_of(path).is_none_or(|grant| !grant.path.starts_with(dir)))
    }

    /// Whether a shell that ends in `dir` stays there for the next call.
    pub fn keeps_shell_in(&self, dir: &Path) -> bool {
        self.grant_of(dir).is_some()
            || self.is_private(dir)
            || self.spec.links.iter().any(|(link, _)| dir.starts_with(link))
    }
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

fn is_reserved(path: &Path) -> bool {
    RESERVED_DIRS.iter().any(|dir| path.starts_with(dir) || Path::new(dir).starts_with(path))
}

fn real_workdir(given: &Path) -> Result<PathBuf, Error> {
    let refuse = |cause: &str| Error::Workdir { path: given.into(), cause: cause.into() };
    if !given.is_absolute() {
        return Err(refuse("the path must be absolute"));
    }
    let real = given.canonicalize().map_err(|error| refuse(&error.to_string()))?;
    if !real.is_dir() {
        Err(refuse("it is not a folder"))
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
