//! What a cell sees of the file system: mounts, or without namespaces a folder of its own.

pub(super) mod covers;
mod entries;
pub(super) mod home;
pub(super) mod mounts;
pub(super) mod own_dir;
pub(super) mod root_files;
mod trees;
