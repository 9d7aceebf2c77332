//! The settings that keep reads and writes inside the working directories.

use std::path::{Path, PathBuf};

use super::file::{Target, outside};
use crate::files::{Access, Place, is_too_wide_to_advise};
use crate::obstacle::Obstacle;
use crate::policy::Policy;
use crate::verdict::Verdict;

const BLOCK_READS: &str = "blockReadsOutsideWorkingDirectories";
const BLOCK_TOOL_READS: &str = "blockFileToolReadsOutsideWorkingDirectories";
const BLOCK_WRITES: &str = "blockWritesOutsideWorkingDirectories";

impl Policy {
    /// The refusal of a file tool's path, which is not one of the cell's own.
    pub(super) fn boundary_for_tool(&self, target: &Target) -> Option<Obstacle> {
        let switches = &self.switches;
        let (setting, source) = match (target.access, &switches.reads_outside_blocked) {
            (Access::Read, Some(source)) => (BLOCK_READS, source),
            (Access::Read, None) => {
                (BLOCK_TOOL_READS, switches.tool_reads_outside_blocked.as_ref()?)
            }
            (Access::Write, _) => (BLOCK_WRITES, switches.writes_outside_blocked.as_ref()?),
        };
        // A change to one could add working directories for the next cell.
        let changes_settings = || {
            let file = target.names().find(|name| is_settings_file(name))?;
            (target.access == Access::Write).then(|| {
                let reason = format!("{} holds settings", file.display());
                (reason, "Only the user can change it.")
            })
        };
        let (reason, hint) = self.why_outside(target).or_else(changes_settings)?;
        Some(obstacle(Verdict::Deny, setting, source, reason, hint).about(&target.resolved.path))
    }

    /// What stands in the way of a command that names a file to read.
    pub(super) fn boundary_for_command(&self, target: &Target) -> Option<Obstacle> {
        let source = self.switches.reads_outside_blocked.as_ref()?;
        let (path, place) = (&target.resolved.path, target.resolved.place);
        let is_granted = !self.is_in_working_dirs(path) && self.is_granted_by_name(target);
        if target.access == Access::Write || place == Place::Private || is_granted {
            return None;
        }
        let (reason, hint) = self.why_outside(target)?;
        // No yes could show the cell a file that it does not have.
        let verdict = if place == Place::Outside { Verdict::Deny } else { Verdict::Ask };
        Some(obstacle(verdict, BLOCK_READS, source, reason, hint).about(path))
    }

    /// A reason and a hint.
    fn why_outside(&self, target: &Target) -> Option<(String, &'static str)> {
        let path = &target.resolved.path;
        if !self.is_in_working_dirs(path) {
            let folder = path.parent().filter(|_| !target.resolved.is_dir).unwrap_or(path);
            let hint = if is_too_wide_to_advise(folder, Some(&self.locations.home)) {
                "Keep to the working directories."
            } else {
                "The user can add its folder to additionalDirectories."
            };
            return Some((outside(path), hint));
        }
        let mut excluded = self.switches.excluded_paths.iter();
        let excluded = excluded.find(|it| target.names().any(|name| self.excludes(it, name)))?;
        let reason = format!("workingDirectoriesExclude takes out {}", excluded.display());
        Some((reason, "Name a path that is neither in it nor above it."))
    }

    fn excludes(&self, excluded: &Path, path: &Path) -> bool {
        let folded = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
        let (folded_path, folded_excluded) = (folded(path), folded(excluded));
        let is_worked_in = |path: &Path| {
            self.working_dirs().iter().any(|dir| dir.starts_with(excluded) && path.starts_with(dir))
        };
        if folded_path.starts_with(&folded_excluded) {
            return !is_worked_in(path);
        }
        // A search from above would walk into it, unless a rule hides it.
        folded_excluded.starts_with(&folded_path)
            && !is_worked_in(excluded)
            && !self.walls.hides_from_search(path, excluded, true)
    }
}

fn is_settings_file(path: &Path) -> bool {
    [".claude/settings.json", ".claude/settings.local.json"].iter().any(|name| path.ends_with(name))
}

fn obstacle(verdict: Verdict, setting: &str, source: &str, reason: String, hint: &str) -> Obstacle {
    Obstacle { source: source.into(), ..Obstacle::built_in(verdict, setting, reason, hint) }
}
