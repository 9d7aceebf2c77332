//! Finds and loads a cell's settings.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use toolcell_policy::{Given, Locations, Policy, Sources, redact_tokens};

use super::credentials::is_plain_name;
use super::layout::host_home;
use crate::model::{ALL_SOURCES, AuditLog, CellOptions, Error};

/// Where settings are looked for, for a working directory that is free of links.
pub fn locations(workdir: &Path) -> Locations {
    let mut locations =
        Locations::new(workdir.into(), host_home().unwrap_or_else(|| "/nonexistent".into()));
    if let Some(dir) =
        std::env::var_os("CLAUDE_CONFIG_DIR").and_then(|dir| std::fs::canonicalize(dir).ok())
    {
        locations.user_dir = dir;
    }
    locations
}

/// Settings that mask each of these variables for its hosts, and allow those. `None` if there are none.
pub fn settings_for_credentials(
    credentials: &BTreeMap<String, Vec<String>>,
) -> Result<Option<Value>, Error> {
    for (name, hosts) in credentials {
        // What is wrong is not shown, since it may be the value, given by mistake.
        let is_value = |text: &str| {
            redact_tokens(text) != text
                || std::env::vars_os().any(|(_, value)| value == text && text.len() > 15)
        };
        let is_host =
            |host: &String| !host.contains(['/', '@', ' ']) && redact_tokens(host) == host.as_str();
        let cause = if !is_plain_name(name) || is_value(name) {
            "each needs the name of a variable, with no $ before it".into()
        } else if hosts.is_empty()
            || !hosts.iter().all(is_host)
            || std::env::var(name).is_ok_and(|it| hosts.contains(&it))
        {
            format!(
                "{name} needs the hosts that may get it, such as api.example.com, and no URL or value"
            )
        } else {
            continue;
        };
        return Err(Error::InvalidOption { name: "credentials", cause });
    }
    let entry = |(name, hosts)| json!({"name": name, "mode": "mask", "injectHosts": hosts});
    let network = json!({"allowedDomains": Vec::from_iter(credentials.values().flatten())});
    let masks = json!({"envVars": Vec::from_iter(credentials.iter().map(entry))});
    let settings = json!({"sandbox": {"network": network, "credentials": masks}});
    Ok((!credentials.is_empty()).then_some(settings))
}

/// The settings, with toolcell's own files hidden.
pub(super) fn load_policy(options: &CellOptions, workdir: &Path) -> Result<Policy, Error> {
    let CellOptions { strict_rules, call_only, ssh_agent, credentials, .. } = options;
    let own = (*strict_rules || *ssh_agent || !call_only.is_empty()).then(|| {
        json!({"toolcell": {"strictRules": strict_rules, "callOnly": call_only, "sshAgent": ssh_agent}})
    });
    let inline = own
        .into_iter()
        .chain(settings_for_credentials(credentials)?)
        .chain(options.settings.clone());
    let inline = inline.map(|settings| Given::Inline("cell/open".into(), settings));
    let sources = Sources {
        given: options.more_settings.iter().cloned().chain(inline).collect(),
        files: options.setting_sources.clone().unwrap_or_else(|| ALL_SOURCES.into()),
        trust_project: options.trust_project,
    };
    let mut policy = Policy::load(&locations(workdir), &sources)?;
    if options.serves_claude_code {
        policy.guard_mcp_servers();
    }
    let audit_log = options.audit_log.as_deref().map(AuditLog::path);
    let key = policy.credentials().tls.as_ref().and_then(|tls| tls.authority.as_ref());
    let key = key.and_then(|[_certificate, key]| key.canonicalize().ok());
    for path in options.hidden_paths.iter().chain(&key).map(AsRef::as_ref).chain(audit_log) {
        policy.hide(path)?;
    }
    Ok(policy)
}
