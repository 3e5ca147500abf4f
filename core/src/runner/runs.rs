//! The runs of a round: from each probe's plan, through as few workers as may be, to its report.

use std::time::{Duration, Instant};

use super::hindsight::in_hindsight;
use super::{Round, RunRequest};
use crate::model::{
    Outcome, PlannedTarget, Priority, Probe, ProbeReport, Reason, Target, TargetReport, Telemetry,
};
use crate::probes;
use crate::probes::spec::DataPath;
use crate::worker::{Batch, Measurement};

/// The reports that are being filled, one for each probe.
struct OpenReports(Vec<ProbeReport>);

impl OpenReports {
    fn add(&mut self, probe: Probe, result: TargetReport, device_time: Duration) {
        if let Some(report) = self.0.iter_mut().find(|report| report.probe == probe) {
            report.targets.push(result);
            report.device_time += device_time;
        }
    }

    /// Takes out the reports of the probes that have nothing waiting.
    fn take_finished(&mut self, waiting: &[Measurement]) -> Vec<ProbeReport> {
        let is_waiting = |probe| waiting.iter().any(|measurement| measurement.probe == probe);
        self.0
            .extract_if(.., |report| !is_waiting(report.probe))
            .collect()
    }
}

impl Round<'_> {
    /// Runs each probe on those of its targets that are due, and hands its report over as soon as that is whole.
    pub fn run(&mut self, requests: &[RunRequest], mut take_report: impl FnMut(ProbeReport)) {
        let (sharing, others): (Vec<_>, Vec<_>) = requests
            .iter()
            .partition(|request| request.probe.spec().shares_worker());
        self.run_together(&sharing, &mut take_report);
        for request in others {
            self.run_together(&[request], &mut take_report);
        }
    }

    fn run_together(
        &mut self,
        requests: &[&RunRequest],
        take_report: &mut impl FnMut(ProbeReport),
    ) {
        let mut waiting = Vec::new();
        let reports = requests
            .iter()
            .map(|request| self.plan(request, &mut waiting));
        let mut reports = OpenReports(reports.collect());

        // A worker that hangs or dies costs only its target. The rest face the guard again.
        let mut is_first_worker = true;
        loop {
            waiting = self.admit_each(waiting, &mut reports);
            for report in reports.take_finished(&waiting) {
                take_report(report);
            }
            if waiting.is_empty() {
                return;
            }
            let reported = self.measure(&waiting, is_first_worker, &mut reports);
            waiting.drain(..reported);
            is_first_worker = false;
        }
    }

    /// Begins the probe's report, and adds its targets that are due to `waiting`.
    fn plan(&self, request: &RunRequest, waiting: &mut Vec<Measurement>) -> ProbeReport {
        let probe = request.probe;
        let mut report = ProbeReport::new(probe, Vec::new());
        report.survey = self.survey.clone().ok().map(Box::new);
        if probe.spec().path == DataPath::Adapter {
            self.report_ports(&mut report);
        }
        let settings = &self.runner.settings;
        let plan = self
            .survey()
            .and_then(|survey| probes::plan(probe, survey, settings, request.depth));
        let planned_targets = match plan {
            Ok(planned_targets) => planned_targets,
            Err(error) => {
                report.survey_failed = error.reason.outcome() != Outcome::Unsupported;
                report
                    .targets
                    .push(TargetReport::unmeasured(&Target::All, error));
                return report;
            }
        };
        for planned in planned_targets {
            if request.not_due.contains(&planned.target) {
                report.not_due.push(planned.target);
            } else {
                waiting.push(Measurement { probe, planned });
            }
        }
        report
    }

    /// Adds what the survey shows to the report of a probe of adapters.
    fn report_ports(&self, report: &mut ProbeReport) {
        let Ok(survey) = &self.survey else { return };
        report.telemetry = Some(Telemetry::PortStates(
            survey.ports.clone(),
            survey.unlisted_functions.clone(),
        ));
        // The probe's GPUDirect targets cannot be planned while the driver is away.
        if let Err(error) = &survey.gpus {
            report.survey_failed = error.reason != Reason::NoGpu;
        }
    }

    /// Returns what may be measured now, and reports why each of the others may not.
    fn admit_each(&self, waiting: Vec<Measurement>, reports: &mut OpenReports) -> Vec<Measurement> {
        let mut admitted = Vec::new();
        for Measurement { probe, planned } in waiting {
            match self
                .check_none_stuck(&planned)
                .and_then(|()| self.admit(&planned))
            {
                Ok(planned) => admitted.push(Measurement { probe, planned }),
                Err(error) => reports.add(
                    probe,
                    TargetReport::of_planned(&planned, error),
                    Duration::ZERO,
                ),
            }
        }
        admitted
    }

    /// Measures in one worker, and surveys again to see whether a job came meanwhile.
    ///
    /// Returns how many of the measurements it has reported on.
    fn measure(
        &mut self,
        admitted: &[Measurement],
        is_first_worker: bool,
        reports: &mut OpenReports,
    ) -> usize {
        let targets: Vec<_> = admitted
            .iter()
            .map(|measurement| measurement.planned.clone())
            .collect();
        let started = Instant::now();
        let results = self.run_worker(admitted, &targets);
        if is_first_worker && has_gone_well(admitted, &results) {
            self.runner.opens_gpus_together = true;
        }
        // The first target also pays for the worker's start and end.
        let in_targets = results.iter().map(|result| result.ran_for).sum();
        let mut overhead = started.elapsed().saturating_sub(in_targets);

        for gpu in targets.iter().flat_map(PlannedTarget::gpus) {
            self.runner
                .left_at
                .insert(gpu.address.clone(), Instant::now());
        }
        self.survey_until_released(&targets);

        let reported = results.len();
        for (Measurement { probe, planned }, mut result) in admitted.iter().zip(results) {
            let device_time = result.ran_for + std::mem::take(&mut overhead);
            // A liveness write may run beside a job.
            if !planned.is_liveness_only() {
                result = in_hindsight(result, self.readmit(planned));
            }
            reports.add(*probe, result, device_time);
        }
        reported
    }

    /// Returns the results of the first measurements. If it returns none, the next call returns some.
    fn run_worker(
        &mut self,
        admitted: &[Measurement],
        targets: &[PlannedTarget],
    ) -> Vec<TargetReport> {
        let runner = &*self.runner;
        let measured =
            self.under_job_watch(targets, Priority::BelowJobs, |watched, lease, interrupt| {
                let batch = Batch {
                    measurements: admitted.to_vec(),
                    watched,
                    opens_gpus_together: runner.opens_gpus_together && is_shared(admitted),
                };
                runner
                    .workers
                    .measure(&runner.settings, &batch, lease, interrupt)
            });
        let result = match measured {
            Ok(result) => result,
            Err(error) => return vec![TargetReport::of_planned(&targets[0], error)],
        };

        if result.was_opening_cut_short {
            self.runner.opens_gpus_together = false;
        }
        result.reports
    }
}

/// Whether these are the measurements of probes that share a worker.
fn is_shared(measurements: &[Measurement]) -> bool {
    measurements
        .iter()
        .all(|measurement| measurement.probe.spec().shares_worker())
}

/// Whether a shared worker has measured all that it was given.
fn has_gone_well(admitted: &[Measurement], results: &[TargetReport]) -> bool {
    let is_ok = |result: &TargetReport| result.reason.outcome() == Outcome::Ok;
    is_shared(admitted) && results.len() == admitted.len() && results.iter().all(is_ok)
}
