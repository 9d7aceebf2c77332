//! What git needs of a cell. git itself is never run on the host.

pub(crate) mod hidden_tracked;
pub(crate) mod index;
pub(crate) mod repository;
