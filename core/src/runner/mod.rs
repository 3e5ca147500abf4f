//! Runs probes under the guard, and gives way to jobs.
//!
//! Active probes run in a [`Round`], which goes through these steps:
//!
//! | step | file |
//! |---|---|
//! | take the probe lock | `probe_lock` |
//! | survey the node, with the claims that `occupancy` knows of | `surveys` |
//! | plan the targets, and have the guard admit some | `runs` |
//! | measure them in a worker, which is ended if a job arrives | `job_watch` |
//! | survey again, and discard what was measured beside a job | `hindsight` |

mod hindsight;
mod job_watch;
mod occupancy;
mod passive;
mod pauses;
mod probe_lock;
mod round;
mod runs;
mod surveys;

use std::collections::BTreeMap;
use std::time::Instant;

#[cfg(test)]
pub(crate) use self::hindsight::in_hindsight;
pub(crate) use self::job_watch::while_reading_driver;
pub(crate) use self::occupancy::OccupancyTracker;
pub(crate) use self::passive::PassiveRunner;
pub(crate) use self::probe_lock::wait_for_probe_lock;
pub(crate) use self::round::Round;
use crate::model::settings::Settings;
use crate::model::{Depth, Probe, ProbeError, Target};
use crate::store::Lock;
use crate::topology::ExpectedGpus;
use crate::worker::{Interrupt, Workers};

/// Asks for one run of a probe, on all the targets that it finds except those in `not_due`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RunRequest {
    pub probe: Probe,
    pub not_due: Vec<Target>,
    pub depth: Depth,
}

/// Runs active probes, one round at a time.
pub(crate) struct Runner {
    workers: Workers,
    settings: Settings,
    tracker: OccupancyTracker,
    interrupt: Interrupt,
    /// By address, when a worker of ours last left each GPU.
    left_at: BTreeMap<String, Instant>,
    /// Cleared when a worker ends while it opens GPUs together. Until a batch has gone well again they are
    /// opened one by one, which shows the one that hangs.
    opens_gpus_together: bool,
}

impl Runner {
    pub fn new(
        workers: Workers,
        settings: Settings,
        tracker: OccupancyTracker,
        interrupt: Interrupt,
    ) -> Self {
        Self {
            workers,
            settings,
            tracker,
            interrupt,
            left_at: BTreeMap::new(),
            opens_gpus_together: true,
        }
    }

    /// Waits for the probe lock, and begins a round.
    pub fn round(&mut self, expected_gpus: ExpectedGpus) -> Round<'_> {
        let lock = wait_for_probe_lock(&self.settings, &self.interrupt);
        self.round_with_lock(lock, expected_gpus)
    }

    /// Begins a round for a caller that has dealt with the probe lock itself.
    ///
    /// With `Ok(None)` the round runs without the lock. With an error it surveys nothing, and each
    /// of its runs reports that error.
    pub fn round_with_lock(
        &mut self,
        lock: Result<Option<Lock>, ProbeError>,
        expected_gpus: ExpectedGpus,
    ) -> Round<'_> {
        match lock {
            Ok(lock) => Round::begin(self, lock, expected_gpus),
            Err(error) => Round::without_survey(self, error, expected_gpus),
        }
    }
}
