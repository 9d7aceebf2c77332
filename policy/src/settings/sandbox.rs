//! The `sandbox` setting, but for its `network`.

use super::json::Node;
use super::reader::Reader;
use crate::policy::PathGrant;
use crate::problem::ProblemKind::{BrokenGrant, BrokenRestriction, NotEnforced};
use crate::rule::{Anchors, Label, PathPattern, Rule};

use super::layer::Layer;

impl Layer {
    pub(super) fn read_sandbox(
        &mut self,
        reader: &mut Reader<'_>,
        sandbox: &Node,
        anchors: &Anchors<'_>,
    ) {
        // `enabled` and its kin are met already: a cell is always on, and never lets a command out.
        let used = [
            "filesystem", "credentials", "network", "autoAllowBashIfSandboxed", "excludedCommands",
            "enabled", "failIfUnavailable", "allowUnsandboxedCommands",
        ];
        reader.check_keys(
            sandbox,
            &used,
            &[
                "limits", "enableWeakerNestedSandbox", "enableWeakerNetworkIsolation",
                "allowNestedUserNamespaces",
            ],
        );
        self.auto_allows_bash = reader.flag(sandbox, "autoAllowBashIfSandboxed");
        if let Some(first) = reader.list(sandbox, "excludedCommands", BrokenGrant).first() {
            reader.note(NotEnforced, first, "excludedCommands run inside the cell like any other");
        }
        if let Some(network) = reader.section(sandbox, "network") {
            self.read_network(reader, network, anchors);
        }
        if let Some(filesystem) = reader.section(sandbox, "filesystem") {
            self.read_filesystem(reader, filesystem, anchors);
        }
        let Some(credentials) = reader.section(sandbox, "credentials") else { return };
        reader.check_keys(
            credentials,
            &["files", "envVars"],
            &["preset", "allowPlaintextInject", "awsPairs", "sigv4"],
        );
        // Masking is not on offer, so the mode `mask` is taken as `deny`.
        for (key, field) in [("files", "path"), ("envVars", "name")] {
            for entry in reader.list(credentials, key, BrokenRestriction) {
                match entry.get(field).and_then(Node::text) {
                    Some(name) if key == "envVars" => {
                        self.restrictions.withheld_env.push(name.into());
                    }
                    Some(path) => self
                        .restrictions
                        .deny
                        .reads
                        .list_mut()
                        .extend(sandbox_rule(reader, "credentials", path, entry, anchors)),
                    None => reader.note(
                        BrokenRestriction,
                        entry,
                        format!("each entry of credentials.{key} needs a {field}"),
                    ),
                }
            }
        }
    }

    fn read_filesystem(
        &mut self,
        reader: &mut Reader<'_>,
        filesystem: &Node,
        anchors: &Anchors<'_>,
    ) {
        let used =
            ["denyRead", "denyWrite", "allowRead", "allowWrite", "allowManagedReadPathsOnly"];
        reader.check_keys(filesystem, &used, &["disabled", "allow", "ask", "deny"]);
        self.managed_only.read_paths =
            reader.flag(filesystem, "allowManagedReadPathsOnly") == Some(true);
        for (key, rules) in [
            ("denyRead", &mut self.restrictions.unreadable),
            ("denyWrite", self.restrictions.deny.writes.list_mut()),
        ] {
            for (path, node) in reader.texts(filesystem, key, BrokenRestriction) {
                rules.extend(sandbox_rule(reader, key, path, node, anchors));
            }
        }
        for (key, writable) in [("allowRead", false), ("allowWrite", true)] {
            for (text, node) in reader.texts(filesystem, key, BrokenGrant) {
                match PathPattern::parse_sandbox_path(text, anchors)
                    .as_ref()
                    .map(PathPattern::as_literal)
                {
                    Ok(Some(path)) => self.widenings.grants.push(PathGrant {
                        path: path.into(),
                        writable,
                        is_explicit: true,
                    }),
                    Ok(None) => reader.note(
                        NotEnforced,
                        node,
                        format!("skipped {key} entry {text:?}: only a plain path can be mounted"),
                    ),
                    Err(error) => reader.note(
                        BrokenGrant,
                        node,
                        format!("skipped {key} entry {text:?}: {error}"),
                    ),
                }
            }
        }
    }
}

fn sandbox_rule(
    reader: &mut Reader<'_>,
    key: &str,
    path: &str,
    node: &Node,
    anchors: &Anchors<'_>,
) -> Option<Rule<PathPattern>> {
    let label =
        Label { text: format!("{key}: {path}"), source: reader.file.into(), line: node.line };
    let parsed = PathPattern::parse_sandbox_path(path, anchors);
    parsed
        .map_err(|error| {
            reader.note(
                BrokenRestriction,
                node,
                format!("cannot parse {key} entry {path:?}: {error}"),
            );
        })
        .ok()
        .map(|pattern| Rule { pattern, label })
}
