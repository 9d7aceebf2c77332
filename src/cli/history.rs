//! The flags of the commands that show and reverse steps.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct Project {
    /// The working directory [default: this folder, or the nearest above it that has a history]
    #[arg(long, value_name = "DIR", global = true)]
    pub workdir: Option<PathBuf>,
}

#[derive(Args)]
pub struct HistoryArguments {
    #[command(subcommand)]
    pub action: Option<HistoryAction>,
    #[command(flatten)]
    pub project: Project,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Subcommand)]
pub enum HistoryAction {
    /// Drop every step; the files stay as they are
    Clear,
}

#[derive(Args)]
pub struct DiffArguments {
    /// [default: the step that undo would take back]
    pub step: Option<u64>,
    #[command(flatten)]
    pub project: Project,
}

#[derive(Args)]
pub struct UndoArguments {
    /// Take back this step and all after it [default: only the last]
    pub step: Option<u64>,
    #[command(flatten)]
    pub how: RedoArguments,
}

#[derive(Args)]
pub struct RedoArguments {
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Overwrite what has changed since; it is saved first
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub project: Project,
}
