//! The `toolcell` command. It only translates: decisions and walls live in the libraries.

mod cli;
mod commands;
mod launch;
mod mcp;
mod output;
mod rpc;
mod sessions;
mod stdio;
mod switchboard;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::{CommandFactory, Parser};
use toolcell_executor::Error;

use cli::{Cli, Subcommand};

/// The status when toolcell itself fails, as `env`, `timeout` and `docker run` use it.
const CANNOT_START: u8 = 125;

fn main() -> ExitCode {
    toolcell_executor::become_cell_if_asked();

    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            output::show_usage(&usage);
            // Status 2 from `run` would pass for the command's own.
            let is_run = std::env::args_os().nth(1).is_some_and(|word| word == "run");
            return ExitCode::from(if is_run && usage.use_stderr() {
                CANNOT_START
            } else {
                usage.exit_code() as u8
            });
        }
    };
    toolcell_executor::raise_descriptor_limit();
    let _delegation = cli.command.opens_cells().then(toolcell_executor::Delegation::adopt);
    // One thread: the work happens in the cells, and a hop between threads costs more than a call's share.
    // Large requests leave it by way of a `Lane`.
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return fail(&error),
    };
    let status: Result<u8, Error> = runtime.block_on(async {
        match cli.command {
            Subcommand::Serve(arguments) => commands::serve::run(*arguments).await,
            Subcommand::Mcp(arguments) => mcp::serve(arguments.into_options()?).await.map(|()| 0),
            Subcommand::Claude(arguments) => launch::claude::run(*arguments).await,
            Subcommand::Codex(arguments) => launch::codex::run(*arguments).await,
            Subcommand::Bridge(arguments) => Ok(launch::bridge::run(arguments)),
            Subcommand::Log(arguments) => commands::log::run(&arguments),
            Subcommand::Schema => {
                output::say(format_args!("{:#}", rpc::schema::document()));
                Ok(0)
            }
            Subcommand::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "toolcell", &mut script);
                output::say(String::from_utf8_lossy(&script));
                Ok(0)
            }
            Subcommand::Man { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
                .map(|()| 0)
                .map_err(|error| Error::InvalidOption {
                    name: "FOLDER",
                    cause: format!("{}: {error}", folder.display()),
                }),
            Subcommand::Run(arguments) => commands::run::run(*arguments).await,
            Subcommand::History(arguments) => Ok(commands::history::history(arguments)),
            Subcommand::Diff(arguments) => Ok(commands::history::diff(&arguments)),
            Subcommand::Undo(arguments) => Ok(commands::history::undo(&arguments)),
            Subcommand::Redo(arguments) => Ok(commands::history::redo(&arguments)),
            Subcommand::Explain(arguments) => commands::explain::run(*arguments),
            Subcommand::Check(arguments) => Ok(commands::check::run(arguments)?),
            Subcommand::Cache(arguments) => Ok(commands::cache::run(arguments)?),
            Subcommand::Doctor(arguments) => commands::doctor::run(arguments).await,
            Subcommand::Init(arguments) => Ok(commands::init::run(arguments)?),
        }
    });
    // A thread may be blocked in a read of standard input, which must not delay the exit.
    runtime.shutdown_background();
    status.map_or_else(|error| fail(&error), ExitCode::from)
}

fn fail(error: &dyn std::error::Error) -> ExitCode {
    output::complain(error);
    ExitCode::from(CANNOT_START)
}

/// Our locks guard plain data that is whole between statements, so a panic elsewhere is no reason to stop.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
