//! What a log adds up to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::Path;

use toolcell_executor::{AuditEntry, AuditStatus, ChangeKind};

use super::entry::{
    CONNECT, Folded, JOB_END, PROGRESS, counted, cut, outcome, relative, subject, word,
};
use super::reader::Reader;

const MAX_CELL_CHARS: usize = 200;
/// Of the files and the refusals in a launcher's closing lines.
const MOST_ITEMS: usize = 5;

/// Rows in the order in which they first came, each with how often it did.
#[derive(Default)]
pub(super) struct Rows {
    pub list: Vec<(Vec<String>, usize)>,
    places: HashMap<Vec<String>, usize>,
}

impl Rows {
    pub fn add(&mut self, cells: &[&str]) {
        let row = Vec::from_iter(cells.iter().map(|cell| cut(cell, MAX_CELL_CHARS)));
        let place = *self.places.entry(row.clone()).or_insert(self.list.len());
        match self.list.get_mut(place) {
            Some((_, count)) => *count += 1,
            None => self.list.push((row, 1)),
        }
    }

    pub fn total(&self) -> usize {
        self.list.iter().map(|(_, count)| count).sum()
    }
}

#[derive(Default)]
pub(super) struct Totals {
    /// Tool, input, outcome.
    pub calls: Rows,
    /// Action, target, rule, and the call.
    pub denials: Rows,
    pub connections: Rows,
    pub programs: Rows,
    pub failed: usize,
    pub has_more_changes: bool,
    changes: BTreeMap<String, ChangeKind>,
    first_step: Option<u64>,
    /// The command of each program that has lines of progress and no last one, by its id.
    pub unfinished: BTreeMap<String, String>,
    /// A refusal is in a line of progress, and again in the last line.
    counted_denials: HashSet<String>,
}

impl Totals {
    pub fn add(&mut self, entry: &AuditEntry) {
        let (mut subject, id) = (subject(entry), &entry.tool_use_id);
        match entry.name.as_str() {
            CONNECT => self.connections.add(&[&subject]),
            PROGRESS => subject = self.unfinished.entry(id.clone()).or_insert(subject).clone(),
            JOB_END => self.failed += usize::from(entry.exit_code.is_some_and(|code| code != 0)),
            _ => {
                self.unfinished.remove(id);
                self.failed += usize::from(entry.status == AuditStatus::Error);
                self.calls.add(&[&entry.name, &subject, &outcome(entry)]);
            }
        }
        entry.programs.iter().for_each(|program| self.programs.add(&[program]));
        for denial in &entry.denials {
            if self.counted_denials.insert(format!("{} {id} {denial}", entry.session_id)) {
                let target = relative(&denial.target, &entry.workdir);
                self.denials.add(&[&word(denial.action), target, &denial.rule, &subject]);
            }
        }
        for change in &entry.changes {
            let path = relative(&change.path, &entry.workdir);
            let net = match (self.changes.remove(path), change.kind) {
                (Some(ChangeKind::Created), ChangeKind::Deleted) => continue,
                (Some(ChangeKind::Created), _) => ChangeKind::Created,
                (Some(ChangeKind::Deleted), ChangeKind::Created) => ChangeKind::Modified,
                (_, kind) => kind,
            };
            self.changes.insert(path.into(), net);
        }
        self.has_more_changes |= entry.changes_truncated;
        self.first_step = self.first_step.into_iter().chain(entry.step).min();
    }

    pub fn changed_files(&self) -> usize {
        self.changes.len()
    }

    pub fn folded_changes(&self) -> Folded {
        let mut folded = Folded::default();
        self.changes.iter().for_each(|(path, kind)| folded.add(path, *kind));
        folded
    }
}

/// What a launcher says at the end about its own cell's part of `log`, if that has any call.
pub fn closing_lines(log: &Path, session_id: &str) -> io::Result<Vec<String>> {
    let (mut reader, mut totals) = (Reader::open(log, false)?, Totals::default());
    while let Some(entry) = reader.next_entry()? {
        if entry.session_id == session_id {
            totals.add(&entry);
        }
    }
    if totals.calls.list.is_empty() {
        return Ok(Vec::new());
    }
    let mut lines = vec![format!(
        "{}, {}{} changed, {}",
        counted(totals.calls.total(), "call"),
        if totals.has_more_changes { "at least " } else { "" },
        counted(totals.changed_files(), "file"),
        counted(totals.denials.total(), "refusal"),
    )];
    let changes = totals.folded_changes().line(MOST_ITEMS);
    lines.extend((!changes.is_empty()).then(|| format!("changed {changes}")));
    let mut refusals = Rows::default();
    for (row, _) in &totals.denials.list {
        let target = if row[0] == "call" { &row[3] } else { &row[1] };
        refusals.add(&[&format!("refused {} {} ({})", row[0], cut(target, 80), row[2])]);
    }
    lines.extend(refusals.list.iter().take(MOST_ITEMS).map(|(row, _)| row.concat()));
    let more = refusals.list.len().saturating_sub(MOST_ITEMS);
    lines.extend((more > 0).then(|| format!("refused {}", counted(more, "more thing"))));
    lines.extend(
        totals.first_step.map(|step| format!("`toolcell undo {step}` takes these changes back")),
    );
    Ok(lines)
}
