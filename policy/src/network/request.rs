//! One HTTP request, and the entries about part of a site that match it.

use percent_encoding::percent_decode_str;

use super::destination::{Destination, HostPattern};
use crate::files::Access;
use crate::rule::Wildcard;

/// Of a path that is shown in a refusal or a question.
const MAX_SHOWN_BYTES: usize = 300;

/// What the rules see of an HTTP request.
#[derive(Clone, Debug)]
pub struct Request {
    method: String,
    path: String,
    access: Access,
    /// `None` if servers could disagree on where the path leads.
    segments: Option<Vec<String>>,
}

impl Request {
    /// `path` has no query. `sends_more` is for a request that has a body, or can go on to send one.
    pub fn new(method: &str, path: &str, sends_more: bool) -> Self {
        let is_read = matches!(method, "GET" | "HEAD") && !sends_more;
        Self {
            method: method.into(),
            path: path[..path.floor_char_boundary(MAX_SHOWN_BYTES)].into(),
            access: if is_read { Access::Read } else { Access::Write },
            segments: segments_of(path),
        }
    }

    /// What a reader would not guess about how it is judged, as the end of a sentence.
    pub(super) fn remark(&self) -> &'static str {
        match (self.method.as_str(), self.access, &self.segments) {
            ("GET" | "HEAD", Access::Write, _) => {
                "; with a body, an upgrade or a header that overrides its method, it is a write"
            }
            (.., None) => "; servers differ on where such a path leads",
            _ => "",
        }
    }

    pub(super) fn describe(&self, to: &Destination) -> String {
        format!("{} {to}{}", self.method, self.path)
    }
}

/// Decoded, in lower case, and without the `;parameters` that some servers drop.
fn segments_of(path: &str) -> Option<Vec<String>> {
    let decoded = percent_decode_str(path).decode_utf8().ok()?;
    let is_encoded_twice = percent_decode_str(&decoded).ne(decoded.bytes());
    if is_encoded_twice || !path.starts_with('/') || decoded.contains(['\\', '?', '#']) {
        return None;
    }
    let names = decoded.split('/').map(|name| name.split(';').next().unwrap_or(name).trim());
    let segments = Vec::from_iter(names.filter(|name| !name.is_empty()).map(str::to_lowercase));
    let is_odd = |name: &String| name == "." || name == ".." || name.contains(char::is_control);
    (!segments.iter().any(is_odd)).then_some(segments)
}

/// A path of a site, and all below it. `*` stops at a slash.
#[derive(Clone, Debug, Default)]
pub(crate) struct UrlPath(Vec<Wildcard>);

impl UrlPath {
    pub fn parse(text: &str) -> Option<Self> {
        let mut segments = segments_of(text)?;
        segments.pop_if(|last| last == "**");
        let is_sound = !segments.iter().any(|name| name.contains("**"));
        is_sound.then(|| Self(segments.iter().map(|name| Wildcard::new(name)).collect()))
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if that depends on the server.
    fn covers(&self, request: &Request) -> Option<bool> {
        if self.is_root() {
            return Some(true);
        }
        let segments = request.segments.as_ref()?;
        let mut pairs = self.0.iter().zip(segments);
        Some(segments.len() >= self.0.len() && pairs.all(|(pattern, name)| pattern.matches(name)))
    }
}

/// An entry of `sandbox.network.allow`, `ask` or `deny` that is about part of a site.
#[derive(Clone, Debug)]
pub(crate) struct RequestPattern {
    pub host: HostPattern,
    /// `None` for both.
    pub access: Option<Access>,
    pub paths: Vec<UrlPath>,
    /// What a restriction leaves alone. An exception with no host is for each.
    pub unless: Vec<(Option<HostPattern>, UrlPath)>,
}

impl RequestPattern {
    fn has_access_of(&self, request: &Request) -> bool {
        self.access.is_none_or(|access| access == request.access)
    }

    /// In doubt, no.
    pub(super) fn allows(&self, request: &Request) -> bool {
        self.has_access_of(request)
            && self.paths.iter().any(|path| path.covers(request) == Some(true))
    }

    /// In doubt, yes.
    pub(super) fn restricts(&self, to: &Destination, request: &Request) -> bool {
        let is_excepted = |(host, path): &(Option<HostPattern>, UrlPath)| {
            host.as_ref().is_none_or(|host| host.allows(to)) && path.covers(request) == Some(true)
        };
        self.has_access_of(request)
            && self.paths.iter().any(|path| path.covers(request) != Some(false))
            && !self.unless.iter().any(is_excepted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_is_covered_or_in_doubt() {
        let pattern = UrlPath::parse("/API/*/admin/**").unwrap();
        for (covered, paths) in [
            (
                Some(true),
                "/api/v1/admin /Api/v1/ADMIN/x //api//v1/admin/ /api/v1%2F%61dmin /api;x/v/admin;y",
            ),
            (Some(false), "/ /api/v1 /api/v1/administer /api/v1/v2/admin /x/api/v1/admin"),
            (
                None,
                "/x/../api /x/%2e%2E/api /x/..;/api /./api /%2561pi /x\\api /api%00 /api%3F /%ff * api",
            ),
        ] {
            for path in paths.split(' ') {
                assert_eq!(pattern.covers(&Request::new("GET", path, false)), covered, "{path}");
            }
        }
        assert!(["api", "/a?b", "/a/**/b", "/a/.."].iter().all(|it| UrlPath::parse(it).is_none()));
    }
}
