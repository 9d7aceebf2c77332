//! What a cell sees of the file system: mounts, or without namespaces a folder of its own.

pub(crate) mod borrowed;
mod entries;
pub(super) mod home;
pub(super) mod mounts;
pub(super) mod own_dir;
pub(super) mod root_files;
pub(super) mod stand_ins;
mod trees;
