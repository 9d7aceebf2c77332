//! Where settings are found.

use std::path::{Path, PathBuf};

/// The folders that settings are found in and refer to. All are absolute and free of links.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Locations {
    /// The primary working directory.
    pub workdir: PathBuf,
    /// The user's home folder.
    pub home: PathBuf,
    /// The folder of the user's own settings.
    pub user_dir: PathBuf,
    /// The folder of the administrator's settings.
    pub managed_dir: PathBuf,
}

impl Locations {
    /// The standard places.
    pub fn new(workdir: PathBuf, home: PathBuf) -> Self {
        Self {
            workdir,
            user_dir: home.join(".claude"),
            home,
            managed_dir: "/etc/claude-code".into(),
        }
    }

    /// A `.git` above the project that anyone could have made, as in `/tmp`, does not count.
    pub(crate) fn local_file(&self) -> PathBuf {
        use std::os::unix::fs::MetadataExt;
        let owner = |path: &Path| path.symlink_metadata().map(|metadata| metadata.uid()).ok();
        let is_root = |dir: &&Path| {
            owner(&dir.join(".git")).is_some_and(|uid| Some(uid) == owner(&self.workdir))
        };
        let root = self.workdir.ancestors().find(is_root).unwrap_or(&self.workdir);
        root.join(".claude/settings.local.json")
    }
}
