//! Decisions on reading or writing one path, for file tools and for the files that a command names.

use std::path::{Path, PathBuf};

use super::{Decision, Question, invalid_input};
use crate::file_tools::{is_search, path_field_of};
use crate::files::{Access, Place, Resolved, is_too_wide_to_advise, normalize};
use crate::mode::Mode;
use crate::obstacle::Obstacle;
use crate::path_text::path_from_text;
use crate::policy::Policy;
use crate::rule::{self, Rules};
use crate::verdict::Verdict;

/// A path by both of its names. A restriction needs one of them to match, and an allow rule both.
pub(super) struct Target {
    pub access: Access,
    pub written: PathBuf,
    pub resolved: Resolved,
}

impl Target {
    pub fn new(question: &Question<'_>, path: &Path, access: Access) -> Self {
        Self { access, written: normalize(path), resolved: question.files.resolve(path, access) }
    }

    fn is_beyond_cell(&self) -> bool {
        self.resolved.place.is_beyond_cell(self.access)
    }

    pub fn names(&self) -> impl Iterator<Item = &Path> {
        let written = (self.written != self.resolved.path).then_some(self.written.as_path());
        written.into_iter().chain([self.resolved.path.as_path()])
    }
}

impl Policy {
    fn target_of(&self, question: &Question<'_>, access: Access) -> Option<Target> {
        let key = path_field_of(question.tool)?;
        let is_search = is_search(question.tool);
        let path = path_from_text(question.input[key].as_str().or(is_search.then_some("."))?);
        let in_home = path.strip_prefix("~").map(|rest| self.locations.home.join(rest));
        let mut target =
            Target::new(question, &in_home.unwrap_or_else(|_| question.cwd.join(&path)), access);
        target.resolved.is_dir |= is_search;
        Some(target)
    }

    pub(super) fn file_matches(
        &self,
        rules: &Rules,
        question: &Question<'_>,
        access: Access,
    ) -> bool {
        let Some(target) = self.target_of(question, access) else { return false };
        target.names().any(|name| rules.for_path(access, name, target.resolved.is_dir).is_some())
    }

    pub(super) fn decide_file_tool(&self, question: &Question<'_>, access: Access) -> Decision {
        let Some(target) = self.target_of(question, access) else {
            return invalid_input("it names no file");
        };
        let mode = question.mode;
        // In Claude Code a Read deny does not reach NotebookEdit. Here the kernel holds it, so only
        // one that binds no process is left to this decision.
        let denied = match question.tool {
            "NotebookEdit" => target.names().find_map(|name| {
                let deny = &self.walls.deny;
                let unreadable = deny.reads.positions_matching(name, false).into_iter();
                let mut unreadable = unreadable.map(|position| &deny.reads[position].label);
                let label = deny.for_path(access, name, false);
                let label = label.or_else(|| unreadable.find(|label| !label.binds_processes()))?;
                Some(Obstacle::rule(Verdict::Deny, label, name.display()))
            }),
            _ => self.restriction_on(&target, Verdict::Deny),
        };
        let obstacle = denied
            .or_else(|| self.unseen_store_at(&target))
            .or_else(|| self.wall_before(&target, question))
            .or_else(|| self.restriction_on(&target, Verdict::Ask))
            .or_else(|| self.guard_on(&target, mode != Mode::BypassPermissions));
        let decision = match (obstacle, self.allow.for_call(question.tool, question.input)) {
            (Some(obstacle), _) => obstacle.into(),
            // A tool's name alone says nothing about leaving the cell.
            (None, Some(label)) if !target.is_beyond_cell() => {
                Decision::allow_by(label, format_args!("this {} call", question.tool))
            }
            (None, _) => self.permit(&target, mode),
        };
        Decision { file: Some((access, target.resolved)), ..decision }
    }

    pub(super) fn restriction_on(&self, target: &Target, verdict: Verdict) -> Option<Obstacle> {
        target.names().find_map(|name| {
            self.walls.path_rule(verdict, target.access, name, target.resolved.is_dir)
        })
    }

    fn unseen_store_at(&self, target: &Target) -> Option<Obstacle> {
        let Resolved { path, place, is_dir } = &target.resolved;
        let rule =
            (*place == Place::Outside).then(|| self.unseen_stores.first_match(path, *is_dir))??;
        Some(Obstacle::rule(Verdict::Deny, &rule.label, path.display()))
    }

    /// Whether settings have named a path above the target for the cell to have, and it has it.
    pub(super) fn is_granted_by_name(&self, target: &Target) -> bool {
        !target.is_beyond_cell()
            && self.grants.iter().any(|grant| {
                grant.is_explicit
                    && (target.access == Access::Read || grant.writable)
                    && target.written.starts_with(&grant.path)
            })
    }

    /// What no answer from the user can lift.
    fn wall_before(
        &self,
        target: &Target,
        &Question { mode, files, .. }: &Question<'_>,
    ) -> Option<Obstacle> {
        let Resolved { path, place, .. } = &target.resolved;
        if *place == Place::Private {
            return None;
        }
        if mode == Mode::Plan && target.access == Access::Write {
            return Some(Obstacle::plan_mode(path, files));
        }
        if let Some(blocked) = self.boundary_for_tool(target) {
            return Some(blocked);
        }
        // bypassPermissions skips questions, and only a question or a rule leads out of the cell.
        if mode != Mode::BypassPermissions
            || !target.is_beyond_cell()
            || self.allow_rule_for(target).is_some()
        {
            return None;
        }
        let rule = self.suggest(target);
        let hint = format!(
            "Use a path in {}, or {} for scratch files{}.",
            self.locations.workdir.display(),
            files.scratch_folder(),
            rule.map(|rule| format!("; or the user can add the allow rule {rule}"))
                .unwrap_or_default()
        );
        Some(Obstacle::built_in(Verdict::Deny, "outside the cell", outside(path), hint))
    }

    pub(super) fn guard_on(&self, target: &Target, protected_too: bool) -> Option<Obstacle> {
        if target.access == Access::Read || target.resolved.place == Place::Private {
            return None;
        }
        target.names().find_map(|name| self.walls.guarded(name)).or_else(|| {
            let name =
                target.names().find(|name| protected_too && self.walls.guard.is_protected(name))?;
            let reason = format!("{} configures tools that run on the host", name.display());
            let hint = "The user must approve it; no allow rule can.";
            Some(Obstacle::built_in(Verdict::Ask, "protected path", reason, hint))
        })
    }

    /// Decides a path that nothing restricts.
    pub(super) fn permit(&self, target: &Target, mode: Mode) -> Decision {
        let Resolved { path, place, .. } = &target.resolved;
        let is_read = target.access == Access::Read;
        let is_working = self.is_in_working_dirs(path);
        let is_ours = is_working || self.is_granted_by_name(target);
        if *place == Place::Private {
            let reason = format!("{} is private to the cell", path.display());
            Decision::allow("the cell's own files", reason)
        } else if is_read && is_ours {
            let reason = format!("{} is open to the agent", path.display());
            Decision::allow("reads in the working directories", reason)
        } else if let Some(label) = self.allow_rule_for(target) {
            Decision::allow_by(label, path.display())
        } else if (mode == Mode::AcceptEdits && is_ours)
            || (mode == Mode::BypassPermissions && !target.is_beyond_cell())
        {
            Decision::allow_by_mode(mode)
        } else {
            let reason = if is_working {
                format!("no rule allows editing {}", path.display())
            } else {
                outside(path)
            };
            Decision::unlisted(mode, reason, self.suggest(target))
        }
    }

    fn allow_rule_for(&self, target: &Target) -> Option<&rule::Label> {
        let is_dir = target.resolved.is_dir;
        // What may be edited may be read.
        let allowing = |name: &Path| {
            self.allow
                .for_path(target.access, name, is_dir)
                .or_else(|| self.allow.for_path(Access::Write, name, is_dir))
        };
        target.names().map(allowing).reduce(Option::and)?
    }

    fn suggest(&self, target: &Target) -> Option<String> {
        let tool = if target.access == Access::Read { "Read" } else { "Edit" };
        let path = &target.resolved.path;
        let named = match path.strip_prefix(&self.locations.workdir) {
            Ok(inside) => inside,
            Err(_) if is_too_wide_to_advise(path, Some(&self.locations.home)) => return None,
            Err(_) => path,
        };
        Some(format!("{tool}(/{})", rule::escape(named)))
    }
}

pub(super) fn outside(path: &Path) -> String {
    format!("{} is outside the working directories", path.display())
}
