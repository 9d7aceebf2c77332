//! Adds the granted sockets and devices to a cell, and chooses where its caches last.

use std::fs::FileType;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use toolcell_policy::Openings;
use toolcell_sandbox::Grant;

use super::layout::{Layout, is_reserved, is_system};
use super::store::Store;
use crate::model::{Caches, Ceiling, CellOptions, Error};

/// Whoever can talk to one of these can start a process on the host.
const EQUAL_TO_THE_HOST: [&str; 8] =
    ["docker", "podman", "containerd", "crio", "lxd", "incus", "libvirt", "systemd"];
/// Where drivers describe their devices. A GPU's libraries do not start without it.
const DEVICE_DESCRIPTIONS: [&str; 5] =
    ["/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module"];

impl Layout {
    pub fn grant_sockets_and_devices(&mut self, openings: &Openings) {
        for path in &openings.sockets {
            self.grant_socket(path);
        }
        for path in &openings.devices {
            let is_in_dev = path
                .canonicalize()
                .is_ok_and(|real| real.starts_with("/dev") && !real.starts_with("/dev/shm"));
            let device = self.locate(path, "character device", |kind| {
                kind.is_char_device() || (kind.is_dir() && is_in_dev)
            });
            self.spec.devices.extend(device);
        }
        if !self.spec.devices.is_empty() {
            let dirs = DEVICE_DESCRIPTIONS.iter().map(PathBuf::from).filter(|dir| dir.is_dir());
            self.spec.grants.extend(dirs.map(|path| Grant { path, writable: false }));
        }
    }

    /// Returns its real path, or else leaves a warning.
    pub fn grant_socket(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self.locate(path, "socket", |kind| kind.is_socket())?;
        let names = format!("{} {}", path.display(), real.display());
        if EQUAL_TO_THE_HOST.iter().any(|name| names.contains(name))
            || real.ends_with("bus")
            || real.ends_with("system_bus_socket")
        {
            self.warnings.push(format!(
                "whoever can use {} can do anything on the host, so this cell protects nothing",
                path.display()
            ));
        }
        if !self.spec.sockets.contains(&real) {
            self.spec.sockets.push(real.clone());
        }
        Some(real)
    }

    /// The real path of a grant, or else a warning.
    fn locate(
        &mut self,
        path: &Path,
        kind: &str,
        is_right: impl Fn(FileType) -> bool,
    ) -> Option<PathBuf> {
        let located = path.canonicalize().and_then(|real| Ok((real.metadata()?.file_type(), real)));
        let why = match located {
            Err(error) => error.to_string(),
            Ok((found, _)) if !is_right(found) => format!("it is no {kind}"),
            Ok((_, real)) if is_reserved(&real) => "the cell has its own there".into(),
            Ok((_, real))
                if real != path && self.spec.grant_of(path).is_some_and(|grant| grant.writable) =>
            {
                "it is a link that a command could have made; name its target".into()
            }
            Ok((_, real)) => {
                self.spec.links.extend((real != path).then(|| (path.into(), real.clone())));
                return Some(real);
            }
        };
        self.warnings.push(format!("the cell does not get the {kind} {}: {why}", path.display()));
        None
    }

    /// This creates the project's folder in the store.
    pub fn use_store(&mut self, options: &CellOptions) -> Result<(), Error> {
        let keeps_caches = options.caches == Caches::Project;
        if !keeps_caches && !options.keep_home {
            return Ok(());
        }
        Store::cap_bytes()?;
        let withholds = |ceiling: &Ceiling| {
            Store::locate().is_some_and(|store| !ceiling.admits_store(store.root()))
        };
        if options.ceiling.as_ref().is_some_and(withholds) {
            let refusal = Error::AboveCeiling("keep_home, whose store is outside its roots".into());
            return if options.keep_home { Err(refusal) } else { Ok(()) };
        }
        let is_in_reach = |path: &Path| {
            is_system(path)
                || self.spec.grant_of(path).is_some()
                || self.spec.grants.iter().any(|grant| grant.path.starts_with(path))
        };
        let prepared =
            Store::locate().ok_or_else(|| "there is no home folder".to_owned()).and_then(|store| {
                let in_reach = || format!("the cell can see {}", store.root().display());
                if is_in_reach(store.root()) {
                    return Err(in_reach());
                }
                let folder = store
                    .prepare(&self.workdir)
                    .map_err(|error| format!("cannot use {}: {error}", store.root().display()))?;
                if is_in_reach(&folder) { Err(in_reach()) } else { Ok(folder) }
            });
        let home = &mut self.spec.home_contents;
        match prepared.map_err(|why| format!("{why}; set TOOLCELL_CACHE_DIR to another folder")) {
            Ok(folder) => {
                home.store = Some(folder);
                home.is_kept = options.keep_home;
                home.keeps_caches = keeps_caches;
            }
            Err(cause) if options.keep_home => {
                return Err(Error::InvalidOption { name: "keep_home", cause });
            }
            Err(why) => {
                self.warnings.push(format!("package caches will not outlast the cell: {why}"));
            }
        }
        Ok(())
    }
}
