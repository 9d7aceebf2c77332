//! The files that a shell command names.

use std::path::{Path, PathBuf};

use super::Question;
use super::bash::shown;
use super::file::Target;
use crate::credentials::{CredentialSource, Mask};
use crate::files::{Access, normalize};
use crate::obstacle::Obstacle;
use crate::policy::Policy;
use crate::shell::{self, Dir, Operand, Script, Simple, Word};
use crate::verdict::Verdict;

/// Each costs a look at the file system, so a command that names more is not understood.
pub(super) const MAX_FILES: usize = 256;
const NOT_FILES: [&str; 5] = ["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty"];

/// A file that a command names.
pub(super) struct Named {
    pub target: Target,
    /// Named by `>` or `tee`, where writing it is the whole point.
    pub is_redirect: bool,
}

impl Policy {
    /// The absolute path that a word stands for, if its text tells.
    pub(super) fn path_of(
        &self,
        question: &Question<'_>,
        word: &Word,
        dir: &Dir,
    ) -> Option<PathBuf> {
        let cwd = match dir {
            Dir::Start => Some(question.cwd.to_owned()),
            Dir::Moved(to) => Some(question.cwd.join(to)),
            Dir::Unknown => None,
        };
        let (first, rest) = word.text.split_once('/').unwrap_or((&word.text, ""));
        let (start, rest) = match first {
            "~" if word.raw.starts_with('~') => (self.locations.home.clone(), rest),
            "$HOME" | "${HOME}" if word.expands => (self.locations.home.clone(), rest),
            "$PWD" | "${PWD}" if word.expands => (cwd?, rest),
            _ if word.expands || word.text.is_empty() => return None,
            "" => ("/".into(), rest),
            _ => (cwd?, word.text.as_str()),
        };
        (rest.len() < 4096 && !(word.expands && rest.contains(['$', '`'])))
            .then(|| start.join(rest.trim_start_matches('/')))
    }

    pub(super) fn named_files(
        &self,
        question: &Question<'_>,
        script: &Script,
        most: usize,
    ) -> Vec<Named> {
        let redirected = redirections(script).map(|(word, access, dir)| (word, access, dir, true));
        let operands = script.commands.iter().flat_map(|command| {
            let operands = shell::operands(shell::unwrap_all(&command.words)).into_iter();
            operands.map(|operand| (operand.word, operand.access, &command.dir, false))
        });
        let files = redirected.chain(operands).filter_map(|(word, access, dir, is_redirect)| {
            let target = Target::new(question, &self.path_of(question, word, dir)?, access);
            Some(Named { target, is_redirect })
        });
        let arrivals = script.commands.iter().flat_map(|command| self.arrivals(question, command));
        let is_judged = |named: &Named| !self.reads_masked_copy(&named.target);
        files.filter(is_judged).chain(arrivals).take(most).collect()
    }

    /// Whether only its mask keeps a file from being read. A process then gets the copy, or nothing.
    fn reads_masked_copy(&self, target: &Target) -> bool {
        let is_source = |mask: &Mask| {
            target.names().any(|name| mask.source == CredentialSource::File(name.into()))
        };
        let has_no_other_rule = |name| {
            self.denies_besides_mask(name).next().is_none()
                && self.walls.ask.for_path(Access::Read, name, false).is_none()
        };
        target.access == Access::Read
            && self.credentials.masks.iter().any(is_source)
            && target.names().all(has_no_other_rule)
    }

    /// The files that `cp` or `mv` creates when its last operand is a folder.
    fn arrivals(&self, question: &Question<'_>, command: &Simple) -> Vec<Named> {
        let words = shell::unwrap_all(&command.words);
        let is_transfer = words.first().is_some_and(|name| matches!(name.program(), "cp" | "mv"));
        let mut operands = if is_transfer { shell::operands(words) } else { Vec::new() };
        let folder =
            operands.pop().and_then(|last| self.path_of(question, last.word, &command.dir));
        let Some(folder) =
            folder.filter(|folder| question.files.resolve(folder, Access::Write).is_dir)
        else {
            return Vec::new();
        };
        let arrival = |source: &Operand<'_>| Named {
            target: Target::new(question, &folder.join(source.word.program()), Access::Write),
            is_redirect: false,
        };
        operands.iter().take(MAX_FILES).map(arrival).collect()
    }

    pub(super) fn critical_removal(
        &self,
        question: &Question<'_>,
        script: &Script,
    ) -> Option<Obstacle> {
        let word = script.commands.iter().find_map(|command| {
            let (targets, is_recursive) =
                shell::removal_targets(shell::unwrap_all(&command.words))?;
            targets.into_iter().find(|word| match self.path_of(question, word, &command.dir) {
                Some(path) => {
                    self.is_critical(&normalize(&path), word.globs)
                        || may_be_everything(word, false)
                }
                None => may_be_everything(word, is_recursive),
            })
        })?;
        let reason = format!(
            "removing {} could destroy the project, the home folder or the system",
            shown(&word.raw)
        );
        let hint = "The user must approve it; or name what to remove more narrowly.";
        Some(Obstacle::built_in(Verdict::Ask, "critical rm", reason, hint))
    }

    fn is_critical(&self, path: &Path, globs: bool) -> bool {
        let home = &self.locations.home;
        path.components().count() <= 2
            || self.locations.workdir.starts_with(path)
            || home.starts_with(path)
            || (globs && *path == home.join("*"))
    }
}

/// The files of `<`, `>` and `tee`.
pub(super) fn redirections(script: &Script) -> impl Iterator<Item = (&Word, Access, &Dir)> {
    let teed = script.commands.iter().flat_map(|command| {
        let words = shell::unwrap_all(&command.words);
        let is_tee = words.first().is_some_and(|name| name.program() == "tee");
        let operands = if is_tee { shell::operands(words) } else { Vec::new() };
        operands.into_iter().map(|operand| (operand.word, operand.access, &command.dir))
    });
    let redirected =
        script.redirects.iter().map(|redirect| (&redirect.target, redirect.access, &redirect.dir));
    redirected.chain(teed).filter(|(word, ..)| !NOT_FILES.contains(&word.text.as_str()))
}

/// `"$VAR"/*` is `/*` when the variable is empty, and `"$(cmd)"` can be anything.
fn may_be_everything(word: &Word, is_recursive: bool) -> bool {
    let (first, rest) = word.text.split_once('/').unwrap_or((&word.text, "none"));
    let is_variable = first.starts_with('$') && !first.contains(":?");
    let is_substitution = (word.text.starts_with("$(") && word.text.ends_with(')'))
        || (word.text.starts_with('`') && word.text.ends_with('`'));
    word.expands && ((is_variable && matches!(rest, "" | "*")) || (is_recursive && is_substitution))
}
