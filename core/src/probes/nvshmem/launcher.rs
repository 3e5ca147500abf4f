//! Starts the elements' processes, and gathers their messages in one queue.

use std::io::{self, PipeReader, Read};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use serde::Serialize;

use super::element::{Assignment, Message};
use crate::model::{Probe, ProbeError, Reason};
use crate::probes::kit::peer::Peer;
use crate::sys::channel::Channel;

use crate::sys::shortage;

/// How much of a failed element's output is reported.
const KEPT_OUTPUT_BYTES: u64 = 250;
/// The room on the symmetric heap beyond the two buffers.
const SPARE_HEAP_BYTES: u64 = 32 << 20;
const HEAP_GRANULARITY_BYTES: u64 = 2 << 20;

/// A message, and the index of the element that it is from.
pub(super) struct Received {
    pub index: u32,
    pub message: Message,
}

/// The worker's connections to the elements that it has started.
pub(super) struct Launcher {
    /// The size of the largest put, in bytes.
    size: u64,
    channels: Vec<Channel>,
    sender: Sender<Received>,
    inbox: Receiver<Received>,
}

impl Launcher {
    pub fn new(size: u64) -> Self {
        let (sender, inbox) = mpsc::channel();
        Self {
            size,
            channels: Vec::new(),
            sender,
            inbox,
        }
    }

    /// Starts an element, a thread that reads its output, and one that forwards its messages.
    pub fn start(&mut self, assignment: &Assignment) -> io::Result<()> {
        let (output, stdout) = io::pipe()?;
        let stderr = stdout.try_clone()?;
        let peer = Peer::start(Probe::Nvshmem, assignment, |command| {
            command
                .envs(environment(self.size))
                .stdout(stdout)
                .stderr(stderr);
        })?;
        // The element is left for the supervisor to kill, which then knows its id and can clear up
        // after it.
        let mut peer = ManuallyDrop::new(peer);
        let channel = Channel::new(peer.channel.socket().try_clone()?);

        let output_reader = thread::Builder::new().spawn(move || start_of_output(output))?;
        let index = assignment.index;
        let sender = self.sender.clone();
        thread::Builder::new().spawn(move || {
            let error = forward_until_failure(&mut peer, index, &sender);
            let output = output_reader.join().unwrap_or_default();
            let message = Message::Failed(with_output(error, &output));
            let _ = sender.send(Received { index, message });
        })?;
        self.channels.push(channel);
        Ok(())
    }

    /// Waits for the next message of any element. An element's death comes as [`Message::Failed`].
    pub fn receive(&self) -> Result<Received, ProbeError> {
        self.inbox
            .recv()
            .map_err(ProbeError::system("hear the elements"))
    }

    pub fn broadcast(&self, message: &impl Serialize) {
        for channel in &self.channels {
            // An element that cannot be told has died, and its forwarding thread says so.
            let _ = channel.send(message);
        }
    }
}

/// Keeps an element small. By default it takes 3.5 GiB, loads NCCL and opens the adapters.
fn environment(size: u64) -> [(&'static str, String); 10] {
    let heap_bytes = 2 * size + SPARE_HEAP_BYTES;
    [
        ("NVSHMEM_SYMMETRIC_SIZE", heap_bytes.to_string()),
        (
            "NVSHMEM_CUMEM_GRANULARITY",
            HEAP_GRANULARITY_BYTES.to_string(),
        ),
        ("NVSHMEM_MAX_TEAMS", "8".to_owned()),
        ("NVSHMEM_DISABLE_NCCL", "1".to_owned()),
        ("NVSHMEM_DISABLE_NVLS", "1".to_owned()),
        // In an NVLink rack it would ask for an IMEX channel even on one node, and only jobs get one.
        ("NVSHMEM_DISABLE_MNNVL", "1".to_owned()),
        ("NVSHMEM_REMOTE_TRANSPORT", "none".to_owned()),
        ("NVSHMEM_IB_ENABLE_IBGDA", "0".to_owned()),
        ("NVSHMEM_BOOTSTRAP", "UID".to_owned()),
        ("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo".to_owned()),
    ]
}

/// Reads an element's output to its end, and keeps the start: the first complaint is the cause, and
/// the rest are echoes.
fn start_of_output(mut output: PipeReader) -> String {
    let mut start = Vec::new();
    let read = (&mut output)
        .take(KEPT_OUTPUT_BYTES)
        .read_to_end(&mut start);
    if read.is_ok() {
        let _ = io::copy(&mut output, &mut io::sink());
    }
    String::from_utf8_lossy(&start).into_owned()
}

/// Forwards an element's messages until it fails or dies, and returns why it did.
fn forward_until_failure(peer: &mut Peer, index: u32, sender: &Sender<Received>) -> ProbeError {
    loop {
        match peer.channel.receive() {
            Ok(Message::Failed(error)) => return error,
            Ok(message) => {
                let _ = sender.send(Received { index, message });
            }
            Err(_) => return Reason::Crashed.because(format_args!("it {}", peer.describe_end())),
        }
    }
}

/// The error with the element's output after its detail, and without a culprit.
fn with_output(error: ProbeError, output: &str) -> ProbeError {
    if shortage::is_told_by(output) {
        shortage::note_lack_of("file descriptors or memory");
    }
    let mut detail = error.detail;
    if !output.trim().is_empty() {
        detail.push_str("; its output: ");
        detail.push_str(output);
    }
    ProbeError {
        vendor_error: error.vendor_error,
        ..error.reason.because(detail)
    }
}
