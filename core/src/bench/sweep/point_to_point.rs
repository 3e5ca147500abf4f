//! The sweep of any transfer but a collective, which one process makes alone.

use std::collections::BTreeMap;

use super::Sweep;
use crate::model::{ProbeError, Row, text};
use crate::probes::kit::sweep::Timing;
use crate::worker::Session;

impl Sweep<'_> {
    /// Makes one run for each means of transfer that the worker has.
    pub(super) fn run_point_to_point(&mut self, session: &mut Session) -> Result<(), ProbeError> {
        let mut runs_by_means = BTreeMap::new();
        for size_bytes in self.report.sizes.clone() {
            for timing in session.step(&self.requested_step(size_bytes))? {
                self.report.note(&timing.remark);
                if let Some(rate) = timing.link_rate {
                    self.report.set_link_rate(self.target, rate);
                }
                let means = text::slug(&timing.means);
                let run_index = *runs_by_means
                    .entry(means.clone())
                    .or_insert_with(|| self.add_run(vec![self.target.to_string(), means]));
                self.add_row(run_index, row(size_bytes, &timing));
            }
        }
        Ok(())
    }
}

fn row(size_bytes: u64, timing: &Timing) -> Row {
    let seconds = timing.seconds[0];
    let bandwidth = timing.bandwidth.unwrap_or(size_bytes as f64 / seconds);
    Row {
        size_bytes,
        seconds: Some(seconds),
        bandwidth_bytes_per_second: Some(bandwidth),
        wrong: Some(0),
        ..Row::default()
    }
}
