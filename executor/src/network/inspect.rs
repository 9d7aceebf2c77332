//! Looks inside a connection to a host that has a credential, or a rule on its requests: ends its TLS,
//! and finds out whether it speaks HTTP.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hyper::body::{Bytes, Incoming};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::sync::CancellationToken;
use toolcell_policy::{Destination, Obstacle};

use super::courier::{Courier, Spawner, Way};
use super::dial::{Failure, within};
use super::permit::Origin;
use super::relay::End;
use super::reply::{self, Reply};
use super::wire::{self, Wire};
use super::{Link, PATIENCE, Room, head};
use crate::plan::Tls;

/// Ciphers would hold up the thread that serves calls. This one starts when it is first needed.
static OWN_THREAD: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("inspect".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});

const PINNING_PATIENCE: Duration = Duration::from_secs(1);

/// What a connection starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Opening {
    Tls,
    Http1,
    Http2,
    /// Another protocol, or one whose server speaks first.
    Other,
    Nothing,
}

impl Opening {
    fn of(bytes: &[u8]) -> Self {
        let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
        match (&bytes[..method], &bytes[method..]) {
            ([], []) => Self::Nothing,
            ([], [0x16, ..]) => Self::Tls,
            (b"PRI", [b' ', b'*', ..]) => Self::Http2,
            (b"CONNECT", [b' ', ..]) => Self::Http1,
            ([_, ..], [b' ', b'/' | b'*', ..] | [b' ', b'h', b't', b't', b'p', ..]) => Self::Http1,
            _ => Self::Other,
        }
    }

    /// Waits until either side has sent something, and takes none of it.
    async fn wait_for(client: &mut Wire, server: Option<&mut Wire>) -> io::Result<Self> {
        let Some(server) = server else { return client.fill_buf().await.map(Self::of) };
        tokio::select! {
            biased;
            first = client.fill_buf() => first.map(Self::of),
            first = server.fill_buf() => Ok(if first?.is_empty() { Self::Nothing } else { Self::Other }),
        }
    }
}

/// As [`Opening::wait_for`], once TLS has agreed on `protocols`. A server of HTTP/2 may speak first too.
async fn first_words(
    client: &mut Wire,
    server: Option<&mut Wire>,
    protocols: &[Vec<u8>],
) -> io::Result<Opening> {
    Opening::wait_for(client, server.filter(|_| protocols != [b"h2"])).await
}

struct Inspection {
    link: Link,
    origin: Origin,
    to: Destination,
    tls: Arc<Tls>,
    room: Room,
}

impl Link {
    /// Carries an accepted connection, given as the client's end and the server's, until it is over or `cut`.
    pub(super) async fn carry(
        self,
        origin: Origin,
        to: Destination,
        [client, server]: [End; 2],
        cut: CancellationToken,
        room: Room,
    ) {
        let Some(tls) = self.gateway.plan.inspection_of(&to).cloned() else {
            return drop(cut.run_until_cancelled(client.join(server)).await);
        };
        let Ok(thread) = &*OWN_THREAD else { return };
        let [client, server] = [client, server].map(|end| (end.stream.into_std(), end.early));
        let attach = |(stream, early): (io::Result<std::net::TcpStream>, Bytes)| {
            io::Result::Ok(wire::of_end(End { stream: TcpStream::from_std(stream?)?, early }))
        };
        let gone = self.gone.clone();
        let inspection = Inspection { link: self, origin, to, tls, room };
        let work = async move { inspection.run(attach(client)?, attach(server)?).await };
        thread.spawn(gone.run_until_cancelled_owned(cut.run_until_cancelled_owned(work)));
    }
}

impl Inspection {
    async fn run(self, mut client: Wire, mut server: Wire) -> io::Result<()> {
        let opening = within(PATIENCE, Opening::wait_for(&mut client, Some(&mut server))).await;
        match opening.inspect_err(|error| self.note_stall(error))? {
            Opening::Tls => self.end_tls(client, server).await,
            opening => self.pass_on(opening, client, Ok(server), None).await,
        }
    }

    fn note(&self, note: String) {
        self.link.gateway.notes.add(note);
    }

    fn note_stall(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::TimedOut {
            let to = &self.to;
            self.note(format!(
                "A connection to {to} was closed, since its handshake stalled for {PATIENCE:?}."
            ));
        }
    }

    async fn end_tls(self, client: Wire, server: Wire) -> io::Result<()> {
        let Self { link, origin, to, tls, .. } = &self;
        let start = within(PATIENCE, LazyConfigAcceptor::new(Acceptor::default(), client)).await;
        let start = start.inspect_err(|error| self.note_stall(error))?;
        let hello = start.client_hello();
        let is_other = |name: &&str| Destination::new(name, to.port).as_ref() != Some(to);
        if let Some(other) = hello.server_name().filter(is_other) {
            link.report(*origin, Obstacle::other_host(to, other)).await;
            return Ok(());
        }
        let offered = Vec::from_iter(hello.alpn().into_iter().flatten().map(Vec::from));

        // The host goes first, since it chooses the protocol. If it fails, the client is told why in HTTP.
        let (mut server, chosen) = match wire::secure(tls, to, server, offered.clone()).await {
            Ok((server, chosen)) => (Ok(server), Vec::from_iter(chosen)),
            Err(error) => {
                self.note(format!("The cell cannot reach {to}: {error}."));
                (Err(error), offered)
            }
        };
        let config = self.config_for_client(chosen.clone()).map_err(io::Error::other)?;
        let greet = async {
            let mut client = wire::of_stream(start.into_stream(config).await?);
            // One that checks a pinned key finishes the handshake, and then hangs up.
            match tokio::time::timeout(
                PINNING_PATIENCE,
                first_words(&mut client, server.as_mut().ok(), &chosen),
            )
            .await
            {
                Ok(Ok(Opening::Nothing)) => Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(Err(error)) => Err(error),
                _ => Ok(client),
            }
        };
        let mut client =
            within(PATIENCE, greet).await.inspect_err(|error| self.note_failed_handshake(error))?;
        let opening = first_words(&mut client, server.as_mut().ok(), &chosen).await?;
        self.pass_on(opening, client, server, Some(chosen)).await
    }

    fn note_failed_handshake(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::TimedOut {
            return self.note_stall(error);
        }
        self.note(format!(
            "A program closed its TLS connection to {} before any request. toolcell shows a certificate of its own there, and the program may pin the real one, or not read $SSL_CERT_FILE. The user can list the host in sandbox.network.tlsTerminate.excludeDomains, and it then gets no masked credential.",
            self.to
        ));
    }

    fn config_for_client(
        &self,
        protocols: Vec<Vec<u8>>,
    ) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let (chain, key) = self.tls.authority.certify(wire::server_name(&self.to))?;
        let mut config =
            ServerConfig::builder_with_provider(self.tls.onward.crypto_provider().clone())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, key)?;
        config.alpn_protocols = protocols;
        // No later connection would know them.
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }

    /// `protocols` is `None` without TLS.
    async fn pass_on(
        self,
        opening: Opening,
        client: Wire,
        server: io::Result<Wire>,
        protocols: Option<Vec<Vec<u8>>>,
    ) -> io::Result<()> {
        let Self { link, origin, to, tls, room } = self;
        let is_http2 = match opening {
            Opening::Nothing => return Ok(()),
            Opening::Http1 | Opening::Http2 => opening == Opening::Http2,
            Opening::Tls | Opening::Other => {
                let rules = &link.gateway.plan.rules;
                // No request can be judged, so the connection is, as if nobody had looked inside.
                let obstacle = rules.tells_requests_apart(&to).then(|| rules.on_host(&to));
                link.overcome(origin, &to, obstacle.flatten())
                    .await
                    .map_err(|_| io::ErrorKind::PermissionDenied)?;
                return relay_unless_http(client, server?).await;
            }
        };
        let spawner = Spawner::of(&link);
        let way = Way::Inside { tls: protocols.map(|protocols| (tls, protocols)), is_http2 };
        let courier = Courier::new(link, origin, way, room).starting_with(server);
        let shared = Arc::new((courier, to));
        let service = hyper::service::service_fn(|request| answer(Arc::clone(&shared), request));
        let served = if is_http2 {
            head::http2_server(spawner).serve_connection(TokioIo::new(client), service).await
        } else {
            head::server().serve_connection(TokioIo::new(client), service).with_upgrades().await
        };
        shared.0.link.note_oversized(&served);
        Ok(())
    }
}

/// A request that was spelt so as not to look like one must not get a reply that nobody searches.
async fn relay_unless_http(client: Wire, server: Wire) -> io::Result<()> {
    let [(from_client, mut to_client), (from_server, mut to_server)] =
        [client, server].map(tokio::io::split);
    let [mut from_client, mut from_server] = [from_client, from_server].map(BufReader::new);
    let upward = async {
        tokio::io::copy_buf(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let downward = async {
        if from_server.fill_buf().await?.starts_with(b"HTTP/") {
            return Err(io::ErrorKind::InvalidData.into());
        }
        tokio::io::copy_buf(&mut from_server, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(upward, downward).map(drop)
}

async fn answer(
    shared: Arc<(Courier, Destination)>,
    request: Request<Incoming>,
) -> io::Result<Reply> {
    let (courier, to) = &*shared;
    if let Err((status, why)) = head::check_size(&request) {
        return Ok(reply::plain(status, why));
    }
    let Some(other) = head::other_host_in(&request, to) else {
        return courier.deliver(request, to).await;
    };
    let denial = courier.link.report(courier.origin, Obstacle::other_host(to, &other)).await;
    let mut reply = Reply::from(Failure::Refused(denial));
    *reply.status_mut() = StatusCode::MISDIRECTED_REQUEST;
    Ok(reply)
}

#[cfg(test)]
mod tests {
    use super::Opening::{self, *};

    #[test]
    fn the_first_bytes_tell_the_protocol() {
        for (bytes, opening) in [
            ("\x16\x03\x01", Tls),
            ("GET / HTTP/1.1", Http1),
            ("POST http://a/ HTTP/1.1", Http1),
            ("PRI * HTTP/2.0", Http2),
            ("SSH-2.0-OpenSSH", Other),
            ("GET key\r\n", Other),
            ("\r\nGET / HTTP/1.1", Other),
            ("", Nothing),
        ] {
            assert_eq!(Opening::of(bytes.as_bytes()), opening, "{bytes:?}");
        }
    }
}
