//! From a tool call to a decision: deny rules, then ask rules, then the mode, then allow rules.

mod bash;
mod boundary;
mod file;
mod hooks;
mod named;
mod parts;

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::files::{Access, Files, Resolved};
use crate::hook::HookEvent;
use crate::mode::Mode;
use crate::obstacle::Obstacle;
use crate::policy::Policy;
use crate::rule::{self, Label};
use crate::verdict::Verdict;

/// Claude Code's tools that touch nothing outside the conversation.
const HARMLESS_TOOLS: [&str; 7] =
    ["Agent", "Task", "TodoWrite", "TaskOutput", "BashOutput", "TaskStop", "KillShell"];

/// A tool call, and the circumstances that it is judged in.
pub struct Question<'a> {
    /// The tool's name, which may be any.
    pub tool: &'a str,
    /// Its input.
    pub input: &'a Value,
    /// The mode in force.
    pub mode: Mode,
    /// Where relative paths start.
    pub cwd: &'a Path,
    /// The file system.
    pub files: &'a dyn Files,
}

/// A verdict, and how it came about.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Decision {
    /// What becomes of the call.
    #[serde(rename = "decision")]
    pub verdict: Verdict,
    /// The rule as it was written, or the name of a built-in one.
    pub rule: String,
    /// The file that holds the rule, or `built in`.
    pub source: String,
    /// Why the rule applies.
    pub reason: String,
    /// The path or command that the rule applies to, if it is about one.
    #[serde(skip)]
    pub subject: String,
    /// The narrowest way to allow the call; empty if it is allowed.
    #[serde(skip)]
    pub hint: String,
    /// An allow rule that would spare this question, if one can.
    pub suggested_rule: Option<String>,
    /// Whether the question is asked only because nothing allows the call, so that a hook may.
    #[serde(skip)]
    pub is_only_unlisted: bool,
    /// The file that was judged. A file tool must work on this very path.
    #[serde(skip)]
    pub file: Option<(Access, Resolved)>,
}

impl From<Obstacle> for Decision {
    fn from(Obstacle { verdict, rule, source, subject, reason, hint }: Obstacle) -> Self {
        Self {
            verdict,
            rule,
            source,
            subject,
            reason,
            hint,
            suggested_rule: None,
            is_only_unlisted: false,
            file: None,
        }
    }
}

impl Decision {
    fn allow(rule: &str, reason: impl Into<String>) -> Self {
        Obstacle::built_in(Verdict::Allow, rule, reason, "").into()
    }

    fn allow_by(label: &Label, subject: impl std::fmt::Display) -> Self {
        Self {
            source: label.source.clone(),
            ..Self::allow(&label.text, format!("{subject} matches an allow rule"))
        }
    }

    fn allow_by_mode(mode: Mode) -> Self {
        Self::allow(&format!("{mode} mode"), format!("{mode} mode runs it unasked"))
    }

    /// The question that is left when no rule has spoken.
    fn unlisted(mode: Mode, reason: String, suggested_rule: Option<String>) -> Self {
        let hint = match &suggested_rule {
            Some(rule) => format!("The user must approve it, or add the allow rule {rule}."),
            None => "The user must approve it; or write it more simply.".into(),
        };
        let ask = Obstacle::built_in(Verdict::Ask, &format!("{mode} mode"), reason, hint);
        Self { suggested_rule, is_only_unlisted: true, ..ask.into() }
    }
}

impl Policy {
    /// Decides a call. This runs nothing, and changes nothing.
    pub fn decide(&self, question: &Question<'_>) -> Decision {
        let Question { tool, input, .. } = *question;
        let mut decision = match (tool, crate::file_tools::access_of(tool)) {
            ("Bash", _) => self.decide_bash(question),
            (_, Some(access)) => self.decide_file_tool(question, access),
            _ => self.decide_other(question),
        };
        // A rule on the call as a whole comes before any other of its verdict.
        for verdict in [Verdict::Ask, Verdict::Deny] {
            let label = self.walls.rules(verdict).for_call_or_equivalent(tool, input);
            if let Some(label) = label.filter(|_| verdict >= decision.verdict) {
                let obstacle = Obstacle::rule(verdict, label, format_args!("this {tool} call"));
                decision = Decision { file: decision.file, ..obstacle.into() };
            }
        }
        if decision.verdict == Verdict::Ask
            && let Some(why) = self.why_nobody_answers(question)
        {
            decision.verdict = Verdict::Deny;
            decision.reason.push_str(&why);
        }
        decision
    }

    /// How many rules a decision may have to try.
    pub fn rule_count(&self) -> usize {
        let count = |rules: &rule::Rules| {
            let paths = rules.paths(Access::Read).len() + rules.paths(Access::Write).len();
            rules.commands.len() + rules.calls.len() + paths
        };
        count(&self.allow) + count(&self.walls.ask) + count(&self.walls.deny)
    }

    /// As the end of a sentence.
    fn why_nobody_answers(&self, question: &Question<'_>) -> Option<String> {
        if question.mode == Mode::DontAsk {
            return Some(", and dontAsk mode refuses instead of asking".into());
        }
        // That setting silences the user, and not the hooks that answer in the user's place.
        self.forbids_questions()
            .filter(|_| self.hooks_for(HookEvent::PermissionRequest, question).is_empty())
    }

    fn decide_other(&self, &Question { tool, input, mode, .. }: &Question<'_>) -> Decision {
        let host = input["url"].as_str().and_then(rule::host_of).filter(|_| tool == "WebFetch");
        if tool == "WebFetch" && host.is_none() {
            return invalid_input("its url names no host");
        }
        if let Some(label) = self.allow.for_call(tool, input) {
            Decision::allow_by(label, format_args!("this {tool} call"))
        } else if mode == Mode::BypassPermissions || HARMLESS_TOOLS.contains(&tool) {
            Decision::allow_by_mode(mode)
        } else {
            let suggestion =
                host.map_or_else(|| tool.into(), |host| format!("WebFetch(domain:{host})"));
            Decision::unlisted(mode, format!("no rule allows this {tool} call"), Some(suggestion))
        }
    }
}

fn invalid_input(why: &str) -> Decision {
    refusal("invalid input", why, "Correct the input.")
}

fn refusal(rule: &str, reason: &str, hint: &str) -> Decision {
    Obstacle::built_in(Verdict::Deny, rule, reason, hint).into()
}
