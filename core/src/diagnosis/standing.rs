//! Findings that need no slow reading: drift, parts that differ from their siblings, and logged errors.

use std::time::Duration;

use super::{Evidence, NODE};
use crate::model::{
    AdapterKind, Cause, Difference, DriftKind, EventClass, EventSource, Fabric, Finding, KernelEvent, Level, LinkState,
    Probe, SWITCH, Topology,
};

/// How long an error stays a finding. An old one must not keep a node drained.
pub(super) const RECENT: Duration = Duration::from_secs(3600);

pub(super) fn findings(evidence: &Evidence) -> Vec<Finding> {
    let (ledger, sights, now) = (evidence.ledger, evidence.sights, evidence.now);
    let mut findings: Vec<_> = ledger.accepted.drift().iter().filter_map(|drift| of_drift(evidence, drift)).collect();
    findings.extend(under_load(evidence));
    let is_endorsed = |oddity: &Oddity| {
        let kinds = [
            (Cause::NvlinkDown, DriftKind::Nvlinks),
            (Cause::PortSlow, DriftKind::PortRate),
            (Cause::PcieDowntrained, DriftKind::PcieLink),
        ];
        kinds.iter().any(|(cause, kind)| *cause == oddity.cause && ledger.accepted.is_endorsed(&oddity.device, *kind))
    };
    findings.extend(sights.oddities().filter(|(oddity, _)| !is_endorsed(oddity)).map(|(oddity, since)| Finding {
        level: oddity.level,
        ..evidence.finding(oddity.cause, oddity.probe, &oddity.device, since, &oddity.evidence)
    }));
    let recent = ledger.kernel_events.counted.iter().filter(|event| event.last_seen.distance(now) < RECENT);
    findings.extend(recent.filter_map(|event| of_event(evidence, event)));
    findings.extend(sights.flapping(now).map(|(port, since)| {
        evidence.finding(
            Cause::PortFlapping,
            Probe::RdmaPorts,
            port,
            since,
            "it has gone down three times within an hour",
        )
    }));
    findings.extend(ledger.expected.knem_gone_since.map(|since| {
        evidence.finding(Cause::KnemMissing, Probe::Knem, "knem", since, "the module was loaded before, and now is not")
    }));
    findings
}

fn of_drift(evidence: &Evidence, drift: &Difference) -> Option<Finding> {
    let is_guest = evidence.topology().is_some_and(|topology| topology.host.virtual_machine == Some(true));
    let cause = match drift.kind {
        DriftKind::Missing if drift.what.ends_with("GPU") => Cause::GpuLost,
        DriftKind::Missing if drift.what.ends_with("NVSwitch") => Cause::FabricFault,
        DriftKind::Missing => Cause::AdapterMissing,
        DriftKind::Nvlinks => Cause::NvlinkDown,
        DriftKind::PcieLink => Cause::PcieDowntrained,
        DriftKind::PortRate => Cause::PortSlow,
        DriftKind::PeerAccess => Cause::PeerAccessLost,
        DriftKind::Gid => Cause::GidMoved,
        DriftKind::Acs if drift.after == "redirecting" && !is_guest => Cause::AcsRedirect,
        DriftKind::Iommu if drift.after == "translating" => Cause::IommuTranslating,
        DriftKind::Acs | DriftKind::Numa | DriftKind::Model => Cause::TopologyChanged,
        _ => return None,
    };
    let device = if cause == Cause::IommuTranslating { NODE } else { &drift.device };
    Some(evidence.finding(cause, Probe::Topology, device, drift.since?, drift))
}

/// A GPU's own link means something only while `pcie` is loading it.
fn under_load(evidence: &Evidence) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (gpu, record) in evidence.ledger.present(Probe::Pcie) {
        let Some((track, last)) = record.tracks.first().and_then(|track| Some((track, track.last.as_ref()?))) else {
            continue;
        };
        for state in last.conditions.pcie_links.iter().filter(|state| state.address == gpu && state.is_downtrained()) {
            let was_better =
                track.healthy_conditions.as_ref().is_some_and(|healthy| !healthy.pcie_links.contains(state));
            let since = track.degraded_since().unwrap_or(last.at);
            let finding = evidence.finding(Cause::PcieDowntrained, Probe::Pcie, gpu, since, downtrained(state));
            // It is a fault once the slowdown that it explains is confirmed.
            findings.push(Finding {
                level: if was_better && record.is_slow() { Level::Fault } else { Level::Warning },
                ..finding
            });
        }
    }
    findings
}

fn downtrained(state: &LinkState) -> String {
    format!("its PCIe link runs at {}, and both ends can do {}", state.link, state.capability)
}

fn of_event(evidence: &Evidence, event: &KernelEvent) -> Option<Finding> {
    let is_watched =
        evidence.topology().is_none_or(|topology| topology.endpoints().any(|(_, pci)| pci.passes(&event.device)));
    // By itself, that is also how a GPU of another container looks.
    let is_unlisted = evidence.topology().is_some_and(|topology| {
        topology.host.software.contains_key("driver")
            && topology.gpus.iter().any(|gpu| gpu.device() == event.device && gpu.uuid.is_none())
    });
    let cause = match (event.source, event.class) {
        (EventSource::Xid, _) if event.code == "init_failed" && is_unlisted => Cause::GpuLost,
        (EventSource::Xid, EventClass::Link) if event.code == "79" => Cause::GpuLost,
        (EventSource::Amdgpu, EventClass::Link) if event.code == "lost" => Cause::GpuLost,
        (EventSource::Xid | EventSource::Sxid | EventSource::Amdgpu, EventClass::Link) => Cause::NvlinkErrors,
        // Ports that were never cabled say so at every boot, and disks have PCIe errors too.
        _ if event.code == "cable_unplugged" || !is_watched => return None,
        (EventSource::Aer, EventClass::Link) => Cause::PcieErrors,
        (EventSource::Mlx5, EventClass::Link | EventClass::Device) => Cause::AdapterError,
        _ => return None,
    };
    let logged = format!("the kernel logged {} {}; {} since it booted", event.source, event.code, event.count);
    Some(evidence.finding(
        cause,
        Probe::KernelLog,
        evidence.sights.device_name(&event.device),
        event.first_seen,
        logged,
    ))
}

/// What is wrong with a node whatever its history.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Oddity {
    pub cause: Cause,
    pub level: Level,
    pub probe: Probe,
    pub device: String,
    pub evidence: String,
}

pub(super) fn oddities(topology: &Topology) -> Vec<Oddity> {
    let mut found = Vec::new();
    let mut note = |cause, level, device: &str, evidence| {
        found.push(Oddity { cause, level, probe: Probe::Topology, device: device.to_owned(), evidence })
    };
    for gpu in &topology.gpus {
        // Behind switches every GPU has every link wired. Bridges can be fitted to some GPUs only.
        let siblings = topology.gpus.iter().filter(|other| other.model == gpu.model);
        let usual = siblings.map(|other| other.links_to(SWITCH)).max().unwrap_or(0);
        // Where most of a hive are joined to all the others, all are meant to be.
        let hive: Vec<_> = topology.gpus.iter().filter(|other| gpu.hive.is_some() && other.hive == gpu.hive).collect();
        let joined_to_all = hive.iter().filter(|other| other.links_up() == Some(hive.len() - 1)).count();
        let usual = if 2 * joined_to_all > hive.len() { hive.len() - 1 } else { usual };
        let links = if hive.is_empty() { "NVLinks" } else { "xGMI links" };
        match (gpu.fabric, gpu.links_up()) {
            (Some(Fabric::Failed), _) => {
                note(Cause::FabricFault, Level::Fault, gpu.device(), "it failed to join the NVLink fabric".to_owned())
            }
            (Some(Fabric::Pending), _) => {}
            (_, Some(up)) if up < usual => note(
                Cause::NvlinkDown,
                Level::Fault,
                gpu.device(),
                format!("{up} of its {links} are up, and {usual} of its siblings'"),
            ),
            _ => {}
        }
    }
    for (device, pci) in topology.endpoints() {
        let is_gpu = topology.gpus.iter().any(|gpu| gpu.device() == device);
        for state in
            pci.links().iter().filter(|state| state.is_downtrained() && !(is_gpu && state.address == pci.address))
        {
            note(
                Cause::PcieDowntrained,
                Level::Warning,
                if state.address == pci.address { device } else { &state.address },
                downtrained(state),
            );
        }
    }
    let physical = topology.nics.iter().filter(|nic| nic.kind == AdapterKind::Physical && nic.model.is_some());
    let ports: Vec<_> = physical
        .flat_map(|nic| nic.ports.iter().filter(|port| port.is_active == Some(true)).map(move |port| (nic, port)))
        .collect();
    for (nic, port) in &ports {
        let alike =
            ports.iter().filter(|(other, theirs)| (&other.model, theirs.link_layer) == (&nic.model, port.link_layer));
        let mut rates: Vec<_> = alike.filter_map(|(_, port)| port.rate_bytes_per_second).collect();
        rates.sort_by(f64::total_cmp);
        if let Some((rate, usual)) =
            port.rate_bytes_per_second.zip(rates.get(rates.len() / 2)).filter(|(rate, usual)| rate < *usual)
        {
            let evidence =
                format!("port {} is linked at {} Gb/s, and its siblings at {}", port.port, rate / 125e6, usual / 125e6);
            // Of two ports, either may be meant as it is.
            let is_outvoted = 2 * rates.iter().filter(|other| **other > rate).count() > rates.len();
            note(Cause::PortSlow, if is_outvoted { Level::Fault } else { Level::Warning }, nic.device(), evidence);
        }
    }
    found
}
