//! The `permissions` setting.

use std::path::Path;

use super::json::{Json, Node};
use super::reader::Reader;
use crate::files::Access;
use crate::problem::ProblemKind::{self, BrokenGrant, BrokenRestriction, Misleading};
use crate::rule::{self, Anchors, Label, Matcher, Rules};

use super::layer::{Layer, Scope};

/// Top-level folders that nobody means to find inside a project.
const ROOT_DIRS: [&str; 12] =
    ["etc", "home", "Users", "root", "usr", "var", "tmp", "opt", "proc", "mnt", "srv", "dev"];

impl Layer {
    pub(super) fn read_permissions(
        &mut self,
        reader: &mut Reader<'_>,
        permissions: &Node,
        anchors: &Anchors<'_>,
    ) {
        const BLOCK_READS: &str = "blockReadsOutsideWorkingDirectories";
        const BLOCK_WRITES: &str = "blockWritesOutsideWorkingDirectories";
        const DISABLE_BYPASS: &str = "disableBypassPermissionsMode";
        let used = [
            "allow", "ask", "deny", "additionalDirectories", "defaultMode", "disableAutoMode",
            DISABLE_BYPASS, BLOCK_READS, BLOCK_WRITES,
        ];
        reader.check_keys(permissions, &used, &[]);
        self.restrictions.deny = read_rules(reader, permissions, "deny", anchors);
        self.restrictions.ask = read_rules(reader, permissions, "ask", anchors);
        self.widenings.allow = read_rules(reader, permissions, "allow", anchors);
        self.restrictions.blocks_reads_outside =
            reader.flag(permissions, BLOCK_READS) == Some(true);
        self.restrictions.blocks_writes_outside =
            reader.flag(permissions, BLOCK_WRITES) == Some(true);

        if let Some(node) = permissions.get(DISABLE_BYPASS) {
            match &node.value {
                Json::Text(text) if text == "disable" => self.restrictions.disables_bypass = true,
                Json::Bool(flag) => self.restrictions.disables_bypass = *flag,
                _ => reader.note(
                    BrokenRestriction,
                    node,
                    format!("{DISABLE_BYPASS} must be \"disable\""),
                ),
            }
        }
        if let Some(node) = permissions.get("defaultMode") {
            let name = node.text().unwrap_or_default();
            match name.parse() {
                Ok(_)
                    if self.origin.scope == Scope::Project
                        && matches!(name, "auto" | "bypassPermissions") =>
                {
                    reader.note(
                        ProblemKind::Ignored,
                        node,
                        format!("ignored defaultMode: a project's files cannot choose {name}"),
                    );
                }
                Ok(mode) => self.default_mode = Some(mode),
                Err(error) => reader.note(BrokenRestriction, node, format!("defaultMode: {error}")),
            }
        }
        for (text, _) in reader.texts(permissions, "additionalDirectories", BrokenGrant) {
            let in_home = Path::new(text).strip_prefix("~").map(|rest| anchors.home.join(rest));
            self.widenings.additional_dirs.push(crate::files::normalize(
                &in_home.unwrap_or_else(|_| anchors.workdir.join(text)),
            ));
        }
    }
}

fn read_rules(
    reader: &mut Reader<'_>,
    permissions: &Node,
    list: &str,
    anchors: &Anchors<'_>,
) -> Rules {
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
        let matchers = match rule::parse(text, restricts, anchors) {
            Ok(matchers) => matchers,
            Err(error) => {
                reader.note(if_broken, node, format!("{verb} {}: {error}", shown()));
                continue;
            }
        };
        if let Some(advice) = advise(text, restricts, anchors) {
            reader.note(Misleading, node, format!("{}: {advice}", shown()));
        }
        // Each one is copied to every rule before it.
        exemptions +=
            matchers.iter().filter(|matcher| matches!(matcher, Matcher::Exemption(..))).count();
        if exemptions > 64 {
            reader.note(
                BrokenRestriction,
                node,
                format!("{list} may hold at most 64 rules with `!`"),
            );
            break;
        }
        let label = Label { text: text.trim().into(), source: reader.file.into(), line: node.line };
        for matcher in matchers {
            rules.add(matcher, &label);
        }
    }
    rules
}

/// Points out a path rule that parses, but probably does not mean what it seems to.
fn advise(text: &str, restricts: bool, anchors: &Anchors<'_>) -> Option<String> {
    let (tool, Some(pattern)) = rule::split(text).ok()? else { return None };
    let usual_tool = if rule::access_of(tool)? == Access::Read { "Read" } else { "Edit" };
    let first_name = pattern.strip_prefix('/').and_then(|rest| rest.split('/').next());
    let looks_absolute = first_name
        .is_some_and(|name| ROOT_DIRS.contains(&name) && !anchors.slash.join(name).exists())
        || (first_name.is_some()
            && !pattern.starts_with("//")
            && Path::new(pattern).starts_with(anchors.workdir));
    if looks_absolute {
        Some(format!(
            "one slash is not absolute, it starts at {}; for the root write {tool}(/{pattern})",
            anchors.slash.display()
        ))
    } else if pattern.contains('{') && pattern.contains(',') {
        Some("braces are plain characters in a path rule; write one rule for each".into())
    } else if pattern.starts_with('$') {
        Some("variables are not expanded; write ~/ for the home folder".into())
    } else if tool != usual_tool && !pattern.contains(':') {
        let effect = if restricts {
            "toolcell honours it, but Claude Code does not"
        } else {
            "it allows nothing"
        };
        Some(format!("{effect}; write {usual_tool}({pattern})"))
    } else {
        None
    }
}
