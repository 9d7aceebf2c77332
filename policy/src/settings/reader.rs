//! Typed access to a settings file, noting a problem wherever a value has the wrong shape.

use super::json::{Json, Node};
use crate::problem::ProblemKind::BrokenRestriction;
use crate::problem::{Problem, ProblemKind};
use crate::rule::{Anchors, Label};

pub(super) struct Reader<'a> {
    pub file: &'a str,
    /// Where the relative paths in this file start.
    pub anchors: &'a Anchors<'a>,
    pub problems: Vec<Problem>,
    /// For each key such as `"permissions.deny"`, settings that hold its value where it belongs.
    pub dotted: Vec<Node>,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a str, anchors: &'a Anchors<'a>) -> Self {
        Self { file, anchors, problems: Vec::new(), dotted: Vec::new() }
    }

    pub fn label(&self, text: String, node: &Node) -> Label {
        Label::new(text, self.file, node.line)
    }

    pub fn note(&mut self, kind: ProblemKind, node: &Node, message: impl AsRef<str>) {
        self.problems.push(Problem::new(kind, self.file, node.line, message));
    }

    /// The object under `key`. Any of them could hold a restriction.
    pub fn section<'n>(&mut self, parent: &'n Node, key: &str) -> Option<&'n Node> {
        let node = parent.get(key)?;
        if !matches!(node.value, Json::Object(_)) {
            self.note(BrokenRestriction, node, format!("{key} must be an object"));
            return None;
        }
        Some(node)
    }

    pub fn list<'n>(&mut self, parent: &'n Node, key: &str, if_broken: ProblemKind) -> &'n [Node] {
        match parent.get(key) {
            Some(Node { value: Json::List(items), .. }) => return items,
            Some(other) => self.note(if_broken, other, format!("{key} must be a list")),
            None => {}
        }
        &[]
    }

    pub fn texts<'n>(
        &mut self,
        parent: &'n Node,
        key: &str,
        if_broken: ProblemKind,
    ) -> Vec<(&'n str, &'n Node)> {
        let items = self.list(parent, key, if_broken);
        if let Some(other) = items.iter().find(|item| item.text().is_none()) {
            self.note(if_broken, other, format!("each entry of {key} must be a string"));
        }
        items.iter().filter_map(|item| Some((item.text()?, item))).collect()
    }

    pub fn flag(&mut self, parent: &Node, key: &str) -> Option<bool> {
        let node = parent.get(key)?;
        if let Json::Bool(flag) = node.value {
            return Some(flag);
        }
        self.note(BrokenRestriction, node, format!("{key} must be true or false"));
        None
    }

    /// Whether `key` is `"disable"`, the one value that Claude Code has for it.
    pub fn disables(&mut self, parent: &Node, key: &str) -> bool {
        let Some(node) = parent.get(key) else { return false };
        match &node.value {
            Json::Text(text) if text == "disable" => return true,
            Json::Bool(flag) => return *flag,
            _ => self.note(BrokenRestriction, node, format!("{key} must be \"disable\"")),
        }
        false
    }

    /// For a setting of which a cell meets one value, and cannot act on another.
    pub fn expect_only(&mut self, parent: &Node, key: &str, met: &str) {
        if let Some(node) = parent.get(key).filter(|node| node.text() != Some(met)) {
            let message = format!("toolcell does not act on {key}, and works as with {met:?}");
            self.note(ProblemKind::NotEnforced, node, message);
        }
    }
}
