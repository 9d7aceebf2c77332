//! `toolcell run`: one command in a cell, as if it had been run directly.

mod streams;
mod terminal;

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use toolcell_executor::{Cell, Exit, NoClient, Process, SpawnError};

use self::streams::Wiring;
use self::terminal::Terminal;
use crate::cli::RunArguments;

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const FORWARDED_SIGNALS: [i32; 6] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2];

/// Returns the status to exit with. An error means that the command did not run.
pub async fn run(arguments: RunArguments) -> Result<u8, toolcell_executor::Error> {
    let cell = Cell::open(arguments.cell.into_options()?, NoClient).await?;
    for warning in cell.warnings() {
        eprintln!("toolcell: warning: {warning}");
    }
    if !cell.unenforced().is_empty() {
        eprintln!("toolcell: warning: not enforced here: {}", cell.unenforced().join(", "));
    }

    let program = arguments.command[0].clone();
    let signals = listen_for_signals()?;
    let wiring = Wiring::new()?;
    let mut process =
        match cell.spawn(arguments.command, &wiring.streams(), wiring.terminal_size()).await {
            Ok(process) => process,
            Err(error) => {
                let Some(&SpawnError::Exec(errno)) = error.spawn_error() else { return Err(error) };
                eprintln!(
                    "toolcell: cannot run {program:?} in the cell: {}",
                    io::Error::from_raw_os_error(errno)
                );
                return Ok(if errno == libc::ENOENT { NOT_FOUND } else { CANNOT_RUN });
            }
        };
    let terminal = process.take_terminal().map(Terminal::attach).transpose()?;
    let relays = wiring.start()?;

    let exit = wait(&mut process, signals, terminal.as_ref()).await;
    if exit.left_processes {
        cell.close().await;
    }
    drop(terminal);
    let delivered = relays.finish();
    if let Some(explanation) = cell.explain_limit(&exit) {
        eprintln!("toolcell: {explanation}");
    }
    if let Err(error) = delivered {
        eprintln!("toolcell: cannot write the command's output: {error}");
        return Ok(exit.status.shell_code().max(1) as u8);
    }
    Ok(exit.status.shell_code() as u8)
}

fn listen_for_signals() -> io::Result<mpsc::UnboundedReceiver<i32>> {
    let (sender, signals) = mpsc::unbounded_channel();
    for number in FORWARDED_SIGNALS.into_iter().chain([libc::SIGWINCH]) {
        let (mut arrivals, sender) = (signal(SignalKind::from_raw(number))?, sender.clone());
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() && sender.send(number).is_ok() {}
        });
    }
    Ok(signals)
}

async fn wait(
    process: &mut Process,
    mut signals: mpsc::UnboundedReceiver<i32>,
    terminal: Option<&Terminal>,
) -> Exit {
    loop {
        tokio::select! {
            exit = process.wait() => return exit,
            Some(signal) = signals.recv() => match signal {
                libc::SIGWINCH => terminal.into_iter().for_each(Terminal::resize),
                _ => process.signal(signal),
            },
        }
    }
}
