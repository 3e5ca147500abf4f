//! From the samples in snapshots to one summary an hour for each series.
//!
//! The state keeps each series' latest samples, so a monitor that is killed loses nothing of the open hour.

use std::collections::BTreeMap;

use super::HourlyReading;
use crate::model::{Measure, Probe, Reading, Snapshot, Timestamp};

pub(crate) const HOUR: f64 = 3600.0;

type Series = (Probe, String, Measure);

pub(crate) struct HourRecorder {
    /// Earlier samples have been summarised.
    done_until: Timestamp,
    /// Of each series, the time of the last sample that was counted, and how many had that time.
    counted: BTreeMap<Series, (Timestamp, usize)>,
    open: BTreeMap<(u64, Series), HourlyReading>,
}

impl HourRecorder {
    /// `last_hour` is the latest that the history has.
    pub fn after(last_hour: Option<Timestamp>, now: Timestamp) -> Self {
        // After the clock has been set back, the present hour counts again.
        let done_until = last_hour.map_or(0.0, |hour| (hour.0 + HOUR).min(start_of_hour(now).0));
        Self {
            done_until: Timestamp(done_until),
            counted: BTreeMap::new(),
            open: BTreeMap::new(),
        }
    }

    pub fn note(&mut self, snapshot: &Snapshot) {
        for status in &snapshot.probes {
            for reading in &status.readings {
                self.note_reading(status.probe, reading);
            }
        }
    }

    fn note_reading(&mut self, probe: Probe, reading: &Reading) {
        let Some(&(latest, _)) = reading.history.last() else {
            return;
        };
        let series = (probe, reading.target.clone(), reading.measure);
        // The samples' times are whole seconds, so several can have the same.
        let at_latest = reading
            .history
            .iter()
            .filter(|(at, _)| *at == latest)
            .count();
        let (last_at, mut to_skip) = self
            .counted
            .insert(series.clone(), (latest, at_latest))
            .unwrap_or((self.done_until, 0));
        for &(at, value) in &reading.history {
            if at < last_at || at < self.done_until {
                continue;
            }
            if at == last_at && to_skip > 0 {
                to_skip -= 1;
                continue;
            }
            self.add(&series, at, value as f32, reading.baseline);
        }
    }

    fn add(&mut self, series: &Series, at: Timestamp, value: f32, baseline: Option<f64>) {
        let hour = start_of_hour(at);
        let summary = self
            .open
            .entry((hour.0 as u64, series.clone()))
            .or_insert_with(|| HourlyReading {
                hour,
                probe: series.0,
                target: series.1.clone(),
                measure: series.2,
                samples: 0,
                min: value,
                mean: 0.0,
                max: value,
                baseline: None,
            });
        summary.samples += 1;
        summary.min = summary.min.min(value);
        summary.mean += (value - summary.mean) / summary.samples as f32;
        summary.max = summary.max.max(value);
        summary.baseline = baseline.map(|baseline| baseline as f32);
    }

    /// The hours that are over, oldest first.
    pub fn take_ended(&mut self, now: Timestamp) -> Vec<HourlyReading> {
        let present = start_of_hour(now);
        if present != self.done_until {
            // Series come and go. One that is still there is entered again by the next snapshot.
            self.counted.retain(|_, (last_at, _)| *last_at >= present);
            self.done_until = present;
        }
        let (ended, open) = std::mem::take(&mut self.open)
            .into_iter()
            .partition(|(_, summary)| summary.hour != present);
        self.open = open;
        BTreeMap::into_values(ended).collect()
    }

    /// Every hour so far, oldest first, the open one too.
    pub fn into_all(self) -> Vec<HourlyReading> {
        self.open.into_values().collect()
    }
}

fn start_of_hour(time: Timestamp) -> Timestamp {
    Timestamp((time.0 / HOUR).floor() * HOUR)
}
