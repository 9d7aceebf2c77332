//! Builds the cell's file view: an empty root that holds only what was granted.
//!
//! Every host tree is cloned first and attached only after the root has changed, so a symbolic
//! link on the way to a mount point can lead nowhere but into the cell.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV as NODEV, MOUNT_ATTR_NOSUID as NOSUID, MOUNT_ATTR_RDONLY as RDONLY};
use libc::{MS_PRIVATE, MS_SHARED};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::geteuid;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags,
};

use super::root_files;
use crate::error::{During, SetupError, Step};
use crate::spec::{
    HIDDEN_LIST, OUTPUT_DIR, OUTPUT_DIR_BYTES, REPORT_DIR, STAND_IN_DIR, SYSTEM_DIRS, Spec, View,
};
use crate::sys;

pub(super) const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
const COVER_FILE: &str = "/run/toolcell/.covered-file";
pub(super) const COVER_DIR: &str = "/run/toolcell/.covered-dir";

/// A mount that is not attached yet, and where it belongs.
struct Tree {
    path: PathBuf,
    mount: OwnedFd,
}

/// The parts of the host that the cell will see.
#[derive(Default)]
pub(super) struct HostTrees {
    system: Vec<Tree>,
    grants: Vec<Tree>,
    links: Vec<(PathBuf, PathBuf)>,
    /// System folders in which uid 0 still owns root's files.
    owned_by_root: Vec<&'static str>,
}

/// The finished views.
pub(super) struct Views {
    writable: File,
    read_only: File,
    /// A writable handle on [`OUTPUT_DIR`], for the host.
    pub output_dir: OwnedFd,
    /// The root of the writable view, for the host.
    pub root: OwnedFd,
    pub read_only_root: OwnedFd,
    pub hides_private_files: bool,
}

impl Views {
    pub fn namespace(&self, view: View) -> &File {
        match view {
            View::Writable => &self.writable,
            View::ReadOnly => &self.read_only,
        }
    }
}

impl HostTrees {
    /// Clones what system folders it can with root's ownership mapped away.
    pub fn take_as_root() -> Self {
        let id_map = geteuid().is_root().then(root_files::ownerless_id_map);
        let Some(Ok(id_map)) = id_map else { return Self::default() };
        let ownerless = |dir: &&str| {
            let mount = clone_tree(Path::new(dir)).ok()?;
            sys::restrict_mount(
                mount.as_fd(),
                RDONLY | NOSUID | NODEV,
                MS_PRIVATE,
                true,
                Some(id_map.as_fd()),
            )
            .ok()?;
            Some(Tree { path: dir.into(), mount })
        };
        Self { system: SYSTEM_DIRS.iter().filter_map(ownerless).collect(), ..Self::default() }
    }

    /// Clones all else that the cell sees. Runs in the new mount namespace.
    pub fn take_the_rest(&mut self, spec: &Spec) -> Result<(), SetupError> {
        rustix::mount::mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )
        .during(Step::Mounts, "make the mounts private")?;
        for &dir in SYSTEM_DIRS {
            let path = Path::new(dir);
            if let Ok(target) = fs::read_link(path) {
                self.links.push((path.into(), target));
            } else if path.exists() && !self.system.iter().any(|tree| tree.path == path) {
                self.system.push(take(path, RDONLY | NOSUID | NODEV)?);
                // sysfs has no ID mapping, and this corner of it holds no secrets.
                if geteuid().is_root() && !dir.starts_with("/sys") {
                    self.owned_by_root.push(dir);
                }
            }
        }
        for device in DEVICES {
            // Read-only, which leaves the device writable but keeps root from changing its mode.
            self.system.push(take(&Path::new("/dev").join(device), RDONLY | NOSUID)?);
        }
        for grant in &spec.grants {
            let access = if grant.writable { 0 } else { RDONLY };
            self.grants.push(take(&grant.path, access | NOSUID | NODEV)?);
        }
        Ok(())
    }

    pub fn raw_fds(&self) -> Vec<RawFd> {
        self.system.iter().chain(&self.grants).map(|tree| tree.mount.as_raw_fd()).collect()
    }
}

/// Replaces the root and builds both views. Runs in init, since `/proc` shows the PID namespace
/// of whoever mounts it.
pub(super) fn build(spec: &Spec, mut trees: HostTrees) -> Result<Views, SetupError> {
    // The kernel gives out a new procfs only while the host's is still in sight.
    let proc = new_mount("proc", &[])?;
    let root = new_tmpfs(spec.limits.tmp_bytes)?;
    change_root(&root).during(Step::Mounts, "change the root")?;

    let mut own = vec![
        Tree { path: "/proc".into(), mount: proc },
        Tree {
            path: "/dev/pts".into(),
            mount: new_mount("devpts", &[("ptmxmode", "0666"), ("max", "256")])?,
        },
        Tree { path: OUTPUT_DIR.into(), mount: new_tmpfs(OUTPUT_DIR_BYTES)? },
        Tree { path: REPORT_DIR.into(), mount: new_tmpfs(4 << 20)? },
    ];
    if spec.covers.is_some() {
        own.push(Tree { path: STAND_IN_DIR.into(), mount: new_tmpfs(1 << 30)? });
    }
    // These are folders of the root's own tmpfs, so that one size limit covers them all.
    for dir in spec.private_dirs() {
        let mode = if dir == spec.home { 0o700 } else { 0o1777 };
        fs::create_dir_all(dir)
            .and_then(|()| fs::set_permissions(dir, fs::Permissions::from_mode(mode)))
            .during(Step::Mounts, format_args!("create {}", dir.display()))?;
        own.push(take(dir, NOSUID | NODEV)?);
    }
    let device_links = DEVICE_LINKS.map(|(link, target)| (link.into(), target.into()));
    for (link, target) in trees.links.iter().chain(&device_links) {
        add_link(link, target).during(Step::Mounts, format_args!("link {}", link.display()))?;
    }
    attach_all(trees.system.drain(..).chain(own).collect())?;
    create_covers(spec).during(Step::Mounts, "create the covers")?;
    if geteuid().is_root() {
        hide_from_root(&trees.owned_by_root).during(Step::Mounts, "cover root's private files")?;
    }
    attach_all(trees.grants)?;
    for (link, target) in &spec.links {
        // A convenience only: the link may exist already, or lie in a read-only folder.
        let _ = add_link(link, target);
    }

    let output_dir = take(Path::new(OUTPUT_DIR), NOSUID | NODEV)?.mount;
    make_read_only(Path::new(OUTPUT_DIR), false)?;
    make_read_only(Path::new("/"), false)?;
    let ((writable, root), (read_only, read_only_root)) = split_views(spec)?;
    Ok(Views {
        writable,
        read_only,
        output_dir,
        root,
        read_only_root,
        hides_private_files: trees.owned_by_root.is_empty(),
    })
}

/// A mount namespace and its root.
type ViewHandles = (File, OwnedFd);

/// Copies the mount table and seals the copy. Remounting would fail while a writer is open.
fn split_views(spec: &Spec) -> Result<(ViewHandles, ViewHandles), SetupError> {
    let current = || {
        let handles = File::open("/proc/self/ns/mnt")
            .and_then(|namespace| Ok((namespace, open_path(Path::new("/"))?)));
        handles.during(Step::Mounts, "open the mount namespace")
    };
    let writable = current()?;
    if spec.covers.is_some() {
        // The views become each other's peers, and nobody else's, so that a cover appears in both.
        sys::restrict_mount(writable.1.as_fd(), 0, MS_SHARED, true, None)
            .during(Step::Mounts, "join the views")?;
    }
    unshare(CloneFlags::CLONE_NEWNS).during(Step::Mounts, "create the read-only view")?;
    for grant in spec.grants.iter().filter(|grant| grant.writable) {
        make_read_only(&grant.path, true)?;
    }
    let read_only = current()?;
    setns(&writable.0, CloneFlags::CLONE_NEWNS)
        .during(Step::Mounts, "return to the writable view")?;
    Ok((writable, read_only))
}

fn create_covers(spec: &Spec) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o000).open(COVER_FILE)?;
    fs::DirBuilder::new().mode(0o000).create(COVER_DIR)?;
    spec.covers.as_ref().map_or(Ok(()), |_| File::create_new(HIDDEN_LIST).map(drop))
}

/// Mounts `cover` over `path`, read-only. Neither may lead through a link.
pub(super) fn cover_with(cover: &Path, path: &Path) -> io::Result<()> {
    let mount = private_clone(cover)?;
    let by_handle =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(mount, "", open_path(path)?, "", by_handle)?)
}

/// A copy of a tree that later mounts do not reach.
pub(super) fn private_clone(path: &Path) -> io::Result<OwnedFd> {
    let mount = clone_tree(path)?;
    sys::restrict_mount(mount.as_fd(), RDONLY, MS_PRIVATE, true, None)?;
    Ok(mount)
}

/// Closes what uid 0 could otherwise reach merely by owning it.
fn hide_from_root(owned_by_root: &[&str]) -> io::Result<()> {
    let mut private = root_files::private_entries(Path::new("/proc"), 1)?;
    for dir in root_files::WALKED_DIRS.map(Path::new) {
        if owned_by_root.iter().any(|owned| dir.starts_with(owned)) {
            private.extend(root_files::private_entries(dir, usize::MAX)?);
        }
    }
    for path in private {
        cover_with(Path::new(if path.is_dir() { COVER_DIR } else { COVER_FILE }), &path)?;
    }
    // All of it: uid 0 may write sysctls, and a chmod of a procfs entry reaches the host's too.
    sys::restrict_mount(open_path(Path::new("/proc"))?.as_fd(), RDONLY, 0, false, None)
}

fn change_root(root: &OwnedFd) -> io::Result<()> {
    // Any folder serves as a stepping stone, and this one is known to exist.
    attach(root, Path::new("/proc"))?;
    rustix::process::fchdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn attach_all(mut trees: Vec<Tree>) -> Result<(), SetupError> {
    // Parents first, or they would hide their children.
    trees.sort_by(|a, b| a.path.cmp(&b.path));
    for Tree { path, mount } in &trees {
        create_mount_point(mount, path)
            .and_then(|()| attach(mount, path))
            .during(Step::Mounts, format_args!("mount {}", path.display()))?;
    }
    Ok(())
}

fn create_mount_point(mount: &OwnedFd, path: &Path) -> io::Result<()> {
    if FileType::from_raw_mode(rustix::fs::fstat(mount)?.st_mode).is_dir() {
        return fs::create_dir_all(path);
    }
    if !path.exists() {
        create_parent(path)?;
        File::create_new(path)?;
    }
    Ok(())
}

fn add_link(link: &Path, target: &Path) -> io::Result<()> {
    create_parent(link)?;
    symlink(target, link)
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn attach(mount: &OwnedFd, path: &Path) -> io::Result<()> {
    Ok(rustix::mount::move_mount(mount, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Refuses links: a path that was checked must not have become one since.
fn open_path(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn clone_tree(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(open_path(path)?, "", flags)?)
}

fn take(path: &Path, attributes: u64) -> Result<Tree, SetupError> {
    clone_tree(path)
        .and_then(|mount| {
            sys::restrict_mount(mount.as_fd(), attributes, MS_PRIVATE, true, None)?;
            Ok(Tree { path: path.into(), mount })
        })
        .during(Step::Mounts, format_args!("bind {}", path.display()))
}

fn make_read_only(path: &Path, recursive: bool) -> Result<(), SetupError> {
    open_path(path)
        .and_then(|mount| sys::restrict_mount(mount.as_fd(), RDONLY, 0, recursive, None))
        .during(Step::Mounts, format_args!("make {} read-only", path.display()))
}

fn new_tmpfs(bytes: u64) -> Result<OwnedFd, SetupError> {
    // Empty files use kernel memory too.
    let inodes = (bytes / 4096).max(1024);
    let (size, inodes) = (bytes.to_string(), inodes.to_string());
    new_mount("tmpfs", &[("mode", "0755"), ("size", &size), ("nr_inodes", &inodes)])
}

fn new_mount(file_system: &str, options: &[(&str, &str)]) -> Result<OwnedFd, SetupError> {
    let create = || {
        let context = rustix::mount::fsopen(file_system, FsOpenFlags::FSOPEN_CLOEXEC)?;
        for &(key, value) in [("source", file_system)].iter().chain(options) {
            rustix::mount::fsconfig_set_string(&context, key, value)?;
        }
        rustix::mount::fsconfig_create(&context)?;
        rustix::mount::fsmount(
            &context,
            FsMountFlags::FSMOUNT_CLOEXEC,
            MountAttrFlags::MOUNT_ATTR_NOSUID,
        )
    };
    create().during(Step::Mounts, format_args!("create a {file_system} file system"))
}
