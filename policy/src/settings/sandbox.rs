//! The `sandbox` setting's own keys.

use super::json::Node;
use super::keys;
use super::layer::Layer;
use super::reader::Reader;
use crate::problem::ProblemKind::{BrokenGrant, NotEnforced};

impl Layer {
    pub(super) fn read_sandbox(&mut self, reader: &mut Reader<'_>, sandbox: &Node) {
        reader.check_keys(sandbox, &keys::SANDBOX);
        self.auto_allows_bash = reader.flag(sandbox, "autoAllowBashIfSandboxed");
        self.restrictions.requires_sandbox =
            reader.flag(sandbox, "allowUnsandboxedCommands") == Some(false);
        reader.expect_only(sandbox, "limits", "all");
        if let Some(first) = reader.list(sandbox, "excludedCommands", BrokenGrant).first() {
            reader.note(NotEnforced, first, "excludedCommands run inside the cell like any other");
        }
        if let Some(network) = reader.section(sandbox, "network") {
            self.read_network(reader, network);
        }
        if let Some(filesystem) = reader.section(sandbox, "filesystem") {
            self.read_filesystem(reader, filesystem);
        }
        if let Some(credentials) = reader.section(sandbox, "credentials") {
            self.read_credentials(reader, credentials);
        }
    }
}
