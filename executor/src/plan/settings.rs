//! Finds and loads a cell's settings.

use std::path::Path;

use serde_json::json;
use toolcell_policy::{Given, Locations, Policy, Sources};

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

/// The settings, with toolcell's own files hidden.
pub(super) fn load_policy(options: &CellOptions, workdir: &Path) -> Result<Policy, Error> {
    let CellOptions { strict_rules, call_only, .. } = options;
    let own = (*strict_rules || !call_only.is_empty())
        .then(|| json!({"toolcell": {"strictRules": strict_rules, "callOnly": call_only}}));
    let inline = own.into_iter().chain(options.settings.clone());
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
    for path in options.hidden_paths.iter().map(AsRef::as_ref).chain(audit_log) {
        policy.hide(path)?;
    }
    Ok(policy)
}
