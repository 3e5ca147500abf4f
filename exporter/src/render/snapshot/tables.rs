//! The tables of readings, outcomes and ports.

use linkpulse_core::hardware::RdmaPort;
use linkpulse_core::{Outcome, ProbeStatus, Reading, Verdict};

use crate::render::GpuNames;
use crate::render::layout::{grouped_table, table, table_with_numbers};
use crate::render::values::{age, gigabits, or_dash, percent};

const READINGS_HEADER: [&str; 9] = [
    "PROBE", "TARGET", "MEASURE", "MEASURED", "BASELINE", "RATIO", "VERDICT", "AGE", "GPU",
];

/// A reading's verdict, and how far it has come towards the next one.
pub fn verdict(reading: &Reading) -> String {
    let progress = format!("{}/{}", reading.progress, reading.progress_needed);
    match (reading.verdict, reading.progress) {
        (Verdict::Learning, 0) if reading.sibling_ratio.is_some() => "-".to_owned(),
        (Verdict::Learning, _) => format!("learning {progress}"),
        (Verdict::Healthy, 0) => "healthy".to_owned(),
        (Verdict::Healthy, _) => format!("low, confirming {progress}"),
        (Verdict::Degraded, 0) => "DEGRADED".to_owned(),
        (Verdict::Degraded, _) => format!("DEGRADED, recovering {progress}"),
    }
}

pub(super) fn readings_table(
    probes: &[ProbeStatus],
    gpus: &GpuNames,
    is_listed: fn(&Reading) -> bool,
) -> String {
    let mut rows = Vec::new();
    for probe in probes {
        let listed = probe.readings.iter().filter(|reading| is_listed(reading));
        rows.extend(listed.map(|reading| reading_row(probe, reading, gpus)));
    }
    grouped_table(READINGS_HEADER, 3..6, rows)
}

fn reading_row(probe: &ProbeStatus, reading: &Reading, gpus: &GpuNames) -> [String; 9] {
    let unit = reading.measure.unit();
    [
        probe.probe_code().to_owned(),
        reading.target.clone(),
        reading.measure_code().to_owned(),
        unit.format(reading.value),
        or_dash(reading.baseline, |baseline| unit.format(baseline)),
        or_dash(reading.ratio, percent),
        verdict(reading),
        age(reading.measured_at),
        gpus.indexes(&reading.target).unwrap_or_default(),
    ]
}

/// The targets whose last run was not ok, or left a remark.
pub(super) fn outcomes_table(probes: &[ProbeStatus]) -> String {
    let mut rows = Vec::new();
    for probe in probes {
        for target in &probe.targets {
            if target.outcome == Outcome::Ok && target.detail.is_empty() {
                continue;
            }
            rows.push([
                probe.probe_code().to_owned(),
                target.target.clone(),
                target.outcome.to_string(),
                target.reason_code().to_owned(),
                target.detail.clone(),
            ]);
        }
    }
    table(["PROBE", "TARGET", "OUTCOME", "REASON", "DETAIL"], rows)
}

pub(super) fn ports_table(ports: &[RdmaPort]) -> String {
    let header = ["PORT", "STATE", "RATE", "LINK DOWNS", "SATURATED COUNTERS"];
    table_with_numbers(header, 2..4, ports.iter().map(port_row))
}

fn port_row(port: &RdmaPort) -> [String; 5] {
    let state = match port.is_active() {
        Some(true) => "active",
        Some(false) => "inactive",
        None => "-",
    };
    [
        port.target(),
        state.to_owned(),
        or_dash(port.rate_bytes_per_second, gigabits),
        port.link_downs.to_string(),
        port.saturated().collect::<Vec<_>>().join(", "),
    ]
}
