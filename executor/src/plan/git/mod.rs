//! What the host's git would load for a working directory, read from its files. git is never run.

pub(super) mod conditions;
pub(super) mod config;
mod guarded;
pub(super) mod repository;
