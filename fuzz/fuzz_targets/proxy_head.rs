//! Any bytes as what a cell sends to the proxy. Whatever is sent on must name the destination that
//! was checked and no other, also when a browser's parser of URLs reads it.

#![no_main]

use std::convert::Infallible;
use std::net::IpAddr;

use http_body_util::Empty;
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use toolcell_executor::proxy_head;
use toolcell_policy::Destination;
use url::{Host, Url};

/// More than any head, so that no write waits.
const PIPE_BYTES: usize = 1 << 20;

thread_local! {
    static RUNTIME: tokio::runtime::Runtime =
        tokio::runtime::Builder::new_current_thread().build().unwrap();
}

#[track_caller]
fn assert_leads_to(url: &str, to: &Destination) {
    let url = Url::parse(url).unwrap();
    assert_eq!((url.host_str(), url.port_or_known_default()), (Some(to.host()), Some(to.port)));
    assert_eq!((url.username(), url.password()), ("", None));
    // An address is dialled as it is, and anything else is looked up as a name.
    let address: Option<IpAddr> = match url.host().unwrap() {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
    };
    assert_eq!(address, to.address());
}

/// The bytes that the next hop would get, if any.
async fn sent_on(request: Request<Empty<Bytes>>) -> Vec<u8> {
    let (ours, mut theirs) = tokio::io::duplex(PIPE_BYTES);
    let (mut sender, connection) =
        proxy_head::client().handshake(TokioIo::new(ours)).await.unwrap();
    let mut bytes = Vec::new();
    tokio::select! {
        _ = async { tokio::join!(connection, sender.send_request(request)) } => {}
        _ = theirs.read_buf(&mut bytes) => {}
    }
    if !bytes.is_empty() {
        theirs.read_to_end(&mut bytes).await.unwrap();
    }
    bytes
}

fn check_head(bytes: &[u8], to: &Destination, is_for_proxy: bool) {
    let mut headers = vec![httparse::EMPTY_HEADER; bytes.len() / 3];
    let mut head = httparse::Request::new(&mut headers);
    let length = head.parse(bytes).unwrap().unwrap();
    assert!(matches!(&bytes[length..], b"" | b"0\r\n\r\n"), "more follows the head");
    let named =
        |name| head.headers.iter().filter(move |field| field.name.eq_ignore_ascii_case(name));
    let hosts: Vec<_> = named("host").map(|field| str::from_utf8(field.value).unwrap()).collect();
    assert_eq!(hosts.len(), 1);
    assert_leads_to(&format!("http://{}/", hosts[0]), to);
    assert_eq!(named("proxy-authorization").count(), 0);
    if is_for_proxy {
        assert_leads_to(head.path.unwrap(), to);
        assert_eq!(named("upgrade").count(), 0);
    } else {
        assert!(head.path.unwrap().starts_with('/'));
    }
}

async fn check(request: Request<Incoming>) -> Result<Response<Empty<Bytes>>, Infallible> {
    let request = request.map(|_| Empty::new());
    if let Ok(to) = proxy_head::destination_of(&request) {
        // This is also how a tunnel is asked of another proxy.
        assert_leads_to(&format!("http://{to}/"), &to);
        assert_eq!(Destination::new(to.host(), to.port).as_ref(), Some(&to));
        for is_for_proxy in [false, true] {
            let mut request = request.clone();
            if request.method() != Method::CONNECT
                && proxy_head::readdress(&mut request, &to, is_for_proxy).is_ok()
            {
                check_head(&sent_on(request).await, &to, is_for_proxy);
            }
        }
    }
    Ok(Response::default())
}

async fn serve(bytes: &[u8]) {
    let (ours, mut theirs) = tokio::io::duplex(PIPE_BYTES);
    theirs.write_all(&bytes[..bytes.len().min(PIPE_BYTES)]).await.unwrap();
    theirs.shutdown().await.unwrap();
    let service = hyper::service::service_fn(check);
    let _ = proxy_head::server().serve_connection(TokioIo::new(ours), service).await;
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Few mutations would get past the first line unaided.
    for start in ["", "GET http://", "CONNECT "] {
        let head = [start.as_bytes(), bytes, b" HTTP/1.1\r\n\r\n"].concat();
        RUNTIME.with(|runtime| runtime.block_on(serve(&head)));
    }
});
