//! A summary of an audit log, for a CI job's page.

use super::entry::{counted, word};
use super::totals::{Rows, Totals};
use crate::output::printable;

/// Of each table, so that the page stays within what CI systems accept.
const MAX_ROWS: usize = 200;

/// All that Markdown or HTML could give a meaning becomes an entity, and inside `code` nothing is linked.
fn code(text: &str) -> String {
    let escape = |character: char| match character {
        _ if character.is_ascii_punctuation() => format!("&#{};", u32::from(character)),
        _ => character.to_string(),
    };
    format!("<code>{}</code>", String::from_iter(printable(text).chars().map(escape)))
}

/// It has a column for how often each row came, if any came twice.
fn table(title: &str, columns: &[&str], Rows { list, .. }: &Rows) -> String {
    if list.is_empty() {
        return String::new();
    }
    let has_repeats = list.iter().any(|(_, count)| *count > 1);
    let columns = Vec::from_iter(columns.iter().copied().chain(has_repeats.then_some("Times")));
    let (head, line) = (columns.join(" | "), "---|".repeat(columns.len()));
    let rows = list.iter().take(MAX_ROWS).map(|(row, count)| {
        let cells = row.iter().map(|cell| code(cell)).chain(has_repeats.then(|| count.to_string()));
        format!("| {} |\n", Vec::from_iter(cells).join(" | "))
    });
    let rest = match list.len().saturating_sub(MAX_ROWS) {
        0 => String::new(),
        more => format!("\n{more} more are in the log.\n"),
    };
    format!("\n### {title}\n\n| {head} |\n|{line}\n{}{rest}", String::from_iter(rows))
}

pub(super) fn render(totals: &Totals) -> String {
    let (folded, mut changes, mut unfinished) =
        (totals.folded_changes(), Rows::default(), Rows::default());
    folded.files.iter().for_each(|(path, kind)| changes.add(&[path, &word(kind)]));
    folded.folders.iter().for_each(|(path, count)| changes.add(&[path, &counted(*count, "file")]));
    totals.unfinished.values().for_each(|command| unfinished.add(&[command]));
    let tables = [
        table("Refusals", &["Action", "Target", "Rule", "In the call"], &totals.denials),
        table("Changes", &["File", "Change"], &changes),
        table("Connections", &["To"], &totals.connections),
        table("Calls", &["Tool", "Input", "Outcome"], &totals.calls),
        table("Still running, or killed", &["Command"], &unfinished),
        table("Programs that they started", &["Command"], &totals.programs),
    ];
    format!(
        "## toolcell\n\nCalls: {}. Refused: {}. Failed: {}. Files changed: {}{}.\n{}",
        totals.calls.total(),
        totals.denials.total(),
        totals.failed,
        if totals.has_more_changes { "at least " } else { "" },
        totals.changed_files(),
        tables.concat(),
    )
}
