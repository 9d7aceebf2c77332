//! Works out which file a path means: its links followed, and whether it is the cell's or the host's.
//!
//! The answer informs decisions and messages. The tool then opens the result with links refused,
//! so a link that is swapped in between gains nothing.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use toolcell_policy::{Access, Files, Place, Resolved, normalize};
use toolcell_sandbox::OWN_DIR;

use super::layout::{Layout, host_home, is_system};

/// The kernel's own bound on links in one path.
const MAX_LINKS: usize = 40;

pub(crate) struct Locator<'a> {
    pub layout: &'a Layout,
    /// Without it, the answer is for a cell that has just opened.
    pub cell_root: Option<BorrowedFd<'a>>,
}

#[derive(PartialEq, Eq)]
enum Entry {
    Missing,
    Link(PathBuf),
    Dir,
    Other,
}

impl Files for Locator<'_> {
    fn resolve(&self, path: &Path, access: Access) -> Resolved {
        let (path, entry) = match self.cell_root.map(|root| in_root(root, path)) {
            // The usual case: it exists, and there is no link on the way.
            Some(entry @ (Entry::Dir | Entry::Other)) => (normalize(path), entry),
            _ => {
                let path = follow_links(path, |prefix| self.in_cell(prefix));
                (path.clone(), self.in_cell(&path))
            }
        };
        let place = self.place_of(&path, access == Access::Write);
        if place != Place::Outside {
            return Resolved { path, place, is_dir: entry == Entry::Dir };
        }
        let path = follow_links(&path, on_host);
        let place = Some(self.place_of(&path, access == Access::Write))
            .filter(|place| *place != Place::Private);
        Resolved { is_dir: path.is_dir(), path, place: place.unwrap_or(Place::Outside) }
    }

    fn scratch_folder(&self) -> String {
        match &self.layout.spec.shared {
            Some(shared) => format!("$TMPDIR ({})", shared.tmp.display()),
            None => "/tmp".into(),
        }
    }

    fn home_folder(&self) -> Option<PathBuf> {
        host_home()
    }
}

/// Follows links on the way to a path, and not one at its end.
pub(crate) struct LinkItself<'a>(pub &'a dyn Files);

impl Files for LinkItself<'_> {
    fn resolve(&self, path: &Path, access: Access) -> Resolved {
        let followed = self.0.resolve(path, access);
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return followed };
        let Resolved { path: parent, place, .. } = self.0.resolve(parent, access);
        let path = parent.join(name);
        if path == followed.path { followed } else { Resolved { path, place, is_dir: false } }
    }

    fn scratch_folder(&self) -> String {
        self.0.scratch_folder()
    }

    fn home_folder(&self) -> Option<PathBuf> {
        self.0.home_folder()
    }
}

impl Locator<'_> {
    pub fn exists_in_cell(&self, path: &Path) -> bool {
        self.in_cell(path) != Entry::Missing
    }

    fn place_of(&self, path: &Path, for_writing: bool) -> Place {
        let spec = &self.layout.spec;
        if spec.is_private(path) {
            if self.means_the_hosts(path, for_writing) { Place::Outside } else { Place::Private }
        } else if let Some(grant) = spec.grant_of(path) {
            Place::Granted { writable: grant.writable }
        } else if is_system(path) {
            Place::System
        } else if ["/dev", "/proc", OWN_DIR].iter().any(|dir| path.starts_with(spec.place(dir))) {
            Place::Private
        } else {
            Place::Outside
        }
    }

    /// The cell's `/tmp` and home hide the host's. Someone who names a file that only the host has,
    /// or a new file beside the project or in the home folder, does not mean the cell's copy, and a
    /// write there would seem to succeed and then vanish.
    fn means_the_hosts(&self, path: &Path, for_writing: bool) -> bool {
        if !self.layout.spec.has_namespaces() {
            return false;
        }
        let Some(nearest) = path.ancestors().find(|path| self.exists_in_cell(path)) else {
            return true;
        };
        if nearest == path {
            return false;
        }
        let spec = &self.layout.spec;
        let only_leads_to_a_grant = || {
            !spec.private_dirs().contains(&nearest)
                && spec.grants.iter().any(|grant| grant.path.starts_with(nearest))
        };
        if nearest == spec.home || only_leads_to_a_grant() {
            return true;
        }
        let missing_parent = path.parent().filter(|parent| *parent != nearest);
        let must_exist = if for_writing { missing_parent } else { Some(path) };
        must_exist.is_some_and(|path| !matches!(on_host(path), Entry::Missing))
    }

    fn in_cell(&self, path: &Path) -> Entry {
        let spec = &self.layout.spec;
        let granted = || spec.grants.iter().map(|grant| grant.path.as_path());
        let mount_points = || spec.private_dirs().into_iter().chain(granted());
        match self.cell_root {
            Some(root) => in_root(root, path),
            None if self.layout.spec.grant_of(path).is_some() || is_system(path) => on_host(path),
            None if mount_points().any(|point| point.starts_with(path)) => Entry::Dir,
            None => Entry::Missing,
        }
    }
}

/// A path with a link before its last name counts as missing.
fn in_root(root: BorrowedFd<'_>, path: &Path) -> Entry {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let look = || {
        let exactly = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let handle = rustix::fs::openat2(root, path, flags, Mode::empty(), exactly)?;
        Ok::<_, Errno>(match FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode) {
            FileType::Symlink => Entry::Link(
                OsString::from_vec(rustix::fs::readlinkat(handle, "", Vec::new())?.into_bytes())
                    .into(),
            ),
            FileType::Directory => Entry::Dir,
            _ => Entry::Other,
        })
    };
    look().unwrap_or(Entry::Missing)
}

fn on_host(path: &Path) -> Entry {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_symlink() => {
            path.read_link().map_or(Entry::Missing, Entry::Link)
        }
        Ok(metadata) if metadata.is_dir() => Entry::Dir,
        Ok(_) => Entry::Other,
        Err(_) => Entry::Missing,
    }
}

/// Each symbolic link that the host follows on its way to `path`, and then where it ends.
pub(crate) fn links_and_target(path: &Path) -> Vec<PathBuf> {
    let links = std::cell::RefCell::new(Vec::new());
    let target = follow_links(path, |prefix| {
        let entry = on_host(prefix);
        links.borrow_mut().extend(matches!(entry, Entry::Link(_)).then(|| prefix.to_owned()));
        entry
    });
    [links.into_inner(), vec![target]].concat()
}

/// Resolves `path` as the kernel would, except that what is missing is taken as written. A loop is
/// left as it is, for the open to refuse.
fn follow_links(path: &Path, look: impl Fn(&Path) -> Entry) -> PathBuf {
    fn reversed(path: &Path) -> impl Iterator<Item = OsString> {
        let parts = path.components().rev().filter(|part| *part != Component::CurDir);
        parts.map(|part| part.as_os_str().to_owned())
    }
    let mut resolved = PathBuf::from("/");
    let mut remaining: Vec<OsString> = reversed(path).collect();
    let mut links = 0;
    while let Some(part) = remaining.pop() {
        if part == ".." {
            resolved.pop();
            continue;
        }
        // Pushing "/" starts again from the root.
        resolved.push(&part);
        if part != "/"
            && links < MAX_LINKS
            && let Entry::Link(target) = look(&resolved)
        {
            links += 1;
            resolved.pop();
            remaining.extend(reversed(&target));
        }
    }
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_followed_as_the_kernel_follows_them() {
        let look = |path: &Path| match path.to_str().unwrap() {
            "/a/relative" => Entry::Link("b/c".into()),
            "/a/absolute" => Entry::Link("/x/y".into()),
            "/a/chain" => Entry::Link("./relative".into()),
            "/a/loop" => Entry::Link("loop".into()),
            _ => Entry::Missing,
        };
        for (path, resolved) in [
            ("/a/./missing/file", "/a/missing/file"),
            ("/a/chain/file", "/a/b/c/file"),
            ("/a/absolute/../file", "/x/file"),
            ("/../../a/relative/..", "/a/b"),
            ("/a/loop/file", "/a/loop/file"),
        ] {
            assert_eq!(follow_links(Path::new(path), look), Path::new(resolved), "{path}");
        }
    }
}
