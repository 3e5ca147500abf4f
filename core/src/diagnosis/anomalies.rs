//! Parts that differ from their siblings, or from what they could be.

use super::rails;
use crate::model::{Cause, Fabric, GpuInfo, Level, LinkState, Probe, SWITCH, Topology};

/// These are sold with fewer NVLinks than their chips have.
const CUT_DOWN_MODELS: [&str; 2] = ["A800", "H800"];
const LINKS_OF_CUT_DOWN_MODELS: usize = 8;

/// What is wrong with a part whatever its history.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Anomaly {
    pub cause: Cause,
    pub level: Level,
    pub probe: Probe,
    pub device: String,
    pub evidence: String,
}

/// The anomalies that an inventory shows.
pub(crate) fn of(topology: &Topology) -> Vec<Anomaly> {
    let mut found: Vec<_> = topology
        .gpus
        .iter()
        .filter_map(|gpu| of_gpu_links(topology, gpu))
        .collect();
    found.extend(of_persistence(topology));
    found.extend(of_pcie_links(topology));
    found.extend(rails::slow(topology));
    found
}

fn anomaly(cause: Cause, level: Level, device: &str, evidence: impl ToString) -> Anomaly {
    Anomaly {
        cause,
        level,
        probe: Probe::Topology,
        device: device.to_owned(),
        evidence: evidence.to_string(),
    }
}

fn of_gpu_links(topology: &Topology, gpu: &GpuInfo) -> Option<Anomaly> {
    if gpu.fabric == Some(Fabric::Failed) {
        return Some(anomaly(
            Cause::FabricFault,
            Level::Fault,
            gpu.device(),
            "it failed to join the NVLink fabric",
        ));
    }
    // Its links have not been trained yet.
    if gpu.fabric == Some(Fabric::Pending) {
        return None;
    }
    let up = gpu.links_up()?;
    let usual = usual_links(topology, gpu);
    if up >= usual {
        return of_links_that_all_lack(topology, gpu);
    }
    let links = if gpu.hive.is_some() {
        "xGMI links"
    } else {
        "NVLinks"
    };
    let evidence = format!("{up} of its {links} are up, and {usual} of its siblings'");
    Some(anomaly(
        Cause::NvlinkDown,
        Level::Fault,
        gpu.device(),
        evidence,
    ))
}

/// A dead NVSwitch takes the same links from every GPU, so no sibling shows the loss.
fn of_links_that_all_lack(topology: &Topology, gpu: &GpuInfo) -> Option<Anomaly> {
    // A card without a bridge has links that are down too.
    let is_behind_switches = gpu.fabric == Some(Fabric::Ready) || gpu.links_to(SWITCH) > 0;
    // A guest with one GPU of a board may be given none of its links.
    if !is_behind_switches || topology.gpus_with_nvlinks() < 2 {
        return None;
    }
    let up = gpu.links_up()?;
    let wired = wired_links(gpu)?;
    if up >= wired {
        return None;
    }
    let level = if up == 0 {
        Level::Fault
    } else {
        Level::Warning
    };
    let evidence =
        format!("{up} of its {wired} NVLinks to the switches are up, and no sibling has more");
    Some(anomaly(Cause::NvlinkDown, level, gpu.device(), evidence))
}

/// How many links of a GPU behind switches are meant to be up.
fn wired_links(gpu: &GpuInfo) -> Option<usize> {
    let listed = gpu.nvlinks.as_ref()?.len();
    let model = gpu.model.as_deref().unwrap_or_default();
    if CUT_DOWN_MODELS.iter().any(|name| model.contains(name)) {
        return Some(listed.min(LINKS_OF_CUT_DOWN_MODELS));
    }
    Some(listed)
}

/// How many links the GPU should have up, by what its siblings have.
fn usual_links(topology: &Topology, gpu: &GpuInfo) -> usize {
    // Where most of a hive are joined to all the others, all are meant to be.
    if gpu.hive.is_some() {
        let hive: Vec<_> = topology
            .gpus
            .iter()
            .filter(|other| other.hive == gpu.hive)
            .collect();
        let peers = hive.len() - 1;
        let joined_to_all = hive
            .iter()
            .filter(|other| other.links_up() == Some(peers))
            .count();
        if 2 * joined_to_all > hive.len() {
            return peers;
        }
    }
    // Behind switches every GPU has every link wired. Bridges can be fitted to some GPUs only.
    let siblings = topology
        .gpus
        .iter()
        .filter(|other| other.model == gpu.model);
    siblings
        .map(|other| other.links_to(SWITCH))
        .max()
        .unwrap_or(0)
}

/// One GPU starts quickly enough. Eight can take half a minute, at each look at the driver.
fn of_persistence(topology: &Topology) -> Option<Anomaly> {
    if topology.gpus.len() < 2 || !topology.lacks_persistence() {
        return None;
    }
    let evidence = "persistence mode is off, so idle GPUs are started anew for each job and probe";
    Some(anomaly(
        Cause::PersistenceOff,
        Level::Warning,
        crate::model::NODE,
        evidence,
    ))
}

fn of_pcie_links(topology: &Topology) -> Vec<Anomaly> {
    let mut found = Vec::new();
    for (device, pci) in topology.endpoints() {
        let is_gpu = topology.gpus.iter().any(|gpu| gpu.device() == device);
        for link in pci.links().iter().filter(|link| link.is_downtrained()) {
            let is_own_link = link.address == pci.address;
            // An idle GPU slows its own link down to save power.
            if is_own_link && is_gpu {
                continue;
            }
            let below_the_link = if is_own_link { device } else { &link.address };
            found.push(anomaly(
                Cause::PcieDowntrained,
                Level::Warning,
                below_the_link,
                describe_downtrained(link),
            ));
        }
    }
    found
}

pub(crate) fn describe_downtrained(state: &LinkState) -> String {
    format!(
        "its PCIe link runs at {}, and both ends can do {}",
        state.link, state.capability
    )
}
