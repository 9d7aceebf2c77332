//! What git needs of a cell. git itself is never run on the host.

pub(crate) mod conditions;
pub(crate) mod config;
pub(crate) mod guarded;
pub(crate) mod history;
mod id;
pub(crate) mod ignored;
pub(crate) mod index;
mod objects;
mod pack;
pub(crate) mod repository;
mod tree;
