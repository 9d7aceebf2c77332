//! A summary of an audit log, for a CI job's page.

use std::collections::BTreeMap;

use toolcell_executor::{AuditEntry, AuditStatus};

use super::{outcome, subject, word};
use crate::output::printable;

/// Of each table, so that the page stays within what CI systems accept.
const MAX_ROWS: usize = 200;
const MAX_CELL_CHARS: usize = 200;

#[derive(Default)]
pub(super) struct Summary {
    calls: Table,
    denials: Table,
    changes: BTreeMap<String, String>,
    refused: usize,
    failed: usize,
}

#[derive(Default)]
struct Table {
    rows: Vec<String>,
    total: usize,
}

/// All that Markdown or HTML could give a meaning becomes an entity, and inside `code` nothing is linked.
fn code(text: &str) -> String {
    let text = printable(text);
    let escape = |character: char| match character {
        ' ' => " ".into(),
        _ if character.is_ascii_punctuation() => format!("&#{};", u32::from(character)),
        _ => character.to_string(),
    };
    let cut = if text.chars().count() > MAX_CELL_CHARS { " …" } else { "" };
    let shown: String = text.chars().take(MAX_CELL_CHARS).map(escape).collect();
    format!("<code>{shown}</code>{cut}")
}

impl Table {
    fn add(&mut self, cells: &[&str]) {
        self.total += 1;
        if self.rows.len() < MAX_ROWS {
            let cells: Vec<String> = cells.iter().map(|cell| code(cell)).collect();
            self.rows.push(format!("| {} |\n", cells.join(" | ")));
        }
    }

    fn render(&self, title: &str, columns: &[&str]) -> String {
        if self.total == 0 {
            return String::new();
        }
        let rest = match self.total - self.rows.len() {
            0 => String::new(),
            more => format!("\n{more} more are in the log.\n"),
        };
        let (head, line) = (columns.join(" | "), "---|".repeat(columns.len()));
        format!("\n### {title}\n\n| {head} |\n|{line}\n{}{rest}", self.rows.concat())
    }
}

impl Summary {
    pub fn add(&mut self, entry: &AuditEntry) {
        self.refused += usize::from(entry.status == AuditStatus::Refused);
        self.failed += usize::from(entry.status == AuditStatus::Error);
        let time = format!("{:.0} ms", entry.duration_ms);
        self.calls.add(&[&entry.name, &subject(entry), &outcome(entry), &time]);
        for denial in &entry.denials {
            self.denials.add(&[&word(denial.action), &denial.target, &denial.rule]);
        }
        for change in &entry.changes {
            // A file that one call made and another changed is still new.
            let kind = self.changes.entry(change.path.clone()).or_default();
            if *kind != "created" || word(change.kind) == "deleted" {
                *kind = word(change.kind);
            }
        }
    }

    pub fn render(&self) -> String {
        let mut changes = Table::default();
        for (path, kind) in &self.changes {
            changes.add(&[path, kind]);
        }
        format!(
            "## toolcell\n\nCalls: {}. Refused: {}. Failed: {}. Files changed: {}.\n{}{}{}",
            self.calls.total,
            self.refused,
            self.failed,
            changes.total,
            self.denials.render("Refusals", &["Action", "Target", "Rule"]),
            changes.render("Changes", &["File", "Change"]),
            self.calls.render("Calls", &["Tool", "Input", "Outcome", "Time"]),
        )
    }
}
