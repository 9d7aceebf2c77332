//! The host's part in keeping a cell's covers current: it brings the keeper what has happened.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use tokio::sync::watch;

use super::control::Control;
use super::link::Link;
use super::notices::Subscription;
use crate::error::Error;
use crate::spec::{RECORD_LIST, Spec};
use crate::wire::encode;

pub(super) struct Covers {
    subscription: Arc<Subscription>,
    /// Counts each round with the keeper twice: when it begins, and when it ends.
    steps: watch::Receiver<u64>,
    record_list: File,
}

impl Covers {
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
        let control = Arc::downgrade(control);
        tokio::spawn(async move {
            tokio::select! {
                () = counter.closed() => {}
                // A cell whose covers cannot be kept must not run on.
                _ = relay(&own, keeper, &counter) => if let Some(control) = control.upgrade() { control.close().await },
            }
        });
        Ok(Self { subscription, steps, record_list })
    }

    /// Waits until all that the host has created so far is covered.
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
) -> io::Result<()> {
    loop {
        steps.send_modify(|step| *step += 1);
        keeper.send(&encode(&subscription.begin_scan())?, &[]).await?;
        subscription.finish_scan(keeper.receive().await?.decode()?);
        steps.send_modify(|step| *step += 1);
        subscription.wake.notified().await;
    }
}
