//! The server's half of the file tools. The worker, in the `guest` crate, does the work.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use toolcell_guest::{Failure, FileCall, Fingerprint, Outcome, Reply, Request, lock};
use toolcell_policy::{Access, HookEvent, Place, Resolved, access_of, is_search};
use toolcell_sandbox::{self as sandbox, Asker, DiskLimit, Limit, View, Worker};

use super::{Context, Run};
use crate::lane::Lane;
use crate::leftovers::TempFiles;
use crate::model::{Error, LimitHit, Pending, ProcessOutput, Reached, ToolResult};
use crate::plan::view_of;
use crate::report::{Report, Reporter};

const TIMEOUT: Duration = Duration::from_secs(120);

/// What the model has seen of each file.
#[derive(Default)]
pub(super) struct FileMemory {
    seen: Mutex<HashMap<PathBuf, Fingerprint>>,
    /// Writes take turns, so that parallel edits of one file lose nothing.
    turn: tokio::sync::Mutex<()>,
}

/// A checked call of the file tool `name`.
pub(super) struct FileToolCall {
    pub name: &'static str,
    pub input: Box<dyn FileCall>,
}

impl Run for FileToolCall {
    fn run<'a>(self: Box<Self>, context: Context<'a>) -> Pending<'a, Result<ToolResult, Error>> {
        Box::pin(async move { context.call_file_tool(*self).await })
    }
}

impl Context<'_> {
    pub(super) async fn call_file_tool(
        &self,
        FileToolCall { name, input }: FileToolCall,
    ) -> Result<ToolResult, Error> {
        let Self { runtime, call, asker, .. } = *self;
        let Some(file) = self.file else {
            return Ok(ToolResult::failure("The call names no file."));
        };
        let redactor = &runtime.plan.redactor;
        if let Some(marker) =
            input.new_texts().into_iter().find_map(|text| redactor.marker_in(text))
        {
            return Ok(ToolResult::failure(format!(
                "{marker} stands for a secret that you were not shown, and writing it would destroy the real value. Edit around it, or use its variable in Bash."
            )));
        }
        let access = access_of(name).unwrap_or(Access::Write);
        let writes = access == Access::Write;
        let _turn = if writes { Some(self.memory.files.turn.lock().await) } else { None };
        // A write holds the mode to its end, so plan mode begins before it or after it.
        let mode = runtime.hold_mode().await;
        let view = view_of(*mode);
        let _mode = writes.then_some(mode);

        let temp_files =
            writes.then(|| TempFiles::beside(&file.path, self.runtime.plan.user_dir.as_deref()));
        let request = Request {
            temporary: temp_files.as_ref().map_or("", TempFiles::name).into(),
            path: file.path.as_os_str().as_bytes().to_vec(),
            seen: lock(&self.memory.files.seen).get(&file.path).copied(),
            editor: call.editor,
            walls: is_search(name).then(|| self.runtime.plan.policy.walls_for_search(file.place)),
            read_bytes: runtime.plan.commands.tuning.read_bytes,
            has_hooks: runtime.plan.serves_claude_code
                || runtime.plan.has_hooks_for(HookEvent::PostToolUse),
            raw: None,
            tool: name.into(),
        };
        let request = input.encode(request).map_err(std::io::Error::from)?;
        // Its copy of the content must be gone before the worker is waited for.
        drop(input);
        let mut report = Report::default();
        let work = async {
            if file.place.is_beyond_cell(access) {
                self.work_outside(file, access, view, &request, &mut report).await
            } else {
                self.work_inside(view, &request, writes.then(|| asker.clone()), &mut report).await
            }
        };
        let reply = tokio::select! {
            biased;
            // A write is short and is seen through, so that its result tells the truth.
            () = call.cancel.cancelled(), if !writes => return Ok(ToolResult::failure("Cancelled.")),
            reply = work => reply?,
            () = tokio::time::sleep(TIMEOUT) => Err(Failure::CutShort(format!("Timed out after {TIMEOUT:?}. Try a narrower path."))),
        };
        // A worker whose broker has died can still answer, but can remove nothing.
        let has_tidied = !matches!(reply, Err(Failure::CutShort(_))) && !report.changes_truncated;
        match temp_files {
            Some(temp_files) if has_tidied => temp_files.finish(),
            Some(temp_files) => temp_files.abandon().await,
            None => {}
        }
        let mut result = self.finish(reply, file, writes);
        // A tool has listed its one change itself.
        report.changes.retain(|_| call.raw.is_some());
        report.add_to(&mut result);
        Ok(result)
    }

    async fn work_inside(
        &self,
        view: View,
        request: &[u8],
        asker: Option<Asker>,
        report: &mut Report,
    ) -> Result<Reply, Error> {
        let instance = self.runtime.instance().await?;
        let mut worker = instance.sandbox.worker(view, asker.clone());
        let mut answer = worker.request(request).await;
        if answer.is_err() && !instance.sandbox.is_alive() && !worker.has_started() {
            worker = self.runtime.instance().await?.sandbox.worker(view, asker);
            answer = worker.request(request).await;
        }
        *report = Reporter::new(&self.runtime.plan, Some(&instance)).report(worker.take_record());
        self.decode(answer, &worker).await
    }

    /// Landlock cannot widen, so a path that was allowed outside the cell gets a cell of its own,
    /// in which nothing but this one request ever runs.
    async fn work_outside(
        &self,
        file: &Resolved,
        access: Access,
        view: View,
        request: &[u8],
        report: &mut Report,
    ) -> Result<Reply, Error> {
        let (plan, path) = (&self.runtime.plan, file.path.display());
        let fail = |why| Ok(Err(Failure::Other(why)));
        if !plan.admits(&file.path) {
            return fail(format!("The server's operator allows no access to {path}."));
        }
        let spec = match plan.layout.spec_for_one_path(&file.path, access, view) {
            Ok(spec) => spec,
            Err(message) if self.call.raw.is_some() && !file.path.exists() => {
                return Ok(Err(Failure::System { errno: libc::ENOENT, message }));
            }
            Err(why) => return fail(why),
        };
        let own_cell = match sandbox::Cell::open(&spec).await {
            Ok(own_cell) => own_cell,
            Err(error) => return fail(format!("Cannot reach {path}: {error}.")),
        };
        // The user has approved this very file, guarded or not.
        let mut worker = own_cell.worker(view, Some(Arc::new(|_| Box::pin(async { true }))));
        let answer = worker.request(request).await;
        report.changes_truncated = access == Access::Write && worker.take_record().is_truncated;
        self.decode(answer, &worker).await
    }

    async fn decode(
        &self,
        answer: Result<Vec<u8>, sandbox::Error>,
        worker: &Worker,
    ) -> Result<Reply, Error> {
        let ended =
            "The tool's process was killed before it answered. Check the file, then try again.";
        Lane::step_aside_for(answer.as_ref().map_or(0, Vec::len)).await;
        Ok(match answer {
            Ok(bytes) => {
                Outcome::decode(bytes).unwrap_or_else(|| Err(Failure::CutShort(ended.into())))
            }
            Err(sandbox::Error::Gone) => match worker.limit_hit().await {
                Some(limit) => {
                    Err(Failure::CutShort(self.runtime.plan.explain_limit(Reached::Limit(limit))))
                }
                None => Err(Failure::CutShort(ended.into())),
            },
            Err(error) => return Err(error.into()),
        })
    }

    fn finish(&self, reply: Reply, file: &Resolved, writes: bool) -> ToolResult {
        let limit = |limit: Reached, message: &str| {
            let mut result = ToolResult::failure(message);
            result.data = serde_json::json!({ "limit": LimitHit::from(limit) });
            result.add_note(&self.runtime.plan.explain_limit(limit));
            result
        };
        let too_large = Reached::Limit(Limit::File);
        let no_space =
            if file.place == Place::Private && self.runtime.plan.layout.spec.has_namespaces() {
                Reached::Limit(Limit::Tmp)
            } else {
                Reached::Disk(DiskLimit::Reserve)
            };
        match reply {
            Ok(Outcome { mut result, seen, bytes }) => {
                if let Some(raw) = &self.call.raw {
                    *lock(&raw.output) =
                        Some(ProcessOutput { stdout: bytes, ..Default::default() });
                }
                if writes && file.place == Place::Private {
                    result.changes.clear();
                    result.add_note("This file is private to the cell, and goes away with it.");
                }
                lock(&self.memory.files.seen).extend(seen.map(|seen| (file.path.clone(), seen)));
                result
            }
            Err(Failure::System { errno, message }) => {
                let mut result = match errno {
                    libc::EFBIG => limit(too_large, &message),
                    libc::ENOSPC => limit(no_space, &message),
                    libc::EDQUOT if self.runtime.plan.disk_mb.is_some() => {
                        limit(Reached::Disk(DiskLimit::Cap), &message)
                    }
                    _ => ToolResult::failure(message),
                };
                result.data["errno"] = errno.into();
                result
            }
            Err(Failure::TooLarge(message)) => limit(too_large, &message),
            Err(Failure::Full(message)) => limit(no_space, &message),
            Err(Failure::CutShort(message) | Failure::Other(message)) => {
                ToolResult::failure(message)
            }
        }
    }
}
