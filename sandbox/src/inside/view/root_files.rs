//! Hides root's private files from a cell that runs as root.
//!
//! Without any capability, uid 0 still owns `/etc/shadow`. An ID-mapped mount in which no file
//! belongs to uid 0 leaves the cell exactly the rights of "others", at no cost for each file.
//! Where that is not on offer, the configuration folders are walked instead.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, unshare};

use crate::sys;

/// The folders that are small enough to walk whenever a cell opens.
pub(crate) const WALKED_DIRS: [&str; 2] = ["/etc", "/usr/local/etc"];

/// A user namespace that maps only `nobody`.
pub(crate) fn ownerless_id_map() -> io::Result<OwnedFd> {
    let (mut ours, mut theirs) = UnixStream::pair()?;
    let holder = sys::fork(&[theirs.as_raw_fd()], move || {
        if unshare(CloneFlags::CLONE_NEWUSER).is_ok() && theirs.write_all(&[0]).is_ok() {
            // Stay until the parent has hold of the namespace and hangs up.
            let _ = theirs.read(&mut [0]);
        }
    })?;
    let namespace = ours.read_exact(&mut [0]).and_then(|()| {
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{holder}/{map}"), "65534 65534 1")?;
        }
        File::open(format!("/proc/{holder}/ns/user"))
    });
    drop(ours);
    nix::sys::wait::waitpid(holder, None)?;
    Ok(namespace?.into())
}

/// What is not world-readable in `dir`, down to `depth` levels, without what lies inside it.
pub(crate) fn private_entries(dir: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(found),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_symlink() {
            continue;
        }
        let metadata = match entry.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            metadata => metadata?,
        };
        let needed = if metadata.is_dir() { 0o005 } else { 0o004 };
        if metadata.mode() & needed != needed {
            found.push(entry.path());
        } else if metadata.is_dir() && depth > 1 {
            found.extend(private_entries(&entry.path(), depth - 1)?);
        }
    }
    Ok(found)
}
