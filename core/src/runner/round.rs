//! A round of active probes: its lock, its latest survey, and what the guard admits by that.

use std::time::{Duration, Instant};

use super::Runner;
use crate::guard;
use crate::model::{PlannedTarget, ProbeError, Reason, Survey};
use crate::store::Lock;
use crate::topology::ExpectedGpus;
use crate::worker::Workers;

/// How long a worker that an earlier process left behind gets to end, before it counts as stuck.
const LEFTOVER_TIMEOUT: Duration = Duration::from_secs(2);
const LEFTOVER_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Probes that run one after another under one lock. Each starts from the survey that ended the
/// one before it.
pub(crate) struct Round<'a> {
    pub(super) runner: &'a mut Runner,
    pub(super) expected_gpus: ExpectedGpus,
    /// The latest survey, or why there is none.
    pub(super) survey: Result<Survey, ProbeError>,
    /// The GPUs that we had just been on when the survey began.
    pub(super) own_work: Vec<String>,
    /// Whether a process was about to stop counting as a job when the survey got its claims.
    pub(super) has_expiring_claim: bool,
    /// The devices of workers that an earlier process left behind.
    held_by_stuck: Vec<String>,
    /// The devices that a forced benchmark is on.
    held_by_bench: Vec<String>,
    lock: Option<Lock>,
}

impl<'a> Round<'a> {
    /// Waits for leftover workers, and takes the first survey.
    pub(super) fn begin(
        runner: &'a mut Runner,
        lock: Option<Lock>,
        expected_gpus: ExpectedGpus,
    ) -> Self {
        let mut round = Self::without_survey(runner, Reason::NotYetRun.because(""), expected_gpus);
        round.lock = lock;
        round.wait_for_leftovers();
        round.survey_until_settled();
        round
    }

    /// A round that admits nothing, and gives `error` as the reason.
    pub(super) fn without_survey(
        runner: &'a mut Runner,
        error: ProbeError,
        expected_gpus: ExpectedGpus,
    ) -> Self {
        Self {
            runner,
            expected_gpus,
            survey: Err(error),
            own_work: Vec::new(),
            has_expiring_claim: false,
            held_by_stuck: Vec::new(),
            held_by_bench: Vec::new(),
            lock: None,
        }
    }

    /// Releases the probe lock, and returns the last survey.
    pub fn end(self) -> Option<Box<Survey>> {
        self.survey.ok().map(Box::new)
    }

    /// The latest survey.
    pub fn survey(&self) -> Result<&Survey, ProbeError> {
        self.survey.as_ref().map_err(ProbeError::clone)
    }

    /// The target as it may be measured by the latest survey, or why it may not be.
    pub fn admit(&self, planned: &PlannedTarget) -> Result<PlannedTarget, ProbeError> {
        let survey = self.survey()?;
        if let Some(device) = first_device_among(planned, &self.held_by_bench) {
            let detail = format!("a forced benchmark is running on {device}");
            return Err(Reason::OtherProbeRunning.because(detail));
        }
        guard::admit(planned, survey, &self.runner.settings.guard, &self.own_work)
    }

    /// Fails if a stuck worker, of this process or an earlier one, has one of the target's devices.
    pub fn check_none_stuck(&self, planned: &PlannedTarget) -> Result<(), ProbeError> {
        Workers::check_none_stuck(planned)?;
        if let Some(device) = first_device_among(planned, &self.held_by_stuck) {
            let detail = format!("an earlier worker is still on {device}");
            return Err(Reason::WorkerStuck.because(detail));
        }
        Ok(())
    }

    /// Under the probe lock, any worker that moves data and was not forced is dying or stuck.
    fn wait_for_leftovers(&mut self) {
        let started = Instant::now();
        loop {
            Workers::reap_stuck();
            if self.lock.is_some() {
                self.read_leases();
            }
            if self.held_by_stuck.is_empty() || started.elapsed() > LEFTOVER_TIMEOUT {
                return;
            }
            if self.runner.interrupt.sleep(LEFTOVER_POLL_INTERVAL).is_err() {
                return;
            }
        }
    }

    /// Finds the devices that live workers hold.
    fn read_leases(&mut self) {
        self.held_by_bench.clear();
        self.held_by_stuck.clear();
        let leases = self.runner.tracker.dir().leases().unwrap_or_default();
        for purpose in leases.into_iter().filter_map(|lease| lease.purpose) {
            if purpose.is_forced {
                self.held_by_bench.extend(purpose.devices);
            } else {
                self.held_by_stuck.extend(purpose.devices);
            }
        }
    }

    /// Surveys again, and fails if a job has come since these targets were admitted.
    pub fn check_undisturbed(&mut self, admitted: &[PlannedTarget]) -> Result<(), ProbeError> {
        self.survey_until_released(admitted);
        admitted
            .iter()
            .try_for_each(|planned| self.readmit(planned))
    }

    /// Fails unless the latest survey still allows a target that was admitted before it.
    pub(super) fn readmit(&self, admitted: &PlannedTarget) -> Result<(), ProbeError> {
        let rules = &self.runner.settings.guard;
        guard::readmit(admitted, self.survey()?, rules, &self.own_work)
    }
}

fn first_device_among(planned: &PlannedTarget, held: &[String]) -> Option<String> {
    let mut devices = planned.devices().into_iter();
    devices.find(|device| held.contains(device))
}
