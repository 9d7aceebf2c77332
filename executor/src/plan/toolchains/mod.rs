//! Finds the user's toolchains and package caches, and adds them to a cell.
//!
//! Nothing is looked for in a folder that the cell can write, and below a toolchain's root no link is
//! followed: either could have been left by a command, to have the next cell show something else.

mod caches;
mod dotfiles;
mod gitconfig;
mod ssh_agent;
mod table;

use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use toolcell_guest::open_exactly;
use toolcell_policy::Walls;
use toolcell_sandbox::Grant;

pub(super) use self::table::CERTIFICATE_VARIABLES;
use self::table::{PROGRAM_DIRS, TOOLCHAINS, Toolchain, VERSION_VARIABLES};
use crate::model::{Caches, CellOptions, Error};
use crate::plan::Environment;
use crate::plan::ceiling::Bounds;
use crate::plan::environment::{path_in, search_path};
use crate::plan::layout::{Layout, host_home, is_reserved, is_system};

/// Folders of the home that hold everybody's secrets, so that neither they nor a parent is a toolchain.
const NEVER_SHOWN: [&str; 6] = [".ssh", ".aws", ".gnupg", ".config", ".cache", ".local/share"];

/// Adds the toolchains and caches that are wanted and allowed. Returns the variables that they need.
pub(super) fn add_toolchains(
    options: &CellOptions,
    layout: &mut Layout,
    walls: &Walls,
    has_ssh_agent: bool,
    bounds: Option<&Bounds<'_>>,
) -> Result<Environment, Error> {
    const WITHHELD: &str =
        "the toolchains and package caches outside its roots (see --share-toolchains)";
    let has_withheld = std::cell::Cell::new(false);
    let may_show = |path: &Path| {
        let is_shared = bounds.is_none_or(|bounds| bounds.shares(path));
        has_withheld.update(|earlier| earlier || !is_shared);
        is_shared
    };
    let mut finder =
        Finder { layout, walls, has_ssh_agent, may_show: &may_show, home: host_home() };
    let is_wanted = options.toolchains != Some(false);
    let mut env = if is_wanted { finder.add_toolchains() } else { Environment::new() };
    finder.blank_private_files();
    if has_ssh_agent {
        env.extend(finder.add_ssh_agent());
    }
    if has_withheld.get() && options.toolchains == Some(true) {
        return Err(Error::AboveCeiling(WITHHELD.into()));
    }
    if options.caches != Caches::None {
        env.extend(finder.add_caches());
    }
    if has_withheld.get() {
        layout.warnings.push(format!("the server's operator withholds {WITHHELD}"));
    }
    Ok(env)
}

struct Finder<'a> {
    layout: &'a mut Layout,
    walls: &'a Walls,
    has_ssh_agent: bool,
    /// Whether the server's operator lets cells have what is at a real path.
    may_show: &'a dyn Fn(&Path) -> bool,
    home: Option<PathBuf>,
}

fn join(root: &Path, part: &str) -> PathBuf {
    root.join(part).components().collect()
}

fn program_dirs() -> Vec<PathBuf> {
    search_path().into_iter().filter(|dir| !dir.ends_with("sbin") || !is_system(dir)).collect()
}

/// The folders above `dirs` that could be the root of a toolchain.
fn prefixes_of(dirs: &[PathBuf]) -> Vec<&Path> {
    let mut prefixes: Vec<&Path> = dirs.iter().filter_map(|dir| dir.parent()).collect();
    prefixes.retain(|prefix| !["/", "/usr"].iter().any(|plain| prefix == &Path::new(plain)));
    prefixes.dedup();
    prefixes
}

impl Finder<'_> {
    /// Shows the toolchains, and returns the variables that they need.
    fn add_toolchains(&mut self) -> Environment {
        let mut env = Environment::new();
        let dirs = program_dirs();
        let prefixes = prefixes_of(&dirs);
        for toolchain in TOOLCHAINS {
            let named = toolchain.variable.and_then(path_in);
            let usual = || toolchain.usual.iter().filter_map(|path| self.expand(path)).collect();
            let roots: Vec<PathBuf> = named.clone().map_or_else(usual, |root| vec![root]);
            let found = roots.into_iter().find(|root| self.add_toolchain(toolchain, root));
            // The cell's home may be elsewhere, so the usual place is spelt out too.
            env.extend(
                toolchain.variable.zip(found).map(|(name, root)| (name.into(), root.into())),
            );
            for prefix in prefixes.iter().filter(|_| toolchain.is_found_on_path) {
                self.add_toolchain(toolchain, prefix);
            }
        }
        for dir in dirs.iter().filter(|dir| !is_system(dir)) {
            let is_for_programs =
                |real: &PathBuf| PROGRAM_DIRS.iter().any(|name| real.ends_with(name));
            if let Some(real) = self.resolve(dir).filter(is_for_programs) {
                self.show(&real);
                self.link(dir, &real);
            }
        }
        for name in CERTIFICATE_VARIABLES {
            let named = path_in(name).filter(|path| !is_system(path));
            if let Some((real, path)) = named.and_then(|path| Some((self.resolve(&path)?, path))) {
                self.show(&real);
                self.link(&path, &real);
            }
        }
        let passed = VERSION_VARIABLES.into_iter().chain(CERTIFICATE_VARIABLES);
        env.extend(passed.filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
        self.add_dotfiles();
        env
    }

    fn expand(&self, path: &str) -> Option<PathBuf> {
        path.strip_prefix("~/")
            .map_or(Some(path.into()), |rest| Some(self.home.as_ref()?.join(rest)))
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.layout.spec.grant_of(path).is_some_and(|grant| grant.writable)
    }

    /// The real path, if it exists and is neither denied nor in the cell's power.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        if self.is_writable(path) {
            return None;
        }
        let has_no_link = open_exactly(path, OFlags::PATH);
        let real = match has_no_link {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return None,
            Ok(_) => toolcell_policy::normalize(path),
            Err(_) => path.canonicalize().ok()?,
        };
        let is_denied = |path| self.walls.deny_on_read(path, true).is_some();
        let leads_through_cell = || {
            real != path
                && path
                    .ancestors()
                    .any(|dir| dir.canonicalize().is_ok_and(|dir| self.is_writable(&dir)))
        };
        (real.to_str().is_some() && !is_denied(path) && !is_denied(&real) && !leads_through_cell())
            .then_some(real)
            .filter(|real| (self.may_show)(real))
    }

    /// Returns whether `root` is one.
    fn add_toolchain(&mut self, toolchain: &Toolchain, root: &Path) -> bool {
        if !root.join(toolchain.marker).exists() {
            return false;
        }
        let Some(real) = self.resolve(root) else { return self.is_writable(root) };
        for part in toolchain.shown {
            let path = join(&real, part);
            match path.read_link() {
                Ok(target) => self.layout.spec.links.push((path, target)),
                Err(_) => self.show(&path),
            }
        }
        self.link(root, &real);
        true
    }

    /// Empties the toolchains' credential files that the cell sees. One in a system folder is seen
    /// whether or not toolchains were asked for.
    fn blank_private_files(&mut self) {
        let dirs = program_dirs();
        for toolchain in TOOLCHAINS.iter().filter(|toolchain| !toolchain.private.is_empty()) {
            let named = toolchain.variable.and_then(path_in);
            let roots = prefixes_of(&dirs).into_iter().chain(named.as_deref());
            let roots = roots.filter(|root| root.join(toolchain.marker).exists());
            for root in roots.filter_map(|root| root.canonicalize().ok()) {
                toolchain.private.iter().for_each(|file| self.blank(root.join(file)));
            }
        }
    }

    fn blank(&mut self, path: PathBuf) {
        let spec = &mut self.layout.spec;
        let is_seen = spec.grant_of(&path).map_or(is_system(&path), |grant| !grant.writable);
        let is_file = || {
            open_exactly(&path, OFlags::PATH)
                .and_then(|file| file.metadata())
                .is_ok_and(|file| file.is_file())
        };
        if is_seen && is_file() && !spec.replaced.iter().any(|(known, _)| *known == path) {
            spec.replaced.push((path, Vec::new()));
        }
    }

    fn is_too_broad(&self, path: &Path) -> bool {
        let holds = |inner: &Path| inner.starts_with(path);
        is_reserved(path)
            || path.starts_with("/dev")
            || self.layout.spec.private_dirs().into_iter().chain([Path::new("/tmp")]).any(holds)
            || self.home.iter().any(|home| NEVER_SHOWN.iter().any(|name| holds(&home.join(name))))
    }

    fn show(&mut self, path: &Path) {
        let is_seen = is_system(path) || self.layout.spec.grant_of(path).is_some();
        if !is_seen
            && !self.is_too_broad(path)
            && self.resolve(path).is_some_and(|real| real == path)
        {
            self.layout.spec.grants.push(Grant { path: path.into(), writable: false });
        }
    }

    fn link(&mut self, name: &Path, real: &Path) {
        let link = (name.components().collect::<PathBuf>(), real.to_owned());
        if link.0 != real && !self.layout.spec.links.contains(&link) {
            self.layout.spec.links.push(link);
        }
    }
}
