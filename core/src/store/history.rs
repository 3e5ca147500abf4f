//! The history's files. Each day has one for each kind of entry, with a line of JSON an entry.
//!
//! They are only ever appended to, so a crash can cost at most the line that was being written.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file::Envelope;
use super::{StateDir, timed};
use crate::history::{Event, EventKind, HourlyReading};
use crate::model::Timestamp;
use crate::model::units::KIB;

const VERSION: u64 = 1;
/// Today, and thirty whole days before it.
const DAYS_KEPT: usize = 31;
const DAY_CHARACTERS: usize = "2026-03-01".len();
const SUFFIX: &str = ".jsonl";
/// Room for the line which says that a file is full.
const RESERVED_BYTES: u64 = 256;

/// One kind of file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Log {
    Events,
    /// Jobs have a file of their own, so that no tenant can crowd the node's events out.
    Jobs,
    Readings,
}

impl Log {
    fn name(self) -> &'static str {
        match self {
            Self::Events => "events",
            Self::Jobs => "jobs",
            Self::Readings => "readings",
        }
    }

    /// Together 1.5 MiB a day.
    fn max_bytes(self) -> u64 {
        match self {
            Self::Events | Self::Jobs => 256 * KIB,
            Self::Readings => 1024 * KIB,
        }
    }
}

/// Its calls wait for the disk, however long that takes.
#[derive(Clone)]
pub(crate) struct HistoryFiles {
    directory: PathBuf,
}

impl StateDir {
    pub fn history(&self) -> HistoryFiles {
        HistoryFiles {
            directory: self.path().join("history"),
        }
    }
}

impl HistoryFiles {
    /// Adds an event, and gives up on a disk that does not answer.
    pub fn add_in_time(self, event: Event) -> io::Result<()> {
        timed(&self.directory.clone(), move || {
            self.add_event(&event, event.at)
        })?
    }

    /// A file has the entries that were made on its day, whenever each happened.
    pub fn add_event(&self, event: &Event, now: Timestamp) -> io::Result<()> {
        let log = if event.is_of_job() {
            Log::Jobs
        } else {
            Log::Events
        };
        let full = Event::new(now, EventKind::Full, log.name(), "no more are kept today");
        self.append(log, now, &line(event)?, &line(&full)?)
    }

    pub fn add_readings(&self, readings: &[HourlyReading], now: Timestamp) -> io::Result<()> {
        let lines: io::Result<Vec<_>> = readings.iter().map(line).collect();
        self.append(Log::Readings, now, &lines?.concat(), &[])
    }

    /// If the lines do not fit, `last_line` is written in their place, once.
    fn append(&self, log: Log, now: Timestamp, lines: &[u8], last_line: &[u8]) -> io::Result<()> {
        let mut file = self.open(log, &day_of(now))?;
        let length = file.metadata()?.len();
        let limit = log.max_bytes() - RESERVED_BYTES;
        if length >= limit {
            return Ok(());
        }
        let mut bytes = Vec::new();
        if !ends_a_line(&file, length)? {
            bytes.push(b'\n');
        }
        if length + (bytes.len() + lines.len()) as u64 >= limit {
            // Spaces fill the file, which tells any later writer that it is closed.
            bytes.resize((limit - length) as usize, b' ');
            bytes.extend(last_line);
        } else {
            bytes.extend(lines);
        }
        file.write_all(&bytes)?;
        file.sync_data()
    }

    fn open(&self, log: Log, day: &str) -> io::Result<File> {
        let path = self.path(log, day);
        let mut options = File::options();
        options.read(true).append(true);
        match options.open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            opened => return opened,
        }
        // The reader may be another user, whatever our umask is.
        if !self.directory.exists() {
            fs::create_dir(&self.directory)?;
            fs::set_permissions(&self.directory, Permissions::from_mode(0o755))?;
        }
        self.make_room_for(day)?;
        let file = options.create(true).open(&path)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        File::open(&self.directory)?.sync_all()?;
        Ok(file)
    }

    /// The days are counted, not dated, so that a wrong clock cannot delete them all.
    fn make_room_for(&self, day: &str) -> io::Result<()> {
        let mut others = self.days()?;
        others.remove(day);
        for old in others.iter().rev().skip(DAYS_KEPT - 1) {
            for log in [Log::Events, Log::Jobs, Log::Readings] {
                let _ = fs::remove_file(self.path(log, old));
            }
        }
        Ok(())
    }

    /// Calls `visit` with the entries in the order of their making, from the day of `since` on.
    /// Returns how many lines could not be read.
    pub fn read<T: DeserializeOwned>(
        &self,
        log: Log,
        since: Timestamp,
        mut visit: impl FnMut(T),
    ) -> io::Result<usize> {
        let mut unreadable = 0;
        for day in self.days()?.range(day_of(since)..) {
            unreadable += self.read_day(log, day, &mut visit)?;
        }
        Ok(unreadable)
    }

    /// The latest hour that has been summarised.
    pub fn last_hour(&self) -> io::Result<Option<Timestamp>> {
        let mut last = None;
        for day in self.days()?.iter().rev() {
            self.read_day(Log::Readings, day, &mut |reading: HourlyReading| {
                last = Some(reading.hour)
            })?;
            if last.is_some() {
                break;
            }
        }
        Ok(last)
    }

    fn read_day<T: DeserializeOwned>(
        &self,
        log: Log,
        day: &str,
        visit: &mut impl FnMut(T),
    ) -> io::Result<usize> {
        let file = match File::open(self.path(log, day)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
            opened => opened?,
        };
        let mut unreadable = 0;
        for line in BufReader::new(file.take(log.max_bytes())).split(b'\n') {
            let line = line?;
            match serde_json::from_slice::<Envelope<T>>(&line) {
                Ok(entry) if entry.version <= VERSION => visit(entry.state),
                _ if line.trim_ascii().is_empty() => {}
                _ => unreadable += 1,
            }
        }
        Ok(unreadable)
    }

    fn days(&self) -> io::Result<BTreeSet<String>> {
        let entries = match fs::read_dir(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
            entries => entries?,
        };
        let mut days = BTreeSet::new();
        for entry in entries {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.starts_with(|c: char| c.is_ascii_digit()) && name.ends_with(SUFFIX) {
                days.extend(name.get(..DAY_CHARACTERS).map(str::to_owned));
            }
        }
        Ok(days)
    }

    fn path(&self, log: Log, day: &str) -> PathBuf {
        self.directory.join(format!("{day}.{}{SUFFIX}", log.name()))
    }
}

fn day_of(time: Timestamp) -> String {
    time.to_string().chars().take(DAY_CHARACTERS).collect()
}

fn line(entry: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Envelope {
        version: VERSION,
        state: entry,
    })?;
    line.push(b'\n');
    Ok(line)
}

/// False if the last write was cut short.
fn ends_a_line(file: &File, length: u64) -> io::Result<bool> {
    let Some(last) = length.checked_sub(1) else {
        return Ok(true);
    };
    let mut byte = [0];
    file.read_exact_at(&mut byte, last)?;
    Ok(byte == *b"\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: f64 = 86_400.0;
    const NOW: Timestamp = Timestamp(20_000.0 * DAY);

    fn files(root: &tempfile::TempDir) -> HistoryFiles {
        HistoryFiles {
            directory: root.path().join("history"),
        }
    }

    fn events(files: &HistoryFiles, log: Log) -> (Vec<Event>, usize) {
        let mut events = Vec::new();
        let unreadable = files
            .read(log, Timestamp(0.0), |event| events.push(event))
            .unwrap();
        (events, unreadable)
    }

    #[test]
    fn a_write_cut_at_any_byte_costs_only_its_own_line() {
        let event = |subject| Event::new(NOW, EventKind::Change, subject, "");
        let cut = line(&event("cut")).unwrap();
        for length in 1..cut.len() - 1 {
            let root = tempfile::tempdir().unwrap();
            let files = files(&root);
            files.add_event(&event("before"), NOW).unwrap();
            files
                .open(Log::Events, &day_of(NOW))
                .unwrap()
                .write_all(&cut[..length])
                .unwrap();
            files.add_event(&event("after"), NOW).unwrap();
            assert_eq!(
                events(&files, Log::Events),
                (vec![event("before"), event("after")], 1)
            );
        }
    }

    #[test]
    fn a_flood_of_jobs_fills_only_their_own_file_and_says_so() {
        let root = tempfile::tempdir().unwrap();
        let files = files(&root);
        let job = Event::new(NOW, EventKind::JobStarted, "slurm/1", "x".repeat(10_000));
        for _ in 0..40 {
            files.add_event(&job, NOW).unwrap();
        }
        files
            .add_event(&Event::new(NOW, EventKind::Stopped, "", ""), NOW)
            .unwrap();

        let size = files
            .path(Log::Jobs, &day_of(NOW))
            .metadata()
            .unwrap()
            .len();
        assert!(size <= Log::Jobs.max_bytes(), "{size}");
        let (jobs, unreadable) = events(&files, Log::Jobs);
        assert_eq!(
            (jobs.len(), jobs[25].kind, unreadable),
            (26, EventKind::Full, 0)
        );
        assert_eq!(events(&files, Log::Events).0.len(), 1);
    }

    #[test]
    fn thirty_whole_days_are_kept_even_if_the_clock_jumps() {
        let root = tempfile::tempdir().unwrap();
        let files = files(&root);
        for day in (0..40).chain([5000]) {
            let at = Timestamp(NOW.0 + f64::from(day) * DAY);
            files
                .add_event(&Event::new(at, EventKind::Change, &day.to_string(), ""), at)
                .unwrap();
        }
        let (kept, _) = events(&files, Log::Events);
        assert_eq!((kept.len(), kept[0].subject.as_str()), (31, "10"));
    }
}
