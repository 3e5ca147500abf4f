//! Carries out orders: survey, guard, worker, and a second survey to see that no job came meanwhile.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::schedule::Order;
use crate::model::settings::Settings;
use crate::model::{ALL, Obstacle, Outcome, Probe, ProbeReport, Reason, Seen, Subject, Survey, TargetReport};
use crate::store::{Lock, StateDir};
use crate::worker::{Interrupt, Workers};
use crate::{guard, probes};

/// NVML's longest averaging window, and as much again.
const UTILISATION_LINGERS: Duration = Duration::from_secs(2);
const SETTLING_STEP: Duration = Duration::from_millis(400);

pub(super) struct Prober {
    workers: Workers,
    settings: Settings,
    interrupt: Interrupt,
    /// When a worker of ours last left each GPU.
    left_at: BTreeMap<String, Instant>,
}

/// Probes that run one after another under one lock, each starting from the survey that ended the last.
pub(super) struct Round<'a> {
    prober: &'a mut Prober,
    expected_gpus: Vec<String>,
    survey: Result<Survey, Obstacle>,
    /// The GPUs that we had just been on when the survey began.
    own_work: Vec<String>,
    _lock: Option<Lock>,
}

/// `None` where the state directory cannot be written; other probes then count as jobs.
pub(super) fn wait_for_probe_lock(settings: &Settings, interrupt: &Interrupt) -> Result<Option<Lock>, Obstacle> {
    let (dir, started) = (StateDir::locate(&settings.state), Instant::now());
    loop {
        match dir.probe_lock() {
            Ok(None) if started.elapsed() < settings.guard.timeout => interrupt.sleep(Duration::from_millis(50))?,
            Ok(None) => return Err(Reason::OtherProbeRunning.because("another linkpulse process is probing")),
            taken => return Ok(taken.ok().flatten()),
        }
    }
}

impl Prober {
    pub fn new(workers: Workers, settings: Settings, interrupt: Interrupt) -> Self {
        Self { workers, settings, interrupt, left_at: BTreeMap::new() }
    }

    pub fn round(&mut self, expected_gpus: Vec<String>) -> Round<'_> {
        let (lock, refusal) = match wait_for_probe_lock(&self.settings, &self.interrupt) {
            Ok(lock) => (lock, None),
            Err(obstacle) => (None, Some(obstacle)),
        };
        let survey = Err(refusal.clone().unwrap_or_else(|| Reason::NotYetRun.because("")));
        let mut round = Round { prober: self, expected_gpus, survey, own_work: Vec::new(), _lock: lock };
        if refusal.is_none() {
            round.look_once_settled();
        }
        round
    }
}

impl Round<'_> {
    /// The last survey.
    pub fn end(self) -> Option<Box<Survey>> {
        self.survey.ok().map(Box::new)
    }

    pub fn run(&mut self, order: &Order) -> ProbeReport {
        let mut report = ProbeReport::new(order.probe, Vec::new());
        let survey = self.survey.as_ref().map_err(Obstacle::clone);
        if order.probe == Probe::RdmaLoopback {
            report.seen = survey.as_ref().ok().map(|survey| Seen::RdmaPorts(survey.ports.clone()));
            // Its GPUDirect targets cannot be planned while the driver is away.
            report.blind =
                survey.as_ref().is_ok_and(|survey| survey.gpus.as_ref().is_err_and(|why| why.reason != Reason::NoGpu));
        }
        let subjects =
            survey.and_then(|survey| probes::plan(order.probe, survey, &self.prober.settings, order.thorough));
        let subjects = subjects.unwrap_or_else(|obstacle| {
            report.blind = obstacle.reason.outcome() != Outcome::Unsupported;
            report.targets.push(TargetReport::unmeasured(ALL, obstacle));
            Vec::new()
        });
        let (resting, mut waiting): (Vec<_>, Vec<_>) =
            subjects.into_iter().partition(|subject| order.resting.contains(&subject.target));
        report.resting = resting.into_iter().map(|subject| subject.target).collect();

        // A worker that hangs or dies costs only its subject. The rest face the guard again.
        while !waiting.is_empty() {
            let mut admitted = Vec::new();
            for subject in &waiting {
                match Workers::check_none_stuck(subject).and_then(|()| self.admit(subject, &self.own_work)) {
                    Ok(subject) => admitted.push(subject),
                    Err(obstacle) => report.targets.push(TargetReport {
                        follow_up: subject.follow_up,
                        ..TargetReport::unmeasured(&subject.target, obstacle)
                    }),
                }
            }
            let reported = if admitted.is_empty() { 0 } else { self.measure(&admitted, &mut report) };
            waiting = admitted.split_off(reported);
        }
        report
    }

    fn admit(&self, subject: &Subject, own_work: &[String]) -> Result<Subject, Obstacle> {
        let survey = self.survey.as_ref().map_err(Obstacle::clone)?;
        guard::admit(subject, survey, &self.prober.settings.guard, own_work)
    }

    /// Returns how many of the subjects it has reported on: at least one.
    fn measure(&mut self, subjects: &[Subject], report: &mut ProbeReport) -> usize {
        let Prober { workers, settings, interrupt, left_at } = &mut *self.prober;
        let started = Instant::now();
        let results = workers.measure(settings, report.probe, subjects, interrupt);
        report.device_time += started.elapsed();
        let opened = subjects[..results.len()].iter().flat_map(Subject::gpus);
        left_at.extend(opened.map(|gpu| (gpu.address.clone(), Instant::now())));

        self.look();
        let reported = results.len();
        for (subject, result) in subjects.iter().zip(results) {
            let afterwards = self.admit(subject, &self.own_work).and_then(|again| match again.is_liveness_only() {
                true => Err(Reason::GpuBusy.because("a job is on the node")),
                false => Ok(()),
            });
            report.targets.push(if subject.is_liveness_only() { result } else { in_hindsight(result, afterwards) });
        }
        reported
    }

    fn look(&mut self) {
        let Prober { workers, settings, interrupt, left_at } = &mut *self.prober;
        left_at.retain(|_, left| left.elapsed() < UTILISATION_LINGERS);
        self.own_work = left_at.keys().cloned().collect();
        self.survey = workers.survey(settings, interrupt).map_err(|obstacle| {
            obstacle.reason.because(format_args!("while asking the driver who holds the GPUs: {}", obstacle.detail))
        });
        if let Ok(survey) = &mut self.survey {
            survey.expect_gpus(&self.expected_gpus);
        }
    }

    /// Gives the utilisation of a job that has just ended the time to fade.
    fn look_once_settled(&mut self) {
        let started = Instant::now();
        self.look();
        while started.elapsed() < UTILISATION_LINGERS
            && let Ok(survey) = &self.survey
            && guard::shows_only_utilisation(survey, &self.prober.settings.guard, &self.own_work)
            && self.prober.interrupt.sleep(SETTLING_STEP).is_ok()
        {
            self.look();
        }
    }
}

/// A result counts only if the device is still free afterwards.
fn in_hindsight(result: TargetReport, afterwards: Result<(), Obstacle>) -> TargetReport {
    let Err(objection) = afterwards else { return result };
    let obstacle = match (result.reason, objection.reason) {
        // No job explains these, and a stuck worker would itself be taken for one.
        (Reason::WrongData | Reason::WorkerStuck, _) => return result,
        // A job also explains a failure: it may have taken the memory.
        (_, Reason::GpuBusy) => Reason::JobArrived.because(objection.detail),
        (reason, _) if reason.outcome() == Outcome::Ok => objection,
        _ => return result,
    };
    TargetReport {
        knem_requests: result.knem_requests,
        follow_up: result.follow_up,
        ..TargetReport::unmeasured(&result.target, obstacle)
    }
}
