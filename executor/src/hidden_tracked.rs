//! Keeps git from reading a hidden file that was written in the same second as the index, as each
//! file of a fresh clone is.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use toolcell_policy::{Walls, normalize};

use crate::git_index::{Index, Stamp, stamp};
use crate::lock;
use crate::repository::Repository;
use crate::rulebook::Rulebook;

/// A work tree, and where its index is.
#[derive(Clone)]
struct Tree {
    root: PathBuf,
    index: PathBuf,
    /// The folder with all of its submodules' indexes.
    history: PathBuf,
}

/// The repositories of a cell that has hidden files, each with its index as it was last seen.
#[derive(Default)]
pub(crate) struct Indexes {
    walls: Arc<Walls>,
    trees: Vec<(Tree, Mutex<Option<Stamp>>)>,
}

impl Indexes {
    pub fn of(rules: &Rulebook) -> Self {
        if rules.layout.spec.covers.is_none() {
            return Self::default();
        }
        let tree_at = |root: &PathBuf| {
            let history = Repository::at(root).elsewhere.unwrap_or_else(|| root.join(".git"));
            let index = Repository::index_of(root).filter(|index| index.starts_with(&history))?;
            Some((Tree { root: root.clone(), index, history }, Mutex::default()))
        };
        Self {
            walls: Arc::new(rules.policy.walls().clone()),
            trees: rules.policy.working_dirs().iter().filter_map(tree_at).collect(),
        }
    }

    /// Call it before a command that may write. It costs one `stat` unless an index has changed.
    pub async fn prepare(&self) {
        for (tree, seen) in &self.trees {
            let now = tree.index.symlink_metadata().ok().as_ref().map(stamp);
            if *lock(seen) != now {
                let (tree, walls) = (tree.clone(), Arc::clone(&self.walls));
                // If the host's git holds the lock, the next command tries again.
                if let Ok(true) =
                    tokio::task::spawn_blocking(move || tree.backdate_with_submodules(&walls)).await
                {
                    *lock(seen) = now;
                }
            }
        }
    }
}

impl Tree {
    /// Returns whether all is done.
    fn backdate_with_submodules(self, walls: &Walls) -> bool {
        let (mut seen, mut is_done) = (HashSet::from([self.index.clone()]), true);
        let mut pending = vec![(self.root.clone(), self.index)];
        while let Some((root, path)) = pending.pop() {
            let may_change = walls.rule_on_write(&path, false).is_none();
            let Some(index) = Index::read(&path).filter(|_| may_change) else { continue };
            pending.extend(index.submodules().into_iter().filter_map(|name| {
                let root =
                    Some(normalize(&root.join(name))).filter(|dir| dir.starts_with(&root))?;
                // Commands write these pointers, which must not lead toolcell to another repository.
                let path =
                    Repository::index_of(&root).filter(|path| path.starts_with(&self.history))?;
                seen.insert(path.clone()).then_some((root, path))
            }));
            let is_hidden = |name: &Path| walls.deny_on_read(&root.join(name), false).is_some();
            is_done &= index.backdate(is_hidden).is_ok();
        }
        is_done
    }
}
