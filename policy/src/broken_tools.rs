//! Warnings of the rules that would stop a tool's own work, each with its remedy.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::files::Access;
use crate::generated::names_only_generated;
use crate::obstacle::BUILT_IN;
use crate::policy::Policy;
use crate::problem::{Problem, ProblemKind};
use crate::rule::{Binds, Label, Rule};
use crate::settings::GENERATED;
use crate::shell::{Word, exec_forms};
use crate::verdict::Verdict;
use crate::walls::Walls;

/// A file can hold thousands of rules. The next ones show once these are dealt with.
const MAX_WARNINGS: usize = 20;

/// One thing that a tool does by itself, whatever the call said.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolStep {
    /// A call that uses the tool. A command rule that covers this one is meant to stop the tool.
    pub call: &'static str,
    /// What the warning calls the tool.
    pub tool: &'static str,
    /// What it does.
    pub action: ToolAction,
}

impl ToolStep {
    /// With these fields.
    pub fn new(call: &'static str, tool: &'static str, action: ToolAction) -> Self {
        Self { call, tool, action }
    }
}

/// The sorts of [`ToolStep`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ToolAction {
    /// It reads or writes this file. A `*` in the path stands for a name that varies.
    Uses(Access, PathBuf),
    /// It starts this command.
    Starts(&'static str),
    /// It starts this command, which an exemption covers: a step of git's own, or tidying up.
    StartsExempt(&'static str),
}

/// A rule that matches a step.
struct Hit<'a> {
    verdict: Verdict,
    label: &'a Label,
    is_generated: bool,
}

impl Policy {
    /// Whether the settings have a rule on paths or commands that binds processes.
    pub fn restricts_processes(&self) -> bool {
        let mut labels = self.walls.deny.labels().chain(self.walls.ask.labels());
        labels.any(|label| label.source != BUILT_IN && label.binds_processes())
    }

    /// One warning for each rule that stops any of `steps`, and names the first.
    pub fn rules_that_break(&self, steps: &[ToolStep]) -> Vec<Problem> {
        self.rules_that_break_from(steps, |_| true)
    }

    pub(crate) fn rules_that_break_from(
        &self,
        steps: &[ToolStep],
        is_wanted: impl Fn(&str) -> bool,
    ) -> Vec<Problem> {
        let walls = self.walls_for_processes();
        let mut warned = HashSet::new();
        steps
            .iter()
            .flat_map(|step| self.hits(&walls, step).into_iter().map(move |hit| (hit, step)))
            .filter(|(Hit { label, .. }, _)| {
                label.source != BUILT_IN
                    && is_wanted(&label.source)
                    && warned.insert((&label.text, &label.source))
            })
            .take(MAX_WARNINGS)
            .map(|(hit, step)| self.warning(&hit, step))
            .collect()
    }

    fn hits<'a>(&self, walls: &'a Walls, step: &ToolStep) -> Vec<Hit<'a>> {
        match step.action {
            ToolAction::Uses(access, ref path) => self.path_hits(walls, access, path),
            ToolAction::StartsExempt(_) if !walls.is_strict => Vec::new(),
            ToolAction::Starts(command) | ToolAction::StartsExempt(command) => {
                command_hits(walls, command, step.call)
            }
        }
    }

    fn path_hits<'a>(&self, walls: &'a Walls, access: Access, path: &Path) -> Vec<Hit<'a>> {
        // A Read deny also stops writing, and a Read ask rule binds no process.
        let mut lists = vec![(Verdict::Deny, &walls.deny.reads)];
        match access {
            Access::Read if walls.blank_for(path).is_some() => return Vec::new(),
            Access::Read => {}
            Access::Write => lists
                .extend([(Verdict::Deny, &walls.deny.writes), (Verdict::Ask, &walls.ask.writes)]),
        }
        let hits = lists.into_iter().flat_map(|(verdict, rules)| {
            rules.positions_matching(path, false).into_iter().map(move |position| {
                let Rule { pattern, label } = &rules[position];
                let is_generated = names_only_generated(pattern, &self.locations.workdir);
                Hit { verdict, label, is_generated }
            })
        });
        hits.collect()
    }

    fn warning(&self, hit: &Hit<'_>, ToolStep { tool, action, .. }: &ToolStep) -> Problem {
        let Label { text, source, line, .. } = hit.label;
        let effect = if hit.verdict == Verdict::Deny { "break" } else { "interrupt" };
        let deed = match action {
            ToolAction::Uses(access, path) => {
                let verb = if *access == Access::Read { "reads" } else { "writes" };
                let shown = path.strip_prefix(&self.locations.workdir).unwrap_or(path);
                format!("{verb} {}", shown.display())
            }
            ToolAction::Starts(command) | ToolAction::StartsExempt(command) => {
                format!("starts `{command}`")
            }
        };
        let message = format!(
            "{text} holds for processes too, and will {effect} {tool}, which {deed}; {}",
            self.remedy(hit)
        );
        Problem::new(ProblemKind::BreaksTools, source, *line, message)
    }

    fn remedy(&self, Hit { label, is_generated, .. }: &Hit<'_>) -> String {
        if label.binds == Binds::Always {
            return "narrow or remove it, since callOnly does not reach the sandbox lists".into();
        }
        if self.walls.is_strict {
            return "narrow or remove it, or do without strictRules".into();
        }
        let is_managed = Path::new(&label.source).starts_with(&self.locations.managed_dir);
        let settings = if is_managed {
            "managed settings"
        } else {
            "trusted settings, such as ~/.claude/settings.json"
        };
        // Any other rule may also protect something, which freeing it would expose.
        let (first_choice, entry) =
            if *is_generated { ("", GENERATED) } else { ("narrow it, or ", label.text.as_str()) };
        let entry = serde_json::Value::from(entry);
        format!(
            r#"{first_choice}bind it to calls only: add "toolcell": {{"callOnly": [{entry}]}} to {settings}"#
        )
    }
}

fn command_hits<'a>(walls: &'a Walls, command: &str, call: &str) -> Vec<Hit<'a>> {
    let forms = exec_forms(&command.split(' ').map(Word::exact).collect::<Vec<_>>());
    let hits = [Verdict::Deny, Verdict::Ask].into_iter().flat_map(|verdict| {
        let rules = walls.rules(verdict).commands.iter();
        rules
            .filter(|rule| forms.iter().any(|form| rule.pattern.matches(form)))
            .filter(|rule| !rule.pattern.matches(call))
            .map(move |rule| Hit { verdict, label: &rule.label, is_generated: false })
    });
    hits.collect()
}
