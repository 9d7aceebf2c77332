//! `toolcell history`, `diff`, `undo` and `redo`.

mod diff;
mod list;
mod undo;

use std::path::Path;

use toolcell_executor::{ChangeCounts, Error, History, Step};

use crate::cli::{
    DiffArguments, HistoryAction, HistoryArguments, Project, RedoArguments, UndoArguments,
};
use crate::output::{complain, printable, say};

pub fn history(arguments: HistoryArguments) -> u8 {
    with_history(&arguments.project, |history| match arguments.action {
        None => list::show(history, arguments.json),
        Some(HistoryAction::Clear)
            if arguments.project.workdir.is_none()
                && std::env::current_dir()? != history.workdir() =>
        {
            let workdir = history.workdir().display();
            complain(format_args!(
                "the nearest history is that of {workdir}; to drop it, run this there"
            ));
            Ok(1)
        }
        Some(HistoryAction::Clear) => {
            let steps = counted(history.clear()? as u64, "step");
            say(printable(&format!("Dropped {steps} of {}", history.workdir().display())));
            Ok(0)
        }
    })
}

pub fn diff(arguments: &DiffArguments) -> u8 {
    with_history(&arguments.project, |history| diff::show(history, arguments.step))
}

pub fn undo(UndoArguments { step, how }: &UndoArguments) -> u8 {
    with_history(&how.project, |history| undo::run(history, &undo::UNDO, *step, how))
}

pub fn redo(how: &RedoArguments) -> u8 {
    with_history(&how.project, |history| undo::run(history, &undo::REDO, None, how))
}

fn with_history(project: &Project, action: impl FnOnce(&History) -> Result<u8, Error>) -> u8 {
    let find = || match &project.workdir {
        Some(workdir) => History::of(&std::path::absolute(workdir)?),
        None => {
            let here = std::env::current_dir()?;
            let nearest =
                here.ancestors().filter_map(|dir| History::of(dir).ok()).find(History::exists);
            nearest.map_or_else(|| History::of(&here), Ok)
        }
    };
    find().and_then(|history| action(&history)).unwrap_or_else(|error| {
        complain(error);
        1
    })
}

fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// A path from a step, as seen from the working directory.
fn shown(history: &History, path: &str) -> String {
    let inside = Path::new(path).strip_prefix(history.workdir()).ok().and_then(Path::to_str);
    printable(inside.map_or(path, |inside| if inside.is_empty() { "." } else { inside }))
}

/// What ran, on one line.
fn title(step: &Step) -> String {
    const MAX_CHARS: usize = 100;
    let mut title = if step.name == "Bash" {
        step.summary.clone()
    } else {
        format!("{} {}", step.name, step.summary)
    };
    if let Some((cut, _)) = title.char_indices().nth(MAX_CHARS) {
        title.replace_range(cut.., "...");
    }
    printable(&title)
}

/// Such as `2 new, 1 deleted, .git`.
fn extent(ChangeCounts { created, modified, deleted, folders, git, .. }: ChangeCounts) -> String {
    let files = [(created, "new"), (modified, "changed"), (deleted, "deleted")];
    let mut parts: Vec<String> = files
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    parts.extend((parts.is_empty() && folders > 0).then(|| counted(folders, "folder")));
    parts.extend(git.then(|| ".git".into()));
    if parts.is_empty() { "-".into() } else { parts.join(", ") }
}

/// What of a step cannot be taken back, a line each.
fn gaps(history: &History, step: &Step) -> Vec<String> {
    let skipped: Vec<String> = step.skipped.iter().map(|dir| shown(history, dir)).collect();
    let skipped = (!skipped.is_empty()).then(|| format!("not covered: {}", skipped.join(", ")));
    skipped
        .into_iter()
        .chain(step.problem.iter().map(|why| format!("not complete: {}", printable(why))))
        .collect()
}
