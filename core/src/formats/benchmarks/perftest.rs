//! `ib_write_bw` and its siblings. In a loopback, server and client often share the log.

use std::collections::{BTreeSet, VecDeque};

use super::lines::Line;
use super::{
    MICROSECOND, ROW_DOES_NOT_FIT, Reader, add_row, fail, fail_for_no_result, is_any_heading,
    quantity, reports_death,
};
use crate::formats::patterns::patterns;
use crate::model::units::{BYTES_PER_GIGABIT, MIB};
use crate::model::{Reason, Row, Run, text};

/// Bounds a run's devices, its LIDs and its other variants.
const MAX_NAMES: usize = 4;
const FAILURES: [&str; 3] = [
    "Completion with error",
    "Failed to complete run_iter",
    "Failed status",
];
/// What perftest says as it gives up before its banner, so that nothing else shows the run.
const SET_UP_FAILURES: [&str; 10] = [
    "Couldn't allocate MR",
    "Couldn't allocate context",
    "Couldn't create IB resources",
    "Couldn't get context for the device",
    "Couldn't init memory",
    "Couldn't initialize CUDA",
    "Failed to negotiate parameters",
    "Unable to create RDMA_CM resources",
    "Unable to find the Infiniband/RoCE device",
    "Unable to init the socket connection",
];
/// With `--report-both`, each of these heads one more table of the same run.
const SIDES: [(&str, &str); 2] = [
    ("Local results", "local_side"),
    ("Remote results", "remote_side"),
];

/// What perftest says, before its banner, when its buffer is on a GPU.
const SIGNS_OF_GPU: [&str; 3] = ["cuMemAlloc", "GPU buffer", "Using ROCm Device"];
/// The result is in the first of these columns that the table has.
const RESULT_COLUMNS: [&str; 3] = ["BW average[", "t_typical[", "t_avg["];

patterns! {
    /// The group is the test's name.
    BANNER = r"((?:RDMA_Write|RDMA_Read|Send|Atomic)[\w ]*? (?:BW|Latency)) Test";
    /// A column's name in the header, which may hold a space.
    COLUMN = r"#\w+|tps average|[\w.%]+(?: [A-Za-z]\w*)?\[[\w/%]+\]";
}

/// Whether the line is a banner or a table's header.
pub(super) fn is_heading(line: &Line) -> bool {
    line.contains("#bytes") || BANNER.is_match(&line.text)
}

#[derive(Default)]
pub(super) struct Perftest {
    open: Option<OpenRun>,
    previous: Option<PreviousRun>,
    next_uses_gpu: bool,
}

impl Reader for Perftest {
    fn read_line(&mut self, line: &Line, finished: &mut VecDeque<Run>) {
        if is_heading(line) {
            self.read_heading(line, finished);
            return;
        }
        // A run that has ended says that it is "deallocating" its buffer.
        if line.contains_any(&SIGNS_OF_GPU) && !line.contains("deallocating") {
            self.next_uses_gpu = true;
        }
        if line.contains_any(&SET_UP_FAILURES) {
            self.fail_set_up(line, finished);
            return;
        }
        if let Some((_, side)) = SIDES.iter().find(|(heading, _)| line.contains(heading)) {
            self.begin_side(side, line, finished);
            return;
        }
        let Some(open) = &mut self.open else {
            return;
        };
        if is_any_heading(line) {
            // Another tool's table.
            self.finish(finished);
        } else {
            open.read_body(line);
        }
    }

    fn finish(&mut self, finished: &mut VecDeque<Run>) {
        let Some(open) = self.open.take() else {
            return;
        };
        let run = open.into_run();
        let is_echo = self
            .previous
            .as_ref()
            .is_some_and(|previous| previous.is_echoed_by(&run));
        self.previous = PreviousRun::of(&run);
        if !is_echo {
            finished.push_back(run);
        }
    }
}

impl Perftest {
    fn read_heading(&mut self, line: &Line, finished: &mut VecDeque<Run>) {
        let test = test_in_banner(line);
        // Server and client each print the headings, so one that comes again need not begin a run.
        if let Some(open) = &self.open {
            let has_rows = !open.run.rows.is_empty();
            let has_failed = open.run.reason != Reason::Measured;
            if has_rows || (has_failed && test.is_some()) {
                self.finish(finished);
            }
        }
        let open = self.open_run(line);
        if test.is_some() {
            open.run.test = test;
        } else {
            open.read_header(line);
        }
    }

    /// The run in progress. If there is none, one begins at this line.
    fn open_run(&mut self, line: &Line) -> &mut OpenRun {
        let open = self.open.get_or_insert_with(|| OpenRun::new(line.number));
        if self.next_uses_gpu {
            self.next_uses_gpu = false;
            open.add_variant("gpu");
        }
        open
    }

    fn fail_set_up(&mut self, line: &Line, finished: &mut VecDeque<Run>) {
        if self
            .open
            .as_ref()
            .is_some_and(|open| !open.run.rows.is_empty())
        {
            self.finish(finished);
        }
        let run = &mut self.open_run(line).run;
        fail(run, line.number, Reason::Crashed, &line.text);
    }

    fn begin_side(&mut self, side: &'static str, line: &Line, finished: &mut VecDeque<Run>) {
        let Some(mut next) = self.open.clone() else {
            return;
        };
        self.finish(finished);
        next.run.rows.clear();
        next.run.line = Some(line.number);
        next.last_row_text.clear();
        next.side = Some(side);
        self.open = Some(next);
    }
}

/// Such as `write_bw`. `None` if the line is no banner.
fn test_in_banner(line: &Line) -> Option<String> {
    let banner = BANNER.captures(&line.text)?;
    Some(text::slug(banner[1].trim_start_matches("RDMA_")))
}

/// Enough of a run to recognise its echo: the other end prints the last row again.
struct PreviousRun {
    test: Option<String>,
    variant: Vec<String>,
    last_row: Row,
}

impl PreviousRun {
    fn of(run: &Run) -> Option<Self> {
        Some(Self {
            test: run.test.clone(),
            variant: run.variant.clone(),
            last_row: run.rows.last()?.clone(),
        })
    }

    fn is_echoed_by(&self, run: &Run) -> bool {
        let is_alike = run.test.is_none() || (run.test == self.test && run.variant == self.variant);
        is_alike
            && run.reason == Reason::Measured
            && run.rows == std::slice::from_ref(&self.last_row)
    }
}

/// A run whose end has not come yet.
#[derive(Clone)]
struct OpenRun {
    run: Run,
    /// Set for the table of one direction.
    side: Option<&'static str>,
    devices: BTreeSet<String>,
    lids: BTreeSet<String>,
    /// `None` until a header has been read.
    columns: Option<Columns>,
    last_row_text: String,
}

impl OpenRun {
    fn new(line: u64) -> Self {
        Self {
            run: Run {
                ranks: Some(2),
                ..Run::new("perftest", None, Some(line))
            },
            side: None,
            devices: BTreeSet::new(),
            lids: BTreeSet::new(),
            columns: None,
            last_row_text: String::new(),
        }
    }

    fn read_header(&mut self, line: &Line) {
        self.columns = Columns::from_header(&line.text);
        if self.columns.is_none() {
            let why = "no column is an average bandwidth or a time in a known unit";
            fail(&mut self.run, line.number, Reason::Unreadable, why);
        }
    }

    /// Reads a line that is neither a banner nor a header.
    fn read_body(&mut self, line: &Line) {
        if let Some(columns) = self.columns
            && let Some(words) = columns.row_words(&line.words())
        {
            self.read_row(columns, words, line.number);
        } else if line.whole.contains("VALIDATION: FAILED") {
            fail(
                &mut self.run,
                line.number,
                Reason::WrongData,
                line.whole.trim(),
            );
        } else if reports_death(line) || line.contains_any(&FAILURES) {
            fail(&mut self.run, line.number, Reason::Crashed, &line.text);
        } else if self.run.rows.is_empty() {
            self.read_setup(line);
        }
    }

    fn read_row(&mut self, columns: Columns, words: &[&str], line: u64) {
        // Both ends may print the same row.
        let text = words.join(" ");
        if text == self.last_row_text {
            return;
        }
        self.last_row_text = text;
        match columns.row(words) {
            Some(row) => add_row(&mut self.run, row, line),
            None => fail(&mut self.run, line, Reason::Unreadable, ROW_DOES_NOT_FIT),
        }
    }

    /// Reads a line of the settings and addresses that come before the table.
    fn read_setup(&mut self, line: &Line) {
        if let Some(device) = line.after("Device ")
            && line.contains("Dual-port")
            && self.devices.len() < MAX_NAMES
        {
            self.devices.insert(text::slug(device));
        }
        if let Some((_, address)) = line.text.split_once("address: LID") {
            self.run.add_to_identity(address);
        }
        if let Some(lid) = line.after("address: LID")
            && self.lids.len() < MAX_NAMES
        {
            self.lids.insert(text::slug(lid));
        }
        if let Some(count) = line.after("Number of qps")
            && count != "1"
        {
            self.add_variant(&format!("{count}qps"));
        }
        if let Some(connection) = line.after("Connection type")
            && connection != "RC"
        {
            self.add_variant(connection);
        }
    }

    fn add_variant(&mut self, variant: &str) {
        let variant = text::slug(variant);
        if !self.run.variant.contains(&variant) && self.run.variant.len() < MAX_NAMES {
            self.run.variant.push(variant);
        }
    }

    fn into_run(self) -> Run {
        let mut run = self.run;
        run.variant = self.devices.into_iter().chain(run.variant).collect();
        if self.lids.len() > 1 {
            run.variant.push("remote".to_owned());
        } else if let Some(lid) = self.lids.first() {
            // One LID at both ends is a loopback, but on RoCE every LID is 0.
            if lid != "0000" && lid != "0x00" {
                run.nodes = Some(1);
            }
        }
        run.variant.extend(self.side.map(str::to_owned));
        if run.rows.is_empty() {
            fail_for_no_result(&mut run);
        }
        run
    }
}

#[derive(Clone, Copy)]
struct Columns {
    count: usize,
    /// Which of them has the result.
    result: usize,
    unit: Unit,
}

#[derive(Clone, Copy)]
enum Unit {
    Microseconds,
    /// A bandwidth, with the bytes a second that 1 stands for.
    Rate(f64),
}

impl Columns {
    /// `None` if no column holds a result that we can read.
    fn from_header(header: &str) -> Option<Self> {
        let header = &header[header.find("#bytes")?..];
        let names: Vec<_> = COLUMN.find_iter(header).map(|name| name.as_str()).collect();
        let result = RESULT_COLUMNS
            .iter()
            .find_map(|wanted| names.iter().position(|name| name.contains(wanted)))?;
        let (_, unit) = names[result].split_once('[')?;
        let unit = match unit {
            // perftest has always meant mebibytes, and has said so since 2023.
            "MB/sec]" | "MiB/sec]" => Unit::Rate(MIB as f64),
            "Gb/sec]" => Unit::Rate(BYTES_PER_GIGABIT),
            "usec]" => Unit::Microseconds,
            _ => return None,
        };
        Some(Self {
            count: names.len(),
            result,
            unit,
        })
    }

    /// The words of the row that a line holds. A row begins with its size and its iterations.
    fn row_words<'a>(self, mut words: &'a [&'a str]) -> Option<&'a [&'a str]> {
        if !is_integer(words.first()?) {
            // What comes before a row is a prefix that we do not know.
            words = &words[words.len().saturating_sub(self.count)..];
        }
        match words {
            [size, iterations, ..] if is_integer(size) && is_integer(iterations) => Some(words),
            _ => None,
        }
    }

    fn row(self, words: &[&str]) -> Option<Row> {
        if words.len() != self.count {
            return None;
        }
        let mut row = Row {
            size_bytes: words.first()?.parse().ok()?,
            ..Row::default()
        };
        let result = words.get(self.result)?;
        match self.unit {
            Unit::Microseconds => row.seconds = Some(quantity(result, MICROSECOND)?),
            Unit::Rate(unit) => row.bandwidth_bytes_per_second = Some(quantity(result, unit)?),
        }
        Some(row)
    }
}

fn is_integer(word: &str) -> bool {
    word.parse::<u64>().is_ok()
}
