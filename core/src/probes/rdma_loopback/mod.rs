//! `rdma_loopback`: verified RDMA writes from a port to itself, from host and from GPU memory, and
//! between two ports where the settings name a pair.

#[cfg(feature = "rdma")]
mod connection;
#[cfg(feature = "rdma")]
mod measure;
#[cfg(not(feature = "rdma"))]
mod not_built;
#[cfg(feature = "rdma")]
mod rail;

use std::cmp::Reverse;

#[cfg(feature = "rdma")]
pub(in crate::probes) use self::measure::{measure, sweep};
#[cfg(not(feature = "rdma"))]
pub(in crate::probes) use self::not_built::{measure, serve_rail, sweep};
#[cfg(feature = "rdma")]
pub(in crate::probes) use self::rail::serve_rail;
use super::kit::ports::{is_ours, require_usable};
use super::spec::{Active, DataPath, Exports, ProbeSpec, Scope, Source, TargetSeries, Transfer};
use crate::baseline::LinkFloor;
use crate::model::settings::{Settings, parse_port_pair};
use crate::model::units::MIB;
use crate::model::{
    Depth, Gpu, Hardware, Measure, PlannedTarget, PortName, PortPath, Probe, ProbeError, RdmaPort,
    Reason, Survey, Target,
};

pub(super) static SPEC: ProbeSpec = ProbeSpec {
    measures: &[Measure::WriteBandwidth, Measure::Latency],
    source: Source::Active(Active {
        plan,
        transfer: |settings| Transfer::of_size(settings.probes.rdma_loopback.size),
        measurer: |context| Box::new(|target| measure(context, target)),
        thorough_after: &[],
        peers: None,
    }),
    scope: Scope::Node,
    path: DataPath::Adapter,
    can_degrade: true,
    floor: Some(LinkFloor {
        share_of_link_rate: 0.55,
        share_among_few_gpus: None,
        from_size_bytes: MIB,
    }),
    rerun_after_drop: &[Probe::Topology, Probe::Pcie],
    exports: Exports {
        per_target: TargetSeries::All,
        own_metrics: None,
    },
};

fn plan(survey: &Survey, settings: &Settings, _: Depth) -> Result<Vec<PlannedTarget>, ProbeError> {
    let ports: Vec<_> = survey
        .ports
        .iter()
        .filter(|port| is_ours(port, settings))
        .collect();
    if ports.is_empty() {
        return Err(Reason::NoAdapter.because("no RDMA adapter"));
    }

    let mut targets = Vec::new();
    for port in &ports {
        let target = Target::Port(port.name());
        targets.push(PlannedTarget::new(target, hardware(port, port, None)));
    }
    for pair in &settings.probes.rdma_loopback.pairs {
        if let Some((from, to)) = parse_port_pair(pair) {
            targets.push(pair_target(&ports, from, to));
        }
    }
    // These come last, since a worker holds a GPU from its first use to its end.
    if settings.probes.rdma_loopback.gpudirect
        && let Ok(gpus) = &survey.gpus
    {
        targets.extend(gpudirect_targets(&ports, gpus));
    }
    Ok(targets)
}

fn pair_target(ports: &[&RdmaPort], from: PortName, to: PortName) -> PlannedTarget {
    let sender = ports.iter().find(|port| port.name() == from);
    let receiver = ports.iter().find(|port| port.name() == to);
    let hardware = match (sender, receiver) {
        (Some(sender), Some(receiver)) => hardware(sender, receiver, None),
        _ => Hardware::Unusable(Reason::NoAdapter.because("this node lacks one of the two ports")),
    };
    PlannedTarget::new(Target::PortPair { from, to }, hardware)
}

/// A loopback of each usable port from the memory of its nearest GPU.
fn gpudirect_targets(ports: &[&RdmaPort], gpus: &[Gpu]) -> Vec<PlannedTarget> {
    let mut targets = Vec::new();
    for Pairing { port, gpu } in pair_with_nearest_gpus(ports, gpus) {
        if require_usable(port).is_err() {
            continue;
        }
        let target = Target::GpuToPort {
            gpu: gpu.address.clone(),
            port: port.name(),
        };
        targets.push(PlannedTarget::new(target, hardware(port, port, Some(gpu))));
    }
    targets
}

/// The path between two ports, or why one of them cannot be used.
fn hardware(from: &RdmaPort, to: &RdmaPort, gpu: Option<&Gpu>) -> Hardware {
    for port in [from, to] {
        if let Err(error) = require_usable(port) {
            return Hardware::Unusable(error);
        }
    }
    Hardware::Ports(Box::new(PortPath {
        from: from.clone(),
        to: to.clone(),
        gpu: gpu.cloned(),
        beside_job: None,
    }))
}

/// A port, and the GPU whose memory it is tested with.
struct Pairing<'a> {
    port: &'a RdmaPort,
    gpu: &'a Gpu,
}

impl Pairing<'_> {
    fn shares_uplink(&self) -> bool {
        match (self.port.place_towards_gpus(), &self.gpu.pci) {
            (Some(port), Some(gpu)) => port.shares_uplink(gpu),
            _ => false,
        }
    }
}

/// Gives each port the GPU that shares most of its PCI path. Equally near GPUs are dealt out in
/// turn, over all ports whether up or not, so that one going down moves no other port's target.
fn pair_with_nearest_gpus<'a>(ports: &[&'a RdmaPort], gpus: &'a [Gpu]) -> Vec<Pairing<'a>> {
    let mut pairings: Vec<Pairing> = Vec::new();
    for port in ports {
        let Some(place) = port.place_towards_gpus() else {
            continue;
        };
        let nearest = gpus.iter().min_by_key(|gpu| {
            let nearness = gpu.pci.as_ref().map(|other| place.nearness(other));
            let uses = pairings
                .iter()
                .filter(|pairing| pairing.gpu.address == gpu.address)
                .count();
            (Reverse(nearness), uses)
        });
        if let Some(gpu) = nearest {
            pairings.push(Pairing { port, gpu });
        }
    }
    // Where some adapters sit beside GPUs, the others are for storage, and NCCL uses no GPUDirect
    // on them.
    if pairings.iter().any(Pairing::shares_uplink) {
        pairings.retain(Pairing::shares_uplink);
    }
    pairings
}
