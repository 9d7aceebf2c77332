//! Connects our standard streams to the command's, without handing the cell any file of the host.
//!
//! A descriptor of a host file would let the command change that file's mode, and one of a folder
//! would lead out of the cell. So only anonymous pipes are passed as they are. A terminal is
//! replaced by one of the cell's own, and all else is relayed through a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rustix::fs::FileType;
use rustix::stdio::{stderr, stdin, stdout};
use toolcell_executor::{Stream, Streams};

use super::tap::Tap;
use super::terminal;

const PIPEFS_MAGIC: rustix::fs::FsWord = 0x5049_5045;
const DEV_NULL: (u32, u32) = (1, 3);

enum Route {
    Direct(Stream<'static>),
    Relayed(PipeReader, PipeWriter),
    /// Standard error, when it is the same file as a relayed standard output: one pipe keeps the order.
    WithStdout,
}

pub struct Wiring([Route; 3]);

/// The threads that copy between pipes and our own streams.
pub struct Relays {
    input: Option<InputRelay>,
    outputs: Vec<JoinHandle<io::Result<()>>>,
}

impl Wiring {
    /// With `has_secrets`, no output is passed on unseen.
    pub fn new(has_secrets: bool) -> io::Result<Self> {
        let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let is_shared = identity(stdout())? == identity(stderr())?;
        // Standard error is always looked at, for the reads that were refused.
        let output = route(stdout(), is_shared || has_secrets)?;
        let errors = match output {
            Route::Relayed(..) if is_shared => Route::WithStdout,
            _ => route(stderr(), true)?,
        };
        Ok(Self([route(stdin(), false)?, output, errors]))
    }

    pub fn streams(&self) -> Streams<'_> {
        [0, 1, 2].map(|index| self.stream(index))
    }

    fn stream(&self, index: usize) -> Stream<'_> {
        match &self.0[index] {
            Route::Direct(stream) => *stream,
            Route::Relayed(reader, _) if index == 0 => Stream::Pipe(reader.as_fd()),
            Route::Relayed(_, writer) => Stream::Pipe(writer.as_fd()),
            Route::WithStdout => self.stream(1),
        }
    }

    /// The size of the terminal that the command needs, if it needs one.
    pub fn terminal_size(&self) -> Option<(u16, u16)> {
        let is_needed = self.0.iter().any(|route| matches!(route, Route::Direct(Stream::Terminal)));
        is_needed.then(terminal::size).map(|size| (size.ws_row, size.ws_col))
    }

    /// Call this once the command has its ends of the pipes.
    pub fn start(self, tap: &Tap) -> io::Result<Relays> {
        let [input, output, errors] = self.0;
        let mut relays = Relays { input: None, outputs: Vec::new() };
        if let Route::Relayed(reader, writer) = input {
            relays.input = InputRelay::start(reader, writer)?;
        }
        for (route, target) in [(output, stdout()), (errors, stderr())] {
            if let Route::Relayed(reader, _) = route {
                let target = File::from(target.try_clone_to_owned()?);
                let tap = tap.clone();
                let relay = thread::Builder::new().spawn(move || tap.copy(reader, target))?;
                relays.outputs.push(relay);
            }
        }
        Ok(relays)
    }
}

fn route(fd: BorrowedFd<'static>, is_tapped: bool) -> io::Result<Route> {
    let stat = rustix::fs::fstat(fd)?;
    let device = (rustix::fs::major(stat.st_rdev), rustix::fs::minor(stat.st_rdev));
    Ok(if fd.is_terminal() {
        Route::Direct(Stream::Terminal)
    } else if FileType::from_raw_mode(stat.st_mode).is_char_device() && device == DEV_NULL {
        Route::Direct(Stream::Null)
    } else if !is_tapped && rustix::fs::fstatfs(fd)?.f_type == PIPEFS_MAGIC {
        Route::Direct(Stream::Pipe(fd))
    } else {
        let (reader, writer) = io::pipe()?;
        Route::Relayed(reader, writer)
    })
}

/// Feeds the command from a file, and afterwards gives back what it did not read, so that
/// `while read line; do toolcell run ...; done < file` sees every line.
struct InputRelay {
    file: File,
    unread: PipeReader,
    stop: Arc<AtomicBool>,
    feeder: JoinHandle<()>,
}

impl InputRelay {
    fn start(unread: PipeReader, mut pipe: PipeWriter) -> io::Result<Option<Self>> {
        let file = File::from(stdin().try_clone_to_owned()?);
        let source = file.try_clone()?;
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let feeder = thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while !stopped.load(Ordering::Relaxed)
                && let Ok(length @ 1..) = (&source).read(&mut buffer)
                && pipe.write_all(&buffer[..length]).is_ok()
            {}
        })?;
        Ok(file.metadata()?.is_file().then_some(Self { file, unread, stop, feeder }))
    }

    fn give_back(mut self) -> io::Result<()> {
        self.stop.store(true, Ordering::Relaxed);
        let unread = io::copy(&mut self.unread, &mut io::sink())?;
        drop(self.feeder.join());
        self.file.seek(SeekFrom::Current(-(unread as i64))).map(drop)
    }
}

impl Relays {
    /// Waits until all output is written. No process of the cell may be left.
    pub fn finish(self) -> io::Result<()> {
        // The position in the input is a courtesy, and no reason to fail.
        let _ = self.input.map(InputRelay::give_back);
        self.outputs.into_iter().try_for_each(|relay| relay.join().unwrap_or(Ok(())))
    }
}
