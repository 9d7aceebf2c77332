//! What a cell may reach on the network, and how its programs learn where the proxy is.

use std::sync::Arc;

use toolcell_policy::{Credentials, Destination, NetworkRules, Policy};
use toolcell_sandbox::{SHARE_DIR, Spec};

use super::credentials::{Credential, Masking};
use super::environment::add_options;
use super::layout::Layout;
use super::tls::Tls;
use super::{Commands, Environment, names, ssh};
use crate::model::{CellOptions, Error, Network};

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const NO_RESOLVER: &str = "without namespaces the cell has no resolver, so only ssh and programs that use $https_proxy reach the allowed hosts";
const NODE_PRELOAD: &str = "node-proxy.cjs";

/// On the cell's loopback. Any port that no development server is likely to want would do.
pub(crate) const PROXY_PORT: u16 = 61128;

#[derive(Clone, Default)]
pub(crate) struct NetworkPlan {
    pub rules: NetworkRules,
    /// Loopback ports of the host that the cell may reach.
    pub host_ports: Vec<u16>,
    /// Loopback ports of the cell that the host may reach.
    pub published_ports: Vec<u16>,
    /// Whether somebody may be asked about a host.
    pub may_ask: bool,
    pub credentials: Vec<Credential>,
    pub settings: Credentials,
    /// `None` unless some host may need it.
    pub tls: Option<Arc<Tls>>,
}

impl NetworkPlan {
    pub(super) fn new(
        policy: &Policy,
        options: &CellOptions,
        masking: Masking,
    ) -> Result<Self, Error> {
        let mut network = policy.network().clone();
        let openings = policy.openings();
        if options.network == Network::Open {
            let forbidden = |source| Error::InvalidOption {
                name: "network",
                cause: format!("{source} allows only the listed domains"),
            };
            network.open().map_err(forbidden)?;
        }
        let lists = [&options.host_ports, &openings.host_ports];
        let host_ports = checked_ports("host_ports", lists, &[PROXY_PORT])?;
        let taken: Vec<u16> = host_ports.iter().copied().chain([PROXY_PORT]).collect();
        let lists = [&options.publish_ports, &openings.publish_ports];
        let published = checked_ports("publish_ports", lists, &taken)?;
        Ok(Self {
            rules: network,
            host_ports,
            published_ports: published,
            may_ask: options.approvals && policy.forbids_questions().is_none(),
            credentials: masking.credentials,
            settings: policy.credentials().clone(),
            tls: None,
        })
    }

    /// Whether any host could be reached.
    pub fn may_connect(&self) -> bool {
        self.rules.allows_any() || self.may_ask
    }

    pub fn credentials_for(&self, to: &Destination) -> impl Iterator<Item = &Credential> {
        self.credentials.iter().filter(move |credential| credential.mask.is_for(to))
    }

    fn ends_all_tls(&self) -> bool {
        self.settings.tls.as_ref().is_some_and(|tls| !tls.only_where_needed)
    }

    /// What to end TLS with, if the proxy is to look inside connections to this host.
    pub fn inspection_of(&self, to: &Destination) -> Option<&Arc<Tls>> {
        let is_wanted = || {
            self.ends_all_tls()
                || self.rules.tells_requests_apart(to)
                || self.credentials_for(to).next().is_some()
        };
        let is_excluded = || self.settings.tls.as_ref().is_some_and(|tls| tls.excludes(to));
        self.tls.as_ref().filter(|_| is_wanted() && !is_excluded())
    }

    /// Tells the cell's programs of the proxy, of the resolver, and of the proxy's authority.
    pub(super) fn lead_out(
        &mut self,
        proxy_port: u16,
        Layout { spec, warnings, .. }: &mut Layout,
        commands: &mut Commands,
    ) -> Result<(), Error> {
        self.point_at_proxy(proxy_port, spec, &mut commands.env);
        if spec.has_namespaces() {
            names::point_at_resolver(&self.rules, spec);
        } else if self.may_connect() {
            ssh::point_at_proxy(proxy_port, spec, commands);
            warnings.extend(self.rules.allows_any().then(|| NO_RESOLVER.into()));
        }
        let needs_tls =
            self.ends_all_tls() || self.rules.has_request_rules() || !self.credentials.is_empty();
        if needs_tls && self.may_connect() {
            let settings = self.settings.tls.clone().unwrap_or_default();
            self.tls = Some(Tls::new(&settings, spec, &mut commands.env)?.into());
        }
        Ok(())
    }

    /// Sets the variables that each kind of program takes its proxy from.
    fn point_at_proxy(&self, port: u16, spec: &mut Spec, env: &mut Environment) {
        let preload = spec.place(SHARE_DIR).join(NODE_PRELOAD);
        let direct =
            if self.rules.allows_loopback() { "" } else { "localhost,127.0.0.1,::1,0.0.0.0" };
        let proxy = format!("http://127.0.0.1:{port}");
        let proxies = PROXY_VARIABLES.map(|name| (name, &*proxy));
        let variables = proxies.into_iter().chain([("no_proxy", direct), ("NO_PROXY", direct)]);
        // They replace any that were passed: the host's proxy is out of the cell's reach.
        env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        // These show in their programs' behaviour, so a cell without network goes without.
        if !self.rules.allows_any() {
            return;
        }
        spec.files.push((preload.clone(), include_bytes!("node-proxy.cjs").into()));
        env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        let java = ["http", "https"]
            .map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"))
            .join(" ");
        let java = format!(
            "{java} -Dhttp.nonProxyHosts={} -Daether.connector.http.useSystemProperties=true",
            direct.replace(',', "|").replace("::1", "[::1]")
        );
        add_options(env, "JAVA_TOOL_OPTIONS", &java);
        add_options(env, "NODE_OPTIONS", &format!("--require {preload:?}"));
    }
}

fn checked_ports(
    name: &'static str,
    lists: [&Vec<u16>; 2],
    taken: &[u16],
) -> Result<Vec<u16>, Error> {
    let mut ports: Vec<u16> = lists.into_iter().flatten().copied().collect();
    ports.sort_unstable();
    ports.dedup();
    let cause = match ports.iter().find(|port| **port == 0 || taken.contains(port)) {
        None => return Ok(ports),
        Some(0) => "a port is a number from 1 to 65535".into(),
        Some(port) => format!("in the cell, port {port} is taken by the proxy or by host_ports"),
    };
    Err(Error::InvalidOption { name, cause })
}
