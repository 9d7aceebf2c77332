//! The matches of a Read deny that do not bind a process: templates, and files of installed packages.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{PathPattern, Segment};

const TEMPLATE_ENDINGS: [&str; 4] = [".example", ".sample", ".template", ".dist"];
const PACKAGE_DIRS: [&str; 3] = ["node_modules", "site-packages", "dist-packages"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Spared {
    pub templates: bool,
    pub packages: bool,
}

fn is_package_dir(name: &[u8]) -> bool {
    PACKAGE_DIRS.iter().any(|dir| dir.as_bytes() == name)
}

impl PathPattern {
    /// Stops matching what its author is unlikely to have meant. `roots` are the working directories.
    pub fn spare(&mut self, roots: &[PathBuf]) {
        let is_by_name_alone = match &self.segments[..] {
            [Segment::AnyDepth, names @ ..] => names.iter().all(|segment| match segment {
                Segment::AnyDepth => false,
                Segment::Name(name) => !is_package_dir(name.as_bytes()),
                _ => true,
            }),
            _ => false,
        };
        self.spared = Spared {
            templates: !self.dir_only
                && matches!(self.segments.last(), Some(Segment::Stars(_) | Segment::Glob(_))),
            // A project that itself lies among packages is still a project.
            packages: is_by_name_alone
                && roots.iter().any(|root| root.starts_with(&self.base))
                && !roots.iter().any(|root| self.has_package_dir_in(root)),
        };
    }

    /// Whether some template is spared. None is by `*.pem`, which matches none.
    pub fn spares_templates(&self) -> bool {
        let ends_in_wildcard = |last: &Segment| last.plain_parts().last() == Some(&"");
        self.spared.templates && self.segments.last().is_some_and(ends_in_wildcard)
    }

    pub fn spares_packages(&self) -> bool {
        self.spared.packages
    }

    /// Whether to pass over a match of the first `end` bytes of `path`.
    pub(super) fn spares(&self, path: &Path, is_dir: bool, end: usize) -> bool {
        let bytes = path.as_os_str().as_bytes();
        let is_template = || end == bytes.len() && !is_dir && self.matches_only_as_template(path);
        let is_in_package = || {
            let matched = Path::new(std::ffi::OsStr::from_bytes(&bytes[..end]));
            // The folder above the names that the pattern matched.
            let above = matched.ancestors().nth(self.segments.len() - 1);
            above.is_some_and(|above| self.has_package_dir_in(above))
        };
        (self.spared.templates && is_template()) || (self.spared.packages && is_in_package())
    }

    /// Whether nothing inside `dir` can match, unless `dir` itself does.
    pub(super) fn spares_all_inside(&self, dir: &Path) -> bool {
        self.spared.packages && self.has_package_dir_in(dir)
    }

    /// The patterns of a gitignore file that would bring the spared files back.
    pub(super) fn spared_in_gitignore(&self) -> Vec<u8> {
        let templates = TEMPLATE_ENDINGS.map(|ending| format!("!*{ending}\n"));
        let packages = PACKAGE_DIRS.map(|dir| format!("!**/{dir}/**\n"));
        let templates = templates.into_iter().filter(|_| self.spared.templates);
        let lines = templates.chain(packages.into_iter().filter(|_| self.spared.packages));
        lines.collect::<String>().into_bytes()
    }

    fn has_package_dir_in(&self, path: &Path) -> bool {
        self.names_below_base(path)
            .is_some_and(|mut names| names.any(|(name, _)| is_package_dir(name.as_bytes())))
    }

    /// The wildcard must match the ending by chance, as it would any other: `*.dist` means what it says.
    fn matches_only_as_template(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = TEMPLATE_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending));
        stem.zip(self.segments.last())
            .is_some_and(|(stem, last)| last.matches(&format!("{stem}.\u{1}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::Anchors;

    #[test]
    fn only_what_a_rule_matches_by_chance_is_spared() {
        for (workdir, pattern, path, is_spared) in [
            ("/w", ".env.*", "a/.env.example", true),
            ("/w", ".env*", ".env.local.dist", true),
            ("/w", ".env.*", ".env.example.bak", false),
            ("/w", ".env.*", ".env.example/key", false),
            ("/w", ".env.example", ".env.example", false),
            ("/w", "*.dist", "config.dist", false),
            ("/w", "*sample*", "a.sample", false),
            ("/w", "secrets/**", "secrets/key.example", false),
            ("/w", "**/*.pem", "v/lib/site-packages/certifi/cacert.pem", true),
            ("/w", "**/*token*", "node_modules/jsonwebtoken/index.js", true),
            ("/w", "secrets/**", "site-packages/azure/secrets/a.py", true),
            ("/w", "secrets/**", "secrets/node_modules/a/secrets/b", false),
            ("/w", "**/*.pem", "my_node_modules/a.pem", false),
            ("/w", "node_modules/**", "node_modules/a/node_modules/b", false),
            ("/w", "**/node_modules/*.pem", "node_modules/a/node_modules/b.pem", false),
            ("/w", "/node_modules/**/*.pem", "node_modules/a/b.pem", false),
            ("/w", "app/**/*.pem", "app/node_modules/a/b.pem", false),
            ("/w", "*", "node_modules/a", false),
            ("/node_modules/w", ".env", ".env", false),
            ("/node_modules/w", "//**/.env", ".env", false),
        ] {
            let workdir = Path::new(workdir);
            let anchors = Anchors { workdir, slash: workdir, home: Path::new("/home") };
            let (mut parsed, path) =
                (PathPattern::parse(pattern, &anchors, true).unwrap(), workdir.join(path));
            assert!(parsed.matches(&path, false), "{pattern} {path:?}");
            parsed.spare(&[workdir.into()]);
            assert_eq!(!parsed.matches(&path, false), is_spared, "{pattern} {path:?}");
        }
    }
}
