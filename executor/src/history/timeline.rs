//! Walks back through several steps at once, in the order in which their changes were made.

use toolcell_guest::history::{Op, Time};

use super::journals::{Journals, Sealed};
use crate::model::HistoryError;

/// Each with the step's place in the list.
#[expect(clippy::large_enum_variant, reason = "nearly all events are ops")]
pub(super) enum Event {
    /// The step ended here. This is its first event.
    End(usize),
    Op(usize, Op),
    Begin(usize),
}

struct Cursor<'a> {
    index: usize,
    ops: Box<dyn Iterator<Item = Result<Op, HistoryError>> + 'a>,
    next: Option<Op>,
}

pub(super) struct Timeline<'a> {
    journals: &'a Journals,
    steps: &'a [Sealed],
    reached: usize,
    open: Vec<Cursor<'a>>,
}

/// Puts steps into the order that a [`Timeline`] needs: the last to end comes first.
pub(super) fn sort(steps: &mut [Sealed]) {
    steps.sort_by_key(|step| std::cmp::Reverse((step.trailer.ended, step.number())));
}

impl<'a> Timeline<'a> {
    pub fn new(journals: &'a Journals, steps: &'a [Sealed]) -> Self {
        Self { journals, steps, reached: 0, open: Vec::new() }
    }

    /// The steps that were running at the last event.
    pub fn running(&self) -> impl Iterator<Item = usize> {
        self.open.iter().map(|cursor| cursor.index)
    }

    pub fn next(&mut self) -> Result<Option<Event>, HistoryError> {
        let time_of = |cursor: &Cursor<'_>| -> Time {
            cursor.next.as_ref().map_or(self.steps[cursor.index].header.began, |op| op.time)
        };
        let latest = self.open.iter().enumerate().map(|(at, cursor)| (time_of(cursor), at)).max();
        let is_due = |step: &&Sealed| latest.is_none_or(|(time, _)| step.trailer.ended >= time);
        if let Some(step) = self.steps.get(self.reached).filter(is_due) {
            let (index, mut ops) = (self.reached, Box::new(self.journals.ops_of(step)?));
            self.open.push(Cursor { index, next: ops.next().transpose()?, ops });
            self.reached += 1;
            return Ok(Some(Event::End(index)));
        }
        let Some((_, at)) = latest else { return Ok(None) };
        let cursor = &mut self.open[at];
        Ok(Some(match cursor.next.take() {
            Some(op) => {
                cursor.next = cursor.ops.next().transpose()?;
                Event::Op(cursor.index, op)
            }
            None => Event::Begin(self.open.remove(at).index),
        }))
    }
}
