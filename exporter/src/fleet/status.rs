//! Reads a node from its status in JSON.
//!
//! Only what the comparison needs is read. That is several times quicker than a whole snapshot, and takes any release's.

use std::collections::BTreeMap;

use linkpulse_core::{Measure, NodeInfo, Probe, Status};
use serde::Deserialize;

use super::{Finding, Node, Parts, Reading};

const SAMPLES_COMPARED: usize = 3;
/// From this state on a port can carry traffic. The only later one is "active, deferring errors".
pub(super) const PORT_ACTIVE: u8 = 4;

#[derive(Deserialize)]
pub(super) struct StatusJson {
    status: Status,
    pub host: Option<String>,
    findings: Vec<Finding>,
    probes: Vec<ProbeJson>,
    node: Option<NodeInfo>,
    topology: Option<TopologyJson>,
    #[serde(default)]
    rdma_ports: Vec<PortJson>,
}

#[derive(Deserialize)]
struct ProbeJson {
    probe: Probe,
    reason: String,
    fresh: bool,
    readings: Vec<ReadingJson>,
}

#[derive(Deserialize)]
struct ReadingJson {
    target: String,
    measure: Measure,
    value: f64,
    #[serde(default)]
    size_bytes: u64,
    /// Times and values.
    #[serde(default)]
    history: Vec<(f64, f64)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopologyJson {
    gpus: Vec<GpuJson>,
    host: HostJson,
}

#[derive(Deserialize)]
struct GpuJson {
    pci: Option<PciJson>,
}

#[derive(Deserialize)]
struct PciJson {
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HostJson {
    software: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct PortJson {
    device: String,
    port: u8,
    #[serde(default)]
    kind: String,
    state: Option<u8>,
    rate_bytes_per_second: Option<f64>,
}

impl StatusJson {
    pub fn into_node(self, name: String) -> Node {
        let ports = self.active_ports();
        let why_unknown = self.why_unknown();
        let topology = self.topology.unwrap_or_default();
        let mut software = topology.host.software;
        // It follows from the driver, which would then be told twice.
        software.remove("cuda");
        if let Some(node) = self
            .node
            .as_ref()
            .filter(|node| !node.driver_version.is_empty())
        {
            software.insert("driver".to_owned(), node.driver_version.clone());
        }
        let mut readings = Vec::new();
        for probe in self.probes {
            readings.extend(
                probe
                    .readings
                    .into_iter()
                    .map(|reading| reading.of(probe.probe)),
            );
        }
        let gpus = topology
            .gpus
            .into_iter()
            .filter_map(|gpu| Some(gpu.pci?.address))
            .collect();
        Node {
            hardware_class: self.node.map(|node| node.hardware_class),
            findings: self.findings,
            why_unknown,
            parts: Parts {
                gpus,
                ports,
                software,
                readings,
            },
            ..Node::new(name, self.status)
        }
    }

    /// Virtual functions come and go with pods, and are left out.
    fn active_ports(&self) -> Option<BTreeMap<String, f64>> {
        self.probes
            .iter()
            .find(|status| status.probe == Probe::RdmaPorts && status.fresh)?;
        let cabled = self
            .rdma_ports
            .iter()
            .filter(|port| port.kind != "virtual_function");
        let active = cabled.filter(|port| port.state >= Some(PORT_ACTIVE));
        let rates = active.map(|port| {
            (
                format!("{}:{}", port.device, port.port),
                port.rate_bytes_per_second.unwrap_or(0.0),
            )
        });
        Some(rates.collect())
    }

    fn why_unknown(&self) -> Option<String> {
        if self.status != Status::Unknown {
            return None;
        }
        let stale = self.probes.iter().find(|status| !status.fresh)?;
        Some(format!(
            "no fresh result from {} ({})",
            stale.probe, stale.reason
        ))
    }
}

impl ReadingJson {
    fn of(self, probe: Probe) -> Reading {
        let unit = self.measure.unit();
        let latest = self.history.iter().rev().take(SAMPLES_COMPARED);
        let better = |best, (_, value): &(f64, f64)| {
            if unit.ratio(*value, best) > 1.0 {
                *value
            } else {
                best
            }
        };
        Reading {
            probe,
            value: latest.fold(self.value, better),
            target: self.target,
            measure: self.measure,
            size_bytes: self.size_bytes,
        }
    }
}
