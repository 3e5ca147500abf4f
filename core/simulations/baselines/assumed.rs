//! Healthy series whose noise is assumed: the kinds that we expect, and some that are worse.

use fastrand::Rng;

use super::series::{Pace, first_verdict};
use crate::model::Measure;
use crate::simulations::noise::{DIP_LEVEL, gaussian, pareto, with_noise, with_noise_and_dips};
use crate::simulations::{DAY, HOUR, MONTH};

/// How long a lasting dip lasts, so that a quick retry would fall into the same one.
const DIP_SECONDS: f64 = 10.0;

/// When a sample of a healthy series is taken.
#[derive(Clone, Copy)]
pub struct Moment {
    now: f64,
    /// A time in the series' month, drawn once for it. It also seeds the series' dips.
    event_at: f64,
}

/// Draws the samples of a series that has nothing wrong with it. Its normal level is 1.
pub type HealthySeries = fn(Moment, &mut Rng) -> f64;

pub fn ordinary_noise(_: Moment, random: &mut Rng) -> f64 {
    with_noise_and_dips(1.0, random)
}

/// Dips in 1% of samples, each of which lasts ten seconds.
pub fn lasting_dips(moment: Moment, random: &mut Rng) -> f64 {
    with_noise(level_with_lasting_dips(moment, 100), random)
}

/// Both kinds of dip at once, in 2.7% of samples. That shows where the rules begin to give way.
pub fn frequent_dips(moment: Moment, random: &mut Rng) -> f64 {
    with_noise_and_dips(level_with_lasting_dips(moment, 60), random)
}

/// 3% noise, and one sample in fifty with a Pareto tail that has no variance.
pub fn latency_tails(_: Moment, random: &mut Rng) -> f64 {
    let is_in_the_tail = random.f64() < 0.02;
    let tail = if is_in_the_tail {
        pareto(1.5, random)
    } else {
        1.0
    };
    (0.03 * gaussian(random)).exp() * tail
}

/// 7% better for six hours, which must not become the baseline.
pub fn a_good_afternoon(Moment { now, event_at }: Moment, random: &mut Rng) -> f64 {
    let afternoon = event_at..event_at + 6.0 * HOUR;
    let level = if afternoon.contains(&now) { 1.07 } else { 1.0 };
    with_noise_and_dips(level, random)
}

/// Dips in one ten-second window of every `windows_per_dip`, for all samples within that window.
fn level_with_lasting_dips(moment: Moment, windows_per_dip: u32) -> f64 {
    let window = (moment.now / DIP_SECONDS) as u64;
    let mut of_window = Rng::with_seed(window ^ moment.event_at.to_bits());
    if of_window.u32(..windows_per_dip) == 0 {
        DIP_LEVEL
    } else {
        1.0
    }
}

/// Whether a healthy series gets a verdict within a month.
pub fn has_false_verdict(measure: Measure, series: HealthySeries, random: &mut Rng) -> bool {
    let event_at = DAY + random.f64() * 20.0 * DAY;
    let sample = |now, random: &mut Rng| series(Moment { now, event_at }, random);
    first_verdict(measure, Pace::Default, MONTH, random, sample).is_some()
}
