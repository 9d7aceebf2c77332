//! The command line.

mod cell;
mod history;
mod launch;
mod log;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, value_parser};
use toolcell_executor::LimitOptions;

use self::cell::{CellArguments, PolicyArguments, RuleArguments};
pub use self::cell::{named, open_audit_log};
pub use self::history::{
    DiffArguments, HistoryAction, HistoryArguments, Project, RedoArguments, UndoArguments,
};
pub use self::launch::{BridgeArguments, BridgeRole, LaunchArguments};
pub use self::log::LogArguments;

/// Runs a coding agent's commands and file edits in a cell that the Linux kernel enforces.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  toolcell claude                              start Claude Code with its tools in a cell
  toolcell codex                               the same for Codex
  toolcell run -- cargo test                   run a command that can change only this folder
  toolcell run --deny 'Read(.env)' -- make     and cannot read .env
  toolcell undo                                take back what the last command changed
  toolcell mcp                                 serve the tools to an MCP client
  toolcell serve                               serve them to your own agent loop
  toolcell doctor                              see what holds on this host"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Subcommand,
}

#[derive(clap::Subcommand)]
// Only the flags of the one that is used are built.
#[command(defer = true)]
pub enum Subcommand {
    /// Start Claude Code, with its Bash and file tools answered by one cell
    #[command(
        after_help = "The exit status is Claude Code's, or 125 if it was not started.\n\nExample:\n  toolcell claude --allow-domain '*.npmjs.org' -- --dangerously-skip-permissions"
    )]
    Claude(Box<LaunchArguments>),
    /// Start Codex, with one cell's tools in place of its own shell and patch tool
    #[command(
        after_help = "The exit status is Codex's, or 125 if it was not started.\n\nExample:\n  toolcell codex --deny 'Read(.env)' -- exec 'fix the failing test'"
    )]
    Codex(Box<LaunchArguments>),
    /// How an agent reaches the cell of its launcher
    #[command(hide = true)]
    Bridge(BridgeArguments),
    /// Serve tool calls as JSON-RPC, on standard input and output or on a socket
    #[command(
        after_help = "Example:\n  toolcell serve --socket /run/user/1000/toolcell --root /srv/work --deny 'Read(//srv/work/**/.env)' --audit-log audit.jsonl"
    )]
    Serve(Box<ServeArguments>),
    /// Serve one cell's tools to an MCP client; the mode is the settings', or else acceptEdits
    #[command(
        after_help = "Example:\n  toolcell mcp --workdir /srv/repo --allow-domain '*.crates.io'"
    )]
    Mcp(Box<CellArguments>),
    /// Run one command in a cell
    #[command(
        after_help = "The exit status is the command's; 125 if the cell cannot start, 126 if the \
                            command cannot be run, 127 if it is not found.\n\n\
                            Example:\n  toolcell run --mode plan --memory-mb 2048 -- make test"
    )]
    Run(Box<RunArguments>),
    /// List the steps that changed this folder
    History(HistoryArguments),
    /// Show what a step changed, as a patch
    #[command(after_help = "Example:\n  toolcell diff 3 | git apply --reverse")]
    Diff(DiffArguments),
    /// Take back the last step, or a step and all after it
    #[command(
        after_help = "The exit status is 1 if there is nothing to undo, a conflict, or an error."
    )]
    Undo(UndoArguments),
    /// Reverse the last undo
    Redo(RedoArguments),
    /// Print the decision on a tool call, and why
    #[command(after_help = "Example:\n  toolcell explain Bash 'git push'")]
    Explain(Box<ExplainArguments>),
    /// Check settings files for errors, secrets and doubtful rules
    #[command(
        after_help = "The exit status is 1 if there is an error, or with --strict a warning or no file to check."
    )]
    Check(CheckArguments),
    /// Write a starting policy to .claude/settings.json, unless that exists
    Init(InitArguments),
    /// Show or clear the package caches and home folders that cells have kept
    Cache(CacheArguments),
    /// Try each protection in a scratch cell, and show how to close each gap
    #[command(
        after_help = "The exit status is 1 if no cell opens or a promised protection fails; a gap alone is 0."
    )]
    Doctor(DoctorArguments),
    /// Show an audit log as a timeline
    #[command(
        after_help = "The exit status is 1 if a line is damaged; one that a crash cut short is only warned of.\n\nExamples:\n  toolcell log --refused --since 1h\n  toolcell log --markdown audit.jsonl >>\"$GITHUB_STEP_SUMMARY\""
    )]
    Log(LogArguments),
    /// Print the JSON-RPC protocol as an OpenRPC document
    Schema,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(toolcell completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(after_help = "Example:\n  toolcell man ~/.local/share/man/man1")]
    Man { folder: PathBuf },
}

impl Subcommand {
    pub fn opens_cells(&self) -> bool {
        matches!(
            self,
            Self::Serve(_)
                | Self::Mcp(_)
                | Self::Run(_)
                | Self::Doctor(_)
                | Self::Claude(_)
                | Self::Codex(_)
        )
    }
}

#[derive(Args)]
pub struct ServeArguments {
    /// Serve many clients on this Unix socket, which only its owner can use
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// With --socket: how long running calls may go on after SIGTERM
    #[arg(long, value_name = "N", default_value_t = 30, requires = "socket")]
    pub drain_seconds: u64,
    /// Append a line of JSON for each call; a call that cannot be logged does not run
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
    #[command(flatten)]
    pub rules: RuleArguments,
    /// Keep every cell inside this folder, or one of several
    #[arg(long, value_name = "DIR", help_heading = "Ceiling")]
    pub root: Vec<PathBuf>,
    /// With --root: give cells your toolchains, git identity and package caches, though they lie outside
    #[arg(long, requires = "root", help_heading = "Ceiling")]
    pub share_toolchains: bool,
    /// The most cells that are open at once [default: 2048, or as many as `ulimit -Hn` has room for]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Ceiling")]
    pub max_cells: Option<u32>,
    /// The most tool calls that run at once
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = value_parser!(u32).range(1..), help_heading = "Ceiling")]
    pub max_calls: u32,
    /// The most memory_mb that a cell can have
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = "Ceiling")]
    max_memory_mb: Option<u64>,
    /// The same for processes
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = "Ceiling")]
    max_processes: Option<u64>,
    /// The same for cpus
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Ceiling")]
    max_cpus: Option<u32>,
    /// The same for file_mb
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = "Ceiling")]
    max_file_mb: Option<u64>,
    /// The same for tmp_mb
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = "Ceiling")]
    max_tmp_mb: Option<u64>,
    /// The same for disk_mb
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = "Ceiling")]
    pub max_disk_mb: Option<u64>,
}

impl ServeArguments {
    pub fn max_limits(&self) -> LimitOptions {
        LimitOptions {
            memory_mb: self.max_memory_mb,
            processes: self.max_processes,
            cpus: self.max_cpus.map(f64::from),
            file_mb: self.max_file_mb,
            tmp_mb: self.max_tmp_mb,
        }
    }

    pub fn has_bounds(&self) -> bool {
        let limits = [
            self.max_memory_mb, self.max_processes, self.max_file_mb, self.max_tmp_mb,
            self.max_disk_mb,
        ];
        !self.root.is_empty() || self.max_cpus.is_some() || limits.iter().any(Option::is_some)
    }
}

#[derive(Args)]
pub struct DoctorArguments {
    /// The isolation to try
    #[arg(long, value_parser = ["auto", "namespaces", "landlock"], default_value = "auto")]
    pub isolation: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct CacheArguments {
    #[command(subcommand)]
    pub action: Option<CacheAction>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Subcommand)]
pub enum CacheAction {
    /// Remove a project's caches
    Clear {
        /// The project's folder
        #[arg(long, value_name = "DIR", default_value = ".")]
        workdir: PathBuf,
        /// Every project
        #[arg(long, conflicts_with = "workdir")]
        all: bool,
        /// Remove the kept home folder too
        #[arg(long)]
        home: bool,
    },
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
pub struct ExplainArguments {
    #[command(flatten)]
    pub policy: PolicyArguments,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// The tool's name, such as Bash, Read or WebFetch
    pub tool: String,
    /// Its command, path or URL, or its whole input as a JSON object
    #[arg(default_value = "{}")]
    pub input: String,
}

#[derive(Args)]
pub struct CheckArguments {
    /// Fail on warnings too
    #[arg(long)]
    pub strict: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// [default: .claude/settings.json, .claude/settings.local.json and .mcp.json]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct InitArguments {
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub workdir: PathBuf,
    /// Print the policy and write nothing
    #[arg(long)]
    pub print: bool,
}
