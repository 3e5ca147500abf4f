//! A probe's threads, and where they run. Start-up is nearly all of a probe's cost, so whatever can overlap does.

use std::io;
use std::path::Path;
use std::thread::{self, ScopedJoinHandle};

use crate::hardware::pci;
use crate::model::{ProbeError, Reason};
use crate::sys::cpu;

/// Runs `background` on a new thread while this one runs `foreground`, and waits for both.
///
/// If both fail, the error is that of `background`.
pub(in crate::probes) fn in_parallel<A: Send, B>(
    background: impl FnOnce() -> Result<A, ProbeError> + Send,
    foreground: impl FnOnce() -> Result<B, ProbeError>,
) -> Result<(A, B), ProbeError> {
    thread::scope(|scope| {
        let spawned = thread::Builder::new().spawn_scoped(scope, background);
        let foreground_result = foreground();
        let background_result = join(spawned);
        Ok((background_result?, foreground_result?))
    })
}

/// Runs `work` on every item at once, each on a thread of its own.
pub(in crate::probes) fn parallel_map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R, ProbeError> + Sync,
) -> Result<Vec<R>, ProbeError> {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for item in items {
            threads.push(thread::Builder::new().spawn_scoped(scope, || work(item)));
        }
        threads.into_iter().map(join).collect()
    })
}

/// Waits for a thread's result. A thread that could not start, or panicked, is an error.
fn join<R>(spawned: io::Result<ScopedJoinHandle<Result<R, ProbeError>>>) -> Result<R, ProbeError> {
    let thread = spawned.map_err(ProbeError::system("start a thread"))?;
    match thread.join() {
        Ok(result) => result,
        Err(_) => Err(Reason::Crashed.because("a thread of the worker panicked")),
    }
}

/// Moves this thread to the device's NUMA node. False if a cpuset forbids that.
pub(in crate::probes) fn move_thread_near(sysfs_root: &Path, address: &str) -> bool {
    let cpus = pci::cpus_near(sysfs_root, address);
    cpus.is_empty() || cpu::run_on(&cpus)
}
