//! Starts bash in the shell's current folder, with its current variables.

use std::os::fd::AsFd;
use std::sync::Arc;

use tokio::net::unix::pipe::Receiver;
use toolcell_sandbox::{Asker, Process, SpawnError, Stream, Streams};

use super::shell::ShellState;
use super::{Instance, Runtime, ShellMode, output_pipe};
use crate::model::Error;

/// A bash in the foreground, and our ends of its output.
pub(crate) struct Started {
    pub instance: Arc<Instance>,
    pub process: Process,
    pub before: ShellState,
    pub stdout: Receiver,
    pub stderr: Receiver,
}

impl Runtime {
    /// Starts bash, and repairs what an earlier command may have done to keep it from starting.
    pub async fn start_bash(
        &self,
        script: &str,
        shell_mode: ShellMode,
        streams: &Streams<'_>,
        asker: &Asker,
    ) -> Result<(Arc<Instance>, Process, ShellState), Error> {
        loop {
            let state = self.shell.state();
            let command = self.shell.command(&state, script, shell_mode);
            let error = match self.start(&command, streams, Some(asker)).await {
                Ok((instance, process)) => return Ok((instance, process, state)),
                Err(error) => error,
            };
            let note = match error.spawn_error() {
                Some(SpawnError::Cwd(_)) if self.shell.reset_cwd() => format!(
                    "The current folder {} no longer exists or cannot be entered, so this ran in {}.",
                    state.cwd.display(),
                    self.plan.workdir().display()
                ),
                Some(SpawnError::Exec(libc::E2BIG)) if self.shell.reset_env() => {
                    "The exported variables had grown too large to start a program, and were reset."
                        .into()
                }
                _ => return Err(error),
            };
            self.notes.add(note);
        }
    }

    /// Uses the spare bash if that fits.
    pub async fn start_in_foreground(
        &self,
        script: &str,
        shell_mode: ShellMode,
        asker: &Asker,
    ) -> Result<Started, Error> {
        if let Some(started) = self.run_on_spare(script, shell_mode, asker).await {
            return Ok(started);
        }
        let (stdout, stdout_end) = output_pipe()?;
        let (stderr, stderr_end) = output_pipe()?;
        let streams =
            [Stream::Null, Stream::Pipe(stdout_end.as_fd()), Stream::Pipe(stderr_end.as_fd())];
        let (instance, process, before) =
            self.start_bash(script, shell_mode, &streams, asker).await?;
        Ok(Started { instance, process, before, stdout, stderr })
    }
}
