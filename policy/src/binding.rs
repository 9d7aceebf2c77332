//! Whether the rule behind a decision also binds processes, and with which exemptions.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::Serialize;

use crate::decide::Decision;
use crate::file_command;
use crate::files::Access;
use crate::for_processes::is_dotenv;
use crate::obstacle::{BUILT_IN, GUARDED_PATH};
use crate::policy::Policy;
use crate::rule::{CallPattern, CommandPattern, Label, PathPattern, Rule};
use crate::verdict::Verdict;

/// What a deny rule, an ask rule or a guard means for the processes that a call starts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binding {
    /// It binds them, apart from these cases.
    Processes(Vec<Exemption>),
    /// `toolcell.callOnly` frees them from it.
    CallOnly,
    /// It is about a tool or its input, and a process has neither.
    AboutCalls,
    /// It asks before a read, and a process's read cannot wait for an answer.
    AsksOnRead,
}

/// A case in which a process is spared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Exemption {
    /// A dotenv file reads as blank.
    BlankDotenv,
    /// A template such as `.env.example`.
    Templates,
    /// The files of installed packages.
    Packages,
    /// Files in folders that the cell made.
    OwnFolders,
    /// The steps that a git built-in starts.
    GitSteps,
    /// `rm`, `rmdir`, `mv` or `chmod` on what nobody would miss.
    Tidying,
    /// A checkout of a version that the repository already held.
    Checkouts,
    /// A write to a guarded path that gives the host nothing new to run.
    HarmlessWrites,
}

impl fmt::Display for Exemption {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::BlankDotenv => "a dotenv file reads as blank",
            Self::Templates => "a template such as .env.example can be used",
            Self::Packages => "files of installed packages can be used",
            Self::OwnFolders => "such a name can be made and used in a folder that the cell made",
            Self::GitSteps => "git may run it as a step of its own, as in stash or merge",
            Self::Tidying => "a script may run it on build output and on what the cell made",
            Self::Checkouts => "git may check out a version that the repository already held",
            Self::HarmlessWrites => "a write passes if it gives the host nothing new to run",
        })
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Processes(exemptions) if exemptions.is_empty() => {
                "calls and processes, with no exemption"
            }
            Self::Processes(_) => "calls and processes",
            Self::CallOnly => "calls only, because of toolcell.callOnly",
            Self::AboutCalls => "calls only, since it names no path, command or host",
            Self::AsksOnRead => "calls only, since a process's read cannot wait for an answer",
        })
    }
}

impl Policy {
    /// `None` if no deny rule, ask rule or guard made the decision.
    pub fn binding_of(&self, decision: &Decision) -> Option<Binding> {
        if decision.verdict == Verdict::Allow {
            return None;
        }
        let walls = self.walls_for_processes();
        let subject = Path::new(&decision.subject);
        if decision.source == BUILT_IN && decision.rule == GUARDED_PATH {
            let checkouts = walls.may_check_out(subject).then_some(Exemption::Checkouts);
            let exemptions = checkouts.into_iter().chain([Exemption::HarmlessWrites]);
            return Some(Binding::Processes(exemptions.collect()));
        }
        let is_it = |label: &Label| label.text == decision.rule && label.source == decision.source;
        // A refusal can come from an ask rule, when nobody may be asked.
        let verdict = [Verdict::Deny, Verdict::Ask]
            .into_iter()
            .find(|&verdict| self.walls.rules(verdict).labels().any(is_it))?;
        let rules = walls.rules(verdict);
        let path_rule = |access| rules.paths(access).iter().find(|rule| is_it(&rule.label));
        let exemptions = if let Some(rule) = rules.commands.iter().find(|rule| is_it(&rule.label)) {
            from_command_rule(&rule.pattern, &decision.subject)
        } else if let Some(rule) = path_rule(Access::Read) {
            if verdict == Verdict::Ask {
                return Some(Binding::AsksOnRead);
            }
            from_read_deny(rule, subject)
        } else if path_rule(Access::Write).is_some() {
            let may_check_out = verdict == Verdict::Ask && walls.may_check_out(subject);
            those_that_hold([(Exemption::Checkouts, may_check_out)])
        } else {
            match rules.calls.iter().find(|rule| is_it(&rule.label)).map(|rule| &rule.pattern) {
                Some(CallPattern::Domain(_)) => Vec::new(),
                Some(_) => return Some(Binding::AboutCalls),
                None => return Some(Binding::CallOnly),
            }
        };
        Some(Binding::Processes(if walls.is_strict { Vec::new() } else { exemptions }))
    }
}

fn those_that_hold<const N: usize>(cases: [(Exemption, bool); N]) -> Vec<Exemption> {
    cases.into_iter().filter_map(|(exemption, holds)| holds.then_some(exemption)).collect()
}

fn from_command_rule(pattern: &CommandPattern, command: &str) -> Vec<Exemption> {
    let is_about = |program: &str| {
        pattern.names_program(program) || command.split(' ').next() == Some(program)
    };
    those_that_hold([
        (Exemption::GitSteps, is_about("git")),
        (Exemption::Tidying, file_command::programs().any(is_about)),
    ])
}

fn from_read_deny(Rule { pattern, label }: &Rule<PathPattern>, subject: &Path) -> Vec<Exemption> {
    if label.source == BUILT_IN {
        return Vec::new();
    }
    let is_about_dotenv = subject.file_name().is_some_and(|name| is_dotenv(name.as_bytes()));
    those_that_hold([
        (Exemption::BlankDotenv, is_about_dotenv),
        (Exemption::Templates, pattern.spares_templates()),
        (Exemption::Packages, pattern.spares_packages()),
        (Exemption::OwnFolders, true),
    ])
}
