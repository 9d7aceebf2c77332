//! Keeps git from reading a hidden file that was written in the same second as the index, as each
//! file of a fresh clone is.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::OFlags;

use crate::cell::Cell;
use crate::files::open_exactly;
use crate::git_index::{Index, Stamp, stamp};
use crate::instance::Instance;
use crate::lock;
use crate::repository::work_tree_of;

/// Each index as it was last seen.
#[derive(Default)]
pub(crate) struct SeenIndexes(Mutex<HashMap<PathBuf, Stamp>>);

impl Cell {
    /// Call it before a command that may write. Unless an index has changed, it costs one `stat` for
    /// each repository that has a hidden file.
    pub(crate) async fn prepare_indexes(&self, instance: &Instance) {
        let (spec, walls) = (&self.rules.layout.spec, self.rules.policy.walls());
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
            let (index, walls, has_stand_ins) =
                (path.clone(), walls.clone(), spec.shared.is_none());
            let backdate = move || {
                let Some((index, root)) = Index::read(&index).zip(work_tree_of(&hidden_file))
                else {
                    return Ok(());
                };
                let if_hidden = |name: &Path| {
                    let file = root.join(name);
                    walls.deny_on_read(&file, false)?;
                    open_exactly(&file, OFlags::PATH | OFlags::NOFOLLOW).ok()?.metadata().ok()
                };
                if has_stand_ins { index.backdate(if_hidden) } else { index.postdate(if_hidden) }
            };
            // If the host's git holds the lock, the next command tries again.
            if let Ok(Ok(())) = tokio::task::spawn_blocking(backdate).await {
                lock(&self.indexes.0).insert(path, now);
            }
        }
    }
}
