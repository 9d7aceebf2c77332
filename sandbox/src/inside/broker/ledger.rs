//! The broker's record of one tool call: its refusals, the user's answers, and the files that it changed.

use std::collections::HashMap;

use super::changes::Changes;
use super::locks::Locks;
use super::recording::Authorship;
use crate::judge::{Judge, Ruling};
use crate::message::{DiskLimit, MAX_REFUSALS, Programs, Record, Refusal};

/// For one call. Further ones are refusals.
const MAX_QUESTIONS: usize = 10_000;

/// A ruling, after the answers that the host has given.
pub(super) enum Resolution {
    /// With the bytes to install, if there are any.
    Allowed(Option<Vec<u8>>),
    Refused,
    /// With the note to put to the host, unless that has been done.
    Undecided(Option<Vec<u8>>),
}

#[derive(Default)]
pub(super) struct Ledger {
    refusals: Vec<Refusal>,
    pub changes: Changes,
    pub programs: Programs,
    pub locks: Locks,
    pub authorship: Authorship,
    /// The limit for which a write was refused.
    pub no_room: Option<DiskLimit>,
    is_announced: bool,
    /// The host's answer to each note that was put to it; `None` while it has not answered.
    pub answers: HashMap<Vec<u8>, Option<bool>>,
}

impl Ledger {
    pub fn first_unapproved(&self, notes: Vec<Vec<u8>>) -> Option<Vec<u8>> {
        notes.into_iter().find(|note| self.answers.get(note) != Some(&Some(true)))
    }

    /// A refusal is noted.
    pub fn resolve(&mut self, ruling: Ruling) -> Resolution {
        let note = match ruling {
            Ruling::Allow => return Resolution::Allowed(None),
            Ruling::Install(bytes) => return Resolution::Allowed(Some(bytes)),
            Ruling::Refuse(note) => note,
            Ruling::Ask(notes) => match self.first_unapproved(notes) {
                None => return Resolution::Allowed(None),
                Some(note) => match self.answers.get(&note) {
                    Some(Some(_refused)) => note,
                    Some(None) => return Resolution::Undecided(None),
                    None if self.answers.len() >= MAX_QUESTIONS => note,
                    None => {
                        self.answers.insert(note.clone(), None);
                        return Resolution::Undecided(Some(note));
                    }
                },
            },
        };
        self.refuse(Refusal::Ruled(note));
        Resolution::Refused
    }

    /// True once, when the ledger first has something in it.
    pub fn needs_announcing(&mut self, has_staged_write: bool) -> bool {
        let is_empty = self.refusals.is_empty()
            && self.changes.is_empty()
            && self.answers.is_empty()
            && self.programs.listed.is_empty()
            && matches!(self.authorship, Authorship::Unknown)
            && self.no_room.is_none()
            && !has_staged_write;
        !is_empty && !std::mem::replace(&mut self.is_announced, true)
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        // Each sort has its own room, so that a flood of one cannot push out what a rule refused.
        let sort = std::mem::discriminant(&refusal);
        let alike = self.refusals.iter().filter(|other| std::mem::discriminant(*other) == sort);
        if alike.count() < MAX_REFUSALS && !self.refusals.contains(&refusal) {
            self.refusals.push(refusal);
        }
    }

    pub fn record(&self, judge: &dyn Judge) -> Record {
        let (changes, is_truncated) = self.changes.list(judge);
        Record { refusals: self.refusals.clone(), changes, is_truncated }
    }
}
