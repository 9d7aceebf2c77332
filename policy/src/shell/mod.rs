//! What a shell command would run and touch, as far as its text tells.

mod forms;
mod operands;
mod parse;
mod read_only;
mod state;
mod word;

use std::path::PathBuf;

pub(crate) use self::forms::{
    allow_forms, exec_forms, is_harmless_variable, restriction_forms, unwrap_all,
};
pub(crate) use self::operands::{Operand, is_plain_file_command, operands, removal_targets};
pub(crate) use self::read_only::{is_read_only, needs_exact_rule};
pub use self::state::may_change_shell;
pub(crate) use self::word::Word;
use crate::files::Access;

/// A longer command is never understood, as in Claude Code.
const MAX_UNDERSTOOD_BYTES: usize = 10_000;
/// How far `sh -c` and `eval` are followed into each other.
const MAX_NESTING: usize = 4;

/// A program with its arguments, or an assignment alone.
#[derive(Debug, Default)]
pub(crate) struct Simple {
    pub assignments: Vec<Word>,
    pub words: Vec<Word>,
    pub dir: Dir,
}

#[derive(Debug)]
pub(crate) struct Redirect {
    pub access: Access,
    pub target: Word,
    pub dir: Dir,
}

/// Where earlier `cd` commands have led.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Dir {
    #[default]
    Start,
    /// To be joined to the start.
    Moved(PathBuf),
    Unknown,
}

#[derive(Debug, Default)]
pub(crate) struct Script {
    pub commands: Vec<Simple>,
    pub redirects: Vec<Redirect>,
    /// Pipelines and redirected commands as a whole, for rules such as `Bash(curl * | sh)`.
    pub phrases: Vec<String>,
    /// Why the lists above may be incomplete. Such a script matches no allow rule.
    pub doubt: Option<&'static str>,
    /// The scripts that it hands to `sh -c` or `eval`.
    pub nested: Vec<Script>,
}

impl Script {
    pub fn analyze(text: &str) -> Self {
        Self::analyze_in(text, Dir::Start, 0)
    }

    fn analyze_in(text: &str, dir: Dir, depth: usize) -> Self {
        let mut script = parse::parse(text, dir);
        if text.len() > MAX_UNDERSTOOD_BYTES {
            script.doubt = Some("it is longer than 10,000 characters");
        }
        // Substitutions repeat their text in the words around them, so the total is capped too.
        let mut budget = 2 * text.len();
        for command in script.commands.iter().filter(|_| depth < MAX_NESTING) {
            if let Some(inner) = forms::inner_script(unwrap_all(&command.words))
                .filter(|inner| inner.len() <= budget)
            {
                budget -= inner.len();
                script.nested.push(Self::analyze_in(&inner, command.dir.clone(), depth + 1));
            }
        }
        script
    }

    /// This script and every nested one.
    pub fn with_nested(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.nested.iter().flat_map(Self::with_nested)).collect()
    }
}

impl Dir {
    fn after_cd(&self, arguments: &[Word]) -> Self {
        let target = arguments.iter().find(|word| !word.text.starts_with('-'));
        match (self, target.filter(|word| word.is_fixed() && !word.raw.starts_with('~'))) {
            (Self::Start, Some(target)) if target.text == "." => Self::Start,
            (Self::Moved(dir), Some(target)) if dir.as_os_str().len() < 1024 => {
                Self::Moved(dir.join(&target.text))
            }
            (_, Some(target)) if *self == Self::Start || target.text.starts_with('/') => {
                Self::Moved(target.text.as_str().into())
            }
            _ => Self::Unknown,
        }
    }
}

/// The words of the last program that a shell command runs, if the command is understood.
pub fn last_command(text: &str) -> Option<Vec<String>> {
    let script = Some(Script::analyze(text)).filter(|script| script.doubt.is_none())?;
    Some(unwrap_all(&script.commands.last()?.words).iter().map(|word| word.text.clone()).collect())
}
