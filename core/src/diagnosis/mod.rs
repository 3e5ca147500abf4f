//! From the state and the latest telemetry to findings that name a part and the next thing to do. Pure.
//!
//! Five sets of rules each give [`Diagnosis`] values: [`observed`] for what is seen to be wrong,
//! [`failures`] for what could not be measured, [`ports`] for links that need a look, [`fabric`] for
//! cables and switches, and [`slowdowns`]
//! for confirmed drops. [`jobs`] words what is found about a job.

pub(crate) mod advice;
pub(crate) mod anomalies;
mod fabric;
pub(crate) mod failures;
pub(crate) mod gpu_watch;
pub(crate) mod jobs;
mod kernel_events;
mod observed;
mod port_errors;
mod ports;
pub(crate) mod rails;
mod slowdowns;
mod telemetry;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::time::Duration;

pub(crate) use self::telemetry::LatestTelemetry;
use crate::model::Suspect;
use crate::model::settings::Baseline as BaselineSettings;
use crate::model::{Cause, Finding, Level, Probe, Timestamp, Topology, text};
use crate::probes::spec::DataPath;
use crate::state::{NodeState, TargetRecord, TrackReview};

/// Everything that a diagnosis may draw on.
pub(crate) struct Evidence<'a> {
    pub state: &'a NodeState,
    pub telemetry: &'a LatestTelemetry,
    pub rules: &'a BaselineSettings,
    /// How often the node asks its peers for turns. `None` if it has none.
    pub turn_period: Option<Duration>,
    pub now: Timestamp,
}

/// What one rule has concluded. A [`Finding`] is its public form.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Diagnosis {
    pub cause: Cause,
    pub level: Level,
    pub suspect: Suspect,
    /// The probe that showed it.
    pub probe: Probe,
    pub first_seen: Timestamp,
    /// What was observed, for people.
    pub evidence: String,
}

impl Evidence<'_> {
    /// The findings of the diagnoses that `is_wanted` picks, worst first. There is one for each
    /// cause and device, however many probes show it.
    pub fn findings(&self, is_wanted: impl Fn(&Diagnosis) -> bool) -> Vec<Finding> {
        let observed = observed::diagnose(self);
        let slowdowns = slowdowns::diagnose(self, &observed);
        let all = slowdowns
            .into_iter()
            .chain(failures::diagnose(self))
            .chain(ports::diagnose(self))
            .chain(fabric::diagnose(self))
            .chain(observed)
            .map(|diagnosis| fabric::in_view_of_peers(self, diagnosis));
        let findings = all
            .filter(is_wanted)
            .map(|diagnosis| self.finding(diagnosis));
        let mut findings = merge_repeats(findings.collect());
        self.drop_links_to_lost_gpus(&mut findings);
        findings.sort_by_key(|finding| Reverse(finding.level));
        findings
    }

    /// The reviews that differ from those that the state has.
    pub fn reviews(&self) -> Vec<TrackReview> {
        slowdowns::review(self, &observed::diagnose(self))
    }

    /// The diagnosis as a finding, with the serial number and slot of its part.
    pub fn finding(&self, diagnosis: Diagnosis) -> Finding {
        // Of several parts, any one's serial number could get the wrong one replaced.
        let label = match diagnosis.suspect.parts()[..] {
            [part] => self.state.accepted.label(part),
            _ => Default::default(),
        };
        Finding {
            serial: label.serial,
            slot: label.slot,
            ..diagnosis.into_finding()
        }
    }

    /// In a full mesh, a lost GPU takes one link from every other. Those GPUs are not to blame.
    fn drop_links_to_lost_gpus(&self, findings: &mut Vec<Finding>) {
        let has_lost_gpu = findings
            .iter()
            .any(|finding| finding.cause == Cause::GpuLost && finding.level == Level::Fault);
        if has_lost_gpu && let Some(topology) = self.topology() {
            findings.retain(|finding| {
                finding.cause != Cause::NvlinkDown
                    || !is_joined_to_all_left(topology, &finding.device)
            });
        }
    }

    fn topology(&self) -> Option<&Topology> {
        self.telemetry.topology.as_deref()
    }
}

impl Diagnosis {
    /// At the level that is usual for its cause.
    pub fn new(
        cause: Cause,
        suspect: Suspect,
        probe: Probe,
        first_seen: Timestamp,
        evidence: impl ToString,
    ) -> Self {
        Self {
            cause,
            level: advice::level(cause),
            suspect,
            probe,
            first_seen,
            evidence: evidence.to_string(),
        }
    }

    fn with_level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// A result of several nodes is at most a warning: any of them may be the cause.
    fn limited_by(self, record: &TargetRecord) -> Self {
        if record.involves_other_nodes() {
            let level = self.level.min(Level::Warning);
            return self.with_level(level);
        }
        self
    }

    pub fn into_finding(self) -> Finding {
        Finding {
            cause: self.cause,
            device: text::one_line(&self.suspect.to_string()),
            serial: None,
            slot: None,
            level: self.level,
            probe: self.probe,
            first_seen: self.first_seen,
            evidence: text::one_line(&self.evidence),
            action: advice::action(self.cause).to_owned(),
            workloads: Vec::new(),
            later_codes: Default::default(),
        }
    }
}

/// Whether the GPU is in an xGMI hive, and has a link to every other that the driver answers for.
fn is_joined_to_all_left(topology: &Topology, address: &str) -> bool {
    let Some(own) = topology.gpus.iter().find(|gpu| gpu.device() == address) else {
        return false;
    };
    let mut peers = topology
        .gpus
        .iter()
        .filter(|gpu| gpu.device() != address && gpu.uuid.is_some());
    own.hive.is_some() && peers.all(|peer| own.links_to(peer.device()) > 0)
}

/// Of the findings with one cause and device, keeps the worst, with the earliest time of them all.
fn merge_repeats(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_cached_key(|finding| {
        (
            finding.cause,
            finding.device.clone(),
            Reverse(finding.level),
        )
    });
    let mut merged: Vec<Finding> = Vec::new();
    for finding in findings {
        match merged.last_mut() {
            Some(kept) if kept.cause == finding.cause && kept.device == finding.device => {
                if finding.first_seen < kept.first_seen {
                    kept.first_seen = finding.first_seen;
                }
            }
            _ => merged.push(finding),
        }
    }
    merged
}

/// The probes whose transfers take this path.
fn probes_over(path: DataPath) -> impl Iterator<Item = Probe> {
    Probe::ALL
        .iter()
        .copied()
        .filter(move |probe| probe.spec().path == path)
}
