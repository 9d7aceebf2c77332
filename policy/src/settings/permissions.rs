//! The `permissions` setting.

use std::path::{Path, PathBuf};

use super::json::Node;
use super::layer::Layer;
use super::reader::Reader;
use super::{keys, mistakes};
use crate::mode::Mode;
use crate::problem::ProblemKind::{self, BrokenGrant, BrokenRestriction, Misleading};
use crate::rule::{self, Anchors, Binds, Label, Matcher, Rules};

impl Layer {
    pub(super) fn read_permissions(&mut self, reader: &mut Reader<'_>, permissions: &Node) {
        reader.check_keys(permissions, &keys::PERMISSIONS);
        let restrictions = &mut self.restrictions;
        restrictions.deny = read_rules(reader, permissions, "deny");
        restrictions.ask = read_rules(reader, permissions, "ask");
        self.widenings.allow = read_rules(reader, permissions, "allow");
        let mut is_on = |key| reader.flag(permissions, key) == Some(true);
        restrictions.never_prompts = is_on("denyInsteadOfPrompting");
        restrictions.blocks_reads_outside = is_on("blockReadsOutsideWorkingDirectories");
        restrictions.blocks_tool_reads_outside =
            is_on("blockFileToolReadsOutsideWorkingDirectories");
        restrictions.blocks_writes_outside = is_on("blockWritesOutsideWorkingDirectories");
        restrictions.disables_bypass = reader.disables(permissions, "disableBypassPermissionsMode");
        restrictions.disables_auto |= reader.disables(permissions, "disableAutoMode");
        for (text, node) in
            reader.texts(permissions, "workingDirectoriesExclude", BrokenRestriction)
        {
            let path = folder(text.trim(), reader.anchors);
            if path != Path::new(text) || text.contains('*') {
                let message = format!(
                    "workingDirectoriesExclude takes plain absolute paths; {text:?} counts as {path:?}"
                );
                reader.note(Misleading, node, message);
            }
            restrictions.excluded_paths.push(path);
        }
        if let Some(node) = permissions.get("defaultMode") {
            let name = node.text().unwrap_or_default();
            match name.parse() {
                Ok(_) if self.is_project() && matches!(name, Mode::AUTO | "bypassPermissions") => {
                    let message =
                        format!("ignored defaultMode: a project's files cannot choose {name}");
                    reader.note(ProblemKind::Ignored, node, message);
                }
                Ok(mode) => {
                    self.default_mode = Some(mode);
                    self.default_mode_is_auto = name == Mode::AUTO;
                }
                Err(error) => reader.note(BrokenRestriction, node, format!("defaultMode: {error}")),
            }
        }
        for (text, _) in reader.texts(permissions, "additionalDirectories", BrokenGrant) {
            self.widenings.additional_dirs.push(folder(text, reader.anchors));
        }
    }
}

fn folder(text: &str, anchors: &Anchors<'_>) -> PathBuf {
    let in_home = Path::new(text).strip_prefix("~").map(|rest| anchors.home.join(rest));
    crate::files::normalize(&in_home.unwrap_or_else(|_| anchors.workdir.join(text)))
}

fn read_rules(reader: &mut Reader<'_>, permissions: &Node, list: &str) -> Rules {
    let restricts = list != "allow";
    let (if_broken, verb) =
        if restricts { (BrokenRestriction, "cannot parse") } else { (BrokenGrant, "skipped") };
    let mut rules = Rules::default();
    let mut exemptions = 0;
    for (text, node) in reader.texts(permissions, list, if_broken) {
        let shown = || {
            let start: String = crate::secrets::redact(text).chars().take(200).collect();
            format!("{list} rule {start:?}")
        };
        let matchers = match rule::parse(text, restricts, reader.anchors) {
            Ok(matchers) => matchers,
            Err(error) => {
                reader.note(if_broken, node, format!("{verb} {}: {error}", shown()));
                continue;
            }
        };
        if let Some(advice) = mistakes::in_rule(text, restricts, reader.anchors) {
            reader.note(Misleading, node, format!("{}: {advice}", shown()));
        }
        // Each one is copied to every rule before it.
        exemptions +=
            matchers.iter().filter(|matcher| matches!(matcher, Matcher::Exemption(..))).count();
        if exemptions > 64 {
            let message = format!("{list} may hold at most 64 rules with `!`");
            reader.note(BrokenRestriction, node, message);
            break;
        }
        let label = Label { binds: Binds::ProcessesToo, ..reader.label(text.trim().into(), node) };
        for matcher in matchers {
            rules.add(matcher, &label);
        }
    }
    rules
}
