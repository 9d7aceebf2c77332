//! Asks the user on the terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};

use rustix::termios::{self, QueueSelector};
use toolcell_executor::{Approval, Client, PendingApproval, PermissionRequest, Remember};

use crate::commands::printable;

/// The controlling terminal, which works even when the standard streams are redirected.
pub struct Prompt;

impl Prompt {
    /// In the background, reading the terminal would stop this process.
    pub fn is_available() -> bool {
        File::open("/dev/tty")
            .is_ok_and(|terminal| termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp()))
    }
}

impl Client for Prompt {
    fn request_permission(&self, request: PermissionRequest) -> PendingApproval {
        Box::pin(async { tokio::task::spawn_blocking(move || ask(&request)).await.ok()?.ok() })
    }
}

fn ask(request: &PermissionRequest) -> io::Result<Approval> {
    let mut terminal = File::options().read(true).write(true).open("/dev/tty")?;
    // What was typed before the question is no answer to it.
    termios::tcflush(&terminal, QueueSelector::IFlush)?;
    let choices =
        if request.suggested_rule.is_some() { "[y]es, [a]lways, [N]o" } else { "[y]es, [N]o" };
    let command = request.input["command"].as_str().unwrap_or_default();
    let why = printable(&format!("{} ({}, {})", request.reason, request.rule, request.source));
    write!(terminal, "toolcell: {why}\n  {}\nRun it? {choices}: ", printable(command))?;
    let mut answer = String::new();
    BufReader::new(terminal).read_line(&mut answer)?;
    Ok(match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Approval::Allow { remember: None },
        "a" | "always" => Approval::Allow { remember: Some(Remember::Local) },
        _ => Approval::Deny { message: None },
    })
}
