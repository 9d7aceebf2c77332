//! A bash that is started ahead of the next call, so that the call does not wait for it to load.
//!
//! It exists only while nothing else runs in the cell, and is sent away before anything else starts. So
//! no command can see it, and none can have changed what it starts with.

use std::io::{PipeWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::{OFlags, ResolveFlags};
use tokio::task::JoinHandle;
use toolcell_guest::lock;
use toolcell_policy::Mode;
use toolcell_sandbox::{Asker, Command, Stream};

use super::pipes::READ_BYTES;
use super::shell::ShellState;
use super::wrapper::{ShellMode, input_ahead};
use super::{Instance, Runtime, Started, output_pipe};
use crate::plan::view_of;

/// What a pipe takes in one piece, however small it is.
const MAX_SCRIPT_BYTES: usize = libc::PIPE_BUF;

struct Waiting {
    bash: Started,
    script: PipeWriter,
    folder: (u64, u64),
}

#[derive(Default)]
pub(super) struct Spare(Mutex<Option<JoinHandle<Option<Waiting>>>>);

/// Tells a folder from one that has taken its name.
fn identity_in(instance: &Instance, folder: &Path) -> Option<(u64, u64)> {
    let (flags, mode) = (OFlags::PATH | OFlags::CLOEXEC, rustix::fs::Mode::empty());
    let root = instance.sandbox.root();
    let handle = rustix::fs::openat2(root, folder, flags, mode, ResolveFlags::IN_ROOT);
    handle.and_then(rustix::fs::fstat).ok().map(|stat| (stat.st_dev, stat.st_ino))
}

async fn start(
    instance: Arc<Instance>,
    command: Command,
    before: ShellState,
    mode: Mode,
) -> Option<Waiting> {
    // The reply to the last call comes first.
    tokio::task::yield_now().await;
    let folder = identity_in(&instance, &before.cwd)?;
    let (script_end, script) = std::io::pipe().ok()?;
    let (stdout, stdout_end) = output_pipe().ok()?;
    let (stderr, stderr_end) = output_pipe().ok()?;
    // A user's pipes share a budget, which a thousand idle cells would use up.
    for pipe in [script.as_fd(), stdout.as_fd(), stderr.as_fd()] {
        rustix::pipe::fcntl_setpipe_size(pipe, MAX_SCRIPT_BYTES).ok()?;
    }
    let streams = [script_end.as_fd(), stdout_end.as_fd(), stderr_end.as_fd()].map(Stream::Pipe);
    let process = instance.sandbox.spawn(view_of(mode), &command, &streams, None).await.ok()?;
    process.rest();
    Some(Waiting { bash: Started { instance, process, before, stdout, stderr }, script, folder })
}

impl Waiting {
    /// At the end of its input it runs an empty script.
    async fn dismiss(self) {
        let Self { bash: Started { mut process, .. }, script, .. } = self;
        drop(script);
        match tokio::time::timeout(std::time::Duration::from_secs(1), process.wait()).await {
            Ok(_) => process.recycle(),
            Err(_) => drop(process.end().await),
        }
    }
}

impl Runtime {
    pub async fn start_spare(&self, instance: Arc<Instance>) {
        let (mode, state) = (self.mode.read().await, self.shell.state());
        // A hook would send it away before each call, and `BASH_ENV` would run too early.
        let is_worth_it = self.plan.policy.hooks().is_empty()
            && !state.has_variable("BASH_ENV")
            && !self.closed.is_cancelled();
        let mut spare = lock(&self.spare.0);
        if is_worth_it && spare.is_none() && instance.sandbox.is_idle() {
            let command = self.shell.command(&state, "", ShellMode::Ahead);
            *spare = Some(tokio::spawn(start(instance, command, state, *mode)));
        }
    }

    async fn take_spare(&self) -> Option<Waiting> {
        let starting = lock(&self.spare.0).take()?;
        starting.await.ok()?
    }

    /// Call it before anything else starts, and before the mode changes.
    pub(super) async fn dismiss_spare(&self) {
        if let Some(waiting) = self.take_spare().await {
            waiting.dismiss().await;
        }
    }

    /// `None` if the script has not been started.
    pub(super) async fn run_on_spare(
        &self,
        script: &str,
        shell_mode: ShellMode,
        asker: &Asker,
    ) -> Option<Started> {
        let _mode = self.mode.read().await;
        let mut waiting = self.take_spare().await?;
        let (Started { instance, process, before, stdout, stderr }, current) =
            (&mut waiting.bash, self.instance().await.ok()?);
        let input = input_ahead(script, shell_mode);
        let is_fit = input.len() <= MAX_SCRIPT_BYTES
            && Arc::ptr_eq(instance, &current)
            && *before == self.shell.state()
            && identity_in(instance, &before.cwd) == Some(waiting.folder)
            && instance.sandbox.catch_up().await.is_ok();
        if is_fit {
            for pipe in [stdout, stderr] {
                let _ = rustix::pipe::fcntl_setpipe_size(&*pipe, READ_BYTES);
            }
            process.wake(asker);
            // This fails, with nothing written, if it has died.
            if waiting.script.write(input.as_bytes()).is_ok() {
                return Some(waiting.bash);
            }
        }
        waiting.dismiss().await;
        None
    }
}
