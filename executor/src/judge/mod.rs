//! The policy's voice inside a cell: it answers the broker and the exec gate, and chooses the covers.

mod any_length;
mod covers;
mod git;
mod git_roles;
mod hidden_from_git;
mod objections;

use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use toolcell_policy::{Obstacle, Walls};
use toolcell_sandbox::{Judge, Kind, Reading, Ruling, Spec, Substitute, Write};

pub(crate) use self::covers::CoverRules;
use self::git::Repositories;
use self::git_roles::{depends_on_content, harmless_content, role_of};
use self::hidden_from_git::HiddenFromGit;
pub(crate) use self::hidden_from_git::USER_EXCLUDES;
pub(crate) use self::objections::Note;
use self::objections::Objections;
use crate::call::result::Action;
use crate::files::open_regular;

/// Folders that tools fill. Changes in them tell the least.
const GENERATED_DIRS: [&str; 16] = [
    "node_modules", "site-packages", ".venv", "venv", "vendor", "target", "build", "dist", "out",
    "coverage", "__pycache__", ".cache", ".gradle", ".next", ".mypy_cache", ".tox",
];

struct CellJudge {
    spec: Spec,
    walls: Walls,
    repositories: Repositories,
    hidden_from_git: Option<HiddenFromGit>,
    /// The time to give the index that the rename being judged stores.
    index_time: Cell<Option<SystemTime>>,
}

pub(crate) fn new(spec: &Spec) -> Option<Box<dyn Judge>> {
    let walls = serde_json::from_slice(&spec.rules).ok()?;
    Some(Box::new(CellJudge {
        spec: spec.clone(),
        walls,
        repositories: Repositories::default(),
        hidden_from_git: HiddenFromGit::new(spec),
        index_time: Cell::default(),
    }))
}

fn is_inside_dot_git(path: &Path) -> bool {
    path.to_string_lossy().contains("/.git/")
}

impl CellJudge {
    /// What stands in the way of a change to one path. `is_git_safe` is asked only for the host's files.
    fn on_change(&self, path: &Path, kind: Kind, is_git_safe: impl FnOnce() -> bool) -> Objections {
        // A link may stand for a folder.
        let found = Objections::from(self.walls.rule_on_write(path, kind != Kind::File));
        if found.denial().is_some() || self.spec.grant_of(path).is_none() {
            return found;
        }
        let git_guard = || (!is_git_safe()).then(|| self.walls.git_guard(path))?;
        found.and(self.walls.guard_outside_git(path).or_else(git_guard))
    }

    fn on_create(&self, path: &Path, kind: Kind, is_git_safe: impl FnOnce() -> bool) -> Objections {
        // Through a link here, a restricted path would lead to a file that anyone may write.
        let redirects = (kind == Kind::Link).then(|| self.walls.restriction_below(path)).flatten();
        self.on_change(path, kind, is_git_safe).and(redirects)
    }

    fn on_remove(&self, path: &Path, kind: Kind) -> Objections {
        self.on_create(path, kind, || self.repositories.may_remove(path))
    }

    fn is_judged_by_content(&self, path: &Path) -> bool {
        self.spec.grant_of(path).is_some()
            && depends_on_content(path)
            && self.walls.git_guard(path).is_some()
    }

    fn rename(&self, from: &Path, to: &Path, kind: Kind) -> Ruling {
        let hidden = self.hidden_from_git.as_ref().filter(|_| kind == Kind::File);
        if hidden.is_some_and(|hidden| hidden.would_mislead(to)) {
            return Objections::from(Some(Obstacle::split_index(to))).ruling(Action::Write);
        }
        let checked = if let Some(index) = hidden.and_then(|hidden| hidden.restore(from, to)) {
            self.index_time.set(index.modified);
            Some(index.bytes)
        } else {
            (kind == Kind::File && self.is_judged_by_content(to))
                .then(|| harmless_content(to, &any_length::content(from).ok()?, &self.spec))
                .flatten()
        };
        // A file passes as harmless only if the very bytes that were checked are installed.
        match checked.filter(|_| self.on_rename(from, to, kind, true).is_empty()) {
            Some(bytes) => Ruling::Install(bytes),
            None if kind == Kind::Dir => self
                .on_rename(from, to, kind, false)
                .and(self.on_contents(from, to))
                .ruling_on_move(from, to),
            None => self.on_rename(from, to, kind, false).ruling(Action::Write),
        }
    }

    fn on_rename(&self, from: &Path, to: &Path, kind: Kind, is_harmless: bool) -> Objections {
        let mut found = self.on_remove(from, kind);
        if let Some(replaced) = any_length::metadata(to).ok().filter(|_| !is_harmless) {
            found = found.and(self.on_remove(to, any_length::kind_of(replaced.file_type())));
        }
        found.and(self.on_create(to, kind, || {
            is_harmless || self.repositories.may_arrive(from, to, Path::new(""), kind)
        }))
    }

    /// Moving a folder removes all that is in it from one place, and creates it in another.
    fn on_contents(&self, from: &Path, to: &Path) -> Objections {
        let mut found = Objections::default();
        let mut pending = vec![from.to_owned()];
        while let Some(dir) = pending.pop() {
            let entries = match any_length::entries(&dir) {
                Ok(entries) => entries,
                Err(_) if self.may_move_unseen(&dir, from, to) => continue,
                Err(_) => return Some(Obstacle::unreadable_folder(&dir)).into(),
            };
            for (path, kind) in entries {
                let inside = path.strip_prefix(from).unwrap_or(&path);
                let arrival = self.on_create(&to.join(inside), kind, || {
                    self.repositories.may_arrive(from, to, inside, kind)
                });
                found = found.and_new_causes(self.on_remove(&path, kind).and(arrival));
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
        let moved: std::path::PathBuf =
            to.join(dir.strip_prefix(from).unwrap_or(dir)).components().collect();
        self.walls.is_alike_inside(dir, &moved)
            && role_of(dir).is_none()
            && role_of(&moved).is_none()
    }
}

impl Judge for CellJudge {
    fn write(&self, write: Write<'_>) -> Ruling {
        let repositories = &self.repositories;
        repositories.forget_pending();
        self.index_time.take();
        let found = match write {
            Write::Create(path, kind) => {
                self.on_create(path, kind, || repositories.may_create(path, kind))
            }
            Write::Modify(path) => {
                self.on_change(path, Kind::File, || repositories.may_modify(path))
            }
            Write::Metadata(path, kind) => {
                self.on_change(path, kind, || repositories.may_change_mode(path))
            }
            Write::Remove(path, kind) => self.on_remove(path, kind),
            Write::Rename(from, to, kind) => return self.rename(from, to, kind),
        };
        found.ruling(Action::Write)
    }

    fn read(&self, path: &Path) -> Ruling {
        Objections::from(self.walls.deny_on_read(path, false)).ruling(Action::Read)
    }

    fn prepare(&mut self, _: Write<'_>) -> io::Result<()> {
        self.repositories.prepare()
    }

    fn done(&mut self, write: Write<'_>) {
        self.repositories.note(write);
        if let (Write::Rename(_, index, _), Some(time)) = (write, self.index_time.take()) {
            // It has just been written, so this fails only if the host has replaced it with its own.
            let _ = open_regular(index).and_then(|index| index.set_modified(time));
        }
    }

    fn stages(&self, write: Write<'_>) -> bool {
        let (Write::Create(path, Kind::File) | Write::Modify(path)) = write else { return false };
        role_of(path).is_some_and(|(role, _)| role.is_passing())
            && self.is_judged_by_content(path)
            && self.on_change(path, Kind::File, || true).is_empty()
    }

    fn staged_content(&self, path: &Path, content: &[u8]) -> Ruling {
        match harmless_content(path, content, &self.spec) {
            Some(bytes) => Ruling::Install(bytes),
            None => Objections::from(Some(Obstacle::dropped_write(
                path, "git on the host would run what it names",
            )))
            .ruling(Action::Write),
        }
    }

    fn note_on_dropped(&self, path: &Path, error: &io::Error) -> Vec<u8> {
        Note {
            action: Action::Write,
            obstacle: Obstacle::dropped_write(path, error),
            is_move: false,
        }
        .encode()
    }

    fn has_substitutes(&self) -> bool {
        self.hidden_from_git.is_some()
    }

    fn may_substitute(&self, name: &[u8]) -> bool {
        hidden_from_git::may_be_wanted(name)
    }

    fn substitute(&mut self, reading: Reading<'_>) -> Option<Substitute> {
        self.hidden_from_git.as_mut()?.substitute(&reading, &self.walls)
    }

    fn is_lock(&self, path: &Path) -> bool {
        path.extension().is_some_and(|end| end == "lock") && is_inside_dot_git(path)
    }

    fn is_generated(&self, path: &Path) -> bool {
        let root = self.spec.grant_of(path).map(|grant| grant.path.as_path());
        let inside = root.and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path);
        inside.iter().any(|name| GENERATED_DIRS.iter().any(|generated| name == *generated))
    }

    fn is_worth_listing(&self, path: &Path) -> bool {
        !is_inside_dot_git(path)
    }

    fn exec(&self, names: &[OsString], arguments: &[OsString]) -> Ruling {
        Objections::from(self.walls.rule_on_exec(names, arguments)).ruling(Action::Exec)
    }
}
