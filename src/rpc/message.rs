//! The envelope of JSON-RPC messages.

use serde::Serialize;
use serde_json::{Value, json};

use super::error::RpcError;

pub struct Request {
    /// Absent in a notification.
    pub id: Option<Value>,
    pub method: String,
    pub params: Value,
}

pub enum Incoming {
    Request(Request),
    /// The client's answer to a request of ours.
    Response {
        id: Value,
        result: Value,
    },
    /// To be answered with this error, under this id.
    Invalid(Value, RpcError),
}

impl From<Value> for Incoming {
    fn from(message: Value) -> Self {
        let invalid = |id: Option<Value>, why| {
            Self::Invalid(id.unwrap_or_default(), RpcError::invalid_request(why))
        };
        let Value::Object(mut fields) = message else {
            return invalid(None, "a request must be a JSON object");
        };
        let id = fields.remove("id");
        if !matches!(id, None | Some(Value::Null | Value::String(_) | Value::Number(_))) {
            return invalid(None, "id must be a string or a number");
        }
        if fields.get("jsonrpc").is_none_or(|version| version != "2.0") {
            return invalid(id, "jsonrpc must be \"2.0\"");
        }
        match fields.remove("method") {
            Some(Value::String(method)) => {
                let params = fields.remove("params").filter(|params| !params.is_null());
                Self::Request(Request { id, method, params: params.unwrap_or_else(|| json!({})) })
            }
            None if fields.contains_key("result") || fields.contains_key("error") => {
                Self::Response {
                    id: id.unwrap_or_default(),
                    result: fields.remove("result").unwrap_or_default(),
                }
            }
            _ => invalid(id, "method must be a string"),
        }
    }
}

pub fn response(id: &Value, outcome: Result<Value, RpcError>) -> String {
    match outcome {
        Ok(result) => match piece_of_file(&result) {
            Some((data, size)) => {
                let start =
                    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"size":{size},"data":""#);
                // With room for the newline.
                let mut line = String::with_capacity(start.len() + data.len() + 4);
                line.extend([&start, data, r#""}}"#]);
                line
            }
            None => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{}}}"#, to_json(&result)),
        },
        Err(error) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, to_json(&error)),
    }
}

/// The `data` and `size` of a `file/read`. Looking for what to escape, byte by byte, would take longer than
/// all the rest of that method.
fn piece_of_file(result: &Value) -> Option<(&str, u64)> {
    let fields = result.as_object().filter(|fields| fields.len() == 2)?;
    let (data, size) = (fields.get("data")?.as_str()?, fields.get("size")?.as_u64()?);
    // With no early exit, so that it is vectorised.
    let needs_escapes =
        data.bytes().fold(false, |any, it| any | (it < b' ') | (it == b'"') | (it == b'\\'));
    (!needs_escapes).then_some((data, size))
}

pub fn request(id: &str, method: &str, params: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":"{id}","method":"{method}","params":{}}}"#, to_json(params))
}

pub fn notification(method: &str, params: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{}}}"#, to_json(params))
}

/// Much faster for long strings than going through `Display`.
fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our messages have only string keys")
}
