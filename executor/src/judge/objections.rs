//! All that stands in the way of one action, and the ruling that follows from it.

use serde::{Deserialize, Serialize};
use toolcell_policy::{Obstacle, Verdict};
use toolcell_sandbox::Ruling;

use crate::call::result::Action;

/// A ruling's explanation, on its way to the server.
#[derive(Serialize, Deserialize)]
pub(crate) struct Note {
    pub action: Action,
    pub obstacle: Obstacle,
}

/// One obstacle for each cause. So moving a folder is one question for each rule and guard that it
/// meets, however many files those match, and a yes to one of them lifts no other.
#[derive(Default)]
pub(super) struct Objections(Vec<Obstacle>);

impl From<Option<Obstacle>> for Objections {
    fn from(obstacle: Option<Obstacle>) -> Self {
        Self(obstacle.into_iter().collect())
    }
}

impl Objections {
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        for obstacle in more.into().0 {
            if !self.0.iter().any(|known| known.has_same_cause(&obstacle)) {
                self.0.push(obstacle);
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn denial(&self) -> Option<&Obstacle> {
        self.0.iter().find(|obstacle| obstacle.verdict == Verdict::Deny)
    }

    pub fn ruling(self, action: Action) -> Ruling {
        let note = |obstacle| serde_json::to_vec(&Note { action, obstacle }).unwrap_or_default();
        match self.denial() {
            Some(denial) => Ruling::Refuse(note(denial.clone())),
            None if self.is_empty() => Ruling::Allow,
            None => Ruling::Ask(self.0.into_iter().map(note).collect()),
        }
    }
}
