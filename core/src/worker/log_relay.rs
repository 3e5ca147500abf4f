//! Passes NCCL's log on from a benchmark's worker. The file is the parent's, so a crash loses nothing of it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use crate::sys::memory;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A longer line is passed on in pieces.
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct LogSink(Arc<dyn Fn(&str) + Send + Sync>);

impl LogSink {
    pub fn new(take_line: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(take_line))
    }
}

impl fmt::Debug for LogSink {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("LogSink")
    }
}

/// Dropping it passes on the rest of the log.
pub(super) struct LogRelay {
    pub file: Arc<File>,
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl LogRelay {
    pub fn start(sink: LogSink) -> io::Result<Self> {
        let file = Arc::new(memory::anonymous_file()?);
        let (stop, stopped) = mpsc::channel();
        let log = Arc::clone(&file);
        let thread = thread::Builder::new().spawn(move || {
            let mut offset = 0;
            loop {
                let is_last = stopped.recv_timeout(POLL_INTERVAL) != Err(RecvTimeoutError::Timeout);
                offset = pass_on(&log, offset, is_last, &sink);
                if is_last {
                    return;
                }
            }
        })?;
        Ok(Self {
            file,
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for LogRelay {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Passes on the whole lines from `offset` on, and returns where they end. The last call passes on any rest too.
fn pass_on(log: &File, mut offset: u64, is_last: bool, sink: &LogSink) -> u64 {
    let mut chunk = vec![0; CHUNK_BYTES];
    // The worker reads the file too, by the position that the two share.
    while let Ok(count @ 1..) = log.read_at(&mut chunk, offset) {
        let end = match chunk[..count].iter().rposition(|byte| *byte == b'\n') {
            Some(line_feed) => line_feed + 1,
            None if is_last || count == CHUNK_BYTES => count,
            None => break,
        };
        for line in String::from_utf8_lossy(&chunk[..end]).lines() {
            (sink.0)(line);
        }
        offset += end as u64;
    }
    offset
}
