//! Stops a benchmark at SIGINT or SIGTERM. A second signal ends the process at once.
//!
//! It also stops when the reader of its output goes, as if by SIGPIPE.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use linkpulse_core::bench::Benchmark;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// As in a shell, a signal's exit code is this plus its number.
const EXIT_CODE_BASE: i32 = 128;

pub struct Signals {
    first: Arc<OnceLock<SignalKind>>,
}

impl Signals {
    /// Starts the thread that waits for the signals.
    pub fn stop_benchmark(benchmark: &Benchmark) -> anyhow::Result<Self> {
        let runtime = crate::runtime::single_threaded()?;
        let mut listener = runtime.block_on(async { Listener::new() })?;
        let signals = Self {
            first: Arc::default(),
        };

        signals.stop_without_reader(benchmark)?;
        let benchmark = benchmark.clone();
        let first = signals.first.clone();
        std::thread::Builder::new().spawn(move || {
            let _ = first.set(runtime.block_on(listener.next()));
            benchmark.stop();
            let second = runtime.block_on(listener.next());
            std::process::exit(exit_code_of(second));
        })?;
        Ok(signals)
    }

    /// A write would show that too, but a run may write nothing for an hour.
    fn stop_without_reader(&self, benchmark: &Benchmark) -> io::Result<()> {
        if io::stdout().is_terminal() {
            return Ok(());
        }
        let benchmark = benchmark.clone();
        let first = self.first.clone();
        std::thread::Builder::new().spawn(move || {
            // With no event asked for, only the loss of the other end ends the wait.
            let stdout = io::stdout();
            let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
            if rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok() {
                let _ = first.set(SignalKind::pipe());
                benchmark.stop();
            }
        })?;
        Ok(())
    }

    pub fn has_lost_reader(&self) -> bool {
        self.first.get() == Some(&SignalKind::pipe())
    }

    /// `None` until a signal has come.
    pub fn exit_code(&self) -> Option<ExitCode> {
        let kind = *self.first.get()?;
        Some(ExitCode::from(exit_code_of(kind) as u8))
    }
}

fn exit_code_of(kind: SignalKind) -> i32 {
    EXIT_CODE_BASE + kind.as_raw_value()
}

struct Listener {
    interrupt: Signal,
    terminate: Signal,
}

impl Listener {
    /// Must be called inside a runtime.
    fn new() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) -> SignalKind {
        tokio::select! {
            _ = self.interrupt.recv() => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
        }
    }
}
