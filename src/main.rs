//! The `toolcell` command. It only translates: decisions and walls live in the libraries.

mod cli;
mod rpc;
mod run;

use std::process::ExitCode;

use clap::Parser;

use cli::{Cli, Subcommand};

/// The status when toolcell itself fails, as `env`, `timeout` and `docker run` use it.
const CANNOT_START: u8 = 125;

fn main() -> ExitCode {
    toolcell_executor::become_cell_if_asked();

    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            // Status 2 from `run` would pass for the command's own.
            let is_run = std::env::args_os().nth(1).is_some_and(|word| word == "run");
            return ExitCode::from(if is_run && usage.use_stderr() {
                CANNOT_START
            } else {
                usage.exit_code() as u8
            });
        }
    };
    // One thread: the work happens in the cells, and a hop between threads costs more than a call's share.
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return fail(&error),
    };
    let status = match cli.command {
        Subcommand::Serve => runtime
            .block_on(rpc::serve_stdio())
            .map_or_else(|error| fail(&error), |()| ExitCode::SUCCESS),
        Subcommand::Run(arguments) => {
            runtime.block_on(run::run(arguments)).map_or_else(|error| fail(&error), ExitCode::from)
        }
    };
    // A thread may be blocked in a read of standard input, which must not delay the exit.
    runtime.shutdown_background();
    status
}

fn fail(error: &dyn std::error::Error) -> ExitCode {
    eprintln!("toolcell: {error}");
    ExitCode::from(CANNOT_START)
}
