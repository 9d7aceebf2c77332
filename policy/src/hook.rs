//! A hook, as the settings define it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::locations::Locations;
use crate::rule::Rules;
use crate::shell::{Script, is_interpreter, unwrap_all};

/// The moments of a call at which hooks run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookEvent {
    /// Before the decision.
    PreToolUse,
    /// Before the user is asked.
    PermissionRequest,
    /// After a call that succeeded.
    PostToolUse,
    /// After a call that failed.
    PostToolUseFailure,
}

impl HookEvent {
    pub(crate) const ALL: [Self; 4] =
        [Self::PreToolUse, Self::PermissionRequest, Self::PostToolUse, Self::PostToolUseFailure];

    /// Its name in settings and in a hook's input.
    pub fn name(self) -> &'static str {
        match self {
            Self::PreToolUse => "PreToolUse",
            Self::PermissionRequest => "PermissionRequest",
            Self::PostToolUse => "PostToolUse",
            Self::PostToolUseFailure => "PostToolUseFailure",
        }
    }
}

/// What a hook runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookProgram {
    /// A script for a shell.
    Shell(String),
    /// A program and its arguments, with no shell.
    Exec(Vec<String>),
    /// A handler of this type, which toolcell cannot run.
    Unsupported(String),
}

#[derive(Clone, Debug)]
pub(crate) enum ToolMatcher {
    Any,
    Names(Vec<String>),
    Regex(regress::Regex),
}

/// One handler of one event.
#[derive(Clone, Debug)]
pub struct Hook {
    /// When it runs.
    pub event: HookEvent,
    /// What it runs.
    pub program: HookProgram,
    /// How long it may take.
    pub timeout: Duration,
    /// Whether the call goes on without waiting for it.
    pub is_async: bool,
    /// Whether the model is told if it then exits with 2.
    pub wakes_model: bool,
    /// Whether any status but 0 blocks, and not only 2.
    pub blocks_on_failure: bool,
    /// The file that defines it.
    pub source: String,
    pub(crate) matcher: ToolMatcher,
    /// Its `if` rule.
    pub(crate) condition: Option<Rules>,
}

impl Hook {
    pub(crate) fn matches_tool(&self, tool: &str) -> bool {
        match &self.matcher {
            ToolMatcher::Any => true,
            ToolMatcher::Names(names) => names.iter().any(|name| name == tool),
            ToolMatcher::Regex(regex) => regex.find(tool).is_some(),
        }
    }

    /// Whether running one makes running the other needless.
    pub(crate) fn acts_like(&self, other: &Self) -> bool {
        let manner =
            |hook: &Self| (hook.event, hook.is_async, hook.wakes_model, hook.blocks_on_failure);
        self.program == other.program && manner(self) == manner(other)
    }
}

impl HookProgram {
    /// The existing files that it runs, as far as its text tells.
    pub(crate) fn scripts(&self, locations: &Locations) -> Vec<PathBuf> {
        let commands: Vec<Vec<String>> = match self {
            Self::Shell(text) => {
                let mut commands = Vec::new();
                Script::walk(text, |part| {
                    commands.extend(part.commands.iter().map(|command| {
                        unwrap_all(&command.words).iter().map(|word| word.text.clone()).collect()
                    }));
                });
                commands
            }
            Self::Exec(argv) => vec![argv.clone()],
            Self::Unsupported(_) => Vec::new(),
        };
        let existing = |word: &String| {
            let starts = [
                ("$CLAUDE_PROJECT_DIR/", &locations.workdir),
                ("${CLAUDE_PROJECT_DIR}/", &locations.workdir),
                ("~/", &locations.home),
                ("$HOME/", &locations.home),
                ("${HOME}/", &locations.home),
            ];
            let expanded =
                starts.iter().find_map(|(start, dir)| Some(dir.join(word.strip_prefix(start)?)));
            Some(crate::files::normalize(&expanded.unwrap_or_else(|| locations.workdir.join(word))))
                .filter(|path| path.is_file())
        };
        let mut scripts = Vec::new();
        for (program, arguments) in commands.iter().filter_map(|words| words.split_first()) {
            let name =
                Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or_default();
            scripts.extend(existing(program).filter(|_| program.contains('/')));
            if is_interpreter(name) || program == "." {
                scripts.extend(arguments.iter().find_map(existing));
            }
        }
        scripts
    }
}
