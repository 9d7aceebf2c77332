//! The pattern of a `WebFetch(domain:...)` rule.

use super::RuleError;
use super::wildcard::Wildcard;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DomainPattern {
    any_subdomain: bool,
    is_exact: bool,
    labels: Vec<Wildcard>,
}

impl DomainPattern {
    pub fn parse(pattern: &str) -> Result<Self, RuleError> {
        let pattern = pattern.trim().trim_end_matches('.').to_ascii_lowercase();
        let is_host =
            pattern.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.*[]:".contains(&byte));
        let has_port = pattern.contains(':') && !pattern.ends_with(']');
        if !is_host || has_port || pattern.split('.').any(str::is_empty) {
            return Err(RuleError::Domain);
        }
        let mut labels = pattern.split('.').peekable();
        let any_subdomain = labels.next_if_eq(&"*").is_some();
        Ok(Self {
            any_subdomain,
            is_exact: !pattern.contains('*'),
            labels: labels.map(Wildcard::new).collect(),
        })
    }

    /// Whether it matches one host alone.
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// Whether it is `*`.
    pub fn is_for_every_host(&self) -> bool {
        self.labels.is_empty()
    }

    /// Whether it is `*.` and a domain.
    pub fn is_for_subdomains(&self) -> bool {
        self.any_subdomain && !self.labels.is_empty()
    }

    /// `host` is as [`host_of`] returns it.
    pub fn matches(&self, host: &str) -> bool {
        let labels: Vec<&str> = host.split('.').collect();
        let length_fits = if self.any_subdomain {
            labels.len() > self.labels.len()
        } else {
            labels.len() == self.labels.len()
        };
        let mut from_the_end = self.labels.iter().rev().zip(labels.iter().rev());
        length_fits && from_the_end.all(|(pattern, label)| pattern.matches(label))
    }
}

/// The host that a browser would contact, in lower case and without a final dot.
pub(crate) fn host_of(url: &str) -> Option<String> {
    Some(url::Url::parse(url).ok()?.host_str()?.trim_end_matches('.').to_ascii_lowercase())
}
