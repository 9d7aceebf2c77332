//! The lists of hosts in the `sandbox.network` setting.
//!
//! What cannot be enforced as written, such as a `when`, restricts more and allows nothing.

use std::net::IpAddr;

use super::entry::{Entry, Shape};
use super::json::Node;
use super::layer::{Layer, Restrictions};
use super::reader::Reader;
use super::site_parts::Part;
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
        for (text, node) in reader.texts(network, "allowedDomains", BrokenGrant) {
            if let Some(rule) = host_rule(reader, "allowedDomains", text, node, BrokenGrant) {
                self.allow_host(text, rule, None);
            }
        }
        for (text, node) in reader.texts(network, "deniedDomains", BrokenRestriction) {
            let rule = host_rule(reader, "deniedDomains", text, node, BrokenRestriction);
            self.restrictions.denied_domains.extend(rule);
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
        match flaw.map_or_else(|| Part::of(node), Err) {
            Err(why) => {
                let message = format!("skipped the network.allow entry for {subjects:?}: {why}");
                reader.note(BrokenGrant, node, message);
            }
            Ok(part) => {
                for text in subjects {
                    if let Some(rule) = host_rule(reader, "network.allow", text, node, BrokenGrant)
                    {
                        self.allow_host(text, rule, part.as_ref());
                    }
                }
            }
        }
    }

    fn allow_host(&mut self, text: &str, rule: Rule<HostPattern>, part: Option<&Part>) {
        self.widenings.listed_hosts.push((text.trim().into(), rule.pattern.clone()));
        match part {
            Some(part) => self.widenings.requests.push(part.narrow(rule)),
            None => self.widenings.domains.push(rule),
        }
    }

    /// An entry of `deny` or `ask`. A malformed one denies what it may mean.
    fn restrict_hosts(&mut self, reader: &mut Reader<'_>, key: &str, mut entry: Entry<'_>) {
        let (list, node) = (format!("network.{key}"), entry.node);
        if entry.subjects.is_empty() {
            entry.subjects.push(EVERY_HOST);
        }
        let subjects = &entry.subjects;
        let is_sound = entry.flaw.is_none();
        let part = match entry.flaw.clone().map_or_else(|| Part::of(node), Err) {
            Ok(part) => part,
            Err(why) => {
                let (kind, does) =
                    if is_sound { (NotEnforced, "holds for") } else { (Misleading, "denies") };
                let message = format!("an entry of {list} {does} all of {subjects:?}, since {why}");
                reader.note(kind, node, message);
                None
            }
        };
        if part.as_ref().is_some_and(|part| part.has_lost_exceptions) {
            let message = format!(
                "an entry of {list} holds in spite of part of its unless: toolcell reads only paths and domains there"
            );
            reader.note(NotEnforced, node, message);
        }
        let Restrictions { asked_domains, denied_domains, asked_requests, denied_requests, .. } =
            &mut self.restrictions;
        let (of_hosts, of_requests) = if key == "ask" && is_sound {
            (asked_domains, asked_requests)
        } else {
            (denied_domains, denied_requests)
        };
        for text in subjects {
            let written = text.trim().trim_end_matches(":*");
            let hosts = widened(written);
            if hosts != [written] {
                let message = format!("the {list} entry {text:?} holds for all of {hosts:?}");
                reader.note(Misleading, node, message);
            }
            let label = reader.label(entry.citation(&list, text), node);
            let patterns = hosts.iter().filter_map(|host| HostPattern::parse(host).ok());
            let rules = patterns.map(|pattern| Rule { pattern, label: label.clone() });
            match &part {
                Some(part) => of_requests.extend(rules.map(|rule| part.narrow(rule))),
                None => of_hosts.extend(rules),
            }
        }
    }
}

pub(super) fn host_rule(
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
