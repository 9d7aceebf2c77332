//! The command line.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use clap::{Args, Parser};
use toolcell_executor::{CellOptions, LimitOptions, Mode};

/// Runs a coding agent's commands and file edits in a cell that the Linux kernel enforces.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Subcommand,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Serve tool calls as JSON-RPC on standard input and output
    Serve,
    /// Run one command in a cell
    #[command(
        after_help = "The exit status is the command's; 125 if the cell cannot start, 126 if the \
                            command cannot be run, 127 if it is not found.\n\n\
                            Example:\n  toolcell run --mode plan --memory-mb 2048 -- make test"
    )]
    Run(RunArguments),
}

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub cell: CellArguments,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct CellArguments {
    /// The folder that the cell may change [default: the current one]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// default, acceptEdits, plan, dontAsk or bypassPermissions; in plan the folder is read-only
    #[arg(long)]
    mode: Option<Mode>,
    /// Set a variable in the cell, or with NAME alone pass it through
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Memory in use, in MiB [default: half of the host's]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    memory_mb: Option<u64>,
    /// Processes and threads [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    processes: Option<u64>,
    /// CPUs to run on [default: all of up to four, otherwise all but one]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    cpus: Option<f64>,
    /// The size of one file, in MiB [default: 16384]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    file_mb: Option<u64>,
    /// /tmp, /dev/shm and the home folder together, in MiB [default: a quarter of the host's memory]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    tmp_mb: Option<u64>,
}

impl CellArguments {
    pub fn into_options(self) -> io::Result<CellOptions> {
        let Self { workdir, mode, env, memory_mb, processes, cpus, file_mb, tmp_mb } = self;
        let mut options =
            CellOptions::new(std::path::absolute(workdir.unwrap_or_else(|| ".".into()))?);
        options.mode = mode;
        options.limits = LimitOptions { memory_mb, processes, cpus, file_mb, tmp_mb };
        options.env.extend(env.into_iter().filter_map(|entry| match entry.split_once('=') {
            Some((name, value)) => Some((name.to_owned(), value.to_owned())),
            None => std::env::var(&entry).ok().map(|value| (entry, value)),
        }));
        Ok(options)
    }
}
