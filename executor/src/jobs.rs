//! Commands that run in the background.

use std::collections::VecDeque;
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio_util::sync::CancellationToken;
use toolcell_guest::lock;
use toolcell_policy::Mode;
use toolcell_sandbox::{CallId, Exit, Freeze, Process, Record, StoppedCall};

use crate::history::Recording;
use crate::model::{
    Client, Error, JobOutput, JobStatus, LimitHit, ModeChange, Reached, code_and_signal,
};
use crate::plan::Plan;
use crate::report::{Clues, Report, Reporter, SaidBefore};
use crate::runtime::{Instance, OutputFile, limit_name, pump, supervise, whole_characters};
use crate::secrets::Redactor;

/// The newest output of a job that is kept in memory.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_FINISHED_JOBS: usize = 64;
const SHOWN_COMMAND_BYTES: usize = 1000;
/// How long a job may leave its input unread.
const INPUT_TIMEOUT: Duration = Duration::from_secs(5);

struct Progress {
    status: JobStatus,
    newest: VecDeque<u8>,
    total: u64,
    exit: Option<Exit>,
    /// What the history has to say of it.
    notes: Vec<String>,
}

/// What the broker last said of a job. The broker's own copy goes with the cell.
#[derive(Default)]
struct KeptRecord {
    record: Record,
    /// Whether nothing of the job was running any more by then.
    is_final: bool,
}

pub(crate) struct Job {
    id: String,
    pub call: CallId,
    pub instance: Weak<Instance>,
    progress: watch::Sender<Progress>,
    kept: Mutex<KeptRecord>,
    stdin: tokio::sync::Mutex<Option<Sender>>,
    /// How much of its output TaskOutput has shown.
    pub shown: AtomicU64,
    has_terminal: bool,
    /// Its master side, until nothing can use it any more.
    terminal: Mutex<Option<OwnedFd>>,
    redactor: Redactor,
    recording: Recording,
}

/// Our ends of a job's standard streams.
pub(crate) struct JobStreams {
    input: Sender,
    output: Receiver,
    terminal: Option<OwnedFd>,
}

impl JobStreams {
    pub fn to_pipes(input: PipeWriter, output: Receiver) -> io::Result<Self> {
        Ok(Self { input: Sender::from_owned_fd(input.into())?, output, terminal: None })
    }

    pub fn to_terminal(master: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&master, true)?;
        Ok(Self {
            input: Sender::from_owned_fd_unchecked(master.try_clone()?)?,
            output: Receiver::from_owned_fd_unchecked(master.try_clone()?)?,
            terminal: Some(master),
        })
    }
}

pub(crate) struct Jobs {
    client: Arc<dyn Client>,
    redactor: Redactor,
    /// The jobs that are kept, and the number ever started.
    all: Mutex<(Vec<Arc<Job>>, u64)>,
}

impl Jobs {
    pub fn new(client: Arc<dyn Client>, redactor: Redactor) -> Self {
        Self { client, redactor, all: Mutex::default() }
    }

    /// Makes a job of a command that has just started on these streams.
    pub fn adopt(
        &self,
        script: &str,
        instance: Arc<Instance>,
        process: Process,
        JobStreams { input, output, terminal }: JobStreams,
        timeout: Option<Duration>,
        (held, recording): (Option<Arc<OwnedSemaphorePermit>>, Recording),
    ) -> JobStatus {
        let script = self.redactor.redact(script);
        let file = instance.outputs.create();
        let (jobs, started) = &mut *lock(&self.all);
        *started += 1;
        let status = JobStatus {
            job_id: format!("job-{started}"),
            command: script[..script.floor_char_boundary(SHOWN_COMMAND_BYTES)].to_owned(),
            running: true,
            exit_code: None,
            signal: None,
            limit: None,
            limit_hit: None,
            output_file: file.as_ref().map(OutputFile::path),
            step: None,
        };
        let job = Arc::new(Job {
            id: status.job_id.clone(),
            call: process.call(),
            instance: Arc::downgrade(&instance),
            progress: watch::Sender::new(Progress {
                status: status.clone(),
                newest: VecDeque::new(),
                total: 0,
                exit: None,
                notes: Vec::new(),
            }),
            kept: Mutex::default(),
            stdin: tokio::sync::Mutex::new(Some(input)),
            shown: AtomicU64::new(0),
            has_terminal: terminal.is_some(),
            terminal: Mutex::new(terminal),
            redactor: self.redactor.clone(),
            recording,
        });
        let finished = jobs.iter().filter(|job| !job.is_running()).count();
        jobs.extract_if(.., |job| !job.is_running())
            .take(finished.saturating_sub(KEPT_FINISHED_JOBS))
            .for_each(drop);
        jobs.push(Arc::clone(&job));
        let run = job.run(process, output, file, timeout, Arc::clone(&self.client));
        tokio::spawn(async move {
            run.await;
            drop(held);
        });
        status
    }

    pub fn get(&self, id: &str) -> Result<Arc<Job>, Error> {
        let job = lock(&self.all).0.iter().find(|job| job.id == id).cloned();
        job.ok_or_else(|| Error::UnknownJob(id.into()))
    }

    /// Names the jobs and other programs that a change to `mode` has stopped. `None` means all of them.
    pub fn describe_freeze(&self, mode: Mode, freeze: Option<Freeze>) -> ModeChange {
        let mut change = ModeChange { mode, ..ModeChange::default() };
        if let Some(freeze) = freeze {
            (change.paused_jobs, change.paused_processes) = self.name_all(freeze.paused);
            (change.ended_jobs, change.ended_processes) = self.name_all(freeze.ended);
        } else {
            let running = self.list().into_iter().filter(|job| job.running);
            change.ended_jobs = running.map(|job| job.job_id).collect();
        }
        change
    }

    /// Job ids, and the program names of the calls that are not jobs.
    fn name_all(&self, calls: Vec<StoppedCall>) -> (Vec<String>, Vec<String>) {
        let (mut jobs, mut programs) = (Vec::new(), Vec::new());
        for stopped in calls {
            match lock(&self.all).0.iter().find(|job| job.call == stopped.call) {
                Some(job) => jobs.push(job.id.clone()),
                None => programs.extend(stopped.programs),
            }
        }
        (jobs, programs)
    }

    pub fn list(&self) -> Vec<JobStatus> {
        lock(&self.all).0.iter().map(|job| job.status()).collect()
    }
}

impl Job {
    fn is_running(&self) -> bool {
        self.progress.borrow().status.running
    }

    pub fn status(&self) -> JobStatus {
        self.status_in(&self.progress.borrow())
    }

    fn status_in(&self, Progress { status, .. }: &Progress) -> JobStatus {
        JobStatus {
            step: if status.running { self.recording.step() } else { status.step },
            ..status.clone()
        }
    }

    async fn run(
        self: Arc<Self>,
        mut process: Process,
        output: Receiver,
        mut file: Option<OutputFile>,
        timeout: Option<Duration>,
        client: Arc<dyn Client>,
    ) {
        let exited = CancellationToken::new();
        let never = CancellationToken::new();
        let ((exit, interruption), ()) = tokio::join!(
            async {
                let _exited = exited.drop_guard_ref();
                supervise(&mut process, timeout, &never).await
            },
            self.record(&output, &mut file, &exited),
        );
        self.keep_record(process.record().await, !exit.left_processes);
        drop(process);
        let recorded = self.recording.finish().await;
        self.progress.send_modify(|Progress { status, exit: last, notes, .. }| {
            (status.step, *notes) = (recorded.step, recorded.notes);
            *last = Some(exit.clone());
            status.running = false;
            (status.exit_code, status.signal) = code_and_signal(exit.status);
            status.limit_hit = limit_name(Reached::by(&exit), interruption);
            status.limit = status.limit_hit.and_then(LimitHit::name);
        });
        client.job_exited(&self.status());
        // What the shell left running still counts as the job.
        self.record(&output, &mut file, &never).await;
        self.stdin.lock().await.take();
        lock(&self.terminal).take();
    }

    async fn record(
        &self,
        output: &Receiver,
        file: &mut Option<OutputFile>,
        until: &CancellationToken,
    ) {
        let mut pump = pump(output, until, &self.redactor);
        pump.is_terminal = self.has_terminal;
        while let Some(bytes) = pump.next().await {
            if let Some(file) = file {
                file.append(&bytes);
            }
            self.progress.send_modify(|progress| {
                let kept = &bytes[bytes.len().saturating_sub(KEPT_BYTES)..];
                let excess = (progress.newest.len() + kept.len()).saturating_sub(KEPT_BYTES);
                progress.newest.drain(..excess);
                progress.newest.extend(kept);
                progress.total += bytes.len() as u64;
            });
        }
    }

    /// Returns whether the cell could still be asked.
    async fn update_record(&self) -> bool {
        let Some(instance) = self.instance.upgrade() else { return false };
        self.keep_record(instance.sandbox.record(self.call).await, false)
    }

    fn keep_record(&self, mut record: Record, is_final: bool) -> bool {
        let is_alive = self.instance.upgrade().is_some_and(|instance| instance.sandbox.is_alive());
        let mut kept = lock(&self.kept);
        if is_alive && !kept.is_final {
            // The blanks that it has read are known only while its shell runs.
            kept.record.refusals.retain(|earlier| !record.refusals.contains(earlier));
            record.refusals.append(&mut kept.record.refusals);
            *kept = KeptRecord { record, is_final };
        }
        is_alive
    }

    /// What it was refused and has changed, as far as that is known.
    pub async fn latest_record(&self) -> Record {
        let is_final = lock(&self.kept).is_final;
        let is_current = is_final || self.update_record().await;
        let mut record = lock(&self.kept).record.clone();
        record.is_truncated |= !is_current;
        record
    }

    pub async fn output(&self, offset: u64, wait: Duration) -> JobOutput {
        let mut changes = self.progress.subscribe();
        let news = changes.wait_for(|progress| progress.total > offset || !progress.status.running);
        drop(tokio::time::timeout(wait, news).await);

        let progress = self.progress.borrow();
        let oldest = progress.total - progress.newest.len() as u64;
        let start = offset.clamp(oldest, progress.total);
        let mut bytes: Vec<u8> =
            progress.newest.range((start - oldest) as usize..).copied().collect();
        if progress.status.running {
            bytes.truncate(whole_characters(&bytes));
        }
        JobOutput {
            output: String::from_utf8_lossy(&bytes).into_owned(),
            offset: start + bytes.len() as u64,
            dropped_bytes: start.saturating_sub(offset),
            status: self.status_in(&progress),
            denials: Vec::new(),
            changes: Vec::new(),
            changes_truncated: false,
        }
    }

    /// Its output from `offset` on, and what it was refused and has changed so far.
    pub async fn news(
        &self,
        plan: &Plan,
        offset: u64,
        wait: Duration,
        told: Option<&SaidBefore>,
    ) -> (JobOutput, Report) {
        let news = self.output(offset, wait).await;
        let (record, instance) = (self.latest_record().await, self.instance.upgrade());
        let reporter = Reporter::new(plan, instance.as_deref());
        let mut report = reporter.report(record);
        let clues = Clues {
            command: &news.status.command,
            output: &news.output,
            cwds: &[plan.workdir()],
            has_failed: news.status.exit_code.is_some_and(|code| code != 0),
        };
        reporter.add_clues(&clues, told, &mut report);
        report.add_notes(self.progress.borrow().notes.clone());
        (news, report)
    }

    pub async fn input(&self, bytes: &[u8], close: bool) -> Result<(), Error> {
        let mut stdin = self.stdin.lock().await;
        // A terminal cannot be closed on one side; Ctrl-D is what its users press.
        let (bytes, close) = if close && self.has_terminal {
            (&[bytes, b"\x04"].concat()[..], false)
        } else {
            (bytes, close)
        };
        let mut written = 0;
        while written < bytes.len() {
            let closed = Error::JobInput { written, cause: "its standard input is closed" };
            let Some(pipe) = stdin.as_mut() else { return Err(closed) };
            let stalled = Error::JobInput { written, cause: "it has stopped reading" };
            let result = tokio::time::timeout(INPUT_TIMEOUT, pipe.write(&bytes[written..])).await;
            written += result.map_err(|_| stalled)?.map_err(|_| closed)?;
        }
        if close {
            *stdin = None;
        }
        Ok(())
    }

    pub fn resize(&self, rows: u16, columns: u16) -> Result<(), Error> {
        let size =
            rustix::termios::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        match &*lock(&self.terminal) {
            Some(terminal) => {
                Ok(rustix::termios::tcsetwinsize(terminal, size).map_err(io::Error::from)?)
            }
            None if self.has_terminal => Ok(()),
            None => Err(Error::NoTerminal(self.id.clone())),
        }
    }

    /// Waits for its shell to end.
    pub async fn end(&self) -> (Option<Exit>, Option<LimitHit>) {
        drop(self.progress.subscribe().wait_for(|progress| !progress.status.running).await);
        let progress = self.progress.borrow();
        (progress.exit.clone(), progress.status.limit_hit)
    }

    pub async fn stop(&self) -> JobStatus {
        if let Some(all_gone) =
            self.instance.upgrade().map(|instance| instance.sandbox.end(self.call))
        {
            all_gone.await;
        }
        self.end().await;
        self.status()
    }
}
