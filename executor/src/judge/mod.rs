//! The policy's voice inside a cell: it answers the broker and the exec gate, and chooses the covers.

mod covers;
mod git;
mod objections;

use std::ffi::OsString;
use std::path::Path;

use toolcell_policy::{Obstacle, Walls};
use toolcell_sandbox::{Judge, Kind, Ruling, Spec, Write};

pub(crate) use self::covers::CoverRules;
use self::git::Repositories;
pub(crate) use self::objections::Note;
use self::objections::Objections;
use crate::call::result::Action;

struct CellJudge {
    spec: Spec,
    walls: Walls,
    repositories: Repositories,
}

pub(crate) fn new(spec: &Spec) -> Option<Box<dyn Judge>> {
    let walls = serde_json::from_slice(&spec.rules).ok()?;
    Some(Box::new(CellJudge { spec: spec.clone(), walls, repositories: Repositories::default() }))
}

fn kind_of(metadata: std::fs::FileType) -> Kind {
    match (metadata.is_dir(), metadata.is_symlink()) {
        (true, _) => Kind::Dir,
        (_, true) => Kind::Link,
        _ => Kind::File,
    }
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

    fn rename(&self, from: &Path, to: &Path, kind: Kind) -> Ruling {
        let checked = (kind == Kind::File && self.spec.grant_of(to).is_some())
            .then(|| git::checked_config(from, to, &self.spec))
            .flatten();
        // A config passes as harmless only if the very bytes that were checked are installed.
        match checked.filter(|_| self.on_rename(from, to, kind, true).is_empty()) {
            Some(bytes) => Ruling::Install(bytes),
            None if kind == Kind::Dir => self
                .on_rename(from, to, kind, false)
                .and(self.on_contents(from, to))
                .ruling_on_move(from, to),
            None => self.on_rename(from, to, kind, false).ruling(Action::Write),
        }
    }

    fn on_rename(
        &self,
        from: &Path,
        to: &Path,
        kind: Kind,
        is_harmless_config: bool,
    ) -> Objections {
        let mut found = self.on_remove(from, kind);
        if let Some(replaced) = to.symlink_metadata().ok().filter(|_| !is_harmless_config) {
            found = found.and(self.on_remove(to, kind_of(replaced.file_type())));
        }
        found.and(self.on_create(to, kind, || {
            is_harmless_config || self.repositories.may_arrive(from, to, Path::new(""), kind)
        }))
    }

    /// Moving a folder removes all that is in it from one place, and creates it in another.
    fn on_contents(&self, from: &Path, to: &Path) -> Objections {
        let mut found = Objections::default();
        let mut pending = vec![from.to_owned()];
        while let Some(dir) = pending.pop() {
            let Ok(entries) =
                std::fs::read_dir(&dir).and_then(Iterator::collect::<Result<Vec<_>, _>>)
            else {
                return Some(Obstacle::unreadable_folder(&dir)).into();
            };
            for entry in entries {
                let path = entry.path();
                let kind = entry.file_type().map_or(Kind::Dir, kind_of);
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
}

impl Judge for CellJudge {
    fn write(&self, write: Write<'_>) -> Ruling {
        let repositories = &self.repositories;
        repositories.forget_pending();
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

    fn done(&mut self, write: Write<'_>) {
        self.repositories.note(write);
    }

    fn is_worth_listing(&self, path: &Path) -> bool {
        !path.to_string_lossy().contains("/.git/")
    }

    fn exec(&self, names: &[OsString], arguments: &[OsString]) -> Ruling {
        Objections::from(self.walls.rule_on_exec(names, arguments)).ruling(Action::Exec)
    }
}
