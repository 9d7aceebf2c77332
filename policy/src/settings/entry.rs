//! An entry of the `allow`, `ask` and `deny` lists under `sandbox`: a string, or an object.

use super::json::{Json, Node};

const MAX_REASON_BYTES: usize = 300;

/// What a field of an entry may hold.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    OneOf(&'static [&'static str]),
    /// A string, or a list of at least one.
    OneOrMany,
    List,
    Flag,
}

impl Shape {
    fn fits(self, node: &Node) -> bool {
        match (self, &node.value) {
            (Self::Text | Self::OneOrMany, Json::Text(_)) | (Self::List, Json::List(_)) => true,
            (Self::Flag, Json::Bool(_)) => true,
            (Self::OneOf(words), Json::Text(text)) => words.contains(&text.as_str()),
            (Self::OneOrMany, Json::List(items)) => {
                !items.is_empty() && items.iter().all(|item| item.text().is_some())
            }
            _ => false,
        }
    }
}

pub(super) struct Entry<'n> {
    pub node: &'n Node,
    /// The paths or domains that it names, as far as they can be read.
    pub subjects: Vec<&'n str>,
    /// What is wrong with its shape.
    pub flaw: Option<String>,
    /// Its author's words on why, for the model and the user.
    pub reason: Option<&'n str>,
}

impl<'n> Entry<'n> {
    /// `subject` is the field that a string stands for, and `fields` are the optional ones.
    pub fn read(node: &'n Node, subject: &str, fields: &[(&str, Shape)]) -> Self {
        if let Some(text) = node.text() {
            return Self { node, subjects: vec![text], flaw: None, reason: None };
        }
        let given = node.fields();
        let flaw_of = |(index, (key, value)): (usize, &(String, Node))| {
            let mut known = fields.iter().copied().chain([(subject, Shape::OneOrMany)]);
            match known.find(|(name, _)| name == key) {
                None => Some(format!("it has the unknown field {key:?}")),
                Some((_, shape)) if !shape.fits(value) => Some(format!("its {key} is not valid")),
                Some(_) => given[..index]
                    .iter()
                    .any(|(earlier, _)| earlier == key)
                    .then(|| format!("its {key} appears twice")),
            }
        };
        let named = given.iter().filter(|(key, _)| key == subject);
        let subjects: Vec<&str> = named.flat_map(|(_, value)| value.all_texts()).collect();
        let flaw = given.iter().enumerate().find_map(flaw_of);
        let flaw = flaw.or_else(|| subjects.is_empty().then(|| format!("it names no {subject}")));
        let reason = node.get("reason").and_then(Node::text);
        let reason = reason.map(|reason| &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]);
        Self { node, subjects, flaw, reason }
    }

    /// How a decision cites the entry for one of its subjects.
    pub fn citation(&self, list: &str, subject: &str) -> String {
        let reason = self.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        format!("{list}: {subject}{reason}")
    }
}
