//! A scratch world for one test, and a client for the server.

mod client;
mod hosts;
mod processes;
mod site;
mod tools;
mod world;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use client::{Cell, Server};
pub use hosts::Host;
pub use processes::{descendants, is_running, kill, memory_kb, unique_name};
pub use serde_json::{Value, json};
pub use site::Site;
pub use tools::{install_rust, install_uv};
pub use world::{Who, World, dying_at, refusing};

/// Only a hung test ever waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Declares each test twice, as `NAME::root` and `NAME::user`. Call it with parentheses,
/// inside which rustfmt formats.
macro_rules! as_both {
    ($(fn $name:ident($world:ident: &World) $body:block)*) => {$(
        mod $name {
            use super::*;
            fn test_body($world: &World) $body
            #[test]
            fn root() { test_body(&World::new(Who::Root)) }
            #[test]
            fn user() { test_body(&World::new(Who::User)) }
        }
    )*};
}

/// As [`as_both`], once with namespaces and once in `landlock` isolation: `NAME::landlock::root`
/// and so on. `host.cell(world, options)` opens the cell.
macro_rules! in_both_isolations {
    ($(fn $name:ident($world:ident: &World, $host:ident: Host) $body:block)*) => {$(
        mod $name {
            use super::*;
            fn body($world: &World, $host: Host) $body
            as_both! {
                fn namespaces(world: &World) { body(world, Host::Namespaces) }
                fn landlock(world: &World) { body(world, Host::Landlock) }
            }
        }
    )*};
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in {:?}", text.as_ref());
}

/// Below the range that the kernel hands out, and never the same twice, so that no other test takes it.
pub fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || {
        10_000
            + ((std::process::id() * 101 + TRIED.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    };
    std::iter::repeat_with(next)
        .find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// A command that runs `code` in Python.
pub fn python(code: &str) -> String {
    format!("python3 - <<'END_OF_PYTHON'\n{code}\nEND_OF_PYTHON")
}
