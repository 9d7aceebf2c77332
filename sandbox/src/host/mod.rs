//! The host's side of a cell: asynchronous handles on the processes inside.

mod cell;
mod control;
mod link;
mod process;
mod worker;

pub use cell::{Cell, Launch, raise_descriptor_limit};
pub use control::Asker;
pub use process::{Process, Stream, Streams};
pub use worker::Worker;
