//! The flags of `toolcell log`.

use std::path::PathBuf;
use std::time::SystemTime;

use clap::Args;

#[derive(Args)]
pub struct LogArguments {
    /// Print a summary in Markdown, for a CI job's page
    #[arg(long, conflicts_with_all = ["follow", "full"])]
    pub markdown: bool,
    /// Cut nothing short, and list every file and program
    #[arg(long)]
    pub full: bool,
    /// Keep showing new lines as they are written
    #[arg(long, short)]
    pub follow: bool,
    /// Only what was refused something
    #[arg(long, help_heading = "Filters")]
    pub refused: bool,
    /// Only what named, changed or was refused this file, or one in this folder; relative to the cell's folder
    #[arg(long, value_name = "PATH", help_heading = "Filters")]
    pub path: Option<PathBuf>,
    /// Only the cell whose id starts like this, or whose folder this is
    #[arg(long, value_name = "ID|DIR", help_heading = "Filters")]
    pub cell: Option<String>,
    /// Only from this time on: 10m or 2h ago, or in UTC 2030-01-31 or '2030-01-31 14:00'
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Filters")]
    pub since: Option<SystemTime>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Filters")]
    pub until: Option<SystemTime>,
    /// What --audit-log wrote [default: the log of this folder's latest `toolcell claude` or `toolcell codex`]
    pub file: Option<PathBuf>,
}

fn time(text: &str) -> Result<SystemTime, &'static str> {
    let ago =
        humantime::parse_duration(text).ok().and_then(|ago| SystemTime::now().checked_sub(ago));
    let completed = ["", ":00", " 00:00:00"].iter().map(|rest| format!("{text}{rest}"));
    let mut times = completed.filter_map(|text| humantime::parse_rfc3339_weak(&text).ok());
    times.next().or(ago).ok_or("write a span such as 10m, or a time such as '2030-01-31 14:00'")
}
