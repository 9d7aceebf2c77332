//! The Landlock layers, which repeat the mounts' allow-list as a second, independent wall. In a cell
//! without namespaces they are the allow-list.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, LandlockStatus,
    PathBeneath, PathFd, RestrictionStatus, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope,
};

use crate::error::{During, SetupError, Step};
use crate::inside::view::mounts::{DEVICES, Views};
use crate::inside::view::root_files;
use crate::spec::{
    HIDDEN_LIST, Isolation, OUTPUT_DIR, REPORT_DIR, SHARE_DIR, SYSTEM_DIRS, Spec, View,
};

type Rules = Vec<(PathBuf, BitFlags<AccessFs>)>;

/// What this kernel's Landlock governs, of all that older ones do not.
#[derive(Clone, Copy)]
pub(crate) struct Governed {
    pub truncation: bool,
    pub unix_sockets: bool,
}

/// Before this, Landlock refuses every rename across folders.
const OLDEST: ABI = ABI::V2;
/// The first that governs connecting to a Unix socket by path.
const NEWEST: ABI = ABI::V9;

/// Confines init, and so the whole cell.
///
/// Only sockets that were bound inside the cell or granted by name accept connections. No view's layer
/// repeats the rule for the recorder's `store`, so only init reaches that.
pub(crate) fn restrict_cell(
    spec: &Spec,
    views: &Views,
    store: Option<BorrowedFd<'_>>,
) -> Result<Governed, SetupError> {
    let ruleset = handling(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))
        .during(Step::Landlock, "scope signals and abstract sockets")?;
    let mut rules = rules(spec, views, View::Writable, true)?;
    rules.extend(spec.sockets.iter().map(|socket| (socket.clone(), AccessFs::ResolveUnix.into())));
    if !spec.has_namespaces() {
        use AccessFs::{IoctlDev, MakeReg, ReadFile, RemoveFile, Truncate, WriteFile};
        // The broker hands out what is the cell's own in these.
        let hosts = [("/dev/pts", IoctlDev.into()), ("/dev/shm", MakeReg | RemoveFile)];
        let present = hosts.into_iter().filter(|(dir, _)| Path::new(dir).exists());
        rules.extend(
            present.map(|(dir, rights)| (dir.into(), rights | ReadFile | WriteFile | Truncate)),
        );
    }
    let has = match enforce(ruleset, rules, store)?.landlock {
        LandlockStatus::Available { effective_abi, .. } => effective_abi,
        _ => OLDEST,
    };
    Ok(Governed { truncation: has >= ABI::V3, unix_sockets: has >= NEWEST })
}

/// Confines one view. The views become sibling domains, so neither can reach the other's mounts or
/// open files through `/proc`, while the calls of one view can inspect each other.
pub(crate) fn restrict_view(spec: &Spec, views: &Views, view: View) -> Result<(), SetupError> {
    let mut ruleset = handling(file_rights())?;
    if !spec.has_namespaces() {
        // The broker makes every connection; where the kernel can, it stands behind that.
        ruleset =
            ruleset.handle_access(AccessNet::ConnectTcp).during(Step::Landlock, "close TCP")?;
    }
    enforce(ruleset, rules(spec, views, view, !spec.brokers_writes)?, None).map(drop)
}

fn file_rights() -> BitFlags<AccessFs> {
    AccessFs::from_all(NEWEST) & !AccessFs::ResolveUnix
}

fn handling(rights: BitFlags<AccessFs>) -> Result<Ruleset, SetupError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(OLDEST))
        .and_then(|ruleset| {
            ruleset.set_compatibility(CompatLevel::BestEffort).handle_access(rights)
        })
        .during(Step::Landlock, "require Landlock ABI 2")
}

/// Without `may_write`, only devices and the like can be written: the rest is the broker's. Rights
/// pass down across mounts, so even `/tmp` would open a grant that lies inside it.
fn rules(spec: &Spec, views: &Views, view: View, may_write: bool) -> Result<Rules, SetupError> {
    use AccessFs::{IoctlDev, MakeReg, ReadDir, ReadFile, RemoveFile, Truncate, WriteFile};
    let read = AccessFs::from_read(NEWEST);
    let write = if may_write { file_rights() } else { read };
    let existing_files = ReadFile | WriteFile | Truncate;
    let (mut rules, terminals): (Rules, _) = match spec.isolation() {
        Isolation::Namespaces => {
            (vec![("/".into(), ReadDir.into()), ("/proc".into(), existing_files)], "pts")
        }
        Isolation::LandlockOnly => (vec![("/proc".into(), ReadDir | ReadFile)], "ptmx"),
    };
    rules.push((spec.place(OUTPUT_DIR), ReadDir | ReadFile));
    rules.push((spec.place(REPORT_DIR), existing_files | MakeReg | RemoveFile));
    rules.extend(spec.covers.as_ref().map(|_| (spec.place(HIDDEN_LIST), ReadFile.into())));
    let devices = DEVICES
        .iter()
        .chain([&terminals])
        .map(|name| Path::new("/dev").join(name))
        .filter(|device| device.exists());
    rules.extend(
        devices
            .chain(spec.devices.clone())
            .map(|device| (device, existing_files | IoctlDev | ReadDir)),
    );
    let private =
        spec.private_dirs().into_iter().filter(|dir| dir.exists() && spec.is_private(dir));
    rules
        .extend(private.map(PathBuf::from).chain(views.cache_dirs.clone()).map(|dir| (dir, write)));
    let writable = spec.grants.iter().filter(|grant| grant.writable);
    rules.extend(
        writable
            .map(|grant| (grant.path.clone(), if view == View::Writable { write } else { read })),
    );

    let system = SYSTEM_DIRS
        .iter()
        .map(PathBuf::from)
        .chain([spec.place(SHARE_DIR)])
        .chain(spec.borrowed_caches().map(PathBuf::from))
        .filter(|dir| dir.exists());
    let read_only = system
        .chain(spec.grants.iter().filter(|grant| !grant.writable).map(|grant| grant.path.clone()));
    let allow = || {
        let withheld = withheld(spec)?;
        read_only.into_iter().try_for_each(|path| allow_all_but(path, &withheld, &mut rules))
    };
    allow().during(Step::Landlock, "leave out private files")?;
    Ok(rules)
}

/// What mounts would hide: root's private files, and those whose content is to be replaced by nothing.
fn withheld(spec: &Spec) -> io::Result<Vec<PathBuf>> {
    if spec.has_namespaces() {
        return Ok(Vec::new());
    }
    let mut withheld: Vec<PathBuf> = spec
        .replaced
        .iter()
        .filter(|(_, content)| content.is_empty())
        .map(|(path, _)| path.clone())
        .collect();
    for dir in root_files::WALKED_DIRS.iter().filter(|_| rustix::process::geteuid().is_root()) {
        withheld.extend(root_files::private_entries(Path::new(dir), usize::MAX)?);
    }
    Ok(withheld)
}

/// Landlock cannot subtract from a folder, so one that holds something withheld is allowed entry by entry.
fn allow_all_but(path: PathBuf, withheld: &[PathBuf], rules: &mut Rules) -> io::Result<()> {
    if !withheld.iter().any(|inner| inner.starts_with(&path)) {
        rules.push((path, AccessFs::from_read(NEWEST)));
    } else if !withheld.contains(&path) {
        for entry in path.read_dir()? {
            let entry = entry?;
            // A rule on a link would be one on its target.
            if !entry.file_type()?.is_symlink() {
                allow_all_but(entry.path(), withheld, rules)?;
            }
        }
        rules.push((path, AccessFs::ReadDir.into()));
    }
    Ok(())
}

fn enforce(
    ruleset: Ruleset,
    rules: Rules,
    store: Option<BorrowedFd<'_>>,
) -> Result<RestrictionStatus, SetupError> {
    let mut ruleset = ruleset.create().during(Step::Landlock, "create a ruleset")?;
    for (path, rights) in rules {
        let action = format_args!("allow {}", path.display());
        let handle = PathFd::new(&path).during(Step::Landlock, action)?;
        ruleset =
            ruleset.add_rule(PathBeneath::new(handle, rights)).during(Step::Landlock, action)?;
    }
    if let Some(store) = store {
        use AccessFs::{MakeReg, ReadFile, Refer, RemoveFile, Truncate, WriteFile};
        let rights = ReadFile | WriteFile | Truncate | MakeReg | RemoveFile | Refer;
        ruleset = (ruleset.add_rule(PathBeneath::new(store, rights)))
            .during(Step::Landlock, "allow the history's store")?;
    }
    let status = ruleset.restrict_self().during(Step::Landlock, "enforce the ruleset")?;
    if status.ruleset == RulesetStatus::NotEnforced || !status.no_new_privs {
        return Err("the kernel did not apply it").during(Step::Landlock, "enforce the ruleset");
    }
    Ok(status)
}
