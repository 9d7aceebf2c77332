//! The course of a call: translation, admission, the tool, hooks, and the audit log.

use std::time::Instant;

use serde_json::{Value, json};
use toolcell_policy::{Access, Files, path_from_text};

use crate::call::Call;
use crate::call::admission::Admitted;
use crate::call::result::ToolResult;
use crate::cell::Cell;
use crate::error::Error;
use crate::tools::dialects::{self, Editor, Translation};
use crate::tools::{Tool, note_on_unknown_inputs};
use crate::view::locate::Locator;

impl Cell {
    /// Runs a tool call. A refusal or a failure of the tool is an `Ok` result with `is_error`.
    pub async fn call(&self, mut call: Call) -> Result<ToolResult, Error> {
        self.step_aside_if_costly(&call.input).await;
        call.trail = self.begin_trail(&call).await?;
        let mut outcome = self.translate_and_run(&mut call).await;
        if let Ok(result) = &mut outcome {
            for note in &self.take_notes() {
                result.add_note(note);
            }
            if self.redactor.is_active() {
                self.redactor.clean_result(result);
            }
            call.trail.note_result(result, call.cancel.is_cancelled());
        }
        let written = call.trail.write();
        // Only now, so that the end of a job cannot come before its start.
        let started = outcome.as_ref().ok().filter(|_| call.name == "Bash");
        let job_id = started.and_then(|result| result.data["job_id"].as_str());
        if let Some(job) = job_id.and_then(|id| self.jobs.get(id).ok()) {
            self.audit_end_of(job, call.trail);
        }
        written.and(outcome)
    }

    pub(crate) async fn translate(
        &self,
        name: &str,
        input: &Value,
    ) -> Result<Option<Result<Translation, String>>, Error> {
        let instance =
            if Editor::of_tool(name) == Editor::Api { Some(self.instance().await?) } else { None };
        let files = Locator {
            layout: &self.rules.layout,
            cell_root: instance.as_ref().map(|instance| instance.sandbox.root()),
        };
        Ok(dialects::translate(name, input, |path| {
            files.resolve(&self.shell.state().cwd.join(path_from_text(path)), Access::Read).is_dir
        }))
    }

    async fn translate_and_run(&self, call: &mut Call) -> Result<ToolResult, Error> {
        let mut notes = Vec::new();
        call.editor = Editor::of_tool(&call.name);
        match self.translate(&call.name, &call.input).await? {
            None => notes.extend(note_on_unknown_inputs(&call.name, &call.input)),
            Some(Ok(Translation::Tool(name, input))) => {
                call.name = name.into();
                call.input = input;
            }
            Some(Ok(Translation::RestartShell)) => {
                self.shell.reset_cwd();
                self.shell.reset_env();
                return Ok(ToolResult::success(
                    "The shell's folder and variables are as they were at the start.",
                    json!({}),
                ));
            }
            Some(Err(why)) => return Ok(ToolResult::failure(why)),
        }
        let mut result = match self.admit(call, &mut notes).await? {
            Ok(admitted) => self.run(call, admitted).await?,
            Err(refusal) => refusal,
        };
        for note in &notes {
            result.add_note(note);
        }
        Ok(result)
    }

    async fn run(&self, call: &Call, admitted: Admitted<'_>) -> Result<ToolResult, Error> {
        let (started, over) = (Instant::now(), self.closed.child_token());
        let asker = self.asker_for(call, &admitted, over.clone()).await;
        let Admitted { tool, input, file, .. } = admitted;
        // A job's processes may go on asking.
        let _over =
            (!matches!(&tool, Tool::Bash(bash) if bash.starts_job())).then(|| over.drop_guard());
        let mut result = match (tool, file) {
            (Tool::Bash(input), _) => self.call_bash(&input, call, &asker).await?,
            (Tool::TaskOutput(input), _) => self.call_task_output(&input, call).await?,
            (Tool::TaskStop(input), _) => self.call_task_stop(&input).await,
            (Tool::File(tool), Some(file)) => self.call_file_tool(tool, file, call, asker).await?,
            (Tool::File(_), None) => ToolResult::failure("The call names no file."),
        };
        self.run_post_hooks(call, &input, &mut result, started.elapsed()).await;
        Ok(result)
    }
}
