//! Joins the user's terminal to the cell's own. The command never holds the user's, so it cannot
//! type into the shell that runs after it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, Termios, Winsize};

use super::prompt::DETOUR;
use super::tap::{Tap, for_each_chunk};
use crate::lock;

pub struct Terminal {
    master: File,
    output: Option<JoinHandle<io::Result<()>>>,
    /// The user's settings, if they were changed.
    saved: Option<Termios>,
}

/// Passes keys to the command, or to a question while one is open.
struct Keys(File);

impl Write for Keys {
    fn write(&mut self, keys: &[u8]) -> io::Result<usize> {
        let prompt = lock(&DETOUR).to_prompt.clone();
        let is_taken =
            prompt.is_some_and(|prompt| keys.iter().all(|&key| prompt.send(key).is_ok()));
        // Ctrl-C refuses the question, and is meant for the command as well.
        if is_taken && !keys.contains(&0x03) { Ok(keys.len()) } else { self.0.write(keys) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn users_terminal() -> BorrowedFd<'static> {
    [stdout(), stderr()].into_iter().find(IsTerminal::is_terminal).unwrap_or(stdin())
}

pub fn size() -> Winsize {
    let usual = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcgetwinsize(users_terminal()).unwrap_or(usual)
}

/// In the background, reading the terminal or changing its settings would stop this process.
fn owns_keyboard() -> bool {
    stdin().is_terminal()
        && termios::tcgetpgrp(stdin()).ok().is_none_or(|group| group == rustix::process::getpgrp())
}

impl Terminal {
    pub fn attach(master: OwnedFd, tap: Tap) -> io::Result<Self> {
        let mut terminal = Self { master: master.into(), output: None, saved: None };
        // In a pipeline another program, such as a pager, shares the terminal and its settings.
        if owns_keyboard() && stdout().is_terminal() {
            let saved = termios::tcgetattr(stdin())?;
            let mut raw = saved.clone();
            raw.make_raw();
            termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
            terminal.saved = Some(saved);
        } else {
            // The user's terminal goes on echoing and ending lines, so the cell's must not.
            let mut plain = termios::tcgetattr(&terminal.master)?;
            plain.local_modes.remove(LocalModes::ECHO);
            plain.output_modes.remove(OutputModes::OPOST);
            termios::tcsetattr(&terminal.master, OptionalActions::Now, &plain)?;
        }

        if owns_keyboard() {
            let keyboard = File::from(stdin().try_clone_to_owned()?);
            let mut keys = Keys(terminal.master.try_clone()?);
            let mut detour = lock(&DETOUR);
            detour.is_relayed = true;
            detour.terminal = Some(terminal.master.try_clone()?);
            drop(detour);
            // A terminal that is not raw turns Ctrl-D into an empty read; pass it on as typed.
            thread::Builder::new().spawn(move || {
                for_each_chunk(&keyboard, |typed| keys.write_all(typed))
                    .and_then(|()| keys.write_all(b"\x04"))
            })?;
        }
        let master = terminal.master.try_clone()?;
        let screen = File::from(users_terminal().try_clone_to_owned()?);
        terminal.output = Some(thread::Builder::new().spawn(move || tap.copy(master, screen))?);
        Ok(terminal)
    }

    pub fn resize(&self) {
        // The command may have exited already.
        let _ = termios::tcsetwinsize(&self.master, size());
    }
}

impl Drop for Terminal {
    /// Shows the last output, which ends when no process has the cell's terminal open.
    fn drop(&mut self) {
        drop(self.output.take().map(JoinHandle::join));
        if let Some(saved) = &self.saved {
            let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, saved);
        }
    }
}
