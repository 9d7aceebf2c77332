//! Judges a staged write: a guarded file may be written if its new content is harmless.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use toolcell_policy::is_git_lfs_hook;
use toolcell_sandbox::{Actor, Detail, Kind, Ruling, Stage, Staged, Write};

use super::git_roles::{Role, harmless_content, name_of, role_of};
use super::obstacles::Effect;
use super::{RuleJudge, long_paths};
use crate::fs::MAX_SMALL_FILE_BYTES;

/// git notes the second in which a file's status last changed, and giving the copy its name is such a
/// change. So a checkout starts on a file only while this much of a second has passed at most.
const LATEST_START_MS: u32 = 600;

impl RuleJudge {
    pub(super) fn choose_stage(
        &self,
        actor: &mut dyn Actor,
        write: Write<'_>,
        detail: Detail<'_>,
    ) -> Option<Stage> {
        let (Write::Create(path, Kind::File) | Write::Modify(path)) = write else { return None };
        let found = self.on_write(write);
        if found.is_empty() || found.denial().is_some() {
            return None;
        }
        let is_new = matches!(write, Write::Create(..));
        if is_new
            && self.may_check_out(path, &found)
            && self.is_checking_out(actor)
            && self.checkouts.has_held(path, None, false)
        {
            let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let is_early = elapsed.subsec_millis() < LATEST_START_MS;
            return Some(if is_early { Stage::AsNewFile } else { Stage::NotYet });
        }
        let is_small = || {
            is_new
                || long_paths::metadata(path).is_ok_and(|file| file.len() <= MAX_SMALL_FILE_BYTES)
        };
        let may_be_the_same = !is_new && detail == Detail::Open { appends: false };
        let is_from_lfs = |actor: &mut dyn Actor| {
            self.installed_program(actor).is_some_and(|program| name_of(&program) == "git-lfs")
        };
        let may_pass = may_be_the_same
            || self.is_judged_by_content(path)
            || (is_hook(path) && is_from_lfs(actor));
        (found.are_all_guards() && may_pass && is_small()).then_some(Stage::InPlace)
    }

    pub(super) fn on_staged(&self, staged: &Staged<'_>) -> Ruling {
        let &Staged { path, content, .. } = staged;
        let ruling = match content {
            Some(content) if staged.stage == Stage::AsNewFile => {
                if self.checkouts.has_held(path, Some(content), false) {
                    return Ruling::Allow;
                }
                let found = self.on_change(path, Kind::File, || true);
                return self.ruling_on_write(found, Effect::HalfDoneCheckout);
            }
            Some(content) if staged.is_new && is_hook(path) => {
                is_git_lfs_hook(name_of(path), content).then_some(Ruling::Allow)
            }
            Some(content) if self.is_judged_by_content(path) => {
                harmless_content(path, staged.former, content, &self.spec).map(Ruling::Install)
            }
            Some(content) => (!staged.is_new && !staged.changes_mode && content == staged.former)
                .then_some(Ruling::Allow),
            None => None,
        };
        ruling.unwrap_or_else(|| {
            let is_git_safe = || role_of(path).is_none();
            self.ruling_on_write(self.on_change(path, Kind::File, is_git_safe), Effect::Dropped)
        })
    }

    /// What may take the place of the file at `path` when another is renamed or linked to it.
    pub(super) fn checked_replacement(&self, new: &Path, path: &Path) -> Option<Vec<u8>> {
        if self.is_judged_by_content(path) {
            let (old, new) = (long_paths::content(path).ok()?, long_paths::content(new).ok()?);
            return harmless_content(path, &old, &new, &self.spec);
        }
        let found = self.on_write(Write::Modify(path));
        let mode_of = |path| long_paths::metadata(path).map(|file| file.permissions()).ok();
        let is_alike = !found.is_empty() && found.are_all_guards() && mode_of(new) == mode_of(path);
        let content = is_alike.then(|| long_paths::content(new).ok())??;
        has_content(path, &content).then_some(content)
    }

    /// husky removes a file of its hooks' folder, and then writes it again.
    pub(super) fn may_come_back(&self, path: &Path) -> bool {
        self.walls.hook_dir_of(path).is_some() && {
            let found = self.on_write(Write::Remove(path, Kind::File));
            !found.is_empty() && found.are_all_guards()
        }
    }
}

fn is_hook(path: &Path) -> bool {
    role_of(path).is_some_and(|(role, _)| role == Role::Hook)
}

fn has_content(path: &Path, content: &[u8]) -> bool {
    long_paths::exists(path) && long_paths::content(path).is_ok_and(|old| old == content)
}
