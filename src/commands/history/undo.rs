//! Says what an undo or a redo will do, shows how far it has got, and explains its conflicts.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use toolcell_executor::{ChangeKind, Error, History, Reversal, UndoOptions, UndoProgress};

use super::{counted, extent, gaps, shown, title};
use crate::cli::RedoArguments;
use crate::output::{Colour, complain, paint, printable, say};

/// `--dry-run` names all that are listed.
const SHOWN_FILES: usize = 20;

pub struct Words {
    command: &'static str,
    opposite: &'static str,
    doing: &'static str,
    /// What it does to a file that is missing.
    creates: &'static str,
    /// And to one that differs.
    modifies: &'static str,
}

pub const UNDO: Words = Words {
    command: "undo",
    opposite: "redo",
    doing: "Undoing",
    creates: "restore",
    modifies: "revert",
};
pub const REDO: Words = Words {
    command: "redo",
    opposite: "undo",
    doing: "Redoing",
    creates: "create",
    modifies: "change",
};

pub fn run(
    history: &History,
    words: &Words,
    to: Option<u64>,
    how: &RedoArguments,
) -> Result<u8, Error> {
    let mut options = UndoOptions::default();
    (options.to, options.force, options.dry_run) = (to, how.force, how.dry_run);
    let mut meter = Meter::new();
    let watch = |progress: UndoProgress<'_>| match progress {
        UndoProgress::Planned(plan) => show_plan(history, words, plan, false),
        UndoProgress::Reversed(done, total) => meter.show(done, total),
        _ => {}
    };
    let is_undo = words.command == UNDO.command;
    let reversal =
        if is_undo { history.undo(options, watch) } else { history.redo(options, watch) };
    meter.clear();
    let reversal = reversal?;
    if reversal.steps.is_empty() {
        complain(format_args!(
            "there is nothing to {} in {}",
            words.command,
            history.workdir().display()
        ));
    } else if !reversal.conflicts.is_empty() {
        explain_conflicts(history, words, to, how, &reversal);
    } else if how.dry_run {
        show_plan(history, words, &reversal, true);
        say("Nothing was changed, since this is a dry run.");
    } else {
        let oldest =
            reversal.reversed().into_iter().min().filter(|_| !is_undo && reversal.steps.len() > 1);
        let back = oldest.map_or(words.opposite.into(), |step| format!("undo {step}"));
        let is_whole = reversal.steps.iter().all(|step| gaps(history, step).is_empty());
        let but = if is_whole { "" } else { ", but for what is not covered or not complete" };
        say(format_args!("Done{but}. `toolcell {back}` reverses this."));
    }
    Ok(reversal.reversed().is_empty().into())
}

fn show_plan(history: &History, words: &Words, plan: &Reversal, is_dry_run: bool) {
    if std::env::current_dir().is_ok_and(|here| here != history.workdir()) {
        say(printable(&format!("In {}", history.workdir().display())));
    }
    for step in &plan.steps {
        let doing = if is_dry_run { &format!("Would {}", words.command) } else { words.doing };
        say(format_args!("{doing} step {} ({}): {}", step.step, extent(step.counts), title(step)));
        gaps(history, step)
            .iter()
            .for_each(|gap| say(format_args!("  {}", paint(Colour::Yellow, gap))));
    }
    let line = |colour, verb: &str, path: &str| {
        say(format_args!("  {} {}", paint(colour, &format!("{verb:<8}")), shown(history, path)));
    };
    let count = if is_dry_run { plan.changes.len() } else { plan.changes.len().min(SHOWN_FILES) };
    for change in &plan.changes[..count] {
        match change.kind {
            ChangeKind::Created => line(Colour::Green, words.creates, &change.path),
            ChangeKind::Modified => line(Colour::Cyan, words.modifies, &change.path),
            ChangeKind::Deleted => line(Colour::Red, "remove", &change.path),
        }
    }
    match (plan.changes.len() - count, plan.changes_truncated) {
        (0, false) => {}
        (more, false) => say(format_args!("  and {more} more")),
        (_, true) => say("  and more"),
    }
    if plan.steps.iter().any(|step| step.counts.git) {
        line(Colour::Cyan, words.modifies, ".git (its branches, index and config)");
    }
    let is = if is_dry_run { "would be" } else { "is" };
    for path in &plan.overwritten {
        say(format_args!(
            "  Your later change to {} {is} saved, and `toolcell {}` brings it back.",
            shown(history, path),
            words.opposite
        ));
    }
    for path in &plan.not_restored {
        say(format_args!(
            "  {} cannot be restored, since it could not be saved.",
            shown(history, path)
        ));
    }
}

fn explain_conflicts(
    history: &History,
    words: &Words,
    to: Option<u64>,
    how: &RedoArguments,
    reversal: &Reversal,
) {
    let Words { command, opposite, .. } = words;
    let numbers: Vec<String> =
        reversal.steps.iter().rev().map(|step| step.step.to_string()).collect();
    let steps =
        format!("{} {}", if numbers.len() == 1 { "step" } else { "steps" }, numbers.join(", "));
    let paths = counted(reversal.conflicts.len() as u64, "path");
    complain(format_args!(
        "cannot {command} {steps}, so nothing was changed: it would overwrite later work in {paths}"
    ));
    let mut errors = io::stderr().lock();
    for path in &reversal.conflicts {
        let _ = writeln!(errors, "  conflict {}", shown(history, path));
    }
    let step = to.map_or(String::new(), |step| format!(" {step}"));
    let place = if how.project.workdir.is_some() { " with the same --workdir" } else { "" };
    let _ = writeln!(
        errors,
        "To go ahead, run `toolcell {command}{step} --force`{place}. It saves those paths first, and `toolcell {opposite}` brings them back."
    );
}

/// One line that is rewritten on a terminal, and a new one now and then in a log.
struct Meter {
    next: Instant,
    is_on_terminal: bool,
    is_shown: bool,
}

impl Meter {
    fn new() -> Self {
        let next = Instant::now() + Duration::from_millis(300);
        Self { next, is_on_terminal: io::stderr().is_terminal(), is_shown: false }
    }

    fn show(&mut self, done: u64, total: u64) {
        if Instant::now() >= self.next {
            let (pause, start, end) =
                if self.is_on_terminal { (100, "\r", "") } else { (2000, "", "\n") };
            (self.next, self.is_shown) = (Instant::now() + Duration::from_millis(pause), true);
            let _ = write!(
                io::stderr(),
                "{start}{:3}% ({done} of {total} changes){end}",
                100 * done / total.max(1)
            );
        }
    }

    fn clear(&self) {
        if self.is_shown && self.is_on_terminal {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
