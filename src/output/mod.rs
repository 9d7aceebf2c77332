//! Text for people, on standard output and standard error.

mod printable;

use std::io::{IsTerminal, Write};

use toolcell_executor::Cell;

pub use self::printable::{printable, printable_json};

#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

/// Only for a terminal, and never under `NO_COLOR`.
pub fn paint(colour: Colour, text: &str) -> String {
    let is_wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    if is_wanted && std::io::stdout().is_terminal() {
        format!("\x1b[{}m{text}\x1b[0m", colour as u8)
    } else {
        text.into()
    }
}

/// How a cell was opened, and each gap that is not among `accepted`.
pub fn warnings_about(cell: &Cell, accepted: &[String]) -> Vec<String> {
    let mut gaps = cell.unenforced().to_vec();
    gaps.retain(|gap| !accepted.iter().any(|name| name == gap));
    let of_gaps = format!("not enforced here: {} (see toolcell doctor)", gaps.join(", "));
    cell.warnings().iter().cloned().chain((!gaps.is_empty()).then_some(of_gaps)).collect()
}

pub fn warn_about(cell: &Cell, accepted: &[String]) {
    warnings_about(cell, accepted).iter().for_each(|warning| warn(warning));
}

/// An error of usage repeats an argument, which may be a file's name from a glob.
pub fn show_usage(usage: &clap::Error) {
    let is_plain = |word: std::ffi::OsString| {
        let word = word.to_string_lossy();
        printable(&word) == word
    };
    if !usage.use_stderr() || std::env::args_os().all(is_plain) {
        let _ = usage.print();
        return;
    }
    for line in usage.to_string().lines() {
        let _ = writeln!(std::io::stderr(), "{}", printable(line));
    }
}

/// Standard error for the server's log, which is given one event at a time.
pub struct LogLines;

impl Write for LogLines {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        let line = printable(String::from_utf8_lossy(event).trim_end());
        writeln!(std::io::stderr(), "{line}").map(|()| event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn warn(message: &str) {
    complain(format_args!("warning: {message}"));
}

/// A line on standard error. If that cannot be written, the exit status must still be the right one.
pub fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "toolcell: {}", printable(&message.to_string()));
}

/// As `println!`, except that a reader that has left, such as `head`, is no reason to panic.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
