//! The `sandbox.credentials` setting.

use super::filesystem::path_rules;
use super::json::Node;
use super::keys;
use super::layer::Layer;
use super::reader::Reader;
use crate::problem::ProblemKind::{BrokenRestriction, Ignored, Misleading, NotEnforced};

impl Layer {
    pub(super) fn read_credentials(&mut self, reader: &mut Reader<'_>, credentials: &Node) {
        reader.check_keys(credentials, &keys::CREDENTIALS);
        if let Some(node) = credentials.get("preset") {
            match node.text() {
                Some("standard") => self.hides_credential_stores = Some(true),
                Some("none") if self.is_project() => {
                    let message =
                        "ignored credentials.preset: a project's files cannot choose none";
                    reader.note(Ignored, node, message);
                }
                Some("none") => self.hides_credential_stores = Some(false),
                _ => {
                    let message = "credentials.preset must be \"standard\" or \"none\"";
                    reader.note(BrokenRestriction, node, message);
                }
            }
        }
        for entry in reader.list(credentials, "files", BrokenRestriction) {
            reader.check_keys(entry, &keys::CREDENTIAL_FILE);
            let Some(path) = withheld(reader, entry, "files", "path") else { continue };
            let rules = path_rules(reader, format!("credentials: {path}"), path, entry);
            self.restrictions.deny.reads.list_mut().extend(rules);
        }
        for entry in reader.list(credentials, "envVars", BrokenRestriction) {
            reader.check_keys(entry, &keys::CREDENTIAL_VARIABLE);
            let Some(name) = withheld(reader, entry, "envVars", "name") else { continue };
            if name.contains(['*', '$', '%', '=', ',', ' ']) {
                let message = format!(
                    "no variable is named {name:?}; write one plain name, such as API_KEY, in each entry"
                );
                reader.note(Misleading, entry, message);
            }
            self.restrictions.withheld_env.push(name.into());
        }
    }
}

/// What an entry keeps from the cell, whatever its mode.
fn withheld<'n>(
    reader: &mut Reader<'_>,
    entry: &'n Node,
    list: &str,
    field: &str,
) -> Option<&'n str> {
    let Some(name) = entry.get(field).and_then(Node::text) else {
        let message = format!("each entry of credentials.{list} needs a {field}");
        reader.note(BrokenRestriction, entry, message);
        return None;
    };
    match entry.get("mode").map(Node::text) {
        None | Some(Some("deny")) => {}
        Some(Some("mask")) => {
            let message =
                format!("toolcell cannot mask {name:?}, so commands do not get it at all");
            reader.note(NotEnforced, entry, message);
        }
        Some(_) => {
            let message =
                format!("the mode of {name:?} is neither deny nor mask, and counts as deny");
            reader.note(Misleading, entry, message);
        }
    }
    Some(name)
}
