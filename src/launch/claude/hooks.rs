//! What Claude Code starts as a process: the gate, the settings' hooks, and commands outside any call.

use std::collections::BTreeMap;
use std::io;

use serde_json::json;
use toolcell_executor::{Call, Error, Mode, ProcessOutput, ProcessRequest};

use super::desk::{Desk, Line};
use super::messages::{Ended, HookInput};
use crate::lock;

/// Where a SessionStart hook leaves variables for the session's commands, as the cell's shell names it.
const ENV_FILE: &str = "\"${TMPDIR:-/tmp}/claude-env\"";
/// Around a command, Claude Code sets up the user's shell and writes its folder to a file, both on the host.
const END_OF_SET_UP: &str = "&& eval ";
const CWD_REPORT: &str = " && pwd -P >| ";

impl From<ProcessOutput> for Ended {
    fn from(ProcessOutput { stdout, stderr, exit_code, signal, notes, .. }: ProcessOutput) -> Self {
        let [stdout, mut stderr] =
            [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        stderr.extend(notes.iter().map(|note| format!("[toolcell] {note}\n")));
        Self { stdout, stderr, status: exit_code.or(signal.map(|it| 128 + it)).unwrap_or(1) as u8 }
    }
}

impl Desk {
    /// Only a hook is told the permission mode, so this also keeps the cell's in step.
    pub(super) async fn gate(&self, event: HookInput) -> Result<Ended, Error> {
        let id = event.tool_use_id.unwrap_or_default();
        if event.hook_event_name == "PreToolUse" && !lock(&self.announced).remove(&id) {
            let why = "its plugin has not seen this call, which would run on the host; start toolcell again";
            return Err(io::Error::other(why).into());
        }
        let (mut mode, wanted) = (self.mode.lock().await, event.permission_mode);
        // A cell has one mode, and a subagent must not end the session's plan mode.
        if *mode != wanted && (event.agent_id.is_none() || wanted == "plan") {
            match wanted.parse::<Mode>() {
                _ if wanted == Mode::AUTO => self.cell.set_auto_mode().await?,
                Ok(new_mode) => self.cell.set_mode(new_mode).await?,
                Err(_) => {
                    return Err(io::Error::other(format!("the mode {wanted:?} is unknown")).into());
                }
            };
            *mode = wanted;
        }
        Ok(Ended::default())
    }

    pub(super) async fn hook(
        &self,
        mut argv: Vec<String>,
        mut env: BTreeMap<String, String>,
        stdin: String,
        line: &Line,
    ) -> Result<Ended, Error> {
        let may_export = env.remove("CLAUDE_ENV_FILE").is_some();
        if may_export {
            let script = format!("CLAUDE_ENV_FILE={ENV_FILE} exec \"$@\"");
            argv.splice(..0, ["bash".into(), "-c".into(), script, "bash".into()]);
        }
        let mut request = ProcessRequest::new(argv);
        (request.env, request.stdin, request.cancel) = (env, stdin.into(), line.has_left.clone());
        let output = self.cell.run_hook(request).await?;
        let has_exported = ProcessRequest::new(["bash", "-c", &format!("test -s {ENV_FILE}")]);
        if may_export && self.cell.run_hook(has_exported).await?.exit_code == Some(0) {
            self.cell
                .call(Call::new("Bash", json!({ "command": format!(". {ENV_FILE}") })))
                .await?;
        }
        Ok(output.into())
    }

    pub(super) async fn shell(&self, script: &str, line: &Line) -> Result<Ended, Error> {
        let script = script.rsplit_once(CWD_REPORT).map_or(script, |(script, _)| script);
        let script =
            script.split_once(END_OF_SET_UP).map_or(script.into(), |(_, it)| format!("eval {it}"));
        let mut request = ProcessRequest::new(["bash", "-c", &script]);
        request.cancel = line.has_left.clone();
        Ok(self.cell.run_process(request).await?.into())
    }
}
