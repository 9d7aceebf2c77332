//! Takes the real values of masked credentials out of what their hosts send back.

use std::borrow::Cow;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{self, HeaderMap, HeaderValue};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::Sleep;

use super::reply::Reply;
use crate::secrets::{RedactingStream, Redactor};

/// A message can end by chance in this much of the start of a value, and its reader may be waiting for
/// it. So that is passed on after a pause. If the rest of the value follows, it is still replaced.
const MAX_CHANCE_BYTES: usize = 3;
const PAUSE: Duration = Duration::from_millis(250);
const COPY_BYTES: usize = 32 << 10;

/// Replaces texts with others of the same length.
#[derive(Clone, Default)]
pub(super) struct Scrubber(Redactor);

impl Scrubber {
    pub fn new(swaps: Vec<(String, String)>) -> io::Result<Self> {
        Redactor::replacing(swaps).map(Self).map_err(io::Error::other)
    }

    fn flow(&self) -> Flow {
        Flow { stream: self.0.stream(), released: 0 }
    }

    /// Fails on a reply that is packed, since a value could hide in it.
    pub fn clean_reply(&self, response: Response<Incoming>) -> io::Result<Reply> {
        let (mut head, body) = response.into_parts();
        let names = [
            header::CONTENT_ENCODING.as_str(),
            header::TRANSFER_ENCODING.as_str(),
            "grpc-encoding",
        ];
        let is_plain = |value: &HeaderValue| {
            ["identity", "chunked", ""]
                .iter()
                .any(|it| value.as_bytes().eq_ignore_ascii_case(it.as_bytes()))
        };
        let is_packed = !names.iter().flat_map(|name| head.headers.get_all(*name)).all(is_plain);
        if (is_packed && !body.is_end_stream())
            || head.headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS)
        {
            let why =
                "it has compressed a reply unasked, which cannot be searched for its credential";
            return Err(io::Error::other(why));
        }
        // They hold the status line's own words, and the headers' names as they were spelt.
        head.extensions.clear();
        self.clean_headers(&mut head.headers);
        let body =
            CleanBody { body, flow: self.flow(), scrubber: self.clone(), pause: None, last: None };
        Ok(Response::from_parts(head, body.boxed_unsync()))
    }

    fn clean_headers(&self, headers: &mut HeaderMap) {
        let telling = headers.keys().filter(|name| self.0.redact(name.as_str()) != name.as_str());
        for name in Vec::from_iter(telling.cloned()) {
            headers.remove(name);
        }
        for value in headers.values_mut() {
            let mut stream = self.0.stream();
            let clean = [stream.push(value.as_bytes()).into_owned(), stream.finish()].concat();
            *value = HeaderValue::try_from(clean).unwrap_or(HeaderValue::from_static(""));
        }
    }

    /// Until `from` ends, and then `to` is shut.
    pub async fn copy(
        self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (mut flow, mut buffer) = (self.flow(), vec![0; COPY_BYTES]);
        loop {
            let clean = tokio::select! {
                biased;
                length = from.read(&mut buffer) => match length? {
                    0 => break,
                    length => flow.push(Bytes::copy_from_slice(&buffer[..length])),
                },
                () = tokio::time::sleep(PAUSE), if flow.may_release() => flow.release(),
            };
            to.write_all(&clean).await?;
            to.flush().await?;
        }
        to.write_all(&flow.finish()).await?;
        to.shutdown().await
    }
}

/// One stream of bytes, in which a value may arrive in pieces.
struct Flow {
    stream: RedactingStream,
    /// How many of the bytes that it holds back have been passed on all the same.
    released: usize,
}

impl Flow {
    fn push(&mut self, bytes: Bytes) -> Bytes {
        match self.stream.push(&bytes[..]) {
            Cow::Borrowed(_) => bytes,
            Cow::Owned(clean) => self.without_released(clean),
        }
    }

    fn finish(&mut self) -> Bytes {
        let rest = self.stream.finish();
        self.without_released(rest)
    }

    fn without_released(&mut self, clean: Vec<u8>) -> Bytes {
        let skipped = self.released.min(clean.len());
        self.released -= skipped;
        Bytes::from(clean).slice(skipped..)
    }

    fn may_release(&self) -> bool {
        (self.released + 1..=MAX_CHANCE_BYTES).contains(&self.stream.held().len())
    }

    fn release(&mut self) -> Bytes {
        let held = self.stream.held();
        Bytes::copy_from_slice(&held[std::mem::replace(&mut self.released, held.len())..])
    }
}

struct CleanBody {
    body: Incoming,
    flow: Flow,
    scrubber: Scrubber,
    pause: Option<Pin<Box<Sleep>>>,
    /// Once the data is over: the trailers, until they have been passed on.
    last: Option<Option<HeaderMap>>,
}

impl Body for CleanBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, flow, scrubber, pause, last } = self.get_mut();
        loop {
            if let Some(trailers) = last {
                return Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            }
            let clean = match Pin::new(&mut *body).poll_frame(context)? {
                Poll::Pending if flow.may_release() => {
                    let pause = pause.get_or_insert_with(|| Box::pin(tokio::time::sleep(PAUSE)));
                    ready!(pause.as_mut().poll(context));
                    flow.release()
                }
                Poll::Pending => return Poll::Pending,
                Poll::Ready(frame) => match frame.map(Frame::into_data) {
                    Some(Ok(bytes)) => flow.push(bytes),
                    end => {
                        let mut trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                        trailers.iter_mut().for_each(|trailers| scrubber.clean_headers(trailers));
                        *last = Some(trailers);
                        flow.finish()
                    }
                },
            };
            *pause = None;
            if !clean.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(clean))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let has_trailers = matches!(self.last, Some(Some(_)));
        self.body.is_end_stream() && self.flow.stream.held().is_empty() && !has_trailers
    }

    /// It is asked before anything is read.
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wherever_a_stream_pauses_it_keeps_its_length_and_shows_little_of_a_value() {
        let scrubber =
            Scrubber::new(Redactor::swaps("PLACEHOLDER", "real/secret").collect()).unwrap();
        let text = b"r real/secret real%2Fsecret rea";
        for cut in 0..text.len() {
            let mut flow = scrubber.flow();
            let mut seen = flow.push(text[..cut].into()).to_vec();
            let early = if flow.may_release() { flow.release() } else { Bytes::new() };
            seen.extend([early.clone(), flow.push(text[cut..].into()), flow.finish()].concat());
            let mut expected = *b"r PLACEHOLDER PLACEHOLDERxx rea";
            expected[cut - early.len()..cut].copy_from_slice(&early);
            assert!(seen == expected && early.len() <= MAX_CHANCE_BYTES, "{cut}");
        }
    }
}
