//! Takes the bridges' requests, and keeps what one session must remember between them.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use toolcell_executor::{Approval, Cell, Decision, Error, JobStatus};

use super::messages::{Ended, Request};
use crate::launch::Session;
use crate::lock;
use crate::switchboard::Switchboard;

const HANG_UP_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Desk {
    pub cell: Arc<Cell>,
    pub switchboard: Switchboard,
    warnings: Vec<String>,
    pub is_greeted: AtomicBool,
    /// The calls that the plugin has seen and the gate has not, by id.
    pub announced: Mutex<HashSet<String>>,
    /// The question that Claude Code was told to ask about each call.
    pub asked: Mutex<HashMap<String, Decision>>,
    pub open_questions: Mutex<HashMap<u64, oneshot::Sender<Approval>>>,
    pub questions_so_far: AtomicU64,
    /// Claude Code's name for the mode that the cell was last put into.
    pub mode: tokio::sync::Mutex<String>,
    /// The nested `CLAUDE.md` files that each agent has been given.
    pub instructed: Mutex<HashSet<(Option<String>, PathBuf)>>,
    /// The jobs that the model has stopped, and so needs no notice of.
    pub stopped: Mutex<HashSet<String>>,
}

/// One request's way back to its bridge.
pub(super) struct Line {
    pub replies: mpsc::UnboundedSender<Value>,
    /// Cancelled when the bridge has gone, as when the user interrupts.
    pub has_left: CancellationToken,
}

impl Desk {
    pub fn new(session: &Session) -> Self {
        Self {
            cell: Arc::clone(&session.cell),
            switchboard: session.switchboard.clone(),
            warnings: session.warnings.clone(),
            is_greeted: false.into(),
            announced: Mutex::default(),
            asked: Mutex::default(),
            open_questions: Mutex::default(),
            questions_so_far: 0.into(),
            mode: Default::default(),
            instructed: Mutex::default(),
            stopped: Mutex::default(),
        }
    }

    /// A bridge that gets no answer refuses its call, so an error needs no handling here.
    pub async fn serve(self: Arc<Self>, mut stream: UnixStream) {
        let mut text = String::new();
        let read = BufReader::new(&mut stream).read_line(&mut text).await;
        let Some(request) = read.ok().and_then(|_| serde_json::from_str(&text).ok()) else {
            return;
        };
        let ((replies, mut queue), has_left) =
            (mpsc::unbounded_channel(), CancellationToken::new());
        let line = Line { replies, has_left: has_left.clone() };
        let answer = async move {
            let last = self.answer(request, &line).await.unwrap_or_else(|error| {
                json!({ "deny": format!("toolcell cannot go on, and runs nothing on the host: {error}") })
            });
            let _ = line.replies.send(last);
        };
        let deliver = async {
            let _left = has_left.drop_guard_ref();
            while !has_hung_up(&stream) {
                match tokio::time::timeout(HANG_UP_PAUSE, queue.recv()).await {
                    Ok(Some(reply)) => {
                        drop(stream.write_all(format!("{reply}\n").as_bytes()).await);
                    }
                    Ok(None) => break,
                    Err(_) => {}
                }
            }
        };
        tokio::join!(answer, deliver);
    }

    async fn answer(&self, request: Request, line: &Line) -> Result<Value, Error> {
        let ended = |ended: Result<Ended, Error>| {
            let stderr = |error| format!("toolcell: {error}\n");
            json!(ended.unwrap_or_else(|it| Ended {
                stderr: stderr(it),
                status: 2,
                ..Ended::default()
            }))
        };
        Ok(match request {
            Request::Hello {} => {
                self.is_greeted.store(true, Ordering::Relaxed);
                json!({ "warnings": self.warnings })
            }
            Request::Watch {} => {
                line.has_left.run_until_cancelled(self.tell_of_jobs(line)).await;
                json!({})
            }
            Request::Begin(call) => self.begin(call).await?,
            Request::Check(call) => self.check(call).await?,
            Request::Run(call) => self.run(call, line).await?,
            Request::Answer { id, is_allowed } => {
                let yes_or_no = |is_allowed| {
                    if is_allowed {
                        Approval::Allow { remember: None }
                    } else {
                        Approval::Deny { message: None }
                    }
                };
                let question = lock(&self.open_questions).remove(&id);
                // It may have been withdrawn meanwhile.
                let _ = question.zip(is_allowed).map(|(it, answer)| it.send(yes_or_no(answer)));
                json!({})
            }
            Request::Refused { call, why } => self.log_refusal(call, why).await?,
            Request::Instructions { paths } => self.judge_instructions(paths).await?,
            Request::Gate(event) => ended(self.gate(event).await),
            Request::Hook { argv, env, stdin } => ended(self.hook(argv, env, stdin, line).await),
            Request::Shell { script } => ended(self.shell(&script, line).await),
        })
    }

    async fn tell_of_jobs(&self, line: &Line) {
        let mut ends = self.switchboard.job_ends.subscribe();
        loop {
            match ends.recv().await {
                Ok(job) if lock(&self.stopped).remove(&job.job_id) => {}
                Ok(job) => drop(line.replies.send(json!({ "notice": notice_of(job) }))),
                Err(broadcast::error::RecvError::Lagged(_)) => {}
                Err(broadcast::error::RecvError::Closed) => return,
            }
        }
    }
}

/// A bridge closes its sending half at once, so only a full hang-up says that it has gone.
fn has_hung_up(stream: &UnixStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

/// Without the command, since the notice enters the conversation as a prompt.
fn notice_of(JobStatus { job_id, exit_code, signal, output_file, .. }: JobStatus) -> String {
    let how = match (exit_code, signal) {
        (Some(code), _) => format!("with exit code {code}"),
        (_, signal) => format!("by signal {}", signal.unwrap_or_default()),
    };
    let output = output_file.map(|file| format!(" Read can open its output: {file}"));
    format!("[toolcell] Background job {job_id} has ended {how}.{}", output.unwrap_or_default())
}
