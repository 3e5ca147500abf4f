//! The judged state of the node. Its JSON form is that of `check`, `status` and `/api/v1/status`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::later_codes::{self, LaterCodes, keeps_later_codes};
use super::{
    Cause, Conditions, Difference, FabricPort, Finding, GpuLinks, Job, KernelEvent, Knem, Level,
    Measure, NodeInfo, Outcome, Pause, PcieErrors, Probe, RdmaPort, Reason, Timestamp, Topology,
    codes,
};

/// Everything that a monitor knows at one moment.
///
/// It can be read from the JSON of a later release. New fields are left out, and new codes are `Unknown`;
/// methods such as [`Finding::cause_code`] give them as they were written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// What linkpulse says of the node as a whole.
    pub status: Status,
    /// The node's name. Like the next two, it is `None` only in a snapshot of release 0.1.0.
    pub host: Option<String>,
    /// The version of linkpulse that made the snapshot.
    pub version: Option<String>,
    /// When the snapshot was made.
    pub generated_at: Option<Timestamp>,
    /// What is wrong, worst first.
    #[serde(with = "later_codes")]
    pub findings: Vec<Finding>,
    /// Each enabled probe.
    #[serde(with = "later_codes")]
    pub probes: Vec<ProbeStatus>,
    /// The node's hardware class, once it has been seen.
    pub node: Option<NodeInfo>,
    /// The last inventory. Snapshots share it, as it grows with the square of the device count.
    #[serde(default, with = "shared")]
    pub topology: Option<Arc<Topology>>,
    /// How the node differs from its accepted topology.
    pub drift: Vec<Difference>,
    /// Past changes that are no fault, such as upgrades and replaced parts; oldest first.
    pub changes: Vec<Difference>,
    /// The GPUs' link counters.
    pub gpu_links: Vec<GpuLinks>,
    /// The AER counters.
    pub pcie_errors: Vec<PcieErrors>,
    /// What the kernel has logged since it booted.
    pub kernel_events: Vec<KernelEvent>,
    /// The RDMA ports, as `rdma_ports` last read them.
    pub rdma_ports: Vec<RdmaPort>,
    /// The same ports, as `rdma_fabric` has measured them with the node's peers.
    #[serde(default)]
    pub fabric: Vec<FabricPort>,
    /// The knem module, where it is loaded.
    pub knem: Option<Knem>,
    /// The watched jobs that run, and then the latest that have ended.
    #[serde(default)]
    pub jobs: Vec<Job>,
    /// Whether baselines are reaching the disk.
    pub storage: Storage,
    /// The pauses in force.
    pub pauses: Vec<Pause>,
    /// Why this process can no longer reach a driver that is loaded. In a container, a restart mends that.
    pub stale_driver: Option<String>,
}

impl Snapshot {
    /// Whether every probe has run at least once, but for those that are only fed.
    pub(crate) fn has_all_run(&self) -> bool {
        let mut probes = self.probes.iter();
        probes.all(|status| status.probe.spec().is_fed() || !status.runs.is_empty())
    }

    /// The readings of one measure of one probe.
    pub(crate) fn readings_of(
        &self,
        probe: Probe,
        measure: Measure,
    ) -> impl Iterator<Item = &Reading> {
        let of_probe = self
            .probes
            .iter()
            .filter(move |status| status.probe == probe);
        of_probe
            .flat_map(|status| &status.readings)
            .filter(move |reading| reading.measure == measure)
    }
}

/// In place of serde's `rc` feature, which would be switched on for all of an embedding program.
mod shared {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Arc, Topology};

    pub fn serialize<S: Serializer>(
        topology: &Option<Arc<Topology>>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        topology.as_deref().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Arc<Topology>>, D::Error> {
        Ok(Option::<Topology>::deserialize(from)?.map(Arc::new))
    }
}

codes! {
    /// What linkpulse says of a node as a whole.
    pub enum Status {
        /// Every supported probe has a fresh result, and none shows a problem.
        Healthy,
        /// A confirmed degradation or failure, wrong data, or a fault finding.
        Problem,
        /// No problem is known, but a supported probe has no fresh result, a GPU is no longer listed, no
        /// probe is enabled, or the state file cannot be read.
        Unknown,
    }
}

impl Status {
    /// The one rule from findings and freshness to a status.
    pub(crate) fn of(probes: &[ProbeStatus], findings: &[Finding], storage: &Storage) -> Self {
        if findings.iter().any(|finding| finding.level == Level::Fault) {
            return Self::Problem;
        }
        // Without its baselines, a slow node would look like a new one.
        if storage.unreadable || probes.iter().any(|probe| !probe.fresh) {
            return Self::Unknown;
        }
        let has_unlisted_part = findings
            .iter()
            .any(|finding| matches!(finding.cause, Cause::GpuUnlisted | Cause::AdapterUnlisted));
        // What an import or a job says is no look at this node.
        let has_no_probe = probes
            .iter()
            .all(|status| matches!(status.probe, Probe::Import | Probe::Jobs));
        if has_unlisted_part || has_no_probe {
            return Self::Unknown;
        }
        Self::Healthy
    }
}

/// The health of the state directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Storage {
    /// Why the state lives in memory only, if it does.
    pub error: Option<String>,
    /// Damaged state files that were set aside and are still there.
    pub damaged_files: usize,
    /// Whether there is a state file that could not be read. The node is then never `healthy`.
    #[serde(default)]
    pub unreadable: bool,
}

/// The latest of one probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProbeStatus {
    /// Which probe.
    pub probe: Probe,
    /// The worst outcome of its targets.
    pub outcome: Outcome,
    /// The reason for that outcome.
    pub reason: Reason,
    /// Whether every supported target has a result recent enough to judge the node by.
    pub fresh: bool,
    /// How each target's last run ended.
    #[serde(with = "later_codes")]
    pub targets: Vec<TargetStatus>,
    /// The last measurements, however old.
    #[serde(with = "later_codes")]
    pub readings: Vec<Reading>,
    /// Runs since the monitor started.
    pub runs: BTreeMap<Outcome, u64>,
    /// Seconds that its workers have lived since the monitor started; 0 for a passive probe.
    pub device_seconds: f64,
    #[serde(skip)]
    pub(crate) later_codes: LaterCodes,
}

keeps_later_codes!(ProbeStatus {
    probe: Probe as probe_code,
    reason: Reason as reason_code,
});

/// How the last run on one target ended, and what is held against it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TargetStatus {
    /// A device, `device:port`, `A->B` or `all`.
    pub target: String,
    /// How the last run ended.
    pub outcome: Outcome,
    /// Why.
    pub reason: Reason,
    /// The same for people; may be empty.
    pub detail: String,
    /// Wrong data was seen, and has not been cleared.
    pub wrong_data: bool,
    /// Runs keep failing: several in a row, or often with good ones between.
    pub failing: bool,
    /// When it was last measured, or else first seen. `None` where there is nothing to measure.
    pub unmeasured_since: Option<Timestamp>,
    #[serde(skip)]
    pub(crate) later_codes: LaterCodes,
}

keeps_later_codes!(TargetStatus {
    reason: Reason as reason_code,
});

/// The last sample of one measure of one target, and how it is judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// Where it was measured.
    pub target: String,
    /// What was measured.
    pub measure: Measure,
    /// The value, in the measure's base unit.
    pub value: f64,
    /// What the value should be; `None` while learning.
    pub baseline: Option<f64>,
    /// The share by which a reading may be worse than the baseline and still be normal.
    pub margin: Option<f64>,
    /// The time and value of the latest samples, oldest first.
    pub history: Vec<(Timestamp, f64)>,
    /// 1 is as good as the baseline and lower is worse, for latency too.
    pub ratio: Option<f64>,
    /// Its share of the narrowest link's rate, where that is known.
    pub hardware_ratio: Option<f64>,
    /// Its share of what identical parts of the node reach, where there are enough of those.
    pub sibling_ratio: Option<f64>,
    /// Confirmed to be too low for its link or beside its siblings, whatever its history.
    pub below_floor: bool,
    /// The confirmed verdict.
    pub verdict: Verdict,
    /// Samples so far towards the next verdict: a first baseline, a degradation or a recovery.
    pub progress: u32,
    /// Samples that the next verdict takes.
    pub progress_needed: u32,
    /// When it was measured.
    pub measured_at: Timestamp,
    /// The size of one message.
    pub size_bytes: u64,
    /// The circumstances of the measurement.
    pub conditions: Conditions,
    /// If it is low and no part is to blame, the versions and settings that have changed since the
    /// last good sample, such as `nccl=2.30.4` or `NCCL_MAX_CTAS=16`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspected_changes: Vec<String>,
    #[serde(skip)]
    pub(crate) later_codes: LaterCodes,
}

keeps_later_codes!(Reading {
    measure: Measure as measure_code,
});

codes! {
    /// How one measure of one target stands against its baseline.
    pub enum Verdict {
        /// There is no baseline yet.
        Learning,
        /// Not confirmed to be worse than the baseline, or only as far as the host explains.
        Healthy,
        /// Confirmed to be worse than the baseline, or below a floor, and the host does not explain it.
Degraded,
    }
}
