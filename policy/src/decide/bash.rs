//! Decisions on a shell command.

use std::path::{Path, PathBuf};

use super::file::Target;
use super::{Decision, Question, Verdict, invalid_input};
use crate::files::{Access, normalize};
use crate::mode::Mode;
use crate::policy::Policy;
use crate::rule::{Label, Rules};
use crate::shell::{self, Dir, Operand, Script, Simple, Word};
use crate::walls::Obstacle;

/// Each costs a look at the file system, so a command that names more is not understood.
const MAX_FILES: usize = 256;
const NOT_FILES: [&str; 5] = ["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty"];

/// A file that a command names.
struct Named {
    target: Target,
    /// Named by `>` or `tee`, where writing it is the whole point.
    is_redirect: bool,
}

fn shown(command: &str) -> String {
    let cut = command.floor_char_boundary(200);
    format!("`{}{}`", &command[..cut], if cut < command.len() { "..." } else { "" })
}

/// Every spelling that a deny or ask rule is matched against.
fn spellings(text: &str, script: &Script) -> Vec<String> {
    let of_script = |script: &Script| {
        script
            .commands
            .iter()
            .flat_map(shell::restriction_forms)
            .chain(script.phrases.clone())
            .collect::<Vec<_>>()
    };
    let mut spellings: Vec<String> = script
        .with_nested()
        .into_iter()
        .flat_map(of_script)
        .chain([text.trim().to_owned()])
        .collect();
    spellings.dedup();
    spellings
}

/// For a hook's `if`, which must not miss a command that hides what it runs.
pub(super) fn may_match(rules: &Rules, question: &Question<'_>) -> bool {
    let text = question.input["command"].as_str().unwrap_or_default();
    let script = Script::analyze(text);
    (script.doubt.is_some() && !rules.commands.is_empty())
        || spellings(text, &script).iter().any(|form| rules.for_command(form).is_some())
}

impl Policy {
    pub(super) fn decide_bash(&self, question: &Question<'_>) -> Decision {
        let Some(text) = question.input["command"].as_str() else {
            return invalid_input("it has no command");
        };
        let mode = question.mode;
        if question.input["dangerouslyDisableSandbox"] == true {
            let hint =
                "Call again without it, or ask the user for the access that the command needs.";
            return Obstacle::built_in(
                Verdict::Deny,
                "dangerouslyDisableSandbox",
                "no input can switch the cell off",
                hint,
            )
            .into();
        }
        let script = Script::analyze(text);
        let (spellings, named) = (spellings(text, &script), self.named_files(question, &script));
        let restriction = |verdict| {
            let rules = self.walls.rules(verdict);
            let on_command = spellings.iter().find_map(|form| {
                Some(Obstacle::rule(verdict, rules.for_command(form)?, shown(form)))
            });
            on_command.or_else(|| {
                named.iter().find_map(|file| self.restriction_on(&file.target, verdict))
            })
        };
        // In plan mode the kernel refuses to write a guarded file, so there is nothing to ask.
        let harm = || {
            let on_file = |file: &Named| {
                self.guard_on(
                    &file.target,
                    mode != Mode::BypassPermissions
                        && (file.is_redirect || self.switches.bash_asks.is_some()),
                )
            };
            self.critical_removal(question, &script)
                .or_else(|| named.iter().filter(|_| mode != Mode::Plan).find_map(on_file))
        };
        if let Some(obstacle) =
            restriction(Verdict::Deny).or_else(|| restriction(Verdict::Ask)).or_else(harm)
        {
            return obstacle.into();
        }

        if matches!(mode, Mode::Plan | Mode::BypassPermissions) {
            return Decision::allow_by_mode(mode);
        }
        if self.switches.bash_asks.is_none() {
            return Decision::allow(
                "autoAllowBashIfSandboxed", "commands run unasked inside the cell",
            );
        }
        if let Some(doubt) =
            script.doubt.or((named.len() >= MAX_FILES).then_some("it names too many files"))
        {
            return Decision::unlisted(
                mode,
                format!("no allow rule can match a command that is not understood: {doubt}"),
                None,
            );
        }
        if let Some(label) = self.allow.for_call("Bash", question.input) {
            return Decision::allow_by(label, "this Bash call");
        }
        self.permit_parts(question, text.trim(), &script)
    }

    /// Each part needs an allow rule of its own, or must be harmless.
    fn permit_parts(&self, question: &Question<'_>, text: &str, script: &Script) -> Decision {
        if let Some(rule) = self
            .allow
            .commands
            .iter()
            .find(|rule| rule.pattern.is_exact() && rule.pattern.matches(text))
        {
            return Decision::allow_by(&rule.label, shown(text));
        }
        let ask = |reason: String| {
            let exact = format!(
                "Bash({})",
                text.replace('*', "\\*").replace('(', "\\(").replace(')', "\\)")
            );
            Decision::unlisted(question.mode, reason, Some(exact))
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
                return ask(format!(
                    "no rule allows the redirection to or from {}",
                    shown(&word.raw)
                ));
            }
        }
        decision
    }

    fn rule_for_part<'a>(&self, forms: &'a [(String, &[Word])]) -> Option<(&Label, &'a str)> {
        let needs_exact = forms.iter().any(|(_, words)| shell::needs_exact_rule(words));
        forms.iter().find_map(|(form, words)| {
            let is_known_program = words.first().is_none_or(Word::is_fixed);
            let mut rules = self.allow.commands.iter().filter(|rule| rule.pattern.matches(form));
            Some((
                &rules
                    .find(|rule| rule.pattern.is_exact() || (is_known_program && !needs_exact))?
                    .label,
                form.as_str(),
            ))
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
            return command
                .assignments
                .iter()
                .all(|word| is_local(word) || shell::is_harmless_variable(word));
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
                let target = self
                    .path_of(question, word, dir)
                    .map(|path| Target::new(question, &path, access));
                target.is_some_and(|target| {
                    self.permit(&target, question.mode).verdict == Verdict::Allow
                })
            })
    }

    /// The absolute path that a word stands for, if its text tells.
    fn path_of(&self, question: &Question<'_>, word: &Word, dir: &Dir) -> Option<PathBuf> {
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

    fn named_files(&self, question: &Question<'_>, script: &Script) -> Vec<Named> {
        let mut named = Vec::new();
        for script in script.with_nested() {
            let redirected =
                redirections(script).map(|(word, access, dir)| (word, access, dir, true));
            let operands = script.commands.iter().flat_map(|command| {
                let operands = shell::operands(shell::unwrap_all(&command.words)).into_iter();
                operands.map(|operand| (operand.word, operand.access, &command.dir, false))
            });
            let files =
                redirected.chain(operands).filter_map(|(word, access, dir, is_redirect)| {
                    Some(Named {
                        target: Target::new(question, &self.path_of(question, word, dir)?, access),
                        is_redirect,
                    })
                });
            let arrivals =
                script.commands.iter().flat_map(|command| self.arrivals(question, command));
            named.extend(files.chain(arrivals).take(MAX_FILES - named.len()));
        }
        named
    }

    /// The files that `cp` or `mv` creates when its last operand is a folder.
    fn arrivals(&self, question: &Question<'_>, command: &Simple) -> Vec<Named> {
        let words = shell::unwrap_all(&command.words);
        let mut operands =
            if words.first().is_some_and(|name| matches!(name.program(), "cp" | "mv")) {
                shell::operands(words)
            } else {
                Vec::new()
            };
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

    fn critical_removal(&self, question: &Question<'_>, script: &Script) -> Option<Obstacle> {
        let mut commands = script.with_nested().into_iter().flat_map(|script| &script.commands);
        let word = commands.find_map(|command| {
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
        Some(Obstacle::built_in(
            Verdict::Ask,
            "critical rm",
            reason,
            "The user must approve it; or name what to remove more narrowly.",
        ))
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
fn redirections(script: &Script) -> impl Iterator<Item = (&Word, Access, &Dir)> {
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
