//! The `sandbox.network.tlsTerminate` setting.

use super::hosts::host_rule;
use super::json::Node;
use super::keys;
use super::layer::Layer;
use super::openings::{read_path, read_paths};
use super::reader::Reader;
use crate::credentials::TlsSettings;
use crate::problem::ProblemKind::{BrokenGrant, BrokenRestriction};

impl Layer {
    pub(super) fn read_tls(&mut self, reader: &mut Reader<'_>, network: &Node) {
        const KEY: &str = "tlsTerminate";
        let given = self.unless_from_project(reader, network, KEY).filter(|node| node.is_set());
        let Some(tls) = given.and_then(|_| reader.section(network, KEY)) else { return };
        reader.check_keys(tls, &keys::TLS);
        let files = ["caCertPath", "caKeyPath"].map(|key| Some((key, tls.get(key)?)));
        let paths = files.map(|file| file.and_then(|(key, node)| read_path(reader, key, node)));
        let authority = match paths {
            [Some(certificate), Some(key)] => Some([certificate, key]),
            _ if files.iter().all(Option::is_none) => None,
            _ => {
                let message = "tlsTerminate needs both caCertPath and caKeyPath, or neither";
                return reader.note(BrokenRestriction, tls, message);
            }
        };
        let excluded = reader.texts(tls, "excludeDomains", BrokenGrant).into_iter();
        let excluded = excluded.filter_map(|(text, node)| {
            Some(host_rule(reader, "excludeDomains", text, node, BrokenGrant)?.pattern)
        });
        self.widenings.tls = Some(TlsSettings {
            authority,
            excluded: excluded.collect(),
            extra_roots: read_paths(reader, tls, "extraCaCertPaths"),
            only_where_needed: reader.flag(tls, "onlyWhereNeeded") == Some(true),
        });
    }
}
