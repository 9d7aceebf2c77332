//! What a call's result says of its step, so that the model can tell the user how to get their work back.

use std::path::Path;

use toolcell_guest::history::{Net, Outcome};

use crate::runtime::quote;

/// From this many removed files on, a result says how to get them back.
const MANY_FILES: u64 = 5;

/// Whether a command has git throw uncommitted edits away. By the files alone, that looks like any other edit.
pub(super) fn discards_edits(command: &str) -> bool {
    let mut parts = command.split([';', '&', '|', '\n']).filter_map(|part| part.split_once("git "));
    parts.any(|(_, arguments)| {
        let words = || arguments.split([' ', '\'', '"']);
        let has = |wanted: &[&str]| words().any(|word| wanted.contains(&word));
        has(&["restore", "--hard", "--discard-changes"])
            || (has(&["checkout"]) && has(&["--", ".", "-f", "--force"]))
    })
}

pub(super) fn notes_on(outcome: &Outcome, discards_edits: bool, workdir: &Path) -> Vec<String> {
    let Outcome { step, tally, leaves_nothing } = outcome;
    let files = |count| match count {
        1 => Some("1 file".into()),
        count => (count > 0).then(|| format!("{count} files")),
    };
    let reverted = if discards_edits { tally.files[Net::Modified as usize] } else { 0 };
    let losses = [
        files(tally.destroyed),
        files(reverted).map(|files| format!("any uncommitted edits in {files}")),
        tally.destroys_git.then(|| "git's history".into()),
    ];
    let is_much =
        tally.destroyed >= MANY_FILES || reverted > 0 || tally.destroys_git || *leaves_nothing;
    let on_losses = step.filter(|_| is_much).map(|step| {
        format!(
            "This removed {}, as step {step}. If that was not meant, the user can take it back with `toolcell undo {step}` in {}.",
            Vec::from_iter(losses.into_iter().flatten()).join(" and "),
            quote(&workdir.to_string_lossy())
        )
    });
    let on_problem = tally.problem.as_ref().map(|why| match step {
        Some(step) => {
            format!("Step {step} is not complete, so some of its changes cannot be undone: {why}.")
        }
        None => format!("These changes cannot be undone: {why}."),
    });
    on_losses.into_iter().chain(on_problem).collect()
}
