//! Files that hold long output. The server writes them; the cell can only read them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustix::fs::{AtFlags, Mode, OFlags};
use toolcell_guest::lock;
use toolcell_sandbox::OUTPUT_DIR_BYTES;

/// The most that one file holds.
pub(crate) const FILE_CAP: u64 = 16 << 20;

/// A cell's output folder. When it is full, the oldest file makes room.
pub(crate) struct OutputStore {
    dir: OwnedFd,
    /// Where the cell has it.
    path: PathBuf,
    /// Oldest first, each with its size. Without a mount of its own, the folder has no other bound.
    files: Mutex<VecDeque<(String, u64)>>,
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
    pub fn new(dir: OwnedFd, path: PathBuf) -> Self {
        Self { dir, path, files: Mutex::default(), created: AtomicU64::new(0) }
    }

    /// Output is still counted and shown in part without a file, so failure is no error.
    pub fn create(self: &Arc<Self>) -> Option<OutputFile> {
        let name = format!("{}.log", self.created.fetch_add(1, Ordering::Relaxed) + 1);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = self
            .making_room(&name, 0, || Ok(rustix::fs::openat(&self.dir, &name, flags, Mode::RUSR)?))
            .ok()?;
        lock(&self.files).push_back((name.clone(), 0));
        Some(OutputFile { store: Arc::clone(self), name, file: Some(file.into()), saved_bytes: 0 })
    }

    /// Tries to add `bytes` to the file `own`. That fails if it was removed while it was being written.
    fn making_room<T>(
        &self,
        own: &str,
        bytes: usize,
        mut attempt: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let mut files = lock(&self.files);
        if bytes > 0 {
            files.iter_mut().rfind(|(name, _)| name == own).ok_or(io::ErrorKind::NotFound)?.1 +=
                bytes as u64;
        }
        loop {
            let has_room =
                files.iter().map(|(_, size)| size + 4096).sum::<u64>() <= OUTPUT_DIR_BYTES;
            let error =
                match if has_room { attempt() } else { Err(io::ErrorKind::StorageFull.into()) } {
                    Err(error) if error.kind() == io::ErrorKind::StorageFull => error,
                    result => return result,
                };
            let oldest = files.iter().position(|(name, _)| name != own);
            let oldest = oldest.and_then(|index| files.remove(index));
            rustix::fs::unlinkat(&self.dir, oldest.ok_or(error)?.0, AtFlags::empty())?;
        }
    }
}

impl OutputFile {
    /// Its path inside the cell.
    pub fn path(&self) -> String {
        self.store.path.join(&self.name).display().to_string()
    }

    /// Saves as much of `bytes` as fits.
    pub fn append(&mut self, bytes: &[u8]) {
        let mut bytes = &bytes[..bytes.len().min((FILE_CAP - self.saved_bytes) as usize)];
        while let Some(file) = self.file.as_mut().filter(|_| !bytes.is_empty()) {
            let written =
                self.store.making_room(&self.name, bytes.len(), || file.write(bytes)).unwrap_or(0);
            self.saved_bytes += written as u64;
            bytes = &bytes[written..];
            if written == 0 || self.saved_bytes == FILE_CAP {
                self.file = None;
            }
        }
    }
}
