//! Connects to a destination that has been accepted: directly, or through the host's own proxy.

use std::io;
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::{Request, Uri, header};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use toolcell_policy::Destination;

use super::permit::Origin;
use super::ports::LOOPBACK;
use super::relay::End;
use super::{Link, head};
use crate::model::Denial;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind a proxy there is often no name server to answer.
const LOOKUP_PATIENCE_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// How long one address is tried before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, as curl reads them.
static UPSTREAM: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub(super) enum Failure {
    Refused(Denial),
    /// Its text is the end of a sentence about the cell, such as "cannot reach ...".
    Unreachable(io::Error),
}

impl Failure {
    pub fn to_reach(to: &Destination, cause: io::Error) -> Self {
        Self::Unreachable(io::Error::new(cause.kind(), format!("cannot reach {to}: {cause}")))
    }
}

/// A connection, and the upstream proxy at its other end if it is not the destination.
pub(super) type Dialled = (TcpStream, Option<Intercept>);

impl Link {
    /// A connection whose other end is `to` itself, be it through the host's proxy. Programs show no
    /// more of a failure than a number, so the call's result gives the cause.
    pub(super) async fn open_tunnel(
        &self,
        origin: Origin,
        to: &Destination,
    ) -> Result<End, Failure> {
        self.try_tunnel(origin, to).await.inspect_err(|failure| {
            if let Failure::Unreachable(error) = failure {
                self.gateway.notes.add(format!("The cell {error}."));
            }
        })
    }

    async fn try_tunnel(&self, origin: Origin, to: &Destination) -> Result<End, Failure> {
        let is_inspected = self.gateway.plan.inspection_of(to).is_some();
        let (stream, upstream) = self.dial(origin, to, "https", is_inspected).await?;
        let Some(upstream) = upstream else { return Ok(stream.into()) };
        within(CONNECT_TIMEOUT, tunnel_through(stream, &upstream, to)).await.map_err(|error| {
            Failure::to_reach(
                to,
                io::Error::other(format!("the host's proxy did not connect: {error}")),
            )
        })
    }

    /// The name is looked up once, and what is checked is what is connected to.
    pub(super) async fn dial(
        &self,
        origin: Origin,
        to: &Destination,
        scheme: &str,
        is_inspected: bool,
    ) -> Result<Dialled, Failure> {
        let unreachable = |error| Failure::to_reach(to, error);
        // With the host's loopback allowed, clients send us what is meant for the cell's own too.
        let is_local = to.host() == "localhost"
            || to.address().is_some_and(|address| LOOPBACK.contains(&address));
        if is_local
            && !matches!(origin, Origin::Ports(_, proxy) if proxy == to.port)
            && let Ok(stream) = self.connect_inside(to.port).await
        {
            return Ok((stream, None));
        }
        self.permit_host(origin, to, is_inspected).await.map_err(Failure::Refused)?;
        let upstream =
            format!("{scheme}://{to}").parse::<Uri>().ok().and_then(|uri| UPSTREAM.intercept(&uri));
        let timeout =
            if upstream.is_some() { LOOKUP_PATIENCE_BEHIND_PROXY } else { CONNECT_TIMEOUT };
        let mut addresses = match within(timeout, look_up(to)).await {
            Err(_) if upstream.is_some() => Vec::new(),
            addresses => addresses.map_err(unreachable)?,
        };
        self.permit_addresses(origin, to, &mut addresses).await.map_err(Failure::Refused)?;
        self.gateway.note_connection(to);
        let connecting = async {
            match &upstream {
                Some(upstream) => connect_upstream(upstream.uri()).await,
                None => connect_any(addresses, to.port).await,
            }
        };
        // Plan mode may have begun while the user was asked.
        let stream =
            self.cut().run_until_cancelled_owned(within(CONNECT_TIMEOUT, connecting)).await;
        let stream = stream.unwrap_or(Err(io::ErrorKind::ConnectionAborted.into()));
        let stream = stream.map_err(unreachable)?;
        let _ = stream.set_nodelay(true);
        Ok((stream, upstream))
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(limit, work).await?
}

/// `localhost` and `invalid` are answered here, as RFC 6761 asks.
async fn look_up(to: &Destination) -> io::Result<Vec<IpAddr>> {
    match (to.address(), to.host().rsplit('.').next()) {
        (Some(address), _) => Ok(vec![address]),
        (_, Some("localhost")) => Ok(LOOPBACK.into()),
        (_, Some("invalid")) => Err(io::Error::other("there is no such host")),
        _ => Ok(tokio::net::lookup_host((to.host(), to.port))
            .await?
            .map(|found| found.ip())
            .collect()),
    }
}

async fn connect_any(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let mut attempts = JoinSet::new();
    let mut untried = addresses.into_iter();
    let mut failure = io::Error::other("it has no address");
    loop {
        untried.next().map(|address| attempts.spawn(TcpStream::connect((address, port))));
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(attempt)) => match attempt? {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = error,
            },
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

async fn connect_upstream(proxy: &Uri) -> io::Result<TcpStream> {
    let host = proxy.host().filter(|_| proxy.scheme_str() == Some("http"));
    let host =
        host.ok_or_else(|| io::Error::other("toolcell can chain only to an http:// proxy"))?;
    let connected =
        TcpStream::connect((host.trim_matches(['[', ']']), proxy.port_u16().unwrap_or(80))).await;
    connected.map_err(|error| io::Error::other(format!("the host's proxy: {error}")))
}

async fn tunnel_through(stream: TcpStream, proxy: &Intercept, to: &Destination) -> io::Result<End> {
    let request = Request::connect(to.to_string()).header(header::HOST, to.to_string());
    let mut request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let password = proxy.basic_auth().map(|auth| (header::PROXY_AUTHORIZATION, auth.clone()));
    request.headers_mut().extend(password);
    let handshake = head::client().handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let exchange = async {
        let response = sender.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(response.status().to_string()));
        }
        End::after(hyper::upgrade::on(response)).await
    };
    let drive = async { connection.with_upgrades().await.map_err(io::Error::other) };
    tokio::try_join!(exchange, drive).map(|(end, ())| end)
}
