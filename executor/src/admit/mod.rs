//! Decides whether a call may run: PreToolUse hooks, then the policy, then the user.

mod hooks;
mod questions;

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolcell_guest::lock;
use toolcell_policy::{Access, Decision, HookEvent, Mode, Policy, Question, Resolved, Verdict};
use toolcell_sandbox::Asker;

use self::hooks::HookAnswer;
pub(crate) use self::hooks::Hooks;
pub(crate) use self::questions::Approver;
use self::questions::{Approved, NOBODY_TO_ASK, RunningCall};
use crate::model::{
    Action, AuditStatus, Call, Denial, Error, PermissionRequest, Settled, ToolResult, dialects,
};
use crate::plan::LinkItself;
use crate::runtime::Runtime;

/// Decides one cell's calls.
pub(crate) struct Admission {
    runtime: Arc<Runtime>,
    approver: Arc<Approver>,
    pub hooks: Hooks,
}

/// Checks a tool's input. The error is written for the model.
pub(crate) type Parse<'a, T> = dyn Fn(&str, &Value) -> Result<T, String> + Sync + 'a;

/// A call that may run.
pub(crate) struct Admitted<'a, T> {
    pub tool: T,
    /// The call's own, or what a hook replaced it with.
    pub input: Cow<'a, Value>,
    /// For a file tool, the file that was judged.
    pub file: Option<Resolved>,
    /// The question that was answered with yes, if there was one.
    pub approved: Option<Decision>,
}

impl Admission {
    pub fn new(runtime: Arc<Runtime>, approver: Arc<Approver>) -> Self {
        Self { hooks: Hooks::new(Arc::clone(&runtime)), runtime, approver }
    }

    /// Decides a call of any tool. This runs nothing, not even hooks.
    pub async fn check(&self, tool: &str, input: &Value) -> Result<Decision, Error> {
        let translated = self.runtime.translate(tool, input).await?;
        let (tool, input) = dialects::translated_or(&translated, tool, input);
        let mut decision = self.runtime.consult(tool, input, Policy::decide).await?;
        if self.is_remembered(&decision, tool, input) {
            decision.verdict = Verdict::Allow;
            decision.reason.push_str(", and the user has approved it for this cell");
        }
        let redactor = &self.runtime.plan.redactor;
        redactor.clean(&mut decision.reason);
        decision.suggested_rule.take_if(|rule| redactor.redact(rule) != rule.as_str());
        Ok(decision)
    }

    fn is_remembered(&self, decision: &Decision, tool: &str, input: &Value) -> bool {
        decision.verdict == Verdict::Ask
            && lock(&self.approver.remembered).contains(&Approved::of(decision, tool, input))
    }

    /// `parse` checks the input, again after a hook has replaced it. The inner error is the result to
    /// answer with. `notes` gathers what hooks tell the model.
    pub async fn admit<'a, T>(
        &self,
        call: &'a Call,
        parse: &Parse<'_, T>,
        notes: &mut Vec<String>,
    ) -> Result<Result<Admitted<'a, T>, ToolResult>, Error> {
        let mut input = Cow::Borrowed(&call.input);
        let mut tool = parse(&call.name, &input);
        let mut heard = match tool {
            Ok(_) => self.hooks.run(HookEvent::PreToolUse, call, &input, Value::default).await?,
            Err(_) => HookAnswer::default(),
        };
        let mut has_asked_hooks = false;
        loop {
            notes.append(&mut heard.notes);
            if let Some(replacement) = heard.updated_input.take() {
                self.runtime.step_aside_if_costly(&replacement).await;
                tool = parse(&call.name, &replacement);
                input = Cow::Owned(replacement);
            }
            if let Err(message) = &tool
                && !matches!(call.settled, Some(Settled::Refused(_)))
            {
                return Ok(Err(ToolResult::failure(message)));
            }
            let decision = self.decide(call, &input).await?;
            let decision = self.with_hooks_verdict(decision, &heard).await;
            let is_remembered = self.is_remembered(&decision, &call.name, &input)
                || matches!(&call.settled, Some(Settled::Approved(asked))
                    if Approved::of(asked, &call.name, &input) == Approved::of(&decision, &call.name, &input));

            if decision.verdict == Verdict::Ask
                && !is_remembered
                && !std::mem::replace(&mut has_asked_hooks, true)
            {
                let suggestions = || json!({ "permission_suggestions": suggestions(&decision) });
                let answer =
                    self.hooks.run(HookEvent::PermissionRequest, call, &input, suggestions).await?;
                heard = HookAnswer { verdict: answer.verdict.or(heard.verdict), ..answer };
                continue;
            }
            call.audit.note(|entry| {
                entry.decision = Some(decision.verdict);
                entry.rule = Some(decision.rule.clone());
                entry.source = Some(decision.source.clone());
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
                    call.audit.note(|entry| entry.status = AuditStatus::Refused);
                    Err(ToolResult::refusal(denial(&call.name, decision, &outcome)))
                }
            });
        }
    }

    async fn decide(&self, call: &Call, input: &Value) -> Result<Decision, Error> {
        let follows_link = call.raw.as_ref().is_none_or(|raw| raw.follows_link);
        let decide = |policy: &Policy, question: &Question<'_>| {
            let files = if follows_link { question.files } else { &LinkItself(question.files) };
            policy.decide(&Question { files, ..*question })
        };
        let mut decision = self.runtime.consult(&call.name, input, decide).await?;
        if let Some(Settled::Refused(why)) = &call.settled
            && decision.verdict != Verdict::Deny
        {
            if decision.verdict == Verdict::Allow {
                (decision.rule, decision.source) =
                    ("the agent's own rules or hooks".into(), "the agent".into());
            }
            (decision.verdict, decision.reason) = (Verdict::Deny, why.clone());
        }
        Ok(decision)
    }

    /// Answers the questions that a call's processes raise, until `over`.
    pub async fn asker_for<T>(
        &self,
        call: &Call,
        admitted: &Admitted<'_, T>,
        over: CancellationToken,
    ) -> Asker {
        let may_ask = self.approver.timeout.is_some()
            && !call.is_unattended
            && self.runtime.mode().await != Mode::DontAsk;
        self.approver.asker(RunningCall {
            call: may_ask.then(|| {
                (call.name.clone(), call.tool_use_id.clone(), admitted.input.clone().into_owned())
            }),
            approved: admitted.approved.clone(),
            audit: call.audit.clone(),
            over,
            hosts: Default::default(),
            writes: Default::default(),
        })
    }

    /// A hook can always tighten a decision, but can allow only what merely lacked an allow rule.
    async fn with_hooks_verdict(&self, mut decision: Decision, heard: &HookAnswer) -> Decision {
        let Some(mut hook) = heard.verdict.clone() else { return decision };
        if hook.verdict == Verdict::Ask && self.runtime.mode().await == Mode::DontAsk {
            hook.verdict = Verdict::Deny;
        }
        // A hook in the cell is within reach of the cell's commands, so it cannot lead out of it.
        let leaves_cell =
            decision.file.as_ref().is_some_and(|(access, file)| file.place.is_beyond_cell(*access));
        let may_allow =
            decision.is_only_unlisted && (self.runtime.plan.hooks_on_host || !leaves_cell);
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
            answer = self.approver.ask(request, Approved::of(decision, &call.name, input), &call.audit) => answer,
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
    let (action, target) = match &decision.file {
        Some((Access::Read, file)) => (Action::Read, toolcell_policy::path_to_text(&file.path)),
        Some((Access::Write, file)) => (Action::Write, toolcell_policy::path_to_text(&file.path)),
        None => (Action::Call, tool.into()),
    };
    let mut denial = Denial::of_decision(action, target, decision);
    denial.reason.push_str(outcome);
    denial
}
