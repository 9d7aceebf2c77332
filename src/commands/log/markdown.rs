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
    format!(
        "<code>{}</code>{cut}",
        text.chars().take(MAX_CELL_CHARS).map(escape).collect::<String>()
    )
}

impl Table {
    fn add(&mut self, cells: &[&str]) {
        self.total += 1;
        if self.rows.len() < MAX_ROWS {
            self.rows.push(format!(
                "| {} |\n",
                cells.iter().map(|cell| code(cell)).collect::<Vec<_>>().join(" | ")
            ));
        }
    }

    fn render(&self, title: &str, columns: &[&str]) -> String {
        if self.total == 0 {
            return String::new();
        }
        let rest = if self.total > self.rows.len() {
            format!("\n{} more are in the log.\n", self.total - self.rows.len())
        } else {
            String::new()
        };
        format!(
            "\n### {title}\n\n| {} |\n|{}\n{}{rest}",
            columns.join(" | "),
            "---|".repeat(columns.len()),
            self.rows.concat()
        )
    }
}

impl Summary {
    pub fn add(&mut self, entry: &AuditEntry) {
        self.refused += usize::from(entry.status == AuditStatus::Refused);
        self.failed += usize::from(entry.status == AuditStatus::Error);
        self.calls.add(&[
            &entry.name,
            &subject(entry),
            &outcome(entry),
            &format!("{:.0} ms", entry.duration_ms),
        ]);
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
