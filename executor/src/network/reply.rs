//! The replies that a cell gets.

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

use super::dial::Failure;

pub(super) type Reply = Response<UnsyncBoxBody<Bytes, hyper::Error>>;

/// One of our own.
pub(super) fn plain(status: StatusCode, text: impl std::fmt::Display) -> Reply {
    let body = Full::from(format!("[toolcell] {text}\n")).map_err(|never| match never {});
    let mut reply = Response::new(body.boxed_unsync());
    *reply.status_mut() = status;
    let kind = HeaderValue::from_static("text/plain; charset=utf-8");
    reply.headers_mut().insert(header::CONTENT_TYPE, kind);
    reply
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(denial) => plain(StatusCode::FORBIDDEN, denial),
            Failure::Unreachable(why) => plain(StatusCode::BAD_GATEWAY, why),
        }
    }
}
