//! Files that hold long output. The server writes them; the cell can only read them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustix::fs::{AtFlags, Mode, OFlags};
use toolcell_sandbox::OUTPUT_DIR;

use crate::lock;

/// The most that one file holds.
pub(super) const FILE_CAP: u64 = 16 << 20;

/// A cell's output folder. When it is full, the oldest file makes room.
pub(crate) struct OutputStore {
    dir: OwnedFd,
    names: Mutex<VecDeque<String>>,
    created: AtomicU64,
}

pub(crate) struct OutputFile {
    store: Arc<OutputStore>,
    name: String,
    /// Closed once it can take no more, so that removing it frees its space.
    file: Option<File>,
    pub saved_bytes: u64,
}

impl OutputStore {
    pub fn new(dir: OwnedFd) -> Self {
        Self { dir, names: Mutex::default(), created: AtomicU64::new(0) }
    }

    /// Output is still counted and shown in part without a file, so failure is no error.
    pub fn create(self: &Arc<Self>) -> Option<OutputFile> {
        let name = format!("{}.log", self.created.fetch_add(1, Ordering::Relaxed) + 1);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = self
            .making_room(&name, || Ok(rustix::fs::openat(&self.dir, &name, flags, Mode::RUSR)?))
            .ok()?;
        lock(&self.names).push_back(name.clone());
        Some(OutputFile { store: Arc::clone(self), name, file: Some(file.into()), saved_bytes: 0 })
    }

    fn making_room<T>(
        &self,
        spare: &str,
        mut attempt: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            let error = match attempt() {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => error,
                result => return result,
            };
            let mut names = lock(&self.names);
            let oldest =
                names.iter().position(|name| name != spare).and_then(|index| names.remove(index));
            rustix::fs::unlinkat(&self.dir, oldest.ok_or(error)?, AtFlags::empty())?;
        }
    }
}

impl OutputFile {
    /// Its path inside the cell.
    pub fn path(&self) -> String {
        format!("{OUTPUT_DIR}/{}", self.name)
    }

    /// Saves as much of `bytes` as fits.
    pub fn append(&mut self, bytes: &[u8]) {
        let mut bytes = &bytes[..bytes.len().min((FILE_CAP - self.saved_bytes) as usize)];
        while let Some(file) = self.file.as_mut().filter(|_| !bytes.is_empty()) {
            let written = self.store.making_room(&self.name, || file.write(bytes)).unwrap_or(0);
            self.saved_bytes += written as u64;
            bytes = &bytes[written..];
            if written == 0 || self.saved_bytes == FILE_CAP {
                self.file = None;
            }
        }
    }
}
