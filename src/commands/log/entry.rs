//! The parts of an entry, in a few words each.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;
use toolcell_executor::{AuditEntry, AuditStatus, Change, ChangeKind, generated_dir_of};

pub(super) const CONNECT: &str = "connect";
pub(super) const PROGRESS: &str = "run/progress";
pub(super) const JOB_END: &str = "job/exited";

/// The file or folder that a call names.
pub(super) fn named_path(entry: &AuditEntry) -> Option<&str> {
    let input = entry.judged_input.as_ref().unwrap_or(&entry.input);
    ["file_path", "notebook_path", "path"].iter().find_map(|key| input[key].as_str())
}

/// The command, path or pattern that a call is about.
pub(super) fn subject(entry: &AuditEntry) -> String {
    let input = entry.judged_input.as_ref().unwrap_or(&entry.input);
    let path = named_path(entry).map(|path| relative(path, &entry.workdir));
    let keys = ["command", "pattern", "task_id", "text", "to", "url"];
    match (entry.input["command"].as_str(), keys.iter().find_map(|key| input[key].as_str()), path) {
        (Some(verb), _, Some(path)) if entry.name.starts_with("str_replace") => {
            format!("{verb} {path}")
        }
        (_, Some(pattern), Some(path)) => format!("{pattern} in {path}"),
        (_, Some(text), None) | (_, None, Some(text)) => text.into(),
        _ if input.is_null() => String::new(),
        _ => input.to_string(),
    }
}

pub(super) fn relative<'a>(path: &'a str, workdir: &str) -> &'a str {
    let inside = Path::new(path).strip_prefix(workdir).ok().and_then(Path::to_str);
    inside.filter(|inside| !inside.is_empty()).unwrap_or(path)
}

pub(super) fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().into()
}

pub(super) fn outcome(entry: &AuditEntry) -> String {
    match (&entry.limit, entry.exit_code, entry.signal) {
        _ if entry.name == PROGRESS => "running".into(),
        _ if entry.status != AuditStatus::Error => word(entry.status),
        (Some(limit), ..) => limit.clone(),
        (_, Some(code), _) => format!("exit {code}"),
        (_, _, Some(signal)) => format!("signal {signal}"),
        _ => word(entry.status),
    }
}

/// The start of `text`, if it has more than `most` characters.
pub(super) fn cut(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Changes, with those in `.git`, dependencies and build output counted by folder.
#[derive(Default)]
pub(super) struct Folded {
    pub files: Vec<(String, ChangeKind)>,
    pub folders: BTreeMap<String, usize>,
}

impl Folded {
    pub fn add(&mut self, path: &str, kind: ChangeKind) {
        // The names of the folders above a project say nothing about it.
        let parent = Path::new(path).parent().filter(|parent| parent.is_relative());
        let git_dir = || parent?.ancestors().filter(|dir| dir.ends_with(".git")).last();
        match parent.and_then(generated_dir_of).or_else(git_dir) {
            Some(folder) => *self.folders.entry(format!("{}/", folder.display())).or_default() += 1,
            None => self.files.push((path.into(), kind)),
        }
    }

    pub fn of(changes: &[Change], workdir: &str) -> Self {
        let mut folded = Self::default();
        changes.iter().for_each(|change| folded.add(relative(&change.path, workdir), change.kind));
        folded
    }

    /// Such as `+new.rs, ~lib.rs, -old.rs, 2 more files, target/ (80 files)`.
    pub fn line(&self, most: usize) -> String {
        let signed = self.files.iter().take(most).map(|(path, kind)| match kind {
            ChangeKind::Created => format!("+{path}"),
            ChangeKind::Modified => format!("~{path}"),
            ChangeKind::Deleted => format!("-{path}"),
        });
        let more = |count: usize, noun| (count > most).then(|| counted(count - most, noun));
        let folders = self.folders.iter().take(most);
        let folders =
            folders.map(|(folder, count)| format!("{folder} ({})", counted(*count, "file")));
        let parts = signed.chain(more(self.files.len(), "more file")).chain(folders);
        Vec::from_iter(parts.chain(more(self.folders.len(), "more folder"))).join(", ")
    }
}
