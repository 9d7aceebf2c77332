//! The methods of the protocol, each a thin translation to the executor.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use toolcell_executor::{
    Call, Cell, CellOptions, Mode, ProcessRequest, UndoOptions, tool_definitions,
};

use super::error::RpcError;
use super::operator::{Operator, Place};
use super::remote::{Remote, RemoteOfCell};
use super::shapes::*;
use crate::lock;

const PROTOCOL_VERSION: u32 = 1;

pub struct RequestContext {
    pub id: Value,
    pub cancel: CancellationToken,
}

/// One client's cells.
pub struct Methods {
    /// Each with its place under the server's cap.
    cells: Mutex<HashMap<String, (Arc<Cell>, Place)>>,
    /// Set once the client has left.
    has_left: AtomicBool,
    opened: AtomicU64,
    operator: Arc<Operator>,
    pub remote: Arc<Remote>,
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T, RpcError> {
    if !params.is_object() {
        return Err(RpcError::invalid_params("params must be an object"));
    }
    serde_path_to_error::deserialize(params).map_err(RpcError::invalid_params)
}

fn undo_options(to: Option<u64>, force: Option<bool>) -> UndoOptions {
    let mut options = UndoOptions::default();
    (options.to, options.force) = (to, force == Some(true));
    options
}

impl Methods {
    pub fn new(outbox: mpsc::Sender<String>, operator: Arc<Operator>) -> Self {
        Self {
            cells: Mutex::default(),
            opened: AtomicU64::new(0),
            operator,
            has_left: AtomicBool::new(false),
            remote: Arc::new(Remote::new(outbox)),
        }
    }

    pub async fn call(
        &self,
        method: &str,
        params: Value,
        context: RequestContext,
    ) -> Result<Value, RpcError> {
        match method {
            "server/info" => Ok(json!(ServerInfo {
                version: env!("CARGO_PKG_VERSION"),
                protocol: PROTOCOL_VERSION
            })),
            "tool/list" => {
                let cell =
                    parse::<ListParams>(params)?.cell_id.map(|id| self.cell(&id)).transpose()?;
                Ok(json!(Tools { tools: cell.map_or_else(tool_definitions, |cell| cell.tools()) }))
            }
            "tool/call" => self.call_tool(parse(params)?, context).await,
            "policy/check" => {
                let CheckParams { cell_id, name, input } = parse(params)?;
                Ok(json!(self.cell(&cell_id)?.check(&name, &input).await?))
            }
            "cell/open" => {
                let mode_is_auto = params["mode"] == Mode::AUTO;
                let limits: LimitParams = parse(params.clone())?;
                let mut rest = params;
                rest.as_object_mut().map(|rest| rest.remove("limits"));
                let mut options: CellOptions = parse(rest)?;
                limits.put_into(&mut options);
                options.mode_is_auto = mode_is_auto;
                self.open(options).await
            }
            "cell/set_mode" => {
                let is_auto = params["mode"] == Mode::AUTO;
                let SetModeParams { cell_id, mode } = parse(params)?;
                let cell = self.cell(&cell_id)?;
                let change =
                    if is_auto { cell.set_auto_mode().await } else { cell.set_mode(mode).await };
                Ok(json!(change?))
            }
            "cell/close" => {
                let CellParams { cell_id } = parse(params)?;
                let cell = lock(&self.cells).remove(&cell_id);
                let (cell, _place) = cell.ok_or_else(|| RpcError::unknown_cell(&cell_id))?;
                cell.close().await;
                Ok(json!({}))
            }
            "job/list" => Ok(json!(Jobs {
                jobs: self.cell(&parse::<CellParams>(params)?.cell_id)?.job_list()
            })),
            "job/output" => self.job_output(parse(params)?, &context.cancel).await,
            "job/input" => {
                let JobInputParams { cell_id, job_id, text, close } = parse(params)?;
                self.cell(&cell_id)?.job_input(&job_id, &text, close == Some(true)).await?;
                Ok(json!({}))
            }
            "job/resize" => {
                let JobResizeParams { cell_id, job_id, rows, cols } = parse(params)?;
                self.cell(&cell_id)?.job_resize(&job_id, rows.get(), cols.get())?;
                Ok(json!({}))
            }
            "job/stop" => {
                let JobParams { cell_id, job_id } = parse(params)?;
                Ok(json!(self.cell(&cell_id)?.job_stop(&job_id).await?))
            }
            "process/run" | "file/read" | "file/write" | "file/stat" | "file/list"
            | "file/mkdir" | "file/remove" => self.call_raw(method, params, context).await,
            "history/list" => {
                let cell = self.cell(&parse::<CellParams>(params)?.cell_id)?;
                Ok(json!(Steps { steps: cell.history().await? }))
            }
            "history/diff" => {
                let DiffParams { cell_id, step } = parse(params)?;
                Ok(json!(Diff { diff: self.cell(&cell_id)?.diff(step).await? }))
            }
            "history/undo" => {
                let UndoParams { cell_id, to, force } = parse(params)?;
                let rest = self.cell(&cell_id)?.undo(undo_options(to, force)).await?;
                Ok(json!(Undone { undone: rest.reversed(), rest }))
            }
            "history/redo" => {
                let RedoParams { cell_id, force } = parse(params)?;
                let rest = self.cell(&cell_id)?.redo(undo_options(None, force)).await?;
                Ok(json!(Redone { redone: rest.reversed(), rest }))
            }
            _ => Err(RpcError::unknown_method(method)),
        }
    }

    fn cell(&self, id: &str) -> Result<Arc<Cell>, RpcError> {
        let cell = lock(&self.cells).get(id).map(|(cell, _)| Arc::clone(cell));
        cell.ok_or_else(|| RpcError::unknown_cell(id))
    }

    async fn open(&self, mut options: CellOptions) -> Result<Value, RpcError> {
        let place = self.operator.admit_cell()?;
        self.operator.impose_on(&mut options);
        let cell_id = format!("cell-{}", self.opened.fetch_add(1, Ordering::Relaxed) + 1);
        let client = RemoteOfCell { cell_id: cell_id.clone(), remote: Arc::clone(&self.remote) };
        let cell = Cell::open(options, client).await?;
        let result = json!(Opened {
            cell_id: cell_id.clone(),
            workdir: cell.workdir().into(),
            mode: cell.mode().await,
            isolation: cell.isolation(),
            writes: cell.writes(),
            history: cell.has_history(),
            limits: Limits::of(&cell),
            limits_by: cell.limits_by(),
            unenforced: cell.unenforced().into(),
            warnings: cell.warnings().into(),
        });
        lock(&self.cells).insert(cell_id, (Arc::new(cell), place));
        // Only now, since this may run on another thread than `close_all`.
        if self.has_left.load(Ordering::SeqCst) {
            self.close_all().await;
            return Err(RpcError::shutting_down());
        }
        Ok(result)
    }

    async fn call_tool(
        &self,
        params: CallParams,
        context: RequestContext,
    ) -> Result<Value, RpcError> {
        let cell = self.cell(&params.cell_id)?;
        let place = self.operator.admit_call()?;
        let mut call = Call::new(params.name, params.input);
        call.cancel = context.cancel;
        call.held_by_job = Some(Arc::clone(&place.descriptors));
        call.tool_use_id = params.tool_use_id.unwrap_or(call.tool_use_id);
        if params.stream != Some(true) {
            return Ok(json!(cell.call(call).await?));
        }
        let (sender, mut chunks) = mpsc::channel(1);
        call.output = Some(sender);
        let forward = async {
            while let Some(rest) = chunks.recv().await {
                let rest = OfRequest { id: context.id.clone(), rest };
                let params = json!(OfCell { cell_id: params.cell_id.clone(), rest });
                self.remote.notify("tool/output", &params).await;
            }
        };
        Ok(json!(tokio::join!(cell.call(call), forward).0?))
    }

    async fn call_raw(
        &self,
        method: &str,
        mut params: Value,
        context: RequestContext,
    ) -> Result<Value, RpcError> {
        // The rest is the library's own type, which takes no unknown param: a misspelt `append` would lose data.
        let cell_id = params.as_object_mut().and_then(|params| params.shift_remove("cell_id"));
        let CellParams { cell_id } = parse(json!({ "cell_id": cell_id }))?;
        let (cell, _place) = (self.cell(&cell_id)?, self.operator.admit_call()?);
        Ok(match method {
            "process/run" => {
                let mut request: ProcessRequest = parse(params)?;
                request.cancel = context.cancel;
                json!(cell.run_process(request).await?)
            }
            "file/read" => json!(cell.read_file(parse(params)?).await?),
            "file/write" => json!(Written { size: cell.write_file(parse(params)?).await? }),
            "file/stat" => json!(cell.stat(&parse::<PathParams>(params)?.path).await?),
            "file/list" => {
                json!(Entries { entries: cell.list_dir(&parse::<PathParams>(params)?.path).await? })
            }
            _ => {
                let TreeParams { path, recursive } = parse(params)?;
                if method == "file/mkdir" {
                    cell.make_dir(&path, recursive).await?;
                } else {
                    cell.remove(&path, recursive).await?;
                }
                json!({})
            }
        })
    }

    async fn job_output(
        &self,
        params: JobOutputParams,
        cancel: &CancellationToken,
    ) -> Result<Value, RpcError> {
        let cell = self.cell(&params.cell_id)?;
        let offset = params.offset.unwrap_or(0);
        let output = |ms| cell.job_output(&params.job_id, offset, Duration::from_millis(ms));
        match cancel.run_until_cancelled(output(params.wait_ms.unwrap_or(0))).await {
            Some(waited) => Ok(json!(waited?)),
            None => Ok(json!(output(0).await?)),
        }
    }

    pub async fn close_all(&self) {
        self.has_left.store(true, Ordering::SeqCst);
        let cells = std::mem::take(&mut *lock(&self.cells));
        let closing = cells.into_values().map(|(cell, place)| async move {
            cell.close().await;
            drop(place);
        });
        JoinSet::from_iter(closing).join_all().await;
    }
}
