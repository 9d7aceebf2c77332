//! Makes mounts that are not attached yet, and attaches them without following a link.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY, MS_PRIVATE};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use crate::error::{During, SetupError, Step};
use crate::{long_path, sys};

pub(crate) const WRITABLE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
pub(crate) const READ_ONLY: u64 = WRITABLE | MOUNT_ATTR_RDONLY;
/// Read-only, which leaves a device writable but keeps root from changing its mode.
pub(crate) const DEVICE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY;

/// A mount that is not attached yet, and where it belongs.
pub(crate) struct Tree {
    pub path: PathBuf,
    pub mount: OwnedFd,
}

/// Refuses links: a path that was checked must not have become one since.
pub(crate) fn open_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(long_path::open(path, OFlags::empty())?)
}

pub(crate) fn clone_tree(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(open_path(path)?, "", flags)?)
}

pub(crate) fn take(path: &Path, attributes: u64) -> Result<Tree, SetupError> {
    clone_tree(path)
        .and_then(|mount| {
            sys::restrict_mount(mount.as_fd(), attributes, MS_PRIVATE, true, None)?;
            Ok(Tree { path: path.into(), mount })
        })
        .during(Step::Mounts, format_args!("bind {}", path.display()))
}

/// A read-only copy of a tree that later mounts do not reach.
pub(crate) fn private_clone(path: &Path) -> io::Result<OwnedFd> {
    let mount = clone_tree(path)?;
    sys::restrict_mount(mount.as_fd(), MOUNT_ATTR_RDONLY, MS_PRIVATE, true, None)?;
    Ok(mount)
}

/// Mounts `top` over `path`, read-only.
pub(crate) fn mount_over(top: &Path, path: &Path) -> io::Result<()> {
    attach(&private_clone(top)?, &open_path(path)?)
}

pub(crate) fn attach(mount: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    let by_handle =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(mount, "", point, "", by_handle)?)
}

pub(crate) fn attach_all(mut trees: Vec<Tree>) -> Result<(), SetupError> {
    // Parents first, or they would hide their children.
    trees.sort_by(|a, b| a.path.cmp(&b.path));
    for Tree { path, mount } in &trees {
        let attach_one = || {
            let is_dir = FileType::from_raw_mode(rustix::fs::fstat(mount)?.st_mode).is_dir();
            attach(
                mount,
                &if is_dir {
                    make_dir(path)?
                } else {
                    open_path(path).or_else(|_| make_file(path).map(OwnedFd::from))?
                },
            )
        };
        attach_one().during(Step::Mounts, format_args!("mount {}", path.display()))?;
    }
    Ok(())
}

/// As `mkdir -p`. A link on the way is an error: in a kept home, a command may have left it.
pub(crate) fn make_dir(path: &Path) -> io::Result<OwnedFd> {
    match (open_path(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            match rustix::fs::mkdirat(make_dir(parent)?, name, Mode::from_raw_mode(0o755)) {
                Ok(()) | Err(Errno::EXIST) => open_path(path),
                Err(error) => Err(error.into()),
            }
        }
        (dir, _) => dir,
    }
}

/// A new file, with the folders above it.
pub(crate) fn make_file(path: &Path) -> io::Result<File> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(make_dir(parent)?, name, flags, Mode::from_raw_mode(0o644))?.into())
}

/// Creates one of [`crate::Spec::files`]. Programs refuse a file of credentials that others can read.
pub(crate) fn make_own_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = make_file(path)?;
    let mode = if content.starts_with(b"#!") { 0o700 } else { 0o600 };
    rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
    io::Write::write_all(&mut file, content)
}

pub(crate) fn make_link(link: &Path, target: &Path) -> io::Result<()> {
    let (parent, name) = link.parent().zip(link.file_name()).ok_or(Errno::EXIST)?;
    Ok(rustix::fs::symlinkat(target, make_dir(parent)?, name)?)
}

pub(crate) fn make_read_only(path: &Path, recursive: bool) -> Result<(), SetupError> {
    open_path(path)
        .and_then(|mount| sys::restrict_mount(mount.as_fd(), MOUNT_ATTR_RDONLY, 0, recursive, None))
        .during(Step::Mounts, format_args!("make {} read-only", path.display()))
}

pub(crate) fn new_tmpfs(bytes: u64) -> Result<OwnedFd, SetupError> {
    // Empty files use kernel memory too.
    let inodes = (bytes / 4096).max(1024);
    let (size, inodes) = (bytes.to_string(), inodes.to_string());
    new_file_system("tmpfs", &[("mode", "0755"), ("size", &size), ("nr_inodes", &inodes)])
}

pub(crate) fn new_file_system(kind: &str, options: &[(&str, &str)]) -> Result<OwnedFd, SetupError> {
    new_mount(kind, options, MountAttrFlags::empty())
        .during(Step::Mounts, format_args!("create a {kind} file system"))
}

/// An option without a value is a flag.
pub(crate) fn new_mount(
    kind: &str,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in [("source", kind)].iter().chain(options) {
        match value {
            "" => rustix::mount::fsconfig_set_flag(&context, key)?,
            _ => rustix::mount::fsconfig_set_string(&context, key, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    let attributes = attributes | MountAttrFlags::MOUNT_ATTR_NOSUID;
    Ok(rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}
