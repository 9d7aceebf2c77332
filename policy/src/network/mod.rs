//! Which hosts a cell may connect to, and which requests it may send them.

mod destination;
mod request;

use std::net::{IpAddr, Ipv4Addr};

pub(crate) use self::destination::HostPattern;
pub use self::destination::{Destination, Reach};
pub use self::request::Request;
pub(crate) use self::request::{RequestPattern, UrlPath};
use crate::obstacle::Obstacle;
use crate::problem::{Problem, ProblemKind};
use crate::rule::{CallPattern, Label, Rule, Rules};
use crate::verdict::Verdict;

/// The domain lists of a policy.
#[derive(Clone, Debug, Default)]
pub struct NetworkRules {
    pub(crate) allow: Vec<Rule<HostPattern>>,
    pub(crate) ask: Vec<Rule<HostPattern>>,
    pub(crate) deny: Vec<Rule<HostPattern>>,
    /// The entries about part of a site.
    pub(crate) allow_requests: Vec<Rule<RequestPattern>>,
    pub(crate) ask_requests: Vec<Rule<RequestPattern>>,
    pub(crate) deny_requests: Vec<Rule<RequestPattern>>,
    /// The settings that forbid asking about other hosts.
    pub(crate) strict: Option<String>,
}

/// The `WebFetch(domain:...)` rules among `rules`.
pub(crate) fn web_fetch_domains(rules: &Rules) -> impl Iterator<Item = Rule<HostPattern>> {
    rules.calls.iter().filter_map(|Rule { pattern, label }| match pattern {
        CallPattern::Domain(domain) if label.binds_processes() => Some(Rule {
            pattern: HostPattern { domain: domain.clone(), port: None },
            label: label.clone(),
        }),
        _ => None,
    })
}

fn first_match<'a>(rules: &'a [Rule<HostPattern>], to: &Destination) -> Option<&'a Label> {
    rules.iter().find(|rule| rule.pattern.matches(&to.host, to.port)).map(|rule| &rule.label)
}

/// Whether one of `patterns` allows `to`.
fn lists<'a>(patterns: impl Iterator<Item = &'a HostPattern> + Clone, to: &Destination) -> bool {
    match to.address() {
        Some(address) if Reach::of(address) != Reach::Public => {
            lists_itself(patterns, address, to.port)
        }
        _ => {
            patterns.clone().any(|pattern| pattern.allows(to))
                || (to.host == "localhost"
                    && lists_itself(patterns, Ipv4Addr::LOCALHOST.into(), to.port))
        }
    }
}

/// A wildcard never stands for an address that is not public.
fn lists_itself<'a>(
    patterns: impl Iterator<Item = &'a HostPattern>,
    address: IpAddr,
    port: u16,
) -> bool {
    let direct = Destination::of_address(address, port);
    let alias = address.to_canonical().is_loopback().then_some("localhost");
    patterns.filter(|pattern| pattern.domain.is_exact()).any(|pattern| {
        alias.into_iter().chain([direct.host()]).any(|host| pattern.matches(host, port))
    })
}

/// An ask rule must not turn the refusal of a strict list into a question.
fn strictest(obstacles: [Option<Obstacle>; 2]) -> Option<Obstacle> {
    obstacles.into_iter().flatten().max_by_key(|obstacle| obstacle.verdict)
}

impl NetworkRules {
    fn wholly_allowed(&self) -> impl Iterator<Item = &HostPattern> + Clone {
        self.allow.iter().map(|rule| &rule.pattern)
    }

    fn partly_allowed(&self) -> impl Iterator<Item = &HostPattern> + Clone {
        self.allow_requests.iter().map(|rule| &rule.pattern.host)
    }

    pub(crate) fn allowed(&self) -> impl Iterator<Item = &HostPattern> + Clone {
        self.wholly_allowed().chain(self.partly_allowed())
    }

    /// Whether any host is allowed.
    pub fn allows_any(&self) -> bool {
        self.allowed().next().is_some()
    }

    /// The allow rules, as they were written.
    pub fn allow_rules(&self) -> Vec<&str> {
        let of_requests = self.allow_requests.iter().map(|rule| &rule.label);
        let labels = self.allow.iter().map(|rule| &rule.label).chain(of_requests);
        labels.map(|label| label.text.as_str()).collect()
    }

    /// Whether some port of the host's own loopback is allowed.
    pub fn allows_loopback(&self) -> bool {
        let mut exact =
            self.allowed().map(|pattern| &pattern.domain).filter(|domain| domain.is_exact());
        exact.any(|domain| {
            ["localhost", "127.0.0.1", "[::1]"].iter().any(|host| domain.matches(host))
        })
    }

    /// Whether an allow rule other than `*` matches this name.
    pub fn lists_name(&self, name: &str) -> bool {
        self.allowed().any(|it| !it.domain.is_for_every_host() && it.domain.matches(name))
    }

    /// Allows every public host, unless the settings allow only their own list.
    pub fn open(&mut self) -> Result<(), &str> {
        if let Some(source) = &self.strict {
            return Err(source);
        }
        let label = Label::new("network: open", "cell/open", None);
        self.allow.extend(HostPattern::parse("*").ok().map(|pattern| Rule { pattern, label }));
        Ok(())
    }

    /// What stands in the way of a connection whose content is not looked at. An entry about part of
    /// a site then restricts all of it, and allows none of it. Ask this before the name is looked up,
    /// since a lookup is traffic.
    pub fn on_host(&self, to: &Destination) -> Option<Obstacle> {
        let partial = self.first_request_rule(to, |_| true).map(|(verdict, label)| Obstacle {
            reason: format!("{to} has a rule on its requests, and this connection cannot be read"),
            ..Obstacle::rule(verdict, label, to)
        });
        strictest([partial, self.on_whole_host(to, lists(self.wholly_allowed(), to))])
    }

    /// As [`NetworkRules::on_host`], if each request will be put to [`NetworkRules::on_request`].
    pub fn on_inspected_host(&self, to: &Destination) -> Option<Obstacle> {
        self.on_whole_host(to, lists(self.allowed(), to))
    }

    /// The least that stands in the way of a name, on any port. `None` if some port is allowed.
    pub fn on_name(&self, name: &Destination) -> Option<Obstacle> {
        let on_port = |port| self.on_inspected_host(&Destination { port, ..name.clone() });
        let mut obstacle = on_port(0)?;
        for port in self.allowed().filter_map(|pattern| pattern.port) {
            obstacle.verdict = obstacle.verdict.min(on_port(port)?.verdict);
        }
        let bare = |text: &str| text.replace(&format!("{}:0", name.host), &name.host);
        let (reason, hint) = (bare(&obstacle.reason), bare(&obstacle.hint));
        Some(Obstacle { reason, hint, ..obstacle }.with_subject(&name.host))
    }

    fn on_whole_host(&self, to: &Destination, is_listed: bool) -> Option<Obstacle> {
        let restriction =
            [(Verdict::Deny, &self.deny), (Verdict::Ask, &self.ask)].into_iter().find_map(
                |(verdict, rules)| Some(Obstacle::rule(verdict, first_match(rules, to)?, to)),
            );
        strictest([(!is_listed).then(|| self.unlisted(to)), restriction])
    }

    /// Whether the answer for this host depends on what is asked of it.
    pub fn tells_requests_apart(&self, to: &Destination) -> bool {
        self.first_request_rule(to, |_| true).is_some() || self.is_only_partly_allowed(to)
    }

    /// A warning for each allow of part of a site that another entry allows as a whole.
    pub(crate) fn idle_parts(&self) -> impl Iterator<Item = Problem> {
        self.allow_requests.iter().filter_map(|Rule { pattern, label }| {
            let whole = &self.allow.iter().find(|rule| rule.pattern == pattern.host)?.label;
            let message = format!(
                "{:?} limits nothing, since {:?} ({}) allows all of that host; use a deny entry",
                label.text, whole.text, whole.source
            );
            Some(Problem::new(ProblemKind::Shadowed, &label.source, label.line, message))
        })
    }

    /// Whether any entry is about part of a site.
    pub fn has_request_rules(&self) -> bool {
        [&self.allow_requests, &self.ask_requests, &self.deny_requests]
            .iter()
            .any(|rules| !rules.is_empty())
    }

    fn is_only_partly_allowed(&self, to: &Destination) -> bool {
        lists(self.partly_allowed(), to) && !lists(self.wholly_allowed(), to)
    }

    fn first_request_rule(
        &self,
        to: &Destination,
        test: impl Fn(&RequestPattern) -> bool,
    ) -> Option<(Verdict, &Label)> {
        let lists = [(Verdict::Deny, &self.deny_requests), (Verdict::Ask, &self.ask_requests)];
        lists.into_iter().find_map(|(verdict, rules)| {
            let mut for_host = rules.iter().filter(|it| it.pattern.host.matches(&to.host, to.port));
            Some((verdict, &for_host.find(|rule| test(&rule.pattern))?.label))
        })
    }

    /// What stands in the way of a request to a host that has been accepted.
    pub fn on_request(&self, to: &Destination, request: &Request) -> Option<Obstacle> {
        let subject = request.describe(to);
        let restriction = self.first_request_rule(to, |pattern| pattern.restricts(to, request));
        let restriction = restriction.map(|(verdict, rule)| {
            let obstacle = Obstacle::rule(verdict, rule, &subject);
            let reason = obstacle.reason.replacen(&subject, "the request", 1) + request.remark();
            Obstacle { reason, ..obstacle }
        });
        let for_host = || {
            self.allow_requests.iter().filter(|rule| lists([&rule.pattern.host].into_iter(), to))
        };
        let is_unlisted =
            self.is_only_partly_allowed(to) && !for_host().any(|it| it.pattern.allows(request));
        let unlisted = is_unlisted.then(|| {
            let rules = Vec::from_iter(for_host().map(|rule| rule.label.text.as_str())).join("; ");
            let reason =
                format!("only part of {} is allowed, by {rules}{}", to.host, request.remark());
            let hint = "The user can widen that entry.";
            self.asking_unless_strict("unlisted request", reason, hint).with_subject(&subject)
        });
        strictest([unlisted, restriction])
    }

    /// What stands in the way of an address that an accepted host has turned out to have.
    pub fn on_address(&self, to: &Destination, address: IpAddr) -> Option<Obstacle> {
        let direct = Destination::of_address(address, to.port);
        // The requests are judged by the name, so an entry about the address alone would miss them.
        let partial = self.deny_requests.iter().find(|Rule { pattern, .. }| {
            pattern.host.matches(&direct.host, to.port) && !pattern.host.matches(&to.host, to.port)
        });
        if let Some(label) = first_match(&self.deny, &direct).or(partial.map(|rule| &rule.label)) {
            return Some(Obstacle::rule(Verdict::Deny, label, direct).with_subject(to));
        }
        // The user may have approved the very address.
        let is_fine = Reach::of(address) == Reach::Public
            || direct == *to
            || lists_itself(self.wholly_allowed(), address, to.port)
            || (to.host == "localhost" && lists_itself(self.partly_allowed(), address, to.port));
        (!is_fine).then(|| {
            let reason =
                format!("{} resolves to {}, which is not a public address", to.host, direct.host);
            let hint = format!("The user can add {direct} to sandbox.network.allowedDomains.");
            Obstacle::built_in(Verdict::Deny, "private address", reason, hint).with_subject(to)
        })
    }

    fn unlisted(&self, to: &Destination) -> Obstacle {
        // A whole machine nearby has more to lose than the one service that was asked for.
        let is_near = to.host == "localhost"
            || to.address().is_some_and(|address| Reach::of(address) != Reach::Public);
        let has_other_port =
            self.allowed().any(|it| it.port.is_some() && it.domain.matches(&to.host));
        let entry = if is_near || (has_other_port && to.port != 0) {
            to.to_string()
        } else {
            to.host.clone()
        };
        let hint = format!(
            "The user can add {entry} to sandbox.network.allowedDomains, or pass --allow-domain {entry}."
        );
        let reason = format!("no rule allows {entry}");
        self.asking_unless_strict("unlisted host", reason, &hint).with_subject(to)
    }

    fn asking_unless_strict(&self, rule: &str, reason: String, hint: &str) -> Obstacle {
        let ask = Obstacle::built_in(Verdict::Ask, rule, reason, hint);
        match &self.strict {
            Some(source) => Obstacle { verdict: Verdict::Deny, source: source.clone(), ..ask },
            None => ask,
        }
    }
}
