//! Keeps a checkout that meets a rule from doing harm. git goes on after a file that it cannot change,
//! and later takes the old version for the user's edit.
//!
//! Both are looked at when git locks its index, before it has changed anything.

use std::path::Path;

use toolcell_policy::{GitCommand, Obstacle};
use toolcell_sandbox::{Actor, Kind, Write};

use super::checkouts::blob_at;
use super::{Effect, Note, Obstacles, RuleJudge, is_inside_dot_git, long_paths};
use crate::git::index::{Entry, Index};
use crate::git::repository::{git_dir_of, read_index};
use crate::result::Action;

impl RuleJudge {
    pub(super) fn on_locking_index(&self, actor: &mut dyn Actor, lock: &Path) -> Obstacles {
        let mut found = Obstacles::default();
        let Some(git) = self.git_command_of(actor).filter(GitCommand::may_record_or_discard) else {
            return found;
        };
        // git has moved to the root of its work tree by now.
        let root = actor.locate(Path::new("."), true).ok().flatten();
        let root = root.filter(|root| git_dir_of(root).as_deref() == lock.parent());
        let Some((root, index)) = root.zip(read_index(&lock.with_file_name("index"))) else {
            return found;
        };
        let mut left_behind = self.checkouts.left_behind.borrow().clone();
        // Asked of a name that nothing can have, this tells whether the command takes in every file.
        let discards_all = git.may_discard(Path::new("\0"));
        let may_discard = |name: &Path| discards_all || (git.checks_out() && git.may_discard(name));
        index.entries(|name, entry| {
            if !left_behind.is_empty() {
                left_behind.remove(&root.join(name));
            }
            if index.is_unconfirmed(entry)
                && git.may_record(name)
                && self.is_stale(&index, entry, &root.join(name))
            {
                found.add(Obstacle::stale_file(&root.join(name)));
            } else if may_discard(name) {
                found.add_all(self.on_discarding(&index, entry, &root.join(name)));
            }
        });
        let is_taken_in = |path: &&std::path::PathBuf| {
            !git.is_commit()
                && long_paths::exists(path)
                && path.strip_prefix(&root).is_ok_and(|name| git.may_record(name))
        };
        for path in left_behind.iter().filter(is_taken_in) {
            found.add(Obstacle::stale_file(path));
        }
        found
    }

    /// git is changing a file in the part of its work tree that the cell can only read.
    pub(super) fn on_read_only_checkout(
        &self,
        actor: &mut dyn Actor,
        write: Write<'_>,
    ) -> Option<Note> {
        let (Write::Create(path, _) | Write::Remove(path, _)) = write else { return None };
        if is_inside_dot_git(path) || !self.is_checking_out(actor) {
            return None;
        }
        if matches!(write, Write::Remove(_, Kind::File | Kind::Link)) {
            self.checkouts.left_behind.borrow_mut().insert(path.into());
        }
        let note = Note::new(Action::Write, Obstacle::read_only_part(path));
        Some(Note { effect: Effect::HalfDoneCheckout, ..note })
    }

    fn is_read_only(&self, path: &Path) -> bool {
        self.spec.grant_of(path).is_some_and(|grant| !grant.writable)
    }

    /// Whether the file is an older version that the cell may not replace, or is missing.
    fn is_stale(&self, index: &Index, entry: Entry, path: &Path) -> bool {
        if !self.is_read_only(path) && self.on_change(path, Kind::File, || true).is_empty() {
            return false;
        }
        let is_older = |(content, is_link): (Vec<u8>, bool)| {
            !index.holds(entry, &content) && self.checkouts.has_held(path, Some(&content), is_link)
        };
        // git is told that a hidden file is unchanged.
        !long_paths::exists(path) || (!self.is_hidden(path) && blob_at(path).is_ok_and(is_older))
    }

    /// Tools discard changes after they have saved them, and do not bring them back if that fails halfway.
    fn on_discarding(&self, index: &Index, entry: Entry, path: &Path) -> Obstacles {
        let found = self.on_change(path, Kind::File, || true);
        let differs = || {
            long_paths::metadata(path)
                .is_ok_and(|file| !file.is_dir() && !index.describes(entry, &file))
                && blob_at(path).is_ok_and(|(content, _)| !index.holds(entry, &content))
        };
        if self.is_read_only(path) {
            let is_lost = !self.is_hidden(path) && differs();
            return is_lost.then(|| Obstacle::read_only_part(path)).into();
        }
        let is_refused =
            !found.is_empty() && !self.may_check_out(path, &found) && !self.is_hidden(path);
        if is_refused && differs() { found } else { Obstacles::default() }
    }
}
