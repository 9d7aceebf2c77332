//! Hosts and ports, and the patterns that match them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;

use crate::rule::{DomainPattern, RuleError};

/// Where a connection is to go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    /// A name in lower case, an IPv4 address, or an IPv6 address in brackets.
    pub(super) host: String,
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

    pub(super) fn of_address(address: IpAddr, port: u16) -> Self {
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostPattern {
    pub domain: DomainPattern,
    pub port: Option<u16>,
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

    pub fn matches(&self, host: &str, port: u16) -> bool {
        self.port.is_none_or(|own| own == port) && self.domain.matches(host)
    }

    /// An address has no subdomains, so `*.8.8` does not allow one.
    pub fn allows(&self, to: &Destination) -> bool {
        self.matches(&to.host, to.port)
            && !(self.domain.is_for_subdomains() && to.address().is_some())
    }
}
