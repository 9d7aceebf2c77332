//! Notes that rest on no refusal: what may have made a command fail, and what will not last.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use toolcell_guest::lock;
use toolcell_policy::normalize;

use super::inferred::Inference;
use crate::plan::WAY_TO_SEE_REPOSITORY;

const SHOWN_RULES: usize = 3;

/// What has been said. Most failures have other causes, so a guess is made only once.
#[derive(Default)]
pub(crate) struct SaidBefore(Mutex<HashSet<String>>);

impl Inference<'_> {
    /// A key and a sentence for each rule that hides a file.
    fn hiding_rules(&self) -> Vec<(String, String)> {
        let mut found: Vec<(String, String)> = Vec::new();
        for path in self.unreadable_files() {
            if let Some(denial) = self.plan.walls.deny_on_read(&path, true)
                && !found.iter().any(|(rule, _)| *rule == denial.rule)
                && path.exists()
            {
                let (rule, source) = (&denial.rule, &denial.source);
                let sentence = format!("The rule {rule} ({source}) hides {}.", path.display());
                found.push((denial.rule, sentence));
            }
        }
        found
    }

    fn unseen_repository(&self) -> Option<(String, String)> {
        let root = self.plan.layout.unseen_repository.as_ref()?.display();
        let sentence = format!(
            "The rest of the repository at {root} is outside the cell. {WAY_TO_SEE_REPOSITORY}"
        );
        Some((root.to_string(), sentence))
    }

    /// The folders that lead to a working directory in `/tmp` or the home folder are the cell's own.
    /// So `git worktree add ../feature` succeeds there, and the work would vanish unnoticed.
    pub(super) fn note_on_private_sibling(&self, told: Option<&SaidBefore>) -> Option<String> {
        let (spec, workdir) = (&self.plan.layout.spec, self.plan.workdir());
        let named = self.clues.paths_above();
        let named = named
            .iter()
            .flat_map(|name| self.clues.cwds.iter().map(move |cwd| normalize(&cwd.join(name))));
        let siblings = named.filter_map(|path| {
            let leads_to_workdir = |dir: &Path| workdir.starts_with(dir);
            path.ancestors().take_while(|it| !leads_to_workdir(it)).last().map(PathBuf::from)
        });
        let is_new = |path: &PathBuf| {
            told.is_none_or(|told| lock(&told.0).insert(path.display().to_string()))
        };
        let sibling = siblings
            .filter(|path| spec.is_private(path) && self.files.exists_in_cell(path))
            .filter(|path| !spec.grants.iter().any(|grant| grant.path.starts_with(path)))
            .find(is_new)?;
        Some(format!(
            "{} is private to the cell: the host does not see it, and it goes away with the cell. Keep work that must last inside {}.",
            sibling.display(),
            workdir.display()
        ))
    }

    /// The note for a failure that no denial explains. Without `told`, it needs an error about a file.
    pub(super) fn guess(&self, told: Option<&SaidBefore>) -> Option<String> {
        let Some(error) = self.clues.last_file_error() else {
            let mut told = lock(&told.filter(|_| self.clues.is_unexplained())?.0);
            let spots = self.unseen_repository().into_iter().chain(self.hiding_rules());
            let spots = spots.filter(|(key, _)| told.insert(key.clone()));
            return note("In case this failed for want of a file:", spots.map(|(_, it)| it));
        };
        if error.names_file {
            return None;
        }
        let hiding = if error.is_forbidden { self.hiding_rules() } else { Vec::new() };
        // A file outside is missing from a cell with namespaces, and forbidden to one without.
        let may_be_outside = !error.is_forbidden || !self.plan.layout.spec.has_namespaces();
        let outside = may_be_outside.then(|| {
            let general = "The cell sees only its working directories, grants, toolchains and system folders. Rule: outside the cell (built in).";
            self.unseen_repository().map_or_else(|| general.into(), |(_, sentence)| sentence)
        });
        note("The error names no file.", hiding.into_iter().map(|(_, it)| it).chain(outside))
    }
}

fn note(start: &str, sentences: impl Iterator<Item = String>) -> Option<String> {
    let sentences: Vec<String> = sentences.take(SHOWN_RULES).collect();
    (!sentences.is_empty()).then(|| format!("{start} {}", sentences.join(" ")))
}
