//! Tells the programs of a cell where its proxy is, each in the way that it listens to.

use std::net::Ipv4Addr;

use toolcell_sandbox::{SHARE_DIR, Spec};

use super::Gateway;
use crate::cell::environment::Environment;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const NODE_PRELOAD: &str = "node-proxy.cjs";

impl Gateway {
    pub fn direct_clients(&self, spec: &mut Spec, env: &mut Environment) {
        let port = self.proxy_port();
        let preload = spec.place(SHARE_DIR).join(NODE_PRELOAD);
        if let Some(shared) = &mut spec.shared {
            shared.proxy = Some((Ipv4Addr::LOCALHOST, port).into());
            shared.host_ports = self.host_ports.clone();
        }
        let direct =
            if self.rules.allows_loopback() { "" } else { "localhost,127.0.0.1,::1,0.0.0.0" };
        let proxy = format!("http://127.0.0.1:{port}");
        let variables = PROXY_VARIABLES
            .map(|name| (name, &*proxy))
            .into_iter()
            .chain([("no_proxy", direct), ("NO_PROXY", direct)]);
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
        for (name, options) in
            [("JAVA_TOOL_OPTIONS", java), ("NODE_OPTIONS", format!("--require {preload:?}"))]
        {
            let value = env.entry(name.into()).or_default();
            value.push(if value.is_empty() { options } else { format!(" {options}") });
        }
    }
}
