//! git's own files, as far as they can make the host's git run something or must know of hidden files.

mod command;
mod config;
mod excludes;
mod harmless;
mod harmless_keys;
mod lfs;
mod programs;
mod sequencer;

pub use self::command::GitCommand;
pub use self::config::{GitEntry, GitSetting, parse_git_config, parse_git_entries};
pub use self::harmless::is_harmless_git_change;
pub use self::lfs::is_git_lfs_hook;
pub use self::sequencer::{
    IN_CELL_VARIABLE, is_harmless_git_strategy, is_harmless_sequencer_options, rebase_todo_for_host,
};
