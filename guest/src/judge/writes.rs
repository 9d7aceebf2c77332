//! Judges one change to the file system against the deny rules, the ask rules and the guards.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolcell_policy::{Obstacle, Walls};
use toolcell_sandbox::{Actor, Detail, Kind, Ruling, Write};

use super::git_roles::{depends_on_content, role_of};
use super::obstacles::{Effect, Note, Obstacles, Scope};
use super::{RuleJudge, is_inside_dot_git, long_paths};
use crate::result::Action;

impl RuleJudge {
    /// Whether a Read deny keeps processes from what is at `path`.
    pub(super) fn is_hidden(&self, path: &Path) -> bool {
        self.deny_on_read(path, false).is_some()
    }

    pub(super) fn deny_on_read(&self, path: &Path, is_dir: bool) -> Option<Obstacle> {
        let denial = self.walls.deny_on_read(path, is_dir)?;
        if self.is_own_entry(path) {
            self.own_walls.deny_on_read(path, is_dir)
        } else {
            Some(denial)
        }
    }

    fn is_own_entry(&self, path: &Path) -> bool {
        self.spec.is_private(path) || self.own_files.has(path)
    }

    /// Whether the cell may give a denied name to something new in `dir`.
    fn is_own_folder(&self, dir: &Path) -> bool {
        self.spec.is_private(dir) || (self.made.has(dir) && self.deny_on_read(dir, true).is_none())
    }

    /// Whether no rule and no guard but git's matches `path`.
    fn is_unruled(&self, path: &Path, is_dir: bool) -> bool {
        let (last, was_dir) = &mut *self.last_unruled.borrow_mut();
        if *last == path.as_os_str() && *was_dir == is_dir {
            return true;
        }
        let is_unruled = self.walls.rule_on_write(path, is_dir).is_none()
            && self.walls.guard_outside_git(path).is_none();
        if is_unruled {
            path.as_os_str().clone_into(last);
            *was_dir = is_dir;
        }
        is_unruled
    }

    /// The rule on changing an entry, which `is_own` frees from Read denies.
    fn rule_on(&self, path: &Path, kind: Kind, is_own: impl FnOnce() -> bool) -> Option<Obstacle> {
        if self.is_unruled(path, kind != Kind::File) {
            return None;
        }
        // A link may stand for a folder.
        let rule = |walls: &Walls| walls.rule_on_write(path, kind != Kind::File);
        let obstacle = rule(&self.walls)?;
        if self.walls.deny_on_read(path, kind != Kind::File).is_none() || !is_own() {
            return Some(obstacle);
        }
        self.pending.borrow_mut().own_entries.push(path.into());
        rule(&self.own_walls)
    }

    /// `is_git_safe` is asked only for the host's files.
    fn with_guards(
        &self,
        rule: Option<Obstacle>,
        path: &Path,
        is_git_safe: impl FnOnce() -> bool,
    ) -> Obstacles {
        let found = Obstacles::from(rule);
        if found.denial().is_some() || self.spec.grant_of(path).is_none() {
            return found;
        }
        let git_guard = || (!is_git_safe()).then(|| self.walls.git_guard(path))?;
        let is_unguarded = self.last_unruled.borrow().0 == path.as_os_str();
        let guard = (!is_unguarded).then(|| self.walls.guard_outside_git(path)).flatten();
        found.and(guard.or_else(git_guard))
    }

    /// What stands in the way of a change to an entry that exists.
    pub(super) fn on_change(
        &self,
        path: &Path,
        kind: Kind,
        is_git_safe: impl FnOnce() -> bool,
    ) -> Obstacles {
        self.with_guards(self.rule_on(path, kind, || self.is_own_entry(path)), path, is_git_safe)
    }

    /// Through a link at `path`, a restricted path would lead to a file that anyone may write.
    fn on_link(&self, path: &Path, kind: Kind) -> Option<Obstacle> {
        (kind == Kind::Link).then(|| self.walls.restriction_below(path)).flatten()
    }

    /// `source` is the entry that is moved there, if it is not new.
    fn on_arrival(
        &self,
        (path, kind): (&Path, Kind),
        source: Option<&Path>,
        is_in_own_folder: impl FnOnce() -> bool,
        is_git_safe: impl FnOnce() -> bool,
    ) -> Obstacles {
        // Through a link or a second name, the cell could read what the host writes there later.
        let has_one_name = |source| {
            kind == Kind::Dir || long_paths::metadata(source).is_ok_and(|file| file.nlink() == 1)
        };
        let is_own = || {
            self.spec.is_private(path)
                || (kind != Kind::Link && source.is_none_or(has_one_name) && is_in_own_folder())
        };
        self.with_guards(self.rule_on(path, kind, is_own), path, is_git_safe)
            .and(self.on_link(path, kind))
    }

    fn is_in_own_folder(&self, path: &Path) -> bool {
        path.parent().is_some_and(|dir| self.is_own_folder(dir))
    }

    fn on_remove(&self, path: &Path, kind: Kind) -> Obstacles {
        let is_git_safe = || self.repositories.may_remove(path, |dir| self.is_own_repository(dir));
        self.on_change(path, kind, is_git_safe).and(self.on_link(path, kind))
    }

    /// Unlike a removal, a move can make a relative path in a repository's config lead elsewhere.
    fn on_departure(&self, path: &Path, kind: Kind) -> Obstacles {
        let is_git_safe = || self.repositories.may_remove(path, |_| true);
        self.on_change(path, kind, is_git_safe).and(self.on_link(path, kind))
    }

    /// Whether `dir`, a git folder or a `.git` file, is that of a working directory.
    fn is_own_repository(&self, dir: &Path) -> bool {
        let is_dot_git_of = |root: &PathBuf| dir.parent() == Some(root) && dir.ends_with(".git");
        self.checkouts.is_own_git_dir(dir) || self.walls.roots().iter().any(is_dot_git_of)
    }

    pub(super) fn is_judged_by_content(&self, path: &Path) -> bool {
        self.spec.grant_of(path).is_some()
            && depends_on_content(path)
            && self.walls.git_guard(path).is_some()
            && self.walls.guard_outside_git(path).is_none()
            && self.repositories.may_receive(path, &self.spec)
    }

    /// The rules and guards that match a write, whoever makes it. Of a folder that is renamed, only the folder itself is judged here.
    pub(super) fn on_write(&self, write: Write<'_>) -> Obstacles {
        let repositories = &self.repositories;
        match write {
            Write::Create(path, Kind::Dir) | Write::Remove(path, Kind::Dir)
                if self.walls.is_harmless_folder(path) =>
            {
                self.walls.rule_on_write(path, true).into()
            }
            Write::Create(path, kind) => self.on_arrival(
                (path, kind),
                None,
                || self.is_in_own_folder(path),
                || repositories.may_create(path, kind, &self.spec),
            ),
            Write::Modify(path) => {
                self.on_change(path, Kind::File, || repositories.may_modify(path))
            }
            Write::Metadata(path, kind) => {
                self.on_change(path, kind, || repositories.may_change_mode(path))
            }
            Write::Remove(path, kind) => self.on_remove(path, kind),
            Write::Rename(from, to, kind) => self.on_rename(from, to, kind, false),
        }
    }

    pub(super) fn on_write_by(
        &self,
        actor: &mut dyn Actor,
        write: Write<'_>,
        detail: Detail<'_>,
    ) -> Ruling {
        let found = self.on_write(write);
        match (write, detail) {
            (Write::Create(path, _) | Write::Modify(path), Detail::HardLink(source)) => {
                return self.on_hard_link(source, path, found);
            }
            (Write::Metadata(..), Detail::SameMode) if found.are_all_guards() => {
                return Ruling::Allow;
            }
            (Write::Create(lock, _), _) if found.is_empty() && lock.ends_with("index.lock") => {
                return self.on_locking_index(actor, lock).ruling(Action::Write);
            }
            (Write::Create(path, _) | Write::Remove(path, _), _)
                if !found.is_empty() && role_of(path).is_none() && self.is_checking_out(actor) =>
            {
                return self.on_checkout(write, detail, found);
            }
            _ => {}
        }
        self.ruling_on_write(found, Effect::Error)
    }

    /// `path` is either name.
    fn on_hard_link(&self, source: &Path, path: &Path, found: Obstacles) -> Ruling {
        // libgit2 stores a file by a link to its lock.
        let checked = (path != source && found.are_all_guards())
            .then(|| self.checked_replacement(source, path));
        let hidden = self.walls.deny_on_read(path, false).filter(|_| !self.spec.is_private(path));
        match checked.flatten().filter(|_| hidden.is_none()) {
            Some(bytes) => Ruling::Install(bytes),
            None => self.ruling_on_write(found.and(hidden), Effect::Error),
        }
    }

    pub(super) fn is_checking_out(&self, actor: &mut dyn Actor) -> bool {
        self.git_command_of(actor).is_some_and(|git| git.checks_out())
    }

    pub(super) fn may_check_out(&self, path: &Path, found: &Obstacles) -> bool {
        found.denial().is_none()
            && self.walls.may_check_out(path)
            && role_of(path).is_none()
            && !is_inside_dot_git(path)
    }

    /// A file's content is judged later, in its staged copy.
    fn on_checkout(&self, write: Write<'_>, detail: Detail<'_>, found: Obstacles) -> Ruling {
        let (Write::Create(path, kind) | Write::Remove(path, kind)) = write else {
            return found.ruling(Action::Write);
        };
        let is_removal = matches!(write, Write::Remove(..));
        let was_held = || match detail {
            Detail::SymbolicLink(target) => self.checkouts.has_held(path, Some(target), true),
            _ => (is_removal || kind == Kind::Dir) && self.checkouts.has_held(path, None, false),
        };
        if self.may_check_out(path, &found) && self.on_link(path, kind).is_none() && was_held() {
            self.pending.borrow_mut().is_checkout = true;
            return Ruling::Allow;
        }
        if is_removal && kind != Kind::Dir && !self.is_hidden(path) {
            self.checkouts.left_behind.borrow_mut().insert(path.into());
        }
        self.ruling_on_write(found, Effect::HalfDoneCheckout)
    }

    pub(super) fn ruling_on_write(&self, found: Obstacles, effect: Effect) -> Ruling {
        found.ruling_with(|obstacle| {
            let hook_dir =
                self.walls.hook_dir_of(obstacle.subject.as_ref()).filter(|_| obstacle.is_guard());
            let scope = hook_dir.map_or(Scope::Subject, |dir| Scope::HookDir(dir.into()));
            Note { action: Action::Write, obstacle, scope, effect }
        })
    }

    pub(super) fn rename(&self, from: &Path, to: &Path, kind: Kind) -> Ruling {
        self.pending.borrow_mut().moves.push(self.made.before_move(from, to));
        let hidden = self.hidden_from_git.as_ref().filter(|_| kind == Kind::File);
        if let Some(obstacle) =
            hidden.and_then(|hidden| hidden.objection_to_index(from, to, &self.walls))
        {
            return Obstacles::from(Some(obstacle)).ruling(Action::Write);
        }
        let checked = if let Some(index) = hidden.and_then(|hidden| hidden.restore(from, to)) {
            self.pending.borrow_mut().index_time = index.modified;
            Some(index.bytes)
        } else {
            (kind == Kind::File).then(|| self.checked_replacement(from, to)).flatten()
        };
        // A file passes as harmless only if the very bytes that were checked are installed.
        match checked.filter(|_| self.on_rename(from, to, kind, true).is_empty()) {
            Some(bytes) => Ruling::Install(bytes),
            None if kind == Kind::Dir => self
                .on_rename(from, to, kind, false)
                .and(self.on_contents(from, to))
                .ruling_on_move(from, to),
            None => self.ruling_on_write(self.on_rename(from, to, kind, false), Effect::Error),
        }
    }

    fn on_rename(&self, from: &Path, to: &Path, kind: Kind, is_harmless: bool) -> Obstacles {
        let mut found = self.on_departure(from, kind);
        if is_harmless {
            return found.and(self.walls.rule_on_write(to, false));
        }
        if let Ok(replaced) = long_paths::metadata(to) {
            found = found.and(self.on_departure(to, long_paths::kind_of(replaced.file_type())));
        }
        let is_git_safe =
            || self.repositories.may_arrive(from, to, Path::new(""), kind, &self.spec);
        let is_in_own_folder = || self.is_in_own_folder(to);
        found.and(self.on_arrival((to, kind), Some(from), is_in_own_folder, is_git_safe))
    }

    /// Moving a folder removes all that is in it from one place, and creates it in another.
    fn on_contents(&self, from: &Path, to: &Path) -> Obstacles {
        let mut found = Obstacles::default();
        let mut pending = vec![from.to_owned()];
        while let Some(dir) = pending.pop() {
            let entries = match long_paths::entries(&dir) {
                Ok(entries) => entries,
                Err(_) if self.may_move_unseen(&dir, from, to) => continue,
                Err(_) => return Some(Obstacle::unreadable_folder(&dir)).into(),
            };
            for (path, kind) in entries {
                let inside = path.strip_prefix(from).unwrap_or(&path);
                let is_git_safe =
                    || self.repositories.may_arrive(from, to, inside, kind, &self.spec);
                let (moved, is_made) = (to.join(inside), || self.made.has(&dir));
                let arrival = self.on_arrival((&moved, kind), Some(&path), is_made, is_git_safe);
                found = found.and_new_causes(self.on_departure(&path, kind).and(arrival));
                if found.denial().is_some() {
                    return found;
                }
                pending.extend((kind == Kind::Dir).then_some(path));
            }
        }
        found
    }

    /// Whether the content of `dir`, whatever it is, meets the same rules and guards after the move.
    fn may_move_unseen(&self, dir: &Path, from: &Path, to: &Path) -> bool {
        let moved: PathBuf = to.join(dir.strip_prefix(from).unwrap_or(dir)).components().collect();
        self.walls.is_alike_inside(dir, &moved)
            && role_of(dir).is_none()
            && role_of(&moved).is_none()
    }
}
