//! The part of a cell that is lost if its processes are killed.

use std::path::Path;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use toolcell_sandbox::{self as sandbox, Launch};

use super::{OutputStore, Service};
use crate::model::{Error, MIB};
use crate::plan::Plan;

pub(crate) struct Instance {
    pub sandbox: sandbox::Cell,
    pub outputs: Arc<OutputStore>,
    workdir_identity: Option<(u64, u64)>,
    /// Ends what serves its network.
    gone: CancellationToken,
}

fn identity_of(path: &Path) -> Option<(u64, u64)> {
    rustix::fs::lstat(path).ok().map(|stat| (stat.st_dev, stat.st_ino))
}

impl Instance {
    pub(super) async fn open(
        mut launch: Launch,
        Plan { layout, history, network: reach, disk_mb, .. }: &Plan,
        network: &Arc<dyn Service>,
    ) -> Result<Arc<Self>, Error> {
        let workdir_identity = identity_of(&layout.workdir);
        if let Some(history) = history {
            launch = launch.with_archive(history.archive()?);
        }
        if let Some(cap) = disk_mb {
            launch = launch.with_disk_cap(cap * MIB);
        }
        if reach.may_connect() {
            launch = launch.with_router();
        }
        let sandbox = sandbox::Cell::finish(launch, &layout.spec).await?;
        let dir = sandbox.output_dir().try_clone_to_owned()?;
        let outputs = Arc::new(OutputStore::new(dir, layout.spec.place(sandbox::OUTPUT_DIR)));
        let instance =
            Arc::new(Self { sandbox, outputs, workdir_identity, gone: CancellationToken::new() });
        Arc::clone(network).serve(&instance, instance.gone.clone()).await?;
        Ok(instance)
    }

    /// The mount holds on to the old folder, so work would go on where nobody sees it.
    pub fn has_lost(&self, workdir: &Path) -> bool {
        identity_of(workdir) != self.workdir_identity
    }

    pub async fn close(&self) {
        self.gone.cancel();
        self.sandbox.close().await;
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.gone.cancel();
    }
}
