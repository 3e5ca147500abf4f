//! Spells single values.

use std::time::Duration;

use linkpulse_core::{Timestamp, Unit};

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const BYTES_PER_GIGABIT: f64 = 125e6;

pub fn or_dash<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    match value {
        Some(value) => show(value),
        None => "-".to_owned(),
    }
}

/// Such as `1 port` or `8 ports`.
pub fn count_of(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

pub fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}

pub fn gigabits(bytes_per_second: f64) -> String {
    format!("{} Gb/s", bytes_per_second / BYTES_PER_GIGABIT)
}

/// How far a time is from now, either way.
pub fn age(time: Timestamp) -> String {
    span(time.distance(Timestamp::now()))
}

/// A duration in the largest unit of which there are at least two.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    if seconds < 2 * MINUTE {
        format!("{seconds}s")
    } else if seconds < 2 * HOUR {
        format!("{}m", seconds / MINUTE)
    } else if seconds < 2 * DAY {
        format!("{}h", seconds / HOUR)
    } else {
        format!("{}d", seconds / DAY)
    }
}

pub fn format_rate(bytes_per_second: f64) -> String {
    Unit::BytesPerSecond.format(bytes_per_second)
}
