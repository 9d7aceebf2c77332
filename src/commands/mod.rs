//! The subcommands for people. Each returns the status to exit with.

pub mod cache;
pub mod check;
pub mod doctor;
pub mod explain;
pub mod init;
pub mod run;

use std::io::Write;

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

pub fn warn(message: &str) {
    complain(format_args!("warning: {message}"));
}

/// A line on standard error. If that cannot be written, the exit status must still be the right one.
pub fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "toolcell: {}", printable(&message.to_string()));
}

/// As `println!`, except that a reader that has left, such as `head`, is no reason to panic.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
