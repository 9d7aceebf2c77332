//! Where each working directory's history lies on the host, and whether a cell can have one.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::OFlags;
use toolcell_guest::history::{Folder, Settings};
use toolcell_guest::{open_exactly, random_id};
use toolcell_policy::Policy;
use toolcell_sandbox::{Archive, check_private, remove_tree};

use super::environment::path_in;
use super::layout::{Layout, host_home, is_system};
use super::locate::links_and_target;
use super::store::folder_name_of;
use crate::model::{CellOptions, Error, HistoryError, MIB, Writes};

const FORMAT: u32 = 1;
const DEFAULT_CAP_MB: u64 = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// A working directory may only be unmounted, or moved aside for a while.
const KEPT_WITHOUT_WORKDIR: Duration = Duration::from_secs(14 * 24 * 3600);

/// One working directory's folder in the store. It need not exist.
#[derive(Clone, Debug)]
pub(crate) struct HistoryPlace {
    /// Free of links, as is `folder`.
    pub workdir: PathBuf,
    pub folder: PathBuf,
}

pub(crate) struct HistoryPlan {
    pub place: HistoryPlace,
    pub cap_bytes: u64,
}

/// `TOOLCELL_STATE_DIR`, or `toolcell` in the user's folder for state. Free of links.
fn store_root() -> Option<PathBuf> {
    let state = || path_in("XDG_STATE_HOME").or_else(|| Some(host_home()?.join(".local/state")));
    let root = path_in("TOOLCELL_STATE_DIR").or_else(|| Some(state()?.join("toolcell")))?;
    links_and_target(&root.join("history")).pop()
}

/// Where a program may keep files of its own about `workdir`, which is free of links. It lies in the
/// history's store, so no cell can reach it, and `toolcell history clear` leaves it alone. It need not exist.
pub fn state_dir_of(workdir: &Path) -> Result<PathBuf, Error> {
    Ok(HistoryPlace::of(workdir)?.folder.with_file_name(".sessions").join(folder_name_of(workdir)))
}

impl HistoryPlace {
    pub fn of(workdir: &Path) -> Result<Self, HistoryError> {
        let root = store_root().ok_or(HistoryError::NoPlace("there is no home folder".into()))?;
        Ok(Self { workdir: workdir.into(), folder: root.join(folder_name_of(workdir)) })
    }

    /// Whether there is a history. One that this release cannot read is an error.
    pub fn exists(&self) -> Result<bool, HistoryError> {
        let path = self.folder.join("format");
        let damaged =
            |cause: &str| HistoryError::Damaged { path: path.clone(), cause: cause.into() };
        let has_steps = || {
            fs::read_dir(self.folder.join(Folder::Steps.name()))
                .is_ok_and(|mut it| it.next().is_some())
        };
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return if has_steps() { Err(damaged("it is missing")) } else { Ok(false) };
            }
            text => text?,
        };
        check_private(&self.folder)?;
        match String::from_utf8_lossy(&text).trim().parse() {
            Ok(FORMAT) => Ok(true),
            Ok(found) if found > FORMAT => {
                Err(HistoryError::NewerFormat { path: self.folder.clone(), found })
            }
            _ => Err(damaged("it holds no version")),
        }
    }

    /// Makes what is missing, and writes this release's version.
    pub fn create(&self) -> io::Result<()> {
        for folder in Folder::ALL {
            let path: PathBuf = self.folder.join(folder.name()).components().collect();
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            check_private(&self.folder)?;
        }
        fs::write(self.folder.join("workdir"), self.workdir.as_os_str().as_encoded_bytes())?;
        // In one step, since another cell may be opening too.
        let draft = self.folder.join(random_id());
        fs::write(&draft, format!("{FORMAT}\n"))
            .and_then(|()| fs::rename(&draft, self.folder.join("format")))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    /// Handles on the working directory and on its folder in the store.
    pub fn open(&self) -> io::Result<[OwnedFd; 2]> {
        let open = |path| open_exactly(path, OFlags::PATH | OFlags::DIRECTORY).map(OwnedFd::from);
        Ok([open(&self.workdir)?, open(&self.folder)?])
    }

    /// Drops the histories of working directories that are long gone, or throwaway checkouts would fill the disk.
    fn sweep_others_now_and_then(&self) {
        let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        let Some(root) = self.folder.parent().map(Path::to_owned) else { return };
        let mark = root.join(".swept");
        if age(&mark).is_some_and(|age| age < SWEEP_INTERVAL) || fs::write(mark, "").is_err() {
            return;
        }
        let is_abandoned = move |folder: &PathBuf| {
            let workdir = fs::read_to_string(folder.join("workdir"));
            let steps = folder.join(Folder::Steps.name());
            workdir.is_ok_and(|workdir| Path::new(&workdir).try_exists().is_ok_and(|it| !it))
                && (age(&steps) > Some(KEPT_WITHOUT_WORKDIR)
                    || steps.read_dir().is_ok_and(|mut steps| steps.next().is_none()))
        };
        let _ = std::thread::Builder::new().spawn(move || {
            let folders = root.read_dir().into_iter().flatten().flatten().map(|it| it.path());
            for folder in folders.filter(is_abandoned) {
                // The bulk first, so that the next sweep still knows a folder that an exit has cut short.
                let _ = remove_tree(&folder.join(Folder::Saved.name())).and(remove_tree(&folder));
            }
        });
    }
}

/// Hides the store from a cell that would see it, whether or not that cell keeps a history.
pub(super) fn keep_store_out_of_reach(
    layout: &Layout,
    policy: &mut Policy,
) -> Result<Option<PathBuf>, Error> {
    let Some(root) = store_root() else { return Ok(None) };
    if let Some(grant) = layout.spec.grants.iter().find(|grant| grant.path.starts_with(&root)) {
        let cause = "it lies in toolcell's history, which no cell may reach".into();
        return Err(Error::Workdir { path: grant.path.clone(), cause });
    }
    let is_seen = is_system(&root) || layout.spec.grant_of(&root).is_some();
    is_seen.then(|| policy.hide(&root).map(|()| root)).transpose().map_err(Error::from)
}

impl HistoryPlan {
    /// This creates the working directory's folder in the store.
    pub(super) fn new(options: &CellOptions, layout: &mut Layout) -> Result<Option<Self>, Error> {
        let invalid = |name, cause: &str| Err(Error::InvalidOption { name, cause: cause.into() });
        let is_direct = options.writes == Some(Writes::Direct);
        match (options.history, options.history_mb) {
            (_, Some(0)) => return invalid("history_mb", "it must be at least 1"),
            (false, Some(_)) => return invalid("history_mb", "it needs history"),
            (true, _) if is_direct && !options.history_is_optional => {
                return invalid(
                    "history",
                    "direct writes pass no broker, so nothing could save what they destroy",
                );
            }
            (true, _) if !is_direct => {}
            _ => return Ok(None),
        }
        let prepared = HistoryPlace::of(&layout.workdir).and_then(|place| {
            if options.ceiling.as_ref().is_some_and(|ceiling| !ceiling.admits_store(&place.folder))
            {
                return Ok(None);
            }
            let no_place =
                |cause| HistoryError::NoPlace(format!("{}: {cause}", place.folder.display()));
            match place.exists() {
                Ok(true) => {}
                Ok(false) => {
                    place.create().map(|()| place.sweep_others_now_and_then()).map_err(no_place)?;
                }
                Err(HistoryError::Io(cause)) => return Err(no_place(cause)),
                Err(error) => return Err(error),
            }
            Ok(Some(place))
        });
        let cap_bytes = options.history_mb.unwrap_or(DEFAULT_CAP_MB).saturating_mul(MIB);
        match prepared {
            Ok(Some(place)) => Ok(Some(Self { place, cap_bytes })),
            Ok(None) => {
                Err(Error::AboveCeiling("history, whose store is outside its roots".into()))
            }
            Err(error) if options.history_is_optional => {
                layout.warnings.push(format!("changes cannot be undone: {error}"));
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// For one sandbox's recorder.
    pub fn archive(&self) -> io::Result<Archive> {
        let [tree, store] = self.place.open()?;
        let settings = Settings { workdir: self.place.workdir.clone(), cap_bytes: self.cap_bytes };
        Ok(Archive::new(tree, store, self.place.folder.clone(), serde_json::to_vec(&settings)?))
    }
}
