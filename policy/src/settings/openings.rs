//! The settings that open a cell to hosts, ports, sockets, devices and variables.

use std::path::PathBuf;

use super::json::{Json, Node};
use super::keys;
use super::layer::Layer;
use super::reader::Reader;
use crate::policy::Openings;
use crate::problem::ProblemKind::{BrokenGrant, BrokenRestriction};
use crate::rule::PathPattern;

impl Openings {
    pub(super) fn append(&mut self, other: Self) {
        self.host_ports.extend(other.host_ports);
        self.publish_ports.extend(other.publish_ports);
        self.sockets.extend(other.sockets);
        self.devices.extend(other.devices);
        self.passed_env.extend(other.passed_env);
        self.secret_env.extend(other.secret_env);
        self.ssh_agent |= other.ssh_agent;
    }
}

impl Layer {
    /// `sandbox.network`.
    pub(super) fn read_network(&mut self, reader: &mut Reader<'_>, network: &Node) {
        reader.check_keys(network, &keys::NETWORK);
        reader.expect_only(network, "covers", "commands");
        self.read_hosts(reader, network);
        self.read_tls(reader, network);
        self.restrictions.only_listed_domains =
            reader.flag(network, "strictAllowlist") == Some(true);
        self.managed_only.domains = self.managed_flag(reader, network, "allowManagedDomainsOnly");
        self.widenings.openings.sockets = read_paths(reader, network, "allowUnixSockets");
    }

    /// `toolcell`, the section of our own.
    pub(super) fn read_own(&mut self, reader: &mut Reader<'_>, own: &Node) {
        reader.check_keys(own, &keys::OWN);
        self.restrictions.strict_rules = reader.flag(own, "strictRules") == Some(true);
        for (text, node) in reader.texts(own, "callOnly", BrokenGrant) {
            self.widenings.call_only.push(reader.label(text.trim().into(), node));
        }
        for (text, node) in reader.texts(own, "unguard", BrokenGrant) {
            match PathPattern::parse(text, reader.anchors, false) {
                Ok(pattern) if !text.is_empty() => self.widenings.unguard.push(pattern),
                _ => {
                    let message =
                        format!("skipped unguard entry {text:?}: it is not a path pattern");
                    reader.note(BrokenGrant, node, message);
                }
            }
        }
        let openings = &mut self.widenings.openings;
        openings.host_ports = read_ports(reader, own, "hostPorts");
        openings.publish_ports = read_ports(reader, own, "publishPorts");
        openings.ssh_agent = reader.flag(own, "sshAgent") == Some(true);
        openings.devices = read_paths(reader, own, "devices");
        for (key, names, if_broken) in [
            ("passEnv", &mut openings.passed_env, BrokenGrant),
            ("secretEnv", &mut openings.secret_env, BrokenRestriction),
        ] {
            names
                .extend(reader.texts(own, key, if_broken).into_iter().map(|(name, _)| name.into()));
        }
    }
}

fn read_ports(reader: &mut Reader<'_>, own: &Node, key: &str) -> Vec<u16> {
    let mut ports = Vec::new();
    for node in reader.list(own, key, BrokenGrant) {
        if let Json::Number(number) = &node.value
            && let Ok(port @ 1..) = number.to_string().parse()
        {
            ports.push(port);
        } else {
            let message = format!("skipped an entry of {key}: a port is a number from 1 to 65535");
            reader.note(BrokenGrant, node, message);
        }
    }
    ports
}

pub(super) fn read_paths(reader: &mut Reader<'_>, section: &Node, key: &str) -> Vec<PathBuf> {
    let texts = reader.texts(section, key, BrokenGrant);
    texts.into_iter().filter_map(|(_, node)| read_path(reader, key, node)).collect()
}

pub(super) fn read_path(reader: &mut Reader<'_>, key: &str, node: &Node) -> Option<PathBuf> {
    let text = node.text();
    let pattern = text.and_then(|it| PathPattern::parse_sandbox_path(it, reader.anchors).ok());
    let path = pattern.as_ref().and_then(PathPattern::as_literal);
    if path.is_none() {
        let text = text.unwrap_or_default();
        let message = format!("skipped {key} entry {text:?}: it must be a plain path");
        reader.note(BrokenGrant, node, message);
    }
    path.map(Into::into)
}
