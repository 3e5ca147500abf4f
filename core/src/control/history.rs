//! Reads the node's history, which needs no running monitor.

use std::io;

use super::{Control, DISK_TIMEOUT};
use crate::Error;
use crate::history::{Event, HOUR, History, HourRecorder, HourlyReading};
use crate::model::Timestamp;
use crate::store::{HistoryFiles, Log, timed_for};

impl Control {
    /// What has happened between two moments, and the readings of each hour that reaches into that time.
    ///
    /// # Errors
    /// If the history's files cannot be read.
    pub fn history(&self, since: Timestamp, until: Timestamp) -> Result<History, Error> {
        let mut history = self.read_history(since).map_err(|error| {
            Error::Storage(format!(
                "cannot read the history in {}: {error}",
                self.dir.path().display()
            ))
        })?;
        history
            .events
            .retain(|event| since <= event.at && event.at <= until);
        for event in &mut history.events {
            // It is the recorder's own business.
            event.key.clear();
        }
        history.events.sort_by(|a, b| a.at.0.total_cmp(&b.at.0));
        history
            .readings
            .retain(|reading| since.0 < reading.hour.0 + HOUR && reading.hour < until);
        Ok(history)
    }

    fn read_history(&self, since: Timestamp) -> io::Result<History> {
        let files = self.dir.history();
        let read = move || read_files(&files, since);
        let (mut history, last_hour) = timed_for(DISK_TIMEOUT, self.dir.path(), read)??;

        // The hours that no monitor has closed yet are in the state's latest samples.
        if let Some(snapshot) = self.stored_status() {
            let mut hours = HourRecorder::after(last_hour, Timestamp::now());
            hours.note(&snapshot);
            history.readings.extend(hours.into_all());
        }
        Ok(history)
    }
}

/// Also returns the last hour that has been closed.
fn read_files(files: &HistoryFiles, since: Timestamp) -> io::Result<(History, Option<Timestamp>)> {
    let mut history = History::default();
    for log in [Log::Jobs, Log::Events] {
        history.unreadable_lines +=
            files.read(log, since, |event: Event| history.events.push(event))?;
    }
    history.unreadable_lines += files.read(Log::Readings, since, |reading: HourlyReading| {
        history.readings.push(reading)
    })?;
    let last_hour = match history.readings.last() {
        Some(reading) => Some(reading.hour),
        None => files.last_hour()?,
    };
    Ok((history, last_hour))
}
