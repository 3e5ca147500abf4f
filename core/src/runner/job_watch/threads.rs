//! The job watch's threads. Each source has its own, so that a slow one delays no other.

use std::thread;
use std::time::{Duration, Instant};

use crate::model::{ProbeError, Reason};
use crate::runner::OccupancyTracker;
use crate::worker::Interrupt;

/// One part of the occupancy, and how often it is polled.
pub(super) struct Source {
    pub interval: Duration,
    pub refresh: fn(&OccupancyTracker),
}

/// Runs `work` while the sources are polled.
///
/// `work` gets an interrupt that is raised with `stop`, and as soon as `may_go_on` fails after a
/// poll. It does not start unless every thread has.
pub(super) fn run_watched<T>(
    tracker: &OccupancyTracker,
    sources: &[Source],
    stop: &Interrupt,
    may_go_on: impl Fn() -> Result<(), ProbeError> + Sync,
    work: impl FnOnce(&Interrupt) -> T,
) -> Result<T, ProbeError> {
    let interrupt = stop.child().map_err(ProbeError::system("watch for jobs"))?;
    thread::scope(|scope| {
        // The scope waits for its threads, so they must be ended after a failed spawn or a panic too.
        let _end_threads = RaiseOnDrop(&interrupt);
        let spawned = sources.iter().try_for_each(|source| {
            thread::Builder::new()
                .name("linkpulse-yield".to_owned())
                .spawn_scoped(scope, || source.poll(tracker, &interrupt, &may_go_on))?;
            Ok(())
        });
        let result: std::io::Result<T> = spawned.map(|()| work(&interrupt));

        result.map_err(ProbeError::system("watch for jobs"))
    })
}

struct RaiseOnDrop<'a>(&'a Interrupt);

impl Drop for RaiseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.raise(Reason::Stopped.because("the work is done"));
    }
}

impl Source {
    /// Polls until `interrupt` is raised, and raises it when `may_go_on` fails.
    fn poll(
        &self,
        tracker: &OccupancyTracker,
        interrupt: &Interrupt,
        may_go_on: impl Fn() -> Result<(), ProbeError>,
    ) {
        let mut delay = self.interval;
        while interrupt.sleep(delay).is_ok() {
            let started = Instant::now();
            (self.refresh)(tracker);
            if let Err(refusal) = may_go_on() {
                interrupt.raise(refusal);
            }
            // At most half a core, however many processes there are.
            delay = self.interval.max(started.elapsed());
        }
    }
}
