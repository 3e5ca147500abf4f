//! Findings about GPUs that take more than one passive run to tell, and need no idle GPU.

mod bursts;
mod lasting;
pub(crate) mod symptoms;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::bursts::Bursts;
use self::lasting::{Episode, Episodes};
use self::symptoms::{SHORT_WAIT, Symptom};
use super::{Diagnosis, Evidence, Suspect, probes_over};
use crate::model::settings::Baseline as BaselineSettings;
use crate::model::{
    Cause, FabricProblem, GpuLinks, Level, LinkState, Probe, Target, Timestamp, Topology,
};
use crate::probes::spec::DataPath;
use crate::state::open_findings::{GpuBursts, OpenFindings};

/// The errors that an NVLink or xGMI link mends by itself. A healthy one has a few.
const NVLINK_ERRORS: [&str; 5] = ["crc", "replay", "packet", "symbol", "corrected"];
/// A single replay is left out: it is how a C2C link mends a CRC error.
const C2C_ERRORS: [&str; 2] = ["crc", "repeated_replay"];

#[derive(Default)]
pub(super) struct GpuWatch {
    in_inventory: Episodes,
    in_links: Episodes,
    /// By the GPU's address, and the cause that stands for the kind of link.
    bursts: BTreeMap<(String, Cause), Bursts>,
}

impl GpuWatch {
    pub fn resuming(stored: &OpenFindings) -> Self {
        let mut bursts = BTreeMap::new();
        for old in &stored.bursts {
            let key = (old.gpu.clone(), old.cause);
            bursts.insert(key, Bursts::resuming(old.since, &old.times));
        }
        Self {
            in_inventory: Episodes::resuming(&stored.in_inventory),
            in_links: Episodes::resuming(&stored.in_links),
            bursts,
        }
    }

    /// Those of the GPUs. The ports' are left empty.
    pub fn open_findings(&self, now: Timestamp, rules: &BaselineSettings) -> OpenFindings {
        let mut frequent = Vec::new();
        for ((gpu, cause), bursts) in &self.bursts {
            if let Some(since) = bursts.frequent_since(now) {
                frequent.push(GpuBursts {
                    gpu: gpu.clone(),
                    cause: *cause,
                    since,
                    times: bursts.times().to_vec(),
                });
            }
        }
        OpenFindings {
            in_inventory: self.in_inventory.to_store(rules.confirm_interval),
            in_links: self.in_links.to_store(rules.confirm_interval),
            bursts: frequent,
            ..OpenFindings::default()
        }
    }

    /// Called when another GPU has taken this address.
    pub fn forget_past_of(&mut self, gpu: &str) {
        self.in_inventory.restart_waits(gpu);
        self.in_links.restart_waits(gpu);
        self.bursts.retain(|(address, _), _| address != gpu);
    }

    /// Takes in a link as a measurement found it. On a drained node, nothing else loads it.
    pub fn note_measured_link(&mut self, link: &LinkState) {
        if !link.is_narrow() {
            self.in_links.end(&link.address, Symptom::NarrowPcieLink);
        }
    }

    pub fn note_inventory(&mut self, topology: &Topology, at: Timestamp, rules: &BaselineSettings) {
        // A GPU that the driver does not answer for is as it last was.
        let answering = topology.gpus.iter().filter(|gpu| gpu.uuid.is_some());
        self.in_inventory
            .note_answering(answering.clone().map(|gpu| gpu.device()));
        for gpu in answering {
            let seen = symptoms::in_inventory(topology, gpu);
            self.in_inventory
                .note(gpu.device(), seen, &[], at, rules.confirm_interval);
        }
        if topology.lists_the_bus {
            let is_there = |address: &str| topology.gpus.iter().any(|gpu| gpu.device() == address);
            self.in_inventory.retain_gpus(is_there);
            self.in_links.retain_gpus(is_there);
            self.bursts.retain(|(gpu, _), _| is_there(gpu));
        }
    }

    pub fn note_links(&mut self, gpus: &[GpuLinks], at: Timestamp, rules: &BaselineSettings) {
        self.in_links
            .note_answering(gpus.iter().map(|gpu| gpu.device.as_str()));
        for gpu in gpus {
            let seen = symptoms::in_links(gpu, gpus);
            let hidden = symptoms::hidden_in_links(gpu);
            self.in_links
                .note(&gpu.device, seen, hidden, at, rules.confirm_interval);

            let of_nvlinks = total(&gpu.nvlink_errors, &NVLINK_ERRORS);
            let of_c2c = gpu
                .c2c
                .as_ref()
                .and_then(|c2c| total(&c2c.errors, &C2C_ERRORS));
            for (cause, count) in [
                (Cause::NvlinkErrors, of_nvlinks),
                (Cause::C2cDegraded, of_c2c),
            ] {
                let Some(count) = count else { continue };
                self.bursts
                    .entry((gpu.device.clone(), cause))
                    .or_insert_with(|| Bursts::starting_from(count, at))
                    .note(count, at, rules.confirm_interval);
            }
        }
    }

    pub fn diagnose(&self, evidence: &Evidence) -> Vec<Diagnosis> {
        let mut diagnoses = Vec::new();
        for (probe, episodes) in [
            (Probe::Topology, &self.in_inventory),
            (Probe::GpuLinks, &self.in_links),
        ] {
            for (gpu, symptom, episode) in episodes.confirmed() {
                let cause = symptom.cause();
                // What every GPU says of the fabric is one fault, and no single GPU's.
                let is_shared = cause == Cause::FabricFault && episodes.is_shared_by_all(symptom);
                let suspect = if is_shared {
                    Suspect::Node
                } else {
                    Suspect::part(gpu)
                };
                let level = if is_fault(evidence, &suspect, symptom, episode) {
                    Level::Fault
                } else {
                    Level::Warning
                };
                let diagnosis =
                    Diagnosis::new(cause, suspect, probe, episode.first_seen, &episode.evidence)
                        .with_level(level);
                if !diagnoses.contains(&diagnosis) {
                    diagnoses.push(diagnosis);
                }
            }
        }
        for ((gpu, cause), bursts) in &self.bursts {
            if let Some(since) = bursts.frequent_since(evidence.now) {
                let seen = "its links' error counters keep rising";
                diagnoses.push(Diagnosis::new(
                    *cause,
                    Suspect::part(gpu),
                    Probe::GpuLinks,
                    since,
                    seen,
                ));
            }
        }
        diagnoses
    }
}

fn is_fault(evidence: &Evidence, suspect: &Suspect, symptom: Symptom, episode: &Episode) -> bool {
    let has_lasted = episode.lasted >= evidence.rules.confirm_interval.saturating_mul(SHORT_WAIT);
    match symptom {
        // Until the fabric is up, CUDA does not start.
        Symptom::FabricPending | Symptom::LinksUntrained => true,
        Symptom::Fabric(FabricProblem::RouteUnhealthy) => {
            // A Grace tray's switches are the rack's, and what all its GPUs see may be theirs.
            let gpus = &evidence.telemetry.gpu_links;
            let is_tray = gpus.iter().any(|gpu| gpu.c2c.is_some());
            let is_seen_by_all = *suspect == Suspect::Node || gpus.len() == 1;
            let may_be_the_racks = is_tray && is_seen_by_all;
            has_lasted && !may_be_the_racks
        }
        Symptom::FewerC2cLinksThanSiblings => has_lasted,
        Symptom::NarrowPcieLink => was_wider_when_healthy(evidence, suspect),
        Symptom::Fabric(_) | Symptom::BitErrors | Symptom::C2cLinksDown | Symptom::Throttled => {
            false
        }
    }
}

/// Whether the GPU's last good copy to the host had more lanes. A slot may have fewer than both its ends can do.
fn was_wider_when_healthy(evidence: &Evidence, suspect: &Suspect) -> bool {
    let Suspect::Part(address) = suspect else {
        return false;
    };
    let latest = evidence
        .telemetry
        .gpu_links
        .iter()
        .find(|gpu| gpu.device == *address);
    let lanes_now = latest.and_then(|gpu| Some(gpu.pcie_link.as_ref()?.link.lanes));
    let Some(lanes_now) = lanes_now else {
        return false;
    };
    let own_target = Target::Gpu(address.clone());
    for probe in probes_over(DataPath::GpuToHost) {
        for (_, record) in evidence
            .state
            .present(probe)
            .filter(|(target, _)| **target == own_target)
        {
            let mut links = record
                .current_tracks(probe)
                .filter_map(|track| track.healthy_conditions.as_ref())
                .flat_map(|conditions| &conditions.pcie_links);
            if links.any(|old| old.address == *address && old.link.lanes > lanes_now) {
                return true;
            }
        }
    }
    false
}

/// `None` if none of these kinds is counted.
fn total(errors: &BTreeMap<String, u64>, kinds: &[&str]) -> Option<u64> {
    let counts = kinds.iter().filter_map(|kind| errors.get(*kind));
    counts.copied().reduce(u64::saturating_add)
}
