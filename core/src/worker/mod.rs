//! Child processes: whatever touches a vendor library runs in one, under a deadline kept here.

mod child;
mod interrupt;
mod protocol;
mod spawner;
mod stuck;
mod supervisor;

use std::path::PathBuf;

pub(crate) use interrupt::Interrupt;

use self::protocol::{Message, Work};
use self::supervisor::Worker;
use crate::model::settings::Settings;
use crate::model::{ALL, Obstacle, Outcome, Probe, ProbeReport, Reason, Subject, Survey, TargetReport};
use crate::sys::process::{self, Role};

/// Call this first in `main`, before arguments are parsed or threads started.
///
/// In a process that linkpulse started as a worker, it does the work and never returns. Otherwise
/// it does nothing, and returns the proof that this program can serve as its own worker.
pub fn init() -> Workers {
    match Role::of_this_process() {
        Some(role) => child::serve(role),
        None => Workers::from_program(process::THIS_PROGRAM),
    }
}

/// The program that probes run in. [`init`] gives the usual one.
#[derive(Clone, Debug)]
pub struct Workers {
    program: PathBuf,
}

impl Workers {
    /// Probes run in another program, such as `linkpulse`, for a host that cannot call [`init`].
    ///
    /// It must be built with the same version of this crate, or every probe fails and says so.
    pub fn from_program(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into() }
    }

    pub(crate) fn survey(&self, settings: &Settings, interrupt: &Interrupt) -> Result<Survey, Obstacle> {
        let mut worker = Worker::start(&self.program, stuck::Claim::Survey, interrupt)?;
        let timeout = settings.guard.timeout;
        let answer = worker.assign(settings, Work::Survey, timeout).and_then(|()| worker.next(timeout));
        worker.end()?;
        match answer? {
            Message::Surveyed(survey) => Ok(survey),
            _ => Err(nonsense()),
        }
    }

    /// Runs a passive probe. What it saw before a hang or crash is kept.
    pub(crate) fn observe(
        &self,
        settings: &Settings,
        probe: Probe,
        thorough: bool,
        interrupt: &Interrupt,
    ) -> ProbeReport {
        const MAX_SIGHTS: usize = 2;
        let (timeout, mut seen) = (settings.timing(probe).timeout, None);
        let observed = Worker::start(&self.program, stuck::Claim::Survey, interrupt).and_then(|mut worker| {
            let answer = worker.assign(settings, Work::Observe { probe, thorough }, timeout).and_then(|()| {
                for _ in 0..=MAX_SIGHTS {
                    match worker.next(timeout)? {
                        Message::Saw(sight) => seen = Some(sight),
                        Message::Measured(report) if report.target == ALL && report.samples.is_empty() => {
                            return Ok(report);
                        }
                        _ => break,
                    }
                }
                Err(nonsense())
            });
            worker.end().and(answer)
        });
        let target = observed.unwrap_or_else(|obstacle| TargetReport::unmeasured(ALL, obstacle));
        ProbeReport { seen, ..ProbeReport::new(probe, vec![target]) }
    }

    /// Fails while an earlier worker that could not be killed still has one of the subject's devices.
    pub(crate) fn check_none_stuck(subject: &Subject) -> Result<(), Obstacle> {
        stuck::check(&stuck::Claim::of(subject))
    }

    /// Reports on the subjects in order, from one worker. If that hangs or dies, the last report
    /// says so and the remaining subjects have none.
    pub(crate) fn measure(
        &self,
        settings: &Settings,
        probe: Probe,
        subjects: &[Subject],
        interrupt: &Interrupt,
    ) -> Vec<TargetReport> {
        let Some(first) = subjects.first() else { return Vec::new() };
        let mut worker = match Worker::start(&self.program, stuck::Claim::of(first), interrupt) {
            Ok(worker) => worker,
            Err(obstacle) => return vec![TargetReport::unmeasured(&first.target, obstacle)],
        };
        let (timeout, mut reports) = (settings.timing(probe).timeout, Vec::new());
        let work = Work::Measure { probe, subjects: subjects.to_vec() };
        let finished = worker.assign(settings, work, timeout).and_then(|()| {
            subjects.iter().try_for_each(|subject| {
                worker.claim = stuck::Claim::of(subject);
                match worker.next(timeout)? {
                    Message::Measured(report) if is_sound(&report, probe, subject) => {
                        reports.push(TargetReport { follow_up: subject.follow_up, ..report })
                    }
                    _ => return Err(nonsense()),
                }
                Ok(())
            })
        });
        if let Err(obstacle) = worker.end().and(finished) {
            reports.truncate(subjects.len() - 1);
            reports.push(TargetReport::unmeasured(&subjects[reports.len()].target, obstacle));
        }
        reports
    }
}

/// A worker shares its memory with vendor code, so what it says is checked.
fn is_sound(report: &TargetReport, probe: Probe, subject: &Subject) -> bool {
    report.target == subject.target
        && (report.reason.outcome() == Outcome::Ok || report.samples.is_empty())
        && report
            .samples
            .iter()
            .all(|sample| probe.measures().contains(&sample.measure) && sample.value.is_normal() && sample.value > 0.0)
}

fn nonsense() -> Obstacle {
    Reason::WorkerBroken.because("the worker's answer does not fit its task")
}
