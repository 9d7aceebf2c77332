//! Chooses the entries to show.

use std::path::{Component, Path, PathBuf};

use toolcell_executor::{AuditEntry, AuditStatus};

use super::entry::named_path;
use crate::cli::LogArguments;

/// `None` if a filter leaves it out. With `--path`, it loses the changes elsewhere.
pub(super) fn apply(filters: &LogArguments, mut entry: AuditEntry) -> Option<AuditEntry> {
    let time = humantime::parse_rfc3339(&entry.time).ok();
    let is_of_cell = |cell: &String| {
        entry.session_id.starts_with(cell)
            || absolute(&std::env::current_dir().unwrap_or_default(), cell)
                == Path::new(&entry.workdir)
    };
    let is_wanted =
        (!filters.refused || entry.status == AuditStatus::Refused || !entry.denials.is_empty())
            && filters.cell.as_ref().is_none_or(is_of_cell)
            && filters.since.is_none_or(|since| time >= Some(since))
            && filters.until.is_none_or(|until| time < Some(until));
    let Some(path) = filters.path.as_ref().filter(|_| is_wanted) else {
        return is_wanted.then_some(entry);
    };
    let workdir = PathBuf::from(&entry.workdir);
    let wanted = absolute(&workdir, path);
    let is_inside = |path: &str| absolute(&workdir, path).starts_with(&wanted);
    entry.changes.retain(|change| is_inside(&change.path));
    let refused =
        entry.denials.iter().map(|denial| denial.target.as_str()).filter(|it| it.starts_with('/'));
    let words = entry.input["command"]
        .as_str()
        .unwrap_or_default()
        .split([' ', '\n', '\'', '"', ';', '<', '>']);
    let mut named = refused.chain(named_path(&entry)).chain(words.filter(|word| !word.is_empty()));
    (named.any(is_inside) || !entry.changes.is_empty()).then_some(entry)
}

/// By its text alone, since a log may come from another machine.
fn absolute(start: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in start.join(path).components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            part => whole.push(part),
        }
    }
    whole
}
