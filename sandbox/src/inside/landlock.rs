//! The Landlock layers, which repeat the mounts' allow-list as a second, independent wall.

use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, LandlockStatus, PathBeneath, PathFd,
    RestrictionStatus, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
};

use super::mounts::DEVICES;
use crate::error::{During, SetupError, Step};
use crate::spec::{HIDDEN_LIST, OUTPUT_DIR, REPORT_DIR, SHARE_DIR, SYSTEM_DIRS, Spec, View};

/// Before this, Landlock refuses every rename across folders.
const OLDEST: ABI = ABI::V2;
/// The first that governs connecting to a Unix socket by path.
const NEWEST: ABI = ABI::V9;

/// Confines init, and so the whole cell. Returns whether the host's Unix sockets are out of reach.
///
/// Only sockets that were bound inside the cell or granted by name accept connections.
pub(super) fn restrict_cell(spec: &Spec) -> Result<bool, SetupError> {
    let ruleset = handling(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))
        .during(Step::Landlock, "scope signals and abstract sockets")?;
    let mut rules = rules(spec, View::Writable, true);
    rules.extend(spec.sockets.iter().map(|socket| (socket.clone(), AccessFs::ResolveUnix.into())));
    let status = enforce(ruleset, rules)?;
    Ok(
        matches!(status.landlock, LandlockStatus::Available { effective_abi, .. } if effective_abi >= NEWEST),
    )
}

/// Confines one view. The views become sibling domains, so neither can reach the other's mounts or
/// open files through `/proc`, while the calls of one view can inspect each other.
pub(super) fn restrict_view(spec: &Spec, view: View) -> Result<(), SetupError> {
    enforce(handling(file_rights())?, rules(spec, view, !spec.brokers_writes)).map(drop)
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
fn rules(spec: &Spec, view: View, may_write: bool) -> Vec<(PathBuf, BitFlags<AccessFs>)> {
    use AccessFs::{IoctlDev, MakeReg, ReadDir, ReadFile, RemoveFile, Truncate, WriteFile};
    let read = AccessFs::from_read(NEWEST);
    let write = if may_write { file_rights() } else { read };
    let existing_files = ReadFile | WriteFile | Truncate;

    let mut rules = vec![
        ("/".into(), ReadDir.into()),
        ("/proc".into(), existing_files),
        (OUTPUT_DIR.into(), ReadFile.into()),
        (REPORT_DIR.into(), existing_files | MakeReg | RemoveFile),
    ];
    rules.extend(spec.covers.as_ref().map(|_| (HIDDEN_LIST.into(), ReadFile.into())));
    rules.extend(
        DEVICES
            .iter()
            .chain(&["pts"])
            .map(|name| (PathBuf::from("/dev").join(name), existing_files | IoctlDev)),
    );
    rules.extend(spec.devices.iter().map(|device| (device.clone(), existing_files | IoctlDev)));
    rules.extend(
        SYSTEM_DIRS
            .iter()
            .chain(&[SHARE_DIR])
            .map(PathBuf::from)
            .filter(|dir| dir.exists())
            .map(|dir| (dir, read)),
    );
    rules.extend(
        spec.private_dirs()
            .into_iter()
            .filter(|dir| dir.exists() && spec.is_private(dir))
            .map(|dir| (dir.into(), write)),
    );
    rules.extend(spec.grants.iter().map(|grant| {
        (grant.path.clone(), if grant.writable && view == View::Writable { write } else { read })
    }));
    rules
}

fn enforce(
    ruleset: Ruleset,
    rules: Vec<(PathBuf, BitFlags<AccessFs>)>,
) -> Result<RestrictionStatus, SetupError> {
    let mut ruleset = ruleset.create().during(Step::Landlock, "create a ruleset")?;
    for (path, rights) in rules {
        let action = format_args!("allow {}", path.display());
        let handle = PathFd::new(&path).during(Step::Landlock, action)?;
        ruleset =
            ruleset.add_rule(PathBeneath::new(handle, rights)).during(Step::Landlock, action)?;
    }
    let status = ruleset.restrict_self().during(Step::Landlock, "enforce the ruleset")?;
    if status.ruleset == RulesetStatus::NotEnforced || !status.no_new_privs {
        return Err("the kernel did not apply it").during(Step::Landlock, "enforce the ruleset");
    }
    Ok(status)
}
