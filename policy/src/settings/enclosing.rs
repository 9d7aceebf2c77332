//! The restrictions of the repositories that a working directory is only a part of.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::json;
use super::{Layer, Origin, Scope};
use crate::locations::Locations;
use crate::problem::{Problem, ProblemKind};

const FILES: [&str; 2] = [".claude/settings.local.json", ".claude/settings.json"];
const ONLY_RESTRICTIONS: &str = "only the rules of an enclosing repository hold in its subfolder";

impl Locations {
    /// The settings files at the root of each repository above the working directory, with that root.
    ///
    /// The nearest repository would not do: a command could shed the rules with `git init`.
    pub fn enclosing_files(&self) -> Vec<(&Path, PathBuf)> {
        let roots = self.workdir.ancestors().skip(1).filter(|dir| self.is_enclosing_root(dir));
        roots.flat_map(|root| FILES.map(|name| (root, root.join(name)))).collect()
    }

    fn is_enclosing_root(&self, dir: &Path) -> bool {
        let Ok(dot_git) = dir.join(".git").symlink_metadata() else { return false };
        let is_ours = self.workdir.metadata().is_ok_and(|workdir| workdir.uid() == dot_git.uid());
        let anyone_could_make_it = dir.metadata().is_ok_and(|dir| dir.mode() & 0o002 != 0);
        (is_ours || !anyone_could_make_it)
            // In a home folder under git, these are the user's settings.
            && dir != self.home
            // Such a worktree has its own copy of the files.
            && !self.workdir.starts_with(dir.join(".claude/worktrees"))
    }
}

/// One of [`Locations::enclosing_files`], with its paths starting at `root`.
pub(super) fn layers(
    file: &Path,
    root: &Path,
    locations: &Locations,
) -> Result<Vec<Layer>, Problem> {
    let Some(settings) = json::read(file)? else { return Ok(Vec::new()) };
    let at_root = Locations { workdir: root.into(), ..locations.clone() };
    let origin = Origin::of_file(Scope::Project, file, &at_root);
    let mut layers = Layer::read(&origin, &settings, &at_root);
    for layer in &mut layers {
        let had_hooks = !layer.widenings.hooks.is_empty() || !layer.hook_problems.is_empty();
        layer.keep_only_restrictions(ONLY_RESTRICTIONS);
        (layer.default_mode, layer.default_mode_is_auto) = (None, false);
        // Its grants were written for work at the root, and are no mistake here. A hook may restrict.
        layer.problems.retain(|problem| {
            !matches!(problem.kind, ProblemKind::Ignored | ProblemKind::BrokenGrant)
        });
        layer.ignore(&[("hooks", had_hooks)], ONLY_RESTRICTIONS);
    }
    Ok(layers)
}
