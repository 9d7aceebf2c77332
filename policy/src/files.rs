//! What a decision needs to know about the file system. Whoever owns the cell supplies it.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// What is done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Access {
    /// Reading or searching it.
    Read,
    /// Creating, changing or removing it.
    Write,
}

/// Whose a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In a working directory, or another part of the host that the cell was granted.
    Granted {
        /// Whether the grant includes writing.
        writable: bool,
    },
    /// The cell's own: its `/tmp`, home, devices and saved output.
    Private,
    /// In a system folder, which the cell sees read-only.
    System,
    /// On the host, where the cell cannot see it.
    Outside,
}

/// The file that a path leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// Absolute, and free of symbolic links when it was looked at.
    pub path: PathBuf,
    /// Whose it is.
    pub place: Place,
    /// Whether it is an existing folder.
    pub is_dir: bool,
}

/// A view of the file system.
pub trait Files {
    /// Follows the symbolic links in an absolute path, which need not exist.
    fn resolve(&self, path: &Path, access: Access) -> Resolved;

    /// What advice calls the folder that the cell can always write.
    fn scratch_folder(&self) -> String {
        "/tmp".into()
    }

    /// The user's home folder on the host, which no advice may open.
    fn home_folder(&self) -> Option<PathBuf> {
        None
    }
}

/// A file system with no links, all of it granted.
pub struct Literal;

impl Place {
    /// Whether a cell is unable to do this to a file in this place.
    pub fn is_beyond_cell(self, access: Access) -> bool {
        match self {
            Self::Outside => true,
            Self::System | Self::Granted { writable: false } => access == Access::Write,
            Self::Private | Self::Granted { writable: true } => false,
        }
    }
}

impl Files for Literal {
    fn resolve(&self, path: &Path, _: Access) -> Resolved {
        Resolved { path: normalize(path), place: Place::Granted { writable: true }, is_dir: false }
    }
}

/// Whether a grant of `path` would open a home folder, or the host's `/tmp`, which is everyone's.
pub(crate) fn is_too_wide_to_advise(path: &Path, home: Option<&Path>) -> bool {
    let shared = ["/tmp", "/var/tmp", "/home", "/root"].map(Path::new);
    shared.into_iter().chain(home).any(|dir| dir.starts_with(path))
        || path.parent() == Some(Path::new("/home"))
}

/// Removes `.` and `..` without looking at the file system.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
    }
    normal
}

/// Follows the links in as much of `path` as exists.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    let real = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    normalize(&path.ancestors().find_map(real).unwrap_or_else(|| path.into()))
}

/// [`real_path`] for many paths, with one look at each folder that they share.
#[derive(Default)]
pub(crate) struct RealPaths<'a>(HashMap<&'a Path, PathBuf>);

impl<'a> RealPaths<'a> {
    /// `path` must be absolute and normal.
    pub fn of(&mut self, path: &'a Path) -> PathBuf {
        if let Some(real) = self.0.get(path) {
            return real.clone();
        }
        let real = match path.parent().zip(path.file_name()) {
            Some((parent, name)) if !path.is_symlink() => {
                self.0.entry(parent).or_insert_with(|| real_path(parent)).join(name)
            }
            _ => real_path(path),
        };
        self.0.insert(path, real.clone());
        real
    }
}
