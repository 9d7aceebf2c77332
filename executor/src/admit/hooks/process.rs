//! Runs one hook, in the cell or on the host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use toolcell_policy::{Hook, HookEvent, HookProgram};
use toolcell_sandbox::{Command, Process, Status, Stream};

use crate::model::{Error, ProcessOutput, ProcessRequest, code_and_signal};
use crate::plan::Environment;
use crate::runtime::{output_pipe, pump};
use crate::secrets::Redactor;

const MAX_OUTPUT_BYTES: usize = 16 << 20;

/// A hook that ran to its end.
pub(super) struct Finished {
    pub status: Status,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// The error says what kept the hook from answering.
pub(super) type Outcome = Result<Finished, String>;

enum Child {
    InCell(Process),
    OnHost(tokio::process::Child),
}

impl Child {
    async fn wait(&mut self) -> Status {
        match self {
            Self::InCell(process) => process.wait().await.status,
            Self::OnHost(child) => match child.wait().await {
                Ok(status) => match status.code() {
                    Some(code) => Status::Code(code),
                    None => Status::Signal(status.signal().unwrap_or_default()),
                },
                Err(_) => Status::Signal(0),
            },
        }
    }

    async fn end(&mut self) {
        match self {
            Self::InCell(process) => drop(process.end().await),
            Self::OnHost(child) => {
                if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                    // It may have ended by itself just now.
                    let _ = rustix::process::kill_process_group(group, Signal::KILL);
                }
            }
        }
    }
}

impl super::Hooks {
    pub(super) async fn start_hook(
        &self,
        hook: &Hook,
        stdin: Arc<str>,
        cancel: &CancellationToken,
    ) -> Result<JoinHandle<Outcome>, String> {
        let argv: Vec<OsString> = match &hook.program {
            HookProgram::Shell(script) => {
                vec![self.runtime.plan.commands.bash.clone().into(), "-c".into(), script.into()]
            }
            HookProgram::Exec(argv) => {
                let project_dir = self.runtime.plan.workdir().display().to_string();
                argv.iter()
                    .map(|word| word.replace("${CLAUDE_PROJECT_DIR}", &project_dir).into())
                    .collect()
            }
            HookProgram::Unsupported(kind) => {
                return Err(format!("is of the type {kind:?}, which toolcell cannot run"));
            }
        };
        // The hooks after a cancelled call are there to hear of it.
        let outlives_call = hook.is_async || hook.event == HookEvent::PostToolUseFailure;
        let cancel = if outlives_call { &self.runtime.closed } else { cancel }.clone();
        let started =
            self.start_program(argv, &BTreeMap::new(), stdin.into(), hook.timeout, cancel).await;
        started.map_err(|error| format!("could not start: {error}"))
    }

    pub async fn run_for_agent(&self, request: ProcessRequest) -> Result<ProcessOutput, Error> {
        let ProcessRequest { argv, env, stdin, cancel, .. } = request;
        if argv.is_empty() {
            return Err(Error::InvalidOption { name: "argv", cause: "it names no program".into() });
        }
        let argv = argv.into_iter().map(Into::into).collect();
        let running = self.start_program(argv, &env, stdin.into(), Duration::MAX, cancel).await?;
        let finished = running.await.map_err(io::Error::other)?;
        let Finished { status, stdout, stderr } =
            finished.map_err(|why| io::Error::other(format!("the hook {why}")))?;
        let (exit_code, signal) = code_and_signal(status);
        let [stdout, stderr] = [stdout, stderr]
            .map(|bytes| self.runtime.plan.redactor.redact_piece(bytes, 0..usize::MAX));
        Ok(ProcessOutput { stdout, stderr, exit_code, signal, ..ProcessOutput::default() })
    }

    async fn start_program(
        &self,
        argv: Vec<OsString>,
        variables: &BTreeMap<String, String>,
        stdin: Arc<[u8]>,
        timeout: Duration,
        cancel: CancellationToken,
    ) -> Result<JoinHandle<Outcome>, Error> {
        let (input_end, input) = io::pipe()?;
        let ((stdout, stdout_end), (stderr, stderr_end)) = (output_pipe()?, output_pipe()?);
        let streams = [input_end.into(), stdout_end, stderr_end];
        let mut child = self.spawn_hook(argv, variables, streams).await?;
        let mut input = Sender::from_owned_fd(input.into())?;

        Ok(tokio::spawn(async move {
            let exited = CancellationToken::new();
            let supervise = async {
                let _exited = exited.drop_guard_ref();
                let failure = tokio::select! {
                    status = child.wait() => return Ok(status),
                    () = tokio::time::sleep(timeout) => format!("timed out after {timeout:?}"),
                    () = cancel.cancelled() => "was cancelled".into(),
                };
                child.end().await;
                Err(failure)
            };
            // A hook need not read its input.
            let feed = exited.run_until_cancelled(async move { input.write_all(&stdin).await });
            let (status, _, stdout, stderr) =
                tokio::join!(supervise, feed, collect(&stdout, &exited), collect(&stderr, &exited));
            Ok(Finished { status: status?, stdout: stdout?, stderr: stderr? })
        }))
    }

    /// A hook starts in the working directory with the cell's first variables, so that neither `cd`
    /// nor `export` lets the agent choose which program a hook's command finds.
    async fn spawn_hook(
        &self,
        argv: Vec<OsString>,
        variables: &BTreeMap<String, String>,
        streams: [OwnedFd; 3],
    ) -> Result<Child, Error> {
        let mut added: Environment =
            variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        added.insert("CLAUDE_PROJECT_DIR".into(), self.runtime.plan.workdir().into());
        if self.runtime.plan.hooks_on_host {
            let [stdin, stdout, stderr] = streams;
            let mut command = tokio::process::Command::new(&argv[0]);
            command
                .args(&argv[1..])
                .current_dir(self.runtime.plan.workdir())
                .envs(added)
                .process_group(0)
                .kill_on_drop(true);
            return Ok(Child::OnHost(command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?));
        }
        let mut env = self.runtime.plan.commands.env.clone();
        env.entry("PATH".into()).and_modify(|path| {
            let fixed = std::env::split_paths(path)
                .filter(|dir| !self.runtime.plan.layout.spec.is_private(dir));
            *path = std::env::join_paths(fixed).unwrap_or_default();
        });
        env.append(&mut added);
        let command = Command {
            argv,
            env: env.into_iter().collect(),
            cwd: self.runtime.plan.workdir().into(),
            ..Command::default()
        };
        let streams = streams.each_ref().map(|fd| Stream::Pipe(fd.as_fd()));
        let (_, process) = self.runtime.start(&command, &streams, None).await?;
        Ok(Child::InCell(process))
    }
}

async fn collect(pipe: &Receiver, exited: &CancellationToken) -> Result<Vec<u8>, String> {
    let mut pump = pump(pipe, exited, &Redactor::default());
    let mut output = Vec::new();
    while let Some(bytes) = pump.next().await {
        if output.len() <= MAX_OUTPUT_BYTES {
            output.extend(bytes);
        }
    }
    if output.len() > MAX_OUTPUT_BYTES {
        return Err("printed more than 16 MiB".into());
    }
    Ok(output)
}
