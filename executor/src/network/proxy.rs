//! The HTTP proxy: CONNECT tunnels, and plain requests with an absolute URL.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use toolcell_guest::lock;
use toolcell_policy::Destination;

use super::dial::{CONNECT_TIMEOUT, Failure, within};
use super::permit::Origin;
use super::relay::relay;
use super::{Link, MAX_CONNECTIONS, accept, head};

/// For the head of a request, and so also between two requests.
const HEAD_PATIENCE: Duration = Duration::from_secs(10);
/// Beyond this many connections that have yet to send a request, the oldest is dropped. So however
/// many stall, there is room for others.
const MAX_SILENT: usize = MAX_CONNECTIONS / 2;

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// One connection from the cell.
struct Visitor {
    link: Link,
    origin: Origin,
    has_spoken: CancellationToken,
    /// The connection of its last plain request, for the next one to the same place.
    kept: Mutex<Option<Onward>>,
    _room: OwnedSemaphorePermit,
}

struct Onward {
    to: Destination,
    sender: SendRequest<Incoming>,
    upstream: Option<Intercept>,
}

pub(super) async fn serve(link: Link, listener: Arc<TcpListener>) {
    let Ok(port) = listener.local_addr().map(|address| address.port()) else { return };
    let mut silent: VecDeque<(CancellationToken, CancellationToken)> = VecDeque::new();
    loop {
        let (stream, peer) = accept(&listener).await;
        let Ok(room) = link.gateway.room.clone().try_acquire_owned() else {
            let _ = rustix::io::write(
                &stream,
                b"HTTP/1.1 503 Too many connections from this cell\r\ncontent-length: 0\r\n\r\n",
            );
            continue;
        };
        let has_spoken = CancellationToken::new();
        let dropped = CancellationToken::new();
        silent.retain(|(has_spoken, _)| !has_spoken.is_cancelled());
        silent.push_back((has_spoken.clone(), dropped.clone()));
        for (_, dropped) in silent.drain(..silent.len().saturating_sub(MAX_SILENT)) {
            dropped.cancel();
        }
        let visitor = Visitor {
            link: link.clone(),
            origin: (peer.port(), port),
            has_spoken,
            kept: Mutex::default(),
            _room: room,
        };
        link.spawn(async move {
            dropped.run_until_cancelled(Arc::new(visitor).serve(stream)).await.unwrap_or(());
        });
        // Lets the dropped ones give their room back.
        tokio::task::yield_now().await;
    }
}

impl Visitor {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let _spoken = self.has_spoken.drop_guard_ref();
        if !self.link.is_from_cell(self.origin).await {
            return;
        }
        let service = hyper::service::service_fn(|request| {
            let visitor = Arc::clone(&self);
            async move { Ok::<_, Infallible>(visitor.answer(request).await) }
        });
        // hyper has answered a malformed or oversized request itself.
        let _ = head::server()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_PATIENCE)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await;
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        self.has_spoken.cancel();
        let to = match head::destination_of(&request) {
            Ok(to) => to,
            Err((status, why)) => return plain(status, why),
        };
        let outcome = if request.method() == Method::CONNECT {
            self.tunnel(request, &to).await
        } else {
            self.forward(request, to).await
        };
        outcome.unwrap_or_else(|failure| match failure {
            Failure::Refused(denial) => plain(StatusCode::FORBIDDEN, denial),
            Failure::Unreachable(why) => plain(StatusCode::BAD_GATEWAY, why),
        })
    }

    async fn tunnel(
        self: Arc<Self>,
        request: Request<Incoming>,
        to: &Destination,
    ) -> Result<Reply, Failure> {
        let cut = self.link.cut();
        let (mut onward, upstream) = self.link.dial(self.origin, to, "https").await?;
        let mut early = Bytes::new();
        if let Some(upstream) = upstream {
            let tunnelled =
                within(CONNECT_TIMEOUT, self.tunnel_through(onward, &upstream, to)).await;
            (onward, early) = tunnelled.map_err(|error| {
                Failure::Unreachable(format!("the host's proxy did not connect to {to}: {error}"))
            })?;
        }
        self.join_after_upgrade(cut, hyper::upgrade::on(request), async { Ok((onward, early)) });
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn tunnel_through(
        &self,
        stream: TcpStream,
        upstream: &Intercept,
        to: &Destination,
    ) -> io::Result<(TcpStream, Bytes)> {
        let request = Request::connect(to.to_string()).header(header::HOST, to.to_string());
        let mut request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
        request
            .headers_mut()
            .extend(upstream.basic_auth().map(|auth| (header::PROXY_AUTHORIZATION, auth.clone())));
        let response =
            self.speak_http(stream).await?.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(response.status().to_string()));
        }
        take_stream(hyper::upgrade::on(response)).await
    }

    async fn speak_http<B>(&self, stream: TcpStream) -> io::Result<SendRequest<B>>
    where
        B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        stream.set_nodelay(true)?;
        let handshake = head::client().handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        let cut = self.link.cut();
        self.link
            .spawn(async move { drop(cut.run_until_cancelled(connection.with_upgrades()).await) });
        Ok(sender)
    }

    fn join_after_upgrade(
        self: Arc<Self>,
        cut: CancellationToken,
        ours: OnUpgrade,
        theirs: impl Future<Output = io::Result<(TcpStream, Bytes)>> + Send + 'static,
    ) {
        let join = async move {
            let (mut ours, from_ours) = take_stream(ours).await?;
            let (mut theirs, from_theirs) = theirs.await?;
            tokio::try_join!(theirs.write_all(&from_ours), ours.write_all(&from_theirs))?;
            relay(&ours, &theirs).await
        };
        self.link.clone().spawn(async move {
            cut.run_until_cancelled(join).await;
            // It held the connection's room until now.
            drop(self);
        });
    }

    async fn forward(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        to: Destination,
    ) -> Result<Reply, Failure> {
        let failed = |error: &dyn std::fmt::Display| {
            Failure::Unreachable(format!("{to} did not answer: {error}"))
        };
        let (cut, kept) = (self.link.cut(), lock(&self.kept).take());
        let mut onward = match kept
            .filter(|kept| kept.to == to && kept.sender.is_ready() && !cut.is_cancelled())
        {
            Some(kept) => kept,
            None => {
                let (stream, upstream) = self.link.dial(self.origin, &to, "http").await?;
                Onward {
                    sender: self.speak_http(stream).await.map_err(|error| failed(&error))?,
                    to: to.clone(),
                    upstream,
                }
            }
        };
        head::readdress(&mut request, &to, onward.upstream.is_some())
            .map_err(|error| failed(&error))?;
        request.headers_mut().extend(
            onward
                .upstream
                .as_ref()
                .and_then(Intercept::basic_auth)
                .map(|auth| (header::PROXY_AUTHORIZATION, auth.clone())),
        );
        let ours = hyper::upgrade::on(&mut request);
        let mut response =
            onward.sender.send_request(request).await.map_err(|error| failed(&error))?;
        let is_upgrade =
            response.status() == StatusCode::SWITCHING_PROTOCOLS && onward.upstream.is_none();
        head::keep_end_to_end(response.headers_mut(), is_upgrade);
        if is_upgrade {
            self.join_after_upgrade(cut, ours, take_stream(hyper::upgrade::on(&mut response)));
        } else {
            *lock(&self.kept) = Some(onward);
        }
        Ok(response.map(Either::Left))
    }
}

/// The socket, and what has been read from it beyond the HTTP exchange.
async fn take_stream(upgrade: OnUpgrade) -> io::Result<(TcpStream, Bytes)> {
    let parts = upgrade.await.map_err(io::Error::other)?.downcast::<TokioIo<TcpStream>>();
    parts
        .map(|parts| (parts.io.into_inner(), parts.read_buf))
        .map_err(|_| io::ErrorKind::Unsupported.into())
}

fn plain(status: StatusCode, text: impl std::fmt::Display) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(format!("[toolcell] {text}\n"))));
    *reply.status_mut() = status;
    reply
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}
