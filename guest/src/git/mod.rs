//! Readers of git's own files: the index, packs, trees and ignore files. git is never run.

pub(crate) mod history;
mod id;
pub(crate) mod ignored;
pub(crate) mod index;
mod objects;
mod pack;
pub(crate) mod repository;
mod tree;
