//! Changes a cell's mode.

use schemars::JsonSchema;
use serde::Serialize;
use toolcell_policy::Mode;
use toolcell_sandbox::StoppedCall;

use crate::error::Error;

use super::Cell;

/// What a change of mode did to running commands.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ModeChange {
    /// The mode now in force.
    pub mode: Mode,
    /// Jobs that are frozen until plan mode ends.
    pub paused_jobs: Vec<String>,
    /// Jobs that could not be frozen, and were ended.
    pub ended_jobs: Vec<String>,
    /// The names of other frozen processes, such as those started with `&`.
    pub paused_processes: Vec<String>,
    /// The names of other processes that were ended.
    pub ended_processes: Vec<String>,
}

impl Cell {
    /// Changes the mode. When this returns from entering plan mode, nothing that was started
    /// earlier can write any more.
    pub async fn set_mode(&self, new_mode: Mode) -> Result<ModeChange, Error> {
        self.rules.check_mode(new_mode)?;
        let mut mode = self.mode.write().await;
        self.dismiss_spare().await;
        let instance = self.instance().await?;
        let mut change = ModeChange { mode: new_mode, ..ModeChange::default() };
        *mode = new_mode;
        self.gateway.follow_mode(new_mode);
        if new_mode != Mode::Plan {
            // A cell that has died has nothing to thaw.
            let _ = instance.sandbox.thaw().await;
            return Ok(change);
        }
        match instance.sandbox.freeze().await {
            Ok(freeze) => {
                (change.paused_jobs, change.paused_processes) = self.name_all(freeze.paused);
                (change.ended_jobs, change.ended_processes) = self.name_all(freeze.ended);
            }
            Err(_) => {
                change.ended_jobs = self
                    .jobs
                    .list()
                    .into_iter()
                    .filter(|job| job.running)
                    .map(|job| job.job_id)
                    .collect();
                instance.close().await;
            }
        }
        Ok(change)
    }

    /// As [`Cell::set_mode`], for the mode that is named [`Mode::AUTO`].
    pub async fn set_auto_mode(&self) -> Result<ModeChange, Error> {
        self.rules.check_auto_mode()?;
        self.set_mode(Mode::AcceptEdits).await
    }

    /// Job ids, and the program names of the calls that are not jobs.
    fn name_all(&self, calls: Vec<StoppedCall>) -> (Vec<String>, Vec<String>) {
        let (mut jobs, mut programs) = (Vec::new(), Vec::new());
        for stopped in calls {
            match self.jobs.id_of(stopped.call) {
                Some(id) => jobs.push(id),
                None => programs.extend(stopped.programs),
            }
        }
        (jobs, programs)
    }
}
