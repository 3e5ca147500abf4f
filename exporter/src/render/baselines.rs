//! The table of baselines.

use linkpulse_core::BaselineEntry;
use linkpulse_core::settings::spell_size;

use super::layout::grouped_table;
use super::values::{age, or_dash};

pub fn baselines(entries: &[BaselineEntry]) -> String {
    let header = [
        "PROBE", "TARGET", "MEASURE", "SIZE", "BASELINE", "MARGIN", "VERDICT", "ORIGIN",
    ];
    grouped_table(header, 3..6, entries.iter().map(row).collect())
}

fn row(entry: &BaselineEntry) -> [String; 8] {
    let unit = entry.measure.unit();
    let origin = if entry.pinned { "pinned" } else { "learned" };
    [
        entry.probe.to_string(),
        entry.target.clone(),
        entry.measure.to_string(),
        or_dash(entry.size_bytes, spell_size),
        or_dash(entry.baseline, |baseline| unit.format(baseline)),
        or_dash(entry.margin, |margin| format!("{:.1}%", margin * 100.0)),
        entry.verdict.to_string(),
        or_dash(entry.since, |since| format!("{origin} {} ago", age(since))),
    ]
}
