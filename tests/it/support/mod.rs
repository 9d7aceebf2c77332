//! A scratch world for one test, and a client for the server.

mod agents;
mod client;
mod hosts;
mod internet;
mod processes;
mod site;
mod tiers;
mod tools;
mod trees;
mod world;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use agents::Agent;
pub use client::{Cell, Reply, Server};
pub use hosts::Host;
pub use internet::{ADDRESS, Internet, TOKEN};
pub use processes::{descendants, is_running, kill, memory_kb, unique_name};
pub use serde_json::{Value, json};
pub use site::Site;
pub use tiers::{Need, Test, run_tests};
pub use tools::{install_rust, install_uv};
pub use trees::picture_of;
pub use world::{Who, World, dying_at, refusing};

/// Only a hung test ever waits this long. An emulated machine sets `PATIENCE`, in seconds.
pub fn patience() -> Duration {
    Duration::from_secs(std::env::var("PATIENCE").map_or(60, |seconds| seconds.parse().unwrap()))
}

/// Declares the test `MODULE::NAME` for one user, with what it needs beyond the first tier.
macro_rules! declare {
    ($name:expr, $who:expr, $needs:expr, $body:expr) => {
        inventory::submit!(Test {
            path: concat!(module_path!(), "::", $name),
            who: $who,
            needs: $needs,
            body: $body,
        });
    };
}

/// Declares each test twice, as `NAME::root` and `NAME::user`. Call it with parentheses, inside which
/// rustfmt formats. `#[needs(Node, Namespaces)]` before a test puts it into the second tier.
macro_rules! as_both {
    ($($(#[doc = $doc:literal])* $(#[needs($($need:ident),*)])? fn $name:ident($world:ident: &World) $body:block)*) => {$(
        mod $name {
            use super::*;
            const NEEDS: &[Need] = &[$($(Need::$need),*)?];
            fn test_body($world: &World) $body
            declare!("root", Who::Root, &[NEEDS], test_body);
            declare!("user", Who::User, &[NEEDS], test_body);
        }
    )*};
}

/// As [`as_both`], for tests that are for one user only: `as_one!(Root, fn ...)`.
macro_rules! as_one {
    ($who:ident, $($(#[doc = $doc:literal])* $(#[needs($($need:ident),*)])? fn $name:ident($world:ident: &World) $body:block $(,)?)*) => {$(
        fn $name($world: &World) $body
        declare!(stringify!($name), Who::$who, &[&[$($(Need::$need),*)?]], $name);
    )*};
}

/// Declares `test`, which also takes a [`Host`], for both users on each of these hosts: `HOST::root` and so on.
macro_rules! on_hosts {
    ($test:ident, $needs:expr, $($name:literal: $host:ident),*) => {$(
        declare!(concat!($name, "::root"), Who::Root, &[$needs, Host::$host.needs()], |world| $test(world, Host::$host));
        declare!(concat!($name, "::user"), Who::User, &[$needs, Host::$host.needs()], |world| $test(world, Host::$host));
    )*};
}

/// As [`as_both`], once with namespaces and once in `landlock` isolation: `NAME::landlock::root`
/// and so on. `host.cell(world, options)` opens the cell.
macro_rules! in_both_isolations {
    ($($(#[doc = $doc:literal])* $(#[needs($($need:ident),*)])? fn $name:ident($world:ident: &World, $host:ident: Host) $body:block)*) => {$(
        mod $name {
            use super::*;
            const NEEDS: &[Need] = &[$($(Need::$need),*)?];
            fn test_body($world: &World, $host: Host) $body
            on_hosts!(test_body, NEEDS, "namespaces": Namespaces, "landlock": Landlock);
        }
    )*};
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + patience();
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in {:?}", text.as_ref());
}

/// Fails at the first line that differs, and shows those that led up to it.
#[track_caller]
pub fn assert_same_lines(inside: &str, outside: &str, context: &str) {
    let [inside, outside] =
        [inside, outside].map(|text| text.lines().chain(["(the end)"]).collect::<Vec<_>>());
    if let Some(at) = inside.iter().zip(&outside).position(|(one, other)| one != other) {
        let before = outside[at.saturating_sub(30)..at].join("\n");
        panic!(
            "{context}, line {at}, after:\n{before}\ninside:  {}\noutside: {}",
            inside[at], outside[at]
        );
    }
}

/// The seeds of a randomised test: `usual` of them, or as many as `SEEDS` says.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(usual, |count| count.parse().expect("SEEDS is a number"))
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
