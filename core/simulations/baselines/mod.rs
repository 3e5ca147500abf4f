//! The baseline rules and their schedule, at their defaults, against assumed and recorded noise.
//!
//! `make bench-baseline` runs it at full size; the tests run it short.

mod assumed;
mod recorded;
mod recording;
mod series;

use std::thread;

use fastrand::Rng;

use self::assumed::{HealthySeries, has_false_verdict};
use self::recording::RECORDINGS;
use self::series::{Fault, Pace, decline_when_caught, is_confirmed};
use super::noise::with_noise_and_dips;
use super::{HOUR, MINUTE};
use crate::model::Measure;

const SERIES_PER_NODE: usize = 100;
/// How long one run takes.
const RUN_SECONDS: f64 = 1.0;

/// Each fault, and the least share of its cases that must be confirmed in its time.
const FAULTS: [(Fault, f64); 3] = [
    (
        Fault {
            level: 0.92,
            share_of_runs: 1.0,
            seconds_to_confirm: 20.0 * MINUTE,
        },
        0.99,
    ),
    (
        Fault {
            level: 0.5,
            share_of_runs: 0.5,
            seconds_to_confirm: 2.0 * HOUR,
        },
        0.9,
    ),
    (
        Fault {
            level: 0.5,
            share_of_runs: 0.3,
            seconds_to_confirm: 4.0 * HOUR,
        },
        0.9,
    ),
];

/// Prints each figure and collects the misses, so that a long run that fails still gives them all.
#[derive(Default)]
struct Figures {
    missed: Vec<String>,
}

impl Figures {
    fn report(&mut self, is_met: bool, figure: String) {
        println!("{figure}");
        if !is_met {
            self.missed.push(figure);
        }
    }
}

/// The results of `count` trials, on all cores. Each has its own seed, so any number of cores gives the same.
fn trials<T: Send>(count: usize, trial: impl Fn(&mut Rng) -> T + Sync) -> Vec<T> {
    let mut seeds = Rng::with_seed(1);
    let seeds: Vec<_> = (0..count).map(|_| seeds.u64(..)).collect();
    let per_core = count.div_ceil(thread::available_parallelism().unwrap().get());
    let run_all = |seeds: &[u64]| -> Vec<T> {
        seeds
            .iter()
            .map(|seed| trial(&mut Rng::with_seed(*seed)))
            .collect()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = seeds
            .chunks(per_core)
            .map(|seeds| scope.spawn(|| run_all(seeds)))
            .collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    })
}

fn successes(count: usize, trial: impl Fn(&mut Rng) -> bool + Sync) -> usize {
    trials(count, trial)
        .into_iter()
        .filter(|is_so| *is_so)
        .count()
}

fn false_verdicts(series_months: usize, measure: Measure, series: HealthySeries) -> usize {
    successes(series_months, |random| {
        has_false_verdict(measure, series, random)
    })
}

fn on_recorded_noise(node_months: usize, cases: usize, figures: &mut Figures) {
    for recording in RECORDINGS.iter() {
        println!(
            "a recording of {} readings in {:.0} s",
            recording.readings(),
            recording.seconds
        );
    }
    let months = trials(node_months, recorded::month);
    let faults = months.iter().filter(|month| month.has_fault).count();
    figures.report(
        faults * 1000 <= node_months,
        format!("recorded: false faults in {node_months} node-months: {faults}"),
    );
    let runs: u64 = months.iter().map(|month| month.copy_runs).sum();
    let idle: f64 = months.iter().map(|month| month.idle_seconds).sum();
    let warned: f64 = months
        .iter()
        .map(|month| month.idle_seconds_with_warning)
        .sum();
    println!(
        "recorded: {} runs of pcie a node-month; a warning in {:.1}% of the idle time",
        runs / node_months as u64,
        100.0 * warned / idle
    );
    detect("recorded", cases, figures, recorded::bus_bandwidths);
}

fn on_assumed_noise(node_months: usize, cases: usize, figures: &mut Figures) {
    let faults = false_verdicts(
        node_months * SERIES_PER_NODE,
        Measure::BusBandwidth,
        assumed::ordinary_noise,
    );
    figures.report(faults * 1000 <= node_months, format!("assumed: false faults in {node_months} node-months of {SERIES_PER_NODE} series: {faults}"));
    detect("assumed", cases, figures, |_| {
        |random: &mut Rng| with_noise_and_dips(1.0, random)
    });

    let harmless: [(&str, Measure, HealthySeries); 3] = [
        (
            "dips of ten seconds",
            Measure::BusBandwidth,
            assumed::lasting_dips,
        ),
        ("latency tails", Measure::Latency, assumed::latency_tails),
        (
            "a good afternoon",
            Measure::BusBandwidth,
            assumed::a_good_afternoon,
        ),
    ];
    for (name, measure, series) in harmless {
        let verdicts = false_verdicts(cases, measure, series);
        figures.report(
            verdicts == 0,
            format!("assumed: verdicts in {cases} series-months of {name}: {verdicts}"),
        );
    }
    let verdicts = false_verdicts(cases, Measure::BusBandwidth, assumed::frequent_dips);
    println!("assumed: verdicts in {cases} series-months with 2.7% dips: {verdicts}");
}

/// How well real faults are caught, at the default period and at the longest that it is stretched to.
fn detect<N: FnMut(&mut Rng) -> f64>(
    kind: &str,
    cases: usize,
    figures: &mut Figures,
    new_noise: impl Fn(&mut Rng) -> N + Sync,
) {
    for pace in [Pace::Default, Pace::Stretched] {
        let kind = format!("{kind}, {pace:?} pace");
        detect_at(pace, &kind, cases, figures, &new_noise);
    }
}

/// `new_noise` makes the noise of one case.
fn detect_at<N: FnMut(&mut Rng) -> f64>(
    pace: Pace,
    kind: &str,
    cases: usize,
    figures: &mut Figures,
    new_noise: impl Fn(&mut Rng) -> N + Sync,
) {
    for (fault, least_share) in &FAULTS {
        let count = 10 * cases;
        let confirmed = successes(count, |random| {
            let noise = new_noise(random);
            is_confirmed(fault, pace, random, noise)
        });
        let share = confirmed as f64 / count as f64;
        let figure = format!(
            "{kind}: {} of the baseline in {:.0}% of runs, confirmed within {} minutes: {:.2}% of {count}",
            fault.level,
            100.0 * fault.share_of_runs,
            fault.seconds_to_confirm / MINUTE,
            100.0 * share
        );
        figures.report(share >= *least_share, figure);
    }
    let mut declines = trials(cases, |random| {
        let noise = new_noise(random);
        decline_when_caught(pace, random, noise)
    });
    declines.sort_by(f64::total_cmp);
    let (median, worst) = (declines[cases / 2], declines[cases - 1]);
    let figure = format!(
        "{kind}: {cases} declines of 0.2% a day caught at: median {:.1}%, worst {:.1}%",
        100.0 * median,
        100.0 * worst
    );
    figures.report(worst < 0.08, figure);
}

fn simulate(node_months: usize, cases: usize) {
    let mut figures = Figures::default();
    on_recorded_noise(node_months, cases, &mut figures);
    on_assumed_noise(node_months, cases, &mut figures);
    assert!(figures.missed.is_empty(), "{:#?}", figures.missed);
}

#[test]
fn short() {
    simulate(3, 100);
}

#[cfg(feature = "benchmarks")]
#[test]
#[ignore = "a benchmark: minutes in a release build"]
fn full() {
    simulate(3000, 10_000);
}
