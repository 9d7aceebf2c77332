//! Permission modes for toolcell. This crate starts no process.

#![forbid(unsafe_code)]

mod mode;

pub use mode::{Mode, UnknownMode};
