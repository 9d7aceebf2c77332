//! The way from a call to its permission: hooks, then the decision, then the user.

use std::borrow::Cow;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolcell_policy::{Access, Decision, HookEvent, Mode, Policy, Question, Resolved, Verdict};
use toolcell_sandbox::Asker;

use crate::aside::Lane;
use crate::audit::AuditStatus;
use crate::call::Call;
use crate::call::questions::{Approved, NOBODY_TO_ASK, Running};
use crate::call::result::{Action, Denial, ToolResult};
use crate::cell::Cell;
use crate::cell::client::PermissionRequest;
use crate::error::Error;
use crate::hooks::Heard;
use crate::lock;
use crate::tools::Tool;
use crate::tools::dialects;

/// A call that may run.
pub(crate) struct Admitted<'a> {
    pub tool: Tool,
    /// The call's own, or what a hook replaced it with.
    pub input: Cow<'a, Value>,
    /// For a file tool, the file that was judged.
    pub file: Option<Resolved>,
    /// The question that was answered with yes, if there was one.
    pub approved: Option<Decision>,
}

impl Cell {
    /// Decides a call of any tool. This runs nothing, not even hooks.
    pub async fn check(&self, tool: &str, input: &Value) -> Result<Decision, Error> {
        let translated = self.translate(tool, input).await?;
        let (tool, input) = dialects::translated_or(&translated, tool, input);
        let mut decision = self.consult(tool, input, Policy::decide).await?;
        if self.is_remembered(&decision, tool, input) {
            decision.verdict = Verdict::Allow;
            decision.reason.push_str(", and the user has approved it for this cell");
        }
        self.redactor.clean(&mut decision.reason);
        decision.suggested_rule.take_if(|rule| self.redactor.redact(rule) != rule.as_str());
        Ok(decision)
    }

    fn is_remembered(&self, decision: &Decision, tool: &str, input: &Value) -> bool {
        decision.verdict == Verdict::Ask
            && lock(&self.approver.remembered).contains(&Approved::of(decision, tool, input))
    }

    /// Call it before `input` is judged or copied.
    pub(crate) async fn step_aside_if_costly(&self, input: &Value) {
        /// Beside copying a byte, what parsing it as shell costs.
        const PARSING: usize = 32;
        /// Each byte of a command meets every rule, and this many cost as much again as parsing.
        const RULES_FOR_A_PARSE: usize = 500;
        /// What a rule costs any call, in bytes copied.
        const RULE: usize = 64;
        let rules = self.rules.policy.rule_count();
        let command = input["command"].as_str().map_or(0, str::len);
        Lane::step_aside_for(command * PARSING * (1 + rules / RULES_FOR_A_PARSE) + rules * RULE)
            .await;
        Lane::step_aside_for_json(input).await;
    }

    pub(crate) async fn consult<'a, T>(
        &'a self,
        tool: &str,
        input: &Value,
        question: impl FnOnce(&'a Policy, &Question<'_>) -> T,
    ) -> Result<T, Error> {
        self.step_aside_if_costly(input).await;
        let mode = self.mode().await;
        let instance = self.instance().await?;
        Ok(self.rules.ask(
            Some(instance.sandbox.root()),
            mode,
            &self.shell.state().cwd,
            (tool, input),
            question,
        ))
    }

    /// The inner error is the result to answer with. `notes` gathers what hooks tell the model.
    pub(crate) async fn admit<'a>(
        &self,
        call: &'a Call,
        notes: &mut Vec<String>,
    ) -> Result<Result<Admitted<'a>, ToolResult>, Error> {
        let mut input = Cow::Borrowed(&call.input);
        let mut tool = Tool::parse(&call.name, &input);
        let mut heard = match tool {
            Ok(_) => self.run_hooks(HookEvent::PreToolUse, call, &input, Value::default).await?,
            Err(_) => Heard::default(),
        };
        let mut has_asked_hooks = false;
        loop {
            notes.append(&mut heard.notes);
            if let Some(replacement) = heard.updated_input.take() {
                self.step_aside_if_costly(&replacement).await;
                tool = Tool::parse(&call.name, &replacement);
                input = Cow::Owned(replacement);
            }
            if let Err(message) = tool {
                return Ok(Err(ToolResult::failure(message)));
            }
            let decision = self
                .with_hooks_verdict(self.consult(&call.name, &input, Policy::decide).await?, &heard)
                .await;
            let is_remembered = self.is_remembered(&decision, &call.name, &input);

            if decision.verdict == Verdict::Ask
                && !is_remembered
                && !std::mem::replace(&mut has_asked_hooks, true)
            {
                let suggestions = || json!({ "permission_suggestions": suggestions(&decision) });
                let answer =
                    self.run_hooks(HookEvent::PermissionRequest, call, &input, suggestions).await?;
                heard = if answer.verdict.is_some() {
                    answer
                } else {
                    Heard { verdict: heard.verdict, ..answer }
                };
                continue;
            }
            call.trail.note(|entry| {
                (entry.decision, entry.rule, entry.source) = (
                    Some(decision.verdict),
                    Some(decision.rule.clone()),
                    Some(decision.source.clone()),
                );
                entry.judged_input = (entry.name != call.name || matches!(input, Cow::Owned(_)))
                    .then(|| input.clone().into_owned());
            });
            let answer = match decision.verdict {
                Verdict::Allow => Ok(()),
                Verdict::Ask if is_remembered => Ok(()),
                Verdict::Ask => self.ask_user(call, &input, &decision).await,
                Verdict::Deny => Err(String::new()),
            };
            return Ok(match answer {
                Ok(()) => {
                    let file = decision.file.clone().map(|(_, file)| file);
                    let approved =
                        Some(decision).filter(|decision| decision.verdict == Verdict::Ask);
                    tool.map(|tool| Admitted { tool, input, file, approved })
                        .map_err(ToolResult::failure)
                }
                Err(outcome) => {
                    call.trail.note(|entry| entry.status = AuditStatus::Refused);
                    Err(ToolResult::refusal(denial(&call.name, decision, &outcome)))
                }
            });
        }
    }

    /// Answers the questions that a call's processes raise, until `over`.
    pub(crate) async fn asker_for(
        &self,
        call: &Call,
        admitted: &Admitted<'_>,
        over: CancellationToken,
    ) -> Asker {
        let may_ask = self.approver.patience.is_some()
            && !call.is_unattended
            && self.mode().await != Mode::DontAsk;
        self.approver.asker(Running {
            call: may_ask.then(|| {
                (call.name.clone(), call.tool_use_id.clone(), admitted.input.clone().into_owned())
            }),
            approved: admitted.approved.clone(),
            trail: call.trail.clone(),
            over,
            hosts: Default::default(),
            writes: Default::default(),
        })
    }

    /// A hook can always tighten a decision, but can allow only what merely lacked an allow rule.
    async fn with_hooks_verdict(&self, mut decision: Decision, heard: &Heard) -> Decision {
        let Some(mut hook) = heard.verdict.clone() else { return decision };
        if hook.verdict == Verdict::Ask && self.mode().await == Mode::DontAsk {
            hook.verdict = Verdict::Deny;
        }
        // A hook in the cell is within reach of the cell's commands, so it cannot lead out of it.
        let leaves_cell =
            decision.file.as_ref().is_some_and(|(access, file)| file.place.is_beyond_cell(*access));
        let may_allow = decision.is_only_unlisted && (self.hooks_on_host || !leaves_cell);
        let is_stricter = hook.verdict != Verdict::Allow && hook.verdict > decision.verdict;
        if is_stricter || (may_allow && hook.verdict == Verdict::Allow) {
            let file = decision.file.take();
            decision = hook.into();
            decision.file = file;
        }
        decision
    }

    /// The error says how the question ended, as the end of a sentence.
    async fn ask_user(
        &self,
        call: &Call,
        input: &Value,
        decision: &Decision,
    ) -> Result<(), String> {
        if call.is_unattended {
            return Err(NOBODY_TO_ASK.into());
        }
        let request = PermissionRequest {
            tool_use_id: call.tool_use_id.clone(),
            name: call.name.clone(),
            input: input.clone(),
            action: Action::Call,
            target: call.name.clone(),
            reason: decision.reason.clone(),
            rule: decision.rule.clone(),
            source: decision.source.clone(),
            suggested_rule: decision.suggested_rule.clone(),
        };
        tokio::select! {
            () = call.cancel.cancelled() => Err(", and the call was cancelled before anyone answered".into()),
            answer = self.approver.ask(request, Approved::of(decision, &call.name, input), &call.trail) => answer,
        }
    }
}

fn suggestions(decision: &Decision) -> Vec<Value> {
    let split =
        decision.suggested_rule.as_deref().and_then(|rule| rule.strip_suffix(')')?.split_once('('));
    let suggestion = split.map(|(tool, content)| {
        json!({ "type": "addRules", "rules": [{ "toolName": tool, "ruleContent": content }], "behavior": "allow", "destination": "localSettings" })
    });
    suggestion.into_iter().collect()
}

fn denial(tool: &str, decision: Decision, outcome: &str) -> Denial {
    let (action, target) = match decision.file {
        Some((Access::Read, file)) => (Action::Read, toolcell_policy::path_to_text(&file.path)),
        Some((Access::Write, file)) => (Action::Write, toolcell_policy::path_to_text(&file.path)),
        None => (Action::Call, tool.into()),
    };
    let Decision { rule, source, reason, hint, .. } = decision;
    Denial { action, target, rule, source, reason: reason + outcome, hint, inferred: false }
}
