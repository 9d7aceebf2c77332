//! What a cell in a subfolder sees of the repository around it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use toolcell_policy::{PathGrant, Policy};
use toolcell_sandbox::{Grant, SYSTEM_DIRS};

use super::git::repository::history_of;
use super::layout::{Layout, host_home, is_reserved};
use crate::model::{CellOptions, Error, Writes};

pub(crate) const WAY_TO_SEE_REPOSITORY: &str = "The user can show the whole repository, read-only and with git working, by with_repository (--with-repository).";

/// Why the repository at `root` is never shown to a cell in `workdir`.
fn why_never_shown(root: &Path, workdir: &Path) -> Option<&'static str> {
    let owner = |path: &Path| path.symlink_metadata().map(|entry| entry.uid()).ok();
    let holds = |dir: &str| Path::new(dir).starts_with(root);
    if host_home().is_some_and(|home| home.starts_with(root)) {
        Some("it holds your home folder")
    } else if is_reserved(root) || ["/tmp", "/var/tmp", "/dev/shm"].into_iter().any(holds) {
        Some("the cell has its own there")
    } else if SYSTEM_DIRS.iter().copied().any(holds) {
        Some("it holds a system folder")
    } else if owner(&root.join(".git")) != owner(workdir) {
        Some("it belongs to another user than the working directory")
    } else {
        None
    }
}

/// Lets `policy` read the work tree at `root`. Returns the grant of its history, which is for git alone
/// and so no part of the policy: a file tool still asks there.
pub(crate) fn show(
    root: &Path,
    options: &CellOptions,
    policy: &mut Policy,
) -> Result<PathGrant, Error> {
    let refuse = |why: &str| Error::InvalidOption {
        name: "with_repository",
        cause: format!("the repository at {} cannot be shown: {why}", root.display()),
    };
    if let Some(why) = why_never_shown(root, &policy.working_dirs()[0]) {
        return Err(refuse(why));
    }
    if let Some(source) = policy.forbids_read_paths() {
        return Err(refuse(&format!("{source} sets allowManagedReadPathsOnly")));
    }
    let history = history_of(root).ok_or_else(|| {
        refuse("its .git is a link, or names a repository that does not list this work tree")
    })?;
    policy.show_enclosing_folder(root);
    if options.writes == Some(Writes::Direct) {
        // With no broker to know them by their names, only listed paths are kept read-only.
        policy.guard(["hooks", "config"].map(|name| history.join(name)));
    }
    Ok(PathGrant { path: history, writable: true, is_explicit: true })
}

impl Layout {
    /// A repository in a system folder is seen without a grant, but as another user's, and the broker
    /// would not know it for a work tree.
    pub fn grant_repository(&mut self, root: &Path) {
        if self.spec.grant_of(root).is_none() {
            self.spec.grants.push(Grant { path: root.into(), writable: false });
        }
    }

    /// Notes the repository at `root`, above the working directory, if the cell does not see it.
    pub fn note_if_cut_off(&mut self, root: &Path) {
        if self.spec.grant_of(root).is_some() {
            return;
        }
        let mut warning = format!(
            "git will not find the repository at {}, which is outside the cell",
            root.display()
        );
        if why_never_shown(root, &self.workdir).is_none() {
            warning.push_str(
                "; with_repository (--with-repository) shows it read-only with git working, and \
                 additionalDirectories makes all of it writable",
            );
            self.unseen_repository = Some(root.into());
        }
        self.warnings.push(warning);
    }
}
