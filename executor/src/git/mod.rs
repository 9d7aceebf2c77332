//! What git needs of a cell. git itself is never run on the host.

pub(crate) mod config;
pub(crate) mod guarded;
pub(crate) mod index;
pub(crate) mod repository;
