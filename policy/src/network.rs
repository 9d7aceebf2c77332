//! Which hosts a cell may connect to.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;

use crate::obstacle::Obstacle;
use crate::rule::{CallPattern, DomainPattern, Label, Rule, RuleError, Rules};
use crate::verdict::Verdict;

/// Where a connection is to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    /// A name in lower case, an IPv4 address, or an IPv6 address in brackets.
    host: String,
    /// The TCP port.
    pub port: u16,
}

impl Destination {
    /// Brings every spelling of a host, such as `0x7f.1`, to one form. `None` if it is no host.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        let host = match url::Host::parse(host.strip_suffix('.').unwrap_or(host)).ok()? {
            url::Host::Ipv6(address) => return Some(Self::of_address(address.into(), port)),
            host => host.to_string(),
        };
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        (host.len() <= 253 && host.split('.').all(is_label)).then_some(Self { host, port })
    }

    fn of_address(address: IpAddr, port: u16) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self { host: address.to_string(), port },
            IpAddr::V6(address) => Self { host: format!("[{address}]"), port },
        }
    }

    /// The host, as a URL would have it.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The address, if the host is one.
    pub fn address(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// How far away an address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// This machine.
    Loopback,
    /// The local link, where clouds keep their metadata services.
    LinkLocal,
    /// A private network, or no single host.
    Private,
    /// The internet.
    Public,
}

impl Reach {
    /// An IPv4 address that is wrapped in an IPv6 one counts as itself.
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            // Linux takes 0.0.0.0 to mean this machine.
            [0 | 127, ..] => Self::Loopback,
            // The second is Azure's platform address.
            [169, 254, ..] | [168, 63, 129, 16] => Self::LinkLocal,
            [10, ..]
            | [172, 16..=31, ..]
            | [192, 168, ..]
            | [100, 64..=127, ..]
            | [192, 0, 0, _]
            | [224..=255, ..] => Self::Private,
            _ => Self::Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let wrapped =
            |high: u16, low: u16| Self::of_v4((u32::from(high) << 16 | u32::from(low)).into());
        match address.segments() {
            // Mapped, compatible (which takes in `::` and `::1`), translated, NAT64 and 6to4.
            [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
            | [0, 0, 0, 0, 0xffff, 0, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => wrapped(high, low),
            [0xfe80..=0xfebf, ..] => Self::LinkLocal,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Private,
        }
    }
}

/// `host`, `*.host` or an address, with or without `:port`.
#[derive(Clone, Debug)]
pub(crate) struct HostPattern {
    domain: DomainPattern,
    port: Option<u16>,
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self, RuleError> {
        let text = text.trim();
        let (host, port) = match (text.parse::<Ipv6Addr>(), text.rsplit_once(':')) {
            (Ok(address), _) => (format!("[{address}]"), None),
            (_, Some((host, port))) if !text.ends_with(']') => {
                let port: NonZeroU16 = port.parse().map_err(|_| RuleError::Domain)?;
                (host.into(), Some(port.get()))
            }
            _ => (text.into(), None),
        };
        let (below, name) = host.strip_prefix("*.").map_or(("", &*host), |name| ("*.", name));
        let exact =
            Destination::new(name, 0).filter(|it| below.is_empty() || it.address().is_none());
        let name = exact.as_ref().map_or(name, Destination::host);
        Ok(Self { domain: DomainPattern::parse(&format!("{below}{name}"))?, port })
    }

    fn matches(&self, host: &str, port: u16) -> bool {
        self.port.is_none_or(|own| own == port) && self.domain.matches(host)
    }

    /// An address has no subdomains, so `*.8.8` does not allow one.
    fn allows(&self, to: &Destination) -> bool {
        self.matches(&to.host, to.port)
            && !(self.domain.is_for_subdomains() && to.address().is_some())
    }
}

/// The domain lists of a policy.
#[derive(Clone, Debug, Default)]
pub struct NetworkRules {
    pub(crate) allow: Vec<Rule<HostPattern>>,
    pub(crate) ask: Vec<Rule<HostPattern>>,
    pub(crate) deny: Vec<Rule<HostPattern>>,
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

impl NetworkRules {
    /// Whether any host is allowed.
    pub fn allows_any(&self) -> bool {
        !self.allow.is_empty()
    }

    /// The allow rules, as they were written.
    pub fn allow_rules(&self) -> Vec<&str> {
        self.allow.iter().map(|rule| rule.label.text.as_str()).collect()
    }

    /// Whether some port of the host's own loopback is allowed.
    pub fn allows_loopback(&self) -> bool {
        let mut exact =
            self.allow.iter().map(|rule| &rule.pattern.domain).filter(|domain| domain.is_exact());
        exact.any(|domain| {
            ["localhost", "127.0.0.1", "[::1]"].iter().any(|host| domain.matches(host))
        })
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

    /// What stands in the way of a host. Ask this before its name is looked up, since a lookup is traffic.
    pub fn on_host(&self, to: &Destination) -> Option<Obstacle> {
        let restriction =
            [(Verdict::Deny, &self.deny), (Verdict::Ask, &self.ask)].into_iter().find_map(
                |(verdict, rules)| Some(Obstacle::rule(verdict, first_match(rules, to)?, to)),
            );
        let is_listed = match to.address() {
            Some(address) if Reach::of(address) != Reach::Public => {
                self.lists_itself(address, to.port)
            }
            _ => {
                self.allow.iter().any(|rule| rule.pattern.allows(to))
                    || (to.host == "localhost"
                        && self.lists_itself(Ipv4Addr::LOCALHOST.into(), to.port))
            }
        };
        // An ask rule must not turn the refusal of a strict list into a question.
        let unlisted = (!is_listed).then(|| self.unlisted(to));
        unlisted.into_iter().chain(restriction).max_by_key(|obstacle| obstacle.verdict)
    }

    /// What stands in the way of an address that an accepted host has turned out to have.
    pub fn on_address(&self, to: &Destination, address: IpAddr) -> Option<Obstacle> {
        let direct = Destination::of_address(address, to.port);
        if let Some(label) = first_match(&self.deny, &direct) {
            return Some(Obstacle::rule(Verdict::Deny, label, direct).with_subject(to));
        }
        // The user may have approved the very address.
        let is_fine = Reach::of(address) == Reach::Public
            || direct == *to
            || self.lists_itself(address, to.port);
        (!is_fine).then(|| {
            let reason =
                format!("{} resolves to {}, which is not a public address", to.host, direct.host);
            let hint = format!("The user can add {direct} to sandbox.network.allowedDomains.");
            Obstacle::built_in(Verdict::Deny, "private address", reason, hint).with_subject(to)
        })
    }

    /// A wildcard never stands for an address that is not public.
    fn lists_itself(&self, address: IpAddr, port: u16) -> bool {
        let direct = Destination::of_address(address, port);
        let alias = address.to_canonical().is_loopback().then_some("localhost");
        let mut exact =
            self.allow.iter().map(|rule| &rule.pattern).filter(|pattern| pattern.domain.is_exact());
        exact.any(|pattern| {
            alias.into_iter().chain([direct.host()]).any(|host| pattern.matches(host, port))
        })
    }

    fn unlisted(&self, to: &Destination) -> Obstacle {
        // A whole machine nearby has more to lose than the one service that was asked for.
        let is_near = to.host == "localhost"
            || to.address().is_some_and(|address| Reach::of(address) != Reach::Public);
        let entry = if is_near { to.to_string() } else { to.host.clone() };
        let hint = format!(
            "The user can add {entry} to sandbox.network.allowedDomains, or pass --allow-domain {entry}."
        );
        let reason = format!("no rule allows {entry}");
        let ask = Obstacle::built_in(Verdict::Ask, "unlisted host", reason, hint).with_subject(to);
        match &self.strict {
            Some(source) => Obstacle { verdict: Verdict::Deny, source: source.clone(), ..ask },
            None => ask,
        }
    }
}
