//! What hooks mean by their exit codes and their JSON.

use serde_json::Value;
use toolcell_policy::{Equivalent, Hook, HookEvent, Obstacle, Verdict};
use toolcell_sandbox::Status;

use super::process::{Finished, Outcome};

const BLOCKING_STATUS: i32 = 2;
/// From here on a shell's status means "cannot run", "not found" or "ended by a signal".
const FIRST_CRASH_STATUS: i32 = 126;
const MAX_MESSAGE_BYTES: usize = 10_000;

/// What the hooks of one event said, together.
#[derive(Default)]
pub(crate) struct HookAnswer {
    /// The strictest verdict.
    pub verdict: Option<Obstacle>,
    /// The last replacement for the call's input.
    pub updated_input: Option<Value>,
    /// The last replacement for the tool's output.
    pub updated_output: Option<Value>,
    /// For the model.
    pub notes: Vec<String>,
}

fn message(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].trim().into()
}

/// What the model is told of an `asyncRewake` hook that has ended.
pub(super) fn late_note(event: HookEvent, finished: &Finished) -> Option<String> {
    let said =
        if finished.stderr.trim_ascii().is_empty() { &finished.stdout } else { &finished.stderr };
    let said = message(&String::from_utf8_lossy(said));
    (finished.status == Status::Code(BLOCKING_STATUS))
        .then(|| format!("A {} hook in the background objects: {said}", event.name()))
}

impl HookAnswer {
    /// Adds what hooks said about an equivalent of the call with this `input`. They were not written
    /// for its tool, and may have seen only one step of it, so their allow does not count.
    pub(super) fn add_about(&mut self, equivalent: &Equivalent, said: Self, input: &Value) {
        let Self { verdict, updated_input, updated_output, notes } = said;
        let earlier = self.verdict.as_ref().map_or(Verdict::Allow, |earlier| earlier.verdict);
        if let Some(stricter) = verdict.filter(|said| said.verdict > earlier) {
            self.verdict = Some(stricter);
        }
        if let Some(changed) = updated_input {
            equivalent
                .carry_back(&changed, self.updated_input.get_or_insert_with(|| input.clone()));
        }
        self.updated_output = updated_output.or(self.updated_output.take());
        for note in notes {
            self.notes.extend((!self.notes.contains(&note)).then_some(note));
        }
    }

    pub(super) fn add(&mut self, hook: &Hook, outcome: Outcome) {
        let Err(cause) = outcome.and_then(|finished| self.interpret(hook, &finished)) else {
            return;
        };
        // A guard that cannot answer must not let the call through.
        if hook.event == HookEvent::PreToolUse
            || (hook.event == HookEvent::PermissionRequest && hook.blocks_on_failure)
        {
            self.decide(hook, Verdict::Deny, &format!("the hook {cause}"));
        } else {
            self.notes.push(format!("A {} hook from {} {cause}", hook.event.name(), hook.source));
        }
    }

    fn interpret(&mut self, hook: &Hook, finished: &Finished) -> Result<(), String> {
        let stderr = message(&String::from_utf8_lossy(&finished.stderr));
        let code = match finished.status {
            Status::Signal(signal) => return Err(format!("was ended by signal {signal}")),
            Status::Code(code) if code >= FIRST_CRASH_STATUS => {
                return Err(format!("crashed or could not start (status {code}): {stderr}"));
            }
            Status::Code(code) => code,
        };
        match (code, hook.event) {
            (BLOCKING_STATUS, HookEvent::PreToolUse) => self.decide(hook, Verdict::Deny, &stderr),
            (BLOCKING_STATUS, HookEvent::PermissionRequest) => {}
            (BLOCKING_STATUS, _) => self.note(hook, &stderr),
            (1.., _) if hook.blocks_on_failure => {
                return Err(format!("failed with status {code}: {stderr}"));
            }
            _ if finished.stdout.trim_ascii_start().starts_with(b"{") => {
                let output = serde_json::from_slice(&finished.stdout)
                    .map_err(|error| format!("printed invalid JSON: {error}"))?;
                self.apply(hook, &output)?;
            }
            (1.., _) => self.notes.push(format!(
                "A {} hook failed with status {code}, which does not block: {stderr}",
                hook.event.name()
            )),
            _ => {}
        }
        Ok(())
    }

    fn apply(&mut self, hook: &Hook, output: &Value) -> Result<(), String> {
        let specific = &output["hookSpecificOutput"];
        let text = |value: &Value| value.as_str().map(message).unwrap_or_default();
        self.note(hook, &text(&specific["additionalContext"]));
        let stops = output["continue"] == false;
        let (word, reason, updated_input) = match hook.event {
            HookEvent::PreToolUse | HookEvent::PermissionRequest if stops => {
                self.decide(hook, Verdict::Deny, &text(&output["stopReason"]));
                return Ok(());
            }
            HookEvent::PreToolUse if specific["permissionDecision"].is_null() => {
                (&output["decision"], &output["reason"], &specific["updatedInput"])
            }
            HookEvent::PreToolUse => (
                &specific["permissionDecision"], &specific["permissionDecisionReason"],
                &specific["updatedInput"],
            ),
            HookEvent::PermissionRequest => {
                let decision = &specific["decision"];
                (&decision["behavior"], &decision["message"], &decision["updatedInput"])
            }
            HookEvent::PostToolUse | HookEvent::PostToolUseFailure => {
                self.note(hook, &text(&output[if stops { "stopReason" } else { "reason" }]));
                if !specific["updatedToolOutput"].is_null() {
                    self.updated_output = Some(specific["updatedToolOutput"].clone());
                }
                return Ok(());
            }
        };
        match word.as_str() {
            None if word.is_null() => {}
            Some("allow" | "approve") => self.decide(hook, Verdict::Allow, &text(reason)),
            // `defer` leaves the decision to the calling program, which is what asking does here.
            Some("ask" | "defer") => self.decide(hook, Verdict::Ask, &text(reason)),
            Some("deny" | "block") => self.decide(hook, Verdict::Deny, &text(reason)),
            _ => return Err(format!("gave the unknown decision {}", message(&word.to_string()))),
        }
        if !updated_input.is_null() {
            self.updated_input = Some(updated_input.clone());
        }
        Ok(())
    }

    fn note(&mut self, hook: &Hook, text: &str) {
        if !text.is_empty() {
            self.notes.push(format!("{} hook: {text}", hook.event.name()));
        }
    }

    fn decide(&mut self, hook: &Hook, verdict: Verdict, reason: &str) {
        if self.verdict.as_ref().is_none_or(|earlier| verdict > earlier.verdict) {
            self.verdict = Some(Obstacle {
                verdict,
                rule: format!("{} hook", hook.event.name()),
                source: hook.source.clone(),
                subject: String::new(),
                reason: if reason.is_empty() { "a hook said so".into() } else { reason.into() },
                hint: "Follow what the hook says; only the user can change it.".into(),
            });
        }
    }
}
