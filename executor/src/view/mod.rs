//! Works out what a cell will see of the host, and which file a path means there.

pub(crate) mod isolation;
pub(crate) mod layout;
pub(crate) mod locate;
mod openings;
pub(crate) mod repository;
pub(crate) mod store;
pub(crate) mod toolchains;
