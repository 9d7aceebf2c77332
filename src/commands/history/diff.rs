//! A step's patch: byte for byte into a pipe or a file, and coloured and paged on a terminal.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Child, Command, Stdio};

use toolcell_executor::{Error, History, HistoryError};

use crate::output::{Colour, complain, paint, printable};

pub fn show(history: &History, step: Option<u64>) -> Result<u8, Error> {
    if step.is_none() && history.steps()?.iter().all(|step| step.undone) {
        complain(format_args!("there is no step to show in {}", history.workdir().display()));
        return Ok(1);
    }
    let shown = if io::stdout().is_terminal() {
        let mut screen = Screen::default();
        history.diff(step, &mut screen).and(screen.close().map_err(Error::from))
    } else {
        let mut output = BufWriter::new(io::stdout().lock());
        history
            .diff(step, &mut output)
            .and_then(|()| Ok(output.flush().map_err(HistoryError::from)?))
    };
    match shown {
        // The reader has seen enough.
        Err(Error::History(HistoryError::Io(error)))
            if error.kind() == io::ErrorKind::BrokenPipe =>
        {
            Ok(0)
        }
        shown => shown.map(|()| 0),
    }
}

/// Starts the pager with the first line, so that an error or an empty diff opens none.
#[derive(Default)]
struct Screen {
    line: Vec<u8>,
    has_begun: bool,
    pager: Option<Child>,
}

/// `PAGER`, or else `less`, with the options that git gives it.
fn start_pager() -> Option<Child> {
    let mut command = Command::new("less");
    if let Some(pager) = std::env::var_os("PAGER") {
        command = Command::new("sh");
        command.arg("-c").arg(Some(pager).filter(|pager| !pager.is_empty())?);
    }
    let options = std::env::var_os("LESS").map_or("FRX".into(), |mut own| {
        own.push(" -R");
        own
    });
    command.env("LESS", options).stdin(Stdio::piped()).spawn().ok()
}

fn coloured(line: &str) -> String {
    let text = line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    match line.as_bytes() {
        [b' ' | b'\\', ..] | [] => text,
        [b'@', ..] => paint(Colour::Cyan, &text),
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => paint(Colour::Bold, &text),
        [b'+', ..] => paint(Colour::Green, &text),
        [b'-', ..] => paint(Colour::Red, &text),
        _ => paint(Colour::Bold, &text),
    }
}

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.pager = start_pager();
        }
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if self.line.pop_if(|last| *last == b'\n').is_some() {
                let line =
                    coloured(&String::from_utf8_lossy(&std::mem::take(&mut self.line))) + "\n";
                match self.pager.as_mut().and_then(|pager| pager.stdin.as_mut()) {
                    Some(pager) => pager.write_all(line.as_bytes())?,
                    None => io::stdout().write_all(line.as_bytes())?,
                }
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Screen {
    fn close(self) -> io::Result<()> {
        if !self.has_begun {
            complain(
                "that step has changed no file outside .git and the folders that are not covered",
            );
        }
        self.pager.map_or(Ok(()), |mut pager| pager.wait().map(drop))
    }
}
