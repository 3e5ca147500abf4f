//! The status page's tables: what was not measured, the readings, the history, and differences in the topology.

use std::cmp::Reverse;

use linkpulse_core::hardware::Difference;
use linkpulse_core::history::Event;
use linkpulse_core::{
    FabricPort, Outcome, Probe, ProbeStatus, Reading, Snapshot, TargetStatus, Verdict,
};
use maud::{Markup, html};

use super::history;
use crate::render::{self, GpuNames, Tone, age, or_dash, percent};

const NUMBER_COLUMNS: [&str; 5] = ["Measured", "Baseline", "Ratio", "Waits", "Age"];

/// A probe's targets that were not measured for one reason.
struct Unmeasured<'a> {
    probe: Probe,
    first: &'a TargetStatus,
    others: usize,
}

/// One row for each probe and reason, or a busy node would fill the page with the same words.
pub(super) fn not_measured(snapshot: &Snapshot) -> Markup {
    let mut groups: Vec<_> = snapshot.probes.iter().flat_map(group_by_reason).collect();
    groups.sort_by_key(|group| Reverse(group.first.outcome));
    let header = ["Probe", "Target", "Outcome", "Reason", "Detail"];
    let rows = groups.iter().map(unmeasured_row).collect();
    section("not-measured", "Not measured", &header, rows)
}

fn group_by_reason(probe: &ProbeStatus) -> Vec<Unmeasured<'_>> {
    let mut targets: Vec<_> = probe
        .targets
        .iter()
        .filter(|target| target.outcome != Outcome::Ok)
        .collect();
    targets.sort_by_key(|target| target.reason);
    targets
        .chunk_by(|a, b| a.reason == b.reason)
        .map(|alike| Unmeasured {
            probe: probe.probe,
            first: alike[0],
            others: alike.len() - 1,
        })
        .collect()
}

fn unmeasured_row(group: &Unmeasured) -> Markup {
    let target = group.first;
    html! {
        tr.quiet[target.outcome == Outcome::Unsupported] {
            td { (group.probe) }
            td { code { (target.target) } @if group.others > 0 { " and " (group.others) " more" } }
            td.bad[target.outcome == Outcome::Failed] { (target.outcome) }
            td { (target.reason) }
            td.prose { (target.detail) }
        }
    }
}

/// A probe's readings, the degraded ones first.
pub(super) fn readings(probe: &ProbeStatus, gpus: &GpuNames) -> Markup {
    let mut readings: Vec<_> = probe.readings.iter().collect();
    readings.sort_by_key(|reading| reading.verdict != Verdict::Degraded);
    let header = [
        "Target", "Measure", "Measured", "Baseline", "Ratio", "History", "Verdict", "Age",
    ];
    let rows = readings
        .into_iter()
        .map(|reading| reading_row(reading, gpus))
        .collect();
    let name = probe.probe.code();
    section(name, name, &header, rows)
}

fn reading_row(reading: &Reading, gpus: &GpuNames) -> Markup {
    let unit = reading.measure.unit();
    html! {
        tr {
            td {
                code { (reading.target) }
                @if let Some(indexes) = gpus.indexes(&reading.target) { " " span.quiet { "GPU " (indexes) } }
            }
            td { (reading.measure.code().replace('_', " ")) }
            td.number { (unit.format(reading.value)) }
            td.number { (or_dash(reading.baseline, |baseline| unit.format(baseline))) }
            td.number { (or_dash(reading.ratio, percent)) }
            td { (history::render(reading)) }
            td.bad[reading.verdict == Verdict::Degraded] { (render::verdict(reading)) }
            td.number { (age(reading.measured_at)) }
        }
    }
}

/// The latest first.
pub(super) fn events(events: &[Event], gpus: &GpuNames) -> Markup {
    let row = |event| {
        let (tone, cells) = render::history::event_row(event, gpus);
        html! {
            tr {
                td { (cells[0]) }
                td.bad[tone == Tone::Bad] { (cells[1]) }
                td.prose { (cells[2]) }
            }
        }
    };
    section(
        "history",
        "History",
        &["Time (UTC)", "Event", "What"],
        events.iter().rev().map(row).collect(),
    )
}

pub(super) fn differences(id: &str, title: &str, differences: &[Difference]) -> Markup {
    let rows = differences.iter().map(difference_row).collect();
    section(id, title, &["Kind", "Device", "Detail"], rows)
}

fn difference_row(difference: &Difference) -> Markup {
    html! {
        tr {
            td { (difference.kind) }
            td { code { (difference.device) } }
            td.prose { (difference) }
        }
    }
}

/// A titled table, or nothing if there are no rows.
pub(super) fn section(id: &str, title: &str, header: &[&str], rows: Vec<Markup>) -> Markup {
    html! {
        @if !rows.is_empty() {
            section id=(id) {
                h2 { (title) }
                table {
                    thead { tr { @for name in header { th.number[NUMBER_COLUMNS.contains(name)] { (name) } } } }
                    tbody { @for row in rows { (row) } }
                }
            }
        }
    }
}

pub(super) fn fabric(ports: &[FabricPort]) -> Markup {
    let row = |port| {
        let [name, numbers @ .., far_end] = render::fabric_cells(port);
        html! {
            tr {
                td { code { (name) } }
                @for number in numbers { td.number { (number) } }
                td { (far_end) }
            }
        }
    };
    let header = [
        "Port",
        "Peers",
        "Loss",
        "Round trip",
        "Sends",
        "Receives",
        "Cable to",
    ];
    section("fabric", "Fabric", &header, ports.iter().map(row).collect())
}
