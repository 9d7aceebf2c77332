//! The lists of hosts in the `sandbox.network` setting.
//!
//! The proxy does not look inside a tunnel. So an entry about part of a site restricts all of it,
//! and allows none of it.

use std::net::IpAddr;

use super::entry::{Entry, Shape};
use super::json::Node;
use super::layer::Layer;
use super::reader::Reader;
use crate::network::HostPattern;
use crate::problem::ProblemKind::{self, BrokenGrant, BrokenRestriction, Misleading, NotEnforced};
use crate::rule::Rule;

const ALLOW_FIELDS: &[(&str, Shape)] =
    &[("access", Shape::OneOf(&["read"])), ("path", Shape::OneOrMany), ("when", Shape::Text)];
const RESTRICTION_FIELDS: &[(&str, Shape)] = &[
    ("access", Shape::OneOf(&["write"])),
    ("path", Shape::OneOrMany),
    ("when", Shape::Text),
    ("unless", Shape::List),
    ("reason", Shape::Text),
    ("yesLasts", Shape::OneOf(&["request", "session"])),
    ("yesCovers", Shape::OneOrMany),
];
const EVERY_HOST: &str = "*";

impl Layer {
    pub(super) fn read_hosts(&mut self, reader: &mut Reader<'_>, network: &Node) {
        for (key, rules, if_broken) in [
            ("allowedDomains", &mut self.widenings.domains, BrokenGrant),
            ("deniedDomains", &mut self.restrictions.denied_domains, BrokenRestriction),
        ] {
            for (text, node) in reader.texts(network, key, if_broken) {
                rules.extend(host_rule(reader, key, text, node, if_broken));
            }
        }
        for node in reader.list(network, "allow", BrokenGrant) {
            self.allow_hosts(reader, Entry::read(node, "domain", ALLOW_FIELDS));
        }
        for key in ["deny", "ask"] {
            for node in reader.list(network, key, BrokenRestriction) {
                self.restrict_hosts(reader, key, Entry::read(node, "domain", RESTRICTION_FIELDS));
            }
        }
    }

    fn allow_hosts(
        &mut self,
        reader: &mut Reader<'_>,
        Entry { node, subjects, flaw, .. }: Entry<'_>,
    ) {
        if let Some(flaw) = flaw {
            reader.note(BrokenGrant, node, format!("skipped a network.allow entry: {flaw}"));
        } else if is_about_part_of_a_site(node) {
            let message = format!(
                "skipped the network.allow entry for {subjects:?}: toolcell cannot allow only some requests to a host"
            );
            reader.note(NotEnforced, node, message);
        } else {
            for text in subjects {
                let rule = host_rule(reader, "network.allow", text, node, BrokenGrant);
                self.widenings.domains.extend(rule);
            }
        }
    }

    /// An entry of `deny` or `ask`. A malformed one denies what it may mean.
    fn restrict_hosts(&mut self, reader: &mut Reader<'_>, key: &str, mut entry: Entry<'_>) {
        let (list, node) = (format!("network.{key}"), entry.node);
        if entry.subjects.is_empty() {
            entry.subjects.push(EVERY_HOST);
        }
        let subjects = &entry.subjects;
        if let Some(flaw) = &entry.flaw {
            let message = format!("an entry of {list} denies all of {subjects:?}, since {flaw}");
            reader.note(Misleading, node, message);
        } else if is_about_part_of_a_site(node) {
            let message = format!(
                "an entry of {list} holds for all of {subjects:?}: toolcell cannot tell the requests to a host apart"
            );
            reader.note(NotEnforced, node, message);
        }
        let asks = key == "ask" && entry.flaw.is_none();
        let restrictions = &mut self.restrictions;
        let rules =
            if asks { &mut restrictions.asked_domains } else { &mut restrictions.denied_domains };
        for text in subjects {
            let written = text.trim().trim_end_matches(":*");
            let hosts = widened(written);
            if hosts != [written] {
                let message = format!("the {list} entry {text:?} holds for all of {hosts:?}");
                reader.note(Misleading, node, message);
            }
            let label = reader.label(entry.citation(&list, text), node);
            let patterns = hosts.iter().filter_map(|host| HostPattern::parse(host).ok());
            rules.extend(patterns.map(|pattern| Rule { pattern, label: label.clone() }));
        }
    }
}

fn is_about_part_of_a_site(entry: &Node) -> bool {
    let has_root = |paths: &Node| paths.all_texts().iter().any(|path| matches!(*path, "/" | "/**"));
    ["access", "when", "unless"].iter().any(|key| entry.get(key).is_some_and(Node::is_set))
        || !entry.get("path").is_none_or(has_root)
}

fn host_rule(
    reader: &mut Reader<'_>,
    key: &str,
    text: &str,
    node: &Node,
    if_broken: ProblemKind,
) -> Option<Rule<HostPattern>> {
    let pattern = HostPattern::parse(text).inspect_err(|_| {
        let text = crate::secrets::redact(text);
        let advice = "write a host such as example.com, *.example.com or example.com:443, with no scheme or path";
        reader.note(if_broken, node, format!("cannot use {key} entry {text:?}: {advice}"));
    });
    Some(Rule { pattern: pattern.ok()?, label: reader.label(format!("{key}: {text}"), node) })
}

/// Valid host patterns that together match all that `text` may mean.
fn widened(text: &str) -> Vec<String> {
    let address = text.split_once("://").map_or(text, |(_, rest)| rest);
    let (authority, path) = address.split_once(['/', '?', '#']).unwrap_or((address, ""));
    let authority = authority.rsplit('@').next().unwrap_or(authority);
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    };

    let is_range = host.parse::<IpAddr>().is_ok() && path.parse::<u8>().is_ok();
    let is_address = host.contains(':')
        || host.bytes().all(|byte| byte.is_ascii_digit() || b".*".contains(&byte));
    if is_range || port.is_some_and(|port| port.contains('*')) {
        return vec![EVERY_HOST.into()];
    }
    let hosts = match (host.rsplit_once('*'), host.strip_prefix('.')) {
        (Some(_), _) if is_address => vec![EVERY_HOST.into()],
        (Some((_, rest)), _) => vec![format!("*{}", rest.find('.').map_or("", |dot| &rest[dot..]))],
        (None, Some(domain)) => vec![domain.into(), format!("*.{domain}")],
        (None, None) => vec![host.into()],
    };
    // A URL's port says where one page is, and not what the entry is for.
    let port = port.filter(|_| authority == text);
    let valid = |host: String| {
        let with_port = port.map(|port| format!("{host}:{port}"));
        let mut forms = with_port.into_iter().chain([host]);
        forms.find(|form| HostPattern::parse(form).is_ok()).unwrap_or_else(|| EVERY_HOST.into())
    };
    hosts.into_iter().map(valid).collect()
}

#[cfg(test)]
mod tests {
    use super::widened;

    #[test]
    fn what_cannot_be_matched_as_written_is_widened() {
        for (written, hosts) in [
            ("x.example", "x.example"),
            ("*.x.example:443", "*.x.example:443"),
            ("*.bücher.example", "*.bücher.example"),
            ("*:22", "*:22"),
            ("[::1]:443", "[::1]:443"),
            ("fd00::1", "fd00::1"),
            ("api-*.x.example", "*.x.example"),
            ("a.*.x.example:443", "*.x.example:443"),
            ("x.*", "*"),
            (".x.example", "x.example *.x.example"),
            ("10.*.0.1", "*"),
            ("[fd00::*]", "*"),
            ("10.0.0.0/8", "*"),
            ("x.example:4*", "*"),
            ("x.example:0", "x.example"),
            ("https://user@x.example:8443/a?b", "x.example"),
            ("x.example/a", "x.example"),
            ("two words", "*"),
            ("", "*"),
        ] {
            assert_eq!(widened(written).join(" "), hosts, "{written}");
        }
    }
}
