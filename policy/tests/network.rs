//! Domain lists and the classifier of addresses, as pure functions.

use serde_json::{Value, json};
use toolcell_policy::{Destination, Locations, NetworkRules, Policy, Reach, Sources, Verdict};

fn rules(settings: Value) -> NetworkRules {
    let mut locations = Locations::new("/nonexistent/work".into(), "/nonexistent/home".into());
    locations.managed_dir = "/nonexistent/managed".into();
    Policy::load(&locations, &Sources::given("test", settings)).unwrap().network().clone()
}

fn allowing(domains: &[&str]) -> NetworkRules {
    rules(json!({"sandbox": {"network": {"allowedDomains": domains}}}))
}

fn verdict(rules: &NetworkRules, host: &str, port: u16) -> Verdict {
    let obstacle = rules.on_host(&Destination::new(host, port).unwrap());
    obstacle.map_or(Verdict::Allow, |obstacle| obstacle.verdict)
}

#[test]
fn addresses_are_classified() {
    for (reach, addresses) in [
        (
            Reach::Loopback,
            "127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::",
        ),
        (
            Reach::LinkLocal,
            "169.254.0.1 169.254.255.255 168.63.129.16 fe80::1 febf::1 ::ffff:169.254.1.1",
        ),
        (
            Reach::Private,
            "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 100.127.0.1 192.0.0.192",
        ),
        (
            Reach::Private,
            "224.0.0.1 255.255.255.255 fc00::1 fd00::1 fec0::1 ff02::1 64:ff9b:1::1 ::10.0.0.1",
        ),
        (
            Reach::Public,
            "1.1.1.1 9.255.255.255 172.15.0.1 172.32.0.1 100.128.0.1 169.253.0.1 2001:db8::1 64:ff9b::101:101",
        ),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(Reach::of(address.parse().unwrap()), reach, "{address}");
        }
    }
}

#[test]
fn a_name_may_lead_only_to_an_address_that_is_public_or_itself_listed() {
    let to = Destination::new("a.example", 443).unwrap();
    for (listed, address, is_allowed) in [
        ("*", "1.1.1.1", true),
        ("*", "10.0.0.1", false),
        ("10.0.0.*", "10.0.0.1", false),
        ("10.0.0.1", "10.0.0.1", true),
        ("10.0.0.1", "::ffff:10.0.0.1", true),
        ("10.0.0.1:80", "10.0.0.1", false),
        ("fd00:0::1", "fd00::1", true),
        ("a.example", "127.0.0.1", false),
        ("localhost", "127.0.0.1", true),
        ("localhost", "::1", true),
        ("localhost", "169.254.0.1", false),
    ] {
        let obstacle = allowing(&["a.example", listed]).on_address(&to, address.parse().unwrap());
        assert_eq!(obstacle.is_none(), is_allowed, "{listed} {address}");
    }
}

#[test]
fn deny_wins_over_ask_and_ask_over_allow() {
    let rules = rules(json!({
        "permissions": {"allow": ["WebFetch(domain:docs.example)", "WebFetch"], "ask": ["WebFetch(domain:ask.a.example)"], "deny": ["WebFetch(domain:no.a.example)"]},
        "sandbox": {"network": {"allowedDomains": ["*.a.example", "B.example:443", "bücher.example"], "deniedDomains": ["x.a.example:22"]}},
    }));
    for (host, port, expected) in [
        ("docs.example", 80, Verdict::Allow),
        ("X.Y.A.example.", 1, Verdict::Allow),
        ("xn--bcher-kva.example", 443, Verdict::Allow),
        ("b.example", 443, Verdict::Allow),
        ("b.example", 80, Verdict::Ask),
        ("a.example", 443, Verdict::Ask),
        ("xa.example", 443, Verdict::Ask),
        ("ask.a.example", 443, Verdict::Ask),
        ("NO.a.example.", 443, Verdict::Deny),
        ("x.a.example", 22, Verdict::Deny),
    ] {
        assert_eq!(verdict(&rules, host, port), expected, "{host}");
    }
}

#[test]
fn no_spelling_of_a_local_address_passes_for_a_public_host() {
    let rules = allowing(&["*"]);
    for host in ["127.1", "0x7f.0.0.1", "2130706433", "[::ffff:7f00:1]", "[0::1]", "0", "10.1"] {
        assert_eq!(verdict(&rules, host, 80), Verdict::Ask, "{host}");
    }
    assert_eq!(verdict(&rules, "1.1.1.1", 80), Verdict::Allow);
    for host in ["", "a..b", "a b", "a/b", "a@b", "a\0.b", "a.b..", "[fe80::1%eth0]"] {
        assert_eq!(Destination::new(host, 80), None, "{host}");
    }
}

#[test]
fn a_strict_list_is_neither_asked_about_nor_opened() {
    let mut strict = rules(json!({"sandbox": {"network": {"strictAllowlist": true}}}));
    assert_eq!(verdict(&strict, "a.example", 443), Verdict::Deny);
    assert!(strict.open().is_err());
}
