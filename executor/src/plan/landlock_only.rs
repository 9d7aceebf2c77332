//! What differs in the plan of a cell without namespaces, which lives among the host's own files and ports.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use toolcell_guest::random_id;
use toolcell_sandbox::{LandlockOnly, Spec};

use super::layout::{Layout, host_home};
use super::user_dir::user_dir_beyond;
use super::{Environment, Plan};
use crate::model::{CellOptions, Error, Writes};

/// Gives the cell its private folders on the host, where no grant of its own reaches them.
pub(super) fn place(layout: &mut Layout, options: &CellOptions) -> Result<(), Error> {
    let parent = user_dir_beyond(&layout.spec).ok_or_else(|| Error::InvalidOption {
        name: "TMPDIR",
        cause: "without namespaces a cell needs a writable temporary folder outside its working directories".into(),
    })?;
    move_into(&mut layout.spec, &parent);
    if options.writes == Some(Writes::Direct) {
        let why = "since without namespaces nothing else holds the rules";
        layout.warnings.push(format!("writes are brokered, {why}"));
    }
    layout.use_store(options)?;
    // With no mount to put it in the usual place, a kept home is used where it lies, caches and all.
    let home = &mut layout.spec.home_contents;
    if let Some(store) = home.store.as_ref().filter(|_| home.is_kept) {
        layout.spec.home = store.join("home");
        home.keeps_caches = false;
    }
    Ok(())
}

pub(super) fn move_into(spec: &mut Spec, user_dir: &Path) {
    // Short, since a socket's path may have only 107 bytes.
    let dir = user_dir.join(&random_id()[..10]);
    spec.home = dir.join("home");
    spec.brokers_writes = true;
    spec.shared = Some(LandlockOnly::new(dir));
}

/// Tells the broker which of the host's ports are open, and links the toolchains into the cell's
/// home, so that `~/.cargo/bin` works. Does nothing to a cell with namespaces.
pub(super) fn finish(plan: &mut Plan, proxy_port: u16) {
    let spec = &mut plan.layout.spec;
    let Some(landlock_only) = &mut spec.shared else { return };
    landlock_only.proxy = Some((Ipv4Addr::LOCALHOST, proxy_port).into());
    landlock_only.host_ports = plan.network.host_ports.clone();
    let Some(home) = host_home() else { return };
    let shown =
        spec.grants.iter().map(|grant| &grant.path).chain(spec.links.iter().map(|(link, _)| link));
    let in_home =
        |path: &PathBuf| Some((spec.home.join(path.strip_prefix(&home).ok()?), path.clone()));
    let links: Vec<_> = shown.filter_map(in_home).collect();
    spec.links.extend(links);
}

/// The variables that lead programs away from the host's `/tmp` and home. None for a cell with namespaces.
pub(super) fn variables(spec: &Spec) -> Environment {
    let Some(LandlockOnly { tmp, .. }) = &spec.shared else { return Environment::new() };
    // Java reads neither `TMPDIR` nor `HOME`.
    let (tmp_dir, home) = (tmp.display(), spec.home.display());
    let java = format!("-Djava.io.tmpdir={tmp_dir} -Duser.home={home} -XX:-UsePerfData");
    [("TMPDIR".into(), tmp.into()), ("JAVA_TOOL_OPTIONS".into(), java.into())].into()
}
