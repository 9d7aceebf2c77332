//! Typed access to a settings file, noting a problem wherever a value has the wrong shape.

use super::json::{Json, Node};
use crate::problem::{Problem, ProblemKind};

pub(super) struct Reader<'a> {
    pub file: &'a str,
    pub problems: Vec<Problem>,
}

impl Reader<'_> {
    pub fn note(&mut self, kind: ProblemKind, node: &Node, message: impl AsRef<str>) {
        self.problems.push(Problem::new(kind, self.file, node.line, message));
    }

    /// The object under `key`. Any of them could hold a restriction.
    pub fn section<'n>(&mut self, parent: &'n Node, key: &str) -> Option<&'n Node> {
        let node = parent.get(key)?;
        if !matches!(node.value, Json::Object(_)) {
            self.note(ProblemKind::BrokenRestriction, node, format!("{key} must be an object"));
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
        self.note(ProblemKind::BrokenRestriction, node, format!("{key} must be true or false"));
        None
    }

    /// Checks an object's keys. `used` are ours; `unenforced` are Claude Code's, and do nothing here.
    /// Any other is passed over, unless it looks like a slip for one of ours.
    pub fn check_keys(&mut self, node: &Node, used: &[&str], unenforced: &[&str]) {
        let mut seen = Vec::new();
        for (key, value) in node.fields() {
            let key = key.as_str();
            let is_slip_for = |known: &&&str| {
                key.len() <= known.len() + 2
                    && strsim::damerau_levenshtein(&key.to_lowercase(), &known.to_lowercase())
                        <= 1 + known.len() / 8
            };
            let asks_for_nothing = matches!(&value.value, Json::List(items) if items.is_empty())
                || matches!(value.value, Json::Bool(false));
            if seen.contains(&key) {
                self.note(
                    ProblemKind::BrokenRestriction,
                    value,
                    format!("{key} appears twice, so the first would be lost; merge them"),
                );
            } else if used.contains(&key) {
                seen.push(key);
            } else if unenforced.contains(&key) {
                if !asks_for_nothing {
                    self.note(
                        ProblemKind::NotEnforced,
                        value,
                        format!("toolcell does not act on {key}"),
                    );
                }
            } else if let Some(known) = used.iter().find(is_slip_for) {
                self.note(
                    ProblemKind::Misspelt,
                    value,
                    format!("{key:?} is not a setting; did you mean {known:?}?"),
                );
            }
        }
    }
}
