//! Allows a shell command part by part, where Bash does not run unasked.

use super::bash::shown;
use super::file::Target;
use super::named::redirections;
use super::{Decision, Question};
use crate::files::{Access, normalize};
use crate::mode::Mode;
use crate::policy::Policy;
use crate::rule::Label;
use crate::shell::{self, Dir, Operand, Script, Simple, Word};
use crate::verdict::Verdict;

impl Policy {
    /// Each part needs an allow rule of its own, or must be harmless.
    pub(super) fn permit_parts(
        &self,
        question: &Question<'_>,
        text: &str,
        script: &Script,
    ) -> Decision {
        let mut exact = self.allow.commands.iter().filter(|rule| rule.pattern.is_exact());
        if let Some(rule) = exact.find(|rule| rule.pattern.matches(text)) {
            return Decision::allow_by(&rule.label, shown(text));
        }
        let ask = |reason: String| {
            let escaped = text.replace('*', "\\*").replace('(', "\\(").replace(')', "\\)");
            Decision::unlisted(question.mode, reason, Some(format!("Bash({escaped})")))
        };
        let mut decision = Decision::allow(
            "read-only commands",
            "the command only reads, or edits what the mode allows",
        );
        for command in &script.commands {
            let forms = shell::allow_forms(command);
            match self.rule_for_part(&forms) {
                Some((label, form)) => decision = Decision::allow_by(label, shown(form)),
                None if self.is_harmless(question, command, &forms) => {}
                None => return ask(format!("no rule allows {}", shown(&forms[0].0))),
            }
        }
        for (word, access, dir) in redirections(script) {
            if !self.may_touch(question, word, access, dir) {
                let file = shown(&word.raw);
                return ask(format!("no rule allows the redirection to or from {file}"));
            }
        }
        decision
    }

    fn rule_for_part<'a>(&self, forms: &'a [(String, &[Word])]) -> Option<(&Label, &'a str)> {
        let needs_exact = forms.iter().any(|(_, words)| shell::needs_exact_rule(words));
        forms.iter().find_map(|(form, words)| {
            let is_known_program = words.first().is_none_or(Word::is_fixed);
            let mut rules = self.allow.commands.iter().filter(|rule| rule.pattern.matches(form));
            let may_be_inexact = is_known_program && !needs_exact;
            let rule = rules.find(|rule| rule.pattern.is_exact() || may_be_inexact)?;
            Some((&rule.label, form.as_str()))
        })
    }

    fn is_harmless(
        &self,
        question: &Question<'_>,
        command: &Simple,
        forms: &[(String, &[Word])],
    ) -> bool {
        let Some((_, words @ [name, arguments @ ..])) = forms.last() else {
            // Variables that steer programs are upper case, or have an underscore as `http_proxy` does.
            let is_local = |word: &Word| {
                word.text.split('=').next().is_some_and(|name| {
                    name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
                })
            };
            let mut assignments = command.assignments.iter();
            return assignments.all(|word| is_local(word) || shell::is_harmless_variable(word));
        };
        if !command.assignments.iter().all(shell::is_harmless_variable) {
            return false;
        }
        let open_ended =
            forms.iter().any(|(_, words)| words.first().is_some_and(|name| name.text == "xargs"));
        match (name.text.as_str(), arguments) {
            ("cd", [target]) if target.is_fixed() && !target.text.starts_with('-') => {
                let path = self.path_of(question, target, &command.dir);
                path.is_some_and(|path| {
                    self.is_in_working_dirs(&question.files.resolve(&path, Access::Read).path)
                })
            }
            // Another folder may be another repository, whose config names programs to run.
            ("git", _) if !self.stays_in_place(question, &command.dir) => false,
            _ if shell::is_read_only(words, open_ended) => true,
            _ => {
                let may_touch = |operand: &Operand<'_>| {
                    self.may_touch(question, operand.word, operand.access, &command.dir)
                };
                question.mode == Mode::AcceptEdits
                    && !open_ended
                    && shell::is_plain_file_command(words)
                    && shell::operands(words).iter().all(may_touch)
            }
        }
    }

    fn stays_in_place(&self, question: &Question<'_>, dir: &Dir) -> bool {
        self.path_of(question, &Word::exact("."), dir)
            .is_some_and(|path| normalize(&path) == question.cwd)
    }

    fn may_touch(&self, question: &Question<'_>, word: &Word, access: Access, dir: &Dir) -> bool {
        let is_certain = word.is_fixed()
            && !word.raw.starts_with('~')
            && (access == Access::Write || *dir == Dir::Start || word.text.starts_with('/'));
        // The `cd` before it may fail, so it must be allowed from both folders.
        is_certain
            && [dir, &Dir::Start].into_iter().all(|dir| {
                let Some(path) = self.path_of(question, word, dir) else { return false };
                let target = Target::new(question, &path, access);
                self.permit(&target, question.mode).verdict == Verdict::Allow
            })
    }
}
