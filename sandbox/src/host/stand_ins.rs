//! Forwards the host's inotify events to the keeper, which then mounts stand-ins over new files.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use tokio::sync::watch;

use super::control::Control;
use super::link::Link;
use super::lock;
use super::notices::Subscription;
use crate::error::Error;
use crate::message::{MAX_REFUSALS, Round};
use crate::spec::{RECORD_LIST, Spec};
use crate::wire::encode;

pub(super) struct StandInFeed {
    subscription: Arc<Subscription>,
    /// Counts each round with the keeper twice: when it begins, and when it ends.
    steps: watch::Receiver<u64>,
    record_list: File,
    blanks: Arc<Mutex<Blanks>>,
}

/// A read of a stand-in passes no broker, so all that is known of it is when it happened.
#[derive(Default)]
struct Blanks {
    exist: bool,
    /// By its note.
    last_read: BTreeMap<Vec<u8>, Instant>,
}

impl StandInFeed {
    pub fn follow(
        subscription: Subscription,
        keeper: OwnedFd,
        control: &Arc<Control>,
        root: BorrowedFd<'_>,
        spec: &Spec,
    ) -> io::Result<Self> {
        let exactly = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let record_list = rustix::fs::openat2(
            root,
            spec.place(RECORD_LIST),
            OFlags::CLOEXEC,
            Mode::empty(),
            exactly,
        )?
        .into();
        let subscription = Arc::new(subscription);
        let keeper = Link::new(keeper.into())?;
        let (counter, steps) = watch::channel(0);
        let own = Arc::clone(&subscription);
        let blanks = Arc::<Mutex<Blanks>>::default();
        let own_blanks = Arc::clone(&blanks);
        let control = Arc::downgrade(control);
        tokio::spawn(async move {
            tokio::select! {
                () = counter.closed() => {}
                // A cell whose stand-ins cannot be kept must not run on.
                _ = relay(&own, keeper, &counter, &own_blanks) => if let Some(control) = control.upgrade() { control.close().await },
            }
        });
        Ok(Self { subscription, steps, record_list, blanks })
    }

    /// Waits until all that the host has created so far has its stand-in.
    pub async fn catch_up(&self) -> Result<(), Error> {
        if self.subscription.is_settled() {
            return Ok(());
        }
        // A round that is under way may have begun too early to count.
        let end_of_next = self.steps.borrow().next_multiple_of(2) + 2;
        self.subscription.wake.notify_one();
        self.steps
            .clone()
            .wait_for(|&step| step >= end_of_next)
            .await
            .map(drop)
            .map_err(|_| Error::Gone)
    }

    /// The notes of the blanks that any command has read since then.
    pub async fn blanks_read_since(&self, start: Instant) -> Vec<Vec<u8>> {
        if !lock(&self.blanks).exist || self.catch_up().await.is_err() {
            return Vec::new();
        }
        let blanks = lock(&self.blanks);
        let recent = blanks.last_read.iter().filter(|(_, time)| **time >= start);
        recent.map(|(note, _)| note.clone()).take(MAX_REFUSALS).collect()
    }

    pub fn records(&self) -> Vec<(PathBuf, PathBuf)> {
        let mut bytes = vec![0; self.record_list.metadata().map_or(0, |list| list.len() as usize)];
        if self.record_list.read_exact_at(&mut bytes, 0).is_err() {
            return Vec::new();
        }
        let mut paths = bytes
            .split_inclusive(|&byte| byte == 0)
            .filter_map(|path| Some(OsStr::from_bytes(path.strip_suffix(b"\0")?).into()));
        std::iter::from_fn(|| paths.next().zip(paths.next())).collect()
    }
}

/// The first round learns of the watches of the keeper's first walk.
async fn relay(
    subscription: &Subscription,
    mut keeper: Link,
    steps: &watch::Sender<u64>,
    blanks: &Mutex<Blanks>,
) -> io::Result<()> {
    loop {
        steps.send_modify(|step| *step += 1);
        keeper.send(&encode(&subscription.begin_scan())?, &[]).await?;
        let Round { new_watches, has_blanks, blanks_read } = keeper.receive().await?.decode()?;
        {
            let mut blanks = lock(blanks);
            blanks.exist = has_blanks;
            blanks.last_read.extend(blanks_read.into_iter().map(|note| (note, Instant::now())));
        }
        subscription.finish_scan(new_watches);
        steps.send_modify(|step| *step += 1);
        subscription.wake.notified().await;
    }
}
