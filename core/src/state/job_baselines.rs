//! What each workload's operations have got on this node. A workload is compared only with itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{BaselineEntry, Selection};
use crate::model::units::median;
use crate::model::{Measure, OperationKind, Probe, Timestamp, Verdict, Workload, fair_share};

/// The baseline is the median of this many windows. It holds from the first, so that a young job is watched too.
const WINDOWS: usize = 5;
/// Compute beside a collective usually slows it by less.
const MARGIN: f64 = 0.15;
/// A job's first minutes may have no compute yet, so a baseline of fewer windows than this has a wider margin.
const SETTLED_WINDOWS: usize = 3;
const UNSETTLED_MARGIN: f64 = 0.3;

const MAX_BASELINES: usize = 256;
const DAY: Duration = Duration::from_secs(86_400);
/// After so many days without use, the command's name no longer stands for the same program.
const EXPIRY_DAYS: u32 = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobBaselines(Vec<JobBaseline>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct JobBaseline {
    owner: String,
    command: String,
    kind: OperationKind,
    /// The medians of its first good windows.
    windows: Vec<f64>,
    since: Timestamp,
    /// It is moved on once a day, so that a steady job does not rewrite the state file.
    used_at: Timestamp,
}

impl JobBaseline {
    fn is_of(&self, workload: &Workload, kind: &OperationKind) -> bool {
        self.kind == *kind && self.owner == workload.owner && self.command == workload.command
    }

    fn value(&self) -> f64 {
        median(self.windows.iter().copied())
    }

    fn margin(&self) -> f64 {
        if self.windows.len() < SETTLED_WINDOWS {
            UNSETTLED_MARGIN
        } else {
            MARGIN
        }
    }

    fn entry(&self) -> BaselineEntry {
        BaselineEntry {
            probe: Probe::Jobs,
            target: format!("{}/{}: {}", self.owner, self.command, self.kind),
            measure: Measure::BusBandwidth,
            size_bytes: Some(self.kind.size_bytes),
            baseline: Some(self.value()),
            margin: Some(self.margin()),
            since: Some(self.since),
            pinned: false,
            verdict: Verdict::Healthy,
        }
    }

    fn is_selected(&self, selection: &Selection) -> bool {
        let entry = self.entry();
        selection.has(entry.probe, &entry.target, entry.measure)
    }
}

impl JobBaselines {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, workload: &Workload, kind: &OperationKind) -> Option<f64> {
        let mut baselines = self.0.iter();
        baselines
            .find(|baseline| baseline.is_of(workload, kind))
            .map(JobBaseline::value)
    }

    /// Returns whether a window's median is low. One that is not is learned from, if that is allowed.
    pub fn judge(
        &mut self,
        workload: &Workload,
        kind: &OperationKind,
        bandwidth: f64,
        may_learn: bool,
        now: Timestamp,
    ) -> bool {
        self.0
            .retain(|baseline| baseline.used_at.distance(now) < DAY * EXPIRY_DAYS);
        let Some(baseline) = self
            .0
            .iter_mut()
            .find(|baseline| baseline.is_of(workload, kind))
        else {
            if may_learn {
                self.start(workload, kind, bandwidth, now);
            }
            return false;
        };
        if baseline.used_at.distance(now) >= DAY {
            baseline.used_at = now;
        }
        let is_low = bandwidth < (1.0 - baseline.margin()) * baseline.value();
        if may_learn && !is_low && baseline.windows.len() < WINDOWS {
            baseline.windows.push(bandwidth);
        }
        is_low
    }

    fn start(&mut self, workload: &Workload, kind: &OperationKind, bandwidth: f64, now: Timestamp) {
        if self.0.len() >= MAX_BASELINES {
            self.0.sort_by(|a, b| a.used_at.0.total_cmp(&b.used_at.0));
            fair_share::drop_one(&mut self.0, |baseline| &baseline.owner);
        }
        self.0.push(JobBaseline {
            owner: workload.owner.clone(),
            command: workload.command.clone(),
            kind: kind.clone(),
            windows: vec![bandwidth],
            since: now,
            used_at: now,
        });
    }

    pub fn entries(&self, selection: &Selection) -> Vec<BaselineEntry> {
        let selected = self
            .0
            .iter()
            .filter(|baseline| baseline.is_selected(selection));
        selected.map(JobBaseline::entry).collect()
    }

    /// Returns whether there was any to forget.
    pub fn forget(&mut self, selection: &Selection) -> bool {
        let before = self.0.len();
        self.0.retain(|baseline| !baseline.is_selected(selection));
        self.0.len() < before
    }
}
