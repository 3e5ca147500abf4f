//! The OSU micro-benchmarks. The first column after the size is the result.

use std::collections::VecDeque;

use super::lines::Line;
use super::{
    MEGABYTE, MICROSECOND, ROW_DOES_NOT_FIT, Reader, add_row, fail, fail_for_no_result,
    is_any_heading, quantity, reports_death,
};
use crate::formats::patterns::{captures, patterns};
use crate::model::{Reason, Row, Run, text};

patterns! {
    /// The group is the test's name.
    TITLE = r"(?:^|#) *OSU ([ -~]+?)(?: Test)?(?: +v\d[!-~]*)?$";
    /// A header that shows a table to be OSU's without its title. People's own tables have sizes and times too.
    OWN_HEADER = r"^[# ]*Size +(?:(?:Avg )?Latency|Bandwidth|Overall|MB/s)";
    /// The groups are the column of sizes, if there is one, and the result's unit.
    HEADER = r"(?:^|#) *(?:(Size) +)?[A-Za-z -]*?(\(us\)|\(?MB/s\)?)";
}

pub(super) fn is_heading(line: &Line) -> bool {
    if TITLE.is_match(&line.text) {
        return true;
    }
    let is_markdown = line.whole.contains('|') && !line.contains("#");
    !is_markdown && OWN_HEADER.is_match(&line.text) && HEADER.is_match(&line.text)
}

#[derive(Default)]
pub(super) struct Osu {
    run: Option<Run>,
    /// `None` until the run's header has come.
    columns: Option<Columns>,
}

impl Reader for Osu {
    fn read_line(&mut self, line: &Line, finished: &mut VecDeque<Run>) {
        if let Some(title) = captures(&TITLE, &line.text) {
            self.finish(finished);
            let test = text::slug(&title[1]);
            self.run = Some(Run {
                ranks: ranks_of(&test),
                ..Run::new("osu", Some(&test), Some(line.number))
            });
        } else if let Some(columns) = Columns::from_header(line)
            && (self.awaits_header() || is_heading(line))
        {
            self.begin_table(line, finished);
            self.columns = Some(columns);
        } else if let Some(run) = &mut self.run {
            if is_any_heading(line) || Columns::from_header(line).is_some() {
                // Another tool's table, or somebody's own.
                self.finish(finished);
            } else {
                read_body(run, self.columns, line);
            }
        }
    }

    fn finish(&mut self, finished: &mut VecDeque<Run>) {
        self.columns = None;
        let Some(mut run) = self.run.take() else {
            return;
        };
        if run.rows.is_empty() {
            fail_for_no_result(&mut run);
        }
        finished.push_back(run);
    }
}

impl Osu {
    fn awaits_header(&self) -> bool {
        self.run.is_some() && self.columns.is_none()
    }

    /// Makes sure that a run without rows is in progress.
    fn begin_table(&mut self, header: &Line, finished: &mut VecDeque<Run>) {
        match &self.run {
            None => self.run = Some(Run::new("osu", None, Some(header.number))),
            Some(run) if run.rows.is_empty() => {}
            // A table for each data type follows one title.
            Some(previous) => {
                let next = Run {
                    ranks: previous.ranks,
                    ..Run::new("osu", previous.test.as_deref(), Some(header.number))
                };
                self.finish(finished);
                self.run = Some(next);
            }
        }
    }
}

/// Two for the point-to-point tests. The others run on any number of ranks, and do not say how many.
fn ranks_of(test: &str) -> Option<u32> {
    let is_point_to_point = ["mpi", "mpi_cuda", "mpi_rocm"]
        .iter()
        .filter_map(|api| test.strip_prefix(api))
        .map(|rest| rest.trim_start_matches("_bi_directional"))
        .any(|rest| rest == "_bandwidth" || rest == "_latency");
    is_point_to_point.then_some(2)
}

/// Reads a line of a run that is neither its title nor its header.
fn read_body(run: &mut Run, columns: Option<Columns>, line: &Line) {
    if line.contains("VALIDATION ERROR") {
        fail(run, line.number, Reason::WrongData, &line.text);
    } else if reports_death(line) {
        fail(run, line.number, Reason::Crashed, &line.text);
    } else if let Some(columns) = columns {
        read_row(run, columns, line);
    } else if line.contains("Buffer on") && run.variant.is_empty() {
        run.variant.push(buffer_places(line));
    }
}

fn read_row(run: &mut Run, columns: Columns, line: &Line) {
    let words = line.words();
    let words = words.get(columns.prefix_words..).unwrap_or_default();
    let begins_with_number = words
        .first()
        .is_some_and(|word| word.parse::<f64>().is_ok());
    if !begins_with_number {
        return;
    }
    let is_sentence = words
        .get(1)
        .is_some_and(|word| word.starts_with(char::is_alphabetic));
    if let Some(row) = columns.row(words) {
        add_row(run, row, line.number);
    } else if !is_sentence {
        fail(run, line.number, Reason::Unreadable, ROW_DOES_NOT_FIT);
    }
}

/// `device_to_host`, from `Send Buffer on DEVICE (D) and Receive Buffer on HOST (H)`.
fn buffer_places(line: &Line) -> String {
    let places: Vec<_> = line
        .text
        .split("Buffer on")
        .skip(1)
        .filter_map(|rest| rest.split_whitespace().next())
        .collect();
    text::slug(&places.join(" to "))
}

#[derive(Clone, Copy)]
struct Columns {
    /// A barrier has none.
    has_size: bool,
    /// The result is a time, and not a bandwidth.
    is_time: bool,
    /// The words of a prefix that we do not know.
    prefix_words: usize,
}

impl Columns {
    fn from_header(line: &Line) -> Option<Self> {
        let header = captures(&HEADER, &line.text)?;
        let prefix = &line.text[..header.get_match().start()];
        Some(Self {
            has_size: header.get(1).is_some(),
            is_time: &header[2] == "(us)",
            prefix_words: prefix.split_whitespace().count(),
        })
    }

    fn row(self, words: &[&str]) -> Option<Row> {
        let mut row = Row::default();
        let mut cells = words.iter();
        if self.has_size {
            row.size_bytes = cells.next()?.parse().ok()?;
        }
        let result = cells.next()?;
        if self.is_time {
            row.seconds = Some(quantity(result, MICROSECOND)?);
        } else {
            row.bandwidth_bytes_per_second = Some(quantity(result, MEGABYTE)?);
        }
        row.wrong = words.iter().find_map(|word| match *word {
            "Pass" => Some(0),
            "Fail" => Some(1),
            _ => None,
        });
        Some(row)
    }
}
