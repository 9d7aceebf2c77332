//! `toolcell run`: one command in a cell, as if it had been run directly.

mod prompt;
mod streams;
mod tap;
mod terminal;

use std::io::{self, Write};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use toolcell_executor::{Cell, Error, Finished, Process, Program, SpawnError, Status};

use self::prompt::Prompt;
use self::streams::Wiring;
use self::tap::Tap;
use self::terminal::Terminal;
use crate::cli::RunArguments;
use crate::output::{complain, warn, warn_about};

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const FORWARDED_SIGNALS: [i32; 6] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2];

/// Returns the status to exit with. An error means that the command did not run.
pub async fn run(arguments: RunArguments) -> Result<u8, Error> {
    let mut options = arguments.cell.into_options()?;
    options.approvals = Prompt::is_available();
    let accepted = options.accept_unenforced.clone();
    let cell = Cell::open(options, Prompt).await?;
    warn_about(&cell, &accepted);
    let program = arguments.command[0].clone();
    let mut signals = listen_for_signals()?;
    let wiring = Wiring::new(cell.redactor().is_active())?;
    let mut command = Program::new(arguments.command);
    (command.streams, command.terminal) = (wiring.streams(), wiring.terminal_size());
    let spawned = tokio::select! {
        spawned = cell.start(command) => spawned,
        signal = next_ending_signal(&mut signals) => return Ok(exit_status(Status::Signal(signal))),
    };
    for note in &cell.take_notes() {
        warn(note);
    }
    let mut running = match spawned {
        Ok(running) => running,
        Err(Error::Refused(why)) => {
            complain(why);
            return Ok(CANNOT_RUN);
        }
        Err(error) => {
            let Some(&SpawnError::Exec(errno)) = error.spawn_error() else { return Err(error) };
            let (status, advice) = match errno {
                libc::ENOENT => {
                    (NOT_FOUND, "; if the host has it, show its folder with --allow-read")
                }
                _ => (CANNOT_RUN, ""),
            };
            let cause = io::Error::from_raw_os_error(errno);
            complain(format_args!("cannot run {program:?} in the cell: {cause}{advice}"));
            return Ok(status);
        }
    };
    let tap = Tap::new(cell.redactor().clone());
    let master = running.process().take_terminal();
    let terminal = master.map(|master| Terminal::attach(master, tap.clone())).transpose()?;
    let relays = wiring.start(&tap)?;

    forward_signals_until_exit(running.process(), signals, terminal.as_ref()).await;
    if running.wait().await.left_processes {
        cell.close().await;
    }
    drop(terminal);
    let delivered = relays.finish();
    let newest = tap.newest();
    let Finished { exit, report, remarks, audit_error, .. } = running.finish(&newest).await;
    if !remarks.is_empty() && !newest.is_empty() && !newest.ends_with('\n') {
        let _ = io::stderr().write_all(b"\n");
    }
    remarks.iter().for_each(complain);
    cell.leave().await;
    if let Some(error) = audit_error {
        complain(error);
        return Ok(exit.status.shell_code().max(1) as u8);
    }
    if let Err(error) = delivered {
        complain(format_args!("cannot write the command's output: {error}"));
        return Ok(exit.status.shell_code().max(1) as u8);
    }
    let has_failed_unawares = report.has_lost_writes || exit.has_passed_disk_limit;
    Ok(exit_status(exit.status).max(has_failed_unawares.into()))
}

/// A shell stops its loop or script only if its child dies of SIGINT, and not on status 130.
fn exit_status(status: Status) -> u8 {
    if status == Status::Signal(libc::SIGINT) {
        let _ = signal_hook::low_level::emulate_default_handler(libc::SIGINT);
    }
    status.shell_code() as u8
}

async fn next_ending_signal(signals: &mut mpsc::UnboundedReceiver<i32>) -> i32 {
    loop {
        match signals.recv().await {
            Some(libc::SIGWINCH) => {}
            signal => return signal.unwrap_or(libc::SIGTERM),
        }
    }
}

fn listen_for_signals() -> io::Result<mpsc::UnboundedReceiver<i32>> {
    let (sender, signals) = mpsc::unbounded_channel();
    for number in FORWARDED_SIGNALS.into_iter().chain([libc::SIGWINCH]) {
        let mut arrivals = signal(SignalKind::from_raw(number))?;
        let sender = sender.clone();
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() && sender.send(number).is_ok() {}
        });
    }
    Ok(signals)
}

async fn forward_signals_until_exit(
    process: &mut Process,
    mut signals: mpsc::UnboundedReceiver<i32>,
    terminal: Option<&Terminal>,
) {
    loop {
        let signal = tokio::select! {
            _ = process.wait() => return,
            Some(signal) = signals.recv() => signal,
        };
        if signal != libc::SIGWINCH {
            process.signal(signal);
            // A command that has stopped would never act on it.
            process.signal(libc::SIGCONT);
        } else if let Some(terminal) = terminal {
            terminal.resize();
        }
    }
}
