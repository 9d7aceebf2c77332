//! All that stands in the way of one action, and the ruling that follows from it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use toolcell_policy::{Obstacle, Verdict};
use toolcell_sandbox::Ruling;

use crate::call::result::Action;

/// A ruling's explanation, on its way to the server.
#[derive(Serialize, Deserialize)]
pub(crate) struct Note {
    pub action: Action,
    pub obstacle: Obstacle,
    /// The obstacle stands for all of its kind in a folder that is moved.
    pub is_move: bool,
}

impl Note {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Objections(Vec<Obstacle>);

impl From<Option<Obstacle>> for Objections {
    fn from(obstacle: Option<Obstacle>) -> Self {
        Self(obstacle.into_iter().collect())
    }
}

impl Objections {
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    /// Keeps the first obstacle of each cause, however many paths share it.
    pub fn and_new_causes(mut self, more: Self) -> Self {
        for obstacle in more.0 {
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
        self.ruling_with(|obstacle| Note { action, obstacle, is_move: false })
    }

    /// One question for each rule and guard. It names the move, so that no answer about a file passes for it.
    pub fn ruling_on_move(self, from: &Path, to: &Path) -> Ruling {
        Self::default().and_new_causes(self).ruling_with(|mut obstacle| {
            if obstacle.verdict == Verdict::Ask {
                obstacle.reason = format!(
                    "the folder {} is being moved to {} with all that is in it, and {}",
                    from.display(),
                    to.display(),
                    obstacle.reason
                );
            }
            Note { action: Action::Write, obstacle, is_move: true }
        })
    }

    fn ruling_with(self, note_of: impl Fn(Obstacle) -> Note) -> Ruling {
        let encode = |obstacle| note_of(obstacle).encode();
        match self.denial() {
            Some(denial) => Ruling::Refuse(encode(denial.clone())),
            None if self.is_empty() => Ruling::Allow,
            None => Ruling::Ask(self.0.into_iter().map(encode).collect()),
        }
    }
}
