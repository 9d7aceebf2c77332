//! The `access`, `path` and `unless` of an entry under `sandbox.network`.

use super::json::{Json, Node};
use crate::files::Access;
use crate::network::{HostPattern, RequestPattern, UrlPath};
use crate::rule::Rule;

type Exception = (Option<HostPattern>, UrlPath);

/// The requests to a host that an entry is about.
pub(super) struct Part {
    access: Option<Access>,
    paths: Vec<UrlPath>,
    unless: Vec<Exception>,
    pub has_lost_exceptions: bool,
    /// For the rule's citation.
    text: String,
}

impl Part {
    /// `None` for an entry about all of a site. The error is the end of a sentence.
    pub fn of(entry: &Node) -> Result<Option<Self>, String> {
        if entry.get("when").is_some() {
            return Err("toolcell does not evaluate when".into());
        }
        let access = entry.get("access").and_then(Node::text);
        let path_texts = entry.get("path").map(Node::all_texts);
        let paths = paths_of(entry).ok_or("each path must start with / and have no ?, # or ..")?;
        let listed = match entry.get("unless") {
            Some(Node { value: Json::List(items), .. }) => &items[..],
            _ => &[],
        };
        if access.is_none() && listed.is_empty() && paths.iter().any(UrlPath::is_root) {
            return Ok(None);
        }
        let exceptions: Vec<_> = listed.iter().map(exceptions_of).collect();
        let words = [
            access.map(|access| format!(", access {access}")),
            path_texts.map(|paths| format!(", path {}", paths.join(" "))),
        ];
        Ok(Some(Self {
            access: access.map(|it| if it == "read" { Access::Read } else { Access::Write }),
            paths,
            has_lost_exceptions: exceptions.iter().any(Option::is_none),
            unless: exceptions.into_iter().flatten().flatten().collect(),
            text: words.into_iter().flatten().collect(),
        }))
    }

    pub fn narrow(
        &self,
        Rule { pattern: host, mut label }: Rule<HostPattern>,
    ) -> Rule<RequestPattern> {
        label.text.push_str(&self.text);
        let (paths, unless) = (self.paths.clone(), self.unless.clone());
        Rule { pattern: RequestPattern { host, access: self.access, paths, unless }, label }
    }
}

fn paths_of(entry: &Node) -> Option<Vec<UrlPath>> {
    let texts = entry.get("path").map_or(vec!["/"], Node::all_texts);
    texts.into_iter().map(UrlPath::parse).collect()
}

/// `None` for an item of `unless` that cannot be read in full.
fn exceptions_of(item: &Node) -> Option<Vec<Exception>> {
    if let Some(path) = item.text() {
        return Some(vec![(None, UrlPath::parse(path)?)]);
    }
    let is_known = |(key, value): &(String, Node)| {
        matches!(key.as_str(), "domain" | "path") && !value.all_texts().is_empty()
    };
    if item.fields().is_empty() || !item.fields().iter().all(is_known) {
        return None;
    }
    let parse = |text| HostPattern::parse(text).ok().map(Some);
    let hosts: Vec<_> = match item.get("domain") {
        Some(hosts) => hosts.all_texts().into_iter().map(parse).collect::<Option<_>>()?,
        None => vec![None],
    };
    let with_hosts = |path: UrlPath| hosts.iter().map(move |host| (host.clone(), path.clone()));
    Some(paths_of(item)?.into_iter().flat_map(with_hosts).collect())
}
