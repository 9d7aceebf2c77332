//! Builds the cell's file view: an empty root that holds only what was granted.
//!
//! Every host tree is cloned first and attached only after the root has changed, so a symbolic
//! link on the way to a mount point can lead nowhere but into the cell.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_RDONLY as RDONLY, MS_PRIVATE, MS_SHARED};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::geteuid;
use rustix::mount::{MountPropagationFlags, UnmountFlags};

use super::trees::{
    DEVICE, READ_ONLY, Tree, WRITABLE, attach, attach_all, clone_tree, make_dir, make_link,
    make_own_file, make_read_only, mount_over, new_file_system, new_tmpfs, open_path, take,
};
use super::{home, root_files};
use crate::error::{During, SetupError, Step};
use crate::spec::{
    HIDDEN_LIST, OUTPUT_DIR, OUTPUT_DIR_BYTES, REPORT_DIR, SHARE_DIR, STAND_IN_DIR, SYSTEM_DIRS,
    Spec, View,
};
use crate::sys;

pub(crate) const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
pub(crate) const EMPTY_FILE: &str = "/run/toolcell/.covered-file";
pub(crate) const EMPTY_DIR: &str = "/run/toolcell/.covered-dir";

/// Where the new root waits while the host's is still in use. Any folder that surely exists would do.
const STEPPING_STONE: &str = "/dev";

/// The parts of the host that the cell will see.
#[derive(Default)]
pub(crate) struct HostTrees {
    system: Vec<Tree>,
    grants: Vec<Tree>,
    links: Vec<(PathBuf, PathBuf)>,
    /// System folders in which uid 0 still owns root's files.
    owned_by_root: Vec<&'static str>,
    /// Where changes to the caches last.
    pub cache_slot: Option<PathBuf>,
}

/// The finished views.
pub(crate) struct Views {
    /// The writable and the read-only one, unless the cell does without.
    pub namespaces: Option<[File; 2]>,
    /// The caches that are not inside the home folder.
    pub cache_dirs: Vec<PathBuf>,
    /// A writable handle on [`OUTPUT_DIR`], for the host.
    pub output_dir: OwnedFd,
    /// The root of the writable view, for the host.
    pub root: OwnedFd,
    pub read_only_root: OwnedFd,
    pub hides_private_files: bool,
    pub warnings: Vec<String>,
}

impl Views {
    pub fn namespace(&self, view: View) -> Option<&File> {
        self.namespaces
            .as_ref()
            .map(|[writable, read_only]| if view == View::Writable { writable } else { read_only })
    }
}

impl HostTrees {
    /// Clones what system folders it can with root's ownership mapped away.
    pub fn take_as_root() -> Self {
        let id_map = geteuid().is_root().then(root_files::ownerless_id_map);
        let Some(Ok(id_map)) = id_map else { return Self::default() };
        let ownerless = |dir: &&str| {
            let mount = clone_tree(Path::new(dir)).ok()?;
            sys::restrict_mount(mount.as_fd(), READ_ONLY, MS_PRIVATE, true, Some(id_map.as_fd()))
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
                self.system.push(take(path, READ_ONLY)?);
                // sysfs has no ID mapping, and this corner of it holds no secrets.
                if geteuid().is_root() && !dir.starts_with("/sys") {
                    self.owned_by_root.push(dir);
                }
            }
        }
        for device in DEVICES {
            self.system.push(take(&Path::new("/dev").join(device), DEVICE)?);
        }
        for grant in &spec.grants {
            self.grants.push(take(&grant.path, if grant.writable { WRITABLE } else { READ_ONLY })?);
        }
        for path in spec.devices.iter().chain(&spec.sockets) {
            self.grants.push(take(path, DEVICE)?);
        }
        Ok(())
    }

    pub fn raw_fds(&self) -> Vec<RawFd> {
        self.system.iter().chain(&self.grants).map(|tree| tree.mount.as_raw_fd()).collect()
    }
}

/// Replaces the root and builds both views. Runs in init, since `/proc` shows the PID namespace
/// of whoever mounts it.
pub(crate) fn build(spec: &Spec, mut trees: HostTrees) -> Result<Views, SetupError> {
    // The kernel gives out a new procfs only while the host's is still in sight.
    let proc = new_file_system("proc", &[])?;
    let root = new_tmpfs(spec.limits.tmp_bytes)?;
    open_path(Path::new(STEPPING_STONE))
        .and_then(|point| attach(&root, &point))
        .during(Step::Mounts, "mount the new root")?;
    let mut warnings = Vec::new();
    let scratch = Path::new(STEPPING_STONE).join("run/toolcell/.caches");
    let caches =
        home::caches(&spec.home_contents, trees.cache_slot.as_deref(), &scratch, &mut warnings);
    let kept_home = home::kept(&spec.home_contents, &spec.home)?;
    change_root(&root).during(Step::Mounts, "change the root")?;

    let own = own_mounts(spec, proc, kept_home)?;
    let device_links = DEVICE_LINKS.map(|(link, target)| (link.into(), target.into()));
    for (link, target) in trees.links.iter().chain(&device_links) {
        make_link(link, target).during(Step::Mounts, format_args!("link {}", link.display()))?;
    }
    attach_all(trees.system.drain(..).chain(own).collect())?;
    create_empty_stand_ins(spec).during(Step::Mounts, "create the stand-ins")?;
    if geteuid().is_root() {
        hide_from_root(&trees.owned_by_root).during(Step::Mounts, "hide root's private files")?;
    }
    for (path, content) in &spec.files {
        // Before the grants, so that none is written to. A kept home has its own by now.
        let _ = make_own_file(path, content);
    }
    // A convenience as well, which a link in a kept home can spoil.
    warnings.extend(
        caches
            .into_iter()
            .filter_map(|cache| cache.put_in_place().err())
            .map(|error| format!("cannot {}: {}", error.action, error.cause)),
    );
    if spec.covers.is_some() && !spec.brokers_writes {
        trees.grants.extend(pins(spec)?);
    }
    attach_all(trees.grants).map_err(|error| SetupError {
        step: if spec.home_contents.is_kept { Step::KeptHome } else { error.step },
        ..error
    })?;
    replace_files(spec)?;
    for (link, target) in &spec.links {
        // A convenience only: the link may exist already, or lie in a read-only folder.
        let _ = make_link(link, target);
    }

    let output_dir = take(Path::new(OUTPUT_DIR), WRITABLE)?.mount;
    make_read_only(Path::new(OUTPUT_DIR), false)?;
    make_read_only(Path::new("/"), false)?;
    let ((writable, root), (read_only, read_only_root)) = split_views(spec)?;
    Ok(Views {
        namespaces: Some([writable, read_only]),
        cache_dirs: Vec::new(),
        output_dir,
        root,
        read_only_root,
        warnings,
        hides_private_files: trees.owned_by_root.is_empty(),
    })
}

/// The file systems that are the cell's alone.
fn own_mounts(
    spec: &Spec,
    proc: OwnedFd,
    mut kept_home: Option<Tree>,
) -> Result<Vec<Tree>, SetupError> {
    let mut own = vec![
        Tree { path: "/proc".into(), mount: proc },
        Tree {
            path: "/dev/pts".into(),
            mount: new_file_system("devpts", &[("ptmxmode", "0666"), ("max", "256")])?,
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
        own.push(
            kept_home.take_if(|home| home.path == dir).map_or_else(|| take(dir, WRITABLE), Ok)?,
        );
    }
    Ok(own)
}

fn replace_files(spec: &Spec) -> Result<(), SetupError> {
    for (number, (path, content)) in spec.replaced.iter().enumerate() {
        let copy = Path::new(SHARE_DIR).join(format!(".{number}"));
        make_own_file(&copy, content)
            .and_then(|()| mount_over(&copy, path))
            .during(Step::Mounts, format_args!("replace {}", path.display()))?;
    }
    Ok(())
}

/// Stand-ins are kept by path, so the private folders that lead to a grant must stay where they are.
/// Without a broker to see to that, each becomes a mount point, which cannot be renamed.
fn pins(spec: &Spec) -> Result<Vec<Tree>, SetupError> {
    let above = spec.grants.iter().flat_map(|grant| grant.path.ancestors());
    let movable: BTreeSet<&Path> =
        above.filter(|dir| spec.is_private(dir) && !spec.private_dirs().contains(dir)).collect();
    let pin = |dir: &Path| {
        make_dir(dir).during(Step::Mounts, format_args!("create {}", dir.display()))?;
        take(dir, WRITABLE)
    };
    movable.into_iter().map(pin).collect()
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
        // The views become each other's peers, and nobody else's, so that a stand-in appears in both.
        sys::restrict_mount(writable.1.as_fd(), 0, MS_SHARED, true, None)
            .during(Step::Mounts, "join the views")?;
    }
    unshare(CloneFlags::CLONE_NEWNS).during(Step::Mounts, "create the read-only view")?;
    for grant in spec.grants.iter().filter(|grant| grant.writable) {
        make_read_only(&grant.path, true)?;
    }
    for socket in &spec.sockets {
        // Made private first, so that this mount stays out of the other view.
        open_path(socket)
            .and_then(|mount| sys::restrict_mount(mount.as_fd(), 0, MS_PRIVATE, false, None))
            .and_then(|()| mount_over(Path::new(EMPTY_FILE), socket))
            .during(
                Step::Mounts,
                format_args!("close {} to the read-only view", socket.display()),
            )?;
    }
    let read_only = current()?;
    setns(&writable.0, CloneFlags::CLONE_NEWNS)
        .during(Step::Mounts, "return to the writable view")?;
    Ok((writable, read_only))
}

fn create_empty_stand_ins(spec: &Spec) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o000).open(EMPTY_FILE)?;
    fs::DirBuilder::new().mode(0o000).create(EMPTY_DIR)?;
    spec.covers.as_ref().map_or(Ok(()), |_| File::create_new(HIDDEN_LIST).map(drop))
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
        mount_over(Path::new(if path.is_dir() { EMPTY_DIR } else { EMPTY_FILE }), &path)?;
    }
    // All of it: uid 0 may write sysctls, and a chmod of a procfs entry reaches the host's too.
    sys::restrict_mount(open_path(Path::new("/proc"))?.as_fd(), RDONLY, 0, false, None)
}

fn change_root(root: &OwnedFd) -> io::Result<()> {
    rustix::process::fchdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}
