//! The policy's voice inside a cell: it answers the broker and the exec gate, and chooses the covers.

mod covers;
mod git;

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};
use toolcell_policy::{Obstacle, Verdict, Walls};
use toolcell_sandbox::{Judge, Kind, Ruling, Spec, Write};

pub(crate) use self::covers::CoverRules;
use self::git::Repositories;
use crate::call::result::Action;

/// A ruling's explanation, on its way to the server.
#[derive(Serialize, Deserialize)]
pub(crate) struct Note {
    pub action: Action,
    pub obstacle: Obstacle,
}

struct CellJudge {
    spec: Spec,
    walls: Walls,
    repositories: Repositories,
}

pub(crate) fn new(spec: &Spec) -> Option<Box<dyn Judge>> {
    let walls = serde_json::from_slice(&spec.rules).ok()?;
    Some(Box::new(CellJudge { spec: spec.clone(), walls, repositories: Repositories::default() }))
}

fn ruling(action: Action, obstacle: Option<Obstacle>) -> Ruling {
    let Some(obstacle) = obstacle else { return Ruling::Allow };
    let verdict = obstacle.verdict;
    let note = serde_json::to_vec(&Note { action, obstacle }).unwrap_or_default();
    if verdict == Verdict::Ask { Ruling::Ask(note) } else { Ruling::Refuse(note) }
}

/// The first deny, or else the first question.
fn strictest(obstacles: impl IntoIterator<Item = Option<Obstacle>>) -> Option<Obstacle> {
    obstacles
        .into_iter()
        .flatten()
        .reduce(|first, next| if next.verdict > first.verdict { next } else { first })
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
    fn obstacle(
        &self,
        path: &Path,
        kind: Kind,
        is_git_safe: impl FnOnce() -> bool,
    ) -> Option<Obstacle> {
        // A link may stand for a folder.
        self.walls.rule_on_write(path, kind != Kind::File).or_else(|| {
            self.spec.grant_of(path)?;
            self.walls
                .guard_outside_git(path)
                .or_else(|| (!is_git_safe()).then(|| self.walls.git_guard(path))?)
        })
    }

    fn on_create(
        &self,
        path: &Path,
        kind: Kind,
        is_git_safe: impl FnOnce() -> bool,
    ) -> Option<Obstacle> {
        // Through a link here, a restricted path would lead to a file that anyone may write.
        let redirects = (kind == Kind::Link).then(|| self.walls.restriction_below(path)).flatten();
        strictest([self.obstacle(path, kind, is_git_safe), redirects])
    }

    fn on_remove(&self, path: &Path, kind: Kind) -> Option<Obstacle> {
        self.on_create(path, kind, || self.repositories.may_remove(path))
    }

    fn rename(&self, from: &Path, to: &Path, kind: Kind) -> Ruling {
        let checked = (kind == Kind::File && self.spec.grant_of(to).is_some())
            .then(|| git::checked_config(from, to, &self.spec))
            .flatten();
        let replaced = to.symlink_metadata().ok().filter(|_| checked.is_none());
        let obstacle = strictest([
            self.on_remove(from, kind),
            replaced.and_then(|old| self.on_remove(to, kind_of(old.file_type()))),
            self.on_create(to, kind, || {
                checked.is_some() || self.repositories.may_arrive(from, to, Path::new(""), kind)
            }),
            (kind == Kind::Dir).then(|| self.on_contents(from, to)).flatten(),
        ]);
        match (obstacle, checked) {
            (None, Some(bytes)) => Ruling::Install(bytes),
            (obstacle, _) => ruling(Action::Write, obstacle),
        }
    }

    /// Moving a folder removes all that is in it from one place, and creates it in another.
    fn on_contents(&self, from: &Path, to: &Path) -> Option<Obstacle> {
        let mut found = None;
        let mut pending = vec![from.to_owned()];
        while let Some(dir) = pending.pop() {
            let Ok(entries) =
                std::fs::read_dir(&dir).and_then(Iterator::collect::<Result<Vec<_>, _>>)
            else {
                return Some(Obstacle::unreadable_folder(&dir));
            };
            for entry in entries {
                let path = entry.path();
                let kind = entry.file_type().map_or(Kind::Dir, kind_of);
                let inside = path.strip_prefix(from).unwrap_or(&path);
                let arrival = self.on_create(&to.join(inside), kind, || {
                    self.repositories.may_arrive(from, to, inside, kind)
                });
                found = strictest([found, self.on_remove(&path, kind), arrival]);
                if found.as_ref().is_some_and(|obstacle| obstacle.verdict == Verdict::Deny) {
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
        let obstacle = match write {
            Write::Create(path, kind) => {
                self.on_create(path, kind, || repositories.may_create(path, kind))
            }
            Write::Modify(path) => {
                self.obstacle(path, Kind::File, || repositories.may_modify(path))
            }
            Write::Metadata(path, kind) => {
                self.obstacle(path, kind, || repositories.may_change_mode(path))
            }
            Write::Remove(path, kind) => self.on_remove(path, kind),
            Write::Rename(from, to, kind) => return self.rename(from, to, kind),
        };
        ruling(Action::Write, obstacle)
    }

    fn read(&self, path: &Path) -> Ruling {
        ruling(Action::Read, self.walls.deny_on_read(path, false))
    }

    fn done(&mut self, write: Write<'_>) {
        self.repositories.note(write);
    }

    fn is_worth_listing(&self, path: &Path) -> bool {
        !path.to_string_lossy().contains("/.git/")
    }

    fn exec(&self, names: &[OsString], arguments: &[OsString]) -> Ruling {
        ruling(Action::Exec, self.walls.rule_on_exec(names, arguments))
    }
}
