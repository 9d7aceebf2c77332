//! Turns what the broker saw of a call into `denials` and `changes`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolcell_policy::{Access, Files, Obstacle, Place};
use toolcell_sandbox::{self as sandbox, MAX_REFUSALS, Record, Refusal, View};

use crate::call::result::{Action, Change, ChangeKind, Denial, ToolResult};
use crate::cell::instance::Instance;
use crate::judge::{Effect, Note};
use crate::rulebook::Rulebook;
use crate::secrets::Redactor;
use crate::view::locate::Locator;

const SHOWN_DENIALS: usize = 5;
/// Each costs a look at the file system.
const MAX_GUESSES: usize = 100;
const READ_ERRORS: [&str; 4] = ["Permission denied", "No such file", "EACCES", "ENOENT"];

/// What a call was refused, and what it changed.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// What was refused.
    pub denials: Vec<Denial>,
    /// The files that were changed.
    pub changes: Vec<Change>,
    /// Whether there were more changes.
    pub changes_truncated: bool,
    /// Whether a refused write has gone unnoticed by its program, so that the call counts as failed.
    pub has_lost_writes: bool,
}

impl Report {
    pub(crate) fn add_to(self, result: &mut ToolResult) {
        for denial in self.denials.iter().take(SHOWN_DENIALS) {
            result.add_note(&denial.to_string());
        }
        if self.denials.len() > SHOWN_DENIALS {
            let bound = if self.denials.len() >= MAX_REFUSALS { "At least " } else { "" };
            let more = self.denials.len() - SHOWN_DENIALS;
            result.add_note(&format!("{bound}{more} more things were refused."));
        }
        result.is_error |= self.has_lost_writes;
        result.denials.extend(self.denials);
        result.changes.extend(self.changes);
        result.changes_truncated |= self.changes_truncated;
    }
}

fn denial_for(Note { action, mut obstacle, effect, .. }: Note) -> Denial {
    match effect {
        Effect::Error | Effect::Blank => {}
        Effect::Dropped => {
            obstacle.reason.push_str(". The program saw no error, but its change has been dropped")
        }
        Effect::HalfDoneCheckout => {
            obstacle.reason.push_str(". git has left it as it was, so the checkout is half done");
            obstacle.hint = format!(
                "To finish it, the user must bring that file up to date outside the cell: `git restore -- {}`, or remove it if git no longer tracks it. Do not commit it as it is.",
                crate::bash::quote(&obstacle.subject)
            );
        }
    }
    Denial::new(action, obstacle)
}

/// Programs try these as a courtesy, and do well without.
fn is_optional(path: &OsString) -> bool {
    let path = Path::new(path);
    path.ends_with(".git/index.lock") || path.iter().any(|name| name == "__pycache__")
}

impl Rulebook {
    fn locator<'a>(&'a self, instance: Option<&'a Instance>) -> Locator<'a> {
        Locator {
            layout: &self.layout,
            cell_root: instance.map(|instance| instance.sandbox.root()),
        }
    }

    /// `output` is searched for reads that failed, which do not pass the broker. Relative paths
    /// in it are tried from each of `cwds`.
    pub(crate) fn report(
        &self,
        instance: Option<&Instance>,
        record: Record,
        output: &[&str],
        cwds: &[&Path],
        redactor: &Redactor,
    ) -> Report {
        let files = self.locator(instance);
        let mut has_lost_writes = false;
        let refused = record.refusals.into_iter().filter_map(|refusal| match refusal {
            Refusal::Ruled(note) => {
                let note: Note = serde_json::from_slice(&note).ok()?;
                has_lost_writes |=
                    matches!(note.effect, Effect::Dropped | Effect::HalfDoneCheckout);
                Some(denial_for(note))
            }
            Refusal::ReadOnlyView(path) | Refusal::Outside(path) | Refusal::Missing(path)
                if is_optional(&path) =>
            {
                None
            }
            Refusal::ReadOnlyView(path) => {
                Some(Denial::new(Action::Write, Obstacle::plan_mode(path.as_ref(), &files)))
            }
            Refusal::Outside(path) => Some(Denial::new(
                Action::Write,
                Obstacle::outside_cell(path.as_ref(), Access::Write, &files),
            )),
            Refusal::Connection(to, View::ReadOnly) => {
                Some(Denial::new(Action::Connect, Obstacle::network_closed(to)))
            }
            Refusal::Connection(to, View::Writable) => {
                Some(Denial::new(Action::Connect, Obstacle::direct_connection(to)))
            }
            Refusal::Missing(path) => {
                let file = files.resolve(path.as_ref(), Access::Write);
                let host_has_folder =
                    file.place == Place::Outside && file.path.parent().is_some_and(Path::is_dir);
                host_has_folder.then(|| {
                    Denial::new(
                        Action::Write,
                        Obstacle::outside_cell(&file.path, Access::Write, &files),
                    )
                })
            }
        });
        let mut denials: Vec<Denial> = Vec::new();
        for denial in refused {
            // One file can be refused in several ways, such as by an open and by a rename.
            denials.extend((!denials.contains(&denial)).then_some(denial));
        }

        self.infer_reads(instance, output, cwds, &mut denials);
        let changes = record.changes.into_iter().map(|(path, change)| Change {
            path: toolcell_policy::path_to_text(path.as_ref()),
            kind: match change {
                sandbox::Change::Created => ChangeKind::Created,
                sandbox::Change::Modified => ChangeKind::Modified,
                sandbox::Change::Deleted => ChangeKind::Deleted,
            },
        });
        let mut changes: Vec<Change> = changes.collect();
        redactor.clean_report(&mut denials, &mut changes);
        Report { denials, changes, changes_truncated: record.is_truncated, has_lost_writes }
    }

    pub(crate) fn infer_reads(
        &self,
        instance: Option<&Instance>,
        output: &[&str],
        cwds: &[&Path],
        denials: &mut Vec<Denial>,
    ) {
        let files = self.locator(instance);
        for path in named_in_errors(output)
            .take(MAX_GUESSES)
            .flat_map(|path| cwds.iter().map(move |cwd| cwd.join(&path)))
        {
            let file = files.resolve(&path, Access::Read);
            let is_hidden = || self.walls.deny_on_read(&file.path, file.is_dir);
            let obstacle = is_hidden().or_else(|| {
                (file.place == Place::Outside)
                    .then(|| Obstacle::outside_cell(&file.path, Access::Read, &files))
            });
            if let Some(obstacle) = obstacle.filter(|obstacle| {
                file.path.exists()
                    && !denials.iter().any(|denial| denial.target == obstacle.subject)
            }) {
                denials.push(Denial { inferred: true, ..Denial::new(Action::Read, obstacle) });
            }
        }
    }
}

/// What could be a path, in the lines that tell of a failed open.
fn named_in_errors<'a>(output: &'a [&str]) -> impl Iterator<Item = PathBuf> + use<'a> {
    let lines = output
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| READ_ERRORS.iter().any(|error| line.contains(error)));
    let parts = lines.flat_map(|line| line.split([':', '\'', '"', '‘', '’']).map(str::trim));
    parts.filter(|part| (1..4096).contains(&part.len()) && !part.contains('\0')).map(PathBuf::from)
}
