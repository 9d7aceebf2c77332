//! The stages of a tool call, as the plugin reports them.

use std::path::Path;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};
use toolcell_executor::{Call, Decision, Denial, Error, FileRead, Settled, ToolResult, Verdict};

use super::desk::{Desk, Line};
use super::messages::ToolCall;
use super::routes::{IN_CELL, ON_HOST, is_about_own_file};
use crate::lock;
use crate::output::printable;

const INSTRUCTION_FILES: [&str; 3] = ["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"];
const MAX_INSTRUCTION_BYTES: u64 = 40_000;

fn as_call(ToolCall { id, tool, input, .. }: ToolCall) -> Call {
    let mut call = Call::new(tool, input);
    call.tool_use_id = id;
    call
}

/// Whether it is asked only for want of an allow rule, about something that the cell holds anyway.
/// Claude Code knows its own allow rules, and the user's answers, better.
fn is_for_claude_code(decision: &Decision) -> bool {
    let leaves_cell =
        decision.file.as_ref().is_some_and(|(access, file)| file.place.is_beyond_cell(*access));
    decision.is_only_unlisted && !leaves_cell
}

impl Desk {
    pub(super) async fn begin(&self, call: ToolCall) -> Result<Value, Error> {
        let tool = call.tool.as_str();
        let job = call.input["task_id"].as_str().or(call.input["shell_id"].as_str());
        let job = job.filter(|id| self.cell.job_list().iter().any(|job| job.job_id == *id));
        if let Some(job) = job.filter(|_| ["TaskStop", "TaskOutput"].contains(&tool)) {
            lock(&self.stopped).extend((tool == "TaskStop").then(|| job.into()));
            return Ok(json!({ "route": "job" }));
        }
        let route = if is_about_own_file(&call, self.cell.workdir()) {
            "host"
        } else if IN_CELL.contains(&tool) {
            "cell"
        } else if !ON_HOST.contains(&tool) && !tool.starts_with("mcp__") {
            return self
                .log_refusal(call, "it would run on the host, outside the cell".into())
                .await;
        } else if !call.input["isolation"].is_null() && ["Agent", "Task"].contains(&tool) {
            let why = "a subagent works in this cell, so call it again without isolation";
            return self.log_refusal(call, why.into()).await;
        } else {
            let decision = self.cell.check(tool, &call.input).await?;
            if decision.verdict == Verdict::Deny && decision.source != "built in" {
                return self.log_refusal(call, decision.reason).await;
            }
            "host"
        };
        lock(&self.announced).insert(call.id);
        Ok(json!({ "route": route }))
    }

    pub(super) async fn check(&self, call: ToolCall) -> Result<Value, Error> {
        let decision = self.cell.check(&call.tool, &call.input).await?;
        let Decision { verdict, reason, rule, source, .. } = &decision;
        let reason = printable(&format!("{reason} ({rule}, {source})"));
        let verdict = if is_for_claude_code(&decision) { json!("theirs") } else { json!(verdict) };
        lock(&self.asked).insert(call.id, decision);
        Ok(json!({ "decision": verdict, "reason": reason }))
    }

    /// Returns what to tell the model, which is the cell's own refusal if it has one.
    pub(super) async fn log_refusal(&self, call: ToolCall, why: String) -> Result<Value, Error> {
        let asked = lock(&self.asked).remove(&call.id);
        lock(&self.announced).remove(&call.id);
        let is_ours = asked.is_none_or(|asked| asked.verdict == Verdict::Deny);
        let mut call = as_call(call);
        call.settled = Some(Settled::Refused(why));
        let result = self.cell.call(call).await?;
        let is_ours =
            is_ours && result.denials.iter().all(|Denial { source, .. }| source != "the agent");
        Ok(json!({ "deny": result.text(), "is_ours": is_ours }))
    }

    pub(super) async fn run(&self, call: ToolCall, line: &Line) -> Result<Value, Error> {
        let (agent, is_read) = (call.agent.clone(), call.tool == "Read");
        // Claude Code runs a call only when its question has been answered with yes.
        let asked = lock(&self.asked).remove(&call.id).filter(|it| it.verdict == Verdict::Ask);
        let mut call = as_call(call);
        (call.settled, call.cancel) =
            (asked.map(|it| Settled::Approved(it.into())), line.has_left.clone());
        let mut questions = self.switchboard.connect(&call.tool_use_id);
        let mut running = Box::pin(self.cell.call(call));
        let result: ToolResult = loop {
            tokio::select! {
                result = &mut running => break result?,
                Some(question) = questions.recv() => {
                    let id = self.questions_so_far.fetch_add(1, Ordering::Relaxed);
                    let _ = line.replies.send(json!({ "question": question.text(), "id": id }));
                    let mut open = lock(&self.open_questions);
                    open.retain(|_, answer| !answer.is_closed());
                    open.insert(id, question.answer);
                }
            }
        };
        if result.is_error {
            return Ok(json!({ "deny": result.text() }));
        }
        let mut answer = json!({ "result": result.data, "content": result.content });
        if let Some(file) = result.data["filePath"].as_str().filter(|_| is_read) {
            answer["context"] = self.instructions_above(file.as_ref(), agent).await.into();
        }
        Ok(answer)
    }

    /// Claude Code's own Read brings the instructions of the folders on the way to a file.
    async fn instructions_above(&self, file: &Path, agent: Option<String>) -> Vec<String> {
        let workdir = self.cell.workdir();
        let dirs =
            file.ancestors().skip(1).take_while(|dir| dir.starts_with(workdir) && *dir != workdir);
        let paths =
            Vec::from_iter(dirs.flat_map(|dir| INSTRUCTION_FILES.map(|name| dir.join(name))));
        let mut texts = Vec::new();
        for path in paths.into_iter().rev().filter(|path| path != file && path.exists()) {
            let mut read = FileRead::new(path.to_string_lossy());
            read.length = Some(MAX_INSTRUCTION_BYTES);
            if lock(&self.instructed).insert((agent.clone(), path.clone()))
                && let Ok(piece) = self.cell.read_file(read).await
            {
                let text = String::from_utf8_lossy(&piece.data);
                texts.push(format!("Contents of {}:\n\n{text}", path.display()));
            }
        }
        texts
    }

    /// Claude Code reads them on the host, and a command can make one import a secret, or be a link to one.
    pub(super) async fn judge_instructions(&self, paths: Vec<String>) -> Result<Value, Error> {
        let mut verdicts = Vec::new();
        for path in paths {
            let verdict = self.cell.check("Read", &json!({ "file_path": path })).await?.verdict;
            let is_the_projects = Path::new(&path).starts_with(self.cell.workdir());
            verdicts.push(verdict == Verdict::Allow || !is_the_projects);
        }
        Ok(json!({ "allowed": verdicts }))
    }
}
