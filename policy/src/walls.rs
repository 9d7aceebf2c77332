//! The part of a policy that holds for every process. It can be sent into a cell.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::decide::Verdict;
use crate::files::Access;
use crate::guard::Guard;
use crate::rule::{Label, Rules};

/// Deny rules, ask rules and guarded paths.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Walls {
    pub(crate) deny: Rules,
    pub(crate) ask: Rules,
    pub(crate) guard: Guard,
}

/// What stands in the way of an action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    /// `Deny` or `Ask`.
    pub verdict: Verdict,
    /// The rule, as it was written.
    pub rule: String,
    /// The file that holds it.
    pub source: String,
    /// Why it applies.
    pub reason: String,
    /// The narrowest way past it.
    pub hint: String,
}

pub(crate) const BUILT_IN: &str = "built in";

impl Obstacle {
    pub(crate) fn rule(verdict: Verdict, label: &Label, subject: impl std::fmt::Display) -> Self {
        let (kind, hint) = match verdict {
            Verdict::Deny => {
                ("a deny", "Do not work around it; only the user can remove or narrow that rule.")
            }
            _ => ("an ask", "The user must approve it, or remove that rule."),
        };
        let Label { text, source, .. } = label.clone();
        Self {
            verdict,
            rule: text,
            source,
            reason: format!("{subject} matches {kind} rule"),
            hint: hint.into(),
        }
    }

    pub(crate) fn built_in(
        verdict: Verdict,
        rule: &str,
        reason: impl Into<String>,
        hint: impl Into<String>,
    ) -> Self {
        Self {
            verdict,
            rule: rule.into(),
            source: BUILT_IN.into(),
            reason: reason.into(),
            hint: hint.into(),
        }
    }
}

impl Walls {
    pub(crate) fn rules(&self, verdict: Verdict) -> &Rules {
        if verdict == Verdict::Deny { &self.deny } else { &self.ask }
    }

    /// The rule of this verdict for a path. What may not be read may not be written either.
    pub(crate) fn path_rule(
        &self,
        verdict: Verdict,
        access: Access,
        path: &Path,
        is_dir: bool,
    ) -> Option<Obstacle> {
        let rules = self.rules(verdict);
        let unreadable = || {
            (access == Access::Write && verdict == Verdict::Deny)
                .then(|| rules.for_path(Access::Read, path, is_dir))?
        };
        rules
            .for_path(access, path, is_dir)
            .or_else(unreadable)
            .map(|label| Obstacle::rule(verdict, label, path.display()))
    }

    pub(crate) fn guarded(&self, path: &Path) -> Option<Obstacle> {
        let reason = format!("{} is guarded, because {}", path.display(), self.guard.reason(path)?);
        let hint = format!(
            "The user must approve it, or list \"/{}\" under toolcell.unguard in trusted settings.",
            crate::rule::escape(path)
        );
        Some(Obstacle::built_in(Verdict::Ask, "guarded path", reason, hint))
    }

    /// Whether a search of `root` must leave `path` out. An ask rule that `root` itself matches
    /// has been approved, or the search would not run.
    pub fn hides_from_search(&self, root: &Path, path: &Path, is_dir: bool) -> bool {
        let asked = self.ask.reads.iter().filter(|rule| !rule.pattern.matches(root, true));
        let mut patterns = self.deny.reads.iter().chain(asked).map(|rule| &rule.pattern);
        patterns.any(|pattern| pattern.matches(path, is_dir) && !pattern.reopens_inside(path))
    }

    /// Only what [`Walls::hides_from_search`] needs.
    pub fn for_search(&self) -> Self {
        let reads = |rules: &Rules| Rules { reads: rules.reads.clone(), ..Rules::default() };
        Self { deny: reads(&self.deny), ask: reads(&self.ask), guard: Guard::default() }
    }
}
