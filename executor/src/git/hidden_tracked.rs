//! Keeps git from reading a hidden file that was written in the same second as the index, as each
//! file of a fresh clone is.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::OFlags;
use toolcell_policy::Walls;

use crate::cell::Cell;
use crate::cell::instance::Instance;
use crate::files::open_exactly;
use crate::git::index::{Index, Stamp, stamp};
use crate::git::repository::work_tree_of;
use crate::leftovers::Staging;
use crate::lock;

/// Each index as it was last seen.
#[derive(Default)]
pub(crate) struct SeenIndexes(Mutex<HashMap<PathBuf, Stamp>>);

impl Cell {
    /// Call it before a command that may write. Unless an index has changed, it costs one `stat` for
    /// each repository that has a hidden file.
    pub(crate) async fn prepare_indexes(&self, instance: &Instance) {
        let spec = &self.rules.layout.spec;
        let walls = self.rules.policy.walls();
        for (path, hidden_file) in instance.sandbox.records().await {
            let Ok(now) = path.symlink_metadata().as_ref().map(stamp) else { continue };
            // Commands write the pointers that led here, so do only what a command could.
            let may_change = || {
                spec.grant_of(&path).is_some_and(|grant| grant.writable)
                    && walls.rule_on_write(&path, false).is_none()
            };
            if lock(&self.indexes.0).get(&path) == Some(&now) || !may_change() {
                continue;
            }
            let repair = Repair {
                index: path.clone(),
                hidden_file,
                walls: walls.clone(),
                has_stand_ins: spec.shared.is_none(),
                user_dir: self.rules.user_dir.clone(),
            };
            // If the host's git holds the lock, the next command tries again.
            if let Ok(Ok(())) = tokio::task::spawn_blocking(|| repair.run()).await {
                lock(&self.indexes.0).insert(path, now);
            }
        }
    }
}

struct Repair {
    index: PathBuf,
    /// Any one in its work tree.
    hidden_file: PathBuf,
    walls: Walls,
    has_stand_ins: bool,
    user_dir: Option<PathBuf>,
}

impl Repair {
    fn run(self) -> io::Result<()> {
        let Some((index, root)) = Index::read(&self.index).zip(work_tree_of(&self.hidden_file))
        else {
            return Ok(());
        };
        let if_hidden = |name: &Path| {
            let file = root.join(name);
            self.walls.deny_on_read(&file, false)?;
            open_exactly(&file, OFlags::PATH | OFlags::NOFOLLOW).ok()?.metadata().ok()
        };
        let patched =
            if self.has_stand_ins { index.backdate(if_hidden) } else { index.postdate(if_hidden) };
        let Some(patched) = patched else { return Ok(()) };
        patched.store(&Staging::beside(&self.index, self.user_dir.as_deref()))
    }
}
