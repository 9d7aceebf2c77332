//! Asks the user on the terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::sync::{Mutex, mpsc};

use rustix::termios::{self, LocalModes, QueueSelector};
use toolcell_executor::{Action, Approval, Client, PendingApproval, PermissionRequest, Remember};

use crate::lock;
use crate::output::printable;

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

/// Takes the keyboard's relay aside while a question is open.
pub static DETOUR: Mutex<Detour> =
    Mutex::new(Detour { is_relayed: false, to_prompt: None, terminal: None });

pub struct Detour {
    /// Whether a thread reads the keyboard for the command.
    pub is_relayed: bool,
    pub to_prompt: Option<mpsc::Sender<u8>>,
    /// The master side of the command's terminal.
    pub terminal: Option<File>,
}

/// Such a program, an agent for one, connects while the user types, and those keys are no answer.
fn program_reads_keys() -> bool {
    let detour = lock(&DETOUR);
    let settings = detour.terminal.as_ref().and_then(|terminal| termios::tcgetattr(terminal).ok());
    settings.is_some_and(|settings| !settings.local_modes.contains(LocalModes::ICANON))
}

fn ask(request: &PermissionRequest) -> io::Result<Approval> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    if request.action == Action::Connect && program_reads_keys() {
        return Ok(Approval::Deny { message: None });
    }
    let mut terminal = File::options().read(true).write(true).open("/dev/tty")?;
    // What was typed before the question is no answer to it.
    termios::tcflush(&terminal, QueueSelector::IFlush)?;
    let choices =
        if request.suggested_rule.is_some() { "[y]es, [a]lways, [N]o" } else { "[y]es, [N]o" };
    let command = request.input["command"].as_str().unwrap_or_default();
    let why = printable(&format!("{} ({}, {})", request.reason, request.rule, request.source));
    let (sender, keys) = mpsc::channel();
    let mut detour = lock(&DETOUR);
    detour.to_prompt = detour.is_relayed.then_some(sender);
    let is_relayed = detour.is_relayed;
    drop(detour);
    write!(terminal, "\rtoolcell: {why}\r\n  {}\r\nAllow it? {choices}: ", printable(command))?;

    let mut answer = String::new();
    if is_relayed {
        answer.extend(keys.iter().take_while(|key| !key.is_ascii_control()).map(char::from));
        write!(terminal, "{answer}\r\n")?;
    } else {
        BufReader::new(terminal).read_line(&mut answer)?;
    }
    Ok(match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Approval::Allow { remember: None },
        "a" | "always" => Approval::Allow { remember: Some(Remember::Local) },
        _ => Approval::Deny { message: None },
    })
}
