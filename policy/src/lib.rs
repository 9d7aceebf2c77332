//! Claude Code's permission rules, from settings files to a decision on one tool call.
//! This crate starts no process.
//!
//! ```
//! use serde_json::json;
//! use toolcell_policy::{Literal, Locations, Mode, Policy, Question, Sources, Verdict};
//!
//! let locations = Locations::new("/srv/repo".into(), "/home/user".into());
//! let sources = Sources::given("example", json!({"permissions": {"deny": ["Bash(git push *)"]}}));
//! let policy = Policy::load(&locations, &sources)?;
//!
//! let input = json!({"command": "make && git -C . push"});
//! let cwd = &locations.workdir;
//! let question = Question { tool: "Bash", input: &input, mode: Mode::Default, cwd, files: &Literal };
//! assert_eq!(policy.decide(&question).verdict, Verdict::Deny);
//! # Ok::<(), toolcell_policy::Problem>(())
//! ```

#![forbid(unsafe_code)]

mod binding;
mod broken_tools;
mod check;
mod credentials;
mod decide;
mod equivalent;
mod excess;
mod file_command;
mod file_tools;
mod files;
mod for_processes;
mod generated;
mod git;
mod guard;
mod hook;
mod locations;
mod mode;
mod network;
mod obstacle;
mod path_text;
mod policy;
mod problem;
mod rule;
mod secrets;
mod settings;
mod shell;
mod stores;
mod verdict;
mod walls;

pub use binding::{Binding, Exemption};
pub use broken_tools::{ToolAction, ToolStep};
pub use check::{check_file, check_tools};
pub use credentials::{
    CredentialSource, Credentials, Mask, MaskError, Masked, OnNoMatch, TlsSettings,
};
pub use decide::{Decision, Question};
pub use equivalent::{Equivalent, with_implied_inputs};
pub use excess::{Excess, ExcessKind};
pub use file_command::FileCommand;
pub use file_tools::{access_of, is_search, path_field_of};
pub use files::{Access, Files, Literal, Place, Resolved, normalize};
pub use for_processes::is_dotenv;
pub use generated::is_usual_build_output;
pub use git::{
    GitCommand, GitEntry, GitSetting, IN_CELL_VARIABLE, is_git_lfs_hook, is_harmless_git_change,
    is_harmless_git_strategy, is_harmless_sequencer_options, parse_git_config, parse_git_entries,
    rebase_todo_for_host,
};
pub use hook::{Hook, HookEvent, HookProgram};
pub use locations::Locations;
pub use mode::{Mode, UnknownMode};
pub use network::{Destination, NetworkRules, Reach, Request};
pub use obstacle::Obstacle;
pub use path_text::{path_from_text, path_to_text};
pub use policy::{Openings, PathGrant, Policy};
pub use problem::{Problem, ProblemKind};
pub use secrets::redact_tokens;
pub use settings::{Given, SettingSource, Sources, read_settings_file, with_allow_rule};
pub use shell::{MAX_COMMAND_BYTES, last_command, may_change_shell};
pub use verdict::Verdict;
pub use walls::Walls;
