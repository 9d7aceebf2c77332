//! One client: reads its requests, runs them concurrently, and writes the answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_executor::Lane;

use super::error::RpcError;
use super::lines::{self, Line};
use super::message::{self, Incoming, Request};
use super::methods::{Methods, RequestContext};
use super::operator::Operator;
use crate::lock;
use crate::stdio::LAST_CALL;

/// Lines that may wait for a slow client. Beyond that, whoever has more to say waits.
const OUTBOX_LINES: usize = 32;
/// Beyond this many unanswered messages no more are read, which bounds what a client that has
/// stopped reading can cost.
const MAX_IN_FLIGHT: usize = 4096;
pub const MAX_BATCH: usize = 1024;
/// How long the last answers may take to be produced and read.
const LAST_WORDS: Duration = Duration::from_secs(3);

struct Connection {
    methods: Methods,
    outbox: mpsc::Sender<String>,
    /// The requests that can be cancelled, by the JSON of their id.
    running: Mutex<HashMap<String, CancellationToken>>,
    leaving: CancellationToken,
    tasks: TaskTracker,
    lane: Lane,
}

/// Serves until the client leaves or `stop` completes, and then closes the client's cells.
pub async fn serve(
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
    operator: Arc<Operator>,
    stop: impl Future<Output = ()>,
) {
    let (outbox, queue) = mpsc::channel(OUTBOX_LINES);
    let connection = Arc::new(Connection {
        methods: Methods::new(outbox.clone(), Arc::clone(&operator)),
        outbox,
        running: Mutex::default(),
        leaving: CancellationToken::new(),
        tasks: TaskTracker::new(),
        lane: Lane::default(),
    });
    let finished = CancellationToken::new();
    let writer = tokio::spawn(lines::write(queue, output, finished.clone()));
    let mut reader = tokio::spawn(Arc::clone(&connection).read_lines(input));
    connection.tasks.close();

    tokio::select! {
        _ = &mut reader => drop(timeout(LAST_CALL, connection.tasks.wait()).await),
        () = connection.outbox.closed() => reader.abort(),
        () = async { operator.draining.cancelled().await; connection.tasks.wait().await } => reader.abort(),
        () = stop => reader.abort(),
    }
    connection.leaving.cancel();
    connection.methods.close_all().await;
    let last_words = async {
        connection.tasks.wait().await;
        finished.cancel();
        writer.await
    };
    drop(timeout(LAST_WORDS, last_words).await);
}

impl Connection {
    async fn read_lines(self: Arc<Self>, input: impl AsyncRead + Unpin) {
        let mut input = BufReader::with_capacity(64 << 10, input);
        let slots = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
        while let Ok(Some(line)) = lines::next(&mut input).await {
            let (answers, is_batch) =
                self.lane.clone().run(Arc::clone(&self).start_all(line)).await;
            let Ok(slot) = Arc::clone(&slots).acquire_many_owned(answers.len() as u32).await else {
                return;
            };
            let outbox = self.outbox.clone();
            self.tasks.spawn(self.lane.clone().run(async move {
                let mut lines = Vec::new();
                for answer in answers {
                    lines.extend(answer.await);
                }
                let line = if is_batch && !lines.is_empty() {
                    Lane::step_aside_for(lines.iter().map(String::len).sum()).await;
                    Some(format!("[{}]", lines.join(",")))
                } else {
                    lines.pop()
                };
                if let Some(line) = line {
                    // If the client has gone, `serve` is already closing down.
                    let _ = outbox.send(line).await;
                }
                drop(slot);
            }));
        }
    }

    /// Starts on the messages of a line, and says whether they came as a batch.
    async fn start_all(
        self: Arc<Self>,
        line: Line,
    ) -> (Vec<impl Future<Output = Option<String>> + use<>>, bool) {
        let bytes = line.len();
        Lane::step_aside_for(bytes).await;
        let refuse = |error| (vec![Incoming::Invalid(Value::Null, error)], false);
        let (messages, is_batch) = match line.parse() {
            Ok(None) => (Vec::new(), false),
            Ok(Some(Value::Array(batch))) if batch.is_empty() || batch.len() > MAX_BATCH => {
                refuse(RpcError::invalid_request("a batch must hold 1 to 1024 requests"))
            }
            Ok(Some(Value::Array(batch))) => {
                (batch.into_iter().map(Incoming::from).collect(), true)
            }
            Ok(Some(message)) => (vec![message.into()], false),
            Err(error) => refuse(error),
        };
        (messages.into_iter().filter_map(|message| self.start(message, bytes)).collect(), is_batch)
    }

    /// Starts on a message at once, so that a cancellation on the very next line finds it.
    /// It came in a line of `bytes`. The future gives the line to answer with, if any.
    fn start(
        self: &Arc<Self>,
        message: Incoming,
        bytes: usize,
    ) -> Option<impl Future<Output = Option<String>> + use<>> {
        let (id, work) = match message {
            Incoming::Response { id, result } => {
                self.methods.remote.take_answer(&id, result);
                return None;
            }
            Incoming::Invalid(id, error) => (Some(id), Err(error)),
            Incoming::Request(request) if request.method == "$/cancelRequest" => {
                if let Some(cancel) = lock(&self.running).get(&request.params["id"].to_string()) {
                    cancel.cancel();
                }
                (Some(request.id?), Ok(tokio::spawn(async { Ok(serde_json::json!({})) })))
            }
            Incoming::Request(request) => {
                (request.id.clone(), Ok(self.spawn_request(request, bytes)))
            }
        };
        Some(async move {
            let outcome = match work {
                Ok(task) => task.await.unwrap_or_else(|panic| Err(RpcError::internal(panic))),
                Err(error) => Err(error),
            };
            Lane::step_aside_for(bytes).await;
            if let Ok(result) = &outcome {
                Lane::step_aside_for_json(result).await;
            }
            id.map(|id| message::response(&id, outcome))
        })
    }

    fn spawn_request(
        self: &Arc<Self>,
        Request { id, method, params }: Request,
        bytes: usize,
    ) -> tokio::task::JoinHandle<Result<Value, RpcError>> {
        let cancel = self.leaving.child_token();
        let key = id.as_ref().map(Value::to_string);
        lock(&self.running).extend(key.clone().map(|key| (key, cancel.clone())));
        let connection = Arc::clone(self);
        tokio::spawn(self.lane.clone().run(async move {
            Lane::step_aside_for(bytes).await;
            let context = RequestContext { id: id.unwrap_or_default(), cancel };
            let outcome = connection.methods.call(&method, params, context).await;
            key.and_then(|key| lock(&connection.running).remove(&key));
            outcome
        }))
    }
}
