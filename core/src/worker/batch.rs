//! A batch of measurements in one worker, as its parent sees it.
//!
//! Starting CUDA and making contexts is most of a probe's cost, so a batch may span several probes.

use std::time::{Duration, Instant};

use super::protocol::{Batch, Measurement, Message, Work, unexpected_answer};
use super::stuck::Activity;
use super::supervisor::Worker;
use super::tasks::is_valid;
use super::{Interrupt, Workers};
use crate::model::settings::Settings;
use crate::model::{Outcome, ProbeError, Reason, TargetReport};
use crate::store::Lease;

/// What came of a batch. Its other measurements are for another worker.
#[derive(Default)]
pub(crate) struct BatchResult {
    /// Of its first measurements, in order. There is at least one, unless the opening was cut short.
    pub reports: Vec<TargetReport>,
    /// The worker ended while it opened several GPUs at once, which shows none of them to be at fault.
    pub was_opening_cut_short: bool,
}

impl Workers {
    /// Has one worker measure the batch in order. If it hangs or dies, that costs one report.
    pub(crate) fn measure(
        &self,
        settings: &Settings,
        batch: &Batch,
        lease: Option<Lease>,
        interrupt: &Interrupt,
    ) -> BatchResult {
        let Some(first) = batch.measurements.first() else {
            return BatchResult::default();
        };
        let mut progress = Progress::new(&batch.measurements);
        let activity = Activity::of(&first.planned);
        let finished =
            Worker::start(&self.program, activity, lease, interrupt).and_then(|mut worker| {
                worker.gpu_peers = first.probe.spec().gpu_peers();
                worker.kill_grace = self.kill_grace.duration();
                let finished = progress.follow(&mut worker, settings, batch);
                progress.silent_for = progress.heard_at.elapsed();
                worker.activity = progress.activity();
                worker.end()?;
                finished
            });
        if let Err(error) = finished {
            progress.note_failure(error);
        }
        BatchResult {
            was_opening_cut_short: !progress.unopened_gpus.is_empty(),
            reports: progress.reports,
        }
    }
}

/// How far a worker has come with its batch.
struct Progress<'a> {
    measurements: &'a [Measurement],
    reports: Vec<TargetReport>,
    /// While it opens GPUs together, the addresses of those that are not open yet.
    unopened_gpus: Vec<String>,
    /// Whether it has sent the last report that it will.
    is_done: bool,
    heard_at: Instant,
    /// How long it had been silent when it was ended.
    silent_for: Duration,
}

impl<'a> Progress<'a> {
    fn new(measurements: &'a [Measurement]) -> Self {
        Self {
            measurements,
            reports: Vec::new(),
            unopened_gpus: Vec::new(),
            is_done: false,
            heard_at: Instant::now(),
            silent_for: Duration::ZERO,
        }
    }

    /// Gives the worker its batch, and takes in its messages until it is done.
    fn follow(
        &mut self,
        worker: &mut Worker,
        settings: &Settings,
        batch: &Batch,
    ) -> Result<(), ProbeError> {
        let timeout_of = |measurement: &Measurement| settings.timing(measurement.probe).timeout;
        worker.assign(
            settings,
            Work::Measure(batch.clone()),
            timeout_of(&self.measurements[0]),
        )?;
        // Each message has the whole timeout, so each list of unopened GPUs must be shorter than the last.
        let mut last_unopened_count = if batch.opens_gpus_together {
            usize::MAX
        } else {
            0
        };
        while let Some(current) = self.measurements.get(self.reports.len()) {
            worker.activity = self.activity();
            match worker.next(timeout_of(current))? {
                Message::Opening { gpus } if gpus.len() < last_unopened_count => {
                    last_unopened_count = gpus.len();
                    self.unopened_gpus = gpus;
                }
                Message::Measured(mut report) if self.is_awaited(&report, current) => {
                    report.follow_up = current.planned.follow_up;
                    report.ran_for = self.heard_at.elapsed();
                    self.reports.push(report);
                }
                Message::Retired if !self.reports.is_empty() => break,
                _ => return Err(unexpected_answer()),
            }
            self.heard_at = Instant::now();
        }
        self.is_done = true;
        Ok(())
    }

    fn is_awaited(&self, report: &TargetReport, current: &Measurement) -> bool {
        self.unopened_gpus.is_empty() && is_valid(report, current.probe, &current.planned.target)
    }

    /// The measurement that a failure now would be held against.
    fn suspect(&self) -> usize {
        if !self.is_done {
            return self.reports.len();
        }
        // A worker that cannot be ended may be stuck on any device that it has had.
        let device_count = |index: &usize| self.measurements[*index].planned.devices().len();
        (0..self.reports.len())
            .max_by_key(device_count)
            .unwrap_or(0)
    }

    /// What the worker would keep if it got stuck now.
    fn activity(&self) -> Activity {
        if self.unopened_gpus.is_empty() {
            Activity::of(&self.measurements[self.suspect()].planned)
        } else {
            Activity::Devices(self.unopened_gpus.clone())
        }
    }

    fn note_failure(&mut self, error: ProbeError) {
        let suspect = self.suspect();
        let measurement = &self.measurements[suspect];
        let reason = error.reason;
        let mut failed = TargetReport::of_planned(&measurement.planned, error);
        if !self.unopened_gpus.is_empty() {
            // A fault is left for the next worker to find, which opens its GPUs one by one.
            if reason.outcome() == Outcome::Failed {
                tracing::warn!(%reason, detail = failed.detail, gpus = self.unopened_gpus.join(","), "a worker failed while it opened GPUs; they are now opened one by one");
            } else {
                self.reports.push(failed);
            }
            return;
        }
        // The memory of the probes before it is not this one's doing.
        if reason == Reason::MemoryLimit && measurement.probe != self.measurements[0].probe {
            return;
        }
        failed.ran_for = self.silent_for;
        match self.reports.get_mut(suspect) {
            Some(report) if report.reason == Reason::WrongData => {}
            Some(report) => *report = failed,
            None => self.reports.push(failed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Hardware, PlannedTarget, Probe, Target};

    fn measurement(probe: Probe) -> Measurement {
        let planned = PlannedTarget::new(Target::parse("t"), Hardware::Gpus(Vec::new()));
        Measurement { probe, planned }
    }

    /// The reasons of the reports, if the worker fails after the first measurement of `probes`.
    fn reasons_after(probes: &[Probe], first: Reason, failure: Reason) -> Vec<Reason> {
        let measurements: Vec<_> = probes.iter().copied().map(measurement).collect();
        let mut progress = Progress::new(&measurements);
        progress.reports = vec![TargetReport::unmeasured(
            &Target::parse("t"),
            first.because(""),
        )];
        progress.is_done = probes.len() == 1;
        progress.note_failure(failure.because(""));
        progress
            .reports
            .iter()
            .map(|report| report.reason)
            .collect()
    }

    #[test]
    fn a_worker_that_sticks_after_its_last_answer_hides_no_wrong_data() {
        let after = |answer| reasons_after(&[Probe::Pcie], answer, Reason::WorkerStuck);
        assert_eq!(after(Reason::Measured), [Reason::WorkerStuck]);
        assert_eq!(after(Reason::WrongData), [Reason::WrongData]);
    }

    #[test]
    fn the_memory_limit_is_held_only_against_the_probe_that_began_the_worker() {
        let with = |probes| reasons_after(probes, Reason::Measured, Reason::MemoryLimit);
        assert_eq!(with(&[Probe::Allreduce, Probe::Pcie]), [Reason::Measured]);
        assert_eq!(
            with(&[Probe::Pcie, Probe::Pcie]),
            [Reason::Measured, Reason::MemoryLimit]
        );
    }
}
