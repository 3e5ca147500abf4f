//! What a benchmark did and found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::nodes::Allocation;
use super::{Isolation, NodeFindings, PathCheck, Request, Yardstick};
use crate::baseline::Floors;
use crate::diagnosis::Diagnosis;
use crate::model::{
    Cause, Finding, Measure, Participant, Probe, ProbeError, Reason, Row, Run, Sample, Setup,
    Status, Suspect, Target, Timestamp, Unit,
};

/// A benchmark's plan, and its results so far.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// `Problem` on a failure, wrong data, a path not taken or a result far below the hardware.
    /// `Unknown` if it was refused or cut short, or the path cannot be told. Across nodes, also
    /// unless it meets a yardstick and no node has a fault of its own; see [`Self::has_run_well`].
    pub status: Status,
    /// What is wrong.
    pub findings: Vec<Finding>,
    /// Why it was refused or cut short, if it was.
    pub error: Option<String>,
    /// What else the reader should know.
    pub notes: Vec<String>,
    /// The ranks of a collective, in order.
    pub ranks: Vec<Seat>,
    /// What else is measured, one after another.
    pub targets: Vec<String>,
    /// The sizes, once they are rounded and capped.
    pub sizes: Vec<u64>,
    /// The largest size that 80% of the free GPU memory allows, where that is less than was
    /// asked for.
    pub size_limit: Option<u64>,
    /// The variables that choose the path and the preset.
    pub variables: BTreeMap<String, String>,
    /// The version of the collective library.
    pub library_version: Option<String>,
    /// The path of a collective.
    pub path: Option<PathCheck>,
    /// The one-way rate of the narrowest link, by target, where one link bounds the result.
    pub link_rates: BTreeMap<String, f64>,
    /// One for a collective; otherwise one for each target and means.
    pub runs: Vec<Run>,
    /// What a collective across nodes, or one with a given minimum, was compared with.
    pub yardstick: Option<Yardstick>,
    /// Across nodes, each node's own findings. Only node rank 0 has them.
    pub nodes: Vec<NodeFindings>,
    /// The hosts that an isolation blames. `None` unless one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspects: Option<Vec<String>>,
    /// Its rounds and its verdict. Only node rank 0 has them, and the findings that they lead to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    /// Whether node rank 0 was never reached or has vanished. Otherwise it has the same cause of a failure to tell.
    #[serde(skip)]
    pub has_lost_leader: bool,
    #[serde(skip)]
    pub(super) allocation: Allocation,
    /// The one-way rate of a GPU's links to its switches, on the node that has the most.
    #[serde(skip)]
    pub(super) gpu_link_rate: Option<f64>,
    /// Whether the status is unknown only because nothing shows the result to be healthy.
    #[serde(skip)]
    pub(super) is_unjudged: bool,
}

/// Where a rank is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Seat {
    /// Its node.
    pub host: String,
    /// The process that drives it.
    pub pid: u32,
    /// The GPU's index there.
    pub index: Option<u32>,
    /// The GPU's PCI address.
    pub address: String,
    /// The GPU's model.
    pub model: String,
}

impl Report {
    pub(super) fn new() -> Self {
        Self {
            status: Status::Healthy,
            findings: Vec::new(),
            error: None,
            notes: Vec::new(),
            ranks: Vec::new(),
            targets: Vec::new(),
            sizes: Vec::new(),
            size_limit: None,
            variables: BTreeMap::new(),
            library_version: None,
            path: None,
            link_rates: BTreeMap::new(),
            runs: Vec::new(),
            yardstick: None,
            nodes: Vec::new(),
            suspects: None,
            isolation: None,
            has_lost_leader: false,
            allocation: Allocation::default(),
            gpu_link_rate: None,
            is_unjudged: false,
        }
    }

    /// Whether NCCL took another path than the one that was asked for.
    pub(super) fn is_off_path(&self) -> bool {
        self.path
            .as_ref()
            .is_some_and(|path| path.honoured == Some(false))
    }

    /// Whether NCCL's log cannot show that it took the path that was asked for.
    pub(super) fn is_path_unproven(&self) -> bool {
        self.path
            .as_ref()
            .is_some_and(|path| path.honoured.is_none())
    }

    /// Makes a healthy status unknown. A problem stays one.
    pub(super) fn mark_inconclusive(&mut self) {
        self.is_unjudged = false;
        if self.status == Status::Healthy {
            self.status = Status::Unknown;
        }
    }

    pub(super) fn mark_runs_failed(&mut self, error: &ProbeError) {
        for run in &mut self.runs {
            run.mark_failed(error.clone());
        }
    }

    /// Adds a note, unless it is empty or there already.
    pub(super) fn note(&mut self, note: &str) {
        if !note.is_empty() && !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.to_owned());
        }
    }

    pub(super) fn set_link_rate(&mut self, target: &Target, rate: f64) {
        self.link_rates.insert(target.to_string(), rate);
    }

    /// Keeps the highest, so that a node that has lost links does not lower the yardstick.
    pub(super) fn add_gpu_link_rate(&mut self, rate: Option<f64>) {
        if rate > self.gpu_link_rate {
            self.gpu_link_rate = rate;
        }
    }

    fn link_rate(&self, target: &Target) -> Option<f64> {
        self.link_rates.get(&target.to_string()).copied()
    }

    /// Keeps the first finding for each cause and device. Returns this one if it is kept.
    pub(super) fn add_finding(
        &mut self,
        cause: Cause,
        suspect: Suspect,
        probe: Probe,
        evidence: &str,
    ) -> Option<&mut Finding> {
        self.status = Status::Problem;
        self.is_unjudged = false;
        let diagnosis = Diagnosis::new(cause, suspect, probe, Timestamp::now(), evidence);
        let finding = diagnosis.into_finding();
        let is_known = self
            .findings
            .iter()
            .any(|known| known.cause == finding.cause && known.device == finding.device);
        if is_known {
            return None;
        }
        self.findings.push(finding);
        self.findings.last_mut()
    }

    /// A failure becomes a finding. Any other error only says why the benchmark did not finish.
    pub(super) fn add_error(&mut self, probe: Probe, target: &Target, error: &ProbeError) {
        let suspect = Suspect::culprit_or(error.culprit.as_deref(), target);
        if error.reason == Reason::WrongData {
            self.add_finding(Cause::WrongData, suspect, probe, &error.detail);
        } else if error.reason.speaks_against_node() {
            self.add_finding(Cause::BenchmarkFailed, suspect, probe, &error.detail);
        } else {
            self.mark_inconclusive();
            if self.error.is_none() {
                self.error = Some(error.detail.clone());
            }
        }
    }

    /// Adds a finding if the largest size of the latest run is far below the target's link rate.
    ///
    /// The floors are those of the periodic probes, which hold from their sizes up.
    pub(super) fn compare_with_hardware(&mut self, request: &Request, target: &Target) {
        let Some(row) = self.last_measured_row() else {
            return;
        };
        let Some(link_rate) = self.link_rate(target) else {
            return;
        };
        let bandwidth = row
            .bus_bandwidth_bytes_per_second
            .or(row.bandwidth_bytes_per_second)
            .unwrap_or_default();
        let ranks = self.ranks.iter().map(|seat| Participant::Gpu {
            address: seat.address.clone(),
            model: seat.model.clone(),
        });
        let setup = Setup::new(row.size_bytes as usize, ranks);
        let sample = Sample {
            link_rate: Some(link_rate),
            ..Sample::new(Measure::Bandwidth, bandwidth, setup)
        };
        let floors = Floors::of(request.probe().spec().floor, &sample, Vec::new());
        if !floors.is_below_hardware(bandwidth) {
            return;
        }

        let evidence = format!(
            "{} reached {} against a link rate of {}",
            request.test(),
            Unit::BytesPerSecond.format(bandwidth),
            Unit::BytesPerSecond.format(link_rate)
        );
        let suspect = Suspect::Target(target.clone());
        self.add_finding(Cause::BelowHardware, suspect, request.probe(), &evidence);
    }

    /// The last row of the latest run, unless that run has failed.
    pub(super) fn last_measured_row(&self) -> Option<&Row> {
        let run = self.runs.last()?;
        if run.reason != Reason::Measured {
            return None;
        }
        run.rows.last()
    }
}
