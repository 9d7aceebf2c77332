//! `toolcell log`: an audit log for people.

mod entry;
mod filter;
mod markdown;
mod reader;
mod timeline;
mod totals;

use std::io;

use toolcell_executor::Error;

use self::reader::Reader;
use self::timeline::Timeline;
use self::totals::Totals;
pub use self::totals::closing_lines;
use crate::cli::LogArguments;
use crate::output::say;
use crate::sessions::Sessions;

pub fn run(arguments: &LogArguments) -> Result<u8, Error> {
    let latest = || Sessions::latest_log(&std::env::current_dir().ok()?);
    let file = arguments.file.clone().or_else(latest).ok_or_else(|| {
        io::Error::other(
            "no launcher has left a log for this folder; name the file that --audit-log wrote",
        )
    })?;
    let mut reader = Reader::open(&file, arguments.follow)?;
    let (mut totals, mut timeline) = (Totals::default(), Timeline::new(arguments.full));
    while let Some(entry) = reader.next_entry()? {
        match filter::apply(arguments, entry) {
            Some(entry) if arguments.markdown => totals.add(&entry),
            Some(entry) => timeline.show(entry),
            None => {}
        }
    }
    if arguments.markdown {
        say(markdown::render(&totals));
    }
    Ok(reader.is_damaged.into())
}
