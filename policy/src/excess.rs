//! What one policy allows beyond another, for an operator to refuse.

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::Hash;

use crate::credentials::{CredentialSource, Credentials, TlsSettings};
use crate::guard::Guard;
use crate::hook::Hook;
use crate::network::NetworkRules;
use crate::policy::{Openings, Policy};
use crate::walls::Walls;

/// One thing that a policy allows and the policy that it was built on does not.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Excess {
    /// What sort of thing it is.
    pub kind: ExcessKind,
    /// The thing, as in "the host port 5432".
    pub what: String,
    /// For a credential in a variable, its name.
    pub variable: Option<String>,
}

/// The sorts of [`Excess`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExcessKind {
    /// A host on the network.
    Domain,
    /// A loopback port, in either direction.
    Port,
    /// A device.
    Device,
    /// A variable of the host.
    Variable,
    /// A credential of the host, which the cell could use at the hosts that it names.
    Credential,
    /// A Unix socket of the host.
    Socket,
    /// A restriction, a guard or a hook of the other policy does not hold in full.
    Weakening,
}

/// The items of `asked` that are not among `given`.
fn extra<'a, T: Eq + Hash + ?Sized + 'a>(
    asked: impl IntoIterator<Item = &'a T>,
    given: impl IntoIterator<Item = &'a T>,
) -> impl Iterator<Item = &'a T> {
    let given: HashSet<&T> = given.into_iter().collect();
    asked.into_iter().filter(move |item| !given.contains(item))
}

#[derive(Default)]
struct Excesses(Vec<Excess>);

impl Excesses {
    fn add(&mut self, kind: ExcessKind, what: &str, items: impl Iterator<Item: Debug>) {
        let excess = |item| Excess { kind, what: format!("{what} {item:?}"), variable: None };
        self.0.extend(items.map(excess));
    }

    fn of_walls(&mut self, policy: &Policy, base: &Policy) {
        // Rules only add up, but for the read denies that `allowRead` and the preset reopen.
        let Walls {
            deny,
            ask,
            guard: Guard { lifted, roots: _, in_use: _, hook_dirs: _ },
            is_strict: _,
            // Filled in later, from the credentials.
            masked: _,
        } = &policy.walls;
        let read_denies = deny.reads.iter().chain(policy.unseen_stores.iter());
        let holding: HashSet<_> = read_denies.map(|rule| &rule.pattern).collect();
        let lost = base.walls.deny.reads.iter().filter(|rule| !holding.contains(&rule.pattern));
        self.add(ExcessKind::Weakening, "reopening", lost.map(|rule| &rule.label.text));
        let mut loosened = HashSet::new();
        for label in deny.labels().chain(ask.labels()).filter(|label| !label.binds_processes()) {
            loosened.insert((&label.text, &label.source));
        }
        let bound = base.walls.deny.labels().chain(base.walls.ask.labels());
        let bound =
            bound.filter(|it| it.binds_processes() && loosened.contains(&(&it.text, &it.source)));
        self.add(ExcessKind::Weakening, "toolcell.callOnly for", bound.map(|label| &label.text));
        let unguarded = extra(lifted, &base.walls.guard.lifted).map(|pattern| pattern.base());
        self.add(ExcessKind::Weakening, "toolcell.unguard in", unguarded);
    }

    fn of_hooks(&mut self, hooks: &[Hook], base: &[Hook]) {
        let is_among = |hook: &Hook, others: &[Hook]| {
            others.iter().any(|other| other.source == hook.source && other.acts_like(hook))
        };
        let lost = base.iter().filter(|hook| !is_among(hook, hooks));
        self.add(ExcessKind::Weakening, "disabling the hooks of", lost.map(|hook| &hook.source));
        // Another hook could replace an input or an output after one of these has passed it.
        let added = hooks.iter().filter(|hook| !base.is_empty() && !is_among(hook, base));
        self.add(ExcessKind::Weakening, "adding hooks from", added.map(|hook| &hook.source));
    }

    fn of_network(&mut self, network: &NetworkRules, base: &NetworkRules) {
        let kind = if base.strict.is_some() { ExcessKind::Weakening } else { ExcessKind::Domain };
        self.add(kind, "the domain rule", extra(network.allow_rules(), base.allow_rules()));
    }

    fn of_credentials(&mut self, credentials: &Credentials, base: &Credentials) {
        let Credentials { masks, allows_plaintext, tls } = credentials;
        for mask in masks.iter().filter(|mask| !base.masks.contains(mask)) {
            let (kind, what) = if base.masks.iter().any(|own| own.source == mask.source) {
                (ExcessKind::Weakening, "other hosts for the credential")
            } else {
                (ExcessKind::Credential, "the server's credential")
            };
            let variable = match &mask.source {
                CredentialSource::Variable(name) => Some(name.clone()),
                CredentialSource::File(_) => None,
            };
            self.0.push(Excess { kind, what: format!("{what} {}", mask.source), variable });
        }
        // These say who else can get at a credential on its way.
        let kind =
            if base.masks.is_empty() { ExcessKind::Credential } else { ExcessKind::Weakening };
        let is_plainer = *allows_plaintext && !base.allows_plaintext && !base.masks.is_empty();
        self.add(kind, "the setting", is_plainer.then_some("allowPlaintextInject").into_iter());
        fn files(tls: &TlsSettings) -> impl Iterator<Item = &std::path::PathBuf> {
            let TlsSettings { authority, extra_roots, only_where_needed: _, excluded: _ } = tls;
            authority.iter().flatten().chain(extra_roots)
        }
        let more = extra(tls.iter().flat_map(files), base.tls.iter().flat_map(files));
        self.add(kind, "tlsTerminate with the file", more);
    }

    fn of_openings(&mut self, openings: &Openings, base: &Openings) {
        let Openings {
            host_ports,
            publish_ports,
            sockets,
            devices,
            passed_env,
            secret_env,
            ssh_agent,
        } = openings;
        let agent = (*ssh_agent && !base.ssh_agent).then_some("SSH_AUTH_SOCK");
        self.add(ExcessKind::Socket, "the server's ssh agent at", agent.into_iter());
        self.add(ExcessKind::Socket, "the socket", extra(sockets, &base.sockets));
        self.add(ExcessKind::Port, "the host port", extra(host_ports, &base.host_ports));
        self.add(ExcessKind::Port, "the published port", extra(publish_ports, &base.publish_ports));
        self.add(ExcessKind::Device, "the device", extra(devices, &base.devices));
        let variables = extra(
            passed_env.iter().chain(secret_env),
            base.passed_env.iter().chain(&base.secret_env),
        );
        self.add(ExcessKind::Variable, "the server's variable", variables);
    }
}

impl Policy {
    /// What this allows beyond `base`, which was loaded from its highest settings alone. Paths are
    /// left out, since only a cell's layout tells where they lead.
    pub fn excess_over(&self, base: &Self) -> Vec<Excess> {
        // Every field is named, so that a new one does not compile until it has been judged.
        let Self {
            walls: _,
            unseen_stores: _,
            hooks,
            network,
            credentials,
            openings,
            grants: _,
            // These spare only questions, or hold only inside the cell.
            allow: _,
            env: _,
            // These only tighten, or take the value of the highest settings.
            switches: _,
            withheld_env: _,
            locations: _,
            problems: _,
        } = self;
        let mut found = Excesses::default();
        found.of_walls(self, base);
        found.of_hooks(hooks, &base.hooks);
        found.of_network(network, &base.network);
        found.of_credentials(credentials, &base.credentials);
        found.of_openings(openings, &base.openings);
        found.0
    }
}
