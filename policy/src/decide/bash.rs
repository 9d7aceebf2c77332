//! Decisions on a shell command.

use super::named::{MAX_FILES, Named};
use super::{Decision, Question, invalid_input, refusal};
use crate::mode::Mode;
use crate::obstacle::Obstacle;
use crate::policy::Policy;
use crate::rule::Rules;
use crate::shell::{self, MAX_COMMAND_BYTES, Script};
use crate::verdict::Verdict;

pub(super) fn shown(command: &str) -> String {
    let cut = command.floor_char_boundary(200);
    format!("`{}{}`", &command[..cut], if cut < command.len() { "..." } else { "" })
}

/// Every spelling of a part that a deny or ask rule is matched against.
fn spellings(part: &Script) -> impl Iterator<Item = String> {
    part.commands.iter().flat_map(shell::restriction_forms).chain(part.phrases.iter().cloned())
}

/// For a hook's `if`, which must not miss a command that hides what it runs.
pub(super) fn may_match(rules: &Rules, question: &Question<'_>) -> bool {
    let text = question.input["command"].as_str().unwrap_or_default();
    if Script::understood(text).is_none() {
        return !rules.commands.is_empty();
    }
    let matches = |form: &str| rules.for_command(form).is_some();
    let mut has_match = matches(text.trim());
    Script::walk(text, |part| has_match |= spellings(part).any(|form| matches(&form)));
    has_match
}

/// What the parts of a command come to. Of each kind of obstacle, the first is kept.
#[derive(Default)]
struct Findings {
    denied: Option<Obstacle>,
    asked: Option<Obstacle>,
    critical_removal: Option<Obstacle>,
    named: Vec<Named>,
}

impl Policy {
    /// Keeps no part once it has been looked at, so a long command takes little memory.
    fn examine(&self, question: &Question<'_>, text: &str) -> (Script, Findings) {
        let mut found = Findings::default();
        let script = Script::walk(text, |part| {
            for form in spellings(part) {
                self.match_spelling(&form, &mut found);
            }
            found.named.extend(self.named_files(question, part, MAX_FILES - found.named.len()));
            if found.critical_removal.is_none() {
                found.critical_removal = self.critical_removal(question, part);
            }
        });
        self.match_spelling(text.trim(), &mut found);
        (script, found)
    }

    fn match_spelling(&self, form: &str, Findings { denied, asked, .. }: &mut Findings) {
        for (verdict, first) in [(Verdict::Deny, denied), (Verdict::Ask, asked)] {
            if first.is_none() {
                let label = self.walls.rules(verdict).for_command(form);
                *first = label.map(|label| Obstacle::rule(verdict, label, shown(form)));
            }
        }
    }

    pub(super) fn decide_bash(&self, question: &Question<'_>) -> Decision {
        let Some(text) = question.input["command"].as_str() else {
            return invalid_input("it has no command");
        };
        let mode = question.mode;
        if question.input["dangerouslyDisableSandbox"] == true {
            let hint =
                "Call again without it, or ask the user for the access that the command needs.";
            let reason = "no input can switch the cell off";
            return refusal("dangerouslyDisableSandbox", reason, hint);
        }
        if text.len() > MAX_COMMAND_BYTES {
            let reason = format!("a command may have at most {} MiB", MAX_COMMAND_BYTES >> 20);
            let hint = "Put the long text into a file with Write, and name that file.";
            return refusal("command size", &reason, hint);
        }
        let (script, Findings { denied, asked, critical_removal, named }) =
            self.examine(question, text);
        let on_files = |verdict| {
            named.iter().find_map(|Named { target, .. }| {
                let blocked =
                    || self.boundary_for_command(target).filter(|it| it.verdict == verdict);
                self.restriction_on(target, verdict).or_else(blocked)
            })
        };
        // In plan mode the kernel refuses to write a guarded file, so there is nothing to ask.
        let harm = || {
            let on_file = |file: &Named| {
                let may_ask = file.is_redirect || self.switches.bash_asks.is_some();
                self.guard_on(&file.target, mode != Mode::BypassPermissions && may_ask)
            };
            critical_removal
                .or_else(|| named.iter().filter(|_| mode != Mode::Plan).find_map(on_file))
        };
        if let Some(obstacle) = denied
            .or_else(|| on_files(Verdict::Deny))
            .or(asked)
            .or_else(|| on_files(Verdict::Ask))
            .or_else(harm)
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
            let reason =
                format!("no allow rule can match a command that is not understood: {doubt}");
            return Decision::unlisted(mode, reason, None);
        }
        if let Some(label) = self.allow.for_call("Bash", question.input) {
            return Decision::allow_by(label, "this Bash call");
        }
        self.permit_parts(question, text.trim(), &script)
    }
}
