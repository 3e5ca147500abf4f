//! Times, sizes, and the units of measures.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::InvalidInput;

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) const fn minutes(count: u64) -> Duration {
    seconds(60 * count)
}

pub(crate) const BYTES_PER_GIGABIT: f64 = 125e6;

/// A rate in bytes a second, as the Gb/s that ports are sold by.
pub(crate) fn gigabits(bytes_per_second: f64) -> f64 {
    bytes_per_second / BYTES_PER_GIGABIT
}

/// A wall-clock time. JSON has it as seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub(crate) f64);

impl Timestamp {
    /// The present.
    pub fn now() -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(since_epoch.as_secs_f64())
    }

    /// The moment so many seconds after the Unix epoch.
    pub fn from_unix_seconds(seconds: f64) -> Self {
        Self(seconds)
    }

    /// Seconds since the Unix epoch.
    pub fn unix_seconds(self) -> f64 {
        self.0
    }

    /// The time between two moments, in either order, since a clock can be set back.
    pub fn distance(self, other: Self) -> Duration {
        Duration::try_from_secs_f64((self.0 - other.0).abs()).unwrap_or(Duration::MAX)
    }
}

/// As `2026-03-01 14:05:09`, in UTC.
impl std::fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        /// The end of the year 9999. A later time has no such spelling.
        const LATEST: u64 = 253_402_300_799;
        let time = SystemTime::UNIX_EPOCH + seconds((self.0 as u64).min(LATEST));
        let spelt = humantime::format_rfc3339_seconds(time).to_string();
        formatter.write_str(spelt.replace('T', " ").trim_end_matches('Z'))
    }
}

/// The base unit of a measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// A bandwidth: more is better.
    BytesPerSecond,
    /// A time: less is better.
    Seconds,
    /// That of a later release's measure. Its values are shown as plain numbers.
    Unknown,
}

/// The symbol of a multiple of a base unit, and how many base units it is.
type Multiple = (&'static str, f64);

impl Unit {
    /// The multiples that values are shown in, largest first. There is at least one.
    fn shown_multiples(self) -> &'static [Multiple] {
        match self {
            Self::BytesPerSecond => &[("GB/s", 1e9), ("MB/s", 1e6), ("kB/s", 1e3), ("B/s", 1.0)],
            Self::Seconds => &[("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)],
            Self::Unknown => &[("", 1.0)],
        }
    }

    /// The multiples that are read and never shown.
    fn other_multiples(self) -> &'static [Multiple] {
        match self {
            Self::BytesPerSecond => &[
                ("TB/s", 1e12),
                ("GiB/s", GIB as f64),
                ("MiB/s", MIB as f64),
                ("Gb/s", BYTES_PER_GIGABIT),
            ],
            // The second has the Greek letter mu, where the one that is shown has the micro sign.
            Self::Seconds => &[("us", 1e-6), ("μs", 1e-6)],
            Self::Unknown => &[],
        }
    }

    /// A value as people read it, such as `423.1 GB/s` or `7.90 µs`.
    pub fn format(self, value: f64) -> String {
        let multiples = self.shown_multiples();
        let smallest = &multiples[multiples.len() - 1];
        let fitting = multiples.iter().find(|(_, scale)| value >= *scale);
        let (symbol, scale) = fitting.unwrap_or(smallest);
        let scaled = value / scale;
        let decimals = if scaled < 10.0 { 2 } else { 1 };
        format!("{scaled:.decimals$} {symbol}")
            .trim_end()
            .to_owned()
    }

    /// Reads a positive value with its unit, such as `430GB/s` or `8 us`, into the base unit.
    ///
    /// # Errors
    /// A message that lists the accepted units. A bare number is refused, as `430` could be
    /// anything.
    pub fn parse(self, text: &str) -> Result<f64, InvalidInput> {
        let multiples = [self.shown_multiples(), self.other_multiples()].concat();
        for (symbol, scale) in &multiples {
            let Some(number) = text.trim().strip_suffix(symbol) else {
                continue;
            };
            let Ok(number) = number.trim().parse::<f64>() else {
                continue;
            };
            let value = number * scale;
            if value.is_finite() && value > 0.0 {
                return Ok(value);
            }
        }
        let symbols: Vec<_> = multiples.iter().map(|(symbol, _)| *symbol).collect();
        Err(InvalidInput(format!(
            "{text:?} is not a positive number followed by one of {}",
            symbols.join(", ")
        )))
    }

    /// How `value` compares with `reference`: 1 is as good, lower is worse.
    pub fn ratio(self, value: f64, reference: f64) -> f64 {
        match self {
            Self::BytesPerSecond | Self::Unknown => value / reference,
            Self::Seconds => reference / value,
        }
    }

    /// By what share of `reference` the value is worse; negative where it is better.
    pub fn shortfall(self, value: f64, reference: f64) -> f64 {
        match self {
            Self::BytesPerSecond | Self::Unknown => 1.0 - value / reference,
            Self::Seconds => value / reference - 1.0,
        }
    }
}

/// The median, or NaN of nothing.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    match sorted.len() {
        0 => f64::NAN,
        count => (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0,
    }
}

#[cfg(test)]
mod tests {
    use super::Unit::*;
    use super::*;

    #[test]
    fn values_are_shown_in_a_fitting_multiple() {
        assert_eq!(BytesPerSecond.format(423.14e9), "423.1 GB/s");
        assert_eq!(BytesPerSecond.format(11.5e6), "11.5 MB/s");
        assert_eq!(Seconds.format(7.9e-6), "7.90 µs");
        assert_eq!(Seconds.format(0.0), "0.00 ns");
    }

    #[test]
    fn values_are_read_only_with_a_unit_of_their_kind() {
        assert_eq!(BytesPerSecond.parse("430GB/s"), Ok(430e9));
        assert_eq!(BytesPerSecond.parse(" 400 Gb/s"), Ok(50e9));
        assert_eq!(Seconds.parse("8us"), Ok(8e-6));
        for wrong in ["430", "8us", "-1GB/s", "0GB/s", "infGB/s", "NaN GB/s", ""] {
            assert!(BytesPerSecond.parse(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_lower_ratio_is_worse_for_latency_too() {
        assert_eq!(BytesPerSecond.ratio(50.0, 100.0), 0.5);
        assert_eq!(Seconds.ratio(20.0, 10.0), 0.5);
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median([4.0, 1.0, 100.0, 2.0]), 3.0);
        assert_eq!(median([5.0, 1.0, 3.0]), 3.0);
    }
}
