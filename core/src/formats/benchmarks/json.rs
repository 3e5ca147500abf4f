//! Finds JSON documents among a log's lines. [`json_runs`] reads the runs in them.

use std::collections::VecDeque;

use serde_json::Value;

use super::json_runs::{self, unreadable};
use super::lines::RawLine;
use super::{MAX_ROWS, perftest_json};
use crate::model::Run;

const MAX_BYTES: usize = 16 << 20;
/// JSON with none of these is some other program's log line.
const KEYS: [&str; 5] = [
    "\"test_info\"",
    "\"busBw\"",
    "\"config\"",
    "\"nccl_version\"",
    "\"runs\"",
];

/// Picks documents out of a log, where they begin a line.
#[derive(Default)]
pub(super) struct Json {
    open: Option<Document>,
    /// The records of rccl-tests so far, which may each be a document.
    records: Vec<Value>,
    first_record_line: u64,
}

impl Json {
    /// Whether the line begins a document, or can be part of the one that is open.
    pub fn accepts(&self, line: &str) -> bool {
        match &self.open {
            Some(document) => document.may_go_on_with(line),
            None => begins_document(line),
        }
    }

    /// Reads a line that [`Self::accepts`].
    pub fn read_line(&mut self, line: &RawLine, finished: &mut VecDeque<Run>) {
        let document = self.open.get_or_insert_with(|| Document {
            line: line.number,
            ..Document::default()
        });
        document.add(line);
        if document.depth == 0 {
            self.close_document(finished);
        }
    }

    /// Ends what is in progress, since no more JSON follows it.
    pub fn finish(&mut self, finished: &mut VecDeque<Run>) {
        self.close_document(finished);
        self.flush_records(finished);
    }

    fn flush_records(&mut self, finished: &mut VecDeque<Run>) {
        let records = std::mem::take(&mut self.records);
        finished.extend(json_runs::of_rccl_tests(&records, self.first_record_line));
    }

    fn close_document(&mut self, finished: &mut VecDeque<Run>) {
        let Some(Document { line, text, .. }) = self.open.take() else {
            return;
        };
        if !KEYS.iter().any(|key| text.contains(key)) {
            return;
        }
        if text.len() > MAX_BYTES {
            let why = format!("JSON can be at most {} MiB", MAX_BYTES >> 20);
            finished.push_back(unreadable(line, why));
            return;
        }
        if self.records.is_empty() {
            self.first_record_line = line;
        }
        let json = text.trim_end().trim_end_matches(',');
        for value in serde_json::Deserializer::from_str(json).into_iter() {
            match value {
                Ok(value) => self.read_value(value, line, finished),
                Err(error) => finished.push_back(syntax_error(&error, line)),
            }
        }
        if self.records.len() >= MAX_ROWS {
            self.flush_records(finished);
        }
    }

    /// Tells by its keys which tool wrote a value.
    fn read_value(&mut self, value: Value, line: u64, finished: &mut VecDeque<Run>) {
        if let Value::Array(records) = value {
            self.records.extend(records);
        } else if value["busBw"].is_number() {
            self.records.push(value);
        } else if value["runs"].is_array() {
            finished.extend(json_runs::of_linkpulse(value, line));
        } else if value["config"]["ngpus"].is_number() {
            finished.extend(json_runs::of_nccl_tests(&value, line));
        } else if value["test_info"].is_object() {
            finished.push_back(perftest_json::run(&value, line));
        }
    }
}

/// Whether a line begins as an object or a list of objects does.
fn begins_document(line: &str) -> bool {
    let mut marks = line.bytes().filter(|mark| *mark != b' ');
    match marks.next() {
        Some(b'{') => matches!(marks.next(), None | Some(b'"')),
        Some(b'[') => matches!(marks.next(), None | Some(b'{')),
        _ => false,
    }
}

fn syntax_error(error: &serde_json::Error, first_line: u64) -> Run {
    let why = if error.is_eof() {
        "the JSON ends early, as after a run that died"
    } else {
        "this is not JSON"
    };
    unreadable(first_line + (error.line() as u64).saturating_sub(1), why)
}

/// A document's text so far, and enough of its syntax to tell where it ends.
#[derive(Default)]
struct Document {
    /// Where it began.
    line: u64,
    text: String,
    /// Of the brackets that are open.
    depth: usize,
    is_in_string: bool,
    is_after_backslash: bool,
    /// The last piece ended within its line.
    is_cut: bool,
}

impl Document {
    fn add(&mut self, piece: &RawLine) {
        for byte in piece.text.bytes() {
            self.follow_syntax(byte);
        }
        self.is_cut = piece.is_cut;
        if self.text.len() > MAX_BYTES {
            return;
        }
        self.text.push_str(&piece.text);
        if !piece.is_cut {
            self.text.push('\n');
        }
    }

    fn follow_syntax(&mut self, byte: u8) {
        if self.is_after_backslash {
            self.is_after_backslash = false;
        } else if self.is_in_string {
            match byte {
                b'\\' => self.is_after_backslash = true,
                b'"' => self.is_in_string = false,
                _ => {}
            }
        } else {
            match byte {
                b'"' => self.is_in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }

    /// JSON has neither a comment nor two bare words in a row, and a table has both.
    fn may_go_on_with(&self, line: &str) -> bool {
        if self.is_cut {
            return true;
        }
        let is_comment = line.trim_start().starts_with(['#', '`']);
        let mut words = line.split_whitespace();
        let has_two_bare_words =
            words.next().is_some_and(is_bare) && words.next().is_some_and(is_bare);
        !is_comment && !has_two_bare_words
    }
}

fn is_bare(word: &str) -> bool {
    !word.contains(['"', ',', '{', '[', '}', ']'])
}
