//! One inotify instance for all cells, since a user may have only 128.
//!
//! Each keeper adds its own watches to it, and afterwards says which. Events that come in between are
//! kept, and handed to that keeper then.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags};
use tokio::sync::Notify;

use super::lock;
use crate::message::Notice;

/// As many as the kernel's own queue holds. Beyond that, a cell looks at everything again.
const MAX_QUEUED: usize = 16384;
/// Events are let pile up this long, so that a busy build does not wake a keeper for each file.
const BATCH: Duration = Duration::from_millis(5);

struct Hub {
    inotify: OwnedFd,
    routes: Mutex<Routes>,
}

#[derive(Default)]
struct Routes {
    subscribers: HashMap<u64, Subscriber>,
    subscribed: u64,
    by_watch: HashMap<i32, HashSet<u64>>,
    /// The latest events, while any keeper is scanning.
    backlog: VecDeque<Notice>,
    events_seen: u64,
    scans: usize,
}

#[derive(Default)]
struct Subscriber {
    queue: Vec<Notice>,
    watches: HashSet<i32>,
    /// While its keeper may be adding watches: how many events there were before.
    scanning_since: Option<u64>,
    wake: Arc<Notify>,
}

/// One cell's share of the instance.
pub(super) struct Subscription {
    hub: &'static Hub,
    id: u64,
    /// Notified when there are events.
    pub wake: Arc<Notify>,
}

fn hub() -> io::Result<&'static Hub> {
    static HUB: OnceLock<Hub> = OnceLock::new();
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = lock(&STARTING);
    if let Some(hub) = HUB.get() {
        return Ok(hub);
    }
    let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    // A thread and not a task, since cells may belong to several runtimes.
    std::thread::Builder::new().name("inotify".into()).spawn(|| {
        let hub = HUB.wait();
        loop {
            let _ =
                poll(&mut [PollFd::new(hub.inotify.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
            hub.read_events(&mut lock(&hub.routes));
            std::thread::sleep(BATCH);
        }
    })?;
    Ok(HUB.get_or_init(|| Hub { inotify, routes: Mutex::default() }))
}

impl Hub {
    fn read_events(&self, routes: &mut Routes) {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        // Bounded, or a busy tree could hold up every call. All that was queued before is within the bound.
        let mut unread = rustix::io::ioctl_fionread(&self.inotify).unwrap_or(u64::MAX);
        while (unread > 0 || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            unread = unread.saturating_sub(size_of::<libc::inotify_event>() as u64);
            let watch = event.wd();
            let is = |flag| event.events().contains(flag);
            routes.deliver(match event.file_name() {
                _ if is(ReadFlags::QUEUE_OVERFLOW) => Notice::Overflow,
                _ if is(ReadFlags::IGNORED) => Notice::Unwatched(watch),
                Some(name) => Notice::Entry {
                    watch,
                    name: name.to_bytes().into(),
                    is_dir: is(ReadFlags::ISDIR),
                },
                None if is(ReadFlags::ACCESS) => Notice::Read(watch),
                None => continue,
            });
        }
    }
}

impl Routes {
    fn deliver(&mut self, notice: Notice) {
        let ids: Vec<u64> = match notice {
            Notice::Overflow => self.subscribers.keys().copied().collect(),
            Notice::Unwatched(watch) => {
                self.by_watch.remove(&watch).into_iter().flatten().collect()
            }
            Notice::Entry { watch, .. } | Notice::Read(watch) => {
                self.by_watch.get(&watch).into_iter().flatten().copied().collect()
            }
        };
        for id in &ids {
            if let Some(subscriber) = self.subscribers.get_mut(id) {
                subscriber.push(notice.clone());
            }
        }
        self.events_seen += 1;
        if self.scans > 0 {
            self.backlog.drain(..(self.backlog.len() + 1).saturating_sub(MAX_QUEUED));
            self.backlog.push_back(notice);
        }
    }

    fn end_scan(&mut self) {
        self.scans -= 1;
        if self.scans == 0 {
            self.backlog = VecDeque::new();
        }
    }
}

impl Subscriber {
    fn push(&mut self, notice: Notice) {
        if let Notice::Unwatched(watch) = notice {
            self.watches.remove(&watch);
        }
        if self.queue.len() >= MAX_QUEUED {
            self.queue = vec![Notice::Overflow];
        }
        self.queue.push(notice);
        self.wake.notify_one();
    }
}

impl Subscription {
    /// Its keeper counts as scanning from now on.
    pub fn new() -> io::Result<Self> {
        let (hub, wake) = (hub()?, Arc::<Notify>::default());
        let routes = &mut *lock(&hub.routes);
        routes.subscribed += 1;
        routes.scans += 1;
        let subscriber = Subscriber {
            scanning_since: Some(routes.events_seen),
            wake: Arc::clone(&wake),
            ..Subscriber::default()
        };
        routes.subscribers.insert(routes.subscribed, subscriber);
        Ok(Self { hub, id: routes.subscribed, wake })
    }

    pub fn inotify(&self) -> BorrowedFd<'_> {
        self.hub.inotify.as_fd()
    }

    /// Whether the keeper has dealt with all that has happened until now.
    pub fn is_settled(&self) -> bool {
        let routes = &mut *lock(&self.hub.routes);
        self.hub.read_events(routes);
        routes
            .subscribers
            .get(&self.id)
            .is_some_and(|own| own.queue.is_empty() && own.scanning_since.is_none())
    }

    /// The events for the keeper, which counts as scanning until [`Subscription::finish_scan`].
    pub fn begin_scan(&self) -> Vec<Notice> {
        let routes = &mut *lock(&self.hub.routes);
        let Some(own) = routes.subscribers.get_mut(&self.id) else { return Vec::new() };
        routes.scans += usize::from(own.scanning_since.is_none());
        own.scanning_since.get_or_insert(routes.events_seen);
        std::mem::take(&mut own.queue)
    }

    pub fn finish_scan(&self, watches: Vec<i32>) {
        let routes = &mut *lock(&self.hub.routes);
        let Some(own) = routes.subscribers.get_mut(&self.id) else { return };
        let Some(since) = own.scanning_since.take() else { return };
        let new: HashSet<i32> =
            watches.into_iter().filter(|&watch| own.watches.insert(watch)).collect();
        for &watch in &new {
            routes.by_watch.entry(watch).or_default().insert(self.id);
        }
        let is_missed = |notice: &&Notice| match notice {
            Notice::Entry { watch, .. } | Notice::Read(watch) | Notice::Unwatched(watch) => {
                new.contains(watch)
            }
            Notice::Overflow => false,
        };
        match routes.backlog.len().checked_sub((routes.events_seen - since) as usize) {
            _ if new.is_empty() => {}
            Some(first) => routes
                .backlog
                .range(first..)
                .filter(is_missed)
                .for_each(|notice| own.push(notice.clone())),
            None => own.push(Notice::Overflow),
        }
        routes.end_scan();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let routes = &mut *lock(&self.hub.routes);
        let Some(own) = routes.subscribers.remove(&self.id) else { return };
        if own.scanning_since.is_some() {
            routes.end_scan();
        }
        for watch in own.watches {
            if routes
                .by_watch
                .get_mut(&watch)
                .is_some_and(|ids| ids.remove(&self.id) && ids.is_empty())
            {
                routes.by_watch.remove(&watch);
                // A keeper that has only just added it hears of this, and adds it again.
                let _ = inotify::remove_watch(&self.hub.inotify, watch);
            }
        }
    }
}
