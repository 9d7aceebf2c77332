//! Which hooks a call meets.

use super::{Question, bash};
use crate::equivalent::{Equivalent, equivalents};
use crate::hook::{Hook, HookEvent};
use crate::policy::Policy;

impl Policy {
    /// The hooks to run for a call at `event`. One that is defined twice runs once.
    pub fn hooks_for(&self, event: HookEvent, question: &Question<'_>) -> Vec<&Hook> {
        let mut hooks: Vec<&Hook> = Vec::new();
        for hook in
            self.hooks.iter().filter(|hook| hook.event == event && hook.matches_tool(question.tool))
        {
            let applies = hook.condition.as_ref().is_none_or(|rules| {
                rules.for_call_or_equivalent(question.tool, question.input).is_some()
                    || match crate::file_tools::access_of(question.tool) {
                        Some(access) => self.file_matches(rules, question, access),
                        None => question.tool == "Bash" && bash::may_match(rules, question),
                    }
            });
            if applies && !hooks.iter().any(|other| other.acts_like(hook)) {
                hooks.push(hook);
            }
        }
        hooks
    }

    /// The hooks that are not for this call's tool, but for another that does the same, each group
    /// with the call that it is to be shown. A hook on Edit sees a MultiEdit as one Edit after another.
    pub fn hooks_for_equivalents(
        &self,
        event: HookEvent,
        question: &Question<'_>,
    ) -> Vec<(Equivalent, Vec<&Hook>)> {
        // Each hook hears of the call under one name, the first that it matches.
        let mut heard: Vec<(&str, &Hook)> =
            self.hooks_for(event, question).into_iter().map(|hook| (question.tool, hook)).collect();
        let mut groups = Vec::new();
        for call in equivalents(question.tool, question.input) {
            let tool = call.tool;
            let mut hooks =
                self.hooks_for(event, &Question { tool, input: &call.input, ..*question });
            hooks.retain(|hook| match heard.iter().find(|(_, other)| other.acts_like(hook)) {
                Some(&(name, _)) => name == tool,
                None => {
                    heard.push((tool, hook));
                    true
                }
            });
            groups.extend((!hooks.is_empty()).then_some((call, hooks)));
        }
        groups
    }
}
