//! The node's past, as `history`, the ticket and the status page tell it.

use std::collections::BTreeMap;

use linkpulse_core::history::{Event, EventKind, HourlyReading};
use linkpulse_core::{Measure, Probe, Status, Timestamp};

use super::snapshot::{level_tone, status_tone};
use super::values::{or_dash, percent, span};
use super::{GpuNames, Tone};

pub const EVENTS_HEADER: [&str; 3] = ["TIME (UTC)", "EVENT", "WHAT"];

/// Its time, its kind in a word, and the rest.
pub fn event_row(event: &Event, gpus: &GpuNames) -> (Tone, Vec<String>) {
    let (tone, word) = tone_and_word(event);
    let mut what = gpus.describe(&event.subject);
    if let Some(finding) = &event.finding {
        what = format!("{} on {what}", finding.cause);
        if event.kind == EventKind::FindingCleared {
            what += &format!(", after {}", span(event.at.distance(finding.first_seen)));
        } else if let Some(serial) = &finding.serial {
            what += &format!(", serial {serial}");
        }
    }
    if !event.workloads.is_empty() && !event.is_of_job() {
        what += &format!(", under {}", event.workloads.join(", "));
    }
    if !what.is_empty() && !event.detail.is_empty() {
        what += ": ";
    }
    what += &event.detail;
    (tone, vec![event.at.to_string(), word.to_owned(), what])
}

fn tone_and_word(event: &Event) -> (Tone, &'static str) {
    match (event.kind, &event.finding) {
        (EventKind::FindingOpened, Some(finding)) => {
            (level_tone(finding.level), finding.level.code())
        }
        (EventKind::FindingCleared, _) => (Tone::Good, "cleared"),
        (EventKind::Status, _) => (
            status_tone(event.subject.parse().unwrap_or(Status::Unknown)),
            "status",
        ),
        (EventKind::KernelEvent, _) => (Tone::Doubtful, "kernel"),
        (EventKind::JobStarted, _) => (Tone::Faint, "job began"),
        (EventKind::JobEnded, _) => (Tone::Faint, "job ended"),
        (kind, _) if event.is_of_job() => (Tone::Faint, kind.code()),
        (kind, _) => (Tone::Plain, kind.code()),
    }
}

/// Several hours' samples, of one series or of all targets of one measure.
#[derive(Clone, Copy)]
pub struct Summary {
    measure: Measure,
    samples: u32,
    min: f64,
    sum: f64,
    max: f64,
    /// That of the last hour.
    baseline: Option<f64>,
    /// The lowest share of its baseline that a sample had, and the hour of that.
    worst: Option<(f64, Timestamp)>,
}

impl Summary {
    pub fn of(hour: &HourlyReading) -> Self {
        let unit = hour.measure.unit();
        let baseline = hour.baseline.map(f64::from);
        let worst_ratio = |baseline| {
            unit.ratio(hour.min.into(), baseline)
                .min(unit.ratio(hour.max.into(), baseline))
        };
        Self {
            measure: hour.measure,
            samples: hour.samples,
            min: hour.min.into(),
            sum: f64::from(hour.mean) * f64::from(hour.samples),
            max: hour.max.into(),
            baseline,
            worst: baseline.map(|baseline| (worst_ratio(baseline), hour.hour)),
        }
    }

    /// One summary for each key, of hours that come oldest first.
    pub fn by<'a, Key: Ord>(
        hours: &'a [HourlyReading],
        key: impl Fn(&'a HourlyReading) -> Key,
    ) -> BTreeMap<Key, Self> {
        let mut summaries = BTreeMap::new();
        for hour in hours {
            let next = Self::of(hour);
            summaries
                .entry(key(hour))
                .and_modify(|summary: &mut Self| summary.add(next))
                .or_insert(next);
        }
        summaries
    }

    fn add(&mut self, later: Self) {
        self.samples = self.samples.saturating_add(later.samples);
        self.min = self.min.min(later.min);
        self.sum += later.sum;
        self.max = self.max.max(later.max);
        self.baseline = later.baseline;
        self.worst = self
            .worst
            .into_iter()
            .chain(later.worst)
            .min_by(|a, b| a.0.total_cmp(&b.0));
    }

    /// The lowest, the mean and the highest.
    pub fn values(&self) -> [String; 3] {
        let mean = self.sum / f64::from(self.samples);
        [self.min, mean, self.max].map(|value| self.measure.unit().format(value))
    }

    pub fn baseline(&self) -> String {
        or_dash(self.baseline, |baseline| {
            self.measure.unit().format(baseline)
        })
    }

    pub fn worst_ratio(&self) -> Option<f64> {
        self.worst.map(|(ratio, _)| ratio)
    }

    /// Such as `67% at 03-01 14:00`.
    pub fn worst(&self) -> String {
        or_dash(self.worst, |(ratio, at)| {
            format!("{} at {}", percent(ratio), &hour(at)["2026-".len()..])
        })
    }

    pub fn samples(&self) -> String {
        self.samples.to_string()
    }
}

/// Such as `2026-03-01 14:00`.
pub fn hour(time: Timestamp) -> String {
    time.to_string()
        .chars()
        .take("2026-03-01 14:00".len())
        .collect()
}

/// A line for each measure of each probe, over all its targets and hours.
pub fn readings_overview(hours: &[HourlyReading]) -> String {
    let summaries = Summary::by(hours, |hour| (hour.probe, hour.measure));
    let rows = summaries.iter().map(|((probe, measure), summary)| {
        let [min, mean, max] = summary.values();
        [
            probe.to_string(),
            measure.to_string(),
            min,
            mean,
            max,
            summary.worst(),
        ]
    });
    super::table_with_numbers(
        [
            "PROBE",
            "MEASURE",
            "LOWEST",
            "MEAN",
            "HIGHEST",
            "WORST OF BASELINE",
        ],
        2..5,
        rows,
    )
}

/// A titled table for each series, with a line an hour.
pub fn readings_by_hour(hours: &[HourlyReading], gpus: &GpuNames) -> Vec<String> {
    let mut by_series = BTreeMap::<(Probe, &str, Measure), Vec<_>>::new();
    for reading in hours {
        let summary = Summary::of(reading);
        let [min, mean, max] = summary.values();
        let row = [
            hour(reading.hour),
            summary.samples(),
            min,
            mean,
            max,
            summary.baseline(),
        ];
        by_series
            .entry((reading.probe, &reading.target, reading.measure))
            .or_default()
            .push(row);
    }
    let header = [
        "HOUR (UTC)",
        "SAMPLES",
        "LOWEST",
        "MEAN",
        "HIGHEST",
        "BASELINE",
    ];
    let titled = by_series
        .into_iter()
        .map(|((probe, target, measure), rows)| {
            format!(
                "{probe} {measure} on {}\n{}",
                gpus.describe(target),
                super::table_with_numbers(header, 1..6, rows)
            )
        });
    titled.collect()
}
