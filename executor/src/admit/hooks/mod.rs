//! Claude Code's command hooks.

mod output;
mod process;
mod response;

use std::path::Component;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use toolcell_guest::{FileDetails, lock};
use toolcell_policy::{
    Access, Hook, HookEvent, Question, Verdict, path_field_of, with_implied_inputs,
};

pub(super) use self::output::HookAnswer;
use self::response::Done;
use crate::lane::Lane;
use crate::model::{Call, Error, ToolResult};
use crate::plan::host_home;
use crate::runtime::Runtime;

/// Runs one cell's hooks.
pub(crate) struct Hooks {
    runtime: Arc<Runtime>,
}

impl Hooks {
    pub(super) fn new(runtime: Arc<Runtime>) -> Self {
        Self { runtime }
    }

    /// Runs the matching hooks. `extra` gives the input's fields that depend on the event.
    pub(super) async fn run(
        &self,
        event: HookEvent,
        call: &Call,
        input: &Value,
        extra: impl Fn() -> Value,
    ) -> Result<HookAnswer, Error> {
        self.run_with(event, call, input, |_, _| extra()).await
    }

    /// First the hooks on the call's own tool, and then those on the tools that do the same.
    /// `extra` is given the tool and the input that a hook is shown.
    async fn run_with(
        &self,
        event: HookEvent,
        call: &Call,
        input: &Value,
        extra: impl Fn(&str, &Value) -> Value,
    ) -> Result<HookAnswer, Error> {
        if !self.runtime.plan.has_hooks_for(event) {
            return Ok(HookAnswer::default());
        }
        let consulted = self.runtime.consult(&call.name, input, |policy, question| {
            let hooks = policy.hooks_for(event, question);
            (hooks, policy.hooks_for_equivalents(event, question), absolute_path(question))
        });
        let (hooks, equivalents, path) = consulted.await?;
        let stdin = async |tool: &str, input: &Value| {
            let mut input = with_implied_inputs(tool, input).into_owned();
            let field = path_field_of(tool).unwrap_or_default();
            if let Some((written, path)) = input.get_mut(field).zip(path.as_deref()) {
                *written = path.into();
            }
            let extra = extra(tool, &input);
            self.hook_input(event, call, (tool, input), extra).await
        };

        let mut heard = HookAnswer::default();
        if !hooks.is_empty() {
            heard = self.run_in_parallel(hooks, stdin(&call.name, input).await, call).await;
        }
        for (equivalent, hooks) in equivalents {
            if heard.verdict.as_ref().is_some_and(|said| said.verdict == Verdict::Deny) {
                break;
            }
            let stdin = stdin(equivalent.tool, &equivalent.input).await;
            heard.add_about(&equivalent, self.run_in_parallel(hooks, stdin, call).await, input);
        }
        Ok(heard)
    }

    async fn run_in_parallel(&self, hooks: Vec<&Hook>, stdin: Arc<str>, call: &Call) -> HookAnswer {
        let mut running = Vec::new();
        for hook in hooks {
            let started = self.start_hook(hook, stdin.clone(), &call.cancel).await;
            match started {
                Ok(task) if hook.wakes_model => {
                    let (notes, event) = (self.runtime.notes.clone(), hook.event);
                    tokio::spawn(async move {
                        let finished = task.await.ok().and_then(Result::ok);
                        if let Some(note) = finished.and_then(|it| output::late_note(event, &it)) {
                            notes.add(note);
                        }
                    });
                }
                _ if hook.is_async => {}
                _ => running.push((hook, started)),
            }
        }
        let mut heard = HookAnswer::default();
        for (hook, started) in running {
            let finished = match started {
                Ok(task) => task.await.unwrap_or_else(|error| Err(error.to_string())),
                Err(cause) => Err(cause),
            };
            Lane::step_aside_for(finished.as_ref().map_or(0, |it| it.stdout.len())).await;
            heard.add(hook, finished);
        }
        heard
    }

    async fn hook_input(
        &self,
        event: HookEvent,
        call: &Call,
        (tool, input): (&str, Value),
        extra: Value,
    ) -> Arc<str> {
        let mut fields = json!({
            "session_id": self.runtime.plan.session_id,
            "transcript_path": "/dev/null",
            "cwd": self.runtime.shell.state().cwd.display().to_string(),
            "permission_mode": self.runtime.mode().await,
            "hook_event_name": event.name(),
            "tool_name": tool,
        });
        fields["tool_input"] = input;
        if event != HookEvent::PermissionRequest {
            fields["tool_use_id"] = call.tool_use_id.as_str().into();
        }
        if let (Value::Object(fields), Value::Object(extra)) = (&mut fields, extra) {
            fields.extend(extra);
        }
        fields.to_string().into()
    }

    /// Runs the hooks for a tool that has run, and adds what they say to its result.
    pub async fn run_after(
        &self,
        call: &Call,
        input: &Value,
        result: &mut ToolResult,
        took: Duration,
    ) {
        let duration_ms = took.as_millis() as u64;
        let is_interrupt = call.cancel.is_cancelled();
        let event =
            if result.is_error { HookEvent::PostToolUseFailure } else { HookEvent::PostToolUse };
        let done = Done { file: FileDetails::take_from(result), result, took };
        if self.runtime.plan.serves_claude_code {
            result.data = done.response(&call.name, input);
            return;
        }
        let extra = |tool: &str, input: &Value| {
            if done.result.is_error {
                return json!({ "error": done.result.text(), "is_interrupt": is_interrupt, "duration_ms": duration_ms });
            }
            json!({ "tool_response": done.response(tool, input), "duration_ms": duration_ms })
        };
        // The tool has run, so its result must get through even if the cell has gone meanwhile.
        let heard = self.run_with(event, call, input, extra).await.unwrap_or_default();
        if let Some(output) = &heard.updated_output {
            response::replace_output(result, output);
            call.raw.as_ref().map(|raw| lock(&raw.output).take());
        }
        for note in &heard.notes {
            result.add_note(note);
        }
    }
}

/// The call's file as hooks expect it: absolute, and with no `.` or `..` to slip past a comparison.
fn absolute_path(&Question { tool, input, cwd, files, .. }: &Question<'_>) -> Option<String> {
    let written = toolcell_policy::path_from_text(input[path_field_of(tool)?].as_str()?);
    let in_home = written.strip_prefix("~").ok().zip(host_home());
    let path = in_home.map_or_else(|| cwd.join(&written), |(rest, home)| home.join(rest));
    // After a link, `..` leads elsewhere than its text says.
    let path = if path.components().any(|part| part == Component::ParentDir) {
        files.resolve(&path, Access::Read).path
    } else {
        path.components().collect()
    };
    Some(toolcell_policy::path_to_text(&path))
}
