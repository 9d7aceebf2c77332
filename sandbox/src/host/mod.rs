//! The host's side of a cell: asynchronous handles on the processes inside.

mod cell;
mod control;
mod link;
mod notices;
mod process;
mod stand_ins;
mod work;
mod worker;

pub use cell::{Cell, Launch, descriptor_limit, raise_descriptor_limit};
pub use control::{Asker, Router};
pub use process::{Process, Stream, Streams};
pub use work::Work;
pub use worker::Worker;

/// Our locks guard plain data that is whole between statements, so a panic elsewhere is no reason to stop.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
