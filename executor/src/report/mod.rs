//! Turns what the broker saw of a call into `denials` and `changes`.

mod clues;
mod guess;
mod inferred;

use std::path::Path;

use toolcell_guest::{Effect, Note};
use toolcell_policy::{Access, Files, Obstacle, Place};
use toolcell_sandbox::{self as sandbox, MAX_REFUSALS, Record, Refusal, View};

pub(crate) use self::clues::Clues;
pub(crate) use self::guess::SaidBefore;
use self::inferred::Inference;
use crate::model::{Action, Change, ChangeKind, Denial, ToolResult};
use crate::plan::{Locator, Plan, WAY_TO_SEE_REPOSITORY};
use crate::runtime::Instance;
use crate::secrets::Redactor;

const SHOWN_DENIALS: usize = 5;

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
    /// Refusals of what programs try as a matter of course. They count only if the output names them.
    probes: Vec<Denial>,
    /// The refusal of a UDP socket, which likewise counts only if the output suggests it.
    udp: Option<Denial>,
    /// The places in `denials` of those that a program may well do without.
    survivable: Vec<usize>,
    /// Whether it did, as far as its status and output tell.
    has_survived: bool,
    /// What else may have made it fail, and what of its work will not last.
    notes: Vec<String>,
}

impl Report {
    /// The denials that are worth a line to the reader.
    fn notable(&self) -> impl Iterator<Item = &Denial> {
        let is_notable = |place: &usize| !self.has_survived || !self.survivable.contains(place);
        (0..self.denials.len()).filter(is_notable).map(|place| &self.denials[place])
    }

    /// What to tell the reader of the command's output, a line each.
    pub fn remarks(&self) -> Vec<String> {
        self.notable().map(ToString::to_string).chain(self.notes.clone()).collect()
    }

    pub(crate) fn add_notes(&mut self, notes: Vec<String>) {
        self.notes.splice(..0, notes);
    }

    fn add_inferred(&mut self, obstacles: Vec<Obstacle>, redactor: &Redactor) {
        for obstacle in obstacles {
            let mut denial = [Denial::new(Action::Read, obstacle)];
            denial[0].inferred = true;
            redactor.clean_report(&mut denial, &mut []);
            if !self.denials.iter().any(|known| known.target == denial[0].target) {
                self.denials.extend(denial);
            }
        }
    }

    pub(crate) fn add_to(self, result: &mut ToolResult) {
        let remarks = self.remarks();
        for remark in remarks.iter().take(SHOWN_DENIALS) {
            result.add_note(remark);
        }
        if remarks.len() > SHOWN_DENIALS {
            let bound = if self.denials.len() >= MAX_REFUSALS { "At least " } else { "" };
            let more = remarks.len() - SHOWN_DENIALS;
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
        Effect::Error | Effect::Blank | Effect::NoUdp => {}
        Effect::Dropped => {
            obstacle.reason.push_str(". The program saw no error, but its change has been dropped");
        }
        Effect::HalfDoneCheckout => {
            obstacle.reason.push_str(". git has left it as it was, so the checkout is half done");
            obstacle.hint = format!(
                "To finish it, the user must bring that file up to date outside the cell: `git restore -- {}`, or remove it if git no longer tracks it. Do not commit it as it is. If git says that the merge failed, nothing was merged: remove the untracked files that it left, and leave the merge to the user.",
                crate::runtime::quote(&obstacle.subject)
            );
        }
    }
    Denial::new(action, obstacle)
}

/// Programs try these as a courtesy, and do well without.
fn is_probe(path: &Path) -> bool {
    // pnpm tries each folder from `/` down, to find the highest that it can link to.
    let is_pnpms = |name: &str| {
        name.strip_prefix("_tmp_")
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let mut names = path.iter().filter_map(|name| name.to_str());
    path.ends_with(".git/index.lock") || names.any(|it| it == "__pycache__" || is_pnpms(it))
}

/// What lies deeper is more likely somebody's folder than a program's scratch file.
fn is_top_of_tmp(path: &Path) -> bool {
    path.ancestors().take(2).any(|dir| dir == Path::new("/tmp"))
}

/// Makes the reports of one cell.
pub(crate) struct Reporter<'a> {
    plan: &'a Plan,
    files: Locator<'a>,
}

impl<'a> Reporter<'a> {
    /// Without `instance`, paths are resolved as in a cell that has just opened.
    pub fn new(plan: &'a Plan, instance: Option<&'a Instance>) -> Self {
        let cell_root = instance.map(|instance| instance.sandbox.root());
        Self { plan, files: Locator { layout: &plan.layout, cell_root } }
    }

    /// A path that the cell lacks, with the narrowest way to have it.
    fn outside_cell(&self, path: &Path, access: Access) -> Obstacle {
        let obstacle = Obstacle::outside_cell(path, access, &self.files);
        match &self.plan.layout.unseen_repository {
            Some(root) if access == Access::Read && path.starts_with(root) => {
                Obstacle { hint: WAY_TO_SEE_REPOSITORY.into(), ..obstacle }
            }
            // Such as a home folder under git, which no option shows.
            _ if path.ends_with(".git") && access == Access::Read => {
                Obstacle { hint: "Do without git, or leave that to the user.".into(), ..obstacle }
            }
            _ if !self.plan.layout.spec.has_namespaces() && is_top_of_tmp(path) => {
                Obstacle::tmp_needs_namespaces(path, &self.files)
            }
            _ => obstacle,
        }
    }

    /// What the broker saw. [`Self::add_clues`] adds what the output tells.
    pub fn report(&self, record: Record) -> Report {
        let (files, redactor) = (&self.files, &self.plan.redactor);
        let outside =
            |path: &Path| Denial::new(Action::Write, self.outside_cell(path, Access::Write));
        let mut report = Report { changes_truncated: record.is_truncated, ..Report::default() };
        for refusal in record.refusals {
            let is_probe = matches!(&refusal, Refusal::ReadOnlyView(path) | Refusal::Outside(path) | Refusal::Missing(path) if is_probe(path.as_ref()));
            let (denial, is_survivable) = match refusal {
                Refusal::Ruled(note) => {
                    let Ok(note) = serde_json::from_slice::<Note>(&note) else { continue };
                    if note.effect == Effect::NoUdp {
                        report.udp = Some(denial_for(note));
                        continue;
                    }
                    report.has_lost_writes |=
                        matches!(note.effect, Effect::Dropped | Effect::HalfDoneCheckout);
                    let is_failed_read =
                        note.action == Action::Read && note.effect == Effect::Error;
                    (denial_for(note), is_failed_read)
                }
                Refusal::ReadOnlyView(path) => {
                    (Denial::new(Action::Write, Obstacle::plan_mode(path.as_ref(), files)), false)
                }
                Refusal::Outside(path) => (outside(path.as_ref()), true),
                Refusal::Connection(to, View::ReadOnly) => {
                    (Denial::new(Action::Connect, Obstacle::network_closed(to)), false)
                }
                Refusal::Connection(to, View::Writable) => {
                    (Denial::new(Action::Connect, Obstacle::direct_connection(to)), false)
                }
                Refusal::Missing(path) => {
                    let file = files.resolve(path.as_ref(), Access::Write);
                    let host_has_folder = file.place == Place::Outside
                        && file.path.parent().is_some_and(Path::is_dir);
                    if !host_has_folder {
                        continue;
                    }
                    (outside(&file.path), true)
                }
            };
            // One file can be refused in several ways, such as by an open and by a rename.
            if is_probe {
                report.probes.extend((!report.probes.contains(&denial)).then_some(denial));
            } else if !report.denials.contains(&denial) {
                report.survivable.extend(is_survivable.then_some(report.denials.len()));
                report.denials.push(denial);
            }
        }
        let changes = record.changes.into_iter().map(|(path, change)| Change {
            path: toolcell_policy::path_to_text(path.as_ref()),
            kind: match change {
                sandbox::Change::Created => ChangeKind::Created,
                sandbox::Change::Modified => ChangeKind::Modified,
                sandbox::Change::Deleted => ChangeKind::Deleted,
            },
        });
        report.changes = changes.collect();
        redactor.clean_report(&mut report.denials, &mut report.changes);
        redactor.clean_report(&mut report.probes, &mut []);
        report
    }

    /// Adds the reads that a command was probably refused, and settles which refusals mattered to it.
    /// `told` is for a reader who remembers earlier results.
    pub fn add_clues(&self, clues: &Clues<'_>, told: Option<&SaidBefore>, report: &mut Report) {
        let is_named = |denial: &Denial| clues.mentions(&denial.target);
        let is_noticed =
            || clues.has_failed || clues.complains_of_any_file() || clues.misses_repository();
        let noticed = report.probes.drain(..).filter(|probe| is_named(probe) && is_noticed());
        report.denials.extend(noticed);
        report.denials.extend(report.udp.take_if(|_| clues.complains_of_protocol()));
        let mut survivable = report.survivable.iter().filter_map(|&at| report.denials.get(at));
        report.has_survived =
            !report.survivable.is_empty() && !is_noticed() && !survivable.any(is_named);

        let inference = Inference { reporter: self, plan: self.plan, files: &self.files, clues };
        report.add_inferred(inference.plain_causes(), &self.plan.redactor);
        if clues.has_failed && report.denials.is_empty() {
            report.add_inferred(inference.likely_causes(), &self.plan.redactor);
        }
        let is_unexplained = clues.has_failed && report.denials.is_empty();
        let udp = report.udp.take().filter(|_| clues.is_unexplained());
        let udp = udp.map(|Denial { reason, hint, .. }| {
            format!("This may have failed for want of UDP: {reason}. {hint}")
        });
        let guess = is_unexplained.then(|| inference.guess(told).into_iter().chain(udp));
        let notes = guess.into_iter().flatten().chain(inference.note_on_private_sibling(told));
        report.notes = notes.map(|note| self.plan.redactor.redact(&note).into()).collect();
    }
}
