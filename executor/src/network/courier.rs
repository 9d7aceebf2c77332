//! Delivers the HTTP requests of one connection: judges each, puts the real credentials in, sends it on,
//! and takes them out of the reply.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use toolcell_policy::Destination;

use super::dial::Failure;
use super::inject::Injection;
use super::permit::Origin;
use super::reply::Reply;
use super::scrub::Scrubber;
use super::wire::{self, Wire};
use super::{Link, Room, head};
use crate::plan::Tls;

/// How the requests have come to us, which is also how they go on.
pub(super) enum Way {
    /// Each with an absolute URL, for any host.
    ToProxy,
    /// In a connection to one host. With `tls` come the protocols that the two sides have agreed on.
    Inside { tls: Option<(Arc<Tls>, Vec<Vec<u8>>)>, is_http2: bool },
}

pub(super) struct Courier {
    pub link: Link,
    pub origin: Origin,
    pub room: Room,
    way: Way,
    server: Mutex<Server>,
}

/// What there is of a connection to the real host.
enum Server {
    None,
    /// Made for the inspection, and not used yet.
    Fresh(io::Result<Wire>),
    Kept(Onward),
}

struct Onward {
    to: Destination,
    sender: Sender,
    /// The host's own proxy, if the requests are addressed to that.
    upstream: Option<Intercept>,
    injection: Option<Injection>,
}

enum Sender {
    Http1(http1::SendRequest<Incoming>),
    Http2(http2::SendRequest<Incoming>),
}

impl Sender {
    async fn is_ready(&mut self) -> bool {
        match self {
            Self::Http1(sender) => sender.ready().await.is_ok(),
            Self::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    fn send(
        &mut self,
        request: Request<Incoming>,
    ) -> impl Future<Output = hyper::Result<Response<Incoming>>> + use<> {
        match self {
            Self::Http1(sender) => Either::Left(sender.send_request(request)),
            Self::Http2(sender) => Either::Right(sender.send_request(request)),
        }
    }
}

/// Starts tasks that end with the cell, and when plan mode begins.
#[derive(Clone)]
pub(super) struct Spawner(Link, CancellationToken);

impl Spawner {
    pub fn of(link: &Link) -> Self {
        Self(link.clone(), link.cut())
    }

    fn spawn(&self, work: impl Future + Send + 'static) {
        let cut = self.1.clone();
        self.0.spawn(async move { drop(cut.run_until_cancelled(work).await) });
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, work: F) {
        self.spawn(work);
    }
}

impl Courier {
    pub fn new(link: Link, origin: Origin, way: Way, room: Room) -> Self {
        Self { link, origin, room, way, server: Mutex::new(Server::None) }
    }

    pub fn starting_with(self, server: io::Result<Wire>) -> Self {
        Self { server: Mutex::new(Server::Fresh(server)), ..self }
    }

    /// An error closes the client's connection, as the host has closed ours.
    pub async fn deliver(&self, request: Request<Incoming>, to: &Destination) -> io::Result<Reply> {
        self.try_to_deliver(request, to).await.unwrap_or_else(|failure| Ok(failure.into()))
    }

    async fn try_to_deliver(
        &self,
        mut request: Request<Incoming>,
        to: &Destination,
    ) -> Result<io::Result<Reply>, Failure> {
        let Self { link, origin, .. } = self;
        let (plan, spawner) = (&link.gateway.plan, Spawner::of(link));
        let failed = |error: io::Error| Failure::to_reach(to, error);
        let is_watched =
            plan.rules.tells_requests_apart(to) || plan.credentials_for(to).count() > 0;
        if is_watched {
            head::drop_unknown_upgrade(request.headers_mut());
        }
        let obstacle = plan.rules.on_request(to, &head::for_rules(&request));
        link.overcome(*origin, to, obstacle).await.map_err(Failure::Refused)?;

        let mut server = self.server.lock().await;
        let (mut onward, is_reused) = self.onward(&mut server, to).await?;
        self.address(&mut request, &onward).map_err(|error| failed(io::Error::other(error)))?;
        let scrubber = onward.injection.as_ref().map(|it| it.put_into(request.headers_mut()));
        let scrubber = scrubber.transpose().map_err(failed)?;
        let (ours, may_upgrade) = (hyper::upgrade::on(&mut request), onward.upstream.is_none());
        let response = onward.sender.send(request);
        *server = Server::Kept(onward);
        drop(server);

        let mut response = match response.await {
            Ok(response) => response,
            // Hosts close idle connections as they like, and clients know when they may try again.
            Err(error) if is_reused => return Ok(Err(io::Error::other(error))),
            Err(error) => {
                return Err(failed(io::Error::other(format!("it did not answer: {error}"))));
            }
        };
        let is_upgrade = may_upgrade && response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let theirs = is_upgrade.then(|| hyper::upgrade::on(&mut response));
        if !self.is_http2() {
            head::keep_end_to_end(response.headers_mut(), is_upgrade);
        }
        let reply = match &scrubber {
            Some(scrubber) => scrubber.clean_reply(response).map_err(failed)?,
            None => response.map(BodyExt::boxed_unsync),
        };
        if let Some(theirs) = theirs {
            spawner.spawn(join(ours, theirs, scrubber.unwrap_or_default(), Arc::clone(&self.room)));
        }
        Ok(Ok(reply))
    }

    fn is_http2(&self) -> bool {
        matches!(self.way, Way::Inside { is_http2: true, .. })
    }

    fn address(&self, request: &mut Request<Incoming>, onward: &Onward) -> hyper::http::Result<()> {
        if let Way::ToProxy = self.way {
            head::readdress(request, &onward.to, onward.upstream.is_some())?;
            let password = onward.upstream.as_ref().and_then(Intercept::basic_auth);
            request
                .headers_mut()
                .extend(password.map(|it| (header::PROXY_AUTHORIZATION, it.clone())));
        } else if !self.is_http2() {
            head::keep_end_to_end(request.headers_mut(), true);
        }
        Ok(())
    }

    /// A connection that is ready for a request, and whether it has carried one before.
    async fn onward(
        &self,
        server: &mut Server,
        to: &Destination,
    ) -> Result<(Onward, bool), Failure> {
        let failed = |error| Failure::to_reach(to, error);
        let (wire, upstream) = match std::mem::replace(server, Server::None) {
            Server::Kept(mut kept) => {
                if kept.to == *to && kept.sender.is_ready().await {
                    return Ok((kept, true));
                }
                self.dial(to).await?
            }
            Server::Fresh(wire) => (wire.map_err(failed)?, None),
            Server::None => self.dial(to).await?,
        };
        let sender = self.speak_http(wire).await.map_err(io::Error::other).map_err(failed)?;
        let is_secure = matches!(self.way, Way::Inside { tls: Some(_), .. });
        let injection = Injection::new(&self.link.gateway, to, is_secure).map_err(failed)?;
        Ok((Onward { to: to.clone(), sender, upstream, injection }, false))
    }

    async fn dial(&self, to: &Destination) -> Result<(Wire, Option<Intercept>), Failure> {
        let Way::Inside { tls, .. } = &self.way else {
            let (stream, upstream) = self.link.dial(self.origin, to, "http", true).await?;
            return Ok((wire::of_stream(stream), upstream));
        };
        let server = wire::of_end(self.link.open_tunnel(self.origin, to).await?);
        let Some((tls, protocols)) = tls else { return Ok((server, None)) };
        let secured = wire::secure(tls, to, server, protocols.clone()).await;
        Ok((secured.map_err(|error| Failure::to_reach(to, error))?.0, None))
    }

    async fn speak_http(&self, wire: Wire) -> hyper::Result<Sender> {
        let (spawner, wire) = (Spawner::of(&self.link), TokioIo::new(wire));
        if self.is_http2() {
            let (sender, connection) = head::http2_client(spawner.clone()).handshake(wire).await?;
            spawner.spawn(connection);
            Ok(Sender::Http2(sender))
        } else {
            let (sender, connection) = head::client().handshake(wire).await?;
            spawner.spawn(connection.with_upgrades());
            Ok(Sender::Http1(sender))
        }
    }
}

/// Relays a connection that has left HTTP, such as a WebSocket.
async fn join(
    ours: OnUpgrade,
    theirs: OnUpgrade,
    scrubber: Scrubber,
    _room: Room,
) -> io::Result<()> {
    let (client, server) = tokio::try_join!(ours, theirs).map_err(io::Error::other)?;
    let (mut from_client, to_client) = tokio::io::split(TokioIo::new(client));
    let (from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
    let upward = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    tokio::try_join!(upward, scrubber.copy(from_server, to_client)).map(drop)
}
