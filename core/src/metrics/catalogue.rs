//! The metrics of the node, and those that every probe has. A probe declares its own in its spec.

use std::collections::BTreeMap;

use crate::model::{
    Catalogue, Emit, Measure, Outcome, Probe, Reading, Snapshot, Status, TargetStatus, Timestamp,
    Unit, Verdict,
};
use crate::probes::spec::TargetSeries;

/// For each reading. A whole new `nccl.conf` must not make a series of every line.
const MAX_SUSPECTED_CHANGES: usize = 4;

pub(super) fn declare(metrics: &mut Catalogue) {
    declare_node(metrics);
    declare_runs(metrics);
    declare_verdicts(metrics);
    for &probe in Probe::ALL {
        if has_all_series(probe) {
            for &measure in probe.measures() {
                declare_measure(metrics, probe, measure);
            }
        }
    }
}

fn declare_node(metrics: &mut Catalogue) {
    metrics.add(
        "build_info",
        &["version"],
        "The version of linkpulse.",
        |_, emit| {
            emit(&[env!("CARGO_PKG_VERSION")], 1.0);
        },
    );
    metrics.add(
        "node_info",
        &["hardware_class", "vendor", "driver_version"],
        "What makes this node comparable with others.",
        |snapshot, emit| {
            if let Some(node) = &snapshot.node {
                emit(
                    &[&node.hardware_class, &node.vendor, &node.driver_version],
                    1.0,
                );
            }
        },
    );
    metrics.add(
        "status",
        &["status"],
        "1 for the node's present status.",
        |snapshot, emit| {
            for status in Status::ALL {
                emit(&[status.code()], (*status == snapshot.status).into());
            }
        },
    );
    metrics.add(
        "finding",
        &["cause", "device", "level"],
        "1 for each present finding.",
        |snapshot, emit| {
            for finding in &snapshot.findings {
                emit(
                    &[finding.cause.code(), &finding.device, finding.level.code()],
                    1.0,
                );
            }
        },
    );
    metrics.add(
        "cause_info",
        &["cause", "action"],
        "1 for the cause of each present finding, with the next thing to do.",
        |snapshot, emit| {
            for finding in &snapshot.findings {
                emit(&[finding.cause.code(), &finding.action], 1.0);
            }
        },
    );
    metrics.add(
        "state_persistent",
        &[],
        "0 while baselines live in memory only.",
        |snapshot, emit| {
            emit(&[], snapshot.storage.error.is_none().into());
        },
    );
    metrics.add(
        "state_damaged_files",
        &[],
        "Damaged state files that were set aside.",
        |snapshot, emit| {
            emit(&[], snapshot.storage.damaged_files as f64);
        },
    );
    metrics.add("pauses", &["kind"], "Pauses in force.", |snapshot, emit| {
        let pauses = &snapshot.pauses;
        let maintenance = pauses.iter().filter(|pause| pause.maintenance).count();
        emit(&["job"], (pauses.len() - maintenance) as f64);
        emit(&["maintenance"], maintenance as f64);
    });
    metrics.add(
        "driver_stale",
        &[],
        "1 once this process has lost a driver that is still loaded.",
        |snapshot, emit| {
            emit(&[], snapshot.stale_driver.is_some().into());
        },
    );
}

fn declare_runs(metrics: &mut Catalogue) {
    metrics.add(
        "probe_runs_total",
        &["probe", "outcome"],
        "Runs by their worst outcome.",
        |snapshot, emit| {
            for probe in &snapshot.probes {
                for outcome in Outcome::ALL {
                    let runs = probe.runs.get(outcome).copied().unwrap_or(0);
                    emit(&[probe.probe.code(), outcome.code()], runs as f64);
                }
            }
        },
    );
    metrics.add(
        "probe_device_seconds_total",
        &["probe"],
        "Time that an active probe's workers have lived, and so at most held a device.",
        |snapshot, emit| {
            for probe in &snapshot.probes {
                emit(&[probe.probe.code()], probe.device_seconds);
            }
        },
    );
    metrics.add(
        "probe_last_outcome",
        &["probe", "target", "outcome", "reason"],
        "1 for how the last run on the target ended.",
        |snapshot, emit| {
            for (probe, target) in exported_targets(snapshot) {
                let labels = [
                    probe.code(),
                    &target.target,
                    target.outcome.code(),
                    target.reason.code(),
                ];
                emit(&labels, 1.0);
            }
        },
    );
    add_per_target(
        metrics,
        "unmeasured_since_timestamp_seconds",
        "When the target was last measured, or first seen if it never was.",
        |target| target.unmeasured_since.map(Timestamp::unix_seconds),
    );
    add_per_target(
        metrics,
        "probe_failing",
        "1 after three failed runs in a row, or failures that come and go, until the target has recovered.",
        |target| Some(target.failing.into()),
    );
    add_per_target(
        metrics,
        "wrong_data",
        "1 from a transfer that delivered wrong data until that fault clears.",
        |target| Some(target.wrong_data.into()),
    );
}

fn declare_verdicts(metrics: &mut Catalogue) {
    add_per_reading(
        metrics,
        "baseline_ratio",
        "The last reading against its baseline: 1 is as good, lower is worse, for latency too.",
        Coverage::EveryReading,
        |reading| reading.ratio,
    );
    add_per_reading(
        metrics,
        "hardware_ratio",
        "The last reading as a share of its narrowest link's rate.",
        Coverage::AsProbeExports,
        |reading| reading.hardware_ratio,
    );
    add_per_reading(
        metrics,
        "below_floor",
        "1 once a reading is confirmed to be too low for its link or beside its siblings.",
        Coverage::AsProbeExports,
        |reading| {
            let has_floor = reading.hardware_ratio.is_some() || reading.sibling_ratio.is_some();
            has_floor.then_some(reading.below_floor.into())
        },
    );
    add_per_reading(
        metrics,
        "degraded",
        "1 once a reading is confirmed to be worse than its baseline, or below a floor.",
        Coverage::AsProbeExports,
        |reading| Some((reading.verdict == Verdict::Degraded).into()),
    );
    metrics.add(
        "suspected_change_info",
        &["probe", "change"],
        "1 for each version or setting that has changed since a bandwidth, which is low now, was last good.",
        emit_suspected_changes,
    );
    metrics.add(
        "reading_timestamp_seconds",
        &["probe", "target"],
        "When the target was last measured. Its readings stay exported until the next time.",
        emit_reading_timestamps,
    );
}

fn emit_suspected_changes(snapshot: &Snapshot, emit: Emit) {
    let bandwidths = readings(snapshot).filter(|(_, reading)| reading.measure != Measure::Latency);
    for (probe, reading) in bandwidths {
        for change in reading.suspected_changes.iter().take(MAX_SUSPECTED_CHANGES) {
            emit(&[probe.code(), change], 1.0);
        }
    }
}

/// Emits the time of each target's latest reading.
fn emit_reading_timestamps(snapshot: &Snapshot, emit: Emit) {
    let mut latest = BTreeMap::<[&str; 2], f64>::new();
    for (probe, reading) in readings(snapshot) {
        if has_all_series(probe) {
            let time = latest.entry([probe.code(), &reading.target]).or_default();
            *time = time.max(reading.measured_at.unix_seconds());
        }
    }
    for (labels, time) in latest {
        emit(&labels, time);
    }
}

/// Declares `<probe>_<measure>_<unit>` and `<probe>_baseline_<measure>_<unit>`.
fn declare_measure(metrics: &mut Catalogue, probe: Probe, measure: Measure) {
    let unit = match measure.unit() {
        Unit::BytesPerSecond => "bytes_per_second",
        Unit::Seconds => "seconds",
        Unit::Unknown => return,
    };
    let words = measure.code().replace('_', " ");
    metrics.add(
        &format!("{probe}_{measure}_{unit}"),
        &["target"],
        &format!("The {words} that {probe} last measured."),
        move |snapshot, emit| {
            for reading in snapshot.readings_of(probe, measure) {
                emit(&[&reading.target], reading.value);
            }
        },
    );
    metrics.add(
        &format!("{probe}_baseline_{measure}_{unit}"),
        &["target"],
        &format!("The {words} that {probe} expects."),
        move |snapshot, emit| {
            for reading in snapshot.readings_of(probe, measure) {
                if let Some(baseline) = reading.baseline {
                    emit(&[&reading.target], baseline);
                }
            }
        },
    );
}

/// Declares a metric with one series for each exported target that has a `value`.
fn add_per_target(
    metrics: &mut Catalogue,
    name: &str,
    help: &str,
    value: fn(&TargetStatus) -> Option<f64>,
) {
    metrics.add(name, &["probe", "target"], help, move |snapshot, emit| {
        for (probe, target) in exported_targets(snapshot) {
            if let Some(value) = value(target) {
                emit(&[probe.code(), &target.target], value);
            }
        }
    });
}

/// Which readings a metric has a series for.
#[derive(Clone, Copy)]
enum Coverage {
    EveryReading,
    /// Those of a probe that exports all series. Of any other, only those whose value is 1.
    AsProbeExports,
}

impl Coverage {
    fn includes(self, probe: Probe, value: f64) -> bool {
        match self {
            Self::EveryReading => true,
            Self::AsProbeExports => has_all_series(probe) || value == 1.0,
        }
    }
}

/// Declares a metric with one series for each covered reading that has a `value`.
fn add_per_reading(
    metrics: &mut Catalogue,
    name: &str,
    help: &str,
    coverage: Coverage,
    value: fn(&Reading) -> Option<f64>,
) {
    let labels = ["probe", "target", "measure"];
    metrics.add(name, &labels, help, move |snapshot, emit| {
        for (probe, reading) in readings(snapshot) {
            if let Some(value) = value(reading)
                && coverage.includes(probe, value)
            {
                let labels = [probe.code(), &reading.target, reading.measure.code()];
                emit(&labels, value);
            }
        }
    });
}

/// The targets that have series of their own.
fn exported_targets(snapshot: &Snapshot) -> impl Iterator<Item = (Probe, &TargetStatus)> {
    snapshot
        .probes
        .iter()
        .flat_map(|probe| probe.targets.iter().map(|target| (probe.probe, target)))
        .filter(|(probe, target)| has_all_series(*probe) || is_in_trouble(target))
}

fn is_in_trouble(target: &TargetStatus) -> bool {
    target.outcome == Outcome::Failed || target.failing || target.wrong_data
}

fn readings(snapshot: &Snapshot) -> impl Iterator<Item = (Probe, &Reading)> {
    snapshot
        .probes
        .iter()
        .flat_map(|probe| probe.readings.iter().map(|reading| (probe.probe, reading)))
}

fn has_all_series(probe: Probe) -> bool {
    probe.spec().exports.per_target == TargetSeries::All
}
