//! The judge. It runs in the cell's init, and tells the broker whether a write or an `exec` is allowed,
//! refused, or a question for the user. `writes.rs` has the main case.

mod checkouts;
mod created;
mod disposable;
mod git;
mod git_roles;
mod half_done;
mod hidden_from_git;
mod long_paths;
mod obstacles;
mod own_files;
mod programs;
mod staging;
mod stand_ins;
mod writes;

use std::cell::RefCell;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use toolcell_policy::{Obstacle, Walls};
use toolcell_sandbox::{
    Actor, Archive, Blank, Detail, Judge, Reading, Recorder, Ruling, Spec, Stage, Staged,
    Substitute, Write,
};

use self::checkouts::Checkouts;
use self::created::{Created, Move};
use self::disposable::Tracked;
use self::git::Repositories;
use self::git_roles::holds_text;
use self::hidden_from_git::HiddenFromGit;
pub use self::hidden_from_git::USER_EXCLUDES;
use self::obstacles::Obstacles;
pub use self::obstacles::{Effect, Note, Scope};
use self::own_files::OwnFiles;
use self::programs::is_named_git;
pub use self::stand_ins::StandInRules;
use crate::fs::open_regular;
use crate::generated::is_in_generated_dir;
use crate::git::ignored::IgnoreFiles;
use crate::git::repository::work_tree_of;
use crate::history::StepRecorder;
use crate::result::Action;

struct RuleJudge {
    spec: Spec,
    walls: Walls,
    /// For the entries that the cell makes in folders of its own.
    own_walls: Walls,
    repositories: Repositories,
    checkouts: Checkouts,
    hidden_from_git: Option<HiddenFromGit>,
    /// Whether any rule could be lifted for what the cell has made. If not, that is not followed.
    follows_origins: bool,
    made: Created,
    own_files: OwnFiles,
    ignore_files: IgnoreFiles,
    tracked: Tracked,
    pending: RefCell<Pending>,
    /// The last path that met no rule and no guard, and whether as a folder. One change is judged several
    /// times, and the next is often to the same file.
    last_unruled: RefCell<(OsString, bool)>,
}

/// What was found out while a change was judged, and is acted on once it has been made.
#[derive(Default)]
struct Pending {
    /// The denied names that it touches, and that are the cell's own.
    own_entries: Vec<PathBuf>,
    /// An exchange has two.
    moves: Vec<Move>,
    /// The time to give the index that it stores.
    index_time: Option<SystemTime>,
    /// Whether it passes only as a part of a checkout.
    is_checkout: bool,
}

pub(crate) fn new(spec: &Spec) -> Option<Box<dyn Judge>> {
    let walls: Walls = serde_json::from_slice(&spec.rules).ok()?;
    Some(Box::new(RuleJudge {
        spec: spec.clone(),
        own_walls: walls.for_own_files(),
        repositories: Repositories::default(),
        checkouts: Checkouts::new(walls.roots()),
        hidden_from_git: HiddenFromGit::new(spec),
        follows_origins: !walls.is_strict() && (spec.gates_exec || spec.covers.is_some()),
        made: Created::default(),
        own_files: OwnFiles::default(),
        ignore_files: IgnoreFiles::default(),
        tracked: Tracked::default(),
        pending: RefCell::default(),
        last_unruled: RefCell::default(),
        walls,
    }))
}

fn is_inside_dot_git(path: &Path) -> bool {
    holds_text(path, b"/.git/")
}

fn paths_of(write: Write<'_>) -> impl Iterator<Item = &Path> {
    let (first, second) = match write {
        Write::Create(path, _)
        | Write::Modify(path)
        | Write::Metadata(path, _)
        | Write::Remove(path, _) => (path, None),
        Write::Rename(from, to, _) => (from, Some(to)),
    };
    [first].into_iter().chain(second)
}

fn blank_of(walls: &Walls, path: &Path) -> Option<Blank> {
    if let Some(copy) = walls.masked_copy(path) {
        return Some(Blank::new(copy.into(), Vec::new()));
    }
    let (text, obstacle) = walls.blank_for(path)?;
    let note = Note { effect: Effect::Blank, ..Note::new(Action::Read, obstacle) };
    Some(Blank::new(text.into(), note.encode()))
}

/// Whether a masked file lies outside any work tree, so that git can be shown its copy too.
fn is_masked_outside_git(walls: &Walls, path: &Path) -> bool {
    walls.masked_copy(path).is_some() && work_tree_of(path).is_none()
}

impl RuleJudge {
    fn begin(&self) {
        self.repositories.forget_pending();
        self.pending.take();
    }

    fn note_origin(&mut self, write: Write<'_>) {
        let pending = self.pending.get_mut();
        match write {
            Write::Create(path, _) if self.spec.grant_of(path).is_some() => self.made.created(path),
            Write::Remove(path, _) => self.made.removed(path),
            Write::Rename(from, to, _)
                if self.spec.grant_of(to).is_some() && !pending.moves.is_empty() =>
            {
                self.made.moved(from, to, pending.moves.remove(0));
            }
            _ => {}
        }
        for path in std::mem::take(&mut pending.own_entries) {
            self.own_files.written(&path);
        }
    }
}

impl Judge for RuleJudge {
    fn write(&self, write: Write<'_>) -> Ruling {
        self.begin();
        match write {
            Write::Rename(from, to, kind) => self.rename(from, to, kind),
            _ => self.on_write(write).ruling(Action::Write),
        }
    }

    fn write_by(&self, actor: &mut dyn Actor, write: Write<'_>, detail: Detail<'_>) -> Ruling {
        match write {
            Write::Rename(from, to, kind) if detail == Detail::OtherHalf => {
                self.rename(from, to, kind)
            }
            Write::Rename(..) => self.write(write),
            _ => {
                self.begin();
                self.on_write_by(actor, write, detail)
            }
        }
    }

    fn note_on_read_only(&self, actor: &mut dyn Actor, write: Write<'_>) -> Option<Vec<u8>> {
        self.on_read_only_checkout(actor, write).map(|note| note.encode())
    }

    fn note_on_udp(&self) -> Option<Vec<u8>> {
        let note = Note::new(Action::Connect, toolcell_policy::Obstacle::udp_needs_namespaces());
        Some(Note { effect: Effect::NoUdp, ..note }.encode())
    }

    fn read(&self, path: &Path) -> Ruling {
        Obstacles::from(self.deny_on_read(path, false)).ruling(Action::Read)
    }

    fn blank_for(&self, actor: &mut dyn Actor, path: &Path) -> Option<Blank> {
        // git would take the blank for the file's content.
        blank_of(&self.walls, path).filter(|_| {
            let is_git = actor.program().is_none_or(|program| is_named_git(&program));
            self.is_hidden(path) && (!is_git || is_masked_outside_git(&self.walls, path))
        })
    }

    fn is_own(&self, path: &Path) -> bool {
        self.own_files.has(path) && self.own_walls.deny_on_read(path, true).is_none()
    }

    fn prepare(&mut self, write: Write<'_>) -> io::Result<()> {
        for path in paths_of(write) {
            self.checkouts.before_change(path);
            if self.spec.gates_exec {
                self.ignore_files.keep(path);
            }
        }
        if let Write::Remove(path, _) = write {
            let pending = self.pending.get_mut();
            if pending.is_checkout {
                self.checkouts.keep(path)?;
            }
            // Forgotten only if the removal will succeed, which is not sure of a folder.
            if pending.own_entries.pop().is_some()
                && matches!(write, Write::Remove(_, toolcell_sandbox::Kind::File))
            {
                self.own_files.forget(path);
            }
        }
        self.repositories.prepare()
    }

    fn done(&mut self, write: Write<'_>) {
        self.repositories.note(write);
        self.checkouts.after_change(write);
        if self.follows_origins {
            self.note_origin(write);
        }
        if let (Write::Rename(_, index, _), Some(time)) =
            (write, self.pending.get_mut().index_time.take())
        {
            // It has just been written, so this fails only if the host has replaced it with its own.
            let _ = open_regular(index).and_then(|index| index.set_modified(time));
        }
    }

    fn stage(&self, actor: &mut dyn Actor, write: Write<'_>, detail: Detail<'_>) -> Option<Stage> {
        self.begin();
        self.choose_stage(actor, write, detail)
    }

    fn puts_off_removal(&self, path: &Path) -> bool {
        self.may_come_back(path)
    }

    fn rule_on_staged(&self, staged: &Staged<'_>) -> Ruling {
        self.begin();
        self.on_staged(staged)
    }

    fn dropped(&mut self, path: &Path) -> bool {
        self.checkouts.put_back(path)
    }

    fn note_on_dropped(&self, path: &Path, error: &io::Error) -> Vec<u8> {
        let note = Note::new(Action::Write, Obstacle::dropped_write(path, error));
        Note { effect: Effect::Dropped, ..note }.encode()
    }

    fn has_substitutes(&self) -> bool {
        self.hidden_from_git.is_some()
    }

    fn may_substitute(&self, name: &[u8]) -> bool {
        hidden_from_git::may_be_wanted(name, &self.walls)
    }

    fn substitute(&mut self, reading: Reading<'_>) -> Option<Substitute> {
        self.hidden_from_git.as_mut()?.substitute(&reading, &self.walls)
    }

    fn recorder(&self, archive: Archive) -> io::Result<Box<dyn Recorder>> {
        let writable = self.spec.grants.iter().filter(|grant| grant.writable);
        let roots = writable.map(|grant| grant.path.clone()).collect();
        Ok(Box::new(StepRecorder::new(archive, roots)?))
    }

    fn is_lock(&self, path: &Path) -> bool {
        path.extension().is_some_and(|end| end == "lock") && is_inside_dot_git(path)
    }

    fn is_generated(&self, path: &Path) -> bool {
        let root = self.spec.grant_of(path).map(|grant| grant.path.as_path());
        is_in_generated_dir(root.and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path))
    }

    fn is_worth_listing(&self, path: &Path) -> bool {
        !is_inside_dot_git(path)
    }

    fn exec(&self, names: &[OsString], arguments: &[OsString]) -> Ruling {
        Obstacles::from(self.walls.rule_on_exec(names, arguments)).ruling(Action::Exec)
    }

    fn exec_by(&self, actor: &mut dyn Actor, names: &[OsString], arguments: &[OsString]) -> Ruling {
        self.on_exec(actor, names, arguments)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolcell_policy::{Locations, Policy, Sources};
    use toolcell_sandbox::{Grant, Kind, Limits, View};

    use super::*;

    /// A judge for a folder with a repository, and that folder.
    fn judge_with(deny: &[&str]) -> (Box<dyn Judge>, PathBuf, tempfile::TempDir) {
        let scratch = tempfile::tempdir().unwrap();
        let work = scratch.path().canonicalize().unwrap();
        for dir in [".git/hooks", "config/keys", "src"] {
            std::fs::create_dir_all(work.join(dir)).unwrap();
        }
        std::fs::write(work.join("config/keys/signing"), "made up").unwrap();
        let sources =
            Sources::given("test", json!({"permissions": {"deny": deny, "ask": ["Edit(*.lock)"]}}));
        let policy = Policy::load(&Locations::new(work.clone(), "/nonexistent".into()), &sources);
        let limits = Limits { memory_bytes: 1, processes: 1, cpus: 1, file_bytes: 1, tmp_bytes: 1 };
        let spec = Spec {
            grants: vec![Grant { path: work.clone(), writable: true }],
            rules: serde_json::to_vec(&policy.unwrap().walls_for_processes()).unwrap(),
            ..Spec::new("/nonexistent".into(), limits, View::Writable)
        };
        (new(&spec).unwrap(), work, scratch)
    }

    fn verdict(ruling: Ruling) -> &'static str {
        match ruling {
            Ruling::Allow | Ruling::Install(_) => "allow",
            Ruling::Ask(_) => "ask",
            Ruling::Refuse(_) => "deny",
        }
    }

    #[test]
    fn a_deny_comes_before_an_ask_and_a_guard_asks() {
        let (judge, work, _scratch) = judge_with(&["Edit(/src/**)", "Read(*.pem)"]);
        for (name, expected) in [
            ("notes", "allow"),
            ("a.lock", "ask"),
            ("src/a.lock", "deny"),
            ("a.pem", "deny"),
            (".git/index", "allow"),
            (".git/hooks/pre-commit", "ask"),
            (".git/hooks/a.sample", "allow"),
            (".mcp.json", "ask"),
        ] {
            assert_eq!(
                verdict(judge.write(Write::Create(&work.join(name), Kind::File))),
                expected,
                "{name}"
            );
        }
    }

    #[test]
    fn a_folder_cannot_carry_a_file_out_from_under_its_rule() {
        for (deny, expected) in
            [("Read(/config/keys/**)", "deny"), ("Read(/elsewhere/**)", "allow")]
        {
            let (judge, work, _scratch) = judge_with(&[deny]);
            let (from, to) = (work.join("config"), work.join("moved"));
            assert_eq!(verdict(judge.write(Write::Rename(&from, &to, Kind::Dir))), expected);
        }
    }

    #[test]
    fn a_program_is_judged_by_its_name_and_arguments() {
        let (judge, ..) = judge_with(&["Bash(git push *)"]);
        let exec = |line: &str| {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            verdict(judge.exec(&words[..1], &words[1..]))
        };
        assert_eq!(["/usr/bin/git -C . push", "git status"].map(exec), ["deny", "allow"]);
    }
}
