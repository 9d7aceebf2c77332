//! The folder on the host, `toolcell-UID`, in which this user's cells keep what is private to them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use toolcell_sandbox::Spec;

use super::layout::is_system;

/// Where this user's folder may be, the best first.
pub(crate) fn user_dirs() -> impl Iterator<Item = PathBuf> {
    let places = [
        Some(std::env::temp_dir()),
        Some("/tmp".into()),
        Some("/var/tmp".into()),
        std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
    ];
    let name = format!("toolcell-{}", rustix::process::geteuid().as_raw());
    let mut dirs: Vec<PathBuf> =
        places.into_iter().filter_map(|dir| Some(dir?.canonicalize().ok()?.join(&name))).collect();
    // The first two are usually the same.
    dirs.dedup();
    dirs.into_iter()
}

/// The first that is or can be ours, and that the cell is not granted.
pub(crate) fn user_dir_beyond(spec: &Spec) -> Option<PathBuf> {
    let can_be_ours = |dir: &Path| match dir.symlink_metadata() {
        Ok(found) => found.is_dir() && found.uid() == rustix::process::geteuid().as_raw(),
        Err(_) => dir.parent().is_some_and(|dir| rustix::fs::access(dir, Access::WRITE_OK).is_ok()),
    };
    user_dirs().find(|dir| {
        can_be_ours(dir)
            && dir.to_str().is_some()
            && spec.grant_of(dir).is_none()
            && !is_system(dir)
    })
}
