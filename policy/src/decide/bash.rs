//! Decisions on a shell command.

use super::named::{MAX_FILES, Named};
use super::{Decision, Question, Verdict, invalid_input};
use crate::mode::Mode;
use crate::obstacle::Obstacle;
use crate::policy::Policy;
use crate::rule::Rules;
use crate::shell::{self, Script};

pub(super) fn shown(command: &str) -> String {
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
        let spellings = spellings(text, &script);
        let named = self.named_files(question, &script);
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
}
