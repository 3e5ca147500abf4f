use std::time::Duration;

use super::*;
use crate::fixtures::{GPU, learned_state, settings_with_only};
use crate::model::{Outcome, Pause, Snapshot, Status};
use crate::monitor::scheduler::{Mode, Now, ProbeScheduler};

/// A snapshot with one reading, whose probe has run.
fn snapshot() -> Snapshot {
    let scheduler = ProbeScheduler::new(
        settings_with_only(&[Probe::Pcie]),
        Mode::Periodic,
        learned_state(100.0),
        0,
    );
    let mut snapshot = scheduler.snapshot(Now {
        uptime: Duration::ZERO,
        wall: Timestamp(0.0),
    });
    snapshot.status = Status::Healthy;
    snapshot.probes[0].runs.insert(Outcome::Ok, 1);
    snapshot
}

fn with_samples(samples: &[(f64, f64)]) -> Snapshot {
    let mut snapshot = snapshot();
    snapshot.probes[0].readings[0].history = samples
        .iter()
        .map(|(at, value)| (Timestamp(*at), *value))
        .collect();
    snapshot
}

fn with_fault() -> Snapshot {
    let suspect = crate::model::Suspect::part(GPU[0]);
    let diagnosis = crate::diagnosis::Diagnosis::new(
        Cause::SlowGpu,
        suspect,
        Probe::Pcie,
        Timestamp(5.0),
        "slow",
    );
    Snapshot {
        status: Status::Problem,
        findings: vec![diagnosis.into_finding()],
        ..snapshot()
    }
}

fn kinds(events: &[Event]) -> Vec<EventKind> {
    events.iter().map(|event| event.kind).collect()
}

fn figures(hours: &[HourlyReading]) -> Vec<(f64, u32, f32, f32, f32)> {
    hours
        .iter()
        .map(|it| (it.hour.0 / HOUR, it.samples, it.min, it.mean, it.max))
        .collect()
}

#[test]
fn a_restart_neither_repeats_a_finding_nor_clears_it_unseen() {
    let now = Timestamp(10.0);
    let mut faulty = with_fault();
    faulty.pauses.push(Pause::of_job("7"));
    let first = EventRecorder::default().note(&faulty, now);
    assert_eq!(
        kinds(&first),
        [
            EventKind::Paused,
            EventKind::FindingOpened,
            EventKind::Status
        ]
    );
    assert_eq!(first[1].workloads, ["slurm/7"]);

    let mut restarted = EventRecorder::default();
    for event in &first {
        restarted.recall(event);
    }
    let mut just_started = Snapshot {
        status: Status::Unknown,
        ..snapshot()
    };
    just_started.probes[0].runs.clear();
    assert_eq!(restarted.note(&just_started, now), []);
    assert_eq!(restarted.note(&with_fault(), now), []);
    assert_eq!(
        kinds(&restarted.note(&snapshot(), now)),
        [EventKind::FindingCleared, EventKind::Status]
    );
}

#[test]
fn each_sample_counts_once_in_its_own_hour() {
    let mut hours = HourRecorder::after(None, Timestamp(0.0));
    let samples = [
        (10.0, 90.0),
        (10.0, 100.0),
        (20.0, 110.0),
        (HOUR + 5.0, 50.0),
        (HOUR + 6.0, 70.0),
    ];
    let mut ended = Vec::new();
    for count in 1..=samples.len() {
        for _ in 0..2 {
            hours.note(&with_samples(&samples[..count]));
            ended.extend(hours.take_ended(Timestamp(samples[count - 1].0)));
        }
    }
    assert_eq!(figures(&ended), [(0.0, 3, 90.0, 100.0, 110.0)]);
    assert_eq!(figures(&hours.into_all()), [(1.0, 2, 50.0, 60.0, 70.0)]);
}

#[test]
fn the_hour_in_which_a_monitor_was_killed_is_summarised_by_the_next() {
    let now = Timestamp(5.0 * HOUR);
    let mut hours = HourRecorder::after(Some(Timestamp(0.0)), now);
    hours.note(&with_samples(&[(10.0, 90.0), (HOUR + 5.0, 50.0)]));
    assert_eq!(
        figures(&hours.take_ended(now)),
        [(1.0, 1, 50.0, 50.0, 50.0)]
    );
}
