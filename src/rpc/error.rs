//! JSON-RPC errors. Each has a stable `data.kind`.

use serde::Serialize;
use serde_json::{Value, json};
use toolcell_executor::Error;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
const SERVER_ERROR: i32 = -32000;

#[derive(Debug, Serialize)]
pub struct RpcError {
    code: i32,
    message: String,
    data: Value,
}

impl RpcError {
    fn new(code: i32, kind: &str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: json!({ "kind": kind }) }
    }

    pub fn parse(cause: impl std::fmt::Display) -> Self {
        Self::new(PARSE_ERROR, "parse_error", format!("the line is not JSON in UTF-8: {cause}"))
    }

    pub fn too_large() -> Self {
        let (cap, values) = (super::lines::MAX_LINE_BYTES >> 20, super::lines::MAX_VALUES);
        let message =
            format!("a message may be at most {cap} MiB, and hold at most {values} values");
        Self::new(INVALID_REQUEST, "message_too_large", message)
    }

    pub fn invalid_request(why: &str) -> Self {
        Self::new(INVALID_REQUEST, "invalid_request", why)
    }

    pub fn unknown_method(name: &str) -> Self {
        Self::new(METHOD_NOT_FOUND, "unknown_method", format!("there is no method {name:?}"))
    }

    pub fn invalid_params(cause: impl std::fmt::Display) -> Self {
        Self::new(INVALID_PARAMS, "invalid_params", format!("invalid params: {cause}"))
    }

    pub fn unknown_cell(id: &str) -> Self {
        Self::new(INVALID_PARAMS, "unknown_cell", format!("no open cell {id:?}"))
    }

    pub fn busy(what: &str, most: u64) -> Self {
        let message =
            format!("the server is at its cap on {what} ({most}); nothing was run, so try again");
        let mut error = Self::new(SERVER_ERROR, "busy", message);
        error.data["retryable"] = true.into();
        error
    }

    pub fn shutting_down() -> Self {
        Self::new(SERVER_ERROR, "shutting_down", "the server is shutting down; nothing was run")
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(INTERNAL_ERROR, "internal", format!("internal error: {cause}"))
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        let is_the_hosts = matches!(
            error.kind(),
            "setup_failed"
                | "cell_failed"
                | "job_input"
                | "port_unavailable"
                | "audit_failed"
                | "refused"
                | "io_failed"
                | "history_busy"
                | "history_unreadable"
                | "history_failed"
        );
        let code = if is_the_hosts { SERVER_ERROR } else { INVALID_PARAMS };
        let mut rpc = Self::new(code, error.kind(), error.to_string());
        match &error {
            Error::Settings(problem) => {
                rpc.data["file"] = json!(problem.file);
                rpc.data["line"] = json!(problem.line);
            }
            Error::Denied { denials, .. } => rpc.data["denials"] = json!(denials),
            Error::Io { errno, .. } => rpc.data["errno"] = json!(errno),
            _ => {}
        }
        if error.kind() == "history_busy" {
            rpc.data["retryable"] = true.into();
        }
        if let Some(step) = error.step() {
            rpc.data["step"] = json!(step);
            rpc.data["fix"] = step.fix().into();
        }
        rpc
    }
}
