//! Follows a tool call through MCP's requests: progress, cancellation and questions.
//!
//! Up to revision 2025-11-25 a question is a request of the server's. From 2026-07-28 on it is the answer to
//! the client's request, which the client then repeats. The call itself waits, so nothing runs twice.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, InputRequest, InputRequiredResult, ProtocolVersion,
    ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{ErrorData, Peer, RoleServer};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;
use toolcell_executor::{Approval, Call, Cell, Error, Lane, OutputChunk, ToolResult, is_tool};

use super::shapes::{self, from_wire};
use crate::lock;
use crate::switchboard::{Question, Switchboard};

const QUESTION_KEY: &str = "permission";
/// Progress is sent at most this often, and at least as often as clients need to keep waiting.
const PROGRESS_PAUSE: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Longer than a question stays open.
const PARKED_FOR: Duration = Duration::from_secs(900);
const MAX_MESSAGE_BYTES: usize = 200;

struct Running {
    id: String,
    /// The tool and its input.
    what: (String, Value),
    result: JoinHandle<Result<ToolResult, Error>>,
    questions: mpsc::UnboundedReceiver<Question>,
    last_line: watch::Receiver<String>,
    cancel: DropGuard,
}

struct Parked {
    call: Running,
    answer: oneshot::Sender<Approval>,
    since: Instant,
}

pub struct Calls {
    switchboard: Switchboard,
    parked: Mutex<HashMap<String, Parked>>,
    lane: Lane,
}

impl Calls {
    pub fn new(switchboard: Switchboard) -> Self {
        Self { switchboard, parked: Mutex::default(), lane: Lane::default() }
    }

    pub async fn serve(
        &self,
        cell: &Arc<Cell>,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !is_tool(&request.name) {
            let message = format!("there is no tool {:?}", request.name);
            return Err(ErrorData::invalid_params(message, None));
        }
        let what =
            (request.name.into_owned(), Value::Object(request.arguments.unwrap_or_default()));
        let answer = request.input_responses.and_then(|mut answers| answers.remove(QUESTION_KEY));
        let mut call = match request.request_state {
            Some(state) => self.resume(&state, &what, answer)?,
            None => self.start(cell, what, &context),
        };
        let asks_by_result = context
            .protocol_version()
            .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
        let mut progress = Box::pin(report_progress(&context, call.last_line.clone()));
        loop {
            let question = tokio::select! {
                biased;
                () = context.ct.cancelled() => {
                    drop(call.cancel);
                    return finish(call.result.await);
                }
                result = &mut call.result => return finish(result),
                Some(question) = call.questions.recv() => question,
                never = &mut progress => match never {},
            };
            let elicitation = shapes::elicitation(&question.text())?;
            if !asks_by_result {
                let request = ServerRequest::ElicitRequest(elicitation);
                tokio::spawn(ask(context.peer.clone(), request, question.answer));
                continue;
            }
            let requests = [(QUESTION_KEY.into(), InputRequest::Elicitation(elicitation))].into();
            let state = next_state(&call.id);
            let mut parked = lock(&self.parked);
            parked.retain(|_, parked| parked.since.elapsed() < PARKED_FOR);
            let waiting = Parked { call, answer: question.answer, since: Instant::now() };
            parked.insert(state.clone(), waiting);
            return Ok(InputRequiredResult::new(Some(requests), Some(state)).into());
        }
    }

    fn start(
        &self,
        cell: &Arc<Cell>,
        what: (String, Value),
        context: &RequestContext<RoleServer>,
    ) -> Running {
        let mut call = Call::new(&what.0, what.1.clone());
        let cell = Arc::clone(cell);
        let elicitation =
            json!(context.client_capabilities().and_then(|offered| offered.elicitation));
        // An empty capability means forms.
        call.is_unattended = !elicitation
            .as_object()
            .is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url"));
        let id = call.tool_use_id.clone();
        let cancel = call.cancel.clone().drop_guard();
        let (lines, last_line) = watch::channel(String::new());
        if context.meta.get_progress_token().is_some() {
            let (sender, chunks) = mpsc::channel(1);
            call.output = Some(sender);
            tokio::spawn(keep_last_line(chunks, lines));
        }
        Running {
            questions: self.switchboard.connect(&id),
            id,
            what,
            last_line,
            cancel,
            result: tokio::spawn(self.lane.clone().run(async move { cell.call(call).await })),
        }
    }

    fn resume(
        &self,
        state: &str,
        what: &(String, Value),
        answer: Option<Value>,
    ) -> Result<Running, ErrorData> {
        let mut all = lock(&self.parked);
        let is_its_own = all.get(state).is_some_and(|parked| parked.call.what == *what);
        let parked = is_its_own.then(|| all.remove(state)).flatten();
        let unknown = "requestState is used up, too old, or from another call";
        let parked = parked.ok_or_else(|| ErrorData::invalid_params(unknown, None))?;
        // The question may have been withdrawn meanwhile.
        let _ = shapes::approval(&answer.unwrap_or_default()).map(|it| parked.answer.send(it));
        Ok(parked.call)
    }
}

/// One for each question, so that an answer cannot be used twice.
fn next_state(call_id: &str) -> String {
    static ASKED: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    format!("{call_id}-{}", ASKED.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
}

fn finish(
    result: Result<Result<ToolResult, Error>, tokio::task::JoinError>,
) -> Result<CallToolResponse, ErrorData> {
    let result = result.map_err(|panic| ErrorData::internal_error(panic.to_string(), None))?;
    let result = result.map_err(|error| {
        ErrorData::internal_error(error.to_string(), Some(json!({ "kind": error.kind() })))
    })?;
    shapes::result(result).map(Into::into)
}

async fn ask(
    peer: Peer<RoleServer>,
    request: ServerRequest,
    mut answer: oneshot::Sender<Approval>,
) {
    let options = PeerRequestOptions::no_options();
    let Ok(mut sent) = peer.send_cancellable_request(request, options).await else {
        return;
    };
    tokio::select! {
        reply = &mut sent.rx => if let Ok(Ok(reply)) = reply {
            let _ = shapes::approval(&json!(reply)).map(|it| answer.send(it));
        },
        () = answer.closed() => drop(sent.cancel(Some("the question was withdrawn".into())).await),
    }
}

async fn keep_last_line(mut chunks: mpsc::Receiver<OutputChunk>, lines: watch::Sender<String>) {
    while let Some(OutputChunk { text, .. }) = chunks.recv().await {
        if let Some(line) = text.rsplit(['\n', '\r']).find(|line| !line.trim().is_empty()) {
            lines.send_replace(line[..line.floor_char_boundary(MAX_MESSAGE_BYTES)].into());
        }
    }
}

async fn report_progress(
    context: &RequestContext<RoleServer>,
    mut last_line: watch::Receiver<String>,
) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let mut sent = 0;
    loop {
        tokio::select! { Ok(()) = last_line.changed() => {}, () = tokio::time::sleep(HEARTBEAT) => {} }
        sent += 1;
        let message = last_line.borrow_and_update().clone();
        if let Ok(progress) =
            from_wire(json!({ "progressToken": token, "progress": sent, "message": message }))
        {
            // A client that has left needs no news.
            let _ = context.peer.notify_progress(progress).await;
        }
        tokio::time::sleep(PROGRESS_PAUSE).await;
    }
}
