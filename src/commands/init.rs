//! `toolcell init`: a starting policy.

use std::fs::{self, File};
use std::io::{self, Write};

use crate::cli::InitArguments;
use crate::output::{complain, printable, say};

const STARTING_POLICY: &str = include_str!("starting-policy.json");

pub fn run(arguments: InitArguments) -> io::Result<u8> {
    if arguments.print {
        say(STARTING_POLICY.trim_end());
        return Ok(0);
    }
    let dir = arguments.workdir.join(".claude");
    let path = dir.join("settings.json");
    let create = || {
        match fs::create_dir(&dir) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        File::create_new(&path)?
            .write_all(STARTING_POLICY.as_bytes())
            .inspect_err(|_| drop(fs::remove_file(&path)))
    };
    match create() {
        Ok(()) => {
            say(printable(&format!("Wrote {}. Try: toolcell explain Read .env", path.display())));
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            complain(format_args!(
                "{} exists and is unchanged; `toolcell init --print` shows the starting policy",
                path.display()
            ));
            return Ok(1);
        }
        Err(error) => {
            let message = format!("cannot write {}: {error}", path.display());
            return Err(io::Error::new(error.kind(), message));
        }
    }
    Ok(0)
}
