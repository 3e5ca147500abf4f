//! One series of the allreduce through its record and its schedule, and the faults that it should catch.

use fastrand::Rng;

use super::RUN_SECONDS;
use crate::model::settings::Settings;
use crate::model::{Measure, Probe, TargetReport, Timestamp};
use crate::monitor::scheduler::pacing::LONGEST_STRETCHED_PERIOD;
use crate::monitor::scheduler::timetable::delay;
use crate::simulations::{DAY, HOUR, MONTH};
use crate::state::{Siblings, TargetRecord};

/// How often a steady series is sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// At the default period, which gives the most chances of a false verdict.
    Default,
    /// As on a node whose rounds take so long that the period is stretched as far as it goes.
    Stretched,
}

/// When a new series is first `degraded`, if that is before `end`. `sample` gives its value at a
/// time.
pub fn first_verdict(
    measure: Measure,
    pace: Pace,
    end: f64,
    random: &mut Rng,
    mut sample: impl FnMut(f64, &mut Rng) -> f64,
) -> Option<f64> {
    let settings = Settings::default();
    let probe = Probe::Allreduce;
    let mut record = TargetRecord::default();
    let mut result = TargetReport::example(probe, "all", 1.0);
    result.samples[0].measure = measure;
    let mut now = 0.0;
    while now < end {
        result.samples[0].value = sample(now, random);
        record.record(
            probe.spec(),
            &result,
            &Siblings::default(),
            Timestamp(now),
            &settings.baseline,
        );
        if record.is_degraded() {
            return Some(now);
        }
        let need = record.need(&settings.baseline);
        let mut wait = delay(
            need,
            settings.probes.allreduce.period,
            &settings,
            random.f64(),
        );
        if pace == Pace::Stretched && record.is_steady(&settings.baseline) {
            wait = LONGEST_STRETCHED_PERIOD;
        }
        now += RUN_SECONDS + wait.as_secs_f64();
    }
    None
}

/// A fault that leaves `level` of the bus bandwidth in this share of the runs.
pub struct Fault {
    pub level: f64,
    pub share_of_runs: f64,
    pub seconds_to_confirm: f64,
}

/// Whether the fault is confirmed in its time. `noise` draws a healthy reading.
pub fn is_confirmed(
    fault: &Fault,
    pace: Pace,
    random: &mut Rng,
    mut noise: impl FnMut(&mut Rng) -> f64,
) -> bool {
    let onset = HOUR + random.f64() * HOUR;
    let sample = |now, random: &mut Rng| {
        let is_hit = now >= onset && random.f64() < fault.share_of_runs;
        let level = if is_hit { fault.level } else { 1.0 };
        level * noise(random)
    };
    let deadline = onset + fault.seconds_to_confirm;
    first_verdict(Measure::BusBandwidth, pace, deadline, random, sample)
        .is_some_and(|at| at > onset)
}

/// How far a decline of 0.2% a day has gone when it is caught; 1 if it is not.
pub fn decline_when_caught(
    pace: Pace,
    random: &mut Rng,
    mut noise: impl FnMut(&mut Rng) -> f64,
) -> f64 {
    let decline_by = |now: f64| 0.002 * now / DAY;
    let sample = |now, random: &mut Rng| (1.0 - decline_by(now)) * noise(random);
    first_verdict(Measure::BusBandwidth, pace, 6.0 * MONTH, random, sample).map_or(1.0, decline_by)
}
