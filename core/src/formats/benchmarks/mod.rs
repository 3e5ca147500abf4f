//! Benchmarks' logs as people save them, read line by line.
//!
//! [`lines`] splits the bytes into lines, and [`json`] picks out those that are part of a document.
//! Every other line loses its launcher's prefix and goes to the [`Source`] of that prefix, which
//! shows it to each tool's [`Reader`]. A reader hands a run over once that has ended.

mod collective;
mod interleaving;
mod json;
mod json_runs;
mod knem_pingpong;
mod lines;
#[cfg(test)]
mod mixed_tests;
mod nccl_ranks;
mod nccl_table;
mod nccl_tests;
mod osu;
mod perftest;
mod perftest_json;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::{self, BufRead};

use self::lines::{Line, Lines, RawLine};
use super::saved::prefix;
use crate::model::{Reason, Row, Run, text};

/// A longer sweep is refused, which keeps the memory bounded.
const MAX_ROWS: usize = 100_000;
/// Beyond this, the source that has been silent for longest is ended.
const MAX_SOURCES: usize = 1024;

// The units that the tools print, in seconds and bytes.
const MICROSECOND: f64 = 1e-6;
const MEGABYTE: f64 = 1e6;
const GIGABYTE: f64 = 1e9;

const ROW_DOES_NOT_FIT: &str = "the row's words do not fit the table's columns";

/// The runs in a log of nccl-tests, rccl-tests, perftest, OSU, `knem_pingpong` or linkpulse, whichever it is.
///
/// A run that could be read in more than one way has the reason [`Reason::Unreadable`], and names the line.
pub struct Runs<R> {
    lines: Lines<R>,
    /// One for each prefix, such as a host's under pdsh; the last to have spoken is last.
    sources: Vec<Source>,
    finished: VecDeque<Run>,
    json: json::Json,
}

impl<R: BufRead> Runs<R> {
    /// Reads as it is iterated, in constant memory.
    pub fn new(log: R) -> Self {
        Self {
            lines: Lines::new(log),
            sources: Vec::new(),
            finished: VecDeque::new(),
            json: json::Json::default(),
        }
    }

    fn read_line(&mut self, raw: &RawLine) {
        if self.json.accepts(&raw.text) {
            self.json.read_line(raw, &mut self.finished);
            return;
        }
        self.json.finish(&mut self.finished);
        let Some(line) = Line::new(raw) else {
            return;
        };
        self.move_source_last(&line);
        if let Some(source) = self.sources.last_mut() {
            source.read_line(&line, &mut self.finished);
        }
    }

    /// Makes the source that wrote `line` the last of the list, adding it if it is new.
    fn move_source_last(&mut self, line: &Line) {
        if let Some(index) = self
            .sources
            .iter()
            .rposition(|source| source.label == line.label)
        {
            self.sources[index..].rotate_left(1);
            return;
        }
        if !self.sources.is_empty() && !is_any_heading(line) {
            // The rest of a row, or another rank's error. It goes to whoever spoke last.
            return;
        }
        if self.sources.len() >= MAX_SOURCES {
            self.sources.remove(0).finish(&mut self.finished);
        }
        self.sources.push(Source {
            label: line.label.clone(),
            ..Source::default()
        });
    }

    /// Ends every run in progress, at the end of the log.
    fn finish(&mut self) {
        for mut source in self.sources.drain(..) {
            source.finish(&mut self.finished);
        }
        self.json.finish(&mut self.finished);
    }
}

impl<R: BufRead> Iterator for Runs<R> {
    type Item = io::Result<Run>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.finished.is_empty() {
            match self.lines.next() {
                Ok(Some(raw)) => self.read_line(&raw),
                Ok(None) => {
                    self.finish();
                    break;
                }
                Err(error) => return Some(Err(error)),
            }
        }
        self.finished.pop_front().map(Ok)
    }
}

impl<R> std::fmt::Debug for Runs<R> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Runs").finish_non_exhaustive()
    }
}

/// Picks one tool's lines out of a log.
trait Reader {
    /// Adds any run that the line ends to `finished`.
    fn read_line(&mut self, line: &Line, finished: &mut VecDeque<Run>);
    /// Ends the run in progress, if there is one.
    fn finish(&mut self, finished: &mut VecDeque<Run>);
}

/// One writer of a log, which may run any of the tools.
#[derive(Default)]
struct Source {
    /// The prefix of its lines.
    label: String,
    nccl_tests: nccl_tests::NcclTests,
    perftest: perftest::Perftest,
    osu: osu::Osu,
    pingpong: knem_pingpong::Pingpong,
}

impl Source {
    fn readers(&mut self) -> [&mut dyn Reader; 4] {
        [
            &mut self.nccl_tests,
            &mut self.perftest,
            &mut self.osu,
            &mut self.pingpong,
        ]
    }

    fn read_line(&mut self, line: &Line, finished: &mut VecDeque<Run>) {
        let earlier = finished.len();
        // Nearly all of a large log is such rows, and no other tool's reader has a use for them.
        if !self.nccl_tests.read_whole_row(line, finished) {
            for reader in self.readers() {
                reader.read_line(line, finished);
            }
        }
        self.name_host(finished.range_mut(earlier..));
    }

    fn finish(&mut self, finished: &mut VecDeque<Run>) {
        let earlier = finished.len();
        for reader in self.readers() {
            reader.finish(finished);
        }
        self.name_host(finished.range_mut(earlier..));
    }

    /// Under pdsh or kubectl, the prefix names the host of a run that does not. A rank's number is no host.
    fn name_host<'a>(&self, runs: impl Iterator<Item = &'a mut Run>) {
        let name = prefix::writer_name(&self.label);
        if !name.starts_with(char::is_alphabetic) {
            return;
        }
        for run in runs.filter(|run| run.hosts.is_empty()) {
            run.hosts.push(text::one_line(name));
        }
    }
}

/// Whether a run of any tool can begin with this line.
fn is_any_heading(line: &Line) -> bool {
    nccl_tests::is_heading(line) || perftest::is_heading(line) || osu::is_heading(line)
}

/// Whether a launcher or a shell says here that a process has died.
fn reports_death(line: &Line) -> bool {
    line.contains_any(&[
        "exited on signal",
        "Segmentation fault",
        "exited with non-zero status",
        "Exited with exit code",
        "BAD TERMINATION",
        "*** JOB",
        "*** STEP",
    ])
}

/// Marks a run as failed, naming the line that shows it.
fn fail(run: &mut Run, line: u64, reason: Reason, what: impl std::fmt::Display) {
    run.mark_failed(reason.because(format_args!("line {line}: {what}")));
}

fn fail_for_no_result(run: &mut Run) {
    let first_line = run.line.unwrap_or(0);
    fail(
        run,
        first_line,
        Reason::Crashed,
        "the run that begins here has no result",
    );
}

/// Adds a row. Wrong values in it fail the run, and so does one row too many.
fn add_row(run: &mut Run, row: Row, line: u64) {
    if let Some(wrong @ 1..) = row.wrong {
        let what = format!("{wrong} wrong at {} bytes", row.size_bytes);
        fail(run, line, Reason::WrongData, what);
    }
    if run.rows.len() < MAX_ROWS {
        run.rows.push(row);
    } else {
        let what = format!("a run can have at most {MAX_ROWS} rows");
        fail(run, line, Reason::Unreadable, what);
    }
}

/// The number in `word` times `unit`, if a measurement can be that.
fn quantity(word: &str, unit: f64) -> Option<f64> {
    measurement(word.parse::<f64>().ok()? * unit)
}

/// `None` for a value that no measurement can have.
fn measurement(value: f64) -> Option<f64> {
    (value.is_finite() && value >= 0.0).then_some(value)
}
