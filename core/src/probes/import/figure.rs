//! The figures that stand for a run.

use crate::model::units::median;
use crate::model::{Measure, Row, Run};

/// A collective below this size is judged by its time: its bandwidth is printed with too few digits.
const FILLS_A_LINK: u64 = 1 << 20;
/// What a table prints as 0.00 GB/s.
const LEAST_BANDWIDTH: f64 = 5e6;

/// From this size on, the time of an OSU collective is mostly that of its transfers.
const LEAST_LARGE_SIZE: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Figure {
    pub size_bytes: u64,
    pub measure: Measure,
    pub value: f64,
}

/// One for each series that the run belongs to.
pub(super) fn figures(run: &Run) -> Vec<Figure> {
    let figures = [main_figure(run), large_osu_collective(run)];
    figures.into_iter().flatten().collect()
}

/// OSU gives only times for a collective, and those of small sizes say nothing of its links.
fn large_osu_collective(run: &Run) -> Option<Figure> {
    // Only its point-to-point tests have a known rank count.
    if run.tool != "osu" || run.ranks.is_some() {
        return None;
    }
    let largest = run.rows.iter().map(|row| row.size_bytes).max()?;
    // With one size, the main figure is of that size already.
    let has_smaller = run
        .rows
        .iter()
        .any(|row| (1..largest).contains(&row.size_bytes));
    if largest < LEAST_LARGE_SIZE || !has_smaller {
        return None;
    }
    figure_at(run, largest, Measure::Bandwidth, |row| {
        Some(row.size_bytes as f64 / row.seconds?)
    })
}

/// A run's bandwidth at its largest size, or else its time at its smallest.
fn main_figure(run: &Run) -> Option<Figure> {
    if let Some(bandwidth) = bandwidth_figure(run) {
        return Some(bandwidth);
    }
    let sizes = run.rows.iter().map(|row| row.size_bytes);
    let smallest = sizes.filter(|size| *size > 0).min().unwrap_or(0);
    figure_at(run, smallest, Measure::Latency, |row| row.seconds)
}

fn bandwidth_figure(run: &Run) -> Option<Figure> {
    let largest = run.rows.iter().map(|row| row.size_bytes).max()?;
    let is_collective = run
        .rows
        .iter()
        .any(|row| row.bus_bandwidth_bytes_per_second.is_some());
    if is_collective && largest < FILLS_A_LINK {
        return None;
    }
    // With one rank, the bus bandwidth is 0 by its definition.
    if is_collective && run.ranks != Some(1) {
        return figure_at(run, largest, Measure::BusBandwidth, |row| {
            Some(row.bus_bandwidth_bytes_per_second?.max(LEAST_BANDWIDTH))
        });
    }
    figure_at(run, largest, Measure::Bandwidth, |row| {
        row.bandwidth_bytes_per_second
    })
}

/// The median of what `read` gives for the rows of this size, if that is a usable value.
fn figure_at(
    run: &Run,
    size_bytes: u64,
    measure: Measure,
    read: fn(&Row) -> Option<f64>,
) -> Option<Figure> {
    let rows = run.rows.iter().filter(|row| row.size_bytes == size_bytes);
    let value = median(rows.filter_map(read));
    (value.is_normal() && value > 0.0).then_some(Figure {
        size_bytes,
        measure,
        value,
    })
}
