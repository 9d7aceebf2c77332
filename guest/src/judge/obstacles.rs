//! The deny, ask and guard rules that match one action, and the resulting decision.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolcell_policy::{Obstacle, Verdict};
use toolcell_sandbox::Ruling;

use crate::result::Action;

/// A ruling's explanation, on its way to the server.
#[derive(Serialize, Deserialize)]
pub struct Note {
    /// What was tried.
    pub action: Action,
    /// The rule that matched.
    pub obstacle: Obstacle,
    /// If the rule asks, what an answer holds for.
    pub scope: Scope,
    /// If it is refused, what the process notices.
    pub effect: Effect,
}

/// What an answer to a question holds for.
#[derive(Serialize, Deserialize)]
pub enum Scope {
    /// That one path or command.
    Subject,
    /// The obstacle stands for all of its kind in a folder that is moved.
    Move,
    /// The whole folder of hooks that the subject lies in, until the call ends.
    HookDir(PathBuf),
}

/// What a refusal means for the process.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// It gets an error.
    Error,
    /// It reads a blank, and goes on.
    Blank,
    /// It believes that it has changed the file.
    Dropped,
    /// It is git, which goes on with the other files and may report success.
    HalfDoneCheckout,
    /// It gets no UDP socket. The C library asks for one in many look-ups, and does well without.
    NoUdp,
}

impl Note {
    /// About one subject, whose refusal is an error.
    pub fn new(action: Action, obstacle: Obstacle) -> Self {
        Self { action, obstacle, scope: Scope::Subject, effect: Effect::Error }
    }

    /// As the sandbox carries it, which cannot read it.
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Obstacles(Vec<Obstacle>);

impl From<Option<Obstacle>> for Obstacles {
    fn from(obstacle: Option<Obstacle>) -> Self {
        Self(obstacle.into_iter().collect())
    }
}

impl Obstacles {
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

    pub fn add(&mut self, obstacle: Obstacle) {
        self.0.push(obstacle);
    }

    pub fn add_all(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub fn are_all_guards(&self) -> bool {
        self.0.iter().all(Obstacle::is_guard)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn denial(&self) -> Option<&Obstacle> {
        self.0.iter().find(|obstacle| obstacle.verdict == Verdict::Deny)
    }

    pub fn ruling(self, action: Action) -> Ruling {
        self.ruling_with(|obstacle| Note::new(action, obstacle))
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
            Note { scope: Scope::Move, ..Note::new(Action::Write, obstacle) }
        })
    }

    pub fn ruling_with(self, note_of: impl Fn(Obstacle) -> Note) -> Ruling {
        let encode = |obstacle| note_of(obstacle).encode();
        match self.denial() {
            Some(denial) => Ruling::Refuse(encode(denial.clone())),
            None if self.is_empty() => Ruling::Allow,
            None => Ruling::Ask(self.0.into_iter().map(encode).collect()),
        }
    }
}
