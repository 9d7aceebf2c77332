//! A connection whose bytes pass through this process, with or without TLS.

use std::io::{self, Cursor};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio_rustls::TlsConnector;
use toolcell_policy::Destination;

use super::PATIENCE;
use super::relay::End;
use crate::plan::Tls;

/// rustls asks for a few kilobytes at a time, which would each be a system call.
const SOCKET_BUFFER_BYTES: usize = 256 << 10;
/// Enough to tell the protocol. Larger reads go past it.
const PEEK_BYTES: usize = 64;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The buffer lets us look at what comes next without taking it.
pub(super) type Wire = BufReader<Box<dyn Stream>>;

pub(super) fn of_end(End { stream, early }: End) -> Wire {
    let (reader, writer) = stream.into_split();
    let stream = tokio::io::join(Cursor::new(early).chain(reader), writer);
    BufReader::with_capacity(SOCKET_BUFFER_BYTES, Box::new(stream))
}

pub(super) fn of_stream(stream: impl Stream + 'static) -> Wire {
    BufReader::with_capacity(PEEK_BYTES, Box::new(stream))
}

pub(super) fn server_name(to: &Destination) -> &str {
    to.host().trim_matches(['[', ']'])
}

/// Starts TLS with the real host, and checks its certificate. Returns which of `protocols` it has chosen.
pub(super) async fn secure(
    tls: &Tls,
    to: &Destination,
    server: Wire,
    protocols: Vec<Vec<u8>>,
) -> io::Result<(Wire, Option<Vec<u8>>)> {
    let mut config = tls.onward.clone();
    config.alpn_protocols = protocols;
    let name = ServerName::try_from(server_name(to).to_owned()).map_err(io::Error::other)?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, server);
    let stream = match tokio::time::timeout(PATIENCE, handshake).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) => return Err(explained(error)),
        Err(_) => {
            let why = format!("it did not finish the TLS handshake in {PATIENCE:?}");
            return Err(io::Error::new(io::ErrorKind::TimedOut, why));
        }
    };
    let chosen = stream.get_ref().1.alpn_protocol().map(Vec::from);
    Ok((of_stream(stream), chosen))
}

fn explained(error: io::Error) -> io::Error {
    let why = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(cause)) => format!(
            "its certificate is not valid ({cause}). If a private authority has signed it, the user can name that in sandbox.network.tlsTerminate.extraCaCertPaths"
        ),
        _ => format!("the TLS handshake failed: {error}"),
    };
    io::Error::new(error.kind(), why)
}
