//! Folders that tools fill. Changes in them tell the least.

use std::path::Path;

const GENERATED_DIRS: [&str; 16] = [
    "node_modules", "site-packages", ".venv", "venv", "vendor", "target", "build", "dist", "out",
    "coverage", "__pycache__", ".cache", ".gradle", ".next", ".mypy_cache", ".tox",
];

/// The outermost such folder that `path`, which is relative to a working directory, lies in or is.
pub fn generated_dir_of(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|dir| GENERATED_DIRS.iter().any(|name| dir.ends_with(name))).last()
}

pub(crate) fn is_in_generated_dir(path: &Path) -> bool {
    path.iter().any(|name| GENERATED_DIRS.iter().any(|generated| name == *generated))
}
