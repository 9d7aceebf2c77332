//! The server's half of the file tools: it names the file, and a worker in the cell does the work.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use toolcell_policy::Mode;
use toolcell_sandbox::{self as sandbox, Limit, View};

use crate::call::Call;
use crate::cell::{Cell, Instance};
use crate::error::Error;
use crate::files::{Failure, Fingerprint, Outcome, Reply, Request};
use crate::layout::view_of;
use crate::locate::{Located, Locator, Place};
use crate::result::{Action, Denial, ToolResult};
use crate::tools::FileTool;
use crate::{limits, lock};

const TIMEOUT: Duration = Duration::from_secs(120);

/// What the model has seen of each file.
#[derive(Default)]
pub(crate) struct FileMemory {
    seen: Mutex<HashMap<PathBuf, Fingerprint>>,
    /// Writes take turns, so that parallel edits of one file lose nothing.
    turn: tokio::sync::Mutex<()>,
}

impl Cell {
    pub(crate) async fn call_file_tool(
        &self,
        tool: FileTool,
        call: &Call,
    ) -> Result<ToolResult, Error> {
        let writes = tool.writes();
        let _turn = if writes { Some(self.files.turn.lock().await) } else { None };
        // A write holds the mode to its end, so plan mode begins before it or after it.
        let mode = self.mode.read().await;
        let (view, is_plan) = (view_of(*mode), *mode == Mode::Plan);
        let _mode = writes.then_some(mode);

        let instance = self.instance().await?;
        let locator = Locator { layout: &self.layout, cell_root: instance.sandbox.root() };
        let file = locator.locate(&self.absolute(tool.path()), writes);
        if file.place == Place::Outside {
            return Ok(ToolResult::refusal(self.outside(&file.path, writes)));
        }

        let seen = lock(&self.files.seen).get(&file.path).copied();
        let request = Request { path: file.path.as_os_str().as_bytes().to_vec(), seen, tool };
        let reply = tokio::select! {
            biased;
            // A write is short and is seen through, so that its result tells the truth.
            () = call.cancel.cancelled(), if !writes => return Ok(ToolResult::failure("Cancelled.")),
            reply = tokio::time::timeout(TIMEOUT, self.ask_worker(instance, view, &request)) => match reply {
                Ok(reply) => reply?,
                Err(_) => Err(Failure::Other(format!("Timed out after {} s. Try a narrower path.", TIMEOUT.as_secs()))),
            },
        };
        Ok(self.finish(reply, file, writes, is_plan))
    }

    /// Relative paths start at the shell's current folder.
    fn absolute(&self, path: &str) -> PathBuf {
        match Path::new(path).strip_prefix("~") {
            Ok(in_home) => self.layout.spec.home.join(in_home),
            Err(_) => self.shell.state().cwd.join(path),
        }
    }

    async fn ask_worker(
        &self,
        instance: std::sync::Arc<Instance>,
        view: View,
        request: &Request,
    ) -> Result<Reply, Error> {
        let encoded = serde_json::to_vec(request).map_err(std::io::Error::from)?;
        let mut worker = instance.sandbox.worker(view);
        let mut answer = worker.request(&encoded).await;
        if answer.is_err() && !instance.sandbox.is_alive() && !worker.has_started() {
            worker = self.instance().await?.sandbox.worker(view);
            answer = worker.request(&encoded).await;
        }
        let ended =
            "The tool's process was killed before it answered. Check the file, then try again.";
        Ok(match answer {
            Ok(bytes) => {
                serde_json::from_slice(&bytes).unwrap_or_else(|_| Err(Failure::Other(ended.into())))
            }
            Err(sandbox::Error::Gone) => Err(Failure::Other(match worker.limit_hit().await {
                Some(limit) => limits::explain(limit, &self.layout.spec.limits),
                None => ended.into(),
            })),
            Err(error) => return Err(error.into()),
        })
    }

    fn finish(&self, reply: Reply, file: Located, writes: bool, is_plan: bool) -> ToolResult {
        let limit = |limit: Limit, message: &str| {
            let mut result = ToolResult::failure(message);
            result.data = serde_json::json!({ "limit": limits::LimitName::from(limit) });
            result.add_note(&limits::explain(limit, &self.layout.spec.limits));
            result
        };
        match reply {
            Ok(Outcome { mut result, seen }) => {
                if writes && file.place == Place::Private {
                    result.changes.clear();
                    result.add_note("This file is private to the cell, and goes away with it.");
                }
                lock(&self.files.seen).extend(seen.map(|seen| (file.path, seen)));
                result
            }
            Err(Failure::Refused(_)) if is_plan && matches!(file.place, Place::Granted { .. }) => {
                ToolResult::refusal(Denial {
                    action: Action::Write,
                    target: file.path.display().to_string(),
                    rule: "plan mode".into(),
                    source: "built in".into(),
                    hint: "Describe the change instead; only the user can leave plan mode.".into(),
                })
            }
            Err(Failure::Refused(_)) if file.place == Place::System => {
                ToolResult::refusal(self.outside(&file.path, true))
            }
            Err(Failure::TooLarge(message)) => limit(Limit::File, &message),
            Err(Failure::Full(message)) if file.place == Place::Private => {
                limit(Limit::Tmp, &message)
            }
            Err(Failure::Refused(message) | Failure::Full(message) | Failure::Other(message)) => {
                ToolResult::failure(message)
            }
        }
    }

    fn outside(&self, path: &Path, writes: bool) -> Denial {
        Denial {
            action: if writes { Action::Write } else { Action::Read },
            target: path.display().to_string(),
            rule: "outside the working directory".into(),
            source: "built in".into(),
            hint: format!("Use a path in {}, or /tmp for scratch files.", self.workdir().display()),
        }
    }
}
