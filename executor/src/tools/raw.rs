//! Carries out the raw methods, once they have been admitted as the tool that does the same.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::sync::CancellationToken;
use toolcell_guest::{RawCall, RawOp, lock};
use toolcell_policy::{Access, HookEvent, path_from_text};
use toolcell_sandbox::{Command, SpawnError, Status, Stream};

use super::files::FileToolCall;
use super::{Context, Run};
use crate::model::{
    Content, Error, LimitHit, MAX_PIECE_BYTES, Pending, ProcessOutput, ProcessRequest, Reached,
    ToolResult, code_and_signal,
};
use crate::report::{Clues, Reporter};
use crate::runtime::{Interruption, discard_rest, limit_name, output_pipe, pump, supervise};
use crate::secrets::Redactor;

/// How much of the end of the output is searched for reads that were refused.
const CLUE_BYTES: usize = 32 << 10;

/// An op on the file that was judged for `tool`.
pub(crate) struct RawFile {
    pub tool: &'static str,
    pub op: RawOp,
    pub bytes: Arc<Vec<u8>>,
}

impl Run for RawFile {
    fn run<'a>(self: Box<Self>, context: Context<'a>) -> Pending<'a, Result<ToolResult, Error>> {
        Box::pin(async move {
            let Self { tool, mut op, bytes } = *self;
            // Such a path gets a cell of its own, in which one approval lifts every guard.
            let is_outside = context.file.is_some_and(|it| it.place.is_beyond_cell(Access::Write));
            if let RawOp::Remove { recursive } = &mut op {
                *recursive &= !is_outside;
            }
            let (redactor, mut piece) = (&context.runtime.plan.redactor, None);
            if let RawOp::Read { offset, length } = &mut op {
                let before = redactor.reach().min(*offset);
                piece = Some(before as usize..(before + *length) as usize);
                (*offset, *length) = (*offset - before, before + *length + redactor.reach());
            }
            let call = FileToolCall { name: tool, input: Box::new(RawCall(op, bytes)) };
            let mut result = context.call_file_tool(call).await?;
            if let Some((raw, piece)) = context.call.raw.as_ref().zip(piece)
                && let Some(ProcessOutput { stdout: data, .. }) = &mut *lock(&raw.output)
            {
                *data = redactor.redact_piece(std::mem::take(data), piece);
                if context.runtime.plan.has_hooks_for(HookEvent::PostToolUse) {
                    show_as_read_does(data, &mut result);
                }
            }
            Ok(result)
        })
    }
}

/// A hook that looks for secrets in what was read must see this too.
fn show_as_read_does(data: &[u8], result: &mut ToolResult) {
    let text = String::from_utf8_lossy(data);
    (result.data["lines"], result.data["start_line"]) = (text.lines().count().into(), 1.into());
    let numbered = text.lines().zip(1..).map(|(line, number)| format!("{number}\t{line}\n"));
    result.content = vec![Content::Text { text: numbered.collect() }];
}

pub(crate) struct RawProcess {
    pub request: Arc<ProcessRequest>,
    /// The command that a hook has put in its place.
    pub script: Option<String>,
}

impl Run for RawProcess {
    fn run<'a>(self: Box<Self>, context: Context<'a>) -> Pending<'a, Result<ToolResult, Error>> {
        Box::pin(async move {
            let error = match self.run_to_its_end(context).await {
                Err(error) => error,
                ended => return ended,
            };
            let (subject, errno) = match error.spawn_error() {
                Some(&SpawnError::Cwd(errno)) => (self.request.cwd.as_deref(), errno),
                Some(&SpawnError::Exec(errno)) => (Some(&*self.request.argv[0]), errno),
                None => return Err(error),
            };
            let mut result = ToolResult::failure(format!("{}: {error}", subject.unwrap_or(".")));
            result.data["errno"] = errno.into();
            Ok(result)
        })
    }
}

impl RawProcess {
    fn command(&self, Context { runtime, .. }: Context<'_>) -> Command {
        let (plan, ProcessRequest { argv, cwd, env: added, .. }) = (&runtime.plan, &*self.request);
        let mut env = plan.commands.env_for_tool_calls();
        let (argv, cwd) = match &self.script {
            Some(script) => {
                let argv = vec![plan.commands.bash.clone().into(), "-c".into(), script.into()];
                (argv, runtime.shell.state().cwd)
            }
            None => {
                env.extend(added.iter().map(|(name, value)| (name.into(), value.into())));
                let cwd = plan.workdir().join(path_from_text(cwd.as_deref().unwrap_or_default()));
                // The gate lets a call's first program through, and this one may be a link to a denied one.
                let starter = [
                    plan.commands.bash.as_os_str(),
                    "-pc".as_ref(),
                    "exec -- \"$0\" \"$@\"".as_ref(),
                ];
                let starter = starter.into_iter().filter(|_| plan.layout.spec.gates_exec);
                (
                    starter.chain(argv.iter().map(AsRef::as_ref)).map(Into::into).collect(),
                    cwd.components().collect(),
                )
            }
        };
        env.insert("PWD".into(), cwd.clone().into());
        Command { argv, env: env.into_iter().collect(), cwd: cwd.into(), ..Command::default() }
    }

    async fn run_to_its_end(&self, context: Context<'_>) -> Result<ToolResult, Error> {
        let (Context { runtime, call, asker, memory, .. }, request) = (context, &*self.request);
        let (plan, command) = (&*runtime.plan, self.command(context));
        let (input_end, input) = std::io::pipe()?;
        let ((stdout, stdout_end), (stderr, stderr_end)) = (output_pipe()?, output_pipe()?);
        let ends = [input_end.into(), stdout_end, stderr_end];
        let streams = ends.each_ref().map(|end| Stream::Pipe(end.as_fd()));
        let (instance, mut process) = runtime.start(&command, &streams, Some(asker)).await?;
        drop(ends);

        let (mut input, exited) = (Sender::from_owned_fd(input.into())?, CancellationToken::new());
        let room = request.max_output_bytes.unwrap_or(MAX_PIECE_BYTES / 2) as usize;
        let timeout = request.timeout_ms.map(Duration::from_millis);
        let ((exit, interruption), _, (stdout, is_stdout_cut), (stderr, is_stderr_cut)) = tokio::join!(
            async {
                let _exited = exited.drop_guard_ref();
                supervise(&mut process, timeout, &call.cancel).await
            },
            // A program need not read its input.
            exited.run_until_cancelled(async move { input.write_all(&request.stdin).await }),
            keep_start(stdout, room, &exited, &plan.redactor),
            keep_start(stderr, room, &exited, &plan.redactor),
        );
        let (limit, (exit_code, signal)) =
            (limit_name(Reached::by(&exit), interruption), code_and_signal(exit.status));
        call.audit.note_exit(&exit, limit);
        let reporter = Reporter::new(plan, Some(&instance));
        let mut report = reporter.report(process.take_record().await);
        process.recycle();

        let has_failed = exit.status != Status::Code(0);
        let ends = [&stdout, &stderr].map(|it| &it[it.len().saturating_sub(CLUE_BYTES)..]).concat();
        let clues = Clues {
            command: &request.argv.join(" "),
            output: &String::from_utf8_lossy(&ends),
            cwds: &[command.cwd.as_ref()],
            has_failed: has_failed && limit.is_none() && interruption.is_none(),
        };
        reporter.add_clues(&clues, Some(&memory.said), &mut report);
        let mut result =
            ToolResult::success("", json!({ "exit_code": exit_code, "signal": signal }));
        result.is_error = has_failed;
        if plan.has_hooks_for(HookEvent::PostToolUse) {
            for (name, bytes) in [("stdout", &stdout), ("stderr", &stderr)] {
                result.data[name] = Value::from(String::from_utf8_lossy(bytes));
            }
        }
        let timed_out = interruption.filter(|it| *it != Interruption::Cancelled);
        let timed_out =
            timeout.zip(timed_out).map(|(after, _)| format!("Timed out after {after:?}."));
        for note in
            Reached::by(&exit).map(|limit| plan.explain_limit(limit)).into_iter().chain(timed_out)
        {
            result.add_note(&note);
        }
        report.add_to(&mut result);
        let truncated = is_stdout_cut || is_stderr_cut;
        let output = ProcessOutput {
            stdout,
            stderr,
            exit_code,
            signal,
            limit_hit: limit,
            limit: limit.and_then(LimitHit::name),
            truncated,
            ..Default::default()
        };
        call.raw.as_ref().inspect(|raw| *lock(&raw.output) = Some(output));
        Ok(result)
    }
}

/// The first `room` bytes of a stream, and whether there were more.
async fn keep_start(
    pipe: Receiver,
    room: usize,
    exited: &CancellationToken,
    redactor: &Redactor,
) -> (Vec<u8>, bool) {
    let (mut pump, mut kept, mut total) = (pump(&pipe, exited, redactor), Vec::new(), 0);
    while let Some(bytes) = pump.next().await {
        total += bytes.len();
        kept.extend(&bytes[..bytes.len().min(room - kept.len())]);
    }
    discard_rest(pipe);
    (kept, total > room)
}
