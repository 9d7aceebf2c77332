//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser};
use serde_json::json;
use toolcell_executor::{CellOptions, Error, Given, LimitOptions, Mode, Writes};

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
    Serve(RuleArguments),
    /// Run one command in a cell
    #[command(
        after_help = "The exit status is the command's; 125 if the cell cannot start, 126 if the \
                            command cannot be run, 127 if it is not found.\n\n\
                            Example:\n  toolcell run --mode plan --memory-mb 2048 -- make test"
    )]
    Run(Box<RunArguments>),
    /// Print the decision on a tool call, and why
    #[command(after_help = "Example:\n  toolcell explain Bash 'git push'")]
    Explain(ExplainArguments),
    /// Check settings files for errors, secrets and doubtful rules
    #[command(
        after_help = "The exit status is 1 if there is an error, or with --strict a warning or no file to check."
    )]
    Check(CheckArguments),
    /// Write a starting policy to .claude/settings.json, unless that exists
    Init(InitArguments),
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

#[derive(Args)]
pub struct RuleArguments {
    /// Trusted settings, as a file or as JSON
    #[arg(long, value_name = "FILE|JSON", help_heading = "Rules")]
    settings: Vec<String>,
    /// Add an allow rule, such as 'Edit(src/**)'
    #[arg(long, value_name = "RULE", help_heading = "Rules")]
    allow: Vec<String>,
    /// Add an ask rule
    #[arg(long, value_name = "RULE", help_heading = "Rules")]
    ask: Vec<String>,
    /// Add a deny rule, such as 'Read(.env)'
    #[arg(long, value_name = "RULE", help_heading = "Rules")]
    deny: Vec<String>,
}

#[derive(Args)]
pub struct PolicyArguments {
    /// The folder that the cell may change
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// default, acceptEdits, plan, dontAsk or bypassPermissions; in plan the folder is read-only
    #[arg(long)]
    mode: Option<Mode>,
    #[command(flatten)]
    rules: RuleArguments,
    /// The settings files to load; "" for none [default: user,project,local]
    #[arg(long, value_name = "LIST", help_heading = "Rules")]
    setting_sources: Option<String>,
    /// Let the project's settings widen the cell and define hooks
    #[arg(long, help_heading = "Rules")]
    trust_project: bool,
}

#[derive(Args)]
pub struct CellArguments {
    #[command(flatten)]
    policy: PolicyArguments,
    /// Run hooks on the host, unconfined
    #[arg(long, help_heading = "Rules")]
    hooks_on_host: bool,
    /// direct does without the write broker: native speed, fewer guarantees
    #[arg(long, value_parser = ["brokered", "direct"], default_value = "brokered")]
    writes: String,
    /// Do without a protection that this host cannot give, and without the warning about it
    #[arg(long, value_name = "NAME")]
    accept_unenforced: Vec<String>,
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

impl RuleArguments {
    pub fn into_settings(self) -> Result<Vec<Given>, Error> {
        let Self { settings, allow, ask, deny } = self;
        let mut given = vec![Given::Inline(
            "command line".into(),
            json!({ "permissions": { "allow": allow, "ask": ask, "deny": deny } }),
        )];
        // The last one named ranks highest.
        for text in settings.into_iter().rev() {
            given.push(match text.trim_start().starts_with('{') {
                true => Given::Inline(
                    "--settings".into(),
                    serde_json::from_str(&text).map_err(invalid("--settings"))?,
                ),
                false => Given::File(std::path::absolute(text)?),
            });
        }
        Ok(given)
    }
}

fn invalid(name: &'static str) -> impl Fn(serde_json::Error) -> Error {
    move |error| Error::InvalidOption { name, cause: error.to_string() }
}

impl PolicyArguments {
    pub fn into_options(self) -> Result<CellOptions, Error> {
        let mut options = CellOptions::new(std::path::absolute(self.workdir)?);
        let sources = self
            .setting_sources
            .map(|list| serde_json::from_value(list.split_terminator(',').collect()));
        options.setting_sources = sources.transpose().map_err(invalid("--setting-sources"))?;
        options.more_settings = self.rules.into_settings()?;
        (options.mode, options.trust_project) = (self.mode, self.trust_project);
        Ok(options)
    }
}

impl CellArguments {
    pub fn into_options(self) -> Result<CellOptions, Error> {
        let Self {
            policy,
            hooks_on_host,
            writes,
            accept_unenforced,
            env,
            memory_mb,
            processes,
            cpus,
            file_mb,
            tmp_mb,
        } = self;
        let mut options = policy.into_options()?;
        (options.hooks_on_host, options.accept_unenforced) = (hooks_on_host, accept_unenforced);
        options.writes = Some(if writes == "direct" { Writes::Direct } else { Writes::Brokered });
        options.limits = LimitOptions { memory_mb, processes, cpus, file_mb, tmp_mb };
        options.env.extend(env.into_iter().filter_map(|entry| match entry.split_once('=') {
            Some((name, value)) => Some((name.to_owned(), value.to_owned())),
            None => std::env::var(&entry).ok().map(|value| (entry, value)),
        }));
        Ok(options)
    }
}
