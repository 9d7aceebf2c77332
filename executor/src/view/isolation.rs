//! Chooses a cell's isolation, and places a cell that gets no namespaces among the host's files.

use std::path::PathBuf;

use toolcell_sandbox::{self as sandbox, Shared, Spec, Step, View};

use crate::cell::limits::LimitOptions;
use crate::error::Error;
use crate::leftovers::user_dir_beyond;
use crate::view::layout::{SPARE_HOME, host_home};

/// Whether a cell failed to open because this host withholds namespaces, or mounts in them.
///
/// A command could have made one mount fail, to have the next cell opened with less. So that counts
/// only if a cell that is granted nothing fails too.
pub(crate) async fn host_refuses_namespaces(error: &Error) -> bool {
    match (error.step(), LimitOptions::default().resolve()) {
        (Some(Step::Namespaces), _) => true,
        (Some(step), Ok(limits)) if step.needs_namespaces() => {
            let probe =
                sandbox::Cell::open(&Spec::new(SPARE_HOME.into(), limits, View::Writable)).await;
            matches!(probe, Err(sandbox::Error::Setup(cause)) if cause.step.needs_namespaces())
        }
        _ => false,
    }
}

/// Gives `spec` a folder of its own on the host, where no cell can reach it by a grant of this one's.
pub(crate) fn share_host(spec: &mut Spec) -> Result<(), Error> {
    let parent = user_dir_beyond(spec).ok_or_else(|| Error::InvalidOption {
        name: "TMPDIR",
        cause: "without namespaces a cell needs a writable temporary folder outside its working directories".into(),
    })?;
    // Short, since a socket's path may have only 107 bytes.
    let dir = parent.join(&crate::random_id()[..10]);
    spec.home = dir.join("home");
    spec.brokers_writes = true;
    spec.shared = Some(Shared::new(dir));
    Ok(())
}

/// The cell's home is not at the user's path, so `~/.cargo/bin` and its kin need links to work.
pub(crate) fn link_home(spec: &mut Spec) {
    let Some(home) = host_home().filter(|_| spec.shared.is_some()) else { return };
    let shown =
        spec.grants.iter().map(|grant| &grant.path).chain(spec.links.iter().map(|(link, _)| link));
    let in_home =
        |path: &PathBuf| Some((spec.home.join(path.strip_prefix(&home).ok()?), path.clone()));
    let links: Vec<_> = shown.filter_map(in_home).collect();
    spec.links.extend(links);
}
