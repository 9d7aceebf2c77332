//! The description of a cell: what it sees and how much it may use.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Host folders that every cell sees, read-only, where they exist.
pub const SYSTEM_DIRS: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store",
    "/sys/devices/system/cpu",
];

/// Room above the process limit for the cell's own processes, and for the watcher to see the limit
/// crossed and name it before `fork` starts to fail.
pub(crate) const PROCESS_HEADROOM: u64 = 64;

/// Holds the folders below. Without namespaces they are elsewhere: see [`Spec::place`].
pub const OWN_DIR: &str = "/run/toolcell";

/// A folder that the host fills through [`crate::Cell::output_dir`] and the cell can only read.
pub const OUTPUT_DIR: &str = "/run/toolcell/output";

/// The capacity of [`OUTPUT_DIR`].
pub const OUTPUT_DIR_BYTES: u64 = 128 << 20;

/// A small folder in which a command can leave a report; see [`crate::Command::report`].
pub const REPORT_DIR: &str = "/run/toolcell/report";

/// A read-only folder for [`Spec::files`] that commands must not lose.
pub const SHARE_DIR: &str = "/run/toolcell/share";

pub(crate) const STAND_IN_DIR: &str = "/run/toolcell/hidden";

/// A file with an entry about each hidden path; see [`crate::Covers::list_entry`].
pub const HIDDEN_LIST: &str = "/run/toolcell/hidden/list";

/// Pairs of a [`crate::Covers::record_of`] and a path that it is for, each ended by a NUL.
pub(crate) const RECORD_LIST: &str = "/run/toolcell/hidden/records";

/// 198.18.0.0/15, which is set aside for tests, so that no real host has it. A cell with a
/// [router](crate::Launch::with_router) has these on its loopback, for the host to name hosts with.
pub const NAME_ADDRESSES: RangeInclusive<Ipv4Addr> =
    Ipv4Addr::new(198, 18, 0, 1)..=Ipv4Addr::new(198, 19, 255, 254);

pub(crate) fn is_name_address(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if NAME_ADDRESSES.contains(&address))
}

/// Everything needed to build a cell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// Host paths to show, each at its real path.
    pub grants: Vec<Grant>,
    /// Symbolic links to add, as (link, target), so that a linked folder keeps its other name.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Where the cell's private home folder goes.
    pub home: PathBuf,
    /// What lasts of that folder.
    pub home_contents: Home,
    /// Files to create in the home folder or in [`SHARE_DIR`], unless they exist. One that starts
    /// with `#!` can be run.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Files of the host that the cell sees with this content instead, as its user's own.
    pub replaced: Vec<(PathBuf, Vec<u8>)>,
    /// Devices, or folders of them, that commands may use.
    pub devices: Vec<PathBuf>,
    /// Unix sockets of the host that [`View::Writable`] may connect to.
    pub sockets: Vec<PathBuf>,
    /// Resource limits.
    pub limits: Limits,
    /// The view that is proved to work before the cell counts as open.
    pub first_view: View,
    /// Whether every write goes through the broker and its [`crate::Judge`].
    pub brokers_writes: bool,
    /// Whether every program that is started is put to the [`crate::Judge`].
    pub gates_exec: bool,
    /// What the judge is made from.
    pub rules: Vec<u8>,
    /// The rules for stand-ins, which [`crate::Plugins::covers`] decodes. `None` if no path needs one.
    pub covers: Option<Vec<u8>>,
    /// Set for [`Isolation::LandlockOnly`]. Such a cell needs [`Spec::brokers_writes`]. The judge then
    /// rules on reads in place of the stand-ins, and links are made only in the home folder.
    pub shared: Option<LandlockOnly>,
}

/// What keeps a cell apart from the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Namespaces, with Landlock and seccomp inside them.
    Namespaces,
    /// Landlock and seccomp alone. The broker does what the namespaces would have done.
    LandlockOnly,
}

/// What a cell needs when it shares the host's files, network and process list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LandlockOnly {
    /// Created for the cell and removed with it. Its parent must hold no other kind of folder.
    pub dir: PathBuf,
    /// The cell's folder for temporary files.
    pub tmp: PathBuf,
    /// An address of the host that every view may connect to.
    pub proxy: Option<SocketAddr>,
    /// Loopback ports of the host that [`View::Writable`] may connect to.
    pub host_ports: Vec<u16>,
}

impl LandlockOnly {
    /// With no way to the host's network.
    pub fn new(dir: PathBuf) -> Self {
        Self { tmp: dir.join("tmp"), dir, proxy: None, host_ports: Vec::new() }
    }
}

/// A host file or folder that the cell sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Absolute, and free of symbolic links.
    pub path: PathBuf,
    /// Whether [`View::Writable`] may change it.
    pub writable: bool,
}

/// What lasts of a cell's home folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Home {
    /// A folder of the host, free of links and out of every cell's reach, for what outlasts the cell.
    /// The cell holds a shared `flock` on it.
    pub store: Option<PathBuf>,
    /// Whether the whole home folder is kept, as `home` in the store.
    pub is_kept: bool,
    /// Whether changes to the caches are kept, under `caches` in the store.
    pub keeps_caches: bool,
    /// The caches.
    pub caches: Vec<Cache>,
}

/// A folder in the cell's home that starts as a copy of one of the host's. It can also be a small file in
/// an earlier cache, which is copied again whenever the host's is newer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cache {
    /// Its folder in the cell's own layer of the store. Without namespaces it can be an absolute path under
    /// `caches` in the store, which cells then share. The content is in `own` there.
    pub name: String,
    /// Where the cell has it.
    pub path: PathBuf,
    /// The host's, which never changes. Free of links.
    pub host: Option<PathBuf>,
}

/// The two mount tables of a cell. They share `/tmp`, the loopback and the process list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum View {
    /// Writable grants can be changed.
    Writable,
    /// No grant can be changed, in content or in metadata.
    ReadOnly,
}

/// Limits on a cell as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Anonymous and shared memory in use, summed over all processes.
    pub memory_bytes: u64,
    /// Processes and threads.
    pub processes: u64,
    /// How many CPUs commands may run on.
    pub cpus: usize,
    /// The size of any one file.
    pub file_bytes: u64,
    /// `/tmp`, `/var/tmp`, `/dev/shm` and the home folder together.
    pub tmp_bytes: u64,
}

impl Spec {
    /// A cell that shows nothing of the host but its system folders, and asks no judge.
    pub fn new(home: PathBuf, limits: Limits, first_view: View) -> Self {
        Self {
            grants: Vec::new(),
            links: Vec::new(),
            home,
            home_contents: Home::default(),
            files: Vec::new(),
            replaced: Vec::new(),
            devices: Vec::new(),
            sockets: Vec::new(),
            limits,
            first_view,
            brokers_writes: false,
            gates_exec: false,
            rules: Vec::new(),
            covers: None,
            shared: None,
        }
    }

    /// Which isolation the cell has.
    pub fn isolation(&self) -> Isolation {
        if self.shared.is_some() { Isolation::LandlockOnly } else { Isolation::Namespaces }
    }

    /// Whether that is [`Isolation::Namespaces`].
    pub fn has_namespaces(&self) -> bool {
        self.isolation() == Isolation::Namespaces
    }

    pub(crate) fn needs_broker(&self) -> bool {
        self.brokers_writes || self.gates_exec
    }

    /// Whether the broker opens every file, since there are no mounts to hide one with.
    pub(crate) fn brokers_reads(&self) -> bool {
        !self.has_namespaces() && self.covers.is_some()
    }

    /// Where this cell has [`OWN_DIR`], or a path inside it.
    pub fn place(&self, usual: &str) -> PathBuf {
        match self.shared.as_ref().zip(Path::new(usual).strip_prefix(OWN_DIR).ok()) {
            Some((own, rest)) => own.dir.join(rest).components().collect(),
            None => usual.into(),
        }
    }

    /// The writable folders that belong to the cell and vanish with it. One may be named more than once.
    pub fn private_dirs(&self) -> [&Path; 4] {
        match &self.shared {
            Some(LandlockOnly { tmp, .. }) => [tmp, tmp, tmp, &self.home],
            None => [Path::new("/tmp"), Path::new("/var/tmp"), Path::new("/dev/shm"), &self.home],
        }
    }

    /// The host's caches that a cell without namespaces reads where they lie.
    pub(crate) fn borrowed_caches(&self) -> impl Iterator<Item = &Path> {
        let caches = self.home_contents.caches.iter().filter(|_| !self.has_namespaces());
        caches.filter_map(|cache| cache.host.as_deref())
    }

    /// The innermost grant that holds `path`. Grants are mounted last, over all else.
    pub fn grant_of(&self, path: &Path) -> Option<&Grant> {
        self.grants
            .iter()
            .filter(|grant| is_within(path, &grant.path))
            .max_by_key(|grant| grant.path.as_os_str().len())
    }

    /// Whether `path` lies in the cell's `/tmp` or another folder that vanishes with it.
    pub fn is_private(&self, path: &Path) -> bool {
        // Without mounts, the caches are links into the store.
        let store = self.home_contents.store.as_ref().filter(|_| !self.has_namespaces());
        let is_cache = || {
            store.is_some_and(|store| {
                path.strip_prefix(store).is_ok_and(|rest| rest.starts_with("caches"))
            })
        };
        self.grant_of(path).is_none()
            && (self.private_dirs().iter().any(|dir| is_within(path, dir)) || is_cache())
    }
}

/// As `Path::starts_with`, for normal paths, at a fraction of the cost.
fn is_within(path: &Path, dir: &Path) -> bool {
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(dir.as_os_str().as_encoded_bytes());
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}
