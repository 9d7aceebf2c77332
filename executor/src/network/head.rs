//! The heads of the proxy's messages: where a request is to go, and what is sent on. There is no I/O
//! here, so that it can be fuzzed.

use hyper::body::Body;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode, client, server};
use toolcell_policy::Destination;

const MAX_HEAD_BYTES: usize = 64 << 10;
/// hyper's own bound is 100, which a reply with many cookies passes.
const MAX_HEADERS: usize = 2048;
pub(super) const TOO_LARGE: &str = "A request's head may have at most 64 KiB and 2,048 headers.";
const HOP_BY_HOP: [&str; 6] =
    ["connection", "proxy-connection", "proxy-authorization", "keep-alive", "te", "upgrade"];
/// With one of these, a GET can send data or be taken for another method.
const MORE_THAN_A_READ: [&str; 4] =
    ["upgrade", "x-http-method-override", "x-http-method", "x-method-override"];

/// Reads the cell's requests.
pub fn server() -> server::conn::http1::Builder {
    let mut builder = server::conn::http1::Builder::new();
    builder
        .max_buf_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .auto_date_header(false)
        .half_close(true);
    builder
}

/// Sends them on. It takes the old-fashioned replies that curl does, and they are written anew.
pub fn client() -> client::conn::http1::Builder {
    let mut builder = client::conn::http1::Builder::new();
    builder
        .max_headers(MAX_HEADERS)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .preserve_header_case(true)
        .title_case_headers(true);
    builder
}

pub(super) fn http2_server<E>(executor: E) -> server::conn::http2::Builder<E> {
    let mut builder = server::conn::http2::Builder::new(executor);
    builder.max_header_list_size(MAX_HEAD_BYTES as u32).auto_date_header(false);
    builder
}

pub(super) fn http2_client<E: Clone>(executor: E) -> client::conn::http2::Builder<E> {
    let mut builder = client::conn::http2::Builder::new(executor);
    builder.max_header_list_size(4 * MAX_HEAD_BYTES as u32);
    builder
}

/// hyper's own bound is on its buffer, which it may fill up to twice over.
pub(super) fn check_size<B>(request: &Request<B>) -> Result<(), (StatusCode, &'static str)> {
    let fields = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    if fields.sum::<usize>() + request.uri().to_string().len() > MAX_HEAD_BYTES {
        return Err((StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, TOO_LARGE));
    }
    Ok(())
}

/// What a request in a connection to `to` names in its place, by its URL or its `Host`. A server that
/// hosts many sites would go by that.
pub(super) fn other_host_in<B>(request: &Request<B>, to: &Destination) -> Option<String> {
    if request.method() == Method::CONNECT {
        return Some(format!("a tunnel to {}", request.uri()));
    }
    let in_url = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let hosts = request.headers().get_all(header::HOST).iter().map(HeaderValue::as_bytes);
    let named = Vec::from_iter(in_url.into_iter().chain(hosts));
    let is_same = |name: &[u8]| {
        let Ok(authority) = Authority::try_from(name) else { return false };
        let host = authority.host();
        let spelt = [host.to_owned(), format!("{host}:{}", to.port)];
        spelt.contains(&authority.to_string())
            && Destination::new(host, to.port).as_ref() == Some(to)
    };
    let other = named.iter().find(|name| !is_same(name));
    let other = other.map(|name| String::from_utf8_lossy(name).into_owned());
    other.or_else(|| named.is_empty().then(|| "no host".into()))
}

/// After another upgrade, such as `h2c`, requests would follow that nobody reads.
pub(super) fn drop_unknown_upgrade(headers: &mut HeaderMap) {
    let is_known = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"websocket");
    if !headers.get_all(header::UPGRADE).iter().all(is_known) {
        headers.remove(header::UPGRADE);
    }
}

pub(super) fn for_rules(request: &Request<impl Body>) -> toolcell_policy::Request {
    let has_header = MORE_THAN_A_READ.iter().any(|name| request.headers().contains_key(*name));
    let sends_more = has_header || !request.body().is_end_stream();
    toolcell_policy::Request::new(request.method().as_str(), request.uri().path(), sends_more)
}

/// The only place that a request may reach. The error is the answer to give.
pub fn destination_of<B>(request: &Request<B>) -> Result<Destination, (StatusCode, &'static str)> {
    check_size(request)?;
    let uri = request.uri();
    let usual_port = match uri.scheme_str() {
        None if request.method() == Method::CONNECT => Some(None),
        Some("http") => Some(Some(80)),
        _ => None,
    };
    let find = || {
        let (usual_port, host) = (usual_port?, uri.host()?);
        // wget leaves `user:password@` in the URL. It says nothing about where to go.
        let host_and_port = uri.authority()?.as_str().rsplit('@').next()?;
        let port = match host_and_port.strip_prefix(host)? {
            "" | ":" => usual_port?,
            port => port.strip_prefix(':')?.parse().ok()?,
        };
        Destination::new(host, port)
    };
    let why = "This is toolcell's proxy. Send CONNECT host:port, or a request for an http:// URL.";
    find().ok_or((StatusCode::BAD_REQUEST, why))
}

/// Readies a plain request for `to`, or for another proxy on the way there. Both the URL and Host are
/// written anew, so that nobody further on can read another host from them.
pub fn readdress<B>(
    request: &mut Request<B>,
    to: &Destination,
    is_for_proxy: bool,
) -> Result<(), hyper::http::Error> {
    let authority = if to.port == 80 { to.host().to_owned() } else { to.to_string() };
    let start = if is_for_proxy { format!("http://{authority}") } else { String::new() };
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{start}{}{query}", request.uri().path()).parse()?;
    // An upgrade through another proxy would leave the cell talking to that proxy.
    keep_end_to_end(request.headers_mut(), !is_for_proxy);
    request.headers_mut().insert(header::HOST, authority.parse()?);
    Ok(())
}

pub(super) fn keep_end_to_end(headers: &mut HeaderMap, may_upgrade: bool) {
    let upgrade = headers.get(header::UPGRADE).filter(|_| may_upgrade).cloned();
    let listed = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|names| names.split(','));
    let names: Vec<HeaderName> =
        listed.chain(HOP_BY_HOP).filter_map(|name| name.trim().parse().ok()).collect();
    for name in names {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::UPGRADE, protocol);
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    }
}
