//! Claude Code's command hooks.

mod output;
mod process;

use serde_json::{Value, json};
use toolcell_policy::HookEvent;

pub(crate) use self::output::Heard;
use crate::call::Call;
use crate::call::result::{Content, ToolResult};
use crate::cell::Cell;
use crate::error::Error;

impl Cell {
    /// Runs the matching hooks in parallel. `extra` gives the input's fields that depend on the event.
    pub(crate) async fn run_hooks(
        &self,
        event: HookEvent,
        call: &Call,
        input: &Value,
        extra: impl FnOnce() -> Value,
    ) -> Result<Heard, Error> {
        let mut heard = Heard::default();
        if !self.rules.policy.hooks().iter().any(|hook| hook.event == event) {
            return Ok(heard);
        }
        let hooks = self
            .consult(&call.name, input, |policy, question| policy.hooks_for(event, question))
            .await?;
        if hooks.is_empty() {
            return Ok(heard);
        }
        let stdin: std::sync::Arc<str> =
            self.hook_input(event, call, input, extra()).await.to_string().into();
        let mut running = Vec::new();
        for hook in hooks {
            let started = self.start_hook(hook, stdin.clone(), &call.cancel).await;
            running.extend((!hook.is_async).then_some((hook, started)));
        }
        for (hook, started) in running {
            let finished = match started {
                Ok(task) => task.await.unwrap_or_else(|error| Err(error.to_string())),
                Err(cause) => Err(cause),
            };
            heard.add(hook, finished);
        }
        Ok(heard)
    }

    async fn hook_input(
        &self,
        event: HookEvent,
        call: &Call,
        input: &Value,
        extra: Value,
    ) -> Value {
        let cwd = self.shell.state().cwd;
        let mut tool_input = input.clone();
        if let Some(Value::String(path)) = tool_input.get_mut("file_path") {
            let in_home = std::path::Path::new(path)
                .strip_prefix("~")
                .ok()
                .zip(crate::view::layout::host_home());
            *path = in_home
                .map_or_else(|| cwd.join(&*path), |(rest, home)| home.join(rest))
                .display()
                .to_string();
        }
        let mut fields = json!({
            "session_id": self.session_id,
            "transcript_path": "/dev/null",
            "cwd": cwd.display().to_string(),
            "permission_mode": self.mode().await,
            "hook_event_name": event.name(),
            "tool_name": call.name,
            "tool_input": tool_input,
        });
        if event != HookEvent::PermissionRequest {
            fields["tool_use_id"] = call.tool_use_id.as_str().into();
        }
        for (key, value) in extra.as_object().into_iter().flatten() {
            fields[key] = value.clone();
        }
        fields
    }

    /// Runs the hooks for a tool that has run, and adds what they say to its result.
    pub(crate) async fn run_post_hooks(
        &self,
        call: &Call,
        input: &Value,
        result: &mut ToolResult,
        took: std::time::Duration,
    ) {
        let duration_ms = took.as_millis() as u64;
        let is_interrupt = call.cancel.is_cancelled();
        let event =
            if result.is_error { HookEvent::PostToolUseFailure } else { HookEvent::PostToolUse };
        let extra = || {
            if result.is_error {
                return json!({ "error": result.text(), "is_interrupt": is_interrupt, "duration_ms": duration_ms });
            }
            // Hooks written for Claude Code look for these names.
            let mut response = result.data.clone();
            match response.get("file_path").cloned() {
                Some(path) => response["filePath"] = path,
                None => response["interrupted"] = false.into(),
            }
            json!({ "tool_response": response, "duration_ms": duration_ms })
        };
        // The tool has run, so its result must get through even if the cell has gone meanwhile.
        let heard = self.run_hooks(event, call, input, extra).await.unwrap_or_default();
        if let Some(text) = heard.updated_output {
            // The hook may be hiding a secret, which `data` would repeat.
            result.content = vec![Content::Text { text }];
            result.data = json!({});
        }
        for note in &heard.notes {
            result.add_note(note);
        }
    }
}
