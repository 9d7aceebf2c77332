//! Carries MCP's messages, one line each. The library's own transport would leave a line that is
//! not JSON unanswered, and knows no batches.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use toolcell_executor::Lane;

use super::batches::Batches;
use crate::lock;
use crate::rpc::lines::{self, Line};
use crate::rpc::{MAX_BATCH, RpcError, response};

/// Later revisions have no batches.
const REVISIONS_WITH_BATCHES: [&str; 2] = ["2024-11-05", "2025-03-26"];
const QUEUED_MESSAGES: usize = 32;
/// How long the last answers may take to be read.
const LAST_WORDS: Duration = Duration::from_secs(3);

pub struct Wire {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    outgoing: Outgoing,
}

#[derive(Clone)]
struct Outgoing {
    lines: mpsc::Sender<String>,
    batches: Arc<Mutex<Batches>>,
}

struct Reader {
    service: mpsc::Sender<ClientJsonRpcMessage>,
    outgoing: Outgoing,
    takes_batches: bool,
}

impl Wire {
    /// The future writes out what is still queued. Await it when the service has ended.
    pub fn connect(
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> (Self, impl Future<Output = ()>) {
        let (service, incoming) = mpsc::channel(QUEUED_MESSAGES);
        let (lines, queue) = mpsc::channel(QUEUED_MESSAGES);
        let outgoing = Outgoing { lines, batches: Arc::default() };
        let finished = CancellationToken::new();
        let writer = tokio::spawn(lines::write(queue, output, finished.clone()));
        let reader = Reader { service, outgoing: outgoing.clone(), takes_batches: false };
        tokio::spawn(reader.run(input));
        let flush = async move {
            finished.cancel();
            drop(tokio::time::timeout(LAST_WORDS, writer).await);
        };
        (Self { incoming, outgoing }, flush)
    }
}

impl Transport<RoleServer> for Wire {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outgoing = self.outgoing.clone();
        async move {
            let line = serde_json::to_string(&message)?;
            let line = match &message {
                ServerJsonRpcMessage::Response(answer) => outgoing.settle(&json!(answer.id), line),
                ServerJsonRpcMessage::Error(answer) => outgoing.settle(&json!(answer.id), line),
                _ => Some(line),
            };
            outgoing.write(line).await
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Outgoing {
    fn settle(&self, id: &Value, answer: String) -> Option<String> {
        lock(&self.batches).settle(id, Some(answer))
    }

    async fn write(&self, line: Option<String>) -> io::Result<()> {
        let Some(line) = line else { return Ok(()) };
        self.lines.send(line).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Reader {
    async fn run(mut self, input: impl AsyncRead + Unpin) -> io::Result<()> {
        let (mut input, lane) = (BufReader::with_capacity(64 << 10, input), Lane::default());
        while let Some(line) = lines::next(&mut input).await? {
            let parsed = lane.clone().run(async move {
                Lane::step_aside_for(line.len()).await;
                line.parse().map_err(|error| response(&id_despite_error(&line), Err(error)))
            });
            match parsed.await {
                Ok(None) => {}
                Ok(Some(Value::Array(batch))) => self.take_batch(batch).await?,
                Ok(Some(message)) => match self.understand(message) {
                    Ok(message) => self.pass_on(message).await?,
                    Err(refusal) => self.outgoing.write(refusal).await?,
                },
                Err(refusal) => self.outgoing.write(Some(refusal)).await?,
            }
        }
        Ok(())
    }

    async fn take_batch(&mut self, batch: Vec<Value>) -> io::Result<()> {
        let objection = match batch.len() {
            _ if !self.takes_batches => "batches need a handshake for revision 2025-03-26",
            1..=MAX_BATCH => "",
            _ => "a batch must hold 1 to 1024 requests",
        };
        if !objection.is_empty() {
            return self.outgoing.write(Some(invalid(&Value::Null, objection))).await;
        }
        let (mut messages, mut awaited, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
        for message in batch {
            match self.understand(message) {
                Ok(ClientJsonRpcMessage::Request(request))
                    if awaited.contains(&json!(request.id)) =>
                {
                    refusals.push(invalid(&json!(request.id), "this id is in the batch twice"));
                }
                Ok(message) => {
                    if let ClientJsonRpcMessage::Request(request) = &message {
                        awaited.push(json!(request.id));
                    }
                    messages.push(message);
                }
                Err(refusal) => refusals.extend(refusal),
            }
        }
        let line = lock(&self.outgoing.batches).begin(awaited, refusals);
        self.outgoing.write(line).await?;
        for message in messages {
            self.pass_on(message).await?;
        }
        Ok(())
    }

    /// The error is the line to answer with. Notifications and answers get none.
    fn understand(&mut self, message: Value) -> Result<ClientJsonRpcMessage, Option<String>> {
        if message["method"] == "initialize" {
            let revision = &message["params"]["protocolVersion"];
            self.takes_batches = REVISIONS_WITH_BATCHES.iter().any(|known| revision == known);
        }
        let has = |field| message.get(field).is_some();
        let wants_answer =
            if message["method"].is_string() { has("id") } else { !has("result") && !has("error") };
        let id = Some(&message["id"]).filter(|id| id.is_string() || id.is_number()).cloned();
        serde_json::from_value(message).map_err(|_| {
            wants_answer.then(|| invalid(&id.unwrap_or_default(), "this is no request of MCP's"))
        })
    }

    async fn pass_on(&self, message: ClientJsonRpcMessage) -> io::Result<()> {
        // A request that is cancelled gets no answer, so its batch must not wait for one.
        if let ClientJsonRpcMessage::Notification(notification) = &message {
            let notification = json!(notification);
            if notification["method"] == "notifications/cancelled" {
                let line =
                    lock(&self.outgoing.batches).settle(&notification["params"]["requestId"], None);
                self.outgoing.write(line).await?;
            }
        }
        self.service.send(message).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

fn invalid(id: &Value, why: &str) -> String {
    response(id, Err(RpcError::invalid_request(why)))
}

/// The id of a request that is too large or holds half of a surrogate pair, so that its sender need
/// not wait for ever. Null if there is no telling.
fn id_despite_error(line: &Line) -> Value {
    #[derive(serde::Deserialize)]
    struct Envelope {
        id: rmcp::model::RequestId,
    }
    let envelope = match line {
        Line::Complete(whole) => serde_json::from_slice(whole).ok(),
        Line::TooLong(start) => String::from_utf8_lossy(start)
            .split_once(r#""params""#)
            .and_then(|(before, _)| serde_json::from_str(&format!(r#"{before}"params":0}}"#)).ok()),
    };
    json!(envelope.map(|envelope: Envelope| envelope.id))
}
