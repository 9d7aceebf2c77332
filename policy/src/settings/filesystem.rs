//! The `sandbox.filesystem` setting.

use super::entry::{Entry, Shape};
use super::json::{Json, Node};
use super::layer::Layer;
use super::reader::Reader;
use super::{keys, mistakes};
use crate::policy::PathGrant;
use crate::problem::ProblemKind::{BrokenGrant, BrokenRestriction, Misleading, NotEnforced};
use crate::rule::{PathPattern, Rule, unicode_forms};

const DENY_FIELDS: &[(&str, Shape)] = &[("access", Shape::OneOf(&["write"]))];
const ASK_FIELDS: &[(&str, Shape)] = &[
    ("access", Shape::OneOf(&["write"])),
    ("reason", Shape::Text),
    ("yesLasts", Shape::OneOf(&["session"])),
];

impl Layer {
    pub(super) fn read_filesystem(&mut self, reader: &mut Reader<'_>, filesystem: &Node) {
        reader.check_keys(filesystem, &keys::FILESYSTEM);
        self.managed_only.read_paths =
            self.managed_flag(reader, filesystem, "allowManagedReadPathsOnly");
        for (key, rules) in [
            ("denyRead", &mut self.restrictions.unreadable),
            ("denyWrite", self.restrictions.deny.writes.list_mut()),
        ] {
            for (path, node) in reader.texts(filesystem, key, BrokenRestriction) {
                rules.extend(path_rules(reader, format!("{key}: {path}"), path, node));
            }
        }
        for (key, fields) in [("deny", DENY_FIELDS), ("ask", ASK_FIELDS)] {
            for node in reader.list(filesystem, key, BrokenRestriction) {
                self.close_paths(reader, key, Entry::read(node, "path", fields));
            }
        }

        for (key, writable) in [("allowRead", false), ("allowWrite", true)] {
            for (path, node) in reader.texts(filesystem, key, BrokenGrant) {
                self.widenings.grants.extend(grant(reader, key, path, node, writable));
            }
        }
        for node in reader.list(filesystem, "allow", BrokenGrant) {
            let entry = Entry::read(node, "path", &[]);
            if let Some(flaw) = entry.flaw {
                reader.note(BrokenGrant, node, format!("skipped a filesystem.allow entry: {flaw}"));
                continue;
            }
            for path in entry.subjects {
                let granted = grant(reader, "filesystem.allow", path, node, true);
                self.widenings.grants.extend(granted);
            }
        }
    }

    /// An entry of `deny` or `ask`. A malformed one denies all access to what it may mean.
    fn close_paths(&mut self, reader: &mut Reader<'_>, key: &str, mut entry: Entry<'_>) {
        let (list, node) = (format!("filesystem.{key}"), entry.node);
        if let Some(flaw) = &entry.flaw {
            if entry.subjects.is_empty() {
                entry.subjects = possible_paths(node);
            }
            if entry.subjects.is_empty() {
                let message = format!("cannot use an entry of {list}: {flaw}");
                return reader.note(BrokenRestriction, node, message);
            }
            let message = format!(
                "an entry of {list} denies reading and writing {:?}, since {flaw}",
                entry.subjects
            );
            reader.note(Misleading, node, message);
        }
        let is_sound = entry.flaw.is_none();
        // A project's words must not urge the user to say yes.
        entry.reason.take_if(|_| self.is_project());
        for path in &entry.subjects {
            let citation = entry.citation(&list, path);
            let closing = path_rules(reader, citation, path, node);
            let restrictions = &mut self.restrictions;
            // A command's read cannot wait for an answer, so under `ask` too it is refused.
            if !is_sound || node.get("access").is_none() {
                restrictions.unreadable.extend_from_slice(&closing);
            }
            let rules = if is_sound && key == "ask" {
                &mut restrictions.ask
            } else {
                &mut restrictions.deny
            };
            rules.writes.list_mut().extend(closing);
        }
    }
}

/// The strings of an entry that has no `path`, but for the values of its other known fields.
fn possible_paths(node: &Node) -> Vec<&str> {
    let Json::Object(fields) = &node.value else { return node.all_texts() };
    let unknown = fields.iter().filter(|(key, _)| ASK_FIELDS.iter().all(|(name, _)| name != key));
    unknown.flat_map(|(_, value)| value.all_texts()).collect()
}

/// The rules for a restriction on a path of the `sandbox` settings.
pub(super) fn path_rules(
    reader: &mut Reader<'_>,
    citation: String,
    path: &str,
    node: &Node,
) -> Vec<Rule<PathPattern>> {
    match PathPattern::parse_sandbox_path(path, reader.anchors) {
        Ok(_) => {
            if let Some(advice) = mistakes::in_sandbox_path(path) {
                reader.note(Misleading, node, format!("{citation:?}: {advice}"));
            }
            let label = reader.label(citation, node);
            let forms = unicode_forms(path).into_iter();
            let patterns = forms
                .filter_map(|form| PathPattern::parse_sandbox_path(&form, reader.anchors).ok());
            patterns.map(|pattern| Rule { pattern, label: label.clone() }).collect()
        }
        Err(error) => {
            reader.note(BrokenRestriction, node, format!("cannot parse {citation:?}: {error}"));
            Vec::new()
        }
    }
}

fn grant(
    reader: &mut Reader<'_>,
    key: &str,
    text: &str,
    node: &Node,
    writable: bool,
) -> Option<PathGrant> {
    let pattern = PathPattern::parse_sandbox_path(text, reader.anchors);
    let (kind, why) = match pattern.as_ref().map(PathPattern::as_literal) {
        Ok(Some(path)) => {
            return Some(PathGrant { path: path.into(), writable, is_explicit: true });
        }
        Ok(None) => (NotEnforced, "only a plain path can be mounted".into()),
        Err(error) => (BrokenGrant, error.to_string()),
    };
    reader.note(kind, node, format!("skipped {key} entry {text:?}: {why}"));
    None
}
