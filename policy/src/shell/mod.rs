//! What a shell command would run and touch, as far as its text tells.

mod forms;
mod operands;
mod parse;
mod read_only;
mod rough;
mod scripts;
mod state;
mod word;

use std::path::Path;
use std::rc::Rc;

pub(crate) use self::forms::{
    GIT_VALUED_OPTIONS, allow_forms, exec_forms, is_harmless_variable, restriction_forms,
    unwrap_all,
};
pub(crate) use self::operands::{Operand, is_plain_file_command, operands, removal_targets};
pub(crate) use self::read_only::{is_read_only, needs_exact_rule};
pub(crate) use self::scripts::{is_interpreter, scripts_run_by};
pub use self::state::may_change_shell;
pub(crate) use self::word::Word;
use crate::files::Access;

/// The longest shell command, in bytes. A longer one is refused without being read.
pub const MAX_COMMAND_BYTES: usize = 4 << 20;
/// A longer command is never understood, as in Claude Code.
const MAX_UNDERSTOOD_BYTES: usize = 10_000;
/// How far `sh -c` and `eval` are followed into each other.
const MAX_NESTING: usize = 4;
/// No `cd` to a longer path can succeed.
const MAX_PATH_BYTES: usize = 4095;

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
    Moved(Rc<Path>),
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
}

impl Script {
    /// `text`, if the grammar accounts for all of it.
    pub fn understood(text: &str) -> Option<Self> {
        (text.len() <= MAX_UNDERSTOOD_BYTES)
            .then(|| parse::parse(text, Dir::Start).script)
            .filter(|script| script.doubt.is_none())
    }

    /// Shows `visit` all that `text` may run, a part at a time: the grammar's reading, a rough one
    /// where that cannot be trusted, and what either hands to `sh -c` or `eval`. Returns the first.
    pub fn walk(text: &str, mut visit: impl FnMut(&Self)) -> Self {
        Self::walk_in(text, Dir::Start, 0, &mut visit)
    }

    fn walk_in(text: &str, dir: Dir, depth: usize, visit: &mut dyn FnMut(&Self)) -> Self {
        let parse::Parsed { mut script, unclear } = parse::parse(text, dir);
        if text.len() > MAX_UNDERSTOOD_BYTES {
            script.doubt = Some("it is longer than 10,000 characters");
        }
        // Substitutions repeat their text in the words around them, so the total is capped too.
        let mut budget = if depth < MAX_NESTING { 2 * text.len() } else { 0 };
        let walk_nested = |nested: Vec<(String, Dir)>, visit: &mut dyn FnMut(&Self)| {
            for (text, dir) in nested {
                Self::walk_in(&text, dir, depth + 1, visit);
            }
        };
        visit(&script);
        walk_nested(script.nested(&mut budget), visit);
        for text in unclear {
            rough::cut(text, &mut |part| {
                visit(&part);
                let nested = part.nested(&mut budget);
                drop(part);
                walk_nested(nested, visit);
            });
        }
        script
    }

    /// The scripts that it hands to `sh -c` or `eval`, as far as they fit into `budget` bytes.
    fn nested(&self, budget: &mut usize) -> Vec<(String, Dir)> {
        let inner = |command: &Simple| {
            let text = forms::inner_script(unwrap_all(&command.words))?;
            *budget = budget.checked_sub(text.len().max(1))?;
            Some((text, command.dir.clone()))
        };
        self.commands.iter().filter_map(inner).collect()
    }

    /// Adds a command that runs in `dir`, and moves `dir` to where the next one runs.
    fn add(&mut self, dir: &mut Dir, assignments: Vec<Word>, words: Vec<Word>) {
        let next = match unwrap_all(&words) {
            [name, rest @ ..] if matches!(name.text.as_str(), "cd" | "pushd") => dir.after_cd(rest),
            [name, ..] if name.text == "popd" => Dir::Unknown,
            _ => dir.clone(),
        };
        self.commands.push(Simple { assignments, words, dir: std::mem::replace(dir, next) });
    }
}

impl Dir {
    fn after_cd(&self, arguments: &[Word]) -> Self {
        let target = arguments.iter().find(|word| !word.text.starts_with('-'));
        let is_known = |word: &&Word| {
            word.is_fixed() && !word.raw.starts_with('~') && word.text.len() <= MAX_PATH_BYTES
        };
        match (self, target.filter(is_known)) {
            (Self::Start, Some(target)) if target.text == "." => Self::Start,
            (Self::Moved(dir), Some(target)) if dir.as_os_str().len() < 1024 => {
                Self::Moved(dir.join(&target.text).into())
            }
            (_, Some(target)) if *self == Self::Start || target.text.starts_with('/') => {
                Self::Moved(Path::new(&target.text).into())
            }
            _ => Self::Unknown,
        }
    }
}

/// The words of the last program that a shell command runs, if the command is understood.
pub fn last_command(text: &str) -> Option<Vec<String>> {
    let script = Script::understood(text)?;
    Some(unwrap_all(&script.commands.last()?.words).iter().map(|word| word.text.clone()).collect())
}
