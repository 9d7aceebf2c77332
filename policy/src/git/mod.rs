//! git's own files, as far as they can make the host's git run something or must know of hidden files.

mod config;
mod excludes;
mod harmless;
mod programs;
mod sequencer;

pub use self::config::{GitEntry, GitSetting, parse_git_config, parse_git_entries};
pub use self::harmless::is_harmless_git_change;
pub use self::sequencer::{
    IN_CELL_VARIABLE, is_harmless_git_strategy, is_harmless_sequencer_options, rebase_todo_for_host,
};
