//! Has a cell with namespaces look names up at its own resolver.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use toolcell_policy::NetworkRules;
use toolcell_sandbox::Spec;

use super::layout::is_system;

/// Also where programs ask if there is no `resolv.conf`, as when that is a link into `/run`.
pub(crate) const RESOLVER: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 53);

pub(crate) fn own_host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase()
}

fn system_file(name: &str) -> Option<PathBuf> {
    std::fs::canonicalize(name).ok().filter(|real| is_system(real))
}

pub(super) fn point_at_resolver(rules: &NetworkRules, spec: &mut Spec) {
    let config = format!("nameserver {}\n", RESOLVER.0);
    spec.replaced.extend(system_file("/etc/resolv.conf").map(|file| (file, config.into())));
    spec.replaced.extend(system_file("/etc/hosts").and_then(|file| {
        let text = String::from_utf8_lossy(&std::fs::read(&file).ok()?).into_owned();
        let own = own_host_name();
        let is_allowed = |name: &str| name != own && name != "localhost" && rules.lists_name(name);
        Some((file, without_names(&text, is_allowed, &own)?.into()))
    }));
}

/// Rules go by names, so `/etc/hosts` must not turn one into an address before the resolver hears of
/// it. What stays are the names of the machine itself. `None` if that is all.
fn without_names(hosts: &str, is_allowed: impl Fn(&str) -> bool, own: &str) -> Option<String> {
    let (mut kept, mut has_dropped) = (String::new(), false);
    for line in hosts.lines() {
        let mut words = line.split('#').next().unwrap_or(line).split_whitespace();
        let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) else { continue };
        let is_local = address.is_loopback() || address.is_unspecified() || address.is_multicast();
        let (local, others): (Vec<_>, Vec<_>) = words.partition(|name| {
            let name = name.to_ascii_lowercase();
            name == own || name.starts_with("ip6-") || (is_local && !is_allowed(&name))
        });
        has_dropped |= !others.is_empty();
        if !local.is_empty() {
            kept.push_str(&format!("{address} {}\n", local.join(" ")));
        }
    }
    has_dropped.then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::without_names;

    #[test]
    fn only_the_machines_own_names_stay_in_the_hosts_file() {
        let filter = |hosts| without_names(hosts, |name| name == "db.test", "box");
        assert_eq!(
            filter("127.0.0.1 localhost app.test # x\n10.0.0.2\tBox\nfe00::0 ip6-localnet"),
            None
        );
        assert_eq!(
            filter("127.0.0.1 localhost DB.test\r\n10.0.0.3 redis\n").unwrap(),
            "127.0.0.1 localhost\n"
        );
    }
}
