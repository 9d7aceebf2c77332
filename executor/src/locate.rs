//! Works out which file a path means: its links followed, and whether it is the cell's or the host's.
//!
//! The answer informs decisions and messages. The tool then opens the result with links refused,
//! so a link that is swapped in between gains nothing.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::layout::{Layout, is_system};

/// The kernel's own bound on links in one path.
const MAX_LINKS: usize = 40;

/// Whose a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// In a working directory or another grant.
    Granted { writable: bool },
    /// The cell's own: its `/tmp`, home, devices and saved output.
    Private,
    /// In a system folder, which the cell sees read-only.
    System,
    /// On the host, where the cell cannot see it.
    Outside,
}

#[derive(Clone, Debug)]
pub(crate) struct Located {
    /// Absolute, and free of symbolic links when it was looked at.
    pub path: PathBuf,
    pub place: Place,
}

pub(crate) struct Locator<'a> {
    pub layout: &'a Layout,
    pub cell_root: BorrowedFd<'a>,
}

enum Entry {
    Missing,
    Link(PathBuf),
    Other,
}

impl Locator<'_> {
    /// `path` must be absolute.
    pub fn locate(&self, path: &Path, for_writing: bool) -> Located {
        let path = follow_links(path, |prefix| self.in_cell(prefix));
        match self.place_of(&path, for_writing) {
            Place::Outside => {
                let path = follow_links(&path, on_host);
                let place = match self.place_of(&path, for_writing) {
                    Place::Private => Place::Outside,
                    place => place,
                };
                Located { path, place }
            }
            place => Located { path, place },
        }
    }

    fn place_of(&self, path: &Path, for_writing: bool) -> Place {
        if self.layout.is_private(path) {
            if self.means_the_hosts(path, for_writing) { Place::Outside } else { Place::Private }
        } else if let Some(grant) = self.layout.grant_of(path) {
            Place::Granted { writable: grant.writable }
        } else if is_system(path) {
            Place::System
        } else if ["/dev", "/proc", "/run/toolcell"].iter().any(|dir| path.starts_with(dir)) {
            Place::Private
        } else {
            Place::Outside
        }
    }

    /// The cell's `/tmp` and home hide the host's. Someone who names a file that only the host has,
    /// or a new file beside the project or in the home folder, does not mean the cell's copy, and a
    /// write there would seem to succeed and then vanish.
    fn means_the_hosts(&self, path: &Path, for_writing: bool) -> bool {
        let exists_in_cell = |path: &Path| !matches!(self.in_cell(path), Entry::Missing);
        let Some(nearest) = path.ancestors().find(|path| exists_in_cell(path)) else { return true };
        if nearest == path {
            return false;
        }
        let spec = &self.layout.spec;
        let only_leads_to_a_grant = || {
            !spec.private_dirs().iter().any(|dir| dir == nearest)
                && spec.grants.iter().any(|grant| grant.path.starts_with(nearest))
        };
        if nearest == spec.home || only_leads_to_a_grant() {
            return true;
        }
        let must_exist = if for_writing {
            path.parent().filter(|parent| *parent != nearest)
        } else {
            Some(path)
        };
        must_exist.is_some_and(|path| !matches!(on_host(path), Entry::Missing))
    }

    fn in_cell(&self, path: &Path) -> Entry {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        match rustix::fs::openat2(self.cell_root, path, flags, Mode::empty(), resolve) {
            Ok(handle) => match rustix::fs::readlinkat(handle, "", Vec::new()) {
                Ok(target) => Entry::Link(OsString::from_vec(target.into_bytes()).into()),
                Err(_) => Entry::Other,
            },
            Err(Errno::ACCESS) => Entry::Other,
            Err(_) => Entry::Missing,
        }
    }
}

fn on_host(path: &Path) -> Entry {
    match std::fs::read_link(path) {
        Ok(target) => Entry::Link(target),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => Entry::Other,
        Err(_) => Entry::Missing,
    }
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
