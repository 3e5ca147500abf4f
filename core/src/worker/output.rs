//! A worker's standard output and error.
//!
//! They are drained so that vendors' chatter cannot block the worker, and only their end is kept.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};

use crate::model::text;

use crate::sys::shortage;

const TAIL_BYTES: usize = 300;
const SEARCHED_BYTES: usize = 4 << 10;
const CHUNK_BYTES: usize = 64 << 10;

pub(super) struct Output {
    /// `None` once it has closed.
    pipe: Option<PipeReader>,
    tail: Vec<u8>,
    total_bytes: u64,
    has_told_of_shortage: bool,
}

impl Output {
    pub fn new(pipe: PipeReader) -> Self {
        Self {
            pipe: Some(pipe),
            tail: Vec::new(),
            total_bytes: 0,
            has_told_of_shortage: false,
        }
    }

    /// What to poll, while the pipe is open.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// Whether the worker has written that it ran out of descriptors or memory.
    pub fn has_told_of_shortage(&self) -> bool {
        self.has_told_of_shortage
    }

    /// Reads one chunk. It blocks unless the pipe is readable.
    pub fn read_once(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let mut chunk = [0; CHUNK_BYTES];
        match pipe.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => self.pipe = None,
            Ok(count) => self.keep_tail(&chunk[..count]),
        }
    }

    fn keep_tail(&mut self, bytes: &[u8]) {
        self.total_bytes += bytes.len() as u64;
        // A runtime's last words are followed by little more than a backtrace.
        let start = bytes.len().saturating_sub(SEARCHED_BYTES);
        self.tail.extend_from_slice(&bytes[start..]);
        self.has_told_of_shortage |= shortage::is_told_by(&String::from_utf8_lossy(&self.tail));
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
    }

    /// `detail`, followed by the end of the output if there was any.
    pub fn append_tail(&self, detail: String) -> String {
        match text::without_escape_codes(&String::from_utf8_lossy(&self.tail)).trim() {
            "" => detail,
            tail => format!("{detail}; its last output: {tail}"),
        }
    }
}
