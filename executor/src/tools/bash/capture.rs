//! Reads a command's output in bounded memory: its head and tail are kept, the rest is spilled.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use toolcell_guest::lock;

use crate::model::OutputChunk;
use crate::runtime::{FILE_CAP, OutputFile, OutputStore, discard_rest, pump, whole_characters};
use crate::secrets::Redactor;

/// One stream of a command.
#[derive(Default)]
pub(super) struct Capture {
    /// As in [`Spill`].
    shown_bytes: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Capture {
    pub async fn read(
        stream: &'static str,
        pipe: Receiver,
        redactor: &Redactor,
        spill: &Mutex<Spill>,
        listener: Option<&mpsc::Sender<OutputChunk>>,
        exited: &CancellationToken,
    ) -> Self {
        let mut capture = Self { shown_bytes: lock(spill).shown_bytes, ..Self::default() };
        let mut unsent = Vec::new();
        let mut pump = pump(&pipe, exited, redactor);
        loop {
            let bytes = pump.next().await;
            if let Some(bytes) = &bytes {
                capture.push(bytes);
                lock(spill).push(bytes);
            }
            if let Some(listener) = listener {
                unsent.extend(bytes.iter().flatten());
                let ready = if bytes.is_some() { whole_characters(&unsent) } else { unsent.len() };
                let text = String::from_utf8_lossy(unsent.drain(..ready).as_slice()).into_owned();
                if !text.is_empty() {
                    // A listener that has left does not stop the command.
                    let _ = listener.send(OutputChunk { stream, text }).await;
                }
            }
            if bytes.is_none() {
                discard_rest(pipe);
                return capture;
            }
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.head.extend(&bytes[..bytes.len().min(self.shown_bytes - self.head.len())]);
        self.tail.extend(&bytes[bytes.len().saturating_sub(self.shown_bytes / 2)..]);
        self.tail.drain(..self.tail.len().saturating_sub(self.shown_bytes / 2));
    }

    /// Each stream gets half of the room, and whatever the other does not need.
    pub fn render_both([stdout, stderr]: [Self; 2]) -> [String; 2] {
        let room_beside =
            |other: &Self| other.shown_bytes - other.head.len().min(other.shown_bytes / 2);
        let stdout_room = room_beside(&stderr);
        let stderr_room = room_beside(&stdout);
        [stdout.render(stdout_room), stderr.render(stderr_room)]
    }

    fn render(mut self, room: usize) -> String {
        if self.total <= room as u64 {
            return String::from_utf8_lossy(&self.head).into_owned();
        }
        let head = &self.head[..whole_characters(&self.head[..room / 2])];
        let tail = self.tail.make_contiguous();
        let tail = &tail[tail.len() - room / 2..];
        let tail = &tail[tail.iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count()..];
        let omitted = self.total - (head.len() + tail.len()) as u64;
        let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
        format!("{head}\n[... {omitted} bytes omitted ...]\n{tail}")
    }
}

/// Both streams in the order they were read, in a file once they are too long to show.
pub(super) struct Spill {
    store: Arc<OutputStore>,
    /// The most output that a result shows, for both streams together.
    shown_bytes: usize,
    held: Vec<u8>,
    file: Option<OutputFile>,
    total: u64,
}

impl Spill {
    pub fn new(store: Arc<OutputStore>, shown_bytes: usize) -> Self {
        Self { store, shown_bytes, held: Vec::new(), file: None, total: 0 }
    }

    fn is_needed(&self) -> bool {
        self.total > self.shown_bytes as u64
    }

    fn push(&mut self, bytes: &[u8]) {
        let was_needed = self.is_needed();
        self.total += bytes.len() as u64;
        if !self.is_needed() {
            return self.held.extend(bytes);
        }
        if !was_needed {
            self.file = self.store.create();
        }
        if let Some(file) = &mut self.file {
            file.append(&std::mem::take(&mut self.held));
            file.append(bytes);
        }
    }

    pub fn path(&self) -> Option<String> {
        self.file.as_ref().map(OutputFile::path)
    }

    /// Bytes that are not in the file, although one was needed.
    pub fn dropped_bytes(&self) -> u64 {
        let saved = self.file.as_ref().map_or(0, |file| file.saved_bytes);
        if self.is_needed() { self.total - saved } else { 0 }
    }

    pub fn explain(&self) -> Option<String> {
        let (path, total) = (self.path()?, self.total);
        Some(match self.dropped_bytes() {
            0 => format!("The whole output ({total} bytes) is in {path}. Use Read or Grep on it."),
            dropped => format!(
                "The output was {total} bytes. Its start is in {path}, which holds at most {} MiB; {dropped} bytes were dropped.",
                FILE_CAP >> 20
            ),
        })
    }
}
