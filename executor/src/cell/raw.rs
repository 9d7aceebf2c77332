//! The raw methods. Each becomes a call of the tool that does the same, so it meets the same rules, hooks,
//! limits, history and audit log.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolcell_guest::{RawOp, lock};
use toolcell_policy::{path_from_text, path_to_text};

use super::Cell;
use crate::model::{
    Call, Error, FilePiece, FileRead, FileWrite, MAX_PIECE_BYTES, ProcessOutput, ProcessRequest,
    RawMethod, ToolResult,
};
use crate::runtime::quote;
use crate::tools::{self, RawFile, RawProcess, Run};

/// Up to this size, whoever is asked about a write is shown its content even if no rule or hook wants it.
const SHOWN_BYTES: usize = 64 << 10;

fn invalid(name: &'static str, cause: &str) -> Error {
    Error::InvalidOption { name, cause: cause.into() }
}

fn check(holds: bool, name: &'static str, cause: &str) -> Result<(), Error> {
    holds.then_some(()).ok_or_else(|| invalid(name, cause))
}

fn raw_call(name: &'static str, params: Value, tool: &str, input: Value) -> Call {
    let follows_link = name != "file/remove";
    let raw = RawMethod { name, params, follows_link, output: Arc::default() };
    Call { raw: Some(raw), ..Call::new(tool, input) }
}

/// The result, and the bytes unless a hook has replaced them.
async fn perform(
    cell: &Cell,
    call: Call,
    parse: impl Fn(&Value) -> Result<Box<dyn Run>, String> + Sync,
) -> Result<(ToolResult, Option<ProcessOutput>), Error> {
    let output = call.raw.as_ref().map(|raw| Arc::clone(&raw.output)).unwrap_or_default();
    let result = cell.perform(call, &|_, input| parse(input)).await?;
    Ok((result, lock(&output).take()))
}

fn error_of(result: ToolResult) -> Error {
    let (message, errno) = (result.text(), result.data["errno"].as_i64());
    if result.denials.is_empty() {
        Error::Io { errno: errno.map_or(libc::EIO, |errno| errno as i32), message }
    } else {
        Error::Denied { message, denials: result.denials }
    }
}

/// What rules and hooks see: a command that would do the same in the cell's shell.
fn command_for(cell: &Cell, ProcessRequest { argv, cwd, env, .. }: &ProcessRequest) -> String {
    let cwd = cell.workdir().join(path_from_text(cwd.as_deref().unwrap_or_default()));
    let mut words = Vec::new();
    if cwd != cell.runtime.shell.state().cwd {
        words.push(format!("cd {} &&", quote(&cwd.to_string_lossy())));
    }
    let is_plain = |name: &String| {
        !name.starts_with(|first: char| first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    words.extend((!env.keys().all(is_plain)).then(|| "env".into()));
    words.extend(env.iter().map(|(name, value)| format!("{}={}", quote(name), quote(value))));
    // Unquoted, such a program would be taken for an assignment.
    words.push(if argv[0].contains('=') {
        format!("''{}", quote(&argv[0]))
    } else {
        quote(&argv[0])
    });
    words.extend(argv[1..].iter().map(|word| quote(word)));
    words.join(" ")
}

pub(super) async fn run_process(
    cell: &Cell,
    request: ProcessRequest,
) -> Result<ProcessOutput, Error> {
    check(!request.argv.is_empty(), "argv", "it names no program")?;
    let is_name = |name: &String| !name.is_empty() && !name.contains('=');
    check(request.env.keys().all(is_name), "env", "a name is empty, or holds '='")?;
    check(request.timeout_ms != Some(0), "timeout_ms", "it must be above 0")?;
    let fits = request.max_output_bytes.is_none_or(|bytes| bytes <= MAX_PIECE_BYTES);
    check(fits, "max_output_bytes", "it may be at most 32 MiB")?;
    let command = command_for(cell, &request);
    let input = json!({ "command": command });
    tools::parse("Bash", &input).map_err(|cause| invalid("argv", &cause))?;

    let mut call = raw_call("process/run", json!(request), "Bash", input);
    let request = Arc::new(request);
    call.cancel = request.cancel.clone();
    let (result, output) = perform(cell, call, |input| {
        tools::parse("Bash", input)?;
        let script = input["command"].as_str().filter(|it| *it != command).map(String::from);
        Ok(Box::new(RawProcess { request: Arc::clone(&request), script }))
    })
    .await?;
    let (data, text) = (&result.data, result.text());
    let mut parts = text.split("[toolcell] ").map(|part| part.trim_end().to_owned());
    let said = parts.next().unwrap_or_default();
    let number = |name: &str| data[name].as_i64().map(|number| number as i32);
    let output = match output {
        Some(output) => output,
        None if data.get("exit_code").is_none() => return Err(error_of(result)),
        None => ProcessOutput {
            stdout: data["stdout"].as_str().unwrap_or(&said).into(),
            stderr: data["stderr"].as_str().unwrap_or_default().into(),
            exit_code: number("exit_code"),
            signal: number("signal"),
            ..ProcessOutput::default()
        },
    };
    let ToolResult { denials, changes, changes_truncated, step, .. } = result;
    Ok(ProcessOutput {
        denials,
        changes,
        changes_truncated,
        step,
        notes: parts.collect(),
        ..output
    })
}

/// `params` has the `path`. The result is no error.
async fn on_file(
    cell: &Cell,
    (name, params): (&'static str, Value),
    op: RawOp,
    bytes: Vec<u8>,
) -> Result<(ToolResult, Option<ProcessOutput>), Error> {
    let path = params["path"].as_str().unwrap_or_default();
    check(!path.is_empty() && !path.contains('\0'), "path", "it is empty, or holds a NUL")?;
    let mut input =
        json!({ "file_path": path_to_text(&cell.workdir().join(path_from_text(path))) });
    let tool = match op {
        RawOp::Read { .. } | RawOp::Stat | RawOp::List => "Read",
        RawOp::Write { .. } => "Write",
        RawOp::Mkdir { .. } | RawOp::Remove { .. } => "Edit",
    };
    let is_shown = tool == "Write"
        && (bytes.len() <= SHOWN_BYTES || cell.runtime.plan.policy.looks_at_inputs());
    let bytes = Arc::new(bytes);
    let shown: Option<Cow<'_, str>> = is_shown.then(|| String::from_utf8_lossy(&bytes));
    shown.as_deref().inspect(|text| input["content"] = (**text).into());
    let performed = perform(cell, raw_call(name, params, tool, input), |input| {
        let rewritten = input["content"].as_str().filter(|text| Some(*text) != shown.as_deref());
        let bytes = rewritten.map_or_else(|| Arc::clone(&bytes), |text| Arc::new(text.into()));
        Ok(Box::new(RawFile { tool, op, bytes }))
    });
    match performed.await? {
        (result, _) if result.is_error => Err(error_of(result)),
        performed => Ok(performed),
    }
}

/// For an op whose answer is JSON alone.
pub(super) async fn ask<T: DeserializeOwned>(
    cell: &Cell,
    method: (&'static str, Value),
    op: RawOp,
    bytes: Vec<u8>,
) -> Result<T, Error> {
    let (mut result, _) = on_file(cell, method, op, bytes).await?;
    serde_json::from_value(result.data["answer"].take()).map_err(|_| Error::Io {
        errno: libc::EIO,
        message: format!("a hook has replaced the answer: {}", result.text()),
    })
}

pub(super) async fn read_file(cell: &Cell, read: FileRead) -> Result<FilePiece, Error> {
    let FileRead { offset, length, .. } = read;
    check(length.is_none_or(|it| it <= MAX_PIECE_BYTES), "length", "it may be at most 32 MiB")?;
    let op = RawOp::Read { offset, length: length.unwrap_or(MAX_PIECE_BYTES) };
    let (result, output) = on_file(cell, ("file/read", json!(read)), op, Vec::new()).await?;
    let size = result.data["answer"].as_u64().unwrap_or_default();
    if length.is_none() && size.saturating_sub(offset) > MAX_PIECE_BYTES {
        let message =
            format!("{} has {size} bytes; read it in pieces of at most 32 MiB", read.path);
        return Err(Error::Io { errno: libc::EFBIG, message });
    }
    // What a hook writes is for a model, and would corrupt a file that a program copies.
    let withheld = || Error::Denied {
        message: format!("a hook has replaced the content of {}: {}", read.path, result.text()),
        denials: Vec::new(),
    };
    Ok(FilePiece { data: output.ok_or_else(withheld)?.stdout, size })
}

pub(super) async fn write_file(cell: &Cell, write: FileWrite) -> Result<u64, Error> {
    let FileWrite { append, mode, parents, .. } = write;
    check(mode.is_none_or(|mode| mode <= 0o777), "mode", "it may be at most 0o777, which is 511")?;
    check(!write.path.ends_with('/'), "path", "it names a folder")?;
    let op = RawOp::Write { append, mode, parents };
    ask(cell, ("file/write", json!(write)), op, write.data).await
}
