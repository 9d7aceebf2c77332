//! The flags of the launchers, and of the bridge that their agents call.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use super::cell::CellArguments;

#[derive(Args)]
pub struct LaunchArguments {
    /// Start nothing, and print a command that starts the agent in the same way
    #[arg(long)]
    pub print: bool,
    /// Serve the agent that is this process's parent, which was started as --print says
    #[arg(long, hide = true, value_name = "DIR", conflicts_with = "print")]
    pub serve_parent: Option<PathBuf>,
    #[command(flatten)]
    pub cell: CellArguments,
    /// The agent's own arguments; put -- before them if the first is a flag
    #[arg(trailing_var_arg = true, value_name = "ARGUMENT")]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct BridgeArguments {
    /// The launcher's folder
    pub dir: PathBuf,
    #[command(subcommand)]
    pub role: BridgeRole,
}

#[derive(clap::Subcommand)]
pub enum BridgeRole {
    /// Join the standard streams to the launcher
    Pipe,
    /// Be the hook that stops whatever the launcher's plugin has not seen
    Gate,
    /// Be the shell of Claude Code's hooks and skills
    Shell {
        #[arg(long)]
        hooks_on_host: bool,
        #[arg(last = true)]
        script: String,
    },
    /// Run a hook that has no shell
    Hook {
        #[arg(last = true, required = true)]
        argv: Vec<String>,
    },
}
