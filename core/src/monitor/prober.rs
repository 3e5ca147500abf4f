//! Carries out orders: survey, guard, worker, and a second survey to see that no job came meanwhile.

use std::time::{Duration, Instant};

use super::schedule::Order;
use crate::guard::{self, OwnWork};
use crate::model::settings::Settings;
use crate::model::{ALL, NodeInfo, Obstacle, Outcome, ProbeReport, Reason, Subject, Survey, TargetReport};
use crate::probes;
use crate::store::{Lock, StateDir};
use crate::worker::{Interrupt, Workers};

/// NVML's longest averaging window, and as much again.
const UTILISATION_LINGERS: Duration = Duration::from_secs(2);
const SETTLING_STEP: Duration = Duration::from_millis(400);

pub(super) struct Prober {
    workers: Workers,
    settings: Settings,
    interrupt: Interrupt,
    left_gpus_at: Option<Instant>,
}

/// Probes that run one after another under one lock, each starting from the survey that ended the last.
pub(super) struct Round<'a> {
    prober: &'a mut Prober,
    survey: Result<Survey, Obstacle>,
    /// As it was when the survey began.
    own: OwnWork,
    _lock: Option<Lock>,
}

impl Prober {
    pub fn new(workers: Workers, settings: Settings, interrupt: Interrupt) -> Self {
        Self { workers, settings, interrupt, left_gpus_at: None }
    }

    pub fn round(&mut self) -> Round<'_> {
        let lock = self.lock();
        let own = self.own_work();
        let (survey, lock) = match lock {
            Ok(lock) => (self.settled_survey(own), lock),
            Err(obstacle) => (Err(obstacle), None),
        };
        Round { prober: self, survey, own, _lock: lock }
    }

    /// `None` where the state directory cannot be written; other probes then count as jobs.
    fn lock(&self) -> Result<Option<Lock>, Obstacle> {
        let dir = StateDir::locate(&self.settings.state);
        let started = Instant::now();
        loop {
            match dir.probe_lock() {
                Ok(None) if started.elapsed() < self.settings.guard.timeout => {
                    self.interrupt.sleep(Duration::from_millis(50))?;
                }
                Ok(None) => return Err(Reason::OtherProbeRunning.because("another linkpulse process is probing")),
                taken => return Ok(taken.ok().flatten()),
            }
        }
    }

    /// Gives the utilisation of a job or probe that has just ended the time to fade.
    fn settled_survey(&self, own: OwnWork) -> Result<Survey, Obstacle> {
        let started = Instant::now();
        loop {
            let survey = self.survey()?;
            let may_fade = own == OwnWork::None && guard::shows_only_utilisation(&survey, &self.settings.guard);
            if !may_fade || started.elapsed() > UTILISATION_LINGERS {
                return Ok(survey);
            }
            self.interrupt.sleep(SETTLING_STEP)?;
        }
    }

    fn survey(&self) -> Result<Survey, Obstacle> {
        self.workers.survey(&self.settings, &self.interrupt).map_err(|obstacle| match obstacle.reason {
            Reason::Stopped => obstacle,
            reason => reason.because(format_args!("while asking the driver who holds the GPUs: {}", obstacle.detail)),
        })
    }

    fn own_work(&self) -> OwnWork {
        match self.left_gpus_at {
            Some(left) if left.elapsed() < UTILISATION_LINGERS => OwnWork::Recent,
            _ => OwnWork::None,
        }
    }
}

impl Round<'_> {
    pub fn node_info(&self) -> Option<NodeInfo> {
        self.survey.as_ref().ok()?.node_info()
    }

    pub fn run(&mut self, order: &Order) -> ProbeReport {
        let mut report = ProbeReport::new(order.probe, Vec::new());
        match self.admit(order, &mut report) {
            Err(obstacle) => report.targets.push(TargetReport::unmeasured(ALL, obstacle)),
            Ok(admitted) if admitted.is_empty() => {}
            Ok(admitted) => self.measure(&admitted, &mut report),
        }
        report
    }

    /// The subjects that may be measured. The others are entered in the report.
    fn admit(&self, order: &Order, report: &mut ProbeReport) -> Result<Vec<Subject>, Obstacle> {
        let settings = &self.prober.settings;
        let survey = self.survey.as_ref().map_err(Obstacle::clone)?;
        let mut admitted = Vec::new();
        for subject in probes::plan(order.probe, survey, settings)? {
            if order.resting.contains(&subject.target) {
                report.resting.push(subject.target);
            } else if let Err(obstacle) = guard::admit(&subject, survey, &settings.guard, self.own) {
                report.targets.push(TargetReport::unmeasured(&subject.target, obstacle));
            } else {
                admitted.push(subject);
            }
        }
        Ok(admitted)
    }

    fn measure(&mut self, subjects: &[Subject], report: &mut ProbeReport) {
        let Prober { workers, settings, interrupt, left_gpus_at } = &mut *self.prober;
        let started = Instant::now();
        let results = workers.measure(settings, report.probe, subjects, interrupt);
        report.device_time = started.elapsed();
        if subjects.iter().any(|subject| !subject.gpus().is_empty()) {
            *left_gpus_at = Some(Instant::now());
        }
        self.own = self.prober.own_work();
        self.survey = self.prober.survey();
        for (subject, result) in subjects.iter().zip(results) {
            let afterwards = self
                .survey
                .as_ref()
                .map_err(Obstacle::clone)
                .and_then(|survey| guard::admit(subject, survey, &self.prober.settings.guard, OwnWork::Recent));
            report.targets.push(in_hindsight(result, afterwards));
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
    TargetReport::unmeasured(&result.target, obstacle)
}
