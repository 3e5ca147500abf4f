//! The text of nccl-tests and rccl-tests, and our own table.

use std::collections::VecDeque;

use super::collective::{self, Shape};
use super::interleaving::Interleaving;
use super::lines::Line;
use super::nccl_ranks::RankList;
use super::nccl_table::{Layout, Parsed, PartialRow, row_start, whole_row};
use super::{MAX_ROWS, Reader, add_row, fail, fail_for_no_result, reports_death};
use crate::model::{Reason, Row, Run, text};

/// What a rank says when a call has failed. That alone shows that there was a run.
const CALL_FAILURES: [&str; 3] = ["Test NCCL failure", "Test CUDA failure", "Test HIP failure"];
/// What else a rank says as it gives up.
const OTHER_FAILURES: [&str; 2] = ["Test failure", "Test timeout"];

/// The parts of a run, in order. One that comes again begins the next run.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Version,
    Name,
    Arguments,
    Ranks,
    Header,
    Rows,
}

impl Stage {
    /// The stage that this line is the heading of.
    fn begun_by(line: &Line) -> Option<Self> {
        if line.contains_any(&["nccl-tests version", "linkpulse version"]) {
            Some(Self::Version)
        } else if line.contains("Collective test starting") {
            Some(Self::Name)
        } else if line.contains("nThread") && line.contains("nGpus") {
            Some(Self::Arguments)
        } else if line.contains(" Pid ") && line.after("Rank ") == Some("0") {
            Some(Self::Ranks)
        } else if Layout::from_header(line).is_some() {
            Some(Self::Header)
        } else {
            None
        }
    }
}

/// Whether a run can begin with this line. A row will do, since people paste rows alone.
pub(super) fn is_heading(line: &Line) -> bool {
    Stage::begun_by(line).is_some() || row_start(&line.words(), None).is_some()
}

#[derive(Default)]
pub(super) struct NcclTests {
    open: Option<OpenRun>,
    is_rccl: bool,
    /// Its other ranks go on saying so, which must not begin another run.
    has_last_run_failed: bool,
    interleaving: Interleaving,
}

impl Reader for NcclTests {
    fn read_line(&mut self, line: &Line, finished: &mut VecDeque<Run>) {
        if line.whole.contains("rccl-tests") {
            self.is_rccl = true;
        } else if self.is_rccl && line.contains("nccl-tests version") {
            self.is_rccl = false;
        }

        if let Some(stage) = Stage::begun_by(line) {
            if self.open.as_ref().is_some_and(|open| open.stage >= stage) {
                self.break_off(finished);
            }
            if stage <= Stage::Arguments {
                self.interleaving.note_beginning(finished);
            }
            self.enter(stage, line).read_heading(line);
        } else if let Some(message) = failure_message(line) {
            self.note_failure(line, message);
        } else if let Some(count) = line.after("Out of bounds values") {
            self.has_last_run_failed = count != "0";
            self.interleaving.note_ending();
            if let Some(open) = self.open.take() {
                self.interleaving
                    .pass_on(open.conclude(line.number, count), finished);
            }
        } else if let Some(row) = PartialRow::begin(line, self.header()) {
            let open = self.enter(Stage::Rows, line);
            open.give_up_partial_row();
            let ended = open.try_row(row, line);
            self.pass_on(ended, finished);
        } else if let Some(open) = &mut self.open {
            let ended = open.read_other(line);
            self.pass_on(ended, finished);
        }
    }

    fn finish(&mut self, finished: &mut VecDeque<Run>) {
        self.break_off(finished);
        self.interleaving.release(finished);
    }
}

impl NcclTests {
    /// The quick way for a line that is one whole row of the open table. Returns whether it was.
    pub fn read_whole_row(&mut self, line: &Line, finished: &mut VecDeque<Run>) -> bool {
        let Some(open) = &mut self.open else {
            return false;
        };
        if open.stage != Stage::Rows || open.partial_row.is_some() || line.glued.is_some() {
            return false;
        }
        let Some((row, shape)) = whole_row(line, open.header.as_ref(), open.ranks.count()) else {
            return false;
        };
        let ended = open.add_row(row, shape, line.number);
        self.pass_on(ended, finished);
        true
    }

    fn pass_on(&mut self, ended: Option<Run>, finished: &mut VecDeque<Run>) {
        if let Some(run) = ended {
            self.interleaving.pass_on(run, finished);
        }
    }

    fn break_off(&mut self, finished: &mut VecDeque<Run>) {
        let Some(open) = self.open.take() else { return };
        if open.first_failure.is_none() {
            self.interleaving.note_silent_break();
        }
        self.interleaving.pass_on(open.break_off(), finished);
    }

    /// Moves the run in progress to `stage`. If there is none, one begins at this line.
    fn enter(&mut self, stage: Stage, line: &Line) -> &mut OpenRun {
        let open = self
            .open
            .get_or_insert_with(|| OpenRun::new(stage, line.number));
        open.stage = stage;
        if self.is_rccl {
            "rccl-tests".clone_into(&mut open.run.tool);
        }
        open
    }

    fn header(&self) -> Option<&Layout> {
        self.open.as_ref()?.header.as_ref()
    }

    fn note_failure(&mut self, line: &Line, message: &str) {
        if self.open.is_none() && !self.has_last_run_failed && line.contains_any(&CALL_FAILURES) {
            self.enter(Stage::Rows, line);
        }
        if let Some(open) = &mut self.open {
            open.run.add_to_identity(&line.text);
            open.first_failure.get_or_insert_with(|| Failure {
                line: line.number,
                message: text::one_line(message),
            });
        }
    }
}

/// The part of a line that tells of a rank's failure or death.
fn failure_message(line: &Line) -> Option<&str> {
    let mut phrases = CALL_FAILURES.iter().chain(&OTHER_FAILURES);
    if let Some(start) = phrases.find_map(|phrase| line.find(phrase)) {
        Some(&line.text[start..])
    } else if reports_death(line) {
        Some(&line.text)
    } else {
        None
    }
}

struct Failure {
    line: u64,
    message: String,
}

/// The sizes that a run was asked for.
#[derive(Clone, Copy)]
struct Sweep {
    max_bytes: u64,
    factor: u64,
    increment: u64,
}

impl Sweep {
    /// From a line such as `… maxBytes 4194304 step: 4(factor) …`.
    fn from_arguments(line: &Line) -> Option<Self> {
        let max_bytes = line.number_after("maxBytes")?;
        let (step, kind) = line.after("step")?.split_once('(')?;
        let step = step.parse().ok()?;
        if kind.starts_with("factor") {
            Some(Self {
                max_bytes,
                factor: step,
                increment: 0,
            })
        } else {
            Some(Self {
                max_bytes,
                factor: 1,
                increment: step,
            })
        }
    }

    fn goes_on_after(self, size_bytes: u64) -> bool {
        let next = size_bytes
            .saturating_mul(self.factor)
            .saturating_add(self.increment);
        next <= self.max_bytes
    }
}

/// A run whose end has not come yet.
struct OpenRun {
    stage: Stage,
    run: Run,
    sweep: Option<Sweep>,
    ranks: RankList,
    header: Option<Layout>,
    /// Of the last row.
    shape: Option<Shape>,
    /// A row that was interrupted, and waits for its rest.
    partial_row: Option<PartialRow>,
    first_failure: Option<Failure>,
    /// Whether a row of any sweep in this table has had wrong values.
    has_wrong_rows: bool,
}

impl OpenRun {
    fn new(stage: Stage, line: u64) -> Self {
        Self {
            stage,
            run: Run::new("nccl-tests", None, Some(line)),
            sweep: None,
            ranks: RankList::new(),
            has_wrong_rows: false,
            header: None,
            shape: None,
            partial_row: None,
            first_failure: None,
        }
    }

    /// Reads the line that began the current stage.
    fn read_heading(&mut self, line: &Line) {
        if self.stage < Stage::Header && line.contains("algbw") {
            self.mark_unreadable(line.number, "the log has lost its line ends");
        }
        match self.stage {
            Stage::Version if line.contains("linkpulse") => {
                "linkpulse".clone_into(&mut self.run.tool)
            }
            Stage::Name => {
                self.run.test = line.after("starting").map(collective::from_program_name)
            }
            Stage::Arguments => self.sweep = Sweep::from_arguments(line),
            Stage::Ranks => self.read_comment(line),
            Stage::Header => self.header = Layout::from_header(line),
            Stage::Version | Stage::Rows => {}
        }
    }

    /// Reads a line that begins neither a stage nor a row. Returns the sweep that it has ended, if any.
    fn read_other(&mut self, line: &Line) -> Option<Run> {
        if self.partial_row.is_none() {
            self.read_comment(line);
            return None;
        }
        let mut row = self.partial_row.take_if(|row| row.is_continued_by(line))?;
        row.append(line);
        self.try_row(row, line)
    }

    fn read_comment(&mut self, line: &Line) {
        if self.ranks.read(line) {
            self.run
                .add_to_identity(line.after(" Pid ").unwrap_or_default());
        } else if let Some(sweep) = &mut self.sweep
            && let Some(bytes) = line.after("Reducing maxBytes to")
        {
            sweep.max_bytes = bytes.parse().unwrap_or(0);
        } else if self.run.tool == "linkpulse"
            && let Some(variant) = line.after("# Variant")
        {
            self.run.variant = variant.split(',').map(text::slug).collect();
            if variant.ends_with("timed") {
                self.mark_unreadable(
                    line.number,
                    "a run for a time has no table; import its --json",
                );
            }
        } else if self.stage == Stage::Ranks && is_ellipsis(line) {
            self.ranks.note_gap();
        } else if self.stage >= Stage::Header && is_mangled_row(line) {
            self.mark_unreadable(line.number, "these numbers belong to no row");
        }
    }

    /// Adds the row if `line` has completed it, and otherwise keeps it for the next line.
    fn try_row(&mut self, mut partial: PartialRow, line: &Line) -> Option<Run> {
        if let Some(glued) = &line.glued {
            partial.append_glued(glued, self.header.as_ref());
        }
        match partial.parse(self.header.as_ref(), self.ranks.count()) {
            Parsed::Incomplete => self.partial_row = Some(partial),
            Parsed::Unreadable(why) => self.mark_unreadable(partial.line, why),
            Parsed::Complete(row, shape) => return self.add_row(*row, shape, partial.line),
        }
        None
    }

    /// Returns the sweep before the row, if the row begins another.
    fn add_row(&mut self, row: Row, shape: Shape, line: u64) -> Option<Run> {
        let mut ended = None;
        if self.begins_next_sweep(&row, &shape) {
            ended = Some(self.split_off_run(line));
        }
        self.has_wrong_rows |= row.wrong.is_some_and(|wrong| wrong > 0);
        add_row(&mut self.run, row, line);
        self.shape = Some(shape);
        ended
    }

    /// One table can hold several sweeps: cycles, or one for each type, operation and root.
    fn begins_next_sweep(&self, row: &Row, shape: &Shape) -> bool {
        let is_smaller = self.last_size().is_some_and(|last| row.size_bytes < last);
        let has_other_shape = self
            .shape
            .as_ref()
            .is_some_and(|last| !last.is_of_same_sweep(shape));
        is_smaller || has_other_shape || self.run.rows.len() >= MAX_ROWS
    }

    fn last_size(&self) -> Option<u64> {
        self.run.rows.last().map(|row| row.size_bytes)
    }

    /// Completes and returns the run so far, and begins one like it at `next_line`.
    fn split_off_run(&mut self, next_line: u64) -> Run {
        let next = Run {
            variant: self.run.variant.clone(),
            identity: self.run.identity,
            ..Run::new(&self.run.tool, self.run.test.as_deref(), Some(next_line))
        };
        let mut run = std::mem::replace(&mut self.run, next);
        self.ranks.describe(&mut run);
        if let Some(shape) = &self.shape {
            shape.complete(&mut run);
        }
        run
    }

    fn give_up_partial_row(&mut self) {
        if let Some(row) = self.partial_row.take() {
            self.mark_unreadable(row.line, "the row has no end");
        }
    }

    fn mark_unreadable(&mut self, line: u64, why: &str) {
        fail(&mut self.run, line, Reason::Unreadable, why);
    }

    /// Ends the run at the line that counts its wrong values.
    fn conclude(mut self, line: u64, wrong: &str) -> Run {
        self.give_up_partial_row();
        match wrong.parse::<u64>() {
            // The count is of all sweeps, and the rows have shown whose it is.
            Ok(1..) if self.has_wrong_rows => {}
            Ok(1..) => {
                let what = format!("{wrong} out of bounds");
                fail(&mut self.run, line, Reason::WrongData, what);
            }
            Ok(0) if !self.run.rows.is_empty() => {}
            _ => self.mark_unreadable(
                line,
                "this ends a table that has no rows, or gives no count",
            ),
        }
        self.split_off_run(line)
    }

    /// Ends a run that lacks its last lines. It has either died or been pasted in part.
    fn break_off(mut self) -> Run {
        let first_line = self.run.line.unwrap_or(0);
        // The start of a row without the run's arguments is more likely a bad paste than a death.
        let is_fragment = self.sweep.is_none() && self.partial_row.is_some();
        if let Some(failure) = self.first_failure.take() {
            fail(
                &mut self.run,
                failure.line,
                Reason::Crashed,
                failure.message,
            );
        } else if self.run.rows.is_empty() && !is_fragment {
            fail_for_no_result(&mut self.run);
        } else if let Some(last) = self.last_size()
            && self.sweep.is_some_and(|sweep| sweep.goes_on_after(last))
        {
            let what = format!("the run that begins here stops after {last} bytes");
            fail(&mut self.run, first_line, Reason::Crashed, what);
        } else {
            self.give_up_partial_row();
        }
        self.split_off_run(first_line)
    }
}

/// What people put where they have shortened a list.
fn is_ellipsis(line: &Line) -> bool {
    line.text
        .trim_start_matches(['#', ' ', '[', '('])
        .starts_with("...")
}

/// Whether a line looks like a damaged row. Leaving it out could hide wrong values, or the largest size.
fn is_mangled_row(line: &Line) -> bool {
    const MIN_WORDS: usize = 8;
    const MIN_BANDWIDTHS: usize = 4;
    let words = line.words();
    let bandwidths = words
        .iter()
        .filter(|word| word.contains('.') && word.parse::<f64>().is_ok());
    words.len() >= MIN_WORDS
        && words[0].starts_with(|c: char| c.is_ascii_digit())
        && bandwidths.count() >= MIN_BANDWIDTHS
}
