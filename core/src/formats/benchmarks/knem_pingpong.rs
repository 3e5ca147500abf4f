//! `knem_pingpong`, which has no header. Pasted, it has often lost its line ends.

use std::collections::VecDeque;

use super::lines::Line;
use super::{MEGABYTE, MICROSECOND, Reader, add_row, quantity};
use crate::formats::patterns::patterns;
use crate::model::{Row, Run};

patterns! {
    /// The groups are the size, the time and the bandwidth.
    ROW = r"(\d+): +([\d.]+) us +([\d.]+) MB/s";
}

#[derive(Default)]
pub(super) struct Pingpong {
    run: Option<Run>,
}

impl Reader for Pingpong {
    fn read_line(&mut self, line: &Line, finished: &mut VecDeque<Run>) {
        // A row's size looks like a launcher's label, so the whole line is searched.
        if !line.whole.contains("MB/s") {
            return;
        }
        for found in ROW.captures_iter(&line.whole) {
            let Ok(size_bytes) = found[1].parse() else {
                continue;
            };
            // Sizes grow within a run.
            if self.last_size().is_some_and(|last| last >= size_bytes) {
                self.finish(finished);
            }
            let run = self.run.get_or_insert_with(|| Run {
                ranks: Some(2),
                nodes: Some(1),
                ..Run::new("knem_pingpong", Some("pingpong"), Some(line.number))
            });
            let row = Row {
                size_bytes,
                seconds: quantity(&found[2], MICROSECOND),
                bandwidth_bytes_per_second: quantity(&found[3], MEGABYTE),
                ..Row::default()
            };
            add_row(run, row, line.number);
        }
    }

    fn finish(&mut self, finished: &mut VecDeque<Run>) {
        if let Some(run) = self.run.take() {
            finished.push_back(run);
        }
    }
}

impl Pingpong {
    fn last_size(&self) -> Option<u64> {
        Some(self.run.as_ref()?.rows.last()?.size_bytes)
    }
}
