//! What differs in the plan of a cell without namespaces, which lives among the host's own files and ports.

use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use toolcell_guest::random_id;
use toolcell_sandbox::{LandlockOnly, Spec, sweep_abandoned};

use super::layout::{Layout, host_home};
use super::store::folder_name_of;
use super::user_dir::user_dir_beyond;
use super::{Environment, Plan};
use crate::model::{CellOptions, Error, Writes};

/// Short, since a socket's path may have only 107 bytes.
const NAME_LENGTH: usize = 10;
const WAIT_FOR_LAST_CELL: Duration = Duration::from_millis(500);

/// Gives the cell its private folders on the host, where no grant of its own reaches them.
pub(super) fn place(layout: &mut Layout, options: &CellOptions) -> Result<(), Error> {
    let parent = user_dir_beyond(&layout.spec).ok_or_else(|| Error::InvalidOption {
        name: "TMPDIR",
        cause: "without namespaces a cell needs a writable temporary folder outside its working directories".into(),
    })?;
    layout.use_store(options)?;
    let lasting =
        layout.spec.home_contents.store.as_ref().and_then(|it| claim_lasting_name(it, &parent));
    let (name, claim) = lasting.unzip();
    layout.claim_on_name = claim;
    move_to(&mut layout.spec, &parent, &name.unwrap_or_else(random_id));
    if options.writes == Some(Writes::Direct) {
        let why = "since without namespaces nothing else holds the rules";
        layout.warnings.push(format!("writes are brokered, {why}"));
    }
    // With no mount to put it in the usual place, a kept home is used where it lies, caches and all.
    let home = &mut layout.spec.home_contents;
    if let Some(store) = home.store.as_ref().filter(|_| home.is_kept) {
        layout.spec.home = store.join("home");
        home.keeps_caches = false;
    }
    Ok(())
}

/// Builds record the paths of their dependencies, which lie in the home folder. So one cell of a project
/// at a time has its folders where the last one had, and cargo does not build everything again.
fn claim_lasting_name(store: &Path, user_dir: &Path) -> Option<(String, File)> {
    let claim = File::create(store.join("private-folders")).ok()?;
    claim.try_lock().ok()?;
    let name = folder_name_of(store);
    let (dir, started) = (user_dir.join(&name[..NAME_LENGTH]), Instant::now());
    // The last cell's keeper removes them after `toolcell run` has exited, unless it was killed.
    while dir.exists() {
        sweep_abandoned(user_dir);
        std::thread::sleep(Duration::from_millis(1));
        (started.elapsed() < WAIT_FOR_LAST_CELL).then_some(())?;
    }
    Some((name, claim))
}

pub(super) fn move_into(spec: &mut Spec, user_dir: &Path) {
    move_to(spec, user_dir, &random_id());
}

fn move_to(spec: &mut Spec, user_dir: &Path, name: &str) {
    let dir = user_dir.join(&name[..NAME_LENGTH]);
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
