//! Tells the programs of a cell where its proxy is, each in the way that it listens to.

use std::path::Path;

use toolcell_sandbox::{SHARE_DIR, Spec};

use super::{Gateway, PROXY_PORT};
use crate::environment::Environment;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const NODE_PRELOAD: &str = "node-proxy.cjs";

impl Gateway {
    /// Adds what [`Gateway::direct_clients`] refers to.
    pub fn add_files(&self, spec: &mut Spec) {
        let preload =
            || (Path::new(SHARE_DIR).join(NODE_PRELOAD), include_bytes!("node-proxy.cjs").into());
        spec.files.extend(self.rules.allows_any().then(preload));
    }

    pub fn direct_clients(&self, env: &mut Environment) {
        let direct =
            if self.rules.allows_loopback() { "" } else { "localhost,127.0.0.1,::1,0.0.0.0" };
        let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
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
        env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        let java = ["http", "https"]
            .map(|scheme| {
                format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT}")
            })
            .join(" ");
        let java = format!(
            "{java} -Dhttp.nonProxyHosts={} -Daether.connector.http.useSystemProperties=true",
            direct.replace(',', "|").replace("::1", "[::1]")
        );
        for (name, options) in [
            ("JAVA_TOOL_OPTIONS", java),
            ("NODE_OPTIONS", format!("--require {SHARE_DIR}/{NODE_PRELOAD}")),
        ] {
            let value = env.entry(name.into()).or_default();
            value.push(if value.is_empty() { options } else { format!(" {options}") });
        }
    }
}
