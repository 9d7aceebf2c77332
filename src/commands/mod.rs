//! The subcommands for people. Each returns the status to exit with.

pub mod cache;
pub mod check;
pub mod doctor;
pub mod explain;
pub mod init;
pub mod log;
pub mod run;
pub mod serve;

use std::io::{IsTerminal, Write};

use toolcell_executor::Cell;

/// Text from a file or a command, made safe for a terminal.
pub fn printable(text: &str) -> String {
    let is_safe = |character: char| {
        !character.is_control() && !('\u{202a}'..='\u{2069}').contains(&character)
    };
    text.chars()
        .map(|character| {
            if is_safe(character) {
                character.into()
            } else {
                character.escape_default().to_string()
            }
        })
        .collect()
}

#[derive(Clone, Copy)]
enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// Only for a terminal, and never under `NO_COLOR`.
fn paint(colour: Colour, text: &str) -> String {
    let is_wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    if is_wanted && std::io::stdout().is_terminal() {
        format!("\x1b[{}m{text}\x1b[0m", colour as u8)
    } else {
        text.into()
    }
}

/// Tells of how a cell was opened, and of each gap that is not among `accepted`.
pub fn warn_about(cell: &Cell, accepted: &[String]) {
    for warning in cell.warnings() {
        warn(warning);
    }
    let gaps: Vec<&str> = cell
        .unenforced()
        .iter()
        .copied()
        .filter(|gap| !accepted.iter().any(|name| name == gap))
        .collect();
    if !gaps.is_empty() {
        warn(&format!("not enforced here: {} (see toolcell doctor)", gaps.join(", ")));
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
